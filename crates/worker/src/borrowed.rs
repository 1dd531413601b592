//! Operations on borrowed memory, none of which outlives the call that borrowed it.

use std::io::IoSlice;

use tagwire_engine::{Entry, Report, When};
use tagwire_runtime::Waiter;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::call::Mailbox;
use crate::operation::Memory;
use crate::raw::{span, span_mut};
use crate::{Atomic, EndpointId, Error, ErrorKind, OpId, Result, Worker};

/// The borrowed memory of an operation towards a peer.
#[derive(Debug, Default)]
pub struct Slices<'a> {
    source: &'a [u8],
    /// In place of `source`.
    parts: &'a [IoSlice<'a>],
    comparands: &'a [u8],
    target: Option<&'a mut [u8]>,
}

impl<'a> Slices<'a> {
    /// For an operation that only reads.
    pub fn source<T: IntoBytes + Immutable>(data: &'a [T]) -> Self {
        Self { source: data.as_bytes(), ..Self::default() }
    }

    /// Like [`Slices::source`], in several parts.
    pub fn parts(parts: &'a [IoSlice<'a>]) -> Self {
        Self { parts, ..Self::default() }
    }

    /// For an operation that only writes.
    pub fn target<T: FromBytes + IntoBytes>(buffer: &'a mut [T]) -> Self {
        Self { target: Some(buffer.as_mut_bytes()), ..Self::default() }
    }

    /// For an atomic that puts the elements' old values in `old`.
    pub fn fetching<T: Atomic>(operands: &'a [T], comparands: &'a [T], old: &'a mut [T]) -> Self {
        Self { source: operands.as_bytes(), comparands: comparands.as_bytes(), ..Self::target(old) }
    }

    /// # Safety
    /// The memory must not be used once `'a` has ended, nor lent again while it is in use.
    #[inline]
    pub(crate) unsafe fn lend(&mut self) -> Memory {
        // SAFETY: the caller vouches for the time.
        unsafe {
            let source = match self.parts {
                [] => span(self.source).into(),
                parts => parts.iter().map(|part| span(&**part)).collect(),
            };
            let target = self.target.as_deref_mut().map(|it| span_mut(it).into());
            Memory { source, comparands: span(self.comparands).into(), target }
        }
    }
}

/// Ends its operations when it is dropped, on a panic too. Users never get one to forget.
#[derive(Debug)]
pub(crate) struct Borrowed<'w> {
    pub(crate) worker: &'w mut Worker,
    pub(crate) endpoint: EndpointId,
    /// Operations whose entries are in the worker's `borrowed` queue, or still to come.
    pub(crate) pending: usize,
}

impl<'w> Borrowed<'w> {
    #[inline]
    pub(crate) fn new(worker: &'w mut Worker, endpoint: EndpointId) -> Self {
        Self { worker, endpoint, pending: 0 }
    }

    #[inline]
    pub(crate) fn report(&self, context: u64) -> Report {
        Report { queue: self.worker.borrowed, context, cookie: 0, when: When::Deferred }
    }

    /// Posts one operation. `post` returns whether an entry follows.
    #[inline(always)]
    pub(crate) fn post(
        &mut self,
        context: u64,
        post: impl FnOnce(&mut Worker, Report) -> Result<bool>,
    ) -> Result<bool> {
        let report = self.report(context);
        // An operation may be left behind by a post that panics half-way.
        let unwinding = CountOnDrop(&mut self.pending);
        // Each answer is made anew: a move of the result would copy an error's bytes every time.
        match post(self.worker, report) {
            Ok(true) => {
                drop(unwinding);
                Ok(true)
            }
            Ok(false) => {
                std::mem::forget(unwinding);
                Ok(false)
            }
            Err(error) => {
                std::mem::forget(unwinding);
                Err(error)
            }
        }
    }

    /// How many entries have come, and how many of those are errors.
    #[inline(always)]
    pub(crate) fn arrived(&self) -> (usize, usize) {
        if self.pending == 0 {
            return (0, 0);
        }
        self.worker.runtime.engine().queued(self.worker.borrowed)
    }

    /// Forgets the operations if every one has succeeded, and none was set aside. Returns whether so.
    #[inline(always)]
    pub(crate) fn clear_if_succeeded(&mut self) -> bool {
        let Worker { runtime, borrowed, set_aside, .. } = self.worker;
        let cleared = set_aside.is_empty()
            && (self.pending == 0 || runtime.engine_mut().clear_successes(*borrowed, self.pending));
        if cleared {
            self.pending = 0;
        }
        cleared
    }

    #[inline(always)]
    pub(crate) fn clear(&mut self) {
        if std::mem::take(&mut self.pending) > 0 {
            self.worker.runtime.engine_mut().clear(self.worker.borrowed);
        }
    }

    #[inline]
    pub(crate) fn waiter(&self, timeout: Option<std::time::Duration>) -> Waiter {
        Waiter::new(self.worker.wait_mode, timeout)
    }

    #[inline(never)]
    fn end_all(&mut self) {
        let queue = self.worker.borrowed;
        // In a forked child nothing runs that could touch the memory.
        if self.arrived().0 < self.pending
            && let Ok((engine, wire)) = self.worker.runtime.parts()
        {
            let error = Error::fixed(ErrorKind::Cancelled, "its scope has ended");
            engine.recall_ops(wire, self.endpoint, queue, &error);
        }
        self.clear();
        self.worker.set_aside.clear();
    }
}

impl Mailbox for Borrowed<'_> {
    #[inline(always)]
    fn worker(&mut self) -> (&mut Worker, EndpointId) {
        (self.worker, self.endpoint)
    }

    #[inline]
    fn take(&mut self) -> Option<Entry> {
        let entry = self.worker.runtime.engine_mut().pop(self.worker.borrowed)?;
        self.pending -= 1;
        Some(entry)
    }

    fn end(&mut self, op: Option<OpId>) {
        self.worker.recall(self.endpoint, op, self.report(0));
        self.worker.reap_silent();
    }
}

struct CountOnDrop<'a>(&'a mut usize);

impl Drop for CountOnDrop<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.0 += 1;
    }
}

impl Drop for Borrowed<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.pending > 0 || !self.worker.set_aside.is_empty() {
            self.end_all();
        }
    }
}
