//! A few ranks on one host, which pass their data through shared cells.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use tagwire::{Builder, Endpoint, ErrorKind, SharedEndpoint};
use tagwire_collective::*;
use tagwire_testkit::{open_descriptors, watchdog};
use zerocopy::IntoBytes;

use crate::model::{Case, Kind, Trial, is_right};
use crate::{join, ranks_on, trade};

const GROUPS_WITH_CELLS: usize = 16;

fn uses_cells(endpoint: &mut Endpoint, group: &Group) -> bool {
    let sent = |endpoint: &Endpoint| -> u64 {
        endpoint.traffic().unwrap().iter().map(|it| it.1.bytes_sent).sum()
    };
    let before = sent(endpoint);
    group.run(endpoint, all_reduce(&mut [1u8; 1000], Op::Sum)).unwrap();
    sent(endpoint) - before < 1000
}

#[test]
fn a_group_has_cells_if_all_its_ranks_have_room_and_they_cost_no_descriptor() {
    let _watchdog = watchdog();
    ranks_on("shm", 3).run(|rank| {
        let (mut endpoint, world) = join(rank);
        let descriptors = open_descriptors();
        // Rank 2 is alone in these, and so keeps its room.
        let color = (rank.index() == 2).into();
        let pair = |_| world.split(&mut endpoint, color, 0, None).unwrap();
        let pairs = Vec::from_iter((1..GROUPS_WITH_CELLS).map(pair));
        assert!(pairs.iter().all(|pair| uses_cells(&mut endpoint, pair)));
        let crowded_out = world.duplicate(&mut endpoint, None).unwrap();
        assert!(!uses_cells(&mut endpoint, &crowded_out) && uses_cells(&mut endpoint, &world));
        assert!(open_descriptors() <= descriptors);
        rank.barrier_with(|| endpoint.progress());

        drop(pairs);
        world.abort(&mut endpoint).unwrap();
        let shrunk = world.shrink(&mut endpoint, None).unwrap();
        assert!(uses_cells(&mut endpoint, &shrunk));
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        // An engine lets go of its own mapping of a window at its next tick.
        assert!(maps.matches("tagwire-window").count() <= 3 + 2, "{maps}");
    });
}

#[test]
fn cells_and_messages_give_the_same_bits() {
    let _watchdog = watchdog();
    ranks_on("shm", 8).run(|rank| {
        let (mut endpoint, world) = join(rank);
        let me = rank.index();
        let parts = |endpoint: &mut Endpoint| {
            [2, 3, 4, 5, 7, 8]
                .map(|size| world.split(endpoint, (me < size).into(), 0, None).unwrap())
        };
        let by_cells = parts(&mut endpoint);
        let _the_rest = [(); 2].map(|()| parts(&mut endpoint));
        let _of_the_room = [(); 3].map(|()| world.duplicate(&mut endpoint, None).unwrap());
        for groups in by_cells.into_iter().zip(parts(&mut endpoint)).filter(|it| it.0.size() > 1) {
            let groups = <[Group; 2]>::from(groups);
            assert_eq!(groups.each_ref().map(|it| uses_cells(&mut endpoint, it)), [true, false]);
            // Each rank reduces all, or a part by a tree, or a part in turn.
            for count in [1, 4096, 4097] {
                let value = |index: usize| (1.0 + (index * 7 + me * 13) as f32).sin() * 1e3;
                let input = Vec::from_iter((0..count * groups[0].size()).map(value));
                let [first, second] = groups.each_ref().map(|group| {
                    let mut sums = [(); 3].map(|()| input[..count].to_vec());
                    let [built_in, custom, scattered] = &mut sums;
                    for operation in [
                        all_reduce(built_in, Op::Average),
                        all_reduce(custom, Reduction::new(|a: f32, b| a + b)),
                        reduce_scatter(scattered, Op::Sum).input(&input),
                    ] {
                        group.run(&mut endpoint, operation).unwrap();
                    }
                    sums.concat()
                });
                assert!(first.as_bytes() == second.as_bytes(), "{count} on {:?}", groups[0].size());
            }
        }
        world.run(&mut endpoint, barrier()).unwrap();
    });
}

/// Pieces arrive just as their ranks fall asleep, between operations that use messages.
#[test]
fn ranks_that_compute_for_any_time_lose_no_wake_up() {
    let _watchdog = watchdog();
    for size in [2, 3] {
        ranks_on("shm", size).run(|rank| {
            let ((mut endpoint, group), me) = (join(rank), rank.index());
            let pauses = tagwire_testkit::pattern(6000, me as u64);
            for (round, pause) in pauses.into_iter().enumerate() {
                let until = Instant::now() + Duration::from_nanos(u64::from(pause) * 200);
                while Instant::now() < until {}
                let mut data = [round + me];
                // One root for long enough to run out of cells.
                let (root, size) = (round / 16 % size, group.size());
                let (operation, expected) = match round % 16 {
                    0..6 => (all_reduce(&mut data, Op::Max), round + size - 1),
                    6..15 => (broadcast(root, &mut data), round + root),
                    _ => (scan(&mut data, Op::Min), round),
                };
                group.run(&mut endpoint, operation).unwrap();
                assert_eq!(data, [expected]);
            }
            group.run(&mut endpoint, barrier()).unwrap();
            assert_eq!(endpoint.pending().len(), 0);
        });
    }
}

