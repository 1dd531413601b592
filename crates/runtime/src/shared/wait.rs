//! How threads and tasks wait: they make progress briefly, then leave it to the progress thread.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;
use std::time::{Duration, Instant};

use tagwire_engine::Error;

use super::{Driven, Posture, Shared};
use crate::spin::SpinBudget;
use crate::{WaitMode, check_origin};

/// How long one wait has been spinning: making progress by itself.
#[doc(alias = "spin")]
#[derive(Debug, Default)]
pub struct Patience {
    /// `None` for a task. Traffic does not prolong its polling, as thousands may be waiting.
    mode: Option<WaitMode>,
    idle_since: Option<Instant>,
    spent: bool,
}

impl Patience {
    fn lasts(&mut self, moved: bool, budget: &SpinBudget) -> bool {
        if self.spent || self.mode == Some(WaitMode::Poll) {
            return !self.spent;
        }
        if moved && self.mode.is_some() {
            self.idle_since = self.idle_since.map(|_| Instant::now());
            return true;
        }
        let now = Instant::now();
        now - *self.idle_since.get_or_insert(now) < budget.get()
    }
}

impl<T: Driven> Shared<T> {
    /// Polls for what `look` finds. When `look` is given a waker and finds nothing, it must see to
    /// it that the waker is woken once it may find something.
    pub fn poll<R>(
        &self,
        spin: &mut Patience,
        context: &Context<'_>,
        mut look: impl FnMut(&mut T, Option<Waker>) -> Option<R>,
    ) -> Poll<Result<R, Error>> {
        let found = self.step(spin, || context.waker().clone(), &mut look)?;
        if found.is_none() && !spin.spent {
            // Through the executor, so that its other tasks run meanwhile.
            context.waker().wake_by_ref();
        }
        found.map(Ok).map_or(Poll::Pending, Poll::Ready)
    }

    /// Like [`Shared::poll`], blocking without the lock. `None` once the time is up.
    pub fn wait<R>(
        &self,
        mode: WaitMode,
        timeout: Option<Duration>,
        mut look: impl FnMut(&mut T, Option<Waker>) -> Option<R>,
    ) -> Result<Option<R>, Error> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut spin = Patience { mode: Some(mode), ..Patience::default() };
        let unparker = || Arc::new(Unparker(std::thread::current())).into();
        loop {
            let found = self.step(&mut spin, unparker, &mut look)?;
            match deadline.map(|at| at.saturating_duration_since(Instant::now())) {
                left if found.is_some() || left == Some(Duration::ZERO) => return Ok(found),
                _ if !spin.spent => self.give_way(),
                Some(left) => std::thread::park_timeout(left),
                None => std::thread::park(),
            }
        }
    }

    /// If it finds nothing and the spin is spent, `look` has been given the waker.
    fn step<R>(
        &self,
        spin: &mut Patience,
        waker: impl FnOnce() -> Waker,
        look: &mut impl FnMut(&mut T, Option<Waker>) -> Option<R>,
    ) -> Result<Option<R>, Error> {
        check_origin(&self.origin)?;
        let mut inner = self.lock();
        let (mut found, mut lasts) = (look(&mut inner.value, None), false);
        if found.is_none() {
            let moved = inner.turn();
            inner.attended |= !spin.spent;
            found = look(&mut inner.value, None);
            lasts = found.is_none() && spin.lasts(moved, &inner.callers_spin);
        }
        if lasts {
            let rouse = inner.posture == Posture::Asleep;
            self.unlock(inner, rouse);
            return Ok(None);
        }
        if found.is_none() {
            if !std::mem::replace(&mut spin.spent, true) {
                inner.callers_spin.was_in_vain();
            }
            found = look(&mut inner.value, Some(waker()));
        } else if spin.idle_since.is_some() && !spin.spent {
            inner.callers_spin.paid_off();
        }
        self.leave(inner);
        Ok(found)
    }
}

struct Unparker(Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
