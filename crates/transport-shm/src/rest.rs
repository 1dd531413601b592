//! The timers of a quiet link.

use std::time::{Duration, Instant};

use crate::segment::Outbox;

/// How long the data area stays resident after its last use.
const LINGER: Duration = Duration::from_secs(1);
const FIRST_NAP: Duration = Duration::from_millis(1);
const LONGEST_NAP: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Rest {
    parked_at: Option<Instant>,
    trim_at: Option<Instant>,
}

impl Rest {
    pub(crate) fn parked(&mut self, now: Instant) {
        self.parked_at = Some(now);
    }

    /// How long to sleep while the peer has not acknowledged the parking. Only a frame sent at the
    /// very moment of parking can go unannounced, so the naps double.
    pub(crate) fn nap(&self, now: Instant) -> Duration {
        let waited = self.parked_at.map_or(LONGEST_NAP, |then| now - then);
        waited.clamp(FIRST_NAP, LONGEST_NAP)
    }

    /// Trims `outbox` if that is due, and says how soon to call again.
    pub(crate) fn trim(&mut self, outbox: &mut Outbox, now: Instant) -> Option<Duration> {
        if outbox.take_used_data() {
            self.trim_at = Some(now + LINGER);
        } else if self.trim_at? <= now {
            self.trim_at = (!outbox.trim()).then(|| now + LINGER);
        }
        Some(self.trim_at? - now)
    }
}
