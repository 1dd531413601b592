//! Operations that wait for a counter.

use tagwire::{
    Access, AtomicOp, Counted, ErrorKind, OpKind, RecvOptions, RmaOptions, SendOptions, Tag,
};
use tagwire_conformance::{on_lanes, on_pairs};
use tagwire_testkit::pattern;

use crate::{BRIEFLY, LONG, TAG, fails};

#[test]
fn sends_fire_in_the_order_of_their_thresholds_then_as_posted() {
    on_pairs(
        |a, b| {
            let gate = a.open_counter();
            for (threshold, place) in [(9, 5), (3, 2), (1, 0), (3, 3), (2, 1), (4, 4)] {
                a.inject(b, SendOptions::tagged(Tag(place)).after(gate, threshold), &[0u8])
                    .unwrap();
            }
            for value in [0, 1, 8, 9] {
                a.set_counter(gate, value).unwrap();
                a.meet();
                a.meet();
            }
        },
        |b, _| {
            for places in [0..0, 0..1, 1..5, 5..6] {
                b.meet();
                let arrived = std::iter::from_fn(|| b.discard(RecvOptions::any_tag()).unwrap());
                let tags: Vec<_> = arrived.map(|status| status.tag.0).collect();
                assert_eq!(tags, Vec::from_iter(places));
                b.meet();
            }
        },
    );
}

#[test]
fn a_triggered_receive_matches_nothing_until_it_fires() {
    on_pairs(
        |a, b| {
            a.meet();
            (0..2).for_each(|seed| a.send(b, TAG, &pattern(100, seed)).unwrap());
            a.meet();
        },
        |b, _| {
            let gate = b.open_counter();
            b.post_recv(RecvOptions::tagged(TAG).after(gate, 1), vec![0u8; 100]).unwrap();
            b.meet();
            b.meet();
            b.assert_quiet();
            b.expect(TAG, 100, 0);
            b.add_to_counter(gate, 1).unwrap();
            assert_eq!(b.success().values(), Ok(&pattern(100, 1)[..]));
        },
    );
}

#[test]
fn operations_of_every_kind_chain() {
    on_pairs(
        |a, b| {
            let (key, steps) = (a.hear_key(), a.open_counter());
            for counted in [Counted::Send, Counted::Recv, Counted::Read, Counted::Write] {
                a.bind_counter(counted, steps).unwrap();
            }
            let at = |step| RmaOptions::from(key).after(steps, step);
            a.post_recv(RecvOptions::tagged(TAG).after(steps, 6), vec![0u64]).unwrap();
            a.post_send(b, SendOptions::tagged(TAG).after(steps, 5), vec![0u8; LONG]).unwrap();
            a.post_read(b, at(4), vec![0u64]).unwrap();
            a.post_fetch_atomic(b, at(3), AtomicOp::Sum, vec![1u64], vec![0]).unwrap();
            a.post_atomic(b, at(2), AtomicOp::Product, vec![10u64]).unwrap();
            a.post_write(b, at(1), vec![4u64]).unwrap();
            fails(a.wait(BRIEFLY), ErrorKind::TimedOut);

            a.add_to_counter(steps, 1).unwrap();
            use OpKind::{Atomic, FetchAtomic, Read, Recv, Send, Write};
            let chain =
                [(Write, 4), (Atomic, 10), (FetchAtomic, 40), (Read, 41), (Send, 0), (Recv, 41)];
            for (kind, value) in chain {
                let done = a.success();
                let first = &done.buffers().last().unwrap().as_bytes()[..8];
                assert_eq!((done.kind(), first), (kind, &u64::to_ne_bytes(value)[..]));
            }
        },
        |b, a| {
            let region = b.expose(vec![0u64], Access::READ_WRITE);
            b.recv_vec(TAG, LONG).unwrap();
            let value = b.region::<u64>(region).unwrap()[0];
            b.send(a, TAG, &[value]).unwrap();
        },
    );
}

#[test]
fn a_chain_runs_round_a_ring_inside_one_wait() {
    const LAPS: u64 = 5;
    on_lanes(3, |node| {
        let (index, received) = (node.index(), node.open_counter());
        let next = node.peers[(index + 1) % 3];
        node.bind_counter(Counted::Recv, received).unwrap();
        for lap in 0..LAPS {
            node.post_recv(RecvOptions::tagged(Tag(lap)).silent(), vec![0u8]).unwrap();
            let options = SendOptions::tagged(Tag(lap)).after(received, lap + u64::from(index > 0));
            node.inject(next, options, &[0u8]).unwrap();
        }
        assert_eq!(node.wait_counter(received, LAPS, None).map(|it| it.value), Ok(LAPS));
    });
}

#[test]
fn a_peers_write_fires_a_trigger() {
    on_pairs(
        |a, b| {
            let key = a.hear_key();
            a.meet();
            a.write(b, key, &[1u8]).unwrap();
            a.meet();
            assert_eq!(a.peek(TAG), Ok(None));
            a.write(b, key, &[2u8]).unwrap();
            a.expect(TAG, 8, 1);
        },
        |b, a| {
            let (region, writes) = (b.expose(vec![0u8], Access::WRITE), b.open_counter());
            b.bind_region_counter(region, writes).unwrap();
            b.inject(a, SendOptions::tagged(TAG).after(writes, 2), &pattern(8, 1)).unwrap();
            b.meet();
            b.wait_counter(writes, 1, None).unwrap();
            b.meet();
        },
    );
}

#[test]
fn an_operation_that_has_not_fired_can_be_cancelled_or_time_out() {
    on_pairs(
        |a, b| {
            let gate = a.open_counter();
            let send = SendOptions::tagged(TAG).after(gate, 1);
            let ops = [
                a.post_send(b, send, vec![0u8]).unwrap(),
                a.post_recv(RecvOptions::tagged(TAG).after(gate, 1), vec![0u8]).unwrap(),
            ];
            fails(a.send(b, send.timeout(BRIEFLY), &[0u8]), ErrorKind::TimedOut);
            for op in ops {
                fails(a.close_counter(gate), ErrorKind::Busy);
                a.cancel(op).unwrap();
                assert_eq!(a.failure(ErrorKind::Cancelled).buffers().len(), 1);
            }
            a.add_to_counter(gate, 1).unwrap();
            a.close_counter(gate).unwrap();
            fails(a.post_send(b, send, vec![0u8]), ErrorKind::InvalidInput);
        },
        |_, _| {},
    );
}

#[test]
fn vectored_sized_and_multi_operations_wait_for_their_thresholds() {
    on_pairs(
        |a, b| {
            let gate = a.open_counter();
            for number in [3, 2, 1] {
                let options = SendOptions::untagged().after(gate, number).silent();
                a.post_send_vectored(b, options, [vec![number], vec![]]).unwrap();
            }
            a.add_to_counter(gate, 3).unwrap();
            a.meet();
        },
        |b, _| {
            let gate = b.open_counter();
            let after = |threshold| RecvOptions::untagged().after(gate, threshold);
            b.post_multi_recv(after(3).silent(), vec![0u64], 1).unwrap();
            b.post_recv_vec(after(2), 8).unwrap();
            b.post_recv_vectored(after(1), [vec![0u64]]).unwrap();
            b.meet();
            for number in 1..=3u64 {
                b.assert_quiet();
                b.add_to_counter(gate, 1).unwrap();
                assert_eq!(b.success().values::<u8>(), Ok(&number.to_ne_bytes()[..]));
            }
        },
    );
}
