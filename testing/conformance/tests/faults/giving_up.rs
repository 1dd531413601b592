//! Programs that time out and drop futures all the time.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_lite::future::block_on;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tagwire::{
    Builder, Counted, ErrorKind, Level, Peer, RecvOptions, SendOptions, SharedEndpoint, Tag,
};
use tagwire_conformance::{Lane, Node};
use tagwire_testkit::{Rank, check, pattern};

use crate::support::meters::{page_faults, size_in};
use crate::support::system::Gauge;
use crate::support::*;

const TAG: Tag = Tag(1);

fn poll_once<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// Polls a future once, and drops it unless it has finished.
fn attempt<T>(future: impl Future<Output = T>) -> Option<T> {
    match poll_once(std::pin::pin!(future)) {
        Poll::Ready(outcome) => Some(outcome),
        Poll::Pending => None,
    }
}

fn until_some<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    std::iter::repeat_with(&mut attempt).flatten().next().unwrap()
}

/// Runs `body` on rank 0 with its endpoint shared, and `other` on rank 1.
fn on_shared_pair(
    fits: &[Lane],
    settings: impl Fn(Builder) -> Builder,
    body: impl Fn(&SharedEndpoint, Peer, &mut Rank, Lane),
    other: impl Fn(&mut Node<'_>),
) {
    on_bare(fits, 2, |rank, lane| {
        let mut node = Node::join(rank, lane, &settings(lane.local_builder(rank.index())));
        node.link_up();
        if node.index() == 1 {
            other(&mut node);
            node.assert_transports();
            return node.meet();
        }
        let Node { endpoint, peers, rank, .. } = node;
        let shared = SharedEndpoint::new(endpoint).unwrap();
        body(&shared, peers[1], rank, lane);
        rank.barrier();
    });
}

#[test]
fn a_message_is_moved_once_however_often_its_receive_is_given_up() {
    let len_on = |lane| scaled(lane, 40 * MIB, HELD);
    let receive = |endpoint: &SharedEndpoint, _, rank: &mut Rank, lane| {
        let (len, hasty) = (len_on(lane), RecvOptions::tagged(TAG).timeout(Duration::ZERO));
        let mut buffer = vec![1u8; len];
        for style in 0..4 {
            rank.tell(1, b"next");
            let before = page_faults();
            let bytes = until_some(|| match style {
                0 => endpoint.recv(hasty, &mut buffer).ok().map(|_| std::mem::take(&mut buffer)),
                1 => endpoint.recv_vec(hasty, len).ok().map(|it| it.1),
                2 => attempt(endpoint.recv_vec_async(TAG, len)).map(|it| it.unwrap().1),
                _ => attempt(endpoint.recv_async(TAG, vec![0u8; len]))
                    .map(|it| it.unwrap().1.into_vec().unwrap()),
            });
            check(&bytes, style);
            assert_eq!(bytes.len(), len);
            // The last style's own buffers take a page or two each.
            let faulted = (page_faults() - before) << 12;
            assert!(style == 3 || faulted < 3 * len + 16 * MIB, "{style} took {faulted} bytes");
        }
        assert_eq!(endpoint.usage().map(|it| (it.bytes, it.envelopes)), Ok((0, 0)));
    };
    on_shared_pair(
        ALL_AND_MIX,
        |builder| builder,
        receive,
        |node| {
            for style in 0..4 {
                node.serve_until_told(0);
                let (to, bytes) = (node.other(), pattern(len_on(node.lane), style));
                node.send(to, TAG, &bytes).unwrap();
            }
        },
    );
}

/// Leaves this process room for small allocations alone.
fn fill_address_space() {
    let current = Some((size_in("status", "VmSize") + 16 * MIB) as u64);
    setrlimit(Resource::As, Rlimit { current, ..getrlimit(Resource::As) }).unwrap();
}

const TOO_LARGE_TWICE: usize = 96 * MIB;

#[test]
fn a_receive_that_times_out_without_memory_loses_nothing_or_says_so() {
    for has_files in [true, false] {
        on_with(
            NO_ADAPTER,
            2,
            |it| it.cross_memory_attach(false),
            |node| {
                node.link_up();
                let (other, matched) =
                    (node.other(), SendOptions::tagged(TAG).level(Level::Matched));
                if node.index() == 1 {
                    let sent = node.send(other, matched, &pattern(TOO_LARGE_TWICE, 1));
                    assert_eq!(
                        sent.err().map(|it| it.kind()),
                        (!has_files).then_some(ErrorKind::System)
                    );
                    return send_pattern(node, other, TAG.0, 10);
                }
                let mut buffer = vec![1u8; TOO_LARGE_TWICE];
                fill_address_space();
                if !has_files {
                    let none = Rlimit { current: Some(MIB as u64), ..getrlimit(Resource::Fsize) };
                    setrlimit(Resource::Fsize, none).unwrap();
                }
                let hasty = RecvOptions::tagged(TAG).timeout(Duration::ZERO);
                let outcome = until_some(|| {
                    Some(node.recv(hasty, &mut buffer))
                        .filter(|it| !it.as_ref().is_err_and(|it| it.kind() == ErrorKind::TimedOut))
                });
                if has_files {
                    assert_eq!(outcome.unwrap().len, TOO_LARGE_TWICE);
                    check(&buffer, 1);
                } else {
                    assert_says(assert_fails(outcome, ErrorKind::System), &["memory"]);
                }
                recv_checked(node, TAG.0, 10);
            },
        );
    }
}

#[test]
fn a_future_that_is_dropped_without_memory_loses_nothing() {
    let receive = |endpoint: &SharedEndpoint, _, rank: &mut Rank, _| {
        let mut loser = Box::pin(endpoint.recv_async(TAG, vec![1u8; TOO_LARGE_TWICE]));
        assert!(poll_once(loser.as_mut()).is_pending());
        rank.tell(1, b"posted");
        rank.hear(1);
        fill_address_space();
        drop(loser);
        let mut buffer = vec![1u8; TOO_LARGE_TWICE];
        assert_eq!(endpoint.recv(TAG, &mut buffer).unwrap().len, TOO_LARGE_TWICE);
        check(&buffer, 1);
    };
    on_shared_pair(
        NO_ADAPTER,
        |builder| builder,
        receive,
        |node| {
            node.serve_until_told(0);
            let (to, matched) = (node.other(), SendOptions::tagged(TAG).level(Level::Matched));
            node.send(to, matched, &pattern(TOO_LARGE_TWICE, 1)).unwrap();
            node.rank.tell(0, b"landed");
        },
    );
}

#[test]
fn a_message_that_its_receiver_has_no_memory_for_fails_at_both_ends() {
    on(NO_ADAPTER, 2, |node| {
        node.link_up();
        let other = node.other();
        if node.index() == 1 {
            let sent = node.send(other, TAG, &vec![0u8; TOO_LARGE_TWICE]);
            return assert_says(assert_fails(sent, ErrorKind::System), &["memory"]);
        }
        fill_address_space();
        assert_fails(node.recv_vec(TAG, usize::MAX), ErrorKind::System);
    });
}

#[test]
fn sends_that_are_dropped_free_their_buffers_while_the_peer_is_stopped() {
    let send = |endpoint: &SharedEndpoint, peer, rank: &mut Rank, _| {
        rank.stop(1);
        for len in [HELD, 100_000, 100] {
            let payload = Arc::<[u8]>::from(pattern(len, 1));
            for _ in 0..100 {
                attempt(endpoint.send_async(peer, TAG, payload.clone()));
                assert_eq!(Arc::strong_count(&payload), 1);
            }
        }
        assert_eq!(endpoint.pending(), []);
        rank.resume(1);
        endpoint.send(peer, Tag(2), &pattern(8, 2)).unwrap();
    };
    on_shared_pair(
        ALL_AND_MIX,
        |builder| builder,
        send,
        |node| {
            recv_checked(node, 2, 8);
            while let Ok((_, bytes)) =
                node.recv_vec(RecvOptions::tagged(TAG).timeout(Duration::ZERO), HELD)
            {
                assert!([100, 100_000].contains(&bytes.len()));
                check(&bytes, 1);
            }
            assert_settled(node);
        },
    );
}

#[test]
fn replies_that_come_too_late_are_dropped_at_any_stage() {
    const ENVELOPES: usize = 64;
    let len_of = |call: u64| {
        [8, 5000, HELD][usize::from(call.is_multiple_of(5)) + usize::from(call.is_multiple_of(100))]
    };
    let calls_on = |lane| scaled(lane, 1000, 200);
    let client = |endpoint: &SharedEndpoint, server, rank: &mut Rank, lane| {
        let reply = |call| RecvOptions::tagged(Tag(call)).source(server).discard_if_given_up();
        let mut landed = Vec::new();
        for call in 0..calls_on(lane) {
            match call % 3 {
                0 => {
                    drop(endpoint.recv_vec(reply(call).timeout(Duration::ZERO), HELD).unwrap_err())
                }
                1 => assert!(attempt(endpoint.recv_vec_async(reply(call), HELD)).is_none()),
                _ => landed.push(Box::pin(endpoint.recv_vec_async(reply(call), HELD))),
            }
        }
        landed.iter_mut().for_each(|future| assert!(poll_once(future.as_mut()).is_pending()));
        rank.tell(1, b"reply");
        // A dropping receive takes one message, so a second with its tag is for the next receive.
        assert_eq!(endpoint.recv_vec(Tag(0), 8).unwrap().1, b"again");
        drop(landed);
        assert_eq!(endpoint.usage().map(|it| (it.bytes, it.envelopes)), Ok((0, 0)));
        assert_eq!(endpoint.pending(), []);
    };
    on_shared_pair(
        ALL,
        |builder| builder.envelopes(ENVELOPES),
        client,
        |node| {
            node.serve_until_told(0);
            let to = node.other();
            for call in 0..calls_on(node.lane) {
                let matched = SendOptions::tagged(Tag(call)).level(Level::Matched);
                node.send(to, matched, &pattern(len_of(call), call)).unwrap();
            }
            node.send(to, Tag(0), b"again").unwrap();
        },
    );
}

#[test]
fn a_reply_that_is_given_up_half_way_takes_no_budget() {
    const LEN: usize = 32 * MIB;
    on_with(
        NO_ADAPTER,
        2,
        |it| it.cross_memory_attach(false),
        |node| {
            node.link_up();
            let other = node.other();
            if node.index() == 1 {
                node.send(other, TAG, &pattern(LEN, 1)).unwrap();
                return send_pattern(node, other, TAG.0, 10);
            }
            let (gauge, mut buffer) = Gauge::with_buffer(LEN);
            let given_up = node.endpoint.scope(|scope| {
                scope.recv(RecvOptions::tagged(TAG).discard_if_given_up(), &mut buffer)?;
                while !gauge.has_reached(MIB) {
                    scope.test_all();
                }
                Err::<(), _>(tagwire::Error::new(ErrorKind::TimedOut, "too slow"))
            });
            assert_fails(given_up, ErrorKind::TimedOut);
            assert_eq!(node.usage().unwrap().bytes, 0);
            recv_checked(node, TAG.0, 10);
            assert_settled(node);
        },
    );
}

#[test]
fn futures_keep_the_order_of_their_first_polls_behind_a_full_send_queue() {
    const COUNT: u64 = 500;
    let send = |endpoint: &SharedEndpoint, peer, rank: &mut Rank, _| {
        let start = |number| {
            let mut future = Box::pin(endpoint.send_async(peer, TAG, vec![number]));
            poll_once(future.as_mut()).is_pending().then_some(future)
        };
        let waiting = Vec::from_iter((0..COUNT).filter_map(start));
        assert!(waiting.len() > 400);
        rank.tell(1, b"receive");
        waiting.into_iter().rev().for_each(|future| drop(block_on(future).unwrap()));
    };
    on_shared_pair(
        ALL,
        |builder| builder.send_queue_len(4),
        send,
        |node| {
            node.rank.hear(0);
            for number in 0..COUNT {
                assert_eq!(node.recv_vec(TAG, 8).unwrap().1, number.to_ne_bytes());
            }
        },
    );
}

#[test]
fn a_counter_that_another_threads_call_changes_wakes_its_waiter() {
    on_bare(ALL, 2, |rank, lane| {
        let mut node = Node::join(rank, lane, &lane.local_builder(rank.index()));
        node.link_up();
        let other = node.other();
        if node.index() == 1 {
            send_pattern(&mut node, other, TAG.0, 8);
            // Silent from here on, so that no traffic wakes the waiter by chance.
            return node.rank.barrier();
        }
        let counter = node.open_counter();
        for kind in [Counted::Send, Counted::Recv] {
            node.bind_counter(kind, counter).unwrap();
        }
        let Node { endpoint, rank, .. } = node;
        let shared = SharedEndpoint::new(endpoint).unwrap();
        shared.peek(RecvOptions::tagged(TAG).timeout(Duration::MAX)).unwrap();
        for threshold in [1, 2] {
            std::thread::scope(|threads| {
                threads.spawn(|| shared.wait_counter(counter, threshold, None).unwrap());
                std::thread::sleep(Duration::from_millis(100));
                match threshold {
                    1 => shared.send(other, TAG, b"counted").unwrap(),
                    _ => drop(block_on(shared.recv_vec_async(TAG, 8)).unwrap()),
                }
            });
        }
        rank.barrier();
    });
}
