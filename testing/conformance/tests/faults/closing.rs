//! Closing, aborting, and learning that a peer has gone.

use std::time::Duration;

use tagwire::{ErrorKind, RecvOptions, Tag};
use tagwire_conformance::Node;
use tagwire_testkit::{check, pattern};

use crate::death::{assert_each_fails, post_every_kind};
use crate::support::sockets::Port;
use crate::support::*;

#[test]
fn all_that_a_peer_sent_before_it_left_arrives_and_then_its_goodbye() {
    for is_polling in [true, false] {
        // Without the receiver's help, only the first credit can be spent.
        let sizes: &[usize] = if is_polling { &[8, 5000, 300_000, MIB, 0] } else { &[8, 2000, 0] };
        // An adapter's sends complete only when the receiver acknowledges them.
        on_bare(if is_polling { ALL } else { NO_ADAPTER }, 2, |rank, lane| {
            let mut node = Node::join(rank, lane, &lane.builder(0));
            node.link_up();
            let other = node.other();
            if node.index() == 1 {
                node.rank.hear(0);
                (0..).zip(sizes).for_each(|(tag, &len)| send_pattern(&mut node, other, tag, len));
                return node.endpoint.close().unwrap();
            }
            node.send(other, Tag(9), b"never received").unwrap();
            node.rank.tell(1, &[]);
            if is_polling {
                node.meet();
            } else {
                node.rank.barrier();
                // A write to a socket that has been closed brings a reset.
                (0..3).for_each(|_| node.inject(other, Tag(9), b"never read").unwrap());
            }
            for (tag, &len) in (0..).zip(sizes) {
                let (status, bytes) = node.recv_vec((other, Tag(tag)), MIB).unwrap();
                assert_eq!(status.len, len);
                check(&bytes, tag);
            }
            assert_fails(node.recv((other, Tag(0)), &mut [0u8]), ErrorKind::PeerClosed);
        });
    }
}

#[test]
fn a_receiver_of_any_source_learns_of_each_close_and_each_death() {
    on_bare(ALL_AND_MIX, 4, |rank, lane| {
        let builder = lane.builder(rank.index());
        let mut node = Node::join(rank, lane, &builder);
        node.link_up();
        if node.index() > 0 {
            node.serve_until_told(0);
            return match node.index() {
                1 => node.endpoint.close().unwrap(),
                2 => drop(node),
                _ => node.rank.die(),
            };
        }
        node.post_recv(Tag(1), vec![0u8; 8]).unwrap();
        for (rank, kind) in [(1, ErrorKind::PeerClosed), (2, ErrorKind::PeerClosed)] {
            node.rank.tell(rank, &[]);
            node.wait_ready(None).unwrap();
            let event = node.next_event().unwrap();
            assert_eq!((event.peer, event.cause.kind()), (node.peers[rank], kind));
        }
        node.rank.tell(3, &[]);
        let ended = node.recv(RecvOptions::any_tag().or_peer_event(), &mut [0u8]);
        assert_eq!(assert_fails(ended, ErrorKind::PeerFailed).peer(), Some(node.peers[3]));
        assert_eq!((node.next_event(), node.pending().len()), (None, 1));
    });
}

#[test]
fn closing_delivers_what_was_accepted_even_before_the_link_was_up() {
    let len_of = |tag: u64| [8, 3000, 100_000, HELD][tag as usize % 4];
    on_bare(ALL, 2, |rank, lane| {
        let mut node = Node::join(rank, lane, &lane.builder(0).close_timeout(Duration::MAX));
        let other = node.other();
        if node.index() == 1 {
            for tag in 0..40 {
                node.post_send(other, Tag(tag), pattern(len_of(tag), tag)).unwrap();
            }
            node.rank.barrier();
            return node.endpoint.close().unwrap();
        }
        node.rank.barrier();
        (0..40).for_each(|tag| _ = recv_checked(&mut node, tag, len_of(tag)));
        assert_eq!(next_event(&mut node).cause.kind(), ErrorKind::PeerClosed);
    });
}

#[test]
fn closing_says_so_if_the_peer_died_before_it_took_everything() {
    on_bare(ALL, 2, |rank, lane| {
        let mut node = Node::join(rank, lane, &lane.builder(0));
        node.link_up();
        if node.index() == 1 {
            await_death();
        }
        let other = node.other();
        node.post_send(other, Tag(1), vec![0u8; HELD]).unwrap();
        node.rank.kill(1);
        assert_eq!(assert_fails(node.endpoint.close(), ErrorKind::PeerFailed).peer(), Some(other));
    });
}

#[test]
fn removing_a_peer_says_so_if_it_was_never_reached() {
    on_bare(&[TCP], 1, |rank, lane| {
        let (port, mut endpoint) = (Port::agree(rank), lane.builder(0).open().unwrap());
        let absent = endpoint.insert(&port.address).unwrap();
        endpoint.inject(absent, Tag(1), b"lost").unwrap();
        assert_fails(endpoint.remove(absent), ErrorKind::Unreachable);
        endpoint.close().unwrap();
    });
}

#[test]
fn closing_gives_up_at_its_timeout_and_returns_the_buffers() {
    on_bare(ALL, 2, |rank, lane| {
        let hasty = lane.builder(0).close_timeout(Duration::from_millis(200));
        let mut node = Node::join(rank, lane, &hasty);
        node.link_up();
        let other = node.other();
        if node.index() == 1 {
            node.rank.hear(0);
            assert_fails(node.recv((other, Tag(2)), &mut [0u8]), ErrorKind::PeerFailed);
            return assert_settled(&mut node);
        }
        node.post_send(other, Tag(1), vec![0u8; HELD]).unwrap();
        node.post_recv(Tag(1), vec![0u8; 8]).unwrap();
        let (id, queue) = (node.id(), node.send_queue());
        assert_eq!(assert_fails(node.close_endpoint(id), ErrorKind::TimedOut).peer(), Some(other));
        for _ in 0..2 {
            let done = node.pop(queue).unwrap();
            assert_eq!(done.buffers().len(), 1);
            assert_fails(done.ok(), ErrorKind::Aborted);
        }
        node.rank.tell(1, &[]);
        node.rank.barrier();
    });
}

#[test]
fn aborting_a_stopped_peer_returns_every_buffer_at_once() {
    on(ALL, 2, |node| {
        node.link_up();
        let other = node.other();
        if node.index() == 1 {
            node.expose(vec![0; HELD], 0);
            node.rank.hear(0);
            return assert_eq!(next_event(node).cause.kind(), ErrorKind::PeerFailed);
        }
        let key = node.key_of(1);
        node.rank.stop(1);
        let buffers = post_every_kind(node, other, key);
        node.abort(other).unwrap();
        assert_eq!(node.queue_len(node.send_queue()), Ok(buffers.len()));
        assert_each_fails(node, &buffers, other, ErrorKind::Aborted);
        assert_fails(node.send(other, Tag(1), b"late"), ErrorKind::Aborted);
        assert_settled(node);
        node.rank.resume(1);
        node.rank.tell(1, &[]);
    });
}
