//! What lies behind a shared endpoint's lock: the endpoint, its operations and who waits for them.
//!
//! The user never gets the worker, which could be swapped for another while it holds borrowed
//! memory. The only code of the user's that runs here is a waker's `clone`, a `tracing` subscriber
//! and the destructor of a buffer's elements. A call that one of them unwinds ends its operation.

mod task;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;

use foldhash::HashMap;
use tagwire_engine::Entry;
use tagwire_runtime::{Driven, Runtime, Wakeups};
use tagwire_worker::internal::foreign::{Demand, poll_task, task_demand};
use tagwire_worker::internal::{Buffers, Inside, Owned};
use tagwire_worker::{Endpoint, Error, ErrorKind, OpId, Result};

use crate::callback_queue::Callbacks;

/// Names a call or a callback, uniquely in the process. It is its operation's context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CallId(pub(crate) u64);

impl CallId {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// What a sleeper waits for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Interest {
    /// The completion of its own operation.
    Completion,
    /// A peer event.
    Event,
    /// Any change.
    Change,
    /// News of the worker's task.
    Task,
}

pub(crate) struct Hub {
    pub(crate) endpoint: Inside,
    /// By call, until they are taken; `None` while the operation is under way.
    outcomes: HashMap<CallId, Option<Entry>>,
    /// By [`Interest`].
    sleepers: [HashMap<CallId, Waker>; 4],
    pub(crate) callbacks: Callbacks,
    pub(crate) wakeups: Wakeups,
    /// The counters' changes that sleepers have been told of.
    counter_changes: u64,
    /// How closing went, once it has happened.
    closed: Option<Result<()>>,
}

impl Hub {
    pub(crate) fn new(endpoint: Endpoint) -> Self {
        Self {
            // SAFETY: only the progress thread and the calls here use the runtime, with its own wires.
            endpoint: unsafe { Inside::new(endpoint) },
            outcomes: HashMap::default(),
            sleepers: Default::default(),
            callbacks: Callbacks::default(),
            wakeups: Wakeups::default(),
            counter_changes: 0,
            closed: None,
        }
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        match self.closed {
            None => Ok(()),
            Some(_) => Err(Error::fixed(ErrorKind::Aborted, "the endpoint was closed")),
        }
    }

    /// Posts an operation on `buffers`, which stay where they are if it is not accepted.
    pub(crate) fn lend(&mut self, call: CallId, op: Owned, buffers: &mut Buffers) -> Result<OpId> {
        self.check_open()?;
        self.endpoint.lend(call.0, op, buffers)
    }

    /// Keeps the completion of the operation that `call` has just posted.
    pub(crate) fn expect(&mut self, call: CallId) {
        self.outcomes.insert(call, None);
        self.collect(false);
    }

    pub(crate) fn take(&mut self, call: CallId) -> Option<Entry> {
        let done = self.outcomes.get_mut(&call)?.take()?;
        self.outcomes.remove(&call);
        Some(done)
    }

    pub(crate) fn retract(&mut self, op: OpId) {
        if let Ok((engine, wire)) = self.endpoint.runtime().parts() {
            engine.retract(wire, op);
        }
        self.wake_all(Interest::Change);
    }

    pub(crate) fn listen(&mut self, call: CallId, interest: Interest, waker: Option<Waker>) {
        if let Some(waker) = waker {
            self.wakeups.discard(self.sleepers[interest as usize].insert(call, waker));
        }
    }

    /// Drops the call's wakers, and its completion whenever that comes.
    pub(crate) fn forget(&mut self, call: CallId) {
        if let Some(Some(entry)) = self.outcomes.remove(&call) {
            drop(self.endpoint.complete(entry));
        }
        for sleepers in self.sleepers.iter_mut().filter(|sleepers| !sleepers.is_empty()) {
            self.wakeups.discard(sleepers.remove(&call));
        }
    }

    pub(crate) fn wake_all(&mut self, interest: Interest) {
        let sleepers = &mut self.sleepers[interest as usize];
        if !sleepers.is_empty() {
            self.wakeups.wake(sleepers.drain().map(|(_, waker)| waker));
        }
    }

    /// Unless it is `orderly`, peers see a failure, as they do when a worker's owner panics.
    pub(crate) fn close(&mut self, orderly: bool) -> Result<()> {
        if let Some(closed) = &self.closed {
            return closed.clone();
        }
        if !orderly {
            for peer in self.endpoint.peers() {
                let _gone_already = self.endpoint.abort(peer);
            }
        }
        let id = self.endpoint.id();
        let closed = self.endpoint.close_endpoint(id);
        self.closed = Some(closed.clone());
        self.collect(true);
        self.wake_all(Interest::Event);
        self.wake_all(Interest::Task);
        self.callbacks.rouse(&mut self.wakeups);
        closed
    }
}

impl Driven for Hub {
    fn runtime(&mut self) -> &mut Runtime {
        self.endpoint.runtime()
    }

    fn collect(&mut self, mut moved: bool) {
        let changes = self.endpoint.runtime().engine().counter_changes();
        moved |= std::mem::replace(&mut self.counter_changes, changes) != changes;
        moved |= self.endpoint.reap_silent();
        if poll_task(&mut self.endpoint) {
            self.wake_all(Interest::Task);
        }
        while let Some(done) = self.endpoint.pop_any() {
            let call = CallId(done.as_ref().unwrap_or_else(|it| &it.completion).detail.context);
            moved = true;
            if let Some(outcome) = self.outcomes.get_mut(&call) {
                *outcome = Some(done);
                self.wakeups.wake(self.sleepers[Interest::Completion as usize].remove(&call));
            } else {
                self.callbacks.complete(call, self.endpoint.complete(done), &mut self.wakeups);
            }
        }
        if moved {
            self.wake_all(Interest::Change);
        }
        let id = self.endpoint.id();
        if !self.sleepers[Interest::Event as usize].is_empty() && self.runtime().has_events(id) {
            self.wake_all(Interest::Event);
        }
    }

    fn wakeups(&mut self) -> &mut Wakeups {
        &mut self.wakeups
    }

    /// A peer event can wait for the end of the thread's nap.
    fn is_awaited(&self) -> bool {
        !self.sleepers[Interest::Completion as usize].is_empty()
            || !self.sleepers[Interest::Change as usize].is_empty()
            || self.callbacks.is_awaited()
            || task_demand(&self.endpoint) == Demand::Busy
    }

    fn halt(&mut self) {
        let _nobody_to_tell = self.close(false);
    }
}
