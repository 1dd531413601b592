//! Peers that call in, die, close or are removed.

use tagwire::{Access, ErrorKind, Level, PeerState, RecvOptions, SendOptions, Tag};
use tagwire_conformance::{on_lanes, on_pairs};
use tagwire_testkit::{check, pattern};

use crate::{LONG, TAG, fails};

#[test]
fn a_caller_that_was_never_inserted_can_be_answered() {
    on_pairs(
        |a, _| {
            let mut stranger = a.builder().open().unwrap();
            let address = tagwire::Address::from_bytes(&a.hear()).unwrap();
            let (b, own) = (stranger.insert(&address).unwrap(), stranger.address().unwrap());
            stranger.send(b, TAG, &own.to_bytes()).unwrap();
            assert_eq!(stranger.recv_vec((b, TAG), 10).unwrap().1, b"welcome");
        },
        |b, a| {
            let own = b.address().unwrap();
            b.tell(&own.to_bytes());
            let (status, bytes) = b.recv_vec(TAG, 64).unwrap();
            assert_ne!(status.source, a);
            assert_eq!(b.peer_info(status.source).unwrap().address, None);
            assert_eq!(b.insert(&tagwire::Address::from_bytes(&bytes).unwrap()), Ok(status.source));
            b.send(status.source, TAG, b"welcome").unwrap();
        },
    );
}

#[test]
fn a_dead_peer_fails_its_operations_and_no_others() {
    for victim in [1, 2] {
        on_lanes(3, |node| {
            let (root, dead, alive) = (node.peers[0], node.peers[victim], node.peers[3 - victim]);
            if node.index() == victim {
                let last_words = SendOptions::tagged(Tag(1)).level(Level::Delivered);
                node.send(root, last_words, &pattern(1000, 1)).unwrap();
                node.rank.tell(0, &[]);
                node.rank.hear(0);
                node.rank.die();
            }
            if node.index() != 0 {
                node.rank.hear(0);
                return node.send(root, TAG, &pattern(8, 2)).unwrap();
            }
            node.await_word_from(victim);
            let key = tagwire::RemoteKey::from_bits(1);
            node.post_recv(RecvOptions::tagged(TAG).context(1), vec![0u8; 8]).unwrap();
            node.post_recv((dead, TAG), vec![0u8; 8]).unwrap();
            node.post_send(dead, TAG, vec![0u8; LONG]).unwrap();
            node.post_send(dead, SendOptions::tagged(TAG).level(Level::Matched), vec![0u8])
                .unwrap();
            node.post_read(dead, key, vec![0u8; 8]).unwrap();
            node.rank.tell(victim, &[]);
            for _ in 0..4 {
                let mut done = node.wait(None).unwrap();
                assert!(done.take_buffer().is_some());
                assert_eq!(fails(done.ok(), ErrorKind::PeerFailed).peer(), Some(dead));
            }
            let event = node.next_event().unwrap();
            assert_eq!((event.peer, event.cause.kind()), (dead, ErrorKind::PeerFailed));
            assert_eq!(node.peer_state(dead), Ok(PeerState::Lost(event.cause)));
            fails(node.send(dead, TAG, &[0u8]), ErrorKind::PeerFailed);
            check(&node.recv_vec((dead, Tag(1)), 1000).unwrap().1, 1);
            fails(node.recv_vec((dead, Tag(1)), 1000), ErrorKind::PeerFailed);

            node.rank.tell(3 - victim, &[]);
            let done = node.wait(None).unwrap().ok().unwrap();
            assert_eq!((done.context(), done.peer()), (1, Some(alive)));
        });
    }
}

#[test]
fn a_receive_from_any_peer_can_end_when_one_dies() {
    on_lanes(2, |node| {
        let other = node.peers[1 - node.index()];
        if node.index() == 1 {
            node.recv(TAG, &mut [0u8]).unwrap();
            node.rank.die();
        }
        node.send(other, TAG, &[0u8]).unwrap();
        let outcome = node.recv(RecvOptions::any_tag().or_peer_event(), &mut [0u8]);
        assert_eq!(fails(outcome, ErrorKind::PeerFailed).peer(), Some(other));
    });
}

#[test]
fn closing_delivers_what_was_accepted_and_tells_the_peer() {
    on_lanes(2, |node| {
        if node.index() == 1 {
            let mut brief = node.lane.local_builder(1).open().unwrap();
            let root = brief.insert(&node.addresses[0]).unwrap();
            brief.post_send(root, TAG, pattern(LONG, 1)).unwrap();
            brief.inject(root, TAG, &pattern(8, 2)).unwrap();
            return brief.close().unwrap();
        }
        let (status, bytes) = node.recv_vec(TAG, LONG).unwrap();
        check(&bytes, 1);
        assert_eq!(node.recv_vec(TAG, 8).unwrap().1, pattern(8, 2));
        fails(node.recv_vec((status.source, TAG), 8), ErrorKind::PeerClosed);
    });
}

