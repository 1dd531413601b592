//! Test data, and memory to lend.

use std::sync::LazyLock;

use crate::{Span, SpanMut};

/// The longest body or pull that the suite tries.
pub(super) const LONGEST: usize = 4 << 20;
const STARTS: usize = 65_521;

/// Bytes that both processes can name by `seed`. A shorter payload is a prefix of a longer one.
pub(super) fn payload(seed: u64, len: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u64>> =
        LazyLock::new(|| (0..(LONGEST + STARTS) as u64 / 8 + 1).map(mix).collect());
    &zerocopy::IntoBytes::as_bytes(&NOISE[..])[mix(seed) as usize % STARTS..][..len]
}

/// The SplitMix64 step.
pub(super) fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

/// A writable copy of `bytes`. It is never freed, so that even a faulty transport cannot write
/// to anything else; each case has a short-lived process of its own.
pub(super) fn lend(bytes: &[u8]) -> SpanMut {
    let memory = bytes.to_vec().leak();
    // SAFETY: the bytes are initialised and never freed, and the span is the only way to them.
    // That no two threads use it at once is the transport's duty, as the suite's documentation says.
    unsafe { SpanMut::from_raw(memory.as_mut_ptr(), memory.len()) }
}

/// Overwrites all of `memory`.
pub(super) fn scribble(memory: SpanMut, byte: u8) {
    memory.fill_from(vec![byte; memory.len()][..].into());
}

/// Whether every byte of `memory` is `byte`.
pub(super) fn holds_only(memory: Span, byte: u8) -> bool {
    memory.to_vec() == vec![byte; memory.len()]
}
