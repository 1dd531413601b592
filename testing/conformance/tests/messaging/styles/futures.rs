//! The `async` calls, on tokio and on futures-lite.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_lite::future::{block_on, zip};
use tagwire::{
    AtomicOp, ErrorKind, Level, Peer, RecvOptions, RemoteKey, RmaOptions, SendOptions,
    SharedEndpoint, Tag,
};
use tagwire_testkit::{check, pattern};

use super::{SIZES, on_shared, on_shared_with, until, until_asleep};

fn tokio() -> tokio::runtime::Runtime {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(2).enable_time().build().unwrap()
}

fn poll_once<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// Uses every kind of future. Spawning it shows that they are `Send`.
async fn exercise(endpoint: SharedEndpoint, (next, previous): (Peer, Peer), key: RemoteKey) {
    for (len, seed) in SIZES.into_iter().zip(0..) {
        let sent = endpoint.send_async(next, Tag(1), pattern(len, seed));
        let (sent, got) = zip(sent, endpoint.recv_async(Tag(1), vec![0u8; len + 1])).await;
        let (status, buffer) = got.unwrap();
        assert_eq!((status.source, status.len), (previous, len));
        check(&buffer.as_bytes()[..len], seed);

        let sent = endpoint.send_async(next, Tag(2), sent.unwrap());
        let (sent, got) = zip(sent, endpoint.recv_vec_async((previous, Tag(2)), len)).await;
        assert_eq!(got.unwrap().1, sent.unwrap().as_bytes());
    }

    endpoint.write_async(next, key, vec![1u64, 2, 3]).await.unwrap();
    endpoint.atomic_async(next, key, AtomicOp::Sum, &[10u64, 10]).await.unwrap();
    assert_eq!(
        endpoint.fetch_atomic_async(next, key, AtomicOp::Max, &[0u64, 20]).await.unwrap(),
        [11, 12]
    );
    assert_eq!(endpoint.fetch_add_async(next, key, 1u64).await, Ok(11));
    assert_eq!(endpoint.compare_swap_async(next, (key, 16), 3, 4u64).await, Ok(3));
    endpoint.flush_async(next).await.unwrap();
    let read = endpoint.read_async(next, key, vec![0u64; 3]).await.unwrap();
    assert_eq!(read.into_vec::<u64>().unwrap(), [12, 20, 4]);

    let mut failed = endpoint.read_async(next, (key, 8), vec![7u64; 3]).await.unwrap_err();
    assert_eq!(failed.error().kind(), ErrorKind::OutOfRange);
    assert_eq!(failed.take_buffer().unwrap().into_vec::<u64>().unwrap(), [7; 3]);

    let notifying = RmaOptions::new(key, 0).data(5);
    endpoint.write_async(next, notifying, vec![0u8]).await.unwrap();
    assert_eq!(endpoint.wait_async().await.unwrap().data(), Some(5));
}

#[test]
fn every_future_works_on_two_executors() {
    on_shared(3, |member| {
        let key = member.expose(3).1[(member.index() + 1) % 3];
        let work = || exercise(member.endpoint.clone(), member.next_and_previous(), key);
        let tokio = tokio();
        tokio.block_on(tokio.spawn(work())).unwrap();
        block_on(work());
    });
}

#[test]
fn what_can_finish_at_once_does_so_at_the_first_poll() {
    on_shared(2, |member| {
        let (other, _) = member.next_and_previous();
        member.send(other, SendOptions::tagged(Tag(1)).level(Level::Delivered), b"early").unwrap();
        member.rank.barrier();
        assert!(matches!(poll_once(pin!(member.recv_vec_async(Tag(1), 8))), Poll::Ready(Ok(_))));
        let sending = member.send_async(other, Tag(2), vec![1u8]);
        assert!(matches!(poll_once(pin!(sending)), Poll::Ready(Ok(_))));
    });
}

#[test]
fn a_receive_that_is_dropped_after_its_message_has_landed_puts_it_back_in_order() {
    on_shared(2, |member| {
        let (other, _) = member.next_and_previous();
        for (len, sized) in SIZES.into_iter().flat_map(|len| [(len, false), (len, true)]) {
            let endpoint = &member.endpoint;
            let mut loser = Box::pin(async move {
                match sized {
                    true => drop(endpoint.recv_vec_async(Tag(1), len).await),
                    false => drop(endpoint.recv_async(Tag(1), vec![0u8; len]).await),
                }
            });
            assert!(poll_once(loser.as_mut()).is_pending());
            member.rank.barrier();
            let at = |level| SendOptions::tagged(Tag(1)).level(level);
            endpoint.send(other, at(Level::Matched), &pattern(len, 1)).unwrap();
            endpoint.send(other, at(Level::Delivered), b"later").unwrap();
            member.rank.barrier();

            drop(loser);
            assert_eq!(endpoint.recv_vec(Tag(1), len).unwrap().1, pattern(len, 1));
            assert_eq!(endpoint.recv_vec(Tag(1), 5).unwrap().1, b"later");
        }
    });
}

