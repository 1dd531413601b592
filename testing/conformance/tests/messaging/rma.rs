//! Reads and writes, their keys, and their order.

use tagwire::{
    Access, AtomicOp, Endpoint, ErrorKind, OpKind, Peer, RemoteKey, RmaOptions, SendOptions,
};
use tagwire_conformance::{on_lanes, on_pairs};
use tagwire_testkit::{check, pattern};

use crate::{BRIEFLY, LENGTHS, LONG, TAG, fails};

#[test]
fn a_write_changes_exactly_its_bytes_and_a_read_finds_them() {
    const SIZE: usize = LONG + 100;
    let accesses = || LENGTHS.into_iter().rev().flat_map(|len| [(3, len), (SIZE - len, len)]);
    let model = || {
        let mut bytes = pattern(SIZE, 0);
        for (offset, len) in accesses() {
            tagwire_testkit::fill(&mut bytes[offset..][..len], (offset + len) as u64);
        }
        bytes
    };
    on_pairs(
        |a, b| {
            let key = a.hear_key();
            for (offset, len) in accesses() {
                let (sent, mut got) = (pattern(len, (offset + len) as u64), vec![0; len]);
                a.write(b, (key, offset), &sent).unwrap();
                a.read(b, (key, offset), &mut got).unwrap();
                assert!(got == sent, "{len} bytes at {offset}");
            }
            a.post_read(b, RmaOptions::from(key).context(4), vec![0u8; SIZE]).unwrap();
            let done = a.success();
            assert_eq!((done.kind(), done.context(), done.peer()), (OpKind::Read, 4, Some(b)));
            assert!(done.values::<u8>().unwrap() == model());
            a.meet();
        },
        |b, _| {
            let region = b.expose(pattern(SIZE, 0), Access::READ_WRITE);
            b.meet();
            assert!(b.deregister(region).unwrap().as_bytes() == model());
        },
    );
}

#[test]
fn a_write_with_data_tells_the_target_once_it_has_landed() {
    on_pairs(
        |a, b| {
            let key = a.hear_key();
            for (len, seed) in LENGTHS.into_iter().zip(0..) {
                let at = RmaOptions::new(key, 5).data(u64::MAX - seed);
                a.write(b, at, &pattern(len, seed)).unwrap();
                a.meet();
            }
            fails(a.read(b, RmaOptions::from(key).data(1), &mut [0u8]), ErrorKind::InvalidInput);
        },
        |b, a| {
            let region = b.expose(vec![0u8; LONG + 5], Access::WRITE);
            for (len, seed) in LENGTHS.into_iter().zip(0..) {
                let done = b.success();
                assert_eq!((done.kind(), done.peer()), (OpKind::RemoteWrite, Some(a)));
                assert_eq!(
                    (done.data(), done.offset(), done.len()),
                    (Some(u64::MAX - seed), 5, len)
                );
                check(&b.region(region).unwrap()[5..][..len], seed);
                b.meet();
            }
        },
    );
}

/// Tries a write, a read, an atomic and a fetching atomic of `len` bytes, and returns their errors.
fn try_all(a: &mut Endpoint, b: Peer, at: RmaOptions, len: usize) -> [Option<ErrorKind>; 4] {
    let (zeros, mut got) = (vec![0u8; len], vec![0xee_u8; len]);
    let write = a.write(b, at.data(1), &zeros);
    let read = a.read(b, at, &mut got);
    let atomic = a.atomic(b, at, AtomicOp::BitAnd, &zeros);
    let fetch = a.fetch_atomic(b, at, AtomicOp::BitAnd, &zeros, &mut got);
    assert!(read.is_ok() || got == vec![0xee; len], "a refused access filled its buffer");
    [write, read, atomic, fetch].map(|outcome| outcome.err().map(|error| error.kind()))
}

