//! A lock that costs nothing when the application has promised to serialise its calls.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) struct OptionalLock<T> {
    mutex: Option<Mutex<()>>,
    value: UnsafeCell<T>,
}

// SAFETY: the mutex, or the promise made to `unlocked`, lets one thread at a time at the value.
unsafe impl<T: Send> Sync for OptionalLock<T> {}

pub(crate) struct Guard<'a, T> {
    /// Not a `&mut T`, which would have to stay unique throughout a call that takes the guard, such
    /// as `drop`, although the next thread gets the mutex before that returns.
    value: &'a UnsafeCell<T>,
    _unique: PhantomData<&'a mut T>,
    _held: Option<MutexGuard<'a, ()>>,
}

impl<T> OptionalLock<T> {
    pub(crate) fn locked(value: T) -> Self {
        Self { mutex: Some(Mutex::new(())), value: UnsafeCell::new(value) }
    }

    /// # Safety
    /// No two guards may exist at once.
    pub(crate) unsafe fn unlocked(value: T) -> Self {
        Self { mutex: None, value: UnsafeCell::new(value) }
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.mutex.is_some()
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        let held = self.mutex.as_ref().map(|it| it.lock().unwrap_or_else(PoisonError::into_inner));
        Guard { value: &self.value, _unique: PhantomData, _held: held }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the mutex is held, or the maker has promised that this is the only guard.
        unsafe { &*self.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`, and the guard is borrowed exclusively.
        unsafe { &mut *self.value.get() }
    }
}
