//! Reads, writes and atomics, with keys that the other release made.

use std::fmt::Debug;

use tagwire::{
    Access, Atomic, AtomicOp, Buffer, ErrorKind, Peer, RegionId, RemoteKey, RmaOptions, Tag,
};
use tagwire_testkit::{check, pattern};

use crate::messages::COPIES;
use crate::support::{LENGTHS, LONG, Node, fails, on_pairs, on_pairs_with};

const KEY: Tag = Tag(1);

fn expose(node: &mut Node<'_>, to: Peer, buffer: impl Into<Buffer>, access: Access) -> RegionId {
    let region = node.register(buffer, access).unwrap();
    let key = node.key(region).unwrap();
    node.send(to, KEY, &key.to_bytes()).unwrap();
    region
}

fn next_key(node: &mut Node<'_>) -> RemoteKey {
    RemoteKey::from_bytes(&node.recv_vec(KEY, 64).unwrap().1).unwrap()
}

#[test]
#[ignore = "needs a release's build"]
fn writes_and_reads_of_every_length_reach_their_offset() {
    const OFFSET: usize = 13;
    for settings in &COPIES[..2] {
        on_pairs_with(
            settings,
            |a, b| {
                let key = next_key(a);
                for (seed, len) in (0..).zip(LENGTHS) {
                    a.write(b, RmaOptions::new(key, OFFSET).data(!seed), &pattern(len, seed))
                        .unwrap();
                    let mut back = vec![0u8; len];
                    a.read(b, (key, OFFSET), &mut back).unwrap();
                    check(&back, seed);
                    a.meet();
                }
                a.inject_write(b, key, b"injected").unwrap();
                a.flush(b, None).unwrap();
                a.meet();
            },
            |b, a| {
                let region = expose(b, a, vec![0u8; OFFSET + LONG], Access::READ_WRITE);
                for (seed, len) in (0..).zip(LENGTHS) {
                    let written = b.success();
                    assert_eq!((written.data(), written.len()), (Some(!seed), len));
                    check(&b.region::<u8>(region).unwrap()[OFFSET..][..len], seed);
                    b.meet();
                }
                b.meet();
                assert_eq!(&b.region::<u8>(region).unwrap()[..8], b"injected");
            },
        );
    }
}

/// An operation with operand 10, its comparand, and what it makes of 12.
const OPERATIONS: &[(AtomicOp, &[u32], u32)] = &[
    (AtomicOp::Min, &[], 10),
    (AtomicOp::Max, &[], 12),
    (AtomicOp::Sum, &[], 22),
    (AtomicOp::Product, &[], 120),
    (AtomicOp::LogicalOr, &[], 1),
    (AtomicOp::LogicalAnd, &[], 1),
    (AtomicOp::LogicalXor, &[], 0),
    (AtomicOp::BitOr, &[], 14),
    (AtomicOp::BitAnd, &[], 8),
    (AtomicOp::BitXor, &[], 6),
    (AtomicOp::Swap, &[], 10),
    (AtomicOp::CompareSwap, &[12], 10),
    (AtomicOp::SwapIfNotEqual, &[12], 12),
    (AtomicOp::SwapIfAtMost, &[12], 10),
    (AtomicOp::SwapIfLess, &[12], 12),
    (AtomicOp::SwapIfAtLeast, &[13], 10),
    (AtomicOp::SwapIfGreater, &[11], 12),
    (AtomicOp::MaskedSwap, &[3], 14),
];

/// The lesser of the two stays, which depends on their type's width, sign and kind.
fn takes_the_minimum<T: Atomic + PartialEq + Debug>(
    node: &mut Node<'_>,
    (peer, key): (Peer, RemoteKey),
    low: T,
    high: T,
) {
    let mut values = [low; 2];
    node.write(peer, key, &[high, low]).unwrap();
    node.atomic(peer, key, AtomicOp::Min, &[low, high]).unwrap();
    node.fetch_atomic(peer, key, AtomicOp::Swap, &[high; 2], &mut values).unwrap();
    assert_eq!(values, [low; 2]);
}

#[test]
#[ignore = "needs a release's build"]
fn atomics_of_each_operation_and_type_apply() {
    // Enough for many pieces.
    const COUNT: usize = 1000;
    on_pairs(
        |a, b| {
            let key = next_key(a);
            for &(op, comparand, expected) in OPERATIONS {
                let (mut old, mut new) = ([0u32], [0u32]);
                a.write(b, key, &[12u32]).unwrap();
                a.compare_atomic(b, key, op, &[10], comparand, &mut old).unwrap();
                a.read(b, key, &mut new).unwrap();
                assert_eq!((old, new), ([12], [expected]), "{op:?}");
            }
            macro_rules! types {
                ($($type:ty),*) => {$(takes_the_minimum(a, (b, key), <$type>::MIN, <$type>::MAX);)*};
            }
            types!(i8, u8, i16, u16, i32, u32, i64, u64, i128, u128, f32, f64);

            let numbers = Vec::from_iter(0..COUNT as u64);
            let mut old = vec![0; COUNT];
            a.write(b, key, &numbers).unwrap();
            a.fetch_atomic(b, key, AtomicOp::Sum, &numbers, &mut old).unwrap();
            assert_eq!(old, numbers);
            a.meet();
        },
        |b, a| {
            let region = expose(b, a, vec![0u64; COUNT], Access::READ_WRITE);
            b.meet();
            assert!(
                b.region::<u64>(region).unwrap().iter().copied().eq((0..).step_by(2).take(COUNT))
            );
        },
    );
}

#[test]
#[ignore = "needs a release's build"]
fn a_refused_access_names_its_cause_and_touches_nothing() {
    on_pairs(
        |a, b| {
            let [open, shut] = [(); 2].map(|()| next_key(a));
            let unknown = RemoteKey::from_bits(!open.to_bits());
            for (at, kind) in [
                ((unknown, 0), ErrorKind::UnknownKey),
                ((open, LONG), ErrorKind::OutOfRange),
                ((shut, 0), ErrorKind::Denied),
            ] {
                for len in [8, LONG] {
                    fails(a.write(b, at, &pattern(len, 2)), kind);
                    fails(a.read(b, at, &mut vec![0u8; len]), kind);
                }
                fails(a.fetch_add(b, at, 1u8), kind);
            }
            a.meet();
        },
        |b, a| {
            let regions =
                [Access::READ_WRITE, Access::NONE].map(|it| expose(b, a, pattern(LONG, 1), it));
            b.meet();
            regions.into_iter().for_each(|region| check(b.region::<u8>(region).unwrap(), 1));
        },
    );
}
