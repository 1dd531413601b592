use tagwire::{Endpoint, RecvOptions, Untagged};
use tagwire_collective::{Group, Op, all_reduce, barrier, broadcast};
use tagwire_testkit::TestHosts;
use tagwire_testkit::{Rank, check, pattern, watchdog};

use crate::model::{Case, Trial, Value, is_right};
use crate::{join, ranks_on};

/// Not a power of two, so that pieces have to be rounded.
type Long = [usize; 375];

fn agrees<T: Value>(endpoint: &mut Endpoint, group: &Group, cases: impl Iterator<Item = Case>) {
    for case in cases {
        let Trial { mut operation, expected, input } = case.trial::<T>(group.rank());
        group.run(endpoint, &mut operation).unwrap_or_else(|error| panic!("{case:?}: {error}"));
        assert!(is_right(operation, &expected, input.as_deref()), "{case:?}");
    }
}

/// Receives of the program's wait meanwhile, and must be left alone.
fn agrees_with_the_model(rank: &mut Rank, has_long_data: bool) {
    let ((mut endpoint, world), size) = (join(rank), rank.size());
    endpoint.post_recv(RecvOptions::any_tag(), vec![0u8; 1000]).unwrap();
    endpoint.post_recv(Untagged, vec![0u8; 1000]).unwrap();
    // Each smaller size is a part of the same processes.
    let smallest = if size == 17 { 1 } else { size };
    for size in smallest..=size {
        let group = world.split(&mut endpoint, (world.rank() < size).into(), 0, None).unwrap();
        if world.rank() >= size {
            continue;
        }
        agrees::<[usize; 3]>(&mut endpoint, &group, Case::all(size, [1, 0, 5][size % 3]));
        if has_long_data {
            let whole = |count| Case::all(size, count).filter(|it| !it.has_blocks());
            agrees::<u128>(&mut endpoint, &group, Case::all(size, 70).chain(whole(40_000)));
            agrees::<Long>(&mut endpoint, &group, Case::all(size, 100 / size).chain(whole(450)));
        }
    }
    world.run(&mut endpoint, barrier()).unwrap();
    assert!(endpoint.poll().is_none());
}

#[test]
fn every_operation_agrees_with_the_model_for_1_to_17_ranks_on_shm() {
    let _watchdog = watchdog();
    ranks_on("shm", 17).run(|rank| agrees_with_the_model(rank, false));
}

#[test]
fn every_operation_agrees_with_the_model_for_1_to_17_ranks_on_tcp() {
    let _watchdog = watchdog();
    ranks_on("tcp", 17).run(|rank| agrees_with_the_model(rank, false));
}

#[test]
fn every_operation_agrees_with_the_model_for_long_data() {
    let _watchdog = watchdog();
    for (transport, size) in [("shm", 2), ("shm", 3), ("tcp", 3), ("shm", 9)] {
        ranks_on(transport, size).run(|rank| agrees_with_the_model(rank, true));
    }
}

#[test]
fn every_operation_agrees_with_the_model_across_two_hosts_with_uneven_ranks() {
    let _watchdog = watchdog();
    let Some(hosts) = TestHosts::new(2) else { return };
    let seventeen = [0, 1, 1, 0, 1, 1, 1, 0, 0, 1, 1, 1, 1, 0, 1, 1, 1];
    hosts.place(&seventeen).run(|rank| agrees_with_the_model(rank, false));
    hosts.place(&[1, 0, 1, 1]).run(|rank| agrees_with_the_model(rank, true));
}

#[test]
fn only_one_rank_of_each_host_sends_a_reduction_between_hosts() {
    let _watchdog = watchdog();
    let Some(hosts) = TestHosts::new(2) else { return };
    hosts.place(&[0, 1, 0, 1, 1]).run(|rank| {
        let (mut endpoint, group) = join(rank);
        let over_tcp = |endpoint: &Endpoint| {
            let traffic = endpoint.traffic().unwrap().into_iter();
            traffic
                .filter(|it| it.0 == tagwire::TransportKind::Tcp)
                .map(|it| it.1.bytes_sent)
                .sum::<u64>()
        };
        let (before, mut data) = (over_tcp(&endpoint), vec![2.0 * rank.index() as f64; 10_000]);
        group.run(&mut endpoint, all_reduce(&mut data, Op::Average)).unwrap();
        assert_eq!(data, [4.0; 10_000]);
        assert_eq!((over_tcp(&endpoint) - before) / 10_000, if rank.index() < 2 { 8 } else { 0 });
        group.run(&mut endpoint, barrier()).unwrap();
    });
}

#[test]
fn data_beyond_one_lap_of_a_schedule_arrives_whole_at_the_lowest_limits() {
    let _watchdog = watchdog();
    let limits = [("TAGWIRE_SEND_QUEUE", "1"), ("TAGWIRE_ENVELOPES", "1"), ("TAGWIRE_BUDGET", "0")];
    limits
        .into_iter()
        .fold(ranks_on("shm", 3), |ranks, (name, value)| ranks.env_all(name, value))
        .run(|rank| {
            let (mut endpoint, group) = join(rank);
            let period = pattern(100_003, 1);
            let mut data =
                if rank.index() == 1 { period.repeat(700) } else { vec![0; 700 * period.len()] };
            group.run(&mut endpoint, broadcast(1, &mut data)).unwrap();
            check(&data[..period.len()], 1);
            assert!(data[period.len()..] == data[..data.len() - period.len()]);
            agrees::<Long>(&mut endpoint, &group, Case::all(3, 100));
        });
}