#[test]
fn a_closed_endpoint_is_unreachable() {
    on_lanes(1, |node| {
        let address = node.lane.local_builder(0).open().unwrap().address().unwrap();
        let gone = node.insert(&address).unwrap();
        fails(node.connect(gone, None), ErrorKind::Unreachable);
        assert_eq!(fails(node.send(gone, TAG, &[0u8]), ErrorKind::Unreachable).peer(), Some(gone));
    });
}

#[test]
fn the_handle_of_a_removed_peer_never_means_another() {
    on_lanes(3, |node| {
        let root = node.peers[0];
        if node.index() == 1 {
            assert_eq!(node.recv_vec(TAG, 100).unwrap().1, b"before the removal");
            fails(node.recv_vec((root, TAG), 100), ErrorKind::PeerClosed);
        } else if node.index() == 2 {
            assert_eq!(node.recv_vec(TAG, 100).unwrap().1, b"for the new peer");
        } else {
            let (old, unused) = (node.peers[1], node.peers[2]);
            node.remove(unused).unwrap();
            node.inject(old, TAG, b"before the removal").unwrap();
            node.post_recv((old, TAG), vec![0u8]).unwrap();
            node.remove(old).unwrap();
            assert!(node.wait(None).unwrap().error().is_some_and(|it| it.peer() == Some(old)));

            let address = node.addresses[2].clone();
            let new = node.insert(&address).unwrap();
            assert_eq!(new.index(), old.index(), "the test needs the slot to be used again");
            assert_eq!(node.endpoint.peers(), [root, new]);
            for stale in [old, unused] {
                assert_ne!(stale, new);
                fails(node.send(stale, TAG, b"astray"), ErrorKind::InvalidInput);
                fails(node.post_recv((stale, TAG), vec![0u8]), ErrorKind::InvalidInput);
                fails(node.flush(stale, None), ErrorKind::InvalidInput);
                fails(node.remove(stale), ErrorKind::InvalidInput);
            }
            node.send(new, TAG, b"for the new peer").unwrap();
        }
    });
}

#[test]
fn an_abort_gives_every_buffer_back_at_once() {
    on_lanes(2, |node| {
        let other = node.peers[1 - node.index()];
        node.send(other, Tag(1), &[0u8]).unwrap();
        node.recv(Tag(1), &mut [0u8]).unwrap();
        node.barrier();
        if node.index() == 1 {
            node.rank.tell(0, &[]);
            node.rank.hear(0);
            fails(node.recv((other, Tag(2)), &mut [0u8]), ErrorKind::PeerFailed);
            return;
        }
        node.rank.hear(1);
        node.post_send(other, TAG, vec![0u8; LONG]).unwrap();
        node.post_recv((other, TAG), vec![0u8; LONG]).unwrap();
        node.abort(other).unwrap();
        let queue = node.send_queue();
        for _ in 0..2 {
            let mut done = node.pop(queue).unwrap();
            assert_eq!(done.take_buffer().unwrap().len(), LONG);
            fails(done.ok(), ErrorKind::Aborted);
        }
        node.rank.tell(1, &[]);
    });
}

#[test]
fn the_handles_of_one_worker_are_errors_in_another() {
    on_lanes(1, |node| {
        let mut other = node.lane.local_builder(0).open().unwrap();
        let populate = |endpoint: &mut tagwire::Endpoint| {
            let own = endpoint.insert(&endpoint.address().unwrap()).unwrap();
            let region = endpoint.register(vec![0u8], Access::READ).unwrap();
            (own, region, endpoint.open_counter(), endpoint.post_recv(TAG, vec![0u8]).unwrap())
        };
        let ((peer, region, counter, op), _) = (populate(&mut other), populate(node));
        fails(node.send(peer, TAG, &[0u8]), ErrorKind::InvalidInput);
        fails(node.deregister(region), ErrorKind::InvalidInput);
        fails(node.count(counter), ErrorKind::InvalidInput);
        fails(node.queue_len(other.send_queue()), ErrorKind::InvalidInput);
        fails(node.close_endpoint(other.id()), ErrorKind::InvalidInput);
        node.cancel(op).unwrap();
        assert_eq!(node.pending().len(), 1);
    });
}
