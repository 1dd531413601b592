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
/// A slow copy costs about as much as this many fast messages gain.
const SLOW_COPY_DEBT: u64 = 4;
/// Enough for the first, cold use of a few buffers.
const MAX_DEBT: u64 = 40;
const FIRST_PAUSE: u32 = 512;
const LONGEST_PAUSE: u32 = 32_768;

/// Runs a copy of `len` bytes, and counts it in `slow_copies` if it was slow.
pub(super) fn timed<T>(slow_copies: &AtomicU64, len: usize, copy: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let outcome = copy();
    if start.elapsed().as_nanos() * BYTES_PER_NANOSECOND > len as u128 {
        slow_copies.fetch_add(1, Relaxed);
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
        self.debt = (self.debt + new.min(MAX_DEBT) * SLOW_COPY_DEBT).saturating_sub(1);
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
        assert_eq!(offered(4, 2) + offered(1000, 0), 1004, "a cold start is forgiven");
        assert!(offered(100_000, 2) < 50);
        offered(LONGEST_PAUSE, 0);
        assert_eq!(offered(1000, 0), 1000);
    }
}
