//! Blocking calls from several threads, and progress in the background.

use std::thread::scope;
use std::time::Duration;

use tagwire::{
    Access, AtomicOp, Builder, Counted, Endpoint, ErrorKind, Level, OpKind, RecvOptions,
    RmaOptions, SendOptions, SharedEndpoint, Tag, TransportKind, WaitMode,
};
use tagwire_testkit::{check, open_descriptors, pattern, ranks};

use super::{SIZES, of_threads, on_shared, on_shared_with, until, until_asleep, with_members};

const BRIEF: Duration = Duration::from_millis(5);

#[test]
fn accesses_finish_while_their_target_makes_no_call() {
    on_shared(3, |member| {
        let (region, keys) = member.expose(1 << 18);
        let (target, key, index) = (member.peers[0], keys[0], member.index());
        if index > 0 {
            let (data, mut back) = (pattern(900_000, index as u64), vec![0u8; 900_000]);
            member.write(target, (key, index * 1_000_000 - 900_000), &data).unwrap();
            member.read(target, (key, index * 1_000_000 - 900_000), &mut back).unwrap();
            check(&back, index as u64);
            let endpoint = &member.endpoint;
            scope(|threads| {
                for _ in 0..3 {
                    threads.spawn(|| {
                        for _ in 0..20 {
                            endpoint.fetch_add(target, key, 1u64).unwrap();
                        }
                    });
                }
            });
            member.atomic(target, (key, 8), AtomicOp::Max, &[index as u64]).unwrap();
            assert_eq!(member.compare_swap(target, (key, 8 + 8 * index), 0, 7u64), Ok(0));
            member.write(target, RmaOptions::new(key, 32).data(index as u64), &[9u64]).unwrap();
            member.flush(target, None).unwrap();
        }
        member.rank.barrier();
        if index == 0 {
            let mut words = [0u64; 5];
            member.read_region(region, 0, &mut words).unwrap();
            assert_eq!(words, [120, 2, 7, 7, 9]);
            let notices = [(); 2].map(|()| member.wait(None).unwrap());
            assert!(notices.iter().all(|it| it.kind() == OpKind::RemoteWrite));
            assert_eq!(notices.iter().filter_map(|it| it.data()).sum::<u64>(), 3);

            member.write_region(region, 8, &[5u64]).unwrap();
            let beyond = member.write_region(region, usize::MAX, &[5u64]).unwrap_err();
            assert_eq!(beyond.kind(), ErrorKind::InvalidInput);
            assert_eq!(member.deregister(region).unwrap().as_slice::<u64>().unwrap()[1], 5);
        }
    });
}

#[test]
fn threads_that_block_at_once_hold_nobody_up() {
    on_shared(3, |member| {
        let ((next, previous), endpoint) = (member.next_and_previous(), &member.endpoint);
        scope(|threads| {
            let last = threads.spawn(|| endpoint.recv_vec(Tag(99), 100));
            until(|| !endpoint.pending().is_empty());
            scope(|threads| {
                for tag in 0..3 {
                    let lengths = SIZES.into_iter().chain([24; 100]).zip(tag * 1000..);
                    let sent = lengths.clone();
                    threads.spawn(move || {
                        for (len, seed) in sent {
                            endpoint
                                .send(next, Tag(tag), &pattern(len.min(1_100_000), seed))
                                .unwrap();
                        }
                    });
                    threads.spawn(move || {
                        let mut buffer = vec![0u8; 1_100_000];
                        for (len, seed) in lengths {
                            let status = endpoint.recv(Tag(tag), &mut buffer).unwrap();
                            assert_eq!((status.source, status.len), (previous, len.min(1_100_000)));
                            check(&buffer[..status.len], seed);
                        }
                    });
                }
            });
            endpoint.send(next, Tag(99), b"last").unwrap();
            assert_eq!(last.join().unwrap().unwrap().1, b"last");
        });
    });
}

