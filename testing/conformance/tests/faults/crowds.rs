//! One peer that computes, stops or has left must cost the others nothing.

use std::ops::ControlFlow;
use std::time::Duration;

use tagwire::{Endpoint, ErrorKind, Level, Peer, RecvOptions, SendOptions, SharedEndpoint, Tag};
use tagwire_conformance::Node;
use tagwire_testkit::{check, pattern};

use crate::support::*;

const TAG: Tag = Tag(1);

/// A new endpoint of this rank's, and its handle for rank 0.
fn new_client(node: &Node<'_>) -> (Endpoint, Peer) {
    let mut client = node.lane.local_builder(node.index()).open().unwrap();
    let server = client.insert(&node.addresses[0]).unwrap();
    (client, server)
}

#[test]
fn blocking_sends_that_fit_the_budget_never_wait_for_their_receives() {
    const BUDGET: usize = 2 * MIB;
    const SENDERS: usize = 4;
    // Just above a power of two, one that divides the budget, and many that need no frame of their own.
    for len in [33_000, 65_536, 700] {
        on_with(
            ALL,
            1 + SENDERS,
            |it| it.budget(BUDGET),
            |node| {
                let each = (BUDGET / SENDERS / len) as u64;
                node.link_up();
                if node.index() > 0 {
                    let receiver = node.peers[0];
                    // These widen the window, whose credit then lies unspent.
                    (0..20).for_each(|_| send_pattern(node, receiver, 3, len));
                    node.meet();
                    (0..each).for_each(|_| send_pattern(node, receiver, 1, len));
                    return send_pattern(node, receiver, 2, 4);
                }
                (0..20 * SENDERS).for_each(|_| _ = recv_checked(node, 3, len));
                node.meet();
                (0..SENDERS).for_each(|_| _ = recv_checked(node, 2, 4));
                assert!(node.usage().unwrap().bytes <= SENDERS * each as usize * len);
                (0..each * SENDERS as u64).for_each(|_| _ = recv_checked(node, 1, len));
            },
        );
    }
}

#[test]
fn a_message_that_does_not_fit_holds_back_none_that_does() {
    on_with(
        ALL,
        2,
        |it| it.budget(100_000),
        |node| {
            let other = node.other();
            if node.index() == 0 {
                recv_checked(node, 3, 4);
                return [(2, 90_000), (1, 200_000)].into_iter().for_each(|(tag, len)| {
                    recv_checked(node, tag, len);
                });
            }
            node.post_send(other, Tag(1), pattern(200_000, 1)).unwrap();
            send_pattern(node, other, 2, 90_000);
            send_pattern(node, other, 3, 4);
            succeed(node, 1);
        },
    );
}

#[test]
fn a_stopped_peers_credit_holds_back_no_message_that_fits() {
    const BUDGET: usize = MIB;
    on_with(
        ALL,
        3,
        |it| it.budget(BUDGET),
        |node| {
            node.link_up();
            let receiver = node.peers[0];
            match node.index() {
                0 => {
                    (0..50).for_each(|_| _ = recv_checked(node, 3, 8000));
                    node.rank.stop(1);
                    node.rank.tell(2, b"send");
                    recv_checked(node, 2, 4);
                    node.rank.resume(1);
                    recv_checked(node, 1, BUDGET);
                }
                1 => (0..50).for_each(|_| send_pattern(node, receiver, 3, 8000)),
                _ => {
                    node.serve_until_told(0);
                    send_pattern(node, receiver, 1, BUDGET);
                    send_pattern(node, receiver, 2, 4);
                }
            }
        },
    );
}

