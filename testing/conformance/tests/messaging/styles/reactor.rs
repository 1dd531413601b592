//! A shared endpoint without a thread, under event loops that watch by edge and by level.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use tagwire::{Access, ErrorKind, Peer, Reactor, RecvOptions, RemoteKey, SharedEndpoint, Tag};
use tagwire_conformance::{Lane, Node};
use tagwire_testkit::{Rank, Ranks, check, pattern};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::{SIZES, of_threads};

/// Runs `body` on two ranks, each with its handle for the other.
fn on_reactors(body: impl Fn(&mut Rank, SharedEndpoint, Reactor, Peer)) {
    for lane in Lane::chosen(2) {
        Ranks::new(2).spread().run(|rank| {
            let builder = lane.local_builder(rank.index());
            let Node { endpoint, peers, rank, .. } = Node::join(rank, lane, &builder);
            let threads = of_threads("", "comm").len();
            let (endpoint, reactor) = SharedEndpoint::without_thread(endpoint).unwrap();
            assert_eq!(of_threads("", "comm").len(), threads);
            let other = peers[1 - rank.index()];
            body(rank, endpoint, reactor, other);
        });
    }
}

/// It has no timer, so only the descriptor can wake it. `work` is given the count of drives.
#[allow(unsafe_code)]
fn on_tokio(reactor: Reactor, work: impl AsyncFnOnce(&AtomicUsize)) {
    let tokio = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    let drives = Arc::new(AtomicUsize::new(0));
    tokio.block_on(async {
        // SAFETY: a reactor owns one descriptor all its life.
        let reactor =
            unsafe { AsyncFd::register_with_interest(reactor, Interest::READABLE) }.unwrap();
        let counted = Arc::clone(&drives);
        tokio::spawn(async move {
            while reactor.get_ref().drive() {
                counted.fetch_add(1, SeqCst);
                reactor.readable().await.unwrap().clear_ready();
            }
        });
        work(&drives).await;
    });
}

/// An event loop that watches by level, as asyncio does.
fn by_level<T>(reactor: &Reactor, work: impl Future<Output = T>) -> T {
    struct Woken(AtomicBool);
    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, SeqCst);
        }
    }
    let (woken, mut work) = (Arc::new(Woken(AtomicBool::new(true))), std::pin::pin!(work));
    let waker = Waker::from(Arc::clone(&woken));
    loop {
        if !woken.0.swap(false, SeqCst) {
            rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(reactor, PollFlags::IN)], None))
                .unwrap();
            assert!(reactor.drive());
        } else if let Poll::Ready(output) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
    }
}

/// Seeded pauses land messages of every path in every state of the waiter and of the reactor.
async fn trade(endpoint: &SharedEndpoint, index: usize, other: Peer) {
    for (round, pause) in pattern(200, index as u64).into_iter().enumerate() {
        let len = if round % 41 < SIZES.len() { SIZES[round % 41] } else { 24 };
        if round % 2 == index {
            std::thread::sleep(Duration::from_micros(u64::from(pause) << (round / 2 % 4)));
            endpoint.send_async(other, Tag(1), pattern(len, round as u64)).await.unwrap();
        } else {
            let (status, bytes) = endpoint.recv_vec_async(Tag(1), usize::MAX).await.unwrap();
            assert_eq!(status.len, len);
            check(&bytes, round as u64);
        }
    }
    let never = RecvOptions::tagged(Tag(2)).timeout(Duration::from_millis(10));
    assert_eq!(endpoint.recv_vec_async(never, 8).await.unwrap_err().kind(), ErrorKind::TimedOut);
}

#[test]
fn no_wake_up_is_lost_by_edge_or_by_level() {
    on_reactors(|rank, endpoint, reactor, other| {
        by_level(&reactor, trade(&endpoint, rank.index(), other));
        on_tokio(reactor, async |_| trade(&endpoint, rank.index(), other).await);
        assert_eq!(endpoint.address().unwrap_err().kind(), ErrorKind::Aborted);
    });
}

#[test]
fn a_loop_serves_accesses_rests_when_idle_and_learns_of_a_death() {
    on_reactors(|rank, endpoint, reactor, other| {
        let key = RemoteKey::from_bits(1);
        endpoint.register_with_key(vec![0u64], Access::READ_WRITE, key).unwrap();
        rank.barrier();
        if rank.index() == 1 {
            (0..100u64).for_each(|n| assert_eq!(endpoint.fetch_add(other, key, 1), Ok(n)));
            endpoint.send(other, Tag(1), b"done").unwrap();
            rank.hear(0);
        }
        on_tokio(reactor, async |drives| {
            endpoint.recv_vec_async(Tag(1), 8).await.unwrap();
            let rest = RecvOptions::any_tag().timeout(Duration::from_millis(200));
            endpoint.recv_vec_async(rest, 8).await.unwrap_err();
            let before = drives.load(SeqCst);
            endpoint.recv_vec_async(rest, 8).await.unwrap_err();
            let transport = endpoint.peer_info(other).unwrap().transport;
            let naps = transport.is_some_and(tagwire_conformance::naps);
            let most = if naps { 400 } else { 20 };
            assert!(drives.load(SeqCst) - before < most, "it does not rest");

            rank.kill(1);
            assert_eq!(
                endpoint.wait_event_async().await.unwrap().cause.kind(),
                ErrorKind::PeerFailed
            );
        });
    });
}

#[test]
fn blocking_calls_and_callbacks_need_no_loop() {
    on_reactors(|rank, endpoint, reactor, other| {
        let (sender, receiver) = std::sync::mpsc::channel();
        endpoint.recv_then(Tag(9), 8, move |_, got| sender.send(got).unwrap()).unwrap();
        std::thread::scope(|threads| {
            for tag in 0..3 {
                let (endpoint, index) = (&endpoint, rank.index());
                threads.spawn(move || {
                    for (round, pause) in pattern(60, tag).into_iter().enumerate() {
                        if round % 2 == index {
                            std::thread::sleep(Duration::from_micros(4 * u64::from(pause)));
                            endpoint.send(other, Tag(tag), &[round as u8]).unwrap();
                        } else {
                            assert_eq!(endpoint.recv_vec(Tag(tag), 1).unwrap().1, [round as u8]);
                        }
                    }
                });
            }
        });
        endpoint.send(other, Tag(9), b"last").unwrap();
        assert_eq!(receiver.recv().unwrap().unwrap().1, b"last");
        let late = endpoint.wait(Duration::from_millis(5)).unwrap_err();
        assert_eq!(late.kind(), ErrorKind::TimedOut);

        rank.barrier();
        endpoint.close().unwrap();
        assert_eq!(poll(&mut [PollFd::new(&reactor, PollFlags::IN)], None), Ok(1));
        assert!(!reactor.drive());
    });
}
