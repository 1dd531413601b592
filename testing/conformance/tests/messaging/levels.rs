//! Remote completion data, and when a send completes.

use tagwire::{ErrorKind, Level, SendOptions, Untagged};
use tagwire_conformance::on_pairs;
use tagwire_testkit::pattern;

use crate::{BRIEFLY, LENGTHS, TAG, fails};

#[test]
fn all_64_bits_of_remote_data_arrive_and_zero_differs_from_none() {
    let cases = || {
        let data = [None, Some(0), Some(u64::MAX), Some(0x0123_4567_89ab_cdef)];
        LENGTHS.into_iter().flat_map(move |len| data.map(|data| (len, data)))
    };
    on_pairs(
        |a, b| {
            for (len, data) in cases() {
                for options in [SendOptions::tagged(TAG), SendOptions::untagged()] {
                    let options = data.map_or(options, |data| options.data(data));
                    a.send(b, options, &pattern(len, 1)).unwrap();
                }
            }
        },
        |b, _| {
            for (len, data) in cases() {
                b.post_recv(Untagged, vec![0u8; len]).unwrap();
                assert_eq!(b.expect(TAG, len, 1).data, data);
                assert_eq!(b.success().data(), data);
            }
        },
    );
}

#[test]
fn a_reusable_send_needs_nothing_of_the_receiver() {
    on_pairs(
        |a, b| {
            a.send(b, SendOptions::tagged(TAG).level(Level::Reusable), &pattern(64, 1)).unwrap();
            a.release();
        },
        |b, _| {
            b.stall();
            b.expect(TAG, 64, 1);
        },
    );
}

/// The lengths that can reach a peer before they are matched.
const DELIVERABLE: [usize; 4] = [0, 64, 9001, 150_000];

#[test]
fn a_delivered_send_waits_for_the_peer_but_not_for_a_receive() {
    on_pairs(
        |a, b| {
            for len in DELIVERABLE {
                a.await_release();
                let options = SendOptions::tagged(TAG).level(Level::Delivered);
                a.post_send(b, options, pattern(len, 1)).unwrap();
                fails(a.wait(BRIEFLY), ErrorKind::TimedOut);
                a.release();
                let _delivered = a.success();
                a.release();
                // The receive below needs nothing more from this side.
                a.stall();
            }
        },
        |b, _| {
            for len in DELIVERABLE {
                b.release();
                b.stall();
                b.await_release();
                b.expect(TAG, len, 1);
                b.release();
            }
        },
    );
}

#[test]
fn a_matched_send_waits_for_a_receive_and_not_for_a_peek() {
    on_pairs(
        |a, b| {
            for len in LENGTHS {
                let options = SendOptions::tagged(TAG).level(Level::Matched);
                a.post_send(b, options, pattern(len, 1)).unwrap();
                a.meet();
                a.meet();
                a.assert_quiet();
                a.meet();
                assert_eq!(a.success().len(), len);
            }
        },
        |b, _| {
            for len in LENGTHS {
                b.meet();
                assert!(b.peek(TAG).unwrap().is_some());
                b.meet();
                b.meet();
                b.expect(TAG, len, 1);
            }
        },
    );
}

#[test]
fn every_level_completes_for_a_receive_that_was_posted_first() {
    let levels = [Level::Reusable, Level::Delivered, Level::Matched];
    let cases = || levels.into_iter().flat_map(|level| LENGTHS.map(|len| (level, len)));
    on_pairs(
        |a, b| {
            a.meet();
            for (level, len) in cases() {
                a.send(b, SendOptions::untagged().level(level), &pattern(len, 1)).unwrap();
            }
        },
        |b, _| {
            cases().for_each(|(_, len)| _ = b.post_recv(Untagged, vec![0u8; len]).unwrap());
            b.meet();
            for _ in cases() {
                let done = b.success();
                assert!(done.buffers()[0].as_bytes() == pattern(done.len(), 1));
            }
        },
    );
}
