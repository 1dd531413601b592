//! The progress thread.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::event::{PollFd, PollFlags, poll};

use super::background::{NAP, Posture};
use super::{Driven, Shared};

impl<T: Driven> Shared<T> {
    pub(super) fn run(&self) {
        if catch_unwind(AssertUnwindSafe(|| self.run_until_stopped())).is_err() {
            let mut inner = self.lock();
            inner.value.halt();
            self.unlock(inner, false);
        }
    }

    fn run_until_stopped(&self) {
        loop {
            self.give_way();
            let mut inner = self.lock();
            if inner.is_stopped {
                return;
            }
            if inner.background.posture == Posture::Asleep {
                inner.value.runtime().look_after_frames();
            }
            let posture = inner.round();
            self.unlock(inner, false);
            self.rest(posture);
        }
    }

    fn rest(&self, posture: Posture) {
        let mut watched = [&*self.bell.0, &self.poller].map(|fd| PollFd::new(fd, PollFlags::IN));
        // An interrupted wait is only an early one.
        let _ = match posture {
            Posture::Running => return,
            Posture::Napping => poll(&mut watched[..1], NAP.try_into().ok().as_ref()),
            Posture::Asleep => poll(&mut watched, None),
        };
        if !watched[0].revents().is_empty() {
            self.bell.drain();
        }
    }
}
