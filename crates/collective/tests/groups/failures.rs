use std::time::Duration;

use tagwire::{Address, Builder, Endpoint, ErrorKind, Result, Tag};
use tagwire_collective::*;
use tagwire_testkit::watchdog;

use crate::model::{Case, Trial};
use crate::{join, ranks_on, trade};

const BRIEF: Duration = Duration::from_millis(50);

fn members(endpoint: &mut Endpoint, group: &Group, own: usize) -> Result<Vec<usize>> {
    let mut all = vec![own; group.size()];
    group.run(endpoint, all_gather(&mut all)).map(|()| all)
}

#[test]
fn a_death_fails_every_operation_on_every_survivor_and_leaves_its_input_whole() {
    let _watchdog = watchdog();
    for transport in ["shm", "tcp"] {
        ranks_on(transport, 5).may_die(2).run(|rank| {
            let (mut endpoint, world) = join(rank);
            let cases = Vec::from_iter(Case::all(5, 40).filter(|it| !it.is_uneven));
            let groups =
                Vec::from_iter(cases.iter().map(|_| world.duplicate(&mut endpoint, None).unwrap()));
            rank.barrier();
            if rank.index() == 2 {
                rank.die();
            }
            for (case, group) in cases.into_iter().zip(groups) {
                let Trial { mut operation, input, .. } = case.trial::<[usize; 1024]>(rank.index());
                let outcome = group.run(&mut endpoint, &mut operation);
                let error = outcome.and_then(|()| group.run(&mut endpoint, barrier())).unwrap_err();
                assert_eq!(
                    (error.kind(), group.culprit(&error)),
                    (ErrorKind::PeerFailed, Some(2)),
                    "{error}"
                );
                assert_eq!(operation.into_buffers().1.map(|it| it.into_vec().unwrap()), input);
            }
            let survivors = world.shrink(&mut endpoint, None).unwrap();
            assert_eq!(members(&mut endpoint, &survivors, rank.index()).unwrap(), [0, 1, 3, 4]);
            rank.barrier_with(|| endpoint.progress());
        });
    }
}

#[test]
fn survivors_agree_and_shrink_while_ranks_are_killed_at_any_time() {
    let _watchdog = watchdog();
    for transport in ["shm", "tcp"] {
        // The first three coordinators, one after another.
        (0..3).fold(ranks_on(transport, 6), |ranks, rank| ranks.may_die(rank)).run(|rank| {
            let (mut endpoint, mut group) = join(rank);
            let (me, mut history) = (rank.index(), Vec::new());
            if me < 3 {
                std::thread::spawn(move || {
                    std::thread::sleep(Duration::from_millis(30 + 13 * me as u64));
                    std::process::Command::new("kill")
                        .args(["-9", &std::process::id().to_string()])
                        .status()
                });
            }
            let mut data = vec![1u128; 3000];
            while group.size() > 3 {
                let step = group.run(&mut endpoint, all_reduce(&mut data, Op::Max));
                let agreement = group.agree(&mut endpoint, step.is_ok(), None).unwrap();
                if !agreement.is_unanimous || !agreement.failed.is_empty() {
                    group = group.shrink(&mut endpoint, None).unwrap();
                }
                history.push(agreement);
            }
            assert_eq!(members(&mut endpoint, &group, me).unwrap(), [3, 4, 5]);
            let mut first = format!("{history:?}").into_bytes();
            group.run(&mut endpoint, broadcast(0, &mut first)).unwrap();
            assert_eq!(first, format!("{history:?}").into_bytes());
            group.run(&mut endpoint, barrier()).unwrap();
        });
    }
}

#[test]
fn a_timeout_names_the_stopped_rank_which_can_go_on_afterwards() {
    let _watchdog = watchdog();
    ranks_on("shm", 3).run(|rank| {
        let (mut endpoint, group) = join(rank);
        let mut data = vec![1u8; 3 << 20];
        if rank.index() != 2 {
            let error =
                group.run(&mut endpoint, broadcast(2, &mut data).timeout(BRIEF)).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}");
            let error = group.agree(&mut endpoint, rank.index() == 0, BRIEF).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::TimedOut);
        }
        rank.barrier();
        if rank.index() == 2 {
            let outcome = group.run(&mut endpoint, broadcast(2, &mut data));
            let error = outcome.and_then(|()| group.run(&mut endpoint, barrier())).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}");
        }
        let agreement = group.agree(&mut endpoint, true, None).unwrap();
        assert_eq!((agreement.is_unanimous, agreement.failed), (false, vec![]));
        let group = group.shrink(&mut endpoint, None).unwrap();
        assert_eq!(members(&mut endpoint, &group, rank.index()).unwrap(), [0, 1, 2]);

        let alone = group.split(&mut endpoint, (rank.index() == 0).into(), 0, None).unwrap();
        if rank.index() == 1 {
            let error = alone.run(&mut endpoint, barrier().timeout(BRIEF)).unwrap_err();
            assert_eq!((error.kind(), group.culprit(&error)), (ErrorKind::TimedOut, Some(2)));
        }
        rank.barrier_with(|| endpoint.progress());
    });
}

#[test]
fn failed_groups_leave_no_messages_behind() {
    let _watchdog = watchdog();
    ranks_on("shm", 3).run(|rank| {
        let (mut endpoint, mut group) = join(rank);
        for round in 0..100 {
            if rank.index() == round % 3 {
                group.abort(&mut endpoint).unwrap();
            }
            let error =
                group.run(&mut endpoint, all_gather(&mut [0u8; 3000]).timeout(None)).unwrap_err();
            assert_eq!(
                (error.kind(), group.culprit(&error)),
                (ErrorKind::Aborted, Some(round % 3))
            );
            group = group.shrink(&mut endpoint, None).unwrap();
        }
        assert!(endpoint.usage().unwrap().envelopes < 10, "{}", endpoint.report().unwrap());
        assert_eq!(
            endpoint.pending().iter().filter(|it| it.to_string().starts_with("Recv")).count(),
            0
        );
        group.run(&mut endpoint, barrier()).unwrap();
    });
}

#[test]
fn a_group_takes_in_new_processes_and_is_unharmed_by_one_that_is_gone() {
    let _watchdog = watchdog();
    ranks_on("shm", 4).run(|rank| {
        let mut endpoint = Builder::new().open().unwrap();
        let addresses = trade(rank, endpoint.address().unwrap());
        let grown = if rank.index() < 2 {
            let group = Group::new(&mut endpoint, &addresses[..2], None).unwrap();
            let gone: [Address; 1] = [Builder::new().open().unwrap().address().unwrap()];
            let error = group.admit(&mut endpoint, &gone, None).unwrap_err();
            assert!(error.to_string().contains("because of rank 2"), "{error}");
            let newcomers = if rank.index() == 0 { &addresses[2..] } else { &[] };
            group.admit(&mut endpoint, newcomers, None).unwrap()
        } else {
            Group::enter(&mut endpoint, None).unwrap()
        };
        assert_eq!(members(&mut endpoint, &grown, rank.index()).unwrap(), [0, 1, 2, 3]);
        endpoint.send(grown.peer(3 - grown.rank()).unwrap(), Tag(1), b"hello").unwrap();
        let (status, _) = endpoint.recv_vec(Tag(1), 5).unwrap();
        assert_eq!(grown.rank_of(status.source), Some(3 - grown.rank()));
        assert_eq!(Group::enter(&mut endpoint, BRIEF).unwrap_err().kind(), ErrorKind::TimedOut);
    });
}
