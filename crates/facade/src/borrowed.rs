//! Operations on borrowed memory, none of which outlives the call that borrowed it.

use tagwire_engine::{Entry, Report, When};
use tagwire_runtime::Waiter;

use crate::{EndpointId, Error, ErrorKind, Result, Worker};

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
        let posted = post(self.worker, report);
        if matches!(posted, Ok(true)) {
            drop(unwinding);
        } else {
            std::mem::forget(unwinding);
        }
        posted
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Entry> {
        let entry = self.worker.runtime.engine_mut().pop(self.worker.borrowed)?;
        self.pending -= 1;
        Some(entry)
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

    /// Completes every pending operation now, with `error` unless it has another outcome already.
    #[cold]
    pub(crate) fn recall(&mut self, error: &Error) {
        let queue = self.worker.borrowed;
        // In a forked child nothing runs that could touch the memory.
        if let Ok((engine, wire)) = self.worker.runtime.parts() {
            engine.recall_ops(wire, self.endpoint, queue, error);
        }
    }

    #[inline(never)]
    fn end(&mut self) {
        if self.arrived().0 < self.pending {
            self.recall(&Error::fixed(ErrorKind::Cancelled, "its scope has ended"));
        }
        self.clear();
        self.worker.set_aside.clear();
    }
}

pub(crate) fn given_up() -> Error {
    Error::fixed(ErrorKind::Cancelled, "its call has given up")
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
            self.end();
        }
    }
}
