//! Whether the two ends' cores share a cache. Threads and virtual processors move, so the sender
//! keeps measuring: it times a load of a word that the receiver has written since the last one.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::layout::Probe;

/// A miss takes under 40 ns within a cache, and mostly over 90 ns between two.
const FAR_MISS: Duration = Duration::from_nanos(65);
/// How many short frames pass between two looks at the word.
const PERIOD: usize = 1024;
/// A long body counts as this many.
pub(crate) const LONG: usize = 16;
/// A slow miss counts twice, because a wrong "near" costs more than a wrong "far". So it takes two
/// samples to turn far, and four to turn back.
const VOTES: u8 = 7;

#[derive(Debug, Default)]
pub(crate) struct Distance {
    /// From 0, surely near, to [`VOTES`], surely far.
    votes: u8,
    until_sample: usize,
    last_seen: u64,
}

impl Distance {
    /// The verdict, before moving the equal of `frames` short frames.
    #[inline(always)]
    pub(crate) fn is_far(&mut self, probe: &Probe, frames: usize) -> bool {
        match self.until_sample.checked_sub(frames) {
            Some(left) => self.until_sample = left,
            None => self.sample(probe),
        }
        self.was_far()
    }

    #[inline]
    pub(crate) fn was_far(&self) -> bool {
        self.votes > VOTES / 2
    }

    #[cold]
    fn sample(&mut self, probe: &Probe) {
        self.until_sample = PERIOD;
        let start = Instant::now();
        // The second load hits, and so gives the cost of the clock.
        let [(seen, first), (_, second)] = [(); 2].map(|()| time_load(probe, start));
        let miss = first.saturating_sub(second);
        if std::mem::replace(&mut self.last_seen, seen) != seen {
            self.vote(miss);
        }
    }

    fn vote(&mut self, miss: Duration) {
        let far = miss >= FAR_MISS;
        self.votes = if far { VOTES.min(self.votes + 2) } else { self.votes.saturating_sub(1) };
    }
}

/// The address depends on the clock's reading, or the processor would begin the load before it.
#[inline(always)]
fn time_load(probe: &Probe, start: Instant) -> (u64, Duration) {
    let before = start.elapsed();
    let zero = std::hint::black_box(before.subsec_nanos()) >> 31;
    let seen = probe.0[zero as usize].load(Relaxed);
    (seen, start.elapsed().saturating_sub(before))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verdict_follows_a_move_and_ignores_an_outlier() {
        let _watchdog = tagwire_testkit::watchdog();
        let mut distance = Distance::default();
        let mut after = |misses: &[u64]| {
            misses.iter().for_each(|&nanos| distance.vote(Duration::from_nanos(nanos)));
            distance.was_far()
        };
        assert!(!after(&[30, 50_000, 30, 30, 900]));
        assert!(after(&[30, 30, 150, 150]));
        assert!(after(&[150, 150, 10, 10, 10]));
        assert!(!after(&[30]));
    }
}
