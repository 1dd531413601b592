//! What lies behind a shared endpoint's lock: the endpoint, its operations and who waits for them.
//!
//! The user never gets the worker, which could be swapped for another while it holds borrowed
//! memory. The only code of the user's that runs here is a waker's `clone`, a `tracing` subscriber
//! and the destructor of a buffer that was posted before sharing. A call that one of them unwinds
//! ends its operation.

mod task;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};
use std::time::Instant;

use foldhash::HashMap;
use slab::Slab;
use tagwire_engine::Entry;
use tagwire_runtime::{Driven, Runtime, Wakeups};
use tagwire_worker::internal::foreign::{Demand, poll_task, task_demand};
use tagwire_worker::internal::{Buffers, Inside, Owned, Provisional};
use tagwire_worker::{Endpoint, Error, ErrorKind, OpId, Result};

use crate::callback_queue::Callbacks;

/// Names a call by its slot, or a callback uniquely in the process. It is its operation's context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct CallId(pub(crate) u64);

impl CallId {
    pub(crate) fn of_new_callback() -> Self {
        static BEYOND_SLOTS: AtomicU64 = AtomicU64::new(1 << 63);
        Self(BEYOND_SLOTS.fetch_add(1, Relaxed))
    }
}

pub(crate) enum Slot {
    Waiting,
    Succeeded(tagwire_engine::Completion),
    Failed(Box<Entry>),
    /// The call has gone. Its operation has not, so the slot cannot be used again yet.
    Abandoned,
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
    calls: Slab<Slot>,
    /// The receive of a future that is being polled, with nobody else at the lock in between. If its
    /// message lands, the same poll returns it; so it cannot be dropped with the message in hand, and
    /// need not be retractable yet.
    pub(crate) provisional: Option<Provisional>,
    /// The names of the receives that were made retractable later.
    upgraded: HashMap<CallId, OpId>,
    /// The sleeping futures that have a timeout.
    deadlines: BTreeMap<(Instant, CallId), Waker>,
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
            calls: Slab::new(),
            provisional: None,
            upgraded: HashMap::default(),
            deadlines: BTreeMap::new(),
            sleepers: Default::default(),
            callbacks: Callbacks::default(),
            wakeups: Wakeups::default(),
            counter_changes: 0,
            closed: None,
        }
    }

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.closed.is_none()
    }

    #[inline]
    pub(crate) fn check_open(&self) -> Result<()> {
        let closed = || Error::fixed(ErrorKind::Aborted, "the endpoint was closed");
        self.is_open().then_some(()).ok_or_else(closed)
    }

    /// Posts an operation on `buffers`, which stay where they are if it is not accepted.
    #[inline]
    pub(crate) fn lend(&mut self, call: CallId, op: Owned, buffers: &mut Buffers) -> Result<OpId> {
        self.check_open()?;
        self.endpoint.lend(call.0, op, buffers)
    }

    /// Makes a place for the end of a call's operation.
    #[inline]
    pub(crate) fn admit(&mut self) -> CallId {
        CallId(self.calls.insert(Slot::Waiting) as u64)
    }

    #[inline(always)]
    pub(crate) fn slot(&self, call: CallId) -> &Slot {
        &self.calls[call.0 as usize]
    }

    pub(crate) fn take(&mut self, call: CallId) -> Option<Entry> {
        match std::mem::replace(&mut self.calls[call.0 as usize], Slot::Waiting) {
            Slot::Succeeded(success) => Some(Ok(success)),
            Slot::Failed(entry) => Some(*entry),
            Slot::Waiting | Slot::Abandoned => None,
        }
    }

    /// Frees the place of a call whose operation, if it had one, has been taken.
    #[inline]
    pub(crate) fn dismiss(&mut self, call: CallId) {
        self.provisional = None;
        self.calls.remove(call.0 as usize);
    }

    /// Takes the new name of the call's receive, if that has been made retractable.
    #[inline(always)]
    pub(crate) fn take_upgraded(&mut self, call: CallId) -> Option<OpId> {
        if self.upgraded.is_empty() { None } else { self.upgraded.remove(&call) }
    }

    #[cold]
    fn upgrade(&mut self) {
        let Some(receive) = self.provisional.take() else { return };
        let (call, op) = self.endpoint.make_retractable(receive);
        self.upgraded.extend(op.map(|op| (CallId(call), op)));
    }

    /// Frees a call's place, and its buffers, once its operation has ended.
    pub(crate) fn abandon(&mut self, call: CallId) {
        match self.take(call) {
            Some(entry) => self.bury(call, entry),
            None => self.calls[call.0 as usize] = Slot::Abandoned,
        }
    }

    #[cold]
    fn bury(&mut self, call: CallId, entry: Entry) {
        self.calls.remove(call.0 as usize);
        let done = self.endpoint.complete(entry);
        if !done.buffers().is_empty() {
            self.drop_later(done);
        }
    }

    /// The destructor of a buffer's owner may be slow, or use the endpoint. So it runs when a
    /// waker's would: once the lock is free.
    pub(crate) fn drop_later(&mut self, value: impl Send + 'static) {
        struct Holder<T>(Mutex<T>);
        impl<T> Wake for Holder<T> {
            fn wake(self: Arc<Self>) {}
        }
        self.wakeups.discard([Arc::new(Holder(Mutex::new(value))).into()]);
    }

    pub(crate) fn retract(&mut self, op: OpId) {
        if let Ok((engine, wire)) = self.endpoint.runtime().parts() {
            engine.retract(wire, op);
        }
        self.wake_all(Interest::Change);
    }

    pub(crate) fn listen(&mut self, call: CallId, interest: Interest, waker: Waker) {
        self.wakeups.discard(self.sleepers[interest as usize].insert(call, waker));
    }

    pub(crate) fn wake_at(&mut self, call: CallId, deadline: Instant, waker: Waker) {
        self.wakeups.discard(self.deadlines.insert((deadline, call), waker));
    }

    /// Drops the call's wakers.
    pub(crate) fn stop_listening(&mut self, call: CallId, deadline: Option<Instant>) {
        self.wakeups.discard(deadline.and_then(|at| self.deadlines.remove(&(at, call))));
        for sleepers in self.sleepers.iter_mut().filter(|sleepers| !sleepers.is_empty()) {
            self.wakeups.discard(sleepers.remove(&call));
        }
    }

    #[inline(never)]
    fn hand_out(&mut self) {
        loop {
            let Some(success) = self.endpoint.pop_success() else {
                if !self.endpoint.has_entries() {
                    return;
                }
                let entry = self.endpoint.pop_any().expect("the queue has an entry");
                self.deliver(entry);
                continue;
            };
            match self.calls.get_mut(success.detail.context as usize) {
                Some(slot @ Slot::Waiting)
                    if self.sleepers[Interest::Completion as usize].is_empty() =>
                {
                    *slot = Slot::Succeeded(success);
                }
                _ => self.deliver(Ok(success)),
            }
        }
    }

    #[cold]
    fn deliver(&mut self, entry: Entry) {
        let call = CallId(entry.as_ref().unwrap_or_else(|it| &it.completion).detail.context);
        match self.calls.get_mut(call.0 as usize) {
            Some(Slot::Abandoned) => self.bury(call, entry),
            Some(slot) => {
                *slot = entry.map_or_else(|it| Slot::Failed(Box::new(Err(it))), Slot::Succeeded);
                self.wakeups.wake(self.sleepers[Interest::Completion as usize].remove(&call));
            }
            None => self.callbacks.complete(call, self.endpoint.complete(entry), &mut self.wakeups),
        }
    }

    #[inline(never)]
    fn wake_watchers(&mut self, moved: bool) {
        if moved {
            self.wake_all(Interest::Change);
        }
        let id = self.endpoint.id();
        if !self.sleepers[Interest::Event as usize].is_empty() && self.runtime().has_events(id) {
            self.wake_all(Interest::Event);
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
    #[inline]
    fn runtime(&mut self) -> &mut Runtime {
        self.endpoint.runtime()
    }

    #[inline(always)]
    fn collect(&mut self, mut moved: bool) {
        let changes = self.endpoint.runtime().engine().counter_changes();
        moved |= std::mem::replace(&mut self.counter_changes, changes) != changes;
        moved |= self.endpoint.reap_silent();
        if poll_task(&mut self.endpoint) {
            self.wake_all(Interest::Task);
        }
        if self.endpoint.has_entries() {
            moved = true;
            self.hand_out();
        }
        let [_, for_events, for_changes, _] = &self.sleepers;
        if !(for_events.is_empty() && for_changes.is_empty()) {
            self.wake_watchers(moved);
        }
    }

    #[inline]
    fn wakeups(&mut self) -> &mut Wakeups {
        &mut self.wakeups
    }

    /// A peer event can wait for the end of the thread's nap.
    #[inline]
    fn is_awaited(&self) -> bool {
        !self.sleepers[Interest::Completion as usize].is_empty()
            || !self.sleepers[Interest::Change as usize].is_empty()
            || self.callbacks.is_awaited()
            || task_demand(&self.endpoint) == Demand::Busy
    }

    fn halt(&mut self) {
        let _nobody_to_tell = self.close(false);
    }

    fn expire(&mut self) -> Option<Instant> {
        loop {
            let first = self.deadlines.first_entry()?;
            if first.key().0 > Instant::now() {
                return Some(first.key().0);
            }
            self.wakeups.wake([first.remove()]);
        }
    }

    #[inline(always)]
    fn hand_over(&mut self) {
        if self.provisional.is_some() {
            self.upgrade();
        }
    }

    #[inline]
    fn is_crowded(&self) -> bool {
        self.calls.len() > 1 + self.sleepers.iter().map(HashMap::len).sum::<usize>()
    }
}
