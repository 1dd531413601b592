//! Messages on each path of the protocol.

use std::io::{IoSlice, IoSliceMut};
use std::time::Duration;

use tagwire::{
    Builder, ErrorKind, Ignore, Level, RecvOptions, SendOptions, Tag, TransportKind, Untagged,
};
use tagwire_testkit::{check, pattern, skip};

use crate::support::{LENGTHS, LONG, TAG, fails, on_pairs, on_pairs_with};

/// With long messages in frames, by CMA, and as shm sees fit.
pub(crate) const COPIES: [fn(Builder) -> Builder; 3] =
    [|it| it.cross_memory_attach(false), |it| it.always_attach(true), |it| it];

#[test]
#[ignore = "needs a release's build"]
fn every_length_arrives_before_and_after_its_receive() {
    for settings in COPIES {
        on_pairs_with(
            settings,
            |a, b| {
                // The link's window grows meanwhile, so later rounds send more of them eagerly.
                for (seed, len) in (0..).zip(LENGTHS.repeat(2)) {
                    a.send(b, TAG, &pattern(len, seed)).unwrap();
                    a.meet();
                    a.send(b, Untagged, &pattern(len, !seed)).unwrap();
                }
            },
            |b, a| {
                for (seed, len) in (0..).zip(LENGTHS.repeat(2)) {
                    assert_eq!(b.await_message(TAG).len, len);
                    let status = b.expect(RecvOptions::any_tag(), len, seed);
                    assert_eq!((status.source, status.tag), (a, TAG));
                    b.post_recv((a, Untagged), vec![0u8; len]).unwrap();
                    b.meet();
                    assert!(b.success().values::<u8>().unwrap() == pattern(len, !seed));
                }
            },
        );
    }
}

#[test]
#[ignore = "needs a release's build"]
fn a_long_message_is_read_by_cma_while_its_sender_computes() {
    if let Err(cause) = tagwire::diagnostics::cross_memory_attach() {
        return skip(cause);
    }
    on_pairs_with(
        |builder| builder.always_attach(true),
        |a, b| {
            a.post_send(b, TAG, pattern(LONG, 1)).unwrap();
            a.meet();
            if a.transport == TransportKind::Shm {
                a.rank.hear(1);
            }
            let _sent = a.success();
        },
        |b, _| {
            b.await_message(TAG);
            b.meet();
            b.expect(TAG, LONG, 1);
            b.rank.tell(0, &[]);
        },
    );
}

#[test]
#[ignore = "needs a release's build"]
fn streams_of_mixed_lengths_keep_their_order_in_both_directions() {
    let len = |number: u64| match number % 500 {
        499 => 200_000,
        // Runs of tiny ones, and then every length around a slot's.
        0..300 => 8,
        other => other as usize % 100,
    };
    let both = |node: &mut crate::support::Node<'_>, other| {
        for number in 0..3000 {
            let options = SendOptions::tagged(Tag(0x1_0000 + number)).silent();
            node.post_send(other, options, pattern(len(number), number)).unwrap();
        }
        for number in 0..3000 {
            let any = RecvOptions::tagged(Tag(0x1_0000)).ignore(Ignore(0xffff));
            assert_eq!(node.expect(any, len(number), number).tag, Tag(0x1_0000 + number));
        }
    };
    on_pairs(both, both);
}

#[test]
#[ignore = "needs a release's build"]
fn levels_channels_and_completion_data_keep_their_meaning() {
    let cases = || {
        let levels = [Level::Reusable, Level::Delivered, Level::Matched];
        let data = [None, Some(0), Some(0xfedc_ba98_7654_3210)];
        let kinds = levels.into_iter().flat_map(move |level| data.map(|data| (level, data)));
        kinds.flat_map(|(level, data)| [0, 64, 70_000, LONG].map(|len| (level, data, len)))
    };
    on_pairs(
        |a, b| {
            for (level, data, len) in cases() {
                let options = SendOptions::private(TAG).level(level);
                a.send(b, data.map_or(options, |it| options.data(it)), &pattern(len, 1)).unwrap();
            }
            a.post_send(b, SendOptions::tagged(Tag(1)).level(Level::Matched), pattern(9, 2))
                .unwrap();
            a.send(b, SendOptions::tagged(Tag(2)).level(Level::Delivered), &pattern(9001, 3))
                .unwrap();
            assert!(a.poll().is_none(), "a send completed before its match");
            a.meet();
            let _sent = a.success();
        },
        |b, _| {
            for (_, data, len) in cases() {
                assert_eq!(b.expect(RecvOptions::private(TAG), len, 1).data, data);
            }
            b.meet();
            b.expect(Tag(2), 9001, 3);
            b.expect(Tag(1), 9, 2);
        },
    );
}

