//! Counters, and the operations that wait for them.

use std::collections::{BTreeMap, VecDeque};

use tagwire_transport::internal::cold_path;

use crate::request::Op;
use crate::slab::Slab;
use crate::{Channel, CounterId, EndpointId, Engine, Error, ErrorKind};

/// The operations that a counter can be bound to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Counted {
    /// Sends and injects.
    Send,
    /// Received messages.
    Recv,
    /// Reads and fetching atomics.
    Read,
    /// Writes and the other atomics.
    Write,
    /// Peers' reads and fetching atomics.
    RemoteRead,
    /// Peers' writes and other atomics.
    RemoteWrite,
}

/// An endpoint's counters, indexed by [`Counted`].
pub(crate) type Bindings = [Option<CounterId>; 6];

/// Holds an operation back until a counter reaches a threshold.
#[derive(Clone, Copy, Debug)]
pub struct Trigger {
    /// The counter.
    pub counter: CounterId,
    /// The least value at which the operation is posted.
    pub threshold: u64,
}

/// An operation's place among those that wait.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Armed {
    trigger: Trigger,
    serial: u64,
}

#[derive(Debug, Default)]
struct Counter {
    value: u64,
    errors: u64,
    waiting: BTreeMap<(u64, u64), Op>,
}

#[derive(Debug)]
pub(crate) struct Counters {
    table: Slab<CounterId, Counter>,
    next_serial: u64,
    /// Operations whose threshold was reached, for the next pump to post.
    fired: VecDeque<Op>,
    /// How often any counter has changed.
    changes: u64,
    /// Some endpoint counts its sends, so the short path has to look.
    counts_sends: bool,
}

impl Counters {
    pub(crate) fn new(salt: u32) -> Self {
        let (next_serial, fired, changes, counts_sends) = Default::default();
        Self { table: Slab::new(salt), next_serial, fired, changes, counts_sends }
    }

    pub(crate) fn check(&self, counter: CounterId) -> Result<(), Error> {
        self.table.get(counter).map(drop).ok_or_else(unknown_counter)
    }

    #[inline]
    pub(crate) fn may_count_sends(&self) -> bool {
        self.counts_sends
    }

    /// How many operations have reached their thresholds and wait to be posted.
    #[inline]
    pub(crate) fn fired(&self) -> usize {
        self.fired.len()
    }

    pub(crate) fn next_fired(&mut self) -> Option<Op> {
        self.fired.pop_front()
    }

    #[inline]
    pub(crate) fn count(&mut self, counter: Option<CounterId>, amount: usize, succeeded: bool) {
        if let Some(counter) = counter {
            cold_path();
            let _closed = self.change(counter, |value, errors| {
                let count = if succeeded { value } else { errors };
                *count = count.wrapping_add(amount as u64);
            });
        }
    }

    fn change(
        &mut self,
        counter: CounterId,
        change: impl FnOnce(&mut u64, &mut u64),
    ) -> Result<(), Error> {
        let counter = self.table.get_mut(counter).ok_or_else(unknown_counter)?;
        change(&mut counter.value, &mut counter.errors);
        self.changes += 1;
        while let Some(first) = counter.waiting.first_entry()
            && first.key().0 <= counter.value
        {
            self.fired.push_back(first.remove());
        }
        Ok(())
    }

    /// Makes `op` wait for a counter that has been checked.
    pub(crate) fn arm(&mut self, trigger: Trigger, op: Op) -> Armed {
        let serial = self.next_serial;
        self.next_serial += 1;
        let counter = &mut self.table[trigger.counter];
        if trigger.threshold <= counter.value {
            self.fired.push_back(op);
        } else {
            counter.waiting.insert((trigger.threshold, serial), op);
        }
        Armed { trigger, serial }
    }

    /// The operations that wait for a counter, or for the pump that posts them.
    pub(crate) fn armed(&self) -> impl Iterator<Item = Op> {
        let waiting = self.table.sorted().flat_map(|(_, counter)| counter.waiting.values());
        self.fired.iter().chain(waiting).copied()
    }

    pub(crate) fn disarm(&mut self, armed: Armed) {
        if let Some(counter) = self.table.get_mut(armed.trigger.counter) {
            counter.waiting.remove(&(armed.trigger.threshold, armed.serial));
        }
    }
}

impl Engine {
    /// Opens a counter at zero.
    pub fn open_counter(&mut self) -> CounterId {
        self.counters.table.insert(Counter::default())
    }

    /// Closes a counter that no operation waits for. What was bound to it stops counting.
    pub fn close_counter(&mut self, counter: CounterId) -> Result<(), Error> {
        if !self.counters.table.get(counter).ok_or_else(unknown_counter)?.waiting.is_empty() {
            let text = "triggered operations wait for this counter; cancel them first";
            return Err(Error::fixed(ErrorKind::Busy, text));
        }
        self.counters.table.remove(counter);
        Ok(())
    }

    /// Counts an endpoint's operations of one kind on `counter`, in place of any other.
    pub fn bind_counter(
        &mut self,
        endpoint: EndpointId,
        counted: Counted,
        counter: CounterId,
    ) -> Result<(), Error> {
        self.counters.check(counter)?;
        self.endpoint_mut(endpoint)?.counters[counted as usize] = Some(counter);
        self.counters.counts_sends |= counted == Counted::Send;
        Ok(())
    }

    /// A counter's successes and errors.
    pub fn counter(&self, counter: CounterId) -> Result<(u64, u64), Error> {
        let counter = self.counters.table.get(counter).ok_or_else(unknown_counter)?;
        Ok((counter.value, counter.errors))
    }

    /// Changes a counter's successes and errors. The next pump posts what that triggers.
    pub fn change_counter(
        &mut self,
        counter: CounterId,
        change: impl FnOnce(&mut u64, &mut u64),
    ) -> Result<(), Error> {
        self.counters.change(counter, change)
    }

    /// A number that changes whenever a counter does.
    #[doc(hidden)]
    #[inline]
    pub fn counter_changes(&self) -> u64 {
        self.counters.changes
    }

    pub(crate) fn count(&mut self, endpoint: EndpointId, counted: Counted, succeeded: bool) {
        let counter = self.endpoints.get(endpoint).and_then(|at| at.counters[counted as usize]);
        self.counters.count(counter, 1, succeeded);
    }

    /// A library's private messages are not counted.
    #[inline]
    pub(crate) fn count_receives(
        &mut self,
        endpoint: EndpointId,
        channel: Channel,
        amount: usize,
        succeeded: bool,
    ) {
        let at = self.endpoints.get(endpoint).filter(|_| channel != Channel::Private);
        let counter = at.and_then(|at| at.counters[Counted::Recv as usize]);
        self.counters.count(counter, amount, succeeded);
    }
}

fn unknown_counter() -> Error {
    Error::invalid("this counter is closed, or belongs to another worker")
}