#[test]
fn peers_that_compute_keep_no_envelopes_from_a_new_one_and_lose_none_of_theirs() {
    const ENVELOPES: usize = 256;
    // A few messages leave a peer its first window, and many a wide one.
    for burst in [3, 200] {
        on_with(
            ALL,
            2,
            |it| it.envelopes(ENVELOPES),
            |node| {
                let computing = scaled(node.lane, 40, 12);
                if node.index() == 0 {
                    (0..computing * burst + 1000).for_each(|_| _ = recv_checked(node, 1, 8));
                    node.serve_until_told(1);
                    node.rank.tell(1, b"computing");
                    node.rank.hear(1);
                    return (0..computing).for_each(|_| _ = recv_checked(node, 2, 8));
                }
                let visit = |count| {
                    let (mut client, server) = new_client(node);
                    (0..count).for_each(|_| send_pattern(&mut client, server, 1, 8));
                    (client, server)
                };
                let mut others = Vec::from_iter((0..computing).map(|_| visit(burst)));
                let (mut active, server) = visit(999);
                let matched = SendOptions::tagged(TAG).level(Level::Matched);
                active.send(server, matched, &pattern(8, 1)).unwrap();
                idle(&mut active, Duration::from_millis(50));

                // It has a window of the usual width, which shows while the receiver computes,
                // unless an adapter's library wants to hear from it too.
                node.rank.tell(0, b"compute");
                node.rank.hear(0);
                (0..scaled(node.lane, ENVELOPES / 16, 0))
                    .for_each(|_| active.send(server, Tag(3), b"ahead").unwrap());
                node.rank.tell(0, b"sent");
                others.iter_mut().for_each(|(client, server)| send_pattern(client, *server, 2, 8));
            },
        );
    }
}

#[test]
fn a_server_drops_what_its_clients_have_left_or_at_least_is_not_locked_out() {
    const ENVELOPES: usize = 64;
    const CLIENTS: usize = 12;
    for discards in [true, false] {
        on_with(
            ALL,
            2,
            |it| it.envelopes(ENVELOPES),
            |node| {
                if node.index() == 1 {
                    for _ in 0..CLIENTS {
                        let (mut client, server) = new_client(node);
                        send_pattern(&mut client, server, 1, 8);
                        recv_checked(&mut client, 2, 8);
                        let hasty = SendOptions::tagged(Tag(77)).timeout(Duration::from_millis(20));
                        (0..8).try_for_each(|_| client.send(server, hasty, &[0u8; 100])).ok();
                    }
                    return;
                }
                let (mut ended, mut dropped) = (0, 0);
                while ended < CLIENTS {
                    match node.recv(RecvOptions::tagged(TAG).or_peer_event(), &mut [0u8; 8]) {
                        Ok(call) => send_pattern(node, call.source, 2, 8),
                        Err(event) => {
                            let client = event.peer().unwrap();
                            dropped +=
                                if discards { node.discard_from(client).unwrap() } else { 0 };
                            node.remove(client).unwrap();
                            ended += 1;
                        }
                    }
                }
                let left = node.usage().unwrap().envelopes;
                assert!(
                    if discards { dropped > ENVELOPES && left == 0 } else { left > 0 },
                    "{left}"
                );
            },
        );
    }
}

#[test]
fn what_a_removed_peer_has_left_stays_while_it_locks_nobody_out() {
    on_with(
        NO_ADAPTER,
        3,
        |it| it.envelopes(64),
        |node| {
            node.link_up();
            let (server, leaver) = (node.peers[0], node.peers[1]);
            match node.index() {
                0 => {
                    recv_checked(node, 2, 8);
                    node.remove(leaver).unwrap();
                    node.rank.tell(2, b"flood");
                    let waiting = RecvOptions::tagged(Tag(9)).timeout(Duration::from_millis(1500));
                    assert_fails(node.recv_vec(waiting, 8), ErrorKind::TimedOut);
                    assert_eq!(recv_checked(node, 1, 8), leaver);
                    (0..100).for_each(|_| _ = recv_checked(node, 3, 8));
                }
                1 => [1, 2].into_iter().for_each(|tag| send_pattern(node, server, tag, 8)),
                _ => {
                    node.serve_until_told(0);
                    (0..100).for_each(|_| send_pattern(node, server, 3, 8));
                }
            }
        },
    );
}

