//! A domain's lock, which costs data calls next to nothing if the application serialises them.
//!
//! Control calls may come from any thread even then. So a data call raises a flag and checks for a
//! control call, without a fence; a control call announces itself, and has the kernel put the
//! missing fence into every other thread with `membarrier`.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::thread::{MembarrierCommand, membarrier};

/// How often a control call yields to a data call before it naps between looks.
const YIELDS: u32 = 64;
const NAP: Duration = Duration::from_micros(100);

/// The calls that the application makes one at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Serialised {
    Nothing,
    Data,
    Everything,
}

pub(crate) struct DomainLock<T> {
    serialised: Serialised,
    /// A data call is inside without the mutex, or is about to find that it may not enter.
    is_busy: AtomicBool,
    /// Data calls must take the mutex. It changes only under the mutex, and stays set after a
    /// control call, so that a series of those needs one barrier.
    is_wanted: AtomicBool,
    mutex: Mutex<()>,
    value: UnsafeCell<T>,
}

// SAFETY: the mutex and the flags, with the promise made to `new`, let one thread at a time at the
// value.
unsafe impl<T: Send> Sync for DomainLock<T> {}

pub(crate) struct Guard<'a, T> {
    /// Not a `&mut T`, which would have to stay unique throughout a call that takes the guard, such
    /// as `drop`, although the next thread gets the value before that returns.
    lock: &'a DomainLock<T>,
    _unique: PhantomData<&'a mut T>,
    /// Without it, the guard holds `is_busy`.
    held: Option<MutexGuard<'a, ()>>,
}

impl<T> DomainLock<T> {
    /// # Safety
    /// No two guards of [`Self::lock_for_data`] may exist at once if data calls are `serialised`,
    /// and no two of any kind if everything is.
    pub(crate) unsafe fn new(value: T, mut serialised: Serialised) -> Self {
        if serialised == Serialised::Data
            && membarrier(MembarrierCommand::RegisterPrivateExpedited).is_err()
        {
            serialised = Serialised::Nothing;
        }
        let (is_busy, is_wanted, mutex) = Default::default();
        Self { serialised, is_busy, is_wanted, mutex, value: UnsafeCell::new(value) }
    }

    /// Whether other threads' data calls may be waiting.
    pub(crate) fn is_shared(&self) -> bool {
        self.serialised == Serialised::Nothing
    }

    /// Whether a control call waits for the data call that is inside.
    pub(crate) fn is_wanted(&self) -> bool {
        self.is_wanted.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn lock_for_data(&self) -> Guard<'_, T> {
        if self.is_shared() {
            return self.guard(Some(self.hold_mutex()));
        }
        self.is_busy.store(true, Relaxed);
        compiler_fence(SeqCst);
        if self.is_wanted.load(Acquire) {
            self.wait_for_control_calls();
        }
        self.guard(None)
    }

    #[cold]
    fn wait_for_control_calls(&self) {
        self.is_busy.store(false, Release);
        let _held = self.hold_mutex();
        self.is_busy.store(true, Relaxed);
        self.is_wanted.store(false, Relaxed);
    }

    /// For any thread. `wake` makes a data call that sleeps inside look at [`Self::is_wanted`].
    pub(crate) fn lock(&self, wake: impl FnOnce()) -> Guard<'_, T> {
        let held = self.hold_mutex();
        if self.serialised == Serialised::Data && !self.is_wanted.swap(true, SeqCst) {
            // Only a filter on system calls that was installed since `new` can refuse this.
            if let Err(error) = membarrier(MembarrierCommand::PrivateExpedited) {
                self.is_wanted.store(false, Relaxed);
                panic!("tagwire needs the membarrier system call, which worked before: {error}");
            }
            if self.is_busy.load(Acquire) {
                wake();
                self.wait_for_data_call();
            }
        }
        self.guard(Some(held))
    }

    fn wait_for_data_call(&self) {
        let mut yields = 0..YIELDS;
        while self.is_busy.load(Acquire) {
            match yields.next() {
                Some(_) => std::thread::yield_now(),
                None => std::thread::sleep(NAP),
            }
        }
    }

    #[inline(always)]
    fn hold_mutex(&self) -> MutexGuard<'_, ()> {
        self.mutex.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline(always)]
    fn guard<'a>(&'a self, held: Option<MutexGuard<'a, ()>>) -> Guard<'a, T> {
        Guard { lock: self, _unique: PhantomData, held }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.held.is_none() {
            self.lock.is_busy.store(false, Release);
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`, and the guard is borrowed exclusively.
        unsafe { &mut *self.lock.value.get() }
    }
}
