//! Transfers that are cut short: by a short buffer, a cancel, an abort or a revocation.

use std::time::Duration;

use tagwire::{Buffer, Completion, ErrorKind, OpKind, RecvOptions, Tag};
use tagwire_conformance::Node;
use tagwire_testkit::{check, fill, pattern};

use crate::support::system::Gauge;
use crate::support::*;

const GUARD: usize = 4096;
const UNTOUCHED: u8 = 0xa5;

fn guarded(room: usize) -> Buffer {
    let mut buffer = Buffer::from(vec![UNTOUCHED; room + 2 * GUARD]);
    buffer.set_window(GUARD..GUARD + room).unwrap();
    buffer
}

fn assert_truncated(mut done: Completion, len: usize, seed: u64) {
    let bytes = done.take_buffer().unwrap().into_vec::<u8>().unwrap();
    let (head, rest) = bytes.split_at(GUARD);
    let (kept, tail) = rest.split_at(rest.len() - GUARD);
    check(kept, seed);
    assert!(head == [UNTOUCHED; GUARD] && tail == head, "a guard of message {seed} was written");
    assert_eq!(done.len(), len);
    assert_eq!(assert_fails(done.ok(), ErrorKind::Truncated).message_len(), Some(len));
}

#[test]
fn a_message_too_long_for_its_buffer_is_cut_and_the_next_is_fine() {
    let cases = [(8, 0), (8, 7), (5000, 65), (300_000, 299_999), (HELD, 0), (HELD, MIB + 3)];
    on(ALL_AND_MIX, 2, |node| {
        let other = node.other();
        for ((len, room), is_expected) in cases.into_iter().flat_map(|it| [(it, true), (it, false)])
        {
            if node.index() == 1 {
                node.serve_until_told(0);
                [len, 100].into_iter().for_each(|len| send_pattern(node, other, 1, len));
                continue;
            }
            if !is_expected {
                node.rank.tell(1, &[]);
                node.peek(RecvOptions::tagged(Tag(1)).timeout(Duration::MAX)).unwrap();
                nap(node);
            }
            node.post_recv(Tag(1), guarded(room)).unwrap();
            if is_expected {
                node.rank.tell(1, &[]);
            }
            assert_truncated(node.wait(None).unwrap(), len, 1);
            recv_checked(node, 1, 100);
        }
    });
}

#[test]
fn a_half_arrived_message_is_cut_too() {
    // Together more than a link holds, so that a sender that pauses does so inside one.
    const COUNT: u64 = 40;
    const LEN: usize = 900_001;
    on(ALL, 2, |node| {
        node.link_up();
        let other = node.other();
        if node.index() == 1 {
            for tag in 0..COUNT {
                node.post_send(other, Tag(tag), pattern(LEN, tag)).unwrap();
            }
            node.serve_until_told(0);
            // Takes turns with the receiver, so that neither can finish what the other began.
            while node.rank.hear(0) == [1] {
                nap(node);
                node.rank.tell(0, &[]);
            }
            succeed(node, COUNT as usize);
            return send_pattern(node, other, COUNT, 100);
        }
        node.peek(RecvOptions::tagged(Tag(0)).timeout(Duration::MAX)).unwrap();
        node.rank.tell(1, &[]);
        node.rank.tell(1, &[1]);
        node.rank.hear(1);
        nap(node);
        for tag in 0..COUNT {
            node.post_recv(Tag(tag), guarded([100, LEN / 2, LEN - 1][tag as usize % 3])).unwrap();
        }
        let is_unfinished = node.pending().iter().any(|it| it.waits_for.contains("the rest of"));
        node.rank.tell(1, &[0]);
        for done in completions(node, COUNT as usize) {
            let seed = done.tag().unwrap().0;
            assert_truncated(done, LEN, seed);
        }
        recv_checked(node, COUNT, 100);
        assert!(is_unfinished || node.lane != SHM, "no message was caught half-way");
    });
}

#[test]
fn a_cancel_that_races_an_arrival_completes_once_and_consumes_nothing() {
    const LONG: usize = 20_000;
    let len_of = |number: u64| if number % 8 == 7 { LONG } else { 8 };
    on(ALL, 2, |node| {
        let (other, mut number) = (node.other(), 0);
        if node.index() == 1 {
            while node.recv(Tag(0), &mut [0u8]).unwrap().len == 1 {
                node.send(other, Tag(1), &pattern(len_of(number), number)).unwrap();
                number += 1;
            }
            return;
        }
        let (mut random, mut cancelled) = (fastrand::Rng::with_seed(20), 0);
        let mut buffer = Buffer::from(vec![0u8; LONG]);
        node.send(other, Tag(0), &[1u8]).unwrap();
        for race in 0..scaled(node.lane, 100_000, 3000) {
            let op = node.post_recv(RecvOptions::tagged(Tag(1)).context(race), buffer).unwrap();
            (0..random.u8(..3)).for_each(|_| _ = node.progress());
            // Lets the sender win now and then even if it has no core of its own.
            if race % 64 == 63 {
                node.wait_ready(None).unwrap();
            }
            node.cancel(op).unwrap();
            let mut done = node.wait(None).unwrap();
            assert_eq!(done.context(), race);
            if done.error().is_some_and(|error| error.kind() == ErrorKind::Cancelled) {
                cancelled += 1;
            } else {
                assert_eq!(done.len(), len_of(number));
                check(done.values().unwrap(), number);
                number += 1;
                node.inject(other, Tag(0), &[1u8]).unwrap();
            }
            buffer = done.take_buffer().unwrap();
        }
        assert!(cancelled > 0 && number > 0);
        check(&node.recv_vec(Tag(1), LONG).unwrap().1, number);
        assert_settled(node);
        node.send(other, Tag(0), &[0u8; 0]).unwrap();
    });
}