#[test]
fn a_client_that_computes_in_mid_send_holds_up_no_other() {
    const LENGTHS: [usize; 3] = [20_000, HELD, 8];
    for style in ["callback", "future", "buffer"] {
        on_bare(ALL, 3, |rank, lane| {
            let builder = lane.local_builder(rank.index()).cross_memory_attach(false);
            let mut node = Node::join(rank, lane, &builder);
            node.link_up();
            let server = node.peers[0];
            if node.index() == 1 {
                for (len, seed) in LENGTHS.into_iter().zip(0..) {
                    node.post_send(server, TAG, pattern(len, seed)).unwrap();
                }
                node.send_gathered().unwrap();
                node.rank.tell(2, b"computing");
                node.rank.hear(2);
                succeed(&mut node, LENGTHS.len());
            } else if node.index() == 2 {
                node.serve_until_told(1);
                idle(&mut node, Duration::from_millis(20));
                for (len, seed) in LENGTHS.into_iter().zip(0..) {
                    node.send(server, TAG, &pattern(len, seed)).unwrap();
                    node.recv_vec(Tag(2), 0).unwrap();
                }
                node.rank.tell(1, b"served");
            }
            if node.index() > 0 {
                return node.meet();
            }
            let Node { endpoint, peers, rank, .. } = node;
            let server = SharedEndpoint::new(endpoint).unwrap();
            let (calls, called) = std::sync::mpsc::channel();
            if style == "callback" {
                let forward = move |_: &SharedEndpoint, call| match calls.send(call) {
                    Ok(()) => ControlFlow::Continue(()),
                    Err(_) => ControlFlow::Break(()),
                };
                server.recv_each(TAG, HELD, forward).unwrap();
            }
            let (whole, mut next) = (RecvOptions::tagged(TAG).when_whole(), [0; 3]);
            for _ in 0..2 * LENGTHS.len() {
                let mut buffer = vec![0; HELD];
                let call = match style {
                    "callback" => called.recv().unwrap(),
                    "future" => futures_lite::future::block_on(server.recv_vec_async(whole, HELD)),
                    _ => server.recv(whole, &mut buffer).map(|it| (it, buffer[..it.len].to_vec())),
                };
                let (status, bytes) = call.unwrap();
                let turn = &mut next[peers.iter().position(|&it| it == status.source).unwrap()];
                assert_eq!(bytes.len(), LENGTHS[*turn]);
                check(&bytes, *turn as u64);
                *turn += 1;
                server.send(status.source, Tag(2), b"").unwrap();
            }
            assert_eq!(server.usage().map(|it| (it.bytes, it.envelopes)), Ok((0, 0)));
            rank.barrier();
        });
    }
}

#[test]
fn small_operations_pass_a_bulk_read_or_write() {
    on(ALL_AND_MIX, 2, |node| {
        let len = if node.lane == UCX { 96 * MIB } else { scaled(node.lane, 96 * MIB, 16 * MIB) };
        node.link_up();
        if node.index() == 1 {
            node.expose(pattern(len, 1), 0);
            return drop(node.serve_until_told(0));
        }
        let (key, target) = (node.key_of(1), node.other());
        let mut spare = Some(pattern(len, 1).into());
        let mut passes = |writes, small| {
            let bulk = spare.take().unwrap();
            match writes {
                true => node.post_write(target, key, bulk).unwrap(),
                false => node.post_read(target, key, bulk).unwrap(),
            };
            match small {
                0 => node.send(target, SendOptions::tagged(TAG).level(Level::Delivered), b"ping"),
                1 => node.fetch_add(target, key, 0u64).map(drop),
                _ => node.read(target, key, &mut [0u8; 8]),
            }
            .unwrap();
            let has_passed = node.pending().len() == 1;
            let bulk = node.wait(None).unwrap().ok().unwrap().take_buffer().unwrap();
            check(tagwire::Buffer::as_bytes(&bulk), 1);
            spare = Some(bulk);
            has_passed
        };
        for (writes, small) in [true, false].into_iter().flat_map(|it| [(it, 0), (it, 1), (it, 2)])
        {
            // One rank may copy everything while the other is off its core. An operation that waits
            // its turn would come last every time.
            let has_passed = (0..8).any(|_| passes(writes, small));
            assert!(has_passed, "small operation {small} waited; writes: {writes}");
        }
        node.rank.tell(1, b"done");
    });
}
