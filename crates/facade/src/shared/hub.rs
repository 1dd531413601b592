//! What lies behind a shared endpoint's lock: the endpoint, its operations and who waits for them.
//!
//! The user never gets the worker, which could be swapped for another while it holds borrowed
//! memory. The only code of the user's that runs here is a waker's `clone`, a `tracing` subscriber
//! and the destructor of a buffer's elements. A call that one of them unwinds ends its operation.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;

use foldhash::HashMap;
use tagwire_engine::internal::Plumbing;
use tagwire_engine::{Report, When};
use tagwire_runtime::{Driven, Runtime, Wakeups};

use super::callback_queue::Callbacks;
use crate::{Completion, Endpoint, Error, ErrorKind, OpId, QueueId, Result};

/// Names a call or a callback, uniquely in the process. It is its operation's context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct CallId(pub(super) u64);

impl CallId {
    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// What a sleeper waits for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Interest {
    /// The completion of its own operation.
    Completion,
    /// A peer event.
    Event,
    /// Any change.
    Change,
}

pub(super) struct Hub {
    pub(super) endpoint: Endpoint,
    /// Gets the completions of the handles' operations.
    pub(super) queue: QueueId,
    /// By call, until they are taken; `None` while the operation is under way.
    outcomes: HashMap<CallId, Option<Completion>>,
    /// By [`Interest`].
    sleepers: [HashMap<CallId, Waker>; 3],
    pub(super) callbacks: Callbacks,
    pub(super) wakeups: Wakeups,
    /// The counters' changes that sleepers have been told of.
    counter_changes: u64,
    /// How closing went, once it has happened.
    closed: Option<Result<()>>,
}

impl Hub {
    pub(super) fn new(endpoint: Endpoint) -> Self {
        Self {
            queue: endpoint.shared,
            endpoint,
            outcomes: HashMap::default(),
            sleepers: Default::default(),
            callbacks: Callbacks::default(),
            wakeups: Wakeups::default(),
            counter_changes: 0,
            closed: None,
        }
    }

    pub(super) fn check_open(&self) -> Result<()> {
        match self.closed {
            None => Ok(()),
            Some(_) => Err(Error::fixed(ErrorKind::Aborted, "the endpoint was closed")),
        }
    }

    pub(super) fn report(&self, call: CallId, when: When) -> Report {
        Report { queue: self.queue, context: call.0, cookie: 0, when }
    }

    /// Keeps the completion of the operation that `call` has just posted.
    pub(super) fn expect(&mut self, call: CallId) {
        self.outcomes.insert(call, None);
        self.collect(false);
    }

    pub(super) fn take(&mut self, call: CallId) -> Option<Completion> {
        let done = self.outcomes.get_mut(&call)?.take()?;
        self.outcomes.remove(&call);
        Some(done)
    }

    /// Accepts a retractable receive's message, and adds the buffer if the engine made it.
    pub(super) fn settle(&mut self, op: OpId, done: &mut Completion) {
        done.buffers.extend(self.endpoint.runtime.engine_mut().settle(op).map(Into::into));
    }

    pub(super) fn retract(&mut self, op: OpId) {
        if let Ok((engine, wire)) = self.endpoint.runtime.parts() {
            engine.retract(wire, op);
        }
        self.changed();
    }

    /// Completes the operation of `call` now, as cancelled unless it has another outcome already.
    /// Without `op`, there is one only if its post has panicked half-way.
    pub(super) fn recall(&mut self, call: CallId, op: Option<OpId>) {
        let (id, queue, error) = (self.endpoint.id, self.queue, crate::borrowed::given_up());
        let is_it = |report: &Report| report.queue == queue && report.context == call.0;
        match (self.endpoint.runtime.parts(), op) {
            (Ok((engine, wire)), Some(op)) => engine.recall_op(wire, id, op, is_it, &error),
            (Ok((engine, wire)), None) if std::thread::panicking() => {
                engine.recall_where(wire, id, is_it, &error);
            }
            _ => {}
        }
        self.collect(true);
    }

    pub(super) fn listen(&mut self, call: CallId, interest: Interest, waker: Option<Waker>) {
        if let Some(waker) = waker {
            self.wakeups.discard(self.sleepers[interest as usize].insert(call, waker));
        }
    }

    /// Drops the call's wakers, and its completion whenever that comes.
    pub(super) fn forget(&mut self, call: CallId) {
        self.outcomes.remove(&call);
        for sleepers in self.sleepers.iter_mut().filter(|sleepers| !sleepers.is_empty()) {
            self.wakeups.discard(sleepers.remove(&call));
        }
    }

    pub(super) fn changed(&mut self) {
        self.wake_all(Interest::Change);
    }

    fn wake_all(&mut self, interest: Interest) {
        let sleepers = &mut self.sleepers[interest as usize];
        if !sleepers.is_empty() {
            self.wakeups.wake(sleepers.drain().map(|(_, waker)| waker));
        }
    }

    /// Unless it is `orderly`, peers see a failure, as they do when a worker's owner panics.
    pub(super) fn close(&mut self, orderly: bool) -> Result<()> {
        if let Some(closed) = &self.closed {
            return closed.clone();
        }
        if !orderly {
            for peer in self.endpoint.peers() {
                let _gone_already = self.endpoint.abort(peer);
            }
        }
        let id = self.endpoint.id;
        let closed = self.endpoint.close_endpoint(id);
        self.closed = Some(closed.clone());
        self.collect(true);
        self.wake_all(Interest::Event);
        self.callbacks.rouse(&mut self.wakeups);
        closed
    }
}

impl Driven for Hub {
    fn runtime(&mut self) -> &mut Runtime {
        &mut self.endpoint.runtime
    }

    fn collect(&mut self, mut moved: bool) {
        let changes = self.endpoint.runtime.engine().counter_changes();
        moved |= std::mem::replace(&mut self.counter_changes, changes) != changes;
        moved |= self.endpoint.reap_silent();
        while let Some(done) = self.endpoint.worker.pop(self.queue) {
            let call = CallId(done.context());
            moved = true;
            if let Some(outcome) = self.outcomes.get_mut(&call) {
                *outcome = Some(done);
                self.wakeups.wake(self.sleepers[Interest::Completion as usize].remove(&call));
            } else {
                self.callbacks.complete(call, done, &mut self.wakeups);
            }
        }
        if moved {
            self.changed();
        }
        if !self.sleepers[Interest::Event as usize].is_empty()
            && self.endpoint.runtime.has_events(self.endpoint.id)
        {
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
    }

    fn halt(&mut self) {
        let _nobody_to_tell = self.close(false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Generations wrap, so a handle of the same slot could come to name one of them.
    #[test]
    fn the_queues_of_borrowing_calls_take_no_slot_that_a_user_has_had() {
        let _watchdog = tagwire_testkit::watchdog();
        let mut endpoint = crate::Builder::new().interfaces("127.0.0.1").open().unwrap();
        let closed = endpoint.open_queue();
        endpoint.close_queue(closed).unwrap();
        let hub = Hub::new(endpoint);
        for own in [hub.queue, hub.endpoint.borrowed] {
            // A handle shows its slot alone.
            assert_ne!(format!("{own:?}"), format!("{closed:?}"));
        }
    }
}
