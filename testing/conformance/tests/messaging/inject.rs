//! Small operations whose buffer is free on return.

use tagwire::{Access, AtomicOp, Counted, ErrorKind, INJECT_SIZE, OpKind, SendOptions, Untagged};
use tagwire_conformance::{on_lanes, on_pairs};
use tagwire_testkit::{fill, pattern};

use crate::{TAG, fails};

const _: () = assert!(INJECT_SIZE >= 64);

#[test]
fn an_inject_frees_its_buffer_and_counts_without_a_completion() {
    // More than a link takes while its receiver makes no progress.
    const COUNT: u64 = 2000;
    let len = |seed| seed as usize % (INJECT_SIZE + 1);
    on_pairs(
        |a, b| {
            let (sent, mut buffer) = (a.open_counter(), [0u8; INJECT_SIZE]);
            a.bind_counter(Counted::Send, sent).unwrap();
            for seed in 0..COUNT {
                fill(&mut buffer, seed);
                a.inject(b, TAG, &buffer[..len(seed)]).unwrap();
            }
            buffer.fill(0);
            a.release();
            assert_eq!(a.wait_counter(sent, COUNT, None).map(|it| it.value), Ok(COUNT));
        },
        |b, _| {
            b.stall();
            (0..COUNT).for_each(|seed| _ = b.expect(TAG, len(seed), seed));
        },
    );
}

#[test]
fn the_second_form_of_inject_has_a_completion() {
    on_pairs(
        |a, b| {
            let options = SendOptions::untagged().context(5).data(6);
            a.inject_with_completion(b, options, &pattern(INJECT_SIZE, 1)).unwrap();
            let done = a.success();
            assert_eq!((done.kind(), done.context(), done.len()), (OpKind::Send, 5, INJECT_SIZE));
        },
        |b, _| assert_eq!(b.expect(Untagged, INJECT_SIZE, 1).data, Some(6)),
    );
}

#[test]
fn an_inject_above_the_stated_size_is_an_error_and_sends_nothing() {
    on_pairs(
        |a, b| {
            let data = [0u8; INJECT_SIZE + 1];
            let error = fails(a.inject(b, TAG, &data), ErrorKind::InvalidInput);
            assert!(error.to_string().contains(&INJECT_SIZE.to_string()), "{error}");
            fails(a.inject_with_completion(b, TAG, &data), ErrorKind::InvalidInput);
        },
        |_, _| {},
    );
}

#[test]
fn an_inject_that_fails_has_a_completion() {
    on_lanes(1, |node| {
        let closed = node.lane.local_builder(0).open().unwrap().address().unwrap();
        let gone = node.insert(&closed).unwrap();
        node.inject(gone, SendOptions::tagged(TAG).context(3), &[1u8]).unwrap();
        let done = node.wait(None).unwrap();
        assert_eq!(done.context(), 3);
        fails(done.ok(), ErrorKind::Unreachable);
    });
}

#[test]
fn writes_and_atomics_can_be_injected() {
    const COUNT: usize = 200;
    on_pairs(
        |a, b| {
            let (key, written, mut buffer) = (a.hear_key(), a.open_counter(), [0usize]);
            a.bind_counter(Counted::Write, written).unwrap();
            for index in 1..=COUNT {
                buffer[0] = index;
                a.inject_write(b, (key, index * size_of::<usize>()), &buffer).unwrap();
                a.inject_atomic(b, key, AtomicOp::Sum, &[index as u64]).unwrap();
            }
            fails(a.inject_write(b, key, &[0u8; INJECT_SIZE + 1]), ErrorKind::InvalidInput);
            a.release();
            a.flush(b, None).unwrap();
            assert_eq!(a.count(written).map(|it| it.value), Ok(2 * COUNT as u64));
            a.meet();
        },
        |b, _| {
            let region = b.expose(vec![0usize; COUNT + 1], Access::WRITE);
            b.stall();
            b.meet();
            let expected: Vec<_> = [(1..=COUNT).sum()].into_iter().chain(1..=COUNT).collect();
            assert_eq!(b.region(region), Ok(&expected[..]));
        },
    );
}
