//! Messages of every size arrive whole, or are cut to their buffer.

use tagwire::{ErrorKind, Tag};
use tagwire_conformance::{on_lanes, on_pairs};
use tagwire_testkit::{check, pattern};

use crate::{LENGTHS, TAG, fails};

#[test]
fn every_size_goes_round_a_ring() {
    on_lanes(3, |node| {
        let (next, previous) =
            (node.peers[(node.index() + 1) % 3], node.peers[(node.index() + 2) % 3]);
        let around_powers = (0..22).flat_map(|power| (1 << power) - 1..=(1 << power) + 1);
        for len in around_powers.chain([9 << 20]) {
            let (sent, mut got) = (pattern(len, len as u64), vec![0; len]);
            let status = node.scope(|scope| {
                let received = scope.recv(Tag(1), &mut got)?;
                scope.send(next, Tag(1), &sent)?;
                scope.wait(received).map(|(status, _)| status)
            });
            assert_eq!(status.map(|status| (status.source, status.len)), Ok((previous, len)));
            check(&got, len as u64);
        }
    });
}

/// Pairs of a message's length and its buffer's.
fn cuts() -> impl Iterator<Item = (usize, usize)> {
    LENGTHS[1..].iter().flat_map(|&len| [0, len / 2, len - 1].map(|room| (len, room)))
}

#[test]
fn a_waiting_message_is_truncated_with_its_true_length_and_the_link_lives() {
    on_pairs(
        |a, b| {
            for (len, room) in cuts() {
                a.post_send(b, TAG, pattern(len, room as u64)).unwrap();
                a.meet();
                assert_eq!(a.success().len(), len);
            }
            a.send(b, TAG, &pattern(100, 1)).unwrap();
        },
        |b, a| {
            for (len, room) in cuts() {
                b.meet();
                let mut buffer = vec![0xee_u8; room + 16];
                let error = fails(b.recv(TAG, &mut buffer[..room]), ErrorKind::Truncated);
                assert_eq!((error.message_len(), error.peer()), (Some(len), Some(a)));
                check(&buffer[..room], room as u64);
                assert_eq!(buffer[room..], [0xee; 16]);
            }
            b.expect(TAG, 100, 1);
        },
    );
}

#[test]
fn an_expected_message_is_truncated_with_its_true_length_and_the_link_lives() {
    on_pairs(
        |a, b| {
            a.meet();
            cuts().for_each(|(len, room)| a.send(b, TAG, &pattern(len, room as u64)).unwrap());
            a.send(b, TAG, &pattern(100, 1)).unwrap();
        },
        |b, a| {
            let cuts: Vec<_> = cuts().collect();
            for (index, &(_, room)) in cuts.iter().enumerate() {
                let wanted = tagwire::RecvOptions::any_tag().context(index as u64);
                b.post_recv(wanted, vec![0u8; room]).unwrap();
            }
            b.meet();
            for _ in &cuts {
                let done = b.failure(ErrorKind::Truncated);
                let (len, room) = cuts[done.context() as usize];
                assert_eq!((done.len(), done.tag(), done.peer()), (len, Some(TAG), Some(a)));
                check(done.buffers()[0].as_bytes(), room as u64);
            }
            b.expect(TAG, 100, 1);
        },
    );
}

#[test]
fn a_short_message_leaves_the_rest_of_its_buffer_alone() {
    on_pairs(
        |a, b| LENGTHS.into_iter().for_each(|len| a.send(b, TAG, &pattern(len, 1)).unwrap()),
        |b, _| {
            for len in LENGTHS {
                let mut buffer = vec![0xee_u8; len + 5000];
                assert_eq!(b.recv(TAG, &mut buffer).unwrap().len, len);
                check(&buffer[..len], 1);
                assert_eq!(buffer[len..], [0xee; 5000]);
            }
        },
    );
}