/// Seeded pauses land the messages in every state of the waiter and of the progress thread.
#[test]
fn no_wake_up_is_lost() {
    on_shared(2, |member| {
        let (other, _) = member.next_and_previous();
        for (round, pause) in pattern(300, member.index() as u64).into_iter().enumerate() {
            if round % 2 == member.index() {
                std::thread::sleep(Duration::from_micros(u64::from(pause) << (round / 2 % 4)) / 2);
                member.send(other, Tag(1), &[round]).unwrap();
            } else {
                let mut got = [0];
                member.recv(Tag(1), &mut got).unwrap();
                assert_eq!(got, [round]);
            }
        }
    });
}

#[test]
fn a_timeout_ends_only_its_own_operation() {
    on_shared(2, |member| {
        let ((other, _), endpoint) = (member.next_and_previous(), member.endpoint.clone());
        member.connect(other, None).unwrap();
        let patient = std::thread::spawn(move || endpoint.recv_vec(Tag(2), 100));
        until(|| !member.pending().is_empty());

        let hasty = member.recv(RecvOptions::tagged(Tag(1)).timeout(BRIEF), &mut [0u8; 8]);
        assert_eq!(hasty.unwrap_err().kind(), ErrorKind::TimedOut);
        let unwanted = SendOptions::tagged(Tag(3)).timeout(BRIEF);
        let error = member.send(other, unwanted, &vec![0u8; 3 << 20]).unwrap_err();
        assert_eq!((error.kind(), error.peer()), (ErrorKind::TimedOut, Some(other)));
        assert_eq!(member.wait_event(BRIEF).unwrap_err().kind(), ErrorKind::TimedOut);
        assert_eq!(member.peek(Tag(1)), Ok(None));
        member.rank.barrier();

        member.send(other, Tag(1), b"one").unwrap();
        member.send(other, Tag(2), b"two").unwrap();
        assert_eq!(patient.join().unwrap().unwrap().1, b"two");
        let claim = member.claim((other, Tag(1))).unwrap().unwrap();
        assert_eq!(member.recv_vec(claim, 100).unwrap().1, b"one");
    });
}

#[test]
fn senders_wait_for_room_in_the_send_queue() {
    on_shared_with(
        2,
        |builder| builder.send_queue_len(1).envelopes(4),
        |member| {
            let ((other, _), endpoint) = (member.next_and_previous(), &member.endpoint);
            scope(|threads| {
                for thread in 0..4usize {
                    threads.spawn(move || {
                        (0..50).for_each(|n| endpoint.send(other, Tag(1), &[thread, n]).unwrap());
                    });
                }
                let (mut expected, mut got) = ([0usize; 4], [0usize; 2]);
                for _ in 0..200 {
                    endpoint.recv(Tag(1), &mut got).unwrap();
                    assert_eq!(got[1], expected[got[0]]);
                    expected[got[0]] += 1;
                }
            });
        },
    );
}

#[test]
fn idle_threads_sleep_and_end_with_the_last_handle() {
    with_members(
        2,
        |builder| builder,
        |member| {
            let ((other, _), endpoint) = (member.next_and_previous(), member.endpoint.clone());
            let waiter = std::thread::Builder::new().name("tagwire-user".into());
            let waiter = waiter.spawn(move || endpoint.recv_vec(Tag(2), 100)).unwrap();
            member.recv_then(Tag(3), 0, |_, _| {}).unwrap();
            member.send(other, SendOptions::tagged(Tag(1)).level(Level::Delivered), b"hi").unwrap();
            member.rank.barrier();
            until_asleep("tagwire", 3);
            member.rank.barrier();

            member.send(other, Tag(2), b"wake").unwrap();
            assert_eq!(waiter.join().unwrap().unwrap().1, b"wake");
            member.rank.barrier();
            drop(member.endpoint);
            until(|| of_threads("tagwire", "comm").is_empty());
        },
    );
}

