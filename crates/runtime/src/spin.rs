//! How long to poll before sleeping.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// About two wake-ups' worth, so that a peer that slept can still answer within it.
const FULL: Duration = Duration::from_micros(80);
const LEAST: Duration = Duration::from_micros(5);
const MAX_SLEEPS_BETWEEN_TRIALS: u32 = 128;
/// Whoever keeps an offered core for longer is computing, and a sleeper would have pre-empted it.
const LONGEST_ABSENCE: Duration = Duration::from_micros(250);
/// So at most one part in this many of a thread's time goes on such offers.
const REST_PER_ABSENCE: u32 = 32;

/// Polling pays only while the peer has a core of its own. The budget halves whenever it was
/// spent in vain, down to nothing, and is then tried in full less and less often.
#[derive(Debug)]
pub(crate) struct SpinBudget {
    budget: Duration,
    sleeps_between_trials: u32,
    sleeps_until_trial: u32,
    /// Every peer is far. No answer comes within a spin then, and a stream waits in the kernel's
    /// buffers at no loss, so a spin would only take a core from others.
    pub(crate) is_needless: bool,
}

impl Default for SpinBudget {
    fn default() -> Self {
        Self { budget: FULL, sleeps_between_trials: 2, sleeps_until_trial: 2, is_needless: false }
    }
}

impl SpinBudget {
    pub(crate) fn get(&self) -> Duration {
        match self.sleeps_until_trial {
            _ if self.is_needless => Duration::ZERO,
            0 => FULL,
            _ => self.budget,
        }
    }

    #[inline]
    pub(crate) fn is_spent(&self) -> bool {
        self.budget.is_zero() || self.is_needless
    }

    #[inline]
    pub(crate) fn paid_off(&mut self) {
        *self = Self { is_needless: self.is_needless, ..Self::default() };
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

/// Lets another thread on this core run, since it may be the awaited peer.
///
/// The kernel tends to wake a thread on its waker's core, so two that sleep for each other stay on
/// one. If they yield instead, they trade it cheaply, and are parted as both are ready to run.
#[cold]
pub(crate) fn offer_core() {
    thread_local! {
        static NEXT_OFFER: Cell<Option<Instant>> = const { Cell::new(None) };
    }
    let left = Instant::now();
    if NEXT_OFFER.get().is_none_or(|next| next <= left) {
        std::thread::yield_now();
        NEXT_OFFER.set(rest_after(left.elapsed()).map(|rest| left + rest));
    }
}

fn rest_after(absence: Duration) -> Option<Duration> {
    // The cap is for a process that was stopped meanwhile.
    (absence > LONGEST_ABSENCE).then(|| (absence * REST_PER_ABSENCE).min(Duration::from_secs(1)))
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

        spin.is_needless = true;
        spin.paid_off();
        assert!(spin.is_spent() && spin.get().is_zero(), "unless every peer is far");
    }

    #[test]
    fn only_a_long_absence_stops_the_offers_and_never_for_long() {
        let _watchdog = tagwire_testkit::watchdog();
        assert_eq!(rest_after(FULL), None);
        assert!(rest_after(Duration::from_millis(3)) > Some(Duration::from_millis(60)));
        assert_eq!(rest_after(Duration::from_secs(3600)), Some(Duration::from_secs(1)));
    }
}