#[test]
fn an_access_out_of_range_or_with_a_wrong_key_fails_and_touches_nothing() {
    const SIZE: usize = 100_000;
    on_pairs(
        |a, b| {
            let key = a.hear_key();
            let beyond = [(SIZE, 1), (SIZE + 1, 0), (SIZE - 999, 1000), (1, SIZE), (usize::MAX, 2)];
            for (offset, len) in beyond {
                let errors = try_all(a, b, (key, offset).into(), len);
                assert_eq!(errors, [Some(ErrorKind::OutOfRange); 4], "{len} bytes at {offset}");
            }
            fails(a.write(b, key, &vec![0u8; LONG]), ErrorKind::OutOfRange);
            for bit in [0, 31, 63] {
                let near = RemoteKey::from_bits(key.to_bits() ^ 1 << bit);
                assert_eq!(try_all(a, b, near.into(), 8), [Some(ErrorKind::UnknownKey); 4]);
            }
            a.meet();
        },
        |b, _| {
            let region = b.expose(pattern(SIZE, 1), Access::READ_WRITE);
            b.meet();
            check(b.region(region).unwrap(), 1);
        },
    );
}

#[test]
fn rights_decide_which_accesses_succeed() {
    const DENIED: Option<ErrorKind> = Some(ErrorKind::Denied);
    let cases = [
        (Access::NONE, [DENIED; 4]),
        (Access::READ, [DENIED, None, DENIED, DENIED]),
        (Access::WRITE, [None, DENIED, None, DENIED]),
        (Access::READ | Access::WRITE, [None; 4]),
    ];
    on_pairs(
        |a, b| {
            for (access, errors) in cases {
                let key = a.hear_key();
                assert_eq!(try_all(a, b, key.into(), 9001), errors, "{access:?}");
                a.meet();
            }
        },
        |b, _| {
            for (access, _) in cases {
                let region = b.expose(pattern(9001, 1), access);
                b.meet();
                let writable = access.allows(Access::WRITE);
                assert_eq!(b.poll().is_some(), writable);
                let expected = if writable { vec![0; 9001] } else { pattern(9001, 1) };
                assert!(b.region::<u8>(region).unwrap() == expected, "{access:?}");
            }
        },
    );
}

#[test]
fn a_revoked_key_fails_even_when_its_memory_is_registered_again() {
    on_pairs(
        |a, b| {
            let revoked = a.hear_key();
            a.read(b, revoked, &mut vec![0u8; 70_000]).unwrap();
            a.meet();
            let fresh = a.hear_key();
            assert_eq!(try_all(a, b, revoked.into(), 70_000), [Some(ErrorKind::UnknownKey); 4]);
            a.post_read(b, fresh, vec![0u8; 70_000]).unwrap();
            check(a.success().values().unwrap(), 1);
        },
        |b, _| {
            let region = b.expose(pattern(70_000, 1), Access::READ_WRITE);
            b.meet();
            let buffer = b.deregister(region).unwrap();
            b.expose(buffer, Access::READ_WRITE);
            fails(b.key(region), ErrorKind::InvalidInput);
        },
    );
}

fn await_movement(endpoint: &mut Endpoint) {
    while !endpoint.progress() {
        std::thread::yield_now();
    }
}

#[test]
fn no_write_lands_while_a_region_is_borrowed_or_after_it_is_deregistered() {
    const SIZE: usize = 2 * LONG;
    on_pairs(
        |a, b| {
            let key = a.hear_key();
            // Both patterns differ in every byte, so any late part of a write shows.
            let payloads = [vec![1u8; SIZE], vec![2u8; SIZE]];
            let failed = payloads.iter().cycle().find_map(|data| a.write(b, key, data).err());
            assert_eq!(failed.unwrap().kind(), ErrorKind::UnknownKey);
            a.meet();
        },
        |b, _| {
            let region = b.expose(vec![0u8; SIZE], Access::WRITE);
            let sample = |bytes: &[u8]| bytes.iter().step_by(16 << 10).copied().collect::<Vec<_>>();
            let mut changes = vec![sample(b.region(region).unwrap())];
            // Each borrow follows a step of a write, so many fall in the middle of one.
            while changes.len() < 30 {
                await_movement(b);
                let borrowed = b.region::<u8>(region).unwrap();
                let before = sample(borrowed);
                std::thread::sleep(BRIEFLY / 10);
                assert_eq!(sample(std::hint::black_box(borrowed)), before);
                changes.push(before);
                changes.dedup();
            }
            await_movement(b);
            let mut buffer = b.deregister(region).unwrap();
            buffer.as_mut_slice::<u8>().unwrap().fill(0);
            b.meet();
            assert!(buffer.as_bytes() == vec![0; SIZE]);
        },
    );
}