#[test]
fn only_sharing_starts_a_thread_and_nothing_outlives_it() {
    ranks(1, |_| {
        drop(Endpoint::open().unwrap());
        let counts = || (of_threads("", "comm").len(), open_descriptors());
        let before = counts();
        let endpoint = Endpoint::open().unwrap();
        assert_eq!(counts().0, before.0);
        let shared = SharedEndpoint::new(endpoint).unwrap();
        assert_eq!(counts().0, before.0 + 1);
        drop(shared);
        until(|| counts() == before);
    });
}

#[test]
fn dropping_the_last_handle_delivers_and_a_panic_does_not_pass_for_a_close() {
    with_members(
        3,
        |builder| builder,
        |member| {
            let (root, index) = (member.peers[0], member.index());
            match index {
                0 => {
                    check(&member.recv_vec((member.peers[1], Tag(1)), 3 << 20).unwrap().1, 1);
                    let events = [(); 2].map(|()| member.wait_event(None).unwrap());
                    let cause =
                        |peer| events.iter().find(|it| it.peer == peer).unwrap().cause.kind();
                    assert_eq!(cause(member.peers[1]), ErrorKind::PeerClosed);
                    assert_eq!(cause(member.peers[2]), ErrorKind::PeerFailed);
                    assert_eq!(member.next_event(), None);
                }
                1 => {
                    let clone = member.endpoint.clone();
                    drop(member.endpoint);
                    clone.send_then(root, Tag(1), pattern(3 << 20, 1), |_, _| {}).unwrap();
                }
                _ => {
                    let endpoint = member.endpoint;
                    let matched = SendOptions::tagged(Tag(2)).level(Level::Delivered);
                    endpoint.send(root, matched, b"here").unwrap();
                    let owner = std::thread::spawn(move || panic!("on purpose, with {endpoint:?}"));
                    assert!(owner.join().is_err());
                }
            }
        },
    );
}

#[test]
fn closing_ends_every_wait_of_every_clone() {
    on_shared(1, |member| {
        let endpoint = &member.endpoint;
        let region = endpoint.register(vec![7u8], Access::READ).unwrap();
        scope(|threads| {
            let waits = [
                threads.spawn(|| endpoint.recv(Tag(1), &mut [0u8; 8]).map(drop)),
                threads.spawn(|| endpoint.wait_event(None).map(drop)),
                threads.spawn(|| endpoint.wait(None).map(drop)),
            ];
            until(|| !endpoint.pending().is_empty());
            std::thread::sleep(BRIEF);
            assert_eq!(endpoint.close(), Ok(()));
            for wait in waits {
                assert_eq!(wait.join().unwrap().unwrap_err().kind(), ErrorKind::Aborted);
            }
        });
        let late = member.send(member.peers[0], Tag(1), b"late").unwrap_err();
        assert_eq!(late.kind(), ErrorKind::Aborted);
        assert_eq!(member.address().unwrap_err().kind(), ErrorKind::Aborted);
        assert_eq!(member.deregister(region).unwrap().as_bytes(), [7]);
        assert_eq!(member.close(), Ok(()));
    });
}

#[test]
fn removing_a_slow_peer_holds_no_other_thread_up() {
    let patient = |builder: Builder| builder.close_timeout(Duration::from_secs(90));
    on_shared_with(3, patient, |member| {
        let (endpoint, peers) = (&member.endpoint, &member.peers);
        match member.index() {
            0 => scope(|threads| {
                endpoint.send_then(peers[1], Tag(1), pattern(3 << 20, 1), |_, _| {}).unwrap();
                let removal = threads.spawn(|| endpoint.remove(peers[1]));
                std::thread::sleep(4 * BRIEF);
                // Rank 1 receives only after this has gone round.
                endpoint.send(peers[2], Tag(2), b"go").unwrap();
                assert_eq!(removal.join().unwrap(), Ok(()));
                assert!(!endpoint.peers().contains(&peers[1]));
            }),
            1 => {
                endpoint.recv_vec(Tag(2), 2).unwrap();
                check(&endpoint.recv_vec(Tag(1), 3 << 20).unwrap().1, 1);
            }
            _ => endpoint.send(peers[1], Tag(2), &endpoint.recv_vec(Tag(2), 2).unwrap().1).unwrap(),
        }
    });
}

