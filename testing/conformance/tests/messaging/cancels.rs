//! Taking back receives and sends.

use std::time::Duration;

use tagwire::{ErrorKind, Level, RecvOptions, SendOptions, Tag, Untagged};
use tagwire_conformance::{on_lanes, on_pairs};
use tagwire_testkit::{check, pattern};

use crate::{LENGTHS, LONG, TAG, fails};

#[test]
fn a_cancelled_receive_gives_its_buffer_back_and_the_next_gets_the_message() {
    on_pairs(
        |a, b| {
            for options in [SendOptions::from(TAG), Untagged.into()] {
                a.meet();
                a.send(b, options, &[5u8]).unwrap();
            }
        },
        |b, _| {
            for wanted in [RecvOptions::from(TAG), Untagged.into()] {
                let first = b.post_recv(wanted.context(1), vec![9u8]).unwrap();
                b.post_recv_vec(wanted.context(2), 10).unwrap();
                b.post_recv(wanted.context(3), vec![9u8]).unwrap();
                b.cancel(first).unwrap();
                b.cancel(first).unwrap();
                let done = b.failure(ErrorKind::Cancelled);
                assert_eq!((done.context(), done.buffers()[0].as_bytes()), (1, &[9][..]));
                assert_eq!(b.cancel_context(2), Ok(1));
                assert_eq!(b.failure(ErrorKind::Cancelled).context(), 2);
                b.meet();
                let done = b.success();
                assert_eq!((done.context(), done.values()), (3, Ok(&[5u8][..])));
            }
        },
    );
}

#[test]
fn an_unmatched_send_whose_data_has_not_left_is_cancelled() {
    on_pairs(
        |a, b| {
            let op = a.post_send(b, TAG, pattern(LONG, 1)).unwrap();
            a.meet();
            a.meet();
            a.cancel(op).unwrap();
            check(a.failure(ErrorKind::Cancelled).buffers()[0].as_bytes(), 1);
            a.meet();
            a.send(b, TAG, &pattern(8, 2)).unwrap();
        },
        |b, _| {
            b.meet();
            assert_eq!(b.peek(TAG).unwrap().unwrap().len, LONG);
            b.meet();
            b.meet();
            b.expect(TAG, 8, 2);
        },
    );
}

#[test]
fn a_send_that_waits_for_its_connection_is_cancelled() {
    on_lanes(2, |node| {
        let other = node.peers[1 - node.index()];
        if node.index() == 1 {
            node.rank.hear(0);
            assert_eq!(node.recv_vec(TAG, 10).unwrap().1, b"kept");
            return;
        }
        let op = node.post_send(other, TAG, String::from("cancelled")).unwrap();
        node.cancel(op).unwrap();
        fails(node.wait(None).unwrap().ok(), ErrorKind::Cancelled);
        node.rank.tell(1, &[]);
        node.send(other, TAG, b"kept").unwrap();
    });
}

#[test]
fn cancelling_a_send_too_late_changes_nothing() {
    on_pairs(
        |a, b| {
            let synchronous = SendOptions::tagged(TAG).level(Level::Matched);
            let left = a.post_send(b, synchronous, pattern(8, 1)).unwrap();
            let claimed = a.post_send(b, Tag(1), pattern(LONG, 2)).unwrap();
            a.meet();
            a.meet();
            [left, claimed].into_iter().for_each(|op| a.cancel(op).unwrap());
            a.meet();
            (0..2).for_each(|_| drop(a.success()));

            // The names of finished operations do not come to mean this one.
            a.post_send(b, TAG, pattern(LONG, 3)).unwrap();
            [left, claimed].into_iter().for_each(|op| a.cancel(op).unwrap());
            a.meet();
            let _sent = a.success();
        },
        |b, _| {
            b.meet();
            let claim = b.claim(Tag(1)).unwrap().unwrap();
            b.meet();
            b.meet();
            b.expect(TAG, 8, 1);
            b.expect(claim, LONG, 2);
            b.meet();
            b.expect(TAG, LONG, 3);
        },
    );
}

#[test]
fn cancelling_a_receive_too_late_changes_nothing() {
    on_pairs(
        |a, b| {
            for len in LENGTHS {
                a.meet();
                a.post_send(b, TAG, pattern(len, 1)).unwrap();
                a.meet();
                let _sent = a.success();
            }
        },
        |b, _| {
            for len in LENGTHS {
                let op = b.post_recv(TAG, vec![0u8; len]).unwrap();
                b.meet();
                b.meet();
                b.cancel(op).unwrap();
                assert!(b.success().values::<u8>().unwrap() == pattern(len, 1));
            }
        },
    );
}

#[test]
fn a_cancel_that_races_with_a_match_has_one_outcome_on_both_sides() {
    const ROUNDS: u64 = 12;
    on_pairs(
        |a, b| {
            for round in 0..ROUNDS {
                a.meet();
                let op = a.post_send(b, TAG, pattern(LONG, round)).unwrap();
                let _idle = a.wait_until(Duration::from_micros(30 * round), |_| false);
                a.cancel(op).unwrap();
                let error = a.wait(None).unwrap().error().map(tagwire::Error::kind);
                assert!(matches!(error, None | Some(ErrorKind::Cancelled)), "{error:?}");
                a.tell(&[u8::from(error.is_none())]);
            }
        },
        |b, _| {
            for round in 0..ROUNDS {
                b.meet();
                let _idle = b.wait_until(Duration::from_micros(30 * (ROUNDS - round)), |_| false);
                let op = b.post_recv(TAG, vec![0u8; LONG]).unwrap();
                let was_sent = b.hear() == [1];
                b.cancel(op).unwrap();
                if was_sent {
                    assert!(b.success().values::<u8>().unwrap() == pattern(LONG, round));
                } else {
                    assert_eq!(b.failure(ErrorKind::Cancelled).len(), 0);
                }
            }
        },
    );
}
