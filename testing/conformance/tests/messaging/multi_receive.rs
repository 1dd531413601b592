//! One buffer for many messages.

use tagwire::{Completion, ErrorKind, OpKind, RecvOptions, SendOptions, Tag, Untagged};
use tagwire_conformance::{on_lanes, on_pairs};
use tagwire_testkit::{check, pattern};

use crate::{LENGTHS, LONG, TAG};

fn outline(done: &Completion) -> (OpKind, usize, usize) {
    (done.kind(), done.offset(), done.len())
}

#[test]
fn a_buffer_takes_messages_until_less_than_the_minimum_is_left() {
    let kinds =
        [(SendOptions::from(TAG), RecvOptions::from(TAG)), (Untagged.into(), Untagged.into())];
    let cases = || kinds.into_iter().flat_map(|kind| [(kind, false), (kind, true)]);
    on_pairs(
        |a, b| {
            for ((options, _), _) in cases() {
                a.meet();
                (0..4).for_each(|seed| a.send(b, options.data(seed), &pattern(30, seed)).unwrap());
                a.meet();
            }
        },
        |b, a| {
            for ((_, wanted), posts_first) in cases() {
                // After two messages exactly the minimum is left, which is enough.
                for meeting in 0..2 {
                    if posts_first && meeting == 0 {
                        b.post_multi_recv(wanted.context(9), vec![0u8; 125], 65).unwrap();
                    }
                    b.meet();
                }
                if !posts_first {
                    b.post_multi_recv(wanted.context(9), vec![0u8; 125], 65).unwrap();
                }
                let parts = [0, 1, 2].map(|seed| {
                    let part = b.success();
                    assert_eq!(outline(&part), (OpKind::RecvPart, 30 * seed as usize, 30));
                    assert_eq!(
                        (part.context(), part.peer(), part.data()),
                        (9, Some(a), Some(seed))
                    );
                    assert_eq!(b.part(&part), Some(&pattern(30, seed)[..]));
                    part
                });
                let release = b.success();
                assert_eq!((outline(&release), release.context()), ((OpKind::Release, 0, 90), 9));
                check(&release.values::<u8>().unwrap()[60..], 2);
                assert_eq!(b.part(&parts[0]), None);
                b.expect(wanted, 30, 3);
            }
        },
    );
}

#[test]
fn messages_of_every_size_from_every_transport_share_a_buffer() {
    on_lanes(3, |node| {
        let (root, index) = (node.peers[0], node.index());
        if index > 0 {
            for len in LENGTHS.into_iter().rev() {
                node.post_send(root, Tag(index as u64), pattern(len + 1, index as u64)).unwrap();
            }
            return LENGTHS.iter().for_each(|_| drop(node.wait(None).unwrap().ok().unwrap()));
        }
        let total = 2 * LENGTHS.iter().map(|len| len + 1).sum::<usize>();
        node.post_multi_recv(RecvOptions::any_tag(), vec![0u8; total], 1).unwrap();
        let mut places = Vec::new();
        for _ in 0..2 * LENGTHS.len() {
            let part = node.wait(None).unwrap().ok().unwrap();
            let from = part.tag().unwrap().0;
            assert_eq!(part.peer(), Some(node.peers[from as usize]));
            check(node.part(&part).unwrap(), from);
            places.push((part.offset(), part.len()));
        }
        places.sort_unstable();
        let end = places.iter().try_fold(0, |end, &(at, len)| (at == end).then_some(at + len));
        assert_eq!(end, Some(total), "{places:?}");
        assert_eq!(outline(&node.wait(None).unwrap()), (OpKind::Release, 0, total));
    });
}

#[test]
fn a_message_that_does_not_fit_goes_whole_to_the_next_buffer() {
    on_pairs(
        |a, b| {
            a.meet();
            [60, 50, 150].into_iter().for_each(|len| a.send(b, TAG, &pattern(len, 1)).unwrap());
            a.meet();
        },
        |b, _| {
            for context in 0..3 {
                let wanted = RecvOptions::tagged(TAG).context(context);
                b.post_multi_recv(wanted, vec![0u8; 100], 1).unwrap();
            }
            b.meet();
            b.meet();
            for (context, len) in [(0, 60), (1, 50)] {
                for kind in [OpKind::RecvPart, OpKind::Release] {
                    let done = b.success();
                    assert_eq!((done.context(), outline(&done)), (context, (kind, 0, len)));
                }
            }
            // An empty buffer that is too short can only truncate.
            let cut = b.failure(ErrorKind::Truncated);
            assert_eq!((cut.len(), b.part(&cut)), (150, Some(&pattern(100, 1)[..])));
            assert_eq!(outline(&b.success()), (OpKind::Release, 0, 100));
        },
    );
}

#[test]
fn a_cancel_releases_the_buffer_once_its_last_message_has_landed() {
    on_pairs(
        |a, b| {
            a.post_send(b, TAG, pattern(LONG, 1)).unwrap();
            a.meet();
            let _sent = a.success();
        },
        |b, _| {
            b.meet();
            let op = b.post_multi_recv(TAG, vec![0u8; 2 * LONG], 1).unwrap();
            b.cancel(op).unwrap();
            assert_eq!(outline(&b.success()), (OpKind::RecvPart, 0, LONG));
            let release = b.failure(ErrorKind::Cancelled);
            assert_eq!(outline(&release), (OpKind::Release, 0, LONG));
            check(&release.buffers()[0].as_bytes()[..LONG], 1);
        },
    );
}

#[test]
fn a_silent_multi_receive_reports_only_its_release() {
    on_pairs(
        |a, b| (0..3u32).for_each(|number| a.send(b, TAG, &[number]).unwrap()),
        |b, _| {
            b.post_multi_recv(RecvOptions::tagged(TAG).silent(), vec![9u32; 3], 4).unwrap();
            let release = b.success();
            assert_eq!(
                (release.kind(), release.values()),
                (OpKind::Release, Ok(&[0u32, 1, 2][..]))
            );
        },
    );
}