#[test]
#[ignore = "needs a release's build"]
fn vectors_truncation_and_discarding_work_on_each_path() {
    const SOME: [usize; 4] = [30, 9001, 300_000, LONG];
    for settings in &COPIES[..2] {
        on_pairs_with(
            settings,
            |a, b| {
                for len in SOME {
                    let data = pattern(len, 1);
                    let parts = [&data[..7], &[], &data[7..len / 2], &data[len / 2..]];
                    for _ in 0..2 {
                        a.send_vectored(b, TAG, &parts.map(IoSlice::new)).unwrap();
                    }
                    (0..2).for_each(|_| a.send(b, TAG, &data).unwrap());
                }
            },
            |b, _| {
                for len in SOME {
                    b.expect(TAG, len, 1);
                    let mut data = vec![0u8; len];
                    let (front, back) = data.split_at_mut(len / 3);
                    b.recv_vectored(TAG, &mut [front, back].map(IoSliceMut::new)).unwrap();
                    check(&data, 1);

                    let mut half = vec![0u8; len / 2];
                    let error = fails(b.recv(TAG, &mut half), ErrorKind::Truncated);
                    assert_eq!(error.message_len(), Some(len));
                    check(&half, 1);
                    b.await_message(TAG);
                    assert_eq!(b.discard(TAG).unwrap().unwrap().len, len);
                }
            },
        );
    }
}

#[test]
#[ignore = "needs a release's build"]
fn a_cancelled_send_never_arrives_unless_it_was_claimed() {
    for settings in &COPIES[..2] {
        on_pairs_with(
            settings,
            |a, b| {
                let unmatched = a.post_send(b, TAG, pattern(LONG, 1)).unwrap();
                let claimed = a.post_send(b, Tag(1), pattern(LONG, 2)).unwrap();
                a.meet();
                a.cancel(claimed).unwrap();
                a.cancel(unmatched).unwrap();
                fails(a.wait(None).unwrap().ok(), ErrorKind::Cancelled);
                a.send(b, TAG, &pattern(8, 3)).unwrap();
                a.send(b, Tag(2), &[0u8; 0]).unwrap();
                let _sent = a.success();
            },
            |b, _| {
                b.await_message(Tag(1));
                let claim = b.claim(Tag(1)).unwrap().unwrap();
                b.meet();
                b.expect(Tag(2), 0, 0);
                b.expect(TAG, 8, 3);
                b.expect(claim, LONG, 2);
            },
        );
    }
}

#[test]
#[ignore = "needs a release's build"]
fn a_send_that_times_out_arrives_whole_or_not_at_all() {
    for settings in &COPIES[..2] {
        on_pairs_with(
            settings,
            |a, b| {
                let brief = SendOptions::tagged(TAG).timeout(Duration::from_millis(20));
                fails(a.send(b, brief, &pattern(LONG, 1)), ErrorKind::TimedOut);
                fails(
                    a.send(b, brief.level(Level::Matched), &pattern(9001, 1)),
                    ErrorKind::TimedOut,
                );
                a.send(b, TAG, &pattern(8, 2)).unwrap();
                a.send(b, Tag(1), &[0u8; 0]).unwrap();
            },
            |b, _| {
                b.expect(Tag(1), 0, 0);
                loop {
                    match b.recv_vec(TAG, LONG).unwrap().1 {
                        last if last.len() == 8 => break check(&last, 2),
                        whole if [LONG, 9001].contains(&whole.len()) => check(&whole, 1),
                        part => panic!("{} bytes arrived", part.len()),
                    }
                }
            },
        );
    }
}

#[test]
#[ignore = "needs a release's build"]
fn a_receive_that_times_out_in_mid_transfer_loses_nothing() {
    on_pairs_with(
        COPIES[0],
        |a, b| {
            a.post_send(b, TAG, pattern(LONG, 1)).unwrap();
            a.meet();
            a.rank.barrier();
            a.rank.hear(1);
            let _sent = a.success();
        },
        |b, _| {
            b.await_message(TAG);
            b.meet();
            b.rank.barrier();
            let brief = RecvOptions::tagged(TAG).timeout(Duration::from_millis(5));
            (0..2).for_each(|_| {
                drop(fails(b.recv(brief, &mut vec![0u8; LONG]), ErrorKind::TimedOut))
            });
            b.rank.tell(0, &[]);
            b.expect(TAG, LONG, 1);
        },
    );
}
