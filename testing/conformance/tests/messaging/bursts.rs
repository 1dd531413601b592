//! A backlog of short messages is matched as one run, which any odd message interrupts.

use tagwire::{Counted, ErrorKind, RecvOptions, SendOptions, Tag};
use tagwire_conformance::on_pairs;
use tagwire_testkit::pattern;

const ROUNDS: u64 = 24;
const BURST: u64 = 100;

/// One message and its receive, which both sides derive alike.
struct Case {
    tag: Tag,
    payload: Vec<u8>,
    data: Option<u64>,
    room: usize,
    is_silent: bool,
}

/// In the order of posting. Most are like their neighbours.
fn cases(round: u64) -> impl Iterator<Item = Case> {
    (0..BURST).zip(pattern(BURST as usize, round)).map(move |(index, dice)| {
        let tiny = usize::from(dice % 33);
        // Runs of bodies that fit a slot, of those that do not, and of some too long for any run.
        let longer = 41 + usize::from(dice) * if round % 8 < 6 { 1 } else { 17 };
        let len = if (dice % 32 == 0) == (round % 8 < 4) { longer } else { tiny };
        Case {
            tag: Tag(index),
            payload: pattern(len, round * BURST + index),
            data: (round.is_multiple_of(3) != (dice % 32 == 1)).then_some(!index),
            room: if dice % 32 == 2 { len / 2 } else { len + index as usize % 2 },
            is_silent: dice % 32 == 3,
        }
    })
}

fn in_order_of_sending(round: u64) -> Vec<Case> {
    let mut cases: Vec<_> = cases(round).collect();
    if round % 2 == 1 {
        cases.sort_by_key(|case| case.tag.0 * 37 % 101);
    }
    cases
}

#[test]
fn each_message_of_a_backlog_completes_as_it_would_alone() {
    on_pairs(
        |a, b| {
            for round in 0..ROUNDS {
                a.meet();
                for Case { tag, payload, data, .. } in in_order_of_sending(round) {
                    let options = SendOptions::tagged(tag);
                    a.send(b, data.map_or(options, |data| options.data(data)), &payload).unwrap();
                }
            }
            a.meet();
        },
        |b, a| {
            let counter = b.open_counter();
            b.bind_counter(Counted::Recv, counter).unwrap();
            let mut truncated = 0;
            for round in 0..ROUNDS {
                for Case { tag, room, is_silent, .. } in cases(round) {
                    let options = RecvOptions::tagged(tag).source(a).context(tag.0);
                    let options = if is_silent { options.silent() } else { options };
                    b.post_recv(options, vec![0u8; room]).unwrap();
                }
                b.meet();
                // Lets the backlog build up.
                std::thread::sleep(std::time::Duration::from_millis(2));
                for case in in_order_of_sending(round).into_iter().filter(|case| !case.is_silent) {
                    let done = b.wait(None).unwrap();
                    assert_eq!((done.context(), done.tag()), (case.tag.0, Some(case.tag)));
                    assert_eq!((done.len(), done.data()), (case.payload.len(), case.data));
                    let kept = case.room.min(case.payload.len());
                    assert_eq!(done.buffers()[0].as_bytes()[..kept], case.payload[..kept]);
                    let error = (kept < case.payload.len()).then_some(ErrorKind::Truncated);
                    assert_eq!(done.error().map(tagwire::Error::kind), error);
                    truncated += u64::from(error.is_some());
                }
            }
            b.meet();
            while b.count(counter).unwrap().value + truncated < ROUNDS * BURST {
                b.progress();
            }
            let count = b.count(counter).unwrap();
            assert_eq!((count.value, count.errors), (ROUNDS * BURST - truncated, truncated));
            assert!(truncated > 0 && b.poll().is_none());
        },
    );
}

#[test]
fn a_backlog_that_nobody_expects_is_kept_whole_and_in_order() {
    on_pairs(
        |a, b| {
            for round in 0..8 {
                for Case { payload, data, .. } in cases(round) {
                    let options = SendOptions::tagged(Tag(round));
                    let options = data.map_or(options, |data| options.data(data));
                    a.post_send(b, options, payload).unwrap();
                }
                a.send(b, Tag(BURST), &[round]).unwrap();
                (0..BURST).for_each(|_| assert!(a.wait(None).unwrap().error().is_none()));
            }
        },
        |b, _| {
            for round in 0..8 {
                std::thread::sleep(std::time::Duration::from_millis(2));
                b.recv(Tag(BURST), &mut [0u64]).unwrap();
                for case in cases(round) {
                    let (status, got) = b.recv_vec(Tag(round), 1 << 16).unwrap();
                    assert_eq!((got, status.data), (case.payload, case.data));
                }
            }
        },
    );
}
