//! A runtime behind a lock, with a thread that makes progress whenever no caller does.
//!
//! A caller that waits first makes progress itself, which spares it a hop between threads. The
//! progress thread naps meanwhile, and takes over when a caller goes to sleep or none has come by.
//! An outside event loop can take the thread's place.

mod background;
mod reactor;
mod thread;
mod wait;

use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::task::Waker;
use std::thread::JoinHandle;
use std::time::Instant;

use tagwire_engine::Error;
use tagwire_transport::{Descriptor, ForkGuard, outlined};

use self::background::{Background, Posture};
use self::reactor::Reactor;
pub use self::wait::Patience;
use crate::spin::SpinBudget;
use crate::{Runtime, check_origin, system_error};

/// The owner of a shared runtime, which knows who waits for what.
pub trait Driven: Send + 'static {
    /// The runtime; always the same one.
    fn runtime(&mut self) -> &mut Runtime;

    /// Hands outcomes to those who wait. `moved` says that progress has changed something.
    fn collect(&mut self, moved: bool);

    /// The wakers to deal with once the lock is free.
    fn wakeups(&mut self) -> &mut Wakeups;

    /// Whether somebody sleeps until there is progress.
    fn is_awaited(&self) -> bool;

    /// The progress thread has panicked: ends every wait.
    fn halt(&mut self);

    /// Wakes those whose time is up, and tells when the next one's is.
    fn expire(&mut self) -> Option<Instant> {
        None
    }

    /// The lock has passed from one wait to anybody else.
    fn hand_over(&mut self) {}

    /// Whether several tasks are polling, so that each should be brief.
    fn is_crowded(&self) -> bool {
        true
    }
}

/// Wakers that must not run or be dropped under the lock, since their code may take it.
#[derive(Debug, Default)]
pub struct Wakeups {
    due: Vec<Waker>,
    spare: Vec<Waker>,
}

impl Wakeups {
    /// Wakes these later.
    pub fn wake(&mut self, wakers: impl IntoIterator<Item = Waker>) {
        self.due.extend(wakers);
    }

    /// Drops these later.
    pub fn discard(&mut self, wakers: impl IntoIterator<Item = Waker>) {
        self.spare.extend(wakers);
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.due.is_empty() && self.spare.is_empty()
    }

    fn run(self) {
        // One executor's panic must not keep the others asleep.
        for waker in self.due {
            drop(catch_unwind(AssertUnwindSafe(|| waker.wake())));
        }
        for waker in self.spare {
            drop(catch_unwind(AssertUnwindSafe(|| drop(waker))));
        }
    }
}

/// Lets any number of threads and tasks use one runtime, and keeps it moving until
/// [`Shared::stop`].
#[derive(Debug)]
pub struct Shared<T> {
    inner: Mutex<Inner<T>>,
    /// How many have found the lock taken, and how many of those have got it since.
    queued: AtomicUsize,
    admitted: AtomicUsize,
    /// The thread sleeps on these two. The bell is not on the poller, where a caller's progress
    /// could take the wake-up away.
    poller: Descriptor,
    bell: crate::Waker,
    /// `None` if there is a thread.
    reactor: Option<Reactor>,
    /// A forked child has no progress thread, and may have inherited the lock as taken.
    origin: ForkGuard,
}

#[derive(Debug)]
struct Inner<T> {
    value: T,
    background: Background,
    /// A caller has made progress since the thread last looked, and nobody relies on the thread.
    attended: bool,
    /// How often the lock has been taken.
    visits: u64,
    is_stopped: bool,
    thread: Option<JoinHandle<()>>,
    callers_spin: SpinBudget,
}

impl<T: Driven> Inner<T> {
    fn arm(&mut self) -> Result<bool, Error> {
        let (due, runtime) = (self.value.expire(), self.value.runtime());
        let may_sleep = due.map_or(Ok(()), |due| runtime.ring_at(due)).and_then(|()| runtime.arm());
        self.value.collect(may_sleep != Ok(true));
        may_sleep
    }
}

impl<T: Driven> Shared<T> {
    /// Starts the progress thread.
    pub fn start(value: T) -> Result<Arc<Self>, Error> {
        let shared = Arc::new(Self::new(value)?);
        let (builder, own) = (std::thread::Builder::new(), Arc::clone(&shared));
        let thread = builder.name("tagwire".into()).spawn(move || own.run());
        shared.lock().thread =
            Some(thread.map_err(|it| system_error("start the progress thread", it))?);
        Ok(shared)
    }

