//! Tells a vanished host from a peer that only computes.
//!
//! Keepalive covers an idle link, but pauses while the kernel holds data for the peer. Then the
//! host counts as gone if it has long been silent and has left something unanswered. A live host
//! whose window is full answers every probe.

use std::time::{Duration, Instant};

use crate::socket::Pulse;

/// The time between checks.
pub(crate) fn interval(peer_timeout: Duration) -> Duration {
    peer_timeout / 10
}

/// Since when a host has owed an answer.
#[derive(Debug, Default)]
pub(crate) struct Suspicion(Option<Instant>);

impl Suspicion {
    /// Takes one check's result, and says whether the host is gone.
    pub(crate) fn confirms(&mut self, pulse: Pulse, now: Instant, peer_timeout: Duration) -> bool {
        let unbroken = self.0.filter(|since| now - *since <= pulse.silence);
        self.0 = pulse.owes_answer.then(|| unbroken.unwrap_or(now));
        // The next check must still come within the timeout.
        let interval = interval(peer_timeout);
        self.0.is_some_and(|since| now - since >= interval)
            && pulse.silence >= peer_timeout - 2 * interval
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The index of the check that gives up, of checks 3 s apart with these pulses.
    fn verdict(pulses: impl IntoIterator<Item = (u64, bool)>) -> Option<usize> {
        let (mut now, mut suspicion) = (Instant::now(), Suspicion::default());
        pulses.into_iter().position(|(silence, owes_answer)| {
            now += Duration::from_secs(3);
            let pulse = Pulse { silence: Duration::from_secs(silence), owes_answer };
            suspicion.confirms(pulse, now, Duration::from_secs(30))
        })
    }

    #[test]
    fn only_long_silence_with_an_answer_overdue_is_death() {
        let _watchdog = tagwire_testkit::watchdog();
        assert_eq!(verdict((0..20).map(|check| (3 * check, true))), Some(8));
        assert_eq!(verdict((0..40).map(|check| (3 * check, false))), None, "probes far apart");
        assert_eq!(verdict([(100, false), (103, true), (2, false)]), None, "a probe in flight");
        assert_eq!(verdict([(1, true); 40]), None, "steady traffic");
    }
}
