//! The progress thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Driven, Shared};
use crate::spin::SpinBudget;

/// The longest that peers go unserved after a caller has stopped making progress.
const NAP: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };

/// What the thread does while it does not hold the lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Posture {
    /// It will take the lock again unprompted.
    Running,
    /// It leaves progress to callers for a while. Nothing is armed, so peers ring no bell.
    Napping,
    /// It waits for the armed descriptor.
    Asleep,
}

impl<T: Driven> Shared<T> {
    fn rest(&self, posture: Posture) {
        let mut watched = [&*self.bell.0, &self.poller].map(|fd| PollFd::new(fd, PollFlags::IN));
        // An interrupted wait is only an early one.
        let _ = match posture {
            Posture::Running => return,
            Posture::Napping => poll(&mut watched[..1], Some(&NAP)),
            Posture::Asleep => poll(&mut watched, None),
        };
        if !watched[0].revents().is_empty() {
            self.bell.drain();
        }
    }

    pub(super) fn run(&self) {
        if catch_unwind(AssertUnwindSafe(|| self.drive())).is_err() {
            let mut inner = self.lock();
            inner.value.halt();
            self.unlock(inner, false);
        }
    }

    fn drive(&self) {
        let mut budget = SpinBudget::default();
        // Polling is worth it only just after traffic. The flag: it has found nothing since.
        let mut traffic: Option<(Instant, bool)> = None;
        loop {
            self.give_way();
            let mut inner = self.lock();
            if inner.thread.is_none() {
                return;
            }
            if inner.posture == Posture::Asleep {
                inner.value.runtime().look_soon();
            }
            let posture = if inner.turn() {
                if let Some((_, true)) = traffic.replace((Instant::now(), false)) {
                    budget.paid_off();
                }
                Posture::Running
            } else if std::mem::take(&mut inner.attended) {
                traffic = None;
                Posture::Napping
            } else if let Some((at, polled)) = &mut traffic
                && at.elapsed() < budget.get()
            {
                *polled = true;
                Posture::Running
            } else {
                if traffic.take().is_some() {
                    budget.was_in_vain();
                }
                match inner.arm() {
                    Ok(true) => Posture::Asleep,
                    Ok(false) => Posture::Running,
                    // Without a timer, naps keep the deadlines.
                    Err(_) => Posture::Napping,
                }
            };
            inner.posture = posture;
            self.unlock(inner, false);
            self.rest(posture);
        }
    }
}
