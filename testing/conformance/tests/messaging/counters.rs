//! Counters of every kind.

use std::time::Instant;

use tagwire::{Access, AtomicOp, Counted, CounterId, Endpoint, ErrorKind, RmaOptions};
use tagwire_conformance::{on_lanes, on_pairs};
use tagwire_testkit::{check, pattern};

use crate::{BRIEFLY, LENGTHS, LONG, TAG, fails};

const KINDS: [Counted; 6] = {
    use Counted::{Read, Recv, RemoteRead, RemoteWrite, Send, Write};
    [Send, Recv, Read, Write, RemoteRead, RemoteWrite]
};

fn bind_all(endpoint: &mut Endpoint) -> [CounterId; 6] {
    KINDS.map(|counted| {
        let counter = endpoint.open_counter();
        endpoint.bind_counter(counted, counter).unwrap();
        counter
    })
}

fn read(endpoint: &Endpoint, counter: CounterId) -> (u64, u64) {
    endpoint.count(counter).map(|count| (count.value, count.errors)).unwrap()
}

#[test]
fn each_kind_counts_its_own_operations_once() {
    const N: u64 = LENGTHS.len() as u64;
    on_pairs(
        |a, b| {
            let (counters, key) = (bind_all(a), a.hear_key());
            for len in LENGTHS {
                let mut buffer = vec![0u8; len];
                a.send(b, TAG, &buffer).unwrap();
                (0..2).for_each(|_| a.read(b, key, &mut buffer).unwrap());
                (0..3).for_each(|_| a.write(b, key, &buffer).unwrap());
            }
            a.atomic(b, key, AtomicOp::Sum, &[1u64; 500]).unwrap();
            a.fetch_add(b, key, 1u64).unwrap();
            a.flush(b, None).unwrap();
            let expected = [N, 0, 2 * N + 1, 3 * N + 1, 0, 0].map(|value| (value, 0));
            assert_eq!(counters.map(|counter| read(a, counter)), expected);
            a.meet();
        },
        |b, _| {
            let counters = bind_all(b);
            b.expose(vec![0u8; LONG], Access::READ_WRITE);
            LENGTHS.into_iter().for_each(|len| _ = b.recv_vec(TAG, len).unwrap());
            b.meet();
            b.wait_counter(counters[4], 2 * N + 1, None).unwrap();
            let expected = [0, N, 0, 0, 2 * N + 1, 3 * N + 1].map(|value| (value, 0));
            assert_eq!(counters.map(|counter| read(b, counter)), expected);
        },
    );
}

#[test]
fn failures_count_as_errors_and_end_a_wait() {
    on_pairs(
        |a, b| {
            let (counters, key) = (bind_all(a), a.hear_key());
            let op = a.post_send(b, tagwire::Tag(1), vec![0u8; LONG]).unwrap();
            a.cancel(op).unwrap();
            fails(a.wait_counter(counters[0], 1, None), ErrorKind::CountedError);
            let _cancelled = a.failure(ErrorKind::Cancelled);
            a.send(b, TAG, &[0u8; 2]).unwrap();
            fails(a.read(b, (key, 8), &mut [0u8]), ErrorKind::OutOfRange);
            fails(a.write(b, key, &[0u8]), ErrorKind::Denied);
            let expected = [(1, 1), (0, 0), (0, 1), (0, 1), (0, 0), (0, 0)];
            assert_eq!(counters.map(|counter| read(a, counter)), expected);
            a.meet();
        },
        |b, _| {
            let counters = bind_all(b);
            b.expose(vec![0u8; 8], Access::READ);
            fails(b.recv(TAG, &mut [0u8]), ErrorKind::Truncated);
            b.meet();
            // A refused access is its initiator's error, so no peer can spoil a target's waits.
            let expected = [(0, 0), (0, 1), (0, 0), (0, 0), (0, 0), (0, 0)];
            assert_eq!(counters.map(|counter| read(b, counter)), expected);
        },
    );
}

#[test]
fn a_region_counter_counts_changes_to_its_region_once_they_have_landed() {
    on_pairs(
        |a, b| {
            let (counted, other) = (a.hear_key(), a.hear_key());
            a.meet();
            a.write(b, other, &[1u8]).unwrap();
            a.read(b, counted, &mut [0u8]).unwrap();
            a.fetch_atomic(b, counted, AtomicOp::Read, &[], &mut [0u8]).unwrap();
            a.fetch_add(b, counted, 1u8).unwrap();
            a.atomic(b, counted, AtomicOp::Sum, &[1u8]).unwrap();
            a.write(b, RmaOptions::from(counted), &pattern(LONG, 1)).unwrap();
            a.meet();
        },
        |b, _| {
            let (region, counter) =
                (b.expose(vec![0u8; LONG], Access::READ_WRITE), b.open_counter());
            b.expose(vec![0u8], Access::WRITE);
            b.bind_region_counter(region, counter).unwrap();
            b.meet();
            b.wait_counter(counter, 3, None).unwrap();
            check(b.region(region).unwrap(), 1);
            b.meet();
            assert_eq!(read(b, counter), (3, 0));
        },
    );
}

#[test]
fn a_counter_is_added_to_set_awaited_and_closed() {
    on_lanes(1, |node| {
        let counter = node.open_counter();
        node.add_to_counter(counter, 5).unwrap();
        node.add_to_counter(counter, 2).unwrap();
        assert_eq!(node.wait_counter(counter, 6, None).map(|it| it.value), Ok(7));
        node.set_counter(counter, 1).unwrap();
        let start = Instant::now();
        fails(node.wait_counter(counter, 2, BRIEFLY), ErrorKind::TimedOut);
        assert!(start.elapsed() >= BRIEFLY);

        node.set_counter_errors(counter, 3).unwrap();
        node.add_to_counter_errors(counter, 1).unwrap();
        assert_eq!(read(node, counter), (1, 4));
        fails(node.wait_counter(counter, 2, None), ErrorKind::CountedError);
        assert_eq!(node.wait_counter(counter, 1, None).map(|it| it.errors), Ok(4));

        let own = node.peers[0];
        node.bind_counter(Counted::Send, counter).unwrap();
        node.close_counter(counter).unwrap();
        let next = node.open_counter();
        node.send(own, TAG, &[0u8]).unwrap();
        assert_eq!(read(node, next), (0, 0));
        fails(node.add_to_counter(counter, 1), ErrorKind::InvalidInput);
    });
}
