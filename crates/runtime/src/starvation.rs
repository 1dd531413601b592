//! The clock for a peer that waits for room which others take up without using it.

use std::time::{Duration, Instant};

use crate::Runtime;

/// A silent peer's credit lapses after one or two of these, and a lockout ends after ten.
const INTERVAL: Duration = Duration::from_millis(100);

impl Runtime {
    /// When [`Runtime::relieve_starvation`] is next due, if a peer is waiting for it.
    pub(crate) fn starvation_deadline(&mut self) -> Option<Instant> {
        let is_needed = self.engine.awaits_recalls() || self.engine.has_lockout();
        let next = || self.starvation_due.unwrap_or_else(|| Instant::now() + INTERVAL);
        self.starvation_due = is_needed.then(next);
        self.starvation_due
    }

    pub(crate) fn relieve_starvation(&mut self) {
        if self.starvation_deadline().is_none_or(|due| due > Instant::now()) {
            return;
        }
        self.starvation_due = None;
        self.engine.expire_recalls();
        let dropped = self.engine.relieve_lockouts();
        if dropped > 0 {
            tracing::warn!(
                dropped,
                "messages of removed peers kept other peers from sending, and were dropped; \
                 receive them or call `discard_from` before `remove`"
            );
        }
    }
}