#[test]
fn a_receive_that_is_dropped_while_its_message_lands_passes_it_on() {
    const LEN: usize = 12 << 20;
    // Through the rings, so that a stopped sender leaves the message unfinished.
    on_shared_with(
        2,
        |builder| builder.cross_memory_attach(false),
        |member| {
            let (other, _) = member.next_and_previous();
            if member.index() == 1 {
                member.send_then(other, Tag(1), pattern(LEN, 1), |_, _| {}).unwrap();
                return member.send(other, Tag(1), b"later").unwrap();
            }
            member.peek(RecvOptions::tagged(Tag(1)).timeout(Duration::MAX)).unwrap();
            member.rank.stop(1);
            let mut loser = Box::pin(member.endpoint.recv_vec_async(Tag(1), LEN));
            let early = poll_once(loser.as_mut());
            member.rank.resume(1);
            member.rank.stop(1);
            drop(loser);
            member.rank.resume(1);
            let received = match early {
                std::task::Poll::Pending => member.recv_vec(Tag(1), LEN),
                // An adapter reads from a stopped process.
                std::task::Poll::Ready(received) => {
                    assert_eq!(member.lane.between(0, 1), tagwire::TransportKind::Verbs);
                    received
                }
            };
            check(&received.unwrap().1, 1);
            assert_eq!(member.recv_vec(Tag(1), LEN).unwrap().1, b"later");
        },
    );
}

#[test]
fn losing_a_select_at_any_moment_loses_nothing_and_keeps_order() {
    const COUNT: u64 = 40;
    let len_of = |n: u64| if n % 20 == 9 { SIZES[4] } else { SIZES[n as usize % 4] };
    on_shared(3, |member| {
        if member.index() > 0 {
            member.rank.hear(0);
            for n in 0..COUNT {
                let options = SendOptions::tagged(Tag(1)).data(n);
                member.send(member.peers[0], options, &pattern(len_of(n), n)).unwrap();
            }
            return;
        }
        let (mut expected, mut is_first_loss) = ([0; 3], true);
        let mut patience = pattern(997, 1).into_iter().cycle();
        tokio().block_on(async {
            while expected != [0, COUNT, COUNT] {
                let turns = patience.next().unwrap();
                let rival = async {
                    for _ in 0..1 + turns % 8 {
                        tokio::task::yield_now().await;
                    }
                    if turns > 200 {
                        tokio::time::sleep(Duration::from_millis(1)).await;
                    }
                };
                let receive = member.endpoint.recv_vec_async(Tag(1), usize::MAX);
                // The rival goes first, so the receive can lose with its message in hand.
                tokio::select! {
                    biased;
                    () = rival => {
                        if std::mem::take(&mut is_first_loss) {
                            (1..3).for_each(|sender| member.rank.tell(sender, b"start"));
                        }
                    }
                    got = receive => {
                        let (status, bytes) = got.unwrap();
                        let from = member.peers.iter().position(|&it| it == status.source).unwrap();
                        let n = expected[from];
                        assert_eq!((status.data, bytes.len()), (Some(n), len_of(n)));
                        check(&bytes, n);
                        expected[from] += 1;
                    }
                }
            }
        });
        assert_eq!(member.pending().len(), 0);
    });
}

#[test]
fn dropped_and_forgotten_futures_free_nothing_that_is_in_use() {
    on_shared(2, |member| {
        let (_, keys) = member.expose(1 << 18);
        let (other, _) = member.next_and_previous();
        member.connect(other, None).unwrap();
        if member.index() == 1 {
            member.rank.barrier();
            member.rank.barrier();
            return check(&member.recv_vec(Tag(1), 2 << 20).unwrap().1, 2);
        }
        let payloads = [1, 2].map(|seed| Arc::<[u8]>::from(pattern(2 << 20, seed)));
        member.write(other, keys[1], &[0u8]).unwrap();
        member.rank.barrier();
        member.rank.stop(1);
        let mut write = Box::pin(member.write_async(other, keys[1], payloads[0].clone()));
        let mut read = Box::pin(member.read_async(other, keys[1], vec![0u8; 2 << 20]));
        let mut send = Box::pin(member.send_async(other, Tag(1), payloads[1].clone()));
        assert!(poll_once(write.as_mut()).is_pending() && poll_once(read.as_mut()).is_pending());
        assert!(poll_once(send.as_mut()).is_pending());
        drop((write, read));
        std::mem::forget(send);
        assert_eq!(payloads.each_ref().map(Arc::strong_count), [2, 2]);
        member.rank.resume(1);

        block_on(member.flush_async(other)).unwrap();
        until(|| Arc::strong_count(&payloads[0]) == 1);
        let written = block_on(member.read_async(other, keys[1], vec![0u8; 2 << 20])).unwrap();
        check(written.as_bytes(), 1);
        member.rank.barrier();
    });
}

