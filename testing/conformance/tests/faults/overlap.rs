//! Long transfers whose sender, or whose receiver, makes no call meanwhile.

use std::io::IoSliceMut;

use tagwire::{CmaMode, Tag};
use tagwire_conformance::Node;
use tagwire_testkit::{check, pattern};

use crate::support::{MIB, SHM, Steps, UCX, on, on_bare, on_with, recv_checked, succeed};

const SIZES: [usize; 8] = [16_385, 20_001, 40_961, 65_536, 300_007, MIB, MIB + 1, 40 * MIB + 3];

/// Runs `body` between two ranks with each mode that allows cross-memory attach.
fn with_cma(modes: &[CmaMode], body: impl Fn(&mut Node<'_>)) {
    if let Err(reason) = tagwire::diagnostics::cross_memory_attach() {
        return tagwire_testkit::skip(reason);
    }
    for &mode in modes {
        on_with(
            &[SHM],
            2,
            |builder| builder.cma_mode(mode),
            |node| {
                node.link_up();
                body(node);
            },
        );
    }
}

#[test]
fn messages_arrive_while_their_sender_computes() {
    with_cma(&[CmaMode::Auto, CmaMode::Always], |node| {
        let other = node.other();
        // The first round finds no credit, and the later ones do.
        for _round in 0..3 {
            if node.rank.index() == 0 {
                for len in SIZES {
                    node.post_send(other, Tag(1), pattern(len, len as u64)).unwrap();
                }
                node.rank.hear(1);
                succeed(node, SIZES.len());
            } else {
                for len in SIZES {
                    let mut got = vec![0u8; len];
                    node.recv(Tag(1), &mut got).unwrap();
                    check(&got, len as u64);
                }
                node.rank.tell(0, b"all here");
            }
            node.meet();
        }
    });
}

#[test]
fn so_they_do_into_scattered_short_and_made_buffers_and_into_regions() {
    with_cma(&[CmaMode::Auto], |node| {
        let (other, len) = (node.other(), MIB + 77);
        if node.rank.index() == 0 {
            let key = node.key_of(1);
            node.post_write(other, key, pattern(len, 9)).unwrap();
            (0..3).for_each(|seed| _ = node.post_send(other, Tag(1), pattern(len, seed)).unwrap());
            node.rank.hear(1);
            succeed(node, 4);
            return;
        }
        let region = node.expose(vec![0u8; len], 0);
        let mut got = vec![0u8; len];
        let mut parts = Vec::from_iter(got.chunks_mut(1000).map(IoSliceMut::new));
        node.recv_vectored(Tag(1), &mut parts).unwrap();
        check(&got, 0);
        assert_eq!(node.recv(Tag(1), &mut got[..70_000]).unwrap_err().message_len(), Some(len));
        assert_eq!(got[..70_000], pattern(len, 1)[..70_000]);
        check(&node.recv_vec(Tag(1), len).unwrap().1, 2);
        let written = pattern(len, 9);
        node.wait_until(None, |it| it.region::<u8>(region).unwrap() == written).unwrap();
        node.rank.tell(0, b"all here");
    });
}

#[test]
fn a_send_that_was_taken_over_succeeds_though_its_receiver_has_left() {
    if let Err(reason) = tagwire::diagnostics::cross_memory_attach() {
        return tagwire_testkit::skip(reason);
    }
    on_bare(&[SHM], 2, |rank, lane| {
        let mut node = Node::join(rank, lane, &lane.local_builder(0));
        node.link_up();
        let other = node.other();
        if node.rank.index() == 0 {
            node.post_send(other, Tag(1), pattern(100_000, 1)).unwrap();
            node.rank.hear(1);
            assert_eq!(node.wait(None).unwrap().error(), None);
        } else {
            check(&node.recv_vec(Tag(1), MIB).unwrap().1, 1);
            node.abort(other).unwrap();
            node.rank.tell(0, b"gone");
        }
    });
}

#[test]
fn a_send_with_credit_completes_while_its_receiver_computes() {
    with_cma(&[CmaMode::Auto], |node| {
        let (other, message) = (node.other(), pattern(100_000, 1));
        for is_computing in [false, false, true] {
            node.meet();
            if node.rank.index() == 0 {
                node.post_send(other, Tag(1), message.clone()).unwrap();
                assert_eq!(node.wait(None).unwrap().error(), None);
                node.rank.tell(1, b"sent");
                continue;
            }
            match is_computing {
                true => node.rank.hear(0),
                false => node.serve_until_told(0),
            };
            check(&node.recv_vec(Tag(1), MIB).unwrap().1, 1);
        }
    });
}

#[test]
fn no_part_of_a_long_message_waits_to_be_gathered() {
    on(&[UCX], 2, |node| {
        node.link_up();
        let other = node.other();
        // Around one packet and two, and one that may be read from its sender's memory.
        for len in [5000, 8100, 8128, 8129, 16_257, 33_000] {
            if node.index() == 0 {
                // Only a send that follows another is gathered.
                node.post_send(other, Tag(1), pattern(8, 1)).unwrap();
                node.post_send(other, Tag(2), pattern(len, 2)).unwrap();
                node.rank.hear(1);
                succeed(node, 2);
            } else {
                recv_checked(node, 1, 8);
                recv_checked(node, 2, len);
                node.rank.tell(0, b"both here");
            }
            node.meet();
        }
    });
}
