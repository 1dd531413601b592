//! Whether to wait a moment for a slot. Queueing a tiny frame costs its sender several times what
//! sending it does, so behind a receiver that is working through the ring it is quicker to wait.

use std::time::{Duration, Instant};

/// A receiver frees a quarter of the ring at a time, which takes it about half of this.
const WAIT: Duration = Duration::from_micros(3);
const MAX_SKIPS: u8 = 64;

/// After a wait in vain, lets ever more full rings pass before it waits again.
#[derive(Debug, Default)]
pub(crate) struct FullRingWait {
    skips: u8,
    skips_left: u8,
    /// The ring has been full since the last call.
    is_stuck: bool,
}

impl FullRingWait {
    /// The ring is full. Returns whether it `has_room` soon.
    #[cold]
    pub(crate) fn wait(&mut self, mut has_room: impl FnMut() -> bool) -> bool {
        if std::mem::replace(&mut self.is_stuck, true) {
            return false;
        }
        if self.skips_left > 0 {
            self.skips_left -= 1;
            return false;
        }
        let start = Instant::now();
        while start.elapsed() < WAIT {
            if has_room() {
                self.skips = 0;
                return true;
            }
        }
        (self.skips_left, self.skips) = (self.skips, MAX_SKIPS.min(2 * self.skips + 1));
        false
    }

    /// A frame found room.
    #[inline]
    pub(crate) fn got_through(&mut self) {
        self.is_stuck = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receiver_that_frees_nothing_is_seldom_waited_for() {
        let _watchdog = tagwire_testkit::watchdog();
        let (mut full_ring, mut waits) = (FullRingWait::default(), 0);
        for _ in 0..1000 {
            let mut waited = false;
            for _retry in 0..10 {
                assert!(!full_ring.wait(|| {
                    waited = true;
                    false
                }));
            }
            waits += usize::from(waited);
            full_ring.got_through();
        }
        assert!((1..30).contains(&waits), "{waits}");
    }
}
