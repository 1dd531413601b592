//! Progress in the background: what the thread, or the event loop in its place, does next.

use std::time::{Duration, Instant};

use super::{Driven, Inner};
use crate::spin::SpinBudget;

/// The longest that peers go unserved after a caller has stopped making progress.
pub(super) const NAP: Duration = Duration::from_millis(1);

/// What the background does while it does not hold the lock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Posture {
    /// It will take the lock again unprompted.
    #[default]
    Running,
    /// It leaves progress to callers for a while. Nothing is armed, so peers ring no bell.
    Napping,
    /// It waits for the armed descriptor.
    Asleep,
}

#[derive(Debug, Default)]
pub(super) struct Background {
    pub(super) posture: Posture,
    budget: SpinBudget,
    /// Polling is worth it only just after traffic. The flag: it has found nothing since.
    traffic: Option<(Instant, bool)>,
}

impl<T: Driven> Inner<T> {
    /// Makes progress once, and takes the next posture.
    pub(super) fn round(&mut self) -> Posture {
        let moved = self.value.runtime().progress();
        self.value.collect(moved);
        self.value.expire();
        let Background { budget, traffic, .. } = &mut self.background;
        self.background.posture = if moved {
            if let Some((_, true)) = traffic.replace((Instant::now(), false)) {
                budget.paid_off();
            }
            Posture::Running
        } else if std::mem::take(&mut self.attended) {
            *traffic = None;
            Posture::Napping
        } else if let Some((at, polled)) = traffic
            && at.elapsed() < budget.get()
        {
            *polled = true;
            Posture::Running
        } else {
            if traffic.take().is_some() {
                budget.was_in_vain();
            }
            let armed = self.arm();
            let is_needless = self.value.runtime().spin.is_needless;
            self.background.budget.is_needless = is_needless;
            self.callers_spin.is_needless = is_needless;
            match armed {
                Ok(true) => Posture::Asleep,
                Ok(false) => Posture::Running,
                // Without a timer, naps keep the deadlines.
                Err(_) => Posture::Napping,
            }
        };
        self.background.posture
    }
}
