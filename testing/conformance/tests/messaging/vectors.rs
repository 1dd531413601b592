//! One message made of, or landing in, several parts.

use std::io::{IoSlice, IoSliceMut};

use tagwire::{ErrorKind, Untagged};
use tagwire_conformance::on_pairs;
use tagwire_testkit::{check, pattern};

use crate::{LONG, TAG, fails};

/// The lengths of the parts. A receiver uses them in reverse, so the borders differ.
fn shapes() -> [Vec<usize>; 7] {
    [
        vec![],
        vec![0, 0],
        vec![0, 1, 0, 20, 3, 0],
        vec![7; 1500],
        vec![3000, 0, 5, 40_000],
        vec![16, LONG],
        vec![LONG / 2, 0, 1, LONG, 100],
    ]
}

fn split(shape: &[usize], seed: u64) -> Vec<Vec<u8>> {
    let whole = pattern(shape.iter().sum(), seed);
    let mut rest = &whole[..];
    shape.iter().map(|&len| rest.split_off(..len).unwrap().to_vec()).collect()
}

fn blank(shape: &[usize]) -> Vec<Vec<u8>> {
    shape.iter().rev().map(|&len| vec![0; len]).collect()
}

fn sources(parts: &[Vec<u8>]) -> Vec<IoSlice<'_>> {
    parts.iter().map(|part| IoSlice::new(part)).collect()
}

fn targets(parts: &mut [Vec<u8>]) -> Vec<IoSliceMut<'_>> {
    parts.iter_mut().map(|part| IoSliceMut::new(part)).collect()
}

#[test]
fn vectors_of_every_shape_travel_in_every_style() {
    on_pairs(
        |a, b| {
            for shape in shapes() {
                a.send_vectored(b, TAG, &sources(&split(&shape, 1))).unwrap();

                a.post_send_vectored(b, Untagged, split(&shape, 2)).unwrap();
                assert!(a.success().buffers().iter().map(|it| it.len()).eq(shape.clone()));

                let parts = split(&shape, 3);
                let parts = sources(&parts);
                a.scope(|scope| scope.send_vectored(b, TAG, &parts).map(drop)).unwrap();
            }
        },
        |b, _| {
            for shape in shapes() {
                let (len, mut parts) = (shape.iter().sum(), blank(&shape));
                assert_eq!(b.recv_vectored(TAG, &mut targets(&mut parts)).unwrap().len, len);
                check(&parts.concat(), 1);

                b.post_recv_vectored(Untagged, blank(&shape)).unwrap();
                let done = b.success();
                let filled: Vec<_> = done.buffers().iter().map(|it| it.as_bytes()).collect();
                assert!(done.len() == len && filled.concat() == pattern(len, 2));

                let mut slices = targets(&mut parts);
                b.scope(|scope| scope.recv_vectored(TAG, &mut slices).map(drop)).unwrap();
                check(&parts.concat(), 3);
            }
        },
    );
}

#[test]
fn vectors_match_plain_buffers_and_are_truncated_like_them() {
    on_pairs(
        |a, b| {
            for shape in shapes() {
                a.send_vectored(b, TAG, &sources(&split(&shape, 1))).unwrap();
                a.send(b, TAG, &pattern(shape.iter().sum::<usize>() + 1, 2)).unwrap();
            }
        },
        |b, _| {
            for shape in shapes() {
                let (len, mut parts) = (shape.iter().sum(), blank(&shape));
                b.expect(TAG, len, 1);
                let outcome = b.recv_vectored(TAG, &mut targets(&mut parts));
                assert_eq!(fails(outcome, ErrorKind::Truncated).message_len(), Some(len + 1));
                check(&parts.concat(), 2);
            }
        },
    );
}

#[test]
fn a_large_vector_is_not_copied_together() {
    // Large beside the ring and a sanitizer's own memory.
    const PART: usize = 16 << 20;
    on_pairs(
        |a, b| {
            let whole = pattern(3 * PART, 1);
            let parts: Vec<_> = whole.chunks(PART).map(IoSlice::new).collect();
            let before = peak_resident_bytes();
            a.send_vectored(b, TAG, &parts).unwrap();
            let growth = peak_resident_bytes().saturating_sub(before);
            assert!(growth < 2 * PART, "sending took {growth} more bytes");
        },
        |b, _| _ = b.expect(TAG, 3 * PART, 1),
    );
}

fn peak_resident_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<usize>().unwrap() << 10
}