#[test]
fn keys_are_random_unless_chosen_and_have_a_stable_form() {
    on_lanes(2, |node| {
        let regions = [(); 32].map(|()| node.register(vec![0u8], Access::READ).unwrap());
        let keys = regions.map(|region| node.key(region).unwrap().to_bits());
        assert_eq!(keys.iter().fold(0, |varied, key| varied | key ^ keys[0]), u64::MAX);
        let firsts = node.rank.all_gather(&keys[0].to_le_bytes());
        assert_ne!(firsts[0], firsts[1]);

        let chosen = RemoteKey::from_bits(0x0102);
        assert_eq!(chosen.to_bytes(), [1, 2, 1, 0, 0, 0, 0, 0, 0]);
        fails(RemoteKey::from_bytes(&chosen.to_bytes()[1..]), ErrorKind::InvalidInput);
        let (index, mut got) = (node.index(), [9usize]);
        node.register_with_key(vec![index], Access::READ, chosen).unwrap();
        fails(node.register_with_key(vec![0u8], Access::READ, chosen), ErrorKind::Busy);
        let other = node.peers[1 - index];
        node.read(other, chosen, &mut got).unwrap();
        assert_eq!(got, [1 - index]);
    });
}

#[test]
fn a_flush_waits_for_every_earlier_access() {
    on_pairs(
        |a, b| {
            let key = a.hear_key();
            a.flush(b, BRIEFLY * 1000).unwrap();
            a.await_release();
            a.post_write(b, key, pattern(LONG, 1)).unwrap();
            a.post_read(b, (key, LONG), vec![0u8; 8]).unwrap();
            a.post_atomic(b, (key, LONG + 8), AtomicOp::Sum, vec![3u8]).unwrap();
            fails(a.flush(b, BRIEFLY), ErrorKind::TimedOut);
            a.post_flush(b, 9).unwrap();
            a.release();
            a.flush(b, None).unwrap();
            let queue = a.send_queue();
            let contexts: Vec<_> = std::iter::from_fn(|| a.pop(queue))
                .map(|done| done.ok().unwrap().context())
                .collect();
            assert_eq!(contexts, [0, 0, 0, 9]);
            a.release();
        },
        |b, _| {
            let region = b.expose(vec![0u8; LONG + 9], Access::READ_WRITE);
            b.release();
            b.stall();
            b.await_release();
            let bytes = b.region::<u8>(region).unwrap();
            check(&bytes[..LONG], 1);
            assert_eq!(bytes[LONG + 8], 3);
        },
    );
}

#[test]
fn a_fence_keeps_a_short_operation_behind_a_long_one() {
    on_pairs(
        |a, b| {
            let key = a.hear_key();
            let at = RmaOptions::new(key, 0).silent();
            a.post_write(b, at, pattern(LONG, 1)).unwrap();
            a.inject(b, SendOptions::tagged(TAG).fence(), &[0u8]).unwrap();
            a.meet();

            let last = RmaOptions::new(key, LONG - 1).fence();
            a.post_read(b, key, vec![0u8; LONG]).unwrap();
            a.post_write(b, at.fence(), pattern(LONG, 2)).unwrap();
            a.write(b, last, &[0u8]).unwrap();
            check(a.success().values().unwrap(), 1);
            a.meet();
        },
        |b, _| {
            let region = b.expose(vec![0u8; LONG], Access::READ_WRITE);
            b.recv(TAG, &mut [0u8]).unwrap();
            check(b.region(region).unwrap(), 1);
            b.meet();
            b.meet();
            let (last, rest) = b.region::<u8>(region).unwrap().split_last().unwrap();
            check(rest, 2);
            assert_eq!(*last, 0);
        },
    );
}

#[test]
fn a_region_that_is_unpinned_keeps_its_buffer() {
    on_pairs(
        |a, b| {
            let key = a.hear_key();
            a.write(b, key, &pattern(LONG, 1)).unwrap();
            a.meet();
        },
        |b, _| {
            let region = b.expose(vec![0u8; LONG], Access::WRITE);
            tagwire::internal::unpin(b, region);
            b.meet();
            check(b.deregister(region).unwrap().as_bytes(), 1);
        },
    );
}