#[test]
fn counters_triggers_and_failed_dials_wake_their_waiters() {
    ranks(1, |_| {
        let builder = Builder::new().transports(TransportKind::Shm).interfaces("127.0.0.1");
        let mut endpoint = builder.open().unwrap();
        let (gate, sent) = (endpoint.open_counter(), endpoint.open_counter());
        endpoint.bind_counter(Counted::Send, sent).unwrap();
        let endpoint = SharedEndpoint::new(endpoint).unwrap();
        let own = endpoint.insert(&endpoint.address().unwrap()).unwrap();
        scope(|threads| {
            let counted = threads.spawn(|| endpoint.wait_counter(sent, 1, None));
            threads.spawn(|| {
                endpoint.send(own, SendOptions::untagged().after(gate, 1), b"x").unwrap()
            });
            until(|| !endpoint.pending().is_empty());
            assert_eq!(endpoint.count(sent).unwrap().value, 0);
            endpoint.add_to_counter(gate, 1).unwrap();
            assert_eq!(counted.join().unwrap().unwrap().value, 1);
        });

        let of_closed_endpoint = builder.open().unwrap().address().unwrap();
        let gone = endpoint.insert(&of_closed_endpoint).unwrap();
        assert_eq!(endpoint.connect(gone, None).unwrap_err().kind(), ErrorKind::Unreachable);
        let from_gone = RecvOptions::any_tag().source(gone).timeout(Duration::MAX);
        assert_eq!(endpoint.peek(from_gone).unwrap_err().kind(), ErrorKind::Unreachable);
    });
}

#[test]
#[allow(unsafe_code)]
fn a_forked_child_gets_errors_and_leaves_its_parent_alone() {
    with_members(
        2,
        |builder| builder,
        |member| {
            let (other, _) = member.next_and_previous();
            member.connect(other, None).unwrap();
            // SAFETY: the child takes no lock, and ends without running the test harness.
            let child = unsafe { libc::fork() };
            if child == 0 {
                let errors = [member.send(other, Tag(1), b"child").err(), member.close().err()];
                let refused =
                    errors.iter().flatten().filter(|it| it.kind() == ErrorKind::InvalidInput);
                drop(member.endpoint);
                // SAFETY: it only ends the process.
                unsafe { libc::_exit(i32::from(refused.count() != 2)) };
            }
            let mut status = -1;
            // SAFETY: `status` is there to be written.
            assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
            member.send(other, Tag(1), b"parent").unwrap();
            assert_eq!(member.recv_vec(Tag(1), 8).unwrap().1, b"parent");
            member.rank.barrier();
        },
    );
}

#[test]
fn a_thread_that_polls_lets_others_in_and_earlier_posts_complete() {
    ranks(1, |_| {
        let mut endpoint = Builder::new().wait_mode(WaitMode::Poll).open().unwrap();
        let own = endpoint.insert(&endpoint.address().unwrap()).unwrap();
        endpoint.post_recv(Tag(1), vec![0u8; 8]).unwrap();
        let endpoint = SharedEndpoint::new(endpoint).unwrap();
        scope(|threads| {
            let poller = threads.spawn(|| endpoint.recv_vec(Tag(2), 8));
            until(|| endpoint.pending().len() == 2);
            endpoint.send(own, Tag(1), b"posted").unwrap();
            assert_eq!(endpoint.wait(None).unwrap().values::<u8>().unwrap(), b"posted");
            endpoint.send(own, Tag(2), b"polled").unwrap();
            assert_eq!(poller.join().unwrap().unwrap().1, b"polled");
        });
    });
}
