//! How threads and tasks wait: they make progress briefly, then leave it to the progress thread.

use std::cell::Cell;
use std::sync::{Arc, MutexGuard};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;
use std::time::{Duration, Instant};

use tagwire_engine::Error;

use super::{Driven, Inner, Posture, Shared};
use crate::spin::{SpinBudget, offer_core};
use crate::{WaitMode, check_origin, system_error};

/// The most progress calls for which a thread keeps the lock, and for which a task keeps its
/// executor. Between such bursts they read the clock.
const THREAD_BURST: u32 = 128;
const TASK_BURST: u32 = 48;
/// A wait that is shorter makes no bursts.
const BRIEF: Duration = Duration::from_micros(100);
/// The longest sleep of a wait that can be interrupted.
const INTERRUPT_INTERVAL: Duration = Duration::from_millis(50);

thread_local! {
    /// See [`Patience::interruptible`].
    static IS_INTERRUPTED: Cell<Option<fn() -> bool>> = const { Cell::new(None) };
}

/// How long one wait has been spinning: making progress by itself.
#[doc(alias = "spin")]
#[derive(Debug, Default)]
pub struct Patience {
    /// `None` for a task. Traffic does not prolong its polling, as thousands may be waiting.
    mode: Option<WaitMode>,
    idle_since: Option<Instant>,
    spent: bool,
    is_brief: bool,
    last_visit: u64,
}

impl Patience {
    /// Runs `call`, in which this thread blocks on a shared runtime, for a language that has signals
    /// to handle. Its waits often ask `is_interrupted`, without the lock, and if so end as at a
    /// timeout. A future that it polls spins as a blocking call does.
    #[inline]
    pub fn interruptible<R>(is_interrupted: fn() -> bool, call: impl FnOnce() -> R) -> R {
        struct Restore(Option<fn() -> bool>);
        impl Drop for Restore {
            #[inline]
            fn drop(&mut self) {
                IS_INTERRUPTED.set(self.0);
            }
        }
        let _restore = Restore(IS_INTERRUPTED.replace(Some(is_interrupted)));
        call()
    }

