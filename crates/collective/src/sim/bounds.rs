//! What each algorithm may cost a rank, in a group of 1,024.

use super::*;
use crate::call::{self, Call, Combining};
use crate::schedule::{Layout, Step};
use crate::{Element, Op};

const SIZE: usize = 1024;
const LOG: usize = 10;
const ELEMENT: usize = size_of::<u128>();

/// The most messages, elements and rounds.
fn assert_within(hosts: &[u64], bounds: &[(Kind, [usize; 3])]) {
    let (mut world, size) = (World::new(hosts, 1), hosts.len());
    for &(kind, [messages, elements, depth]) in bounds {
        let in_place = kind == Kind::Broadcast;
        let cost = world.check::<u128>(Case {
            kind,
            size,
            root: 300,
            count: 1,
            in_place,
            is_uneven: false,
        });
        let is_within =
            cost.messages <= messages && cost.bytes <= elements * ELEMENT && cost.depth <= depth;
        assert!(is_within, "{kind:?} of {size}: {cost:?}");
    }
}

#[test]
fn short_reductions_and_broadcasts_take_logarithmic_steps() {
    let _watchdog = watchdog();
    let reductions = [
        (Kind::Broadcast, [LOG, LOG, LOG]),
        (Kind::Reduce, [1, 1, LOG]),
        (Kind::AllReduce, [LOG, LOG, LOG]),
        (Kind::Scan, [LOG, LOG, LOG]),
        (Kind::ExclusiveScan, [LOG + 1; 3]),
    ];
    assert_within(&[0; SIZE], &reductions);
    assert_within(&[0; SIZE - 23], &[(Kind::AllReduce, [LOG, LOG, LOG + 1])]);
    // 64 hosts of 16: up a tree, between hosts, and down a tree.
    let hosts = Vec::from_iter((0..SIZE as u64).map(|rank| rank % 64));
    assert_within(
        &hosts,
        &[(Kind::AllReduce, [6 + 4, 6 + 4, 4 + 6 + 4]), (Kind::Broadcast, [LOG; 3])],
    );
}

#[test]
fn short_blocks_take_logarithmic_steps() {
    let _watchdog = watchdog();
    let blocks = [
        (Kind::Gather, [1, SIZE, LOG]),
        (Kind::Scatter, [2, SIZE, LOG]),
        (Kind::AllGather, [LOG, SIZE - 1, LOG]),
        (Kind::ReduceScatter, [LOG, LOG * SIZE, LOG]),
    ];
    assert_within(&[0; SIZE], &blocks);
}

#[test]
fn a_tiny_all_to_all_takes_logarithmic_steps() {
    let _watchdog = watchdog();
    assert_within(&[0; SIZE], &[(Kind::AllToAll, [LOG, LOG * SIZE / 2, LOG])]);
}

/// The schedules alone, since the data would not fit this machine.
#[test]
fn long_data_takes_the_fewest_bytes_and_bounded_memory() {
    use call::Kind::*;
    let _watchdog = watchdog();
    const MIB: usize = 1 << 20;
    let (sum, custom) = (Combining::BuiltIn(Op::Sum), Combining::Custom);
    let hosts = Vec::from_iter((0..SIZE as u64).map(|rank| rank / 16));
    // The bytes that a rank may send, in halves of the data.
    for (kind, combining, hosts, len, halves) in [
        (AllReduce, sum, &[][..], 4 * MIB, 4),
        (AllReduce, sum, &[], 10_240 * MIB, 4),
        (AllReduce, custom, &[], 1024 * MIB, 4),
        (AllReduce, sum, &hosts, 1024 * MIB, 4 + 8),
        (Broadcast, Combining::None, &[], 4 * MIB, 4),
        (Broadcast, Combining::None, &[], 10_240 * MIB, 4),
        (Reduce, sum, &[], 10_240 * MIB, 2),
        (AllGather, Combining::None, &[], 1024 * MIB, 2),
        (AllToAll, Combining::None, &[], 64 * MIB, 2),
        (ReduceScatter, sum, &[], 256 * MIB, 2),
    ] {
        for rank in [0, 1, 512, 1023] {
            let (element, has_one_type, is_writable) = (Element::F32.into(), true, true);
            let call = Call {
                kind,
                root: 0,
                element,
                combining,
                output: len,
                input: None,
                has_one_type,
                is_writable,
            };
            let schedule = call
                .plan(
                    None,
                    Layout {
                        rank,
                        size: SIZE,
                        placement: &Placement { hosts: hosts.into(), ..Placement::default() },
                    },
                )
                .unwrap()
                .schedule;
            let sent = schedule.steps.iter().fold(0, |sent, step| match *step {
                Step::Send { from, .. } => sent + from.len,
                Step::Repeat { laps, .. } => sent * laps,
                _ => sent,
            });
            assert!(sent <= len / 2 * halves, "{call} on {rank}: {sent}");
            let (steps, slots, scratch) = (schedule.steps.len(), schedule.slots, schedule.scratch);
            assert!(
                steps < 50_000 && slots <= 64 && scratch <= 3 * MIB,
                "{call}: {steps} {slots} {scratch}"
            );
        }
    }
}