/// Refills a buffer that has come back, and lets both ranks run on.
fn assert_left_alone(node: &mut Node<'_>, mut buffer: Buffer) {
    fill(buffer.as_mut_slice().unwrap(), 99);
    node.meet();
    idle(node, Duration::from_millis(50));
    check(buffer.as_bytes(), 99);
}

#[test]
fn a_read_that_is_aborted_midway_never_touches_its_buffer_again() {
    // The second is of a size that shm's sender may write itself.
    for len in [64 * MIB, 4 * MIB] {
        on(ALL_AND_MIX, 2, |node| {
            if node.index() == 1 {
                node.expose(pattern(len, 1), 0);
                return node.meet();
            }
            let (other, key) = (node.other(), node.key_of(1));
            let (gauge, buffer) = Gauge::with_buffer(len);
            node.post_read(other, key, buffer).unwrap();
            gauge.advance_to(node, len / 8);
            node.abort(other).unwrap();
            let mut done = node.poll().unwrap();
            assert_left_alone(node, done.take_buffer().unwrap());
            // One progress call can bring all of the shorter one, or of an adapter's read.
            if done.error().is_some() || (len > 4 * MIB && node.lane != VERBS) {
                assert_fails(done.ok(), ErrorKind::Aborted);
            }
        });
    }
}

#[test]
fn a_region_that_is_deregistered_inside_a_write_is_never_touched_again() {
    const LEN: usize = 64 * MIB;
    on(ALL_AND_MIX, 2, |node| {
        let other = node.other();
        if node.index() == 1 {
            let key = node.key_of(0);
            let written = node.write(other, key, &pattern(LEN, 1));
            if written.is_err() || node.lane != VERBS {
                assert_fails(written, ErrorKind::UnknownKey);
            }
            node.meet();
        } else {
            let (gauge, buffer) = Gauge::with_buffer(LEN);
            let region = node.expose(buffer, 1);
            gauge.advance_to(node, LEN / 8);
            let buffer = node.deregister(region).unwrap();
            assert_left_alone(node, buffer);
        }
        trade(node, &[other], 100);
    });
}

/// Expects these messages of a multi-receive, then its one release with their bytes in place.
fn assert_parts_then_release(node: &mut Node<'_>, lengths: &[usize], error: Option<ErrorKind>) {
    let mut parts = completions(node, lengths.len() + 1);
    let release = parts.pop().unwrap();
    assert_eq!((release.kind(), release.error().map(|it| it.kind())), (OpKind::Release, error));
    parts.sort_by_key(Completion::offset);
    for (part, &len) in parts.iter().zip(lengths) {
        assert_eq!((part.kind(), part.len(), part.error()), (OpKind::RecvPart, len, None));
        check(&release.buffers()[0].as_bytes()[part.offset()..][..len], 1);
    }
    assert_settled(node);
}

#[test]
fn a_multi_receive_is_released_once_after_its_last_byte() {
    const FILLING: [usize; 3] = [HELD + 7, 8, 4000];
    on(ALL_AND_MIX, 2, |node| {
        let other = node.other();
        if node.index() == 1 {
            for len in FILLING {
                node.post_send(other, Tag(1), pattern(len, 1)).unwrap();
            }
            succeed(node, FILLING.len());
            node.serve_until_told(0);
            return send_pattern(node, other, 1, 32 * MIB);
        }
        node.post_multi_recv(Tag(1), vec![0u8; FILLING.iter().sum()], 1).unwrap();
        assert_parts_then_release(node, &FILLING, None);

        let unused = node.post_multi_recv(Tag(1), vec![0u8; 100], 1).unwrap();
        (0..2).for_each(|_| node.cancel(unused).unwrap());
        assert_parts_then_release(node, &[], Some(ErrorKind::Cancelled));

        let (gauge, buffer) = Gauge::with_buffer(33 * MIB);
        let busy = node.post_multi_recv(Tag(1), buffer, 1).unwrap();
        node.rank.tell(1, &[]);
        gauge.advance_to(node, MIB);
        node.cancel(busy).unwrap();
        assert_parts_then_release(node, &[32 * MIB], Some(ErrorKind::Cancelled));
    });
}
