//! Copying past the caches, for a reader whose core shares none with ours.

use tagwire_transport::{SpanMut, View};

/// Like [`SpanMut::fill_from`], but with non-temporal stores, which later stores do not overtake.
#[cfg(target_arch = "x86_64")]
pub(crate) fn fill(to: SpanMut, from: View<'_>) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
    const LINE: usize = 64;

    let head = to.as_mut_ptr().addr().wrapping_neg() % LINE;
    to.take(head).fill_from(from);
    let (to, from) = (to.take(from.len()).skip(head), from.skip(head));
    let lines = to.len() / LINE;
    to.skip(lines * LINE).fill_from(from.skip(lines * LINE));
    let (to, from) = (to.as_mut_ptr().cast::<__m128i>(), from.as_ptr().cast::<__m128i>());
    // SAFETY: both ranges hold `lines` whole lines, `to` is aligned to one, every x86-64 processor
    // has SSE2, and the fence precedes any other access to the stored bytes.
    unsafe {
        for line in 0..lines {
            let parts = [0, 1, 2, 3].map(|part| _mm_loadu_si128(from.add(4 * line + part)));
            for (part, value) in parts.into_iter().enumerate() {
                _mm_stream_si128(to.add(4 * line + part), value);
            }
        }
        _mm_sfence();
    }
}

/// Other processors get a plain copy.
#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn fill(to: SpanMut, from: View<'_>) {
    to.fill_from(from);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_alignment_and_length_is_copied_exactly() {
        let _watchdog = tagwire_testkit::watchdog();
        let source = tagwire_testkit::pattern(200, 1);
        for (start, len) in (0..64).flat_map(|start| (0..200).map(move |len| (start, len))) {
            let (mut found, mut expected) = ([0; 300], [0; 300]);
            expected[start..start + len].copy_from_slice(&source[..len]);
            // SAFETY: the span is `found`, which nothing else uses during the call.
            let to = unsafe { SpanMut::from_raw(found.as_mut_ptr(), found.len()) };
            fill(to.skip(start), source[..len].into());
            assert_eq!(found, expected);
        }
    }
}
