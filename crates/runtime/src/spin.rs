//! How long to poll before sleeping.

use std::time::Duration;

/// About two wake-ups' worth, so that a peer that slept can still answer within it.
const FULL: Duration = Duration::from_micros(80);
const LEAST: Duration = Duration::from_micros(5);
const MAX_SLEEPS_BETWEEN_TRIALS: u32 = 128;

/// Polling pays only while the peer has a core of its own. The budget halves whenever it was
/// spent in vain, down to nothing, and is then tried in full less and less often.
#[derive(Debug)]
pub(crate) struct SpinBudget {
    budget: Duration,
    sleeps_between_trials: u32,
    sleeps_until_trial: u32,
}

impl Default for SpinBudget {
    fn default() -> Self {
        Self { budget: FULL, sleeps_between_trials: 2, sleeps_until_trial: 2 }
    }
}

impl SpinBudget {
    pub(crate) fn get(&self) -> Duration {
        if self.sleeps_until_trial == 0 { FULL } else { self.budget }
    }

    #[inline]
    pub(crate) fn is_spent(&self) -> bool {
        self.budget.is_zero()
    }

    #[inline]
    pub(crate) fn paid_off(&mut self) {
        *self = Self::default();
    }

    pub(crate) fn was_in_vain(&mut self) {
        if !self.budget.is_zero() {
            self.budget = Some(self.budget / 2).filter(|&half| half >= LEAST).unwrap_or_default();
        } else if self.sleeps_until_trial > 0 {
            self.sleeps_until_trial -= 1;
        } else {
            self.sleeps_between_trials =
                (2 * self.sleeps_between_trials).min(MAX_SLEEPS_BETWEEN_TRIALS);
            self.sleeps_until_trial = self.sleeps_between_trials;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn futile_spinning_dwindles_and_one_success_restores_it() {
        let _watchdog = tagwire_testkit::watchdog();
        let mut spin = SpinBudget::default();
        let mut spent = Duration::ZERO;
        for _ in 0..10_000 {
            spent += spin.get();
            spin.was_in_vain();
        }
        assert!(spent > FULL * 50, "it keeps trying now and then");
        assert!(spent < FULL * 100, "but seldom");
        spin.paid_off();
        assert_eq!(spin.get(), FULL);
    }
}