#[test]
fn ranks_sleep_while_one_is_stopped_in_mid_operation_and_name_it_when_it_is_killed() {
    let _watchdog = watchdog();
    let used = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
    for size in [2, 4] {
        ranks_on("shm", size).run(|rank| {
            let (mut endpoint, group) = join(rank);
            let (mut data, victim) = (vec![[1u8; 4096]; 1000], size - 1);
            let first = || Reduction::new(|lower: [u8; 4096], _| lower);
            if rank.index() == 0 {
                for is_killed in [false, true] {
                    let request = group.start(&mut endpoint, all_reduce(data.clone(), first()));
                    rank.stop(victim);
                    // The stopped rank may have finished the first, but not this.
                    let next = group.start(&mut endpoint, all_reduce(data.clone(), first()));
                    assert!(!next.wait_for(&mut endpoint, Duration::from_millis(100)));
                    let before = used();
                    assert!(!next.wait_for(&mut endpoint, Duration::from_millis(200)));
                    assert!(used() - before < Duration::from_millis(100), "it polls");
                    if is_killed {
                        rank.kill(victim);
                    } else {
                        rank.resume(victim);
                        for request in [request, next] {
                            assert!(
                                request.wait(&mut endpoint).unwrap().into_vec() == Ok(data.clone())
                            );
                        }
                    }
                }
            }
            let mut step = || group.run(&mut endpoint, all_reduce(&mut data, first()));
            let error = std::iter::repeat_with(&mut step).find_map(Result::err).unwrap();
            assert_eq!(
                (error.kind(), group.culprit(&error)),
                (ErrorKind::PeerFailed, Some(victim))
            );
            rank.barrier_with(|| endpoint.progress());
        });
    }
}

#[test]
fn data_beyond_many_pauses_and_a_lap_is_right_in_every_style() {
    let _watchdog = watchdog();
    ranks_on("shm", 2).run(|rank| {
        let (mut endpoint, group) = join(rank);
        let trial = |kind, count, in_place| {
            let case = Case { kind, size: 2, root: 0, count, in_place, is_uneven: false };
            case.trial::<[usize; 375]>(group.rank())
        };
        let Trial { mut operation, expected, .. } = trial(Kind::AllReduce, 12_000, true);
        group.run(&mut endpoint, &mut operation).unwrap();
        assert!(is_right(operation, &expected, None));
        let Trial { operation, expected, .. } = trial(Kind::AllToAll, 2500, true);
        let request = group.start(&mut endpoint, operation);
        assert!(is_right(request.wait(&mut endpoint).unwrap(), &expected, None));
        for kind in [Kind::AllToAll, Kind::AllGather] {
            let Trial { mut operation, expected, input } = trial(kind, 200, false);
            group.run(&mut endpoint, &mut operation).unwrap();
            assert!(is_right(operation, &expected, input.as_deref()));
        }

        let Trial { operation, expected, .. } = trial(Kind::AllReduce, 8000, true);
        let request = group.share(&SharedEndpoint::new(endpoint).unwrap()).start(operation);
        while !request.test() {
            std::thread::sleep(Duration::from_millis(1));
        }
        assert!(is_right(request.wait().unwrap(), &expected, None));
    });
}

#[test]
fn a_rank_that_never_has_to_wait_still_serves_its_other_peers() {
    let _watchdog = watchdog();
    ranks_on("shm", 3).run(|rank| {
        let mut endpoint = Builder::new().open().unwrap();
        let addresses = trade(rank, endpoint.address().unwrap());
        if rank.index() == 2 {
            rank.barrier();
            let peer = endpoint.insert(&addresses[0]).unwrap();
            endpoint.connect(peer, None).unwrap();
            return rank.tell(1, b"connected");
        }
        let group = Group::new(&mut endpoint, &addresses[..2], None).unwrap();
        rank.barrier();
        let mut is_done = [0u8];
        while is_done == [0] {
            if rank.index() == 0 {
                rank.hear(1);
                group.run(&mut endpoint, all_reduce(&mut is_done, Op::Max)).unwrap();
            } else {
                let news = vec![u8::from(rank.try_hear(2).is_some())];
                let request = group.start(&mut endpoint, all_reduce(news, Op::Max));
                rank.tell(0, b"my piece is there");
                is_done[0] = request.wait(&mut endpoint).unwrap().into_vec().unwrap()[0];
            }
        }
    });
}

#[test]
#[allow(unsafe_code)]
fn a_forked_child_and_a_closed_endpoint_get_errors_and_put_nothing() {
    let _watchdog = watchdog();
    ranks_on("shm", 2).run(|rank| {
        let (mut endpoint, group) = join(rank);
        if rank.index() == 0 {
            // SAFETY: the child takes no lock that another thread holds, and runs no destructor.
            unsafe {
                let (child, mut status) = (libc::fork(), -1);
                if child == 0 {
                    libc::_exit(group.run(&mut endpoint, broadcast(0, &mut [9u8])).is_ok().into());
                }
                assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
            }
        }
        let mut data = [rank.index() as u8];
        group.run(&mut endpoint, broadcast(0, &mut data)).unwrap();
        assert_eq!(data, [0]);
        if rank.index() == 0 {
            let id = endpoint.id();
            endpoint.close_endpoint(id).unwrap();
        }
        let error = group.run(&mut endpoint, broadcast(0, &mut data)).unwrap_err();
        assert_eq!(error.kind(), [ErrorKind::InvalidInput, ErrorKind::PeerClosed][rank.index()]);
    });
}