    fn new(mut value: T) -> Result<Self, Error> {
        value.runtime().parts()?;
        let failed = |error| system_error("share the endpoint", error);
        Ok(Self {
            poller: Descriptor::new(value.runtime().as_fd().try_clone_to_owned().map_err(failed)?),
            bell: crate::Waker::new().map_err(failed)?,
            reactor: None,
            inner: Mutex::new(Inner {
                value,
                background: Background::default(),
                attended: false,
                visits: 1,
                is_stopped: false,
                thread: None,
                callers_spin: SpinBudget::default(),
            }),
            queued: AtomicUsize::new(0),
            admitted: AtomicUsize::new(0),
            origin: ForkGuard::new(),
        })
    }

    /// Runs `action`, which must not wait, under the lock. Fails only in a forked child.
    pub fn visit<R>(&self, action: impl FnOnce(&mut T) -> R) -> Result<R, Error> {
        check_origin(&self.origin)?;
        let mut inner = self.lock();
        let result = action(&mut inner.value);
        self.leave(inner);
        Ok(result)
    }

    /// As [`Shared::visit`], for a short path that changes nothing if it returns false.
    #[doc(hidden)]
    #[inline(always)]
    pub fn attempt(&self, action: impl FnOnce(&mut T) -> bool) -> bool {
        if self.origin.is_inherited() {
            return false;
        }
        let mut inner = self.lock_again(&mut 0);
        let is_done = action(&mut inner.value);
        if is_done {
            self.leave(inner);
        }
        is_done
    }

    /// Ends the progress thread, and waits for that unless it is the caller.
    pub fn stop(&self) {
        if self.origin.is_inherited() {
            return;
        }
        let mut inner = self.lock();
        inner.is_stopped = true;
        let thread = inner.thread.take();
        drop(inner);
        self.bell.wake();
        if let Some(thread) = thread.filter(|it| it.thread().id() != std::thread::current().id()) {
            let _panic_was_reported = thread.join();
        }
    }

    #[inline]
    fn lock(&self) -> MutexGuard<'_, Inner<T>> {
        self.lock_again(&mut 0)
    }

    /// For one who notes each of its visits in `last`. Poison is ignored: after a panic, operations
    /// must still be taken back.
    #[inline(always)]
    fn lock_again(&self, last: &mut u64) -> MutexGuard<'_, Inner<T>> {
        let mut inner = match self.inner.try_lock() {
            Ok(inner) => inner,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => self.queue_for_lock(),
        };
        if *last != inner.visits {
            inner.value.hand_over();
        }
        inner.visits += 1;
        *last = inner.visits;
        inner
    }

    #[cold]
    fn queue_for_lock(&self) -> MutexGuard<'_, Inner<T>> {
        self.queued.fetch_add(1, Relaxed);
        let inner = self.inner.lock().unwrap_or_else(PoisonError::into_inner);
        self.admitted.fetch_add(1, Relaxed);
        inner
    }

    #[inline]
    fn is_lock_wanted(&self) -> bool {
        self.queued.load(Relaxed) != self.admitted.load(Relaxed)
    }

    /// The mutex is not fair, so whoever polls in a loop lets one that has queued go first.
    fn give_way(&self) {
        let admitted = self.admitted.load(Relaxed);
        while self.queued.load(Relaxed) != admitted && self.admitted.load(Relaxed) == admitted {
            std::thread::yield_now();
        }
    }

    /// Unlocks for a caller that may not come back, leaving the thread fit to carry on.
    #[inline(always)]
    fn leave(&self, mut inner: MutexGuard<'_, Inner<T>>) {
        inner.value.collect(false);
        let is_awaited = inner.value.is_awaited();
        inner.attended &= !is_awaited;
        let rouse = match inner.background.posture {
            Posture::Running => false,
            Posture::Napping => is_awaited,
            // Whatever the caller did may have undone the arming.
            Posture::Asleep => outlined(|| inner.arm() != Ok(true)),
        };
        self.unlock(inner, rouse);
    }

    #[inline]
    fn unlock(&self, mut inner: MutexGuard<'_, Inner<T>>, rouse: bool) {
        if rouse || !inner.value.wakeups().is_empty() {
            self.unlock_and_wake(inner, rouse);
        }
    }

    #[inline(never)]
    fn unlock_and_wake(&self, mut inner: MutexGuard<'_, Inner<T>>, rouse: bool) {
        if rouse {
            inner.background.posture = Posture::Running;
        }
        let wakeups = std::mem::take(inner.value.wakeups());
        drop(inner);
        if rouse {
            self.bell.wake();
        }
        wakeups.run();
    }
}
