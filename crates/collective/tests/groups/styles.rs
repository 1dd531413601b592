use std::sync::mpsc;
use std::time::Duration;

use futures_lite::future::block_on;
use tagwire::{ErrorKind, SharedEndpoint, Tag};
use tagwire_collective::*;
use tagwire_testkit::{Rank, watchdog};

use crate::model::{Case, Trial, is_right};
use crate::{join, ranks_on, trade};

fn join_shared(rank: &mut Rank) -> SharedGroup {
    let endpoint = SharedEndpoint::open().unwrap();
    SharedGroup::new(&endpoint, &trade(rank, endpoint.address().unwrap()), None).unwrap()
}

fn ones(count: usize) -> Collective<'static> {
    all_reduce(vec![1u128; count], Op::Sum)
}

fn is_sum(done: Collective<'_>, size: u128) -> bool {
    done.into_vec::<u128>().unwrap().iter().all(|&it| it == size)
}

#[test]
fn groups_go_on_together_whichever_is_waited_for_and_in_any_other_call() {
    let _watchdog = watchdog();
    ranks_on("shm", 4).run(|rank| {
        let (mut endpoint, world) = join(rank);
        let me = rank.index();
        let reversed = world.split(&mut endpoint, 0, -(me as i64), None).unwrap();
        let pair = world.split(&mut endpoint, me as u64 % 2, 0, None).unwrap();
        assert_eq!((reversed.rank(), pair.rank(), pair.size()), (3 - me, me / 2, 2));

        let mut groups = [&world, &reversed, &pair];
        groups.rotate_left(me % 3);
        let mut started = Vec::new();
        for group in groups {
            for case in Case::all(group.size(), 30) {
                let Trial { operation, expected, input } = case.trial::<[usize; 200]>(group.rank());
                started.push((case, group.start(&mut endpoint, operation), expected, input));
            }
        }
        for (case, request, expected, input) in started.into_iter().rev() {
            assert!(
                is_right(request.wait(&mut endpoint).unwrap(), &expected, input.as_deref()),
                "{case:?}"
            );
        }

        // Rank 0 only receives, and drops its first request, until the others have their results.
        let [dropped, kept] = [(); 2].map(|()| world.start(&mut endpoint, ones(20_000)));
        drop(dropped);
        if me == 0 {
            (1..4).for_each(|_| drop(endpoint.recv_vec(Tag(1), 0).unwrap()));
        }
        while !kept.test(&mut endpoint) {
            kept.wait_for(&mut endpoint, Duration::from_millis(1));
        }
        assert!(is_sum(kept.wait(&mut endpoint).unwrap(), 4));
        if me > 0 {
            endpoint.send::<u8>(world.peer(0).unwrap(), Tag(1), &[]).unwrap();
        }
    });
}

#[test]
fn on_a_shared_endpoint_operations_go_on_while_the_program_is_in_no_call() {
    let _watchdog = watchdog();
    for transport in ["shm", "tcp"] {
        ranks_on(transport, 3).run(|rank| {
            let group = join_shared(rank);
            let request = group.start(ones(100_000));
            // The last rank needs every step of the others, which only wait for the test.
            if rank.index() == 2 {
                assert!(is_sum(block_on(request.into_future()).unwrap(), 3));
                rank.barrier();
            } else {
                rank.barrier();
                assert!(is_sum(request.wait().unwrap(), 3));
            }

            let (sender, outcomes) = mpsc::channel();
            for turn in 0..20 {
                let sender = sender.clone();
                group
                    .start(ones(turn * 100))
                    .then(move |it| sender.send((turn, it)).unwrap())
                    .unwrap();
            }
            drop(group.start(ones(5)).into_future());
            for (expected, (turn, outcome)) in (0..20).zip(outcomes) {
                assert!(turn == expected && is_sum(outcome.unwrap(), 3));
            }

            let groups = [(); 3].map(|()| group.duplicate(None).unwrap());
            std::thread::scope(|scope| {
                for group in &groups {
                    scope.spawn(move || {
                        for case in Case::all(3, 50) {
                            let Trial { mut operation, expected, input } =
                                case.trial::<[usize; 100]>(group.rank());
                            group.run(&mut operation).unwrap();
                            assert!(is_right(operation, &expected, input.as_deref()), "{case:?}");
                        }
                    });
                }
            });
            group.run(barrier()).unwrap();
        });
    }
}

#[test]
fn a_future_ends_on_a_timeout_an_abort_a_death_and_a_close() {
    let _watchdog = watchdog();
    ranks_on("shm", 3).may_die(2).run(|rank| {
        let world = join_shared(rank);
        let [timed, aborted, bereft] = [(); 3].map(|()| world.duplicate(None).unwrap());
        let pair = world.split((rank.index() == 2).into(), 0, None).unwrap();
        let fails = |request: SharedRequest| {
            let failed = block_on(request.into_future()).unwrap_err();
            let error = failed.error().clone();
            assert_eq!(failed.into_operation().unwrap().into_vec::<u128>().unwrap().len(), 50_000);
            (error.kind(), world.culprit(&error))
        };
        if rank.index() == 2 {
            rank.barrier();
            rank.die();
        }
        let late = fails(timed.start(ones(50_000).timeout(Duration::from_millis(30))));
        assert_eq!(late.0, ErrorKind::TimedOut);
        let request = aborted.start(ones(50_000));
        assert!(!request.wait_for(Duration::from_millis(1)) || rank.index() == 1);
        if rank.index() == 0 {
            aborted.abort().unwrap();
            assert!(request.test());
        }
        assert_eq!(fails(request), (ErrorKind::Aborted, Some(0)));
        let request = bereft.start(ones(50_000));
        rank.barrier();
        assert_eq!(fails(request), (ErrorKind::PeerFailed, Some(2)));

        assert_eq!(bereft.agree(true, None).unwrap().failed, [2]);
        assert!(is_sum(bereft.shrink(None).unwrap().start(ones(9)).wait().unwrap(), 2));
        if rank.index() == 0 {
            let request = pair.start(ones(50_000));
            let _it_cannot_deliver =
                pair.endpoint().abort(pair.peer(1).unwrap()).and(pair.endpoint().close());
            assert_eq!(fails(request).0, ErrorKind::Aborted);
            assert_eq!(pair.run(barrier()).unwrap_err().kind(), ErrorKind::Aborted);
        }
        rank.barrier();
    });
}