#[test]
fn many_tasks_share_a_short_send_queue() {
    on_shared_with(
        2,
        |builder| builder.send_queue_len(2).envelopes(8),
        |member| {
            let ((other, _), tokio) = (member.next_and_previous(), tokio());
            let task = |n: u64| {
                let endpoint = member.endpoint.clone();
                tokio.spawn(async move {
                    let sent = endpoint.send_async(other, Tag(n), vec![n]);
                    let (got, sent) = zip(endpoint.recv_vec_async(Tag(n), 8), sent).await;
                    assert_eq!(got.unwrap().1, sent.unwrap().as_bytes());
                })
            };
            for task in (0..200).map(task).collect::<Vec<_>>() {
                tokio.block_on(task).unwrap();
            }
        },
    );
}

#[test]
fn a_waiting_future_is_not_polled() {
    on_shared(2, |member| {
        let ((other, _), endpoint) = (member.next_and_previous(), member.endpoint.clone());
        member.connect(other, None).unwrap();
        let task = async move {
            tokio::select! {
                got = endpoint.recv_vec_async(Tag(1), 8) => got.unwrap().1,
                event = endpoint.wait_event_async() => panic!("{event:?}"),
            }
        };
        let executor = std::thread::Builder::new().name("tagwire-user".into());
        let executor = executor.spawn(|| block_on(task)).unwrap();
        until_asleep("tagwire", 2);
        member.rank.barrier();
        member.send(other, Tag(1), b"wake").unwrap();
        assert_eq!(executor.join().unwrap(), b"wake");
    });
}

#[test]
fn a_task_learns_of_deaths_after_the_last_messages() {
    on_shared(3, |member| {
        if member.index() > 0 {
            let delivered = SendOptions::tagged(Tag(1)).level(Level::Delivered);
            member.send(member.peers[0], delivered, b"last").unwrap();
            member.rank.barrier();
            member.rank.hear(0);
        }
        member.rank.barrier();
        let or_event = RecvOptions::tagged(Tag(1)).or_peer_event();
        member.rank.kill(1);
        for _ in 0..2 {
            assert_eq!(block_on(member.recv_vec_async(or_event, 8)).unwrap().1, b"last");
        }
        let death = block_on(member.recv_vec_async(or_event, 8)).unwrap_err();
        assert_eq!((death.kind(), death.peer()), (ErrorKind::PeerFailed, Some(member.peers[1])));

        let (endpoint, victim, tokio) = (member.endpoint.clone(), member.peers[2], tokio());
        let watcher = tokio.spawn(async move {
            zip(endpoint.wait_event_async(), endpoint.recv_vec_async((victim, Tag(1)), 8)).await
        });
        until(|| !member.pending().is_empty());
        member.rank.kill(2);
        let (event, directed) = tokio.block_on(watcher).unwrap();
        assert_eq!(event.unwrap().peer, victim);
        assert_eq!(directed.unwrap_err().kind(), ErrorKind::PeerFailed);
    });
}

#[test]
fn a_waker_may_use_the_endpoint_or_panic() {
    struct Meddler(SharedEndpoint, Peer);
    impl Wake for Meddler {
        fn wake(self: Arc<Self>) {
            self.0.send(self.1, Tag(2), b"woken").unwrap();
            panic!("on purpose");
        }
    }
    on_shared(1, |member| {
        let own = member.peers[0];
        member.connect(own, None).unwrap();
        let mut receive = pin!(member.recv_vec_async(Tag(1), 8));
        // Until it has stopped waking itself.
        for _ in 0..2 {
            assert!(poll_once(receive.as_mut()).is_pending());
            std::thread::sleep(Duration::from_millis(1));
        }
        let waker = Waker::from(Arc::new(Meddler(member.endpoint.clone(), own)));
        assert!(receive.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        member.send(own, Tag(1), b"x").unwrap();
        assert_eq!(member.recv_vec(Tag(2), 8).unwrap().1, b"woken");
        assert_eq!(block_on(receive).unwrap().1, b"x");
    });
}
