//! Which receive gets which message.

use tagwire::{Ignore, RecvOptions, SendOptions, Tag, TransportKind, Untagged};
use tagwire_conformance::{on_lanes, on_pairs};
use tagwire_testkit::{check, pattern};

use crate::{LENGTHS, TAG};

#[test]
fn messages_match_in_the_order_sent_whatever_their_sizes() {
    let lengths = || LENGTHS.into_iter().rev().chain(LENGTHS).zip(0..);
    on_pairs(
        |a, b| {
            for options in [SendOptions::tagged(TAG), SendOptions::untagged()] {
                for (len, seed) in lengths() {
                    a.post_send(b, options.silent(), pattern(len, seed)).unwrap();
                }
            }
            a.meet();
            a.meet();
        },
        |b, _| {
            b.meet();
            for wanted in [RecvOptions::untagged(), RecvOptions::tagged(TAG)] {
                lengths().for_each(|(len, seed)| _ = b.expect(wanted, len, seed));
            }
            b.meet();
        },
    );
}

#[test]
fn receives_match_in_the_order_posted_whatever_their_masks() {
    on_pairs(
        |a, b| {
            a.meet();
            (0..5u64).for_each(|number| a.send(b, TAG, &[number]).unwrap());
        },
        |b, a| {
            let exact = RecvOptions::tagged(TAG);
            let masked = RecvOptions::tagged(Tag(0)).ignore(Ignore(0xf));
            let all = [masked.source(a), exact, RecvOptions::any_tag(), exact.source(a), masked];
            for (wanted, number) in all.into_iter().zip(0..) {
                b.post_recv(wanted.context(number), vec![0u64]).unwrap();
            }
            b.meet();
            for _ in all {
                let done = b.success();
                assert_eq!(done.values(), Ok(&[done.context()][..]));
            }
        },
    );
}

#[test]
fn all_64_bits_of_a_tag_count_unless_ignored() {
    on_pairs(
        |a, b| {
            (0..64).for_each(|bit| a.send(b, Tag(!(1 << bit)), &[bit as u8]).unwrap());
            a.meet();
        },
        |b, _| {
            b.meet();
            assert_eq!(b.peek(Tag(u64::MAX)), Ok(None));
            for bit in (0..64).rev() {
                let (tag, mut got) = (Tag(!(1 << bit)), [0u8]);
                let masked = RecvOptions::tagged(Tag(u64::MAX)).ignore(Ignore(1 << bit));
                let wanted = if bit % 2 == 0 { tag.into() } else { masked };
                assert_eq!((b.recv(wanted, &mut got).unwrap().tag, got), (tag, [bit as u8]));
            }
        },
    );
}

#[test]
fn tagged_untagged_and_private_messages_never_match_each_other() {
    let sends = [SendOptions::tagged(Tag(0)), SendOptions::untagged(), SendOptions::private(TAG)];
    let receives = [RecvOptions::any_tag(), RecvOptions::untagged(), RecvOptions::private(TAG)];
    on_pairs(
        |a, b| {
            for _ in 0..2 {
                (0..3).for_each(|kind| a.send(b, sends[kind], &[kind as u64]).unwrap());
                a.meet();
                a.meet();
            }
        },
        |b, _| {
            // The first three messages find no receive, and the next three find one each.
            b.meet();
            for _ in 0..2 {
                for kind in (0..3).rev() {
                    b.post_recv(receives[kind].context(kind as u64), vec![9u64]).unwrap();
                }
            }
            (0..3).for_each(|_| b.meet());
            for _ in 0..6 {
                let done = b.success();
                assert_eq!(done.values(), Ok(&[done.context()][..]));
                assert_eq!(done.tag().is_none(), done.context() == 1);
            }
        },
    );
}

#[test]
fn an_any_source_receive_serves_every_transport_and_the_endpoint_itself() {
    on_lanes(3, |node| {
        let (root, index) = (node.peers[0], node.index() as u64);
        for (len, number) in LENGTHS.into_iter().zip(0..) {
            node.post_send(root, Tag(number), pattern(len, index)).unwrap();
        }
        if index == 0 {
            let mut next = [0; 3];
            for _ in 0..3 * LENGTHS.len() {
                let (status, bytes) = node.recv_vec(RecvOptions::any_tag(), usize::MAX).unwrap();
                let from = node.peers.iter().position(|&peer| peer == status.source).unwrap();
                assert_eq!((status.tag.0, status.len), (next[from] as u64, LENGTHS[next[from]]));
                check(&bytes, from as u64);
                next[from] += 1;
            }
            for rank in 0..3 {
                let used = node.peer_info(node.peers[rank]).unwrap().transport;
                assert_eq!(used, Some(node.lane.between(0, rank)));
            }
        }
        LENGTHS.iter().for_each(|_| drop(node.wait(None).unwrap().ok().unwrap()));
        node.rest();
    });
}

#[test]
fn a_directed_receive_passes_over_other_sources() {
    on_lanes(3, |node| {
        let (peers, index) = (node.peers.clone(), node.index());
        node.send(peers[0], TAG, &[index]).unwrap();
        node.send(peers[0], Untagged, &[index]).unwrap();
        if index == 0 {
            for rank in [2, 1, 0] {
                let (mut tagged, mut untagged) = ([9], [9]);
                node.recv((peers[rank], Untagged), &mut untagged).unwrap();
                node.recv((peers[rank], TAG), &mut tagged).unwrap();
                assert_eq!((tagged, untagged), ([rank], [rank]));
            }
        }
    });
}

#[test]
fn an_endpoint_sends_to_itself() {
    on_lanes(1, |node| {
        let own = node.peers[0];
        for len in LENGTHS {
            node.post_send(own, TAG, pattern(len, 1)).unwrap();
            let (status, bytes) = node.recv_vec((own, TAG), len).unwrap();
            assert_eq!((status.source, bytes.len()), (own, len));
            check(&bytes, 1);
            assert_eq!(node.wait(None).unwrap().ok().unwrap().len(), len);
        }
        assert_eq!(node.peer_info(own).unwrap().transport, Some(TransportKind::Loopback));
    });
}