    /// A task's first poll is short, since another of its futures may have yet to start.
    #[inline]
    fn burst(&self, budget: &SpinBudget, value: &impl Driven) -> u32 {
        match self.mode {
            _ if self.spent || self.is_brief => 1,
            Some(WaitMode::Poll) => THREAD_BURST,
            _ if budget.is_spent() => 1,
            Some(_) => THREAD_BURST,
            None if self.idle_since.is_none() || value.is_crowded() => 1,
            None => TASK_BURST,
        }
    }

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
    #[inline(always)]
    pub fn poll<R>(
        &self,
        spin: &mut Patience,
        context: &Context<'_>,
        mut look: impl FnMut(&mut T, Option<Waker>) -> Option<R>,
    ) -> Poll<Result<R, Error>> {
        if spin.mode.is_none() && IS_INTERRUPTED.get().is_some() {
            *spin = Patience { mode: Some(WaitMode::Sleep), ..Patience::default() };
        }
        if let Some(found) = self.step(spin, || context.waker().clone(), &mut look)? {
            return Poll::Ready(Ok(found));
        }
        if !spin.spent {
            // Through the executor, so that its other tasks run meanwhile.
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// Like [`Shared::poll`], blocking without the lock. `None` once the time is up.
    #[inline]
    pub fn wait<R>(
        &self,
        mode: WaitMode,
        timeout: Option<Duration>,
        mut look: impl FnMut(&mut T, Option<Waker>) -> Option<R>,
    ) -> Result<Option<R>, Error> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let is_brief = timeout.is_some_and(|timeout| timeout < BRIEF);
        let mut spin = Patience { mode: Some(mode), is_brief, ..Patience::default() };
        let mut bell = None;
        loop {
            let unparker = || Arc::new(Unparker(std::thread::current(), bell.clone())).into();
            if let Some(found) = self.step(&mut spin, unparker, &mut look)? {
                return Ok(Some(found));
            }
            if !self.pause(&spin, deadline, &mut bell)? {
                return Ok(None);
            }
        }
    }

    /// Returns `false` once the time is up. Without a progress thread, a sleeper needs a `bell`.
    fn pause(
        &self,
        spin: &Patience,
        deadline: Option<Instant>,
        bell: &mut Option<crate::Waker>,
    ) -> Result<bool, Error> {
        let mut left = deadline.map(|at| at.saturating_duration_since(Instant::now()));
        match IS_INTERRUPTED.get() {
            Some(is_interrupted) if is_interrupted() => return Ok(false),
            Some(_) => {
                left = Some(left.map_or(INTERRUPT_INTERVAL, |it| it.min(INTERRUPT_INTERVAL)))
            }
            None => {}
        }
        match (left, &bell) {
            (Some(Duration::ZERO), _) => return Ok(false),
            _ if !spin.spent => self.give_way(),
            (left, Some(bell)) => self.sleep_and_drive(bell, left),
            _ if self.reactor.is_some() => {
                *bell = Some(crate::Waker::new().map_err(|it| system_error("make a waker", it))?);
            }
            (Some(left), _) => std::thread::park_timeout(left),
            (None, _) => std::thread::park(),
        }
        Ok(true)
    }

    /// If it finds nothing and the spin is spent, `look` has been given the waker.
    #[inline(always)]
    fn step<R>(
        &self,
        spin: &mut Patience,
        waker: impl FnOnce() -> Waker,
        look: &mut impl FnMut(&mut T, Option<Waker>) -> Option<R>,
    ) -> Result<Option<R>, Error> {
        check_origin(&self.origin)?;
        let mut inner = self.lock_again(&mut spin.last_visit);
        let mut moved = None;
        // One call of `look` serves before and after the progress, so that it is inlined once.
        loop {
            if let Some(found) = look(&mut inner.value, None) {
                if spin.idle_since.is_some() && !spin.spent {
                    inner.callers_spin.paid_off();
                }
                self.leave(inner);
                return Ok(Some(found));
            }
            match moved {
                None => moved = Some(self.burst(&mut inner, spin)),
                Some(moved) if spin.lasts(moved, &inner.callers_spin) => break,
                Some(_) => return Ok(self.listen(inner, spin, waker(), look)),
            }
        }
        let rouse = inner.background.posture == Posture::Asleep;
        self.unlock(inner, rouse);
        if moved == Some(false) && spin.mode == Some(WaitMode::Sleep) && !spin.is_brief {
            offer_core();
        }
        Ok(None)
    }

    /// Makes progress until something moves, the burst is over or another wants the lock.
    #[inline]
    fn burst(&self, inner: &mut Inner<T>, spin: &Patience) -> bool {
        // A sleeping thread must be roused first. If bursts kept finding their messages, it would
        // stay on the armed descriptor, and each message would disturb it.
        let is_armed = inner.background.posture == Posture::Asleep;
        let mut left = if is_armed { 1 } else { spin.burst(&inner.callers_spin, &inner.value) };
        inner.attended |= !spin.spent;
        loop {
            let moved = inner.value.runtime().progress();
            left -= 1;
            if moved || left == 0 || self.is_lock_wanted() {
                inner.value.collect(moved);
                return moved;
            }
        }
    }

    #[cold]
    fn listen<R>(
        &self,
        mut inner: MutexGuard<'_, Inner<T>>,
        spin: &mut Patience,
        waker: Waker,
        look: &mut impl FnMut(&mut T, Option<Waker>) -> Option<R>,
    ) -> Option<R> {
        if !std::mem::replace(&mut spin.spent, true) {
            inner.callers_spin.was_in_vain();
        }
        let found = look(&mut inner.value, Some(waker));
        self.leave(inner);
        found
    }
}

struct Unparker(Thread, Option<crate::Waker>);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.1.as_ref().map_or_else(|| self.0.unpark(), crate::Waker::wake);
    }
}
