//! Peek, claim, discard, and receives that the library sizes.

use std::time::Duration;

use tagwire::{ErrorKind, Level, RecvOptions, SendOptions, Tag, Untagged};
use tagwire_conformance::on_pairs;
use tagwire_testkit::{check, pattern};

use crate::{BRIEFLY, LENGTHS, LONG, TAG, fails};

/// A send and the receive that matches it, tagged and untagged.
fn kinds() -> [(SendOptions, RecvOptions); 2] {
    [(TAG.into(), RecvOptions::any_tag()), (Untagged.into(), Untagged.into())]
}

#[test]
fn a_peek_describes_the_next_message_and_leaves_it() {
    on_pairs(
        |a, b| {
            for (send, _) in kinds() {
                a.meet();
                for len in LENGTHS {
                    a.send(b, send.data(len as u64), &pattern(len, 1)).unwrap();
                }
            }
        },
        |b, a| {
            for ((_, wanted), tag) in kinds().into_iter().zip([TAG, Tag(0)]) {
                assert_eq!(b.peek(wanted), Ok(None));
                assert_eq!(b.peek(wanted.timeout(BRIEFLY)), Ok(None));
                b.meet();
                for len in LENGTHS {
                    let seen = b.peek(wanted.timeout(Duration::MAX)).unwrap().unwrap();
                    assert_eq!((seen.source, seen.tag), (a, tag));
                    assert_eq!((seen.len, seen.data), (len, Some(len as u64)));
                    assert_eq!(
                        (b.peek(wanted.source(a)), b.peek(Tag(8))),
                        (Ok(Some(seen)), Ok(None))
                    );
                    assert_eq!(b.expect(wanted, len, 1), seen);
                }
            }
        },
    );
}

#[test]
fn a_claimed_message_goes_only_to_its_claim_and_only_once() {
    on_pairs(
        |a, b| {
            for (send, _) in kinds() {
                for len in LENGTHS {
                    a.post_send(b, send, pattern(len, 1)).unwrap();
                    a.send(b, send, &pattern(8, 2)).unwrap();
                    let _sent = a.success();
                }
            }
        },
        |b, _| {
            for (_, wanted) in kinds() {
                for len in LENGTHS {
                    let claim = b.claim(wanted.timeout(Duration::MAX)).unwrap().unwrap();
                    assert_eq!(claim.status().len, len);
                    b.expect(wanted, 8, 2);
                    assert_eq!(b.expect(claim, len, 1), claim.status());
                    fails(b.recv(claim, &mut [0u8; 8]), ErrorKind::InvalidInput);
                    fails(b.discard(claim), ErrorKind::InvalidInput);
                }
            }
            assert!(b.claim(TAG).unwrap().is_none());
        },
    );
}

#[test]
fn every_style_of_receive_takes_a_claim() {
    on_pairs(
        |a, b| {
            (0..3).for_each(|seed| _ = a.post_send(b, TAG, pattern(LONG, seed)).unwrap());
            (0..3).for_each(|_| drop(a.success()));
        },
        |b, _| {
            let wanted = RecvOptions::tagged(TAG).timeout(Duration::MAX);
            let claims = [(); 3].map(|()| b.claim(wanted).unwrap().unwrap());
            assert!(b.recv_vec(claims[2], LONG).unwrap().1 == pattern(LONG, 2));
            b.post_recv(claims[1], vec![0u8; LONG]).unwrap();
            assert!(b.success().values::<u8>().unwrap() == pattern(LONG, 1));
            let mut buffer = vec![0u8; LONG];
            b.scope(|scope| scope.recv(claims[0], &mut buffer).map(drop)).unwrap();
            check(&buffer, 0);
        },
    );
}

#[test]
fn a_discard_drops_one_message_and_its_send_succeeds() {
    let cases = || {
        let lengths = kinds().into_iter().flat_map(|kind| LENGTHS.map(|len| (kind, len)));
        lengths.flat_map(|(kind, len)| [(kind, len, false), (kind, len, true)])
    };
    on_pairs(
        |a, b| {
            for ((send, _), len, _) in cases() {
                a.send(b, send.level(Level::Matched), &pattern(len, 1)).unwrap();
                a.send(b, send, &pattern(8, 2)).unwrap();
            }
        },
        |b, _| {
            for ((_, wanted), len, claims) in cases() {
                let mut victim = wanted.timeout(Duration::MAX);
                if claims {
                    victim = b.claim(victim).unwrap().unwrap().into();
                }
                assert_eq!(b.discard(victim).unwrap().unwrap().len, len);
                b.expect(wanted, 8, 2);
            }
            assert_eq!(b.discard(TAG), Ok(None));
        },
    );
}

#[test]
fn the_library_sizes_a_buffer_up_to_the_limit() {
    on_pairs(
        |a, b| {
            for len in LENGTHS {
                (0..2).for_each(|seed| a.send(b, Untagged, &pattern(len, seed)).unwrap());
                (2..4).for_each(|seed| a.send(b, TAG, &pattern(len + 1, seed)).unwrap());
            }
        },
        |b, _| {
            for len in LENGTHS {
                let (status, bytes) = b.recv_vec(Untagged, usize::MAX).unwrap();
                assert!(status.len == len && bytes == pattern(len, 0));
                b.post_recv_vec(Untagged, len).unwrap();
                assert!(b.success().take_buffer().unwrap().as_bytes() == pattern(len, 1));

                let error = fails(b.recv_vec(TAG, len), ErrorKind::Truncated);
                assert_eq!(error.message_len(), Some(len + 1));
                b.post_recv_vec(TAG, len).unwrap();
                let cut = b.failure(ErrorKind::Truncated);
                assert!(cut.len() == len + 1 && cut.buffers()[0].as_bytes() == pattern(len, 3));
            }
        },
    );
}
