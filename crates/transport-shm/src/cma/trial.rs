//! Whether cross-memory attach pays on a link.
//!
//! Between far cores it beats frames if each half of the buffers is in the cache of the core that
//! copies it, and is several times slower if not. That depends on the application, so both ends
//! time their copies, and the sender stops offering for ever longer pauses while they are slow.

use std::ops::RangeInclusive;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// Below this the system calls cost too much; above it the halves outgrow the caches.
pub(super) const PROMISING: RangeInclusive<usize> = 256 << 10..=4 << 20;
/// Two cores that each copy more slowly than this lose to frames.
const BYTES_PER_NANOSECOND: u128 = 7;
/// A copy at under half that speed counts as this many slow ones.
const VERY_SLOW: u64 = 4;
/// A message pays for one slow copy. This debt covers the six or so uses that warm four buffers.
const MAX_DEBT: u64 = 128;
const FIRST_PAUSE: u32 = 512;
const LONGEST_PAUSE: u32 = 32_768;

/// Runs a copy of `len` bytes, and counts it in `slow_copies` if it was slow.
pub(super) fn timed<T>(slow_copies: &AtomicU64, len: usize, copy: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let outcome = copy();
    match start.elapsed().as_nanos() * BYTES_PER_NANOSECOND / len.max(1) as u128 {
        0 => {}
        1 => _ = slow_copies.fetch_add(1, Relaxed),
        _ => _ = slow_copies.fetch_add(VERY_SLOW, Relaxed),
    }
    outcome
}

#[derive(Debug, Default)]
pub(super) struct Trial {
    slow_copies: u64,
    debt: u64,
    /// The length of the last pause, and what is left of it, in messages.
    pause: u32,
    left: u32,
}

impl Trial {
    /// Whether to offer the next message, given the count of slow copies so far.
    pub(super) fn admits(&mut self, slow_copies: u64) -> bool {
        let new = slow_copies.wrapping_sub(std::mem::replace(&mut self.slow_copies, slow_copies));
        if self.left > 0 {
            self.left -= 1;
            return false;
        }
        self.debt = (self.debt + new.min(2 * MAX_DEBT)).saturating_sub(1);
        if self.debt > MAX_DEBT {
            self.pause = (self.pause * 4).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            (self.left, self.debt) = (self.pause, 0);
        } else if self.debt == 0 {
            self.pause -= self.pause / 64;
        }
        self.left == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_copies_end_the_offers_and_fast_ones_bring_them_back() {
        let _watchdog = tagwire_testkit::watchdog();
        let (mut trial, mut slow_copies) = (Trial::default(), 0);
        let mut offered = |messages: u32, slow_each: u64| {
            let mut one = || {
                let admitted = trial.admits(slow_copies);
                slow_copies += if admitted { slow_each } else { 0 };
                u32::from(admitted)
            };
            (0..messages).map(|_| one()).sum::<u32>()
        };
        let cold_start = offered(8, 2 * VERY_SLOW) + offered(24, 2);
        assert_eq!(cold_start + offered(1000, 0), 1032, "a cold start is forgiven");
        assert!(offered(100_000, 2 * VERY_SLOW) < 150);
        offered(LONGEST_PAUSE, 0);
        assert_eq!(offered(1000, 0), 1000);
    }
}
