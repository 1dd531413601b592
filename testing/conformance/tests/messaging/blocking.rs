//! Blocking calls on slices, and their timeouts.

use std::time::{Duration, Instant};

use tagwire::{ErrorKind, RecvOptions, SendOptions, Tag, Untagged};
use tagwire_conformance::on_pairs;
use tagwire_testkit::pattern;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{BRIEFLY, LENGTHS, LONG, TAG, fails};

#[test]
fn tagged_and_untagged_messages_go_there_and_back() {
    on_pairs(
        |a, b| {
            for len in LENGTHS {
                a.send(b, TAG, &pattern(len, 1)).unwrap();
                assert_eq!(a.expect((b, Untagged), len, 2).tag, Tag(0));
            }
        },
        |b, a| {
            for len in LENGTHS {
                let status = b.expect((a, TAG), len, 1);
                assert_eq!((status.tag, status.data), (TAG, None));
                b.send(status.source, Untagged, &pattern(len, 2)).unwrap();
            }
        },
    );
}

#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Particle {
    position: [f64; 3],
    id: u64,
}

#[test]
fn typed_slices_keep_their_values() {
    let particles = [1, 2].map(|id| Particle { position: [0.5, -1.0, id as f64], id });
    on_pairs(
        |a, b| {
            a.send(b, TAG, &[1.5f64, -2.5, f64::INFINITY]).unwrap();
            a.send(b, TAG, &particles).unwrap();
            a.post_send(b, TAG, particles.to_vec()).unwrap();
            let _sent = a.success();
        },
        |b, _| {
            let mut numbers = [0.0f64; 4];
            let status = b.recv(TAG, &mut numbers).unwrap();
            assert_eq!((status.len, status.count::<f64>()), (24, 3));
            assert_eq!(numbers, [1.5, -2.5, f64::INFINITY, 0.0]);

            let mut got = [Particle::default(); 2];
            b.recv(TAG, &mut got).unwrap();
            assert_eq!(got, particles);

            b.post_recv(TAG, vec![Particle::default(); 5]).unwrap();
            assert_eq!(b.success().values::<Particle>(), Ok(&particles[..]));
        },
    );
}

#[test]
fn a_receive_times_out_no_sooner_than_asked_and_takes_no_later_message() {
    on_pairs(
        |a, b| {
            a.meet();
            a.send(b, TAG, &pattern(8, 1)).unwrap();
        },
        |b, a| {
            let mut buffer = [0u8; 8];
            for timeout in [Duration::ZERO, Duration::from_micros(50), BRIEFLY] {
                let (wanted, start) = (RecvOptions::from((a, TAG)), Instant::now());
                fails(b.recv(wanted.timeout(timeout), &mut buffer), ErrorKind::TimedOut);
                assert!(start.elapsed() >= timeout);
            }
            b.meet();
            b.expect(RecvOptions::tagged(TAG).timeout(Duration::MAX), 8, 1);
            assert_eq!(buffer, [0; 8]);
        },
    );
}

#[test]
fn a_receive_that_times_out_after_matching_loses_no_message() {
    on_pairs(
        |a, b| {
            a.post_send(b, TAG, pattern(LONG, 1)).unwrap();
            a.meet();
            a.stall();
            let _sent = a.success();
        },
        |b, _| {
            b.meet();
            let mut buffer = vec![0u8; LONG];
            let outcome = b.recv(RecvOptions::tagged(TAG).timeout(BRIEFLY), &mut buffer);
            b.release();
            match outcome {
                // A transport that can pull the data needs no help from the sender.
                Ok(_) => tagwire_testkit::check(&buffer, 1),
                timed_out => {
                    fails(timed_out, ErrorKind::TimedOut);
                    buffer.fill(0);
                    b.expect(TAG, LONG, 1);
                    assert!(buffer == vec![0; LONG], "the first buffer was written to later");
                }
            }
        },
    );
}

#[test]
fn a_send_that_times_out_unmatched_never_arrives() {
    on_pairs(
        |a, b| {
            let options = SendOptions::tagged(TAG).timeout(BRIEFLY);
            let error = fails(a.send(b, options, &pattern(LONG, 1)), ErrorKind::TimedOut);
            assert_eq!(error.peer(), Some(b));
            a.meet();
            a.send(b, TAG, &pattern(LONG, 2)).unwrap();
        },
        |b, _| {
            b.meet();
            b.expect(TAG, LONG, 2);
        },
    );
}

#[test]
fn both_sides_can_send_some_kibibytes_before_either_receives() {
    let part = |side: &mut tagwire_conformance::Side<'_, '_>, other| {
        (0..20).for_each(|seed| side.send(other, TAG, &pattern(16 << 10, seed)).unwrap());
        (0..20).for_each(|seed| _ = side.expect(TAG, 16 << 10, seed));
    };
    on_pairs(part, part);
}
