//! The layer of raw pointers.

use std::ptr::{null, null_mut, slice_from_raw_parts, slice_from_raw_parts_mut};

use tagwire::raw::{Destination, Mode, Operation};
use tagwire::{Access, AtomicOp, OpKind, RmaOptions, Scalar};
use tagwire_conformance::on_pairs;
use tagwire_testkit::{check, pattern};

use crate::{LENGTHS, LONG, TAG};

#[test]
fn pointers_are_sent_and_received_in_every_mode() {
    let cases = || {
        let all = LENGTHS.into_iter().flat_map(|len| [(len, Mode::Gather), (len, Mode::Now)]);
        all.chain([(tagwire::INJECT_SIZE, Mode::Inject)])
    };
    on_pairs(
        |a, b| {
            for (len, mode) in cases() {
                let data = pattern(len, 1);
                // SAFETY: `data` lives until the completion.
                unsafe { a.send_raw(b, TAG, &raw const data[..], mode) }.unwrap();
                assert_eq!(a.success().len(), len);
            }
            // SAFETY: an empty slice may have any address.
            unsafe { a.send_raw(b, TAG, slice_from_raw_parts(null(), 0), Mode::Now) }.unwrap();
            assert_eq!(a.success().len(), 0);
        },
        |b, _| {
            for (len, _) in cases() {
                let mut buffer = vec![0u8; len];
                // SAFETY: `buffer` is left alone until the completion.
                unsafe { b.recv_raw(TAG, &raw mut buffer[..]) }.unwrap();
                assert_eq!(b.success().len(), len);
                check(&buffer, 1);
            }
            // SAFETY: an empty slice may have any address.
            unsafe { b.recv_raw(TAG, slice_from_raw_parts_mut(null_mut(), 0)) }.unwrap();
            assert_eq!(b.success().len(), 0);
        },
    );
}

#[test]
fn pointers_serve_vectored_multi_and_discarding_receives() {
    on_pairs(
        |a, b| {
            let data = pattern(100, 1);
            let parts = [&raw const data[..30], &raw const data[30..]];
            for _ in 0..3 {
                // SAFETY: `data` lives until the completion.
                unsafe { a.post_raw(b, Operation::Send(TAG.into(), &parts), Mode::Now) }.unwrap();
                assert_eq!(a.success().len(), 100);
            }
        },
        |b, _| {
            let (mut front, mut back, mut many) = ([0u8; 60], [0u8; 40], [0u8; 110]);
            let parts = [&raw mut front[..], &raw mut back[..]];
            let multi = Destination::Multi { memory: &raw mut many[..], min_free: 20 };
            for destination in [Destination::Vectored(&parts), Destination::Discard, multi] {
                // SAFETY: the arrays are left alone until the completions.
                unsafe { b.recv_raw_into(TAG, destination) }.unwrap();
            }
            for kind in [OpKind::Recv, OpKind::Recv, OpKind::RecvPart, OpKind::Release] {
                let done = b.success();
                assert_eq!((done.kind(), done.len()), (kind, 100));
            }
            check(&[&front[..], &back].concat(), 1);
            check(&many[..100], 1);
        },
    );
}

#[test]
fn memory_registered_by_pointer_takes_vectored_accesses() {
    on_pairs(
        |a, b| {
            let at = RmaOptions::from(a.hear_key()).fence();
            let (data, one) = (pattern(LONG, 1), [1u8]);
            let (mut front, mut back, mut old) = (vec![0u8; 70_000], vec![0; LONG - 70_000], [0]);
            let written = [&raw const data[..5], &raw const data[5..]];
            let (read, fetched) = ([&raw mut front[..], &raw mut back[..]], [&raw mut old[..]]);
            let operations = [
                Operation::Write(at, &written),
                Operation::Read(at, &read),
                Operation::Atomic {
                    at,
                    op: AtomicOp::BitXor,
                    scalar: Scalar::U8,
                    operands: &[&raw const one[..]],
                    comparands: &[],
                    old: Some(&fetched),
                },
            ];
            for operation in operations {
                // SAFETY: the buffers are left alone until the completions.
                unsafe { a.post_raw(b, operation, Mode::Gather) }.unwrap();
            }
            let kinds = operations.map(|_| a.success().kind());
            assert_eq!(kinds, [OpKind::Write, OpKind::Read, OpKind::FetchAtomic]);
            check(&[front, back].concat(), 1);
            assert_eq!(old[0], data[0]);
            a.meet();
        },
        |b, _| {
            let mut memory = vec![0u8; LONG];
            // SAFETY: `memory` is left alone until it is deregistered.
            let region = unsafe { b.register_raw(&raw mut memory[..], Access::READ_WRITE, None) };
            let key = b.key(region.clone().unwrap()).unwrap();
            b.tell(&key.to_bytes());
            b.meet();
            b.deregister(region.unwrap()).unwrap();
            memory[0] ^= 1;
            check(&memory, 1);
        },
    );
}
