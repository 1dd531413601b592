//! Counters, and what they are bound to.

use tagwire::{Count, Counted, CounterId, Worker};

use super::State;
use crate::abi::*;
use crate::errno::{Result, require};

/// The flag that binds a counter to each kind of operation, and marks that kind's completions.
pub(super) const KINDS: [(u64, Counted); 6] = [
    (FI_SEND, Counted::Send),
    (FI_READ, Counted::Read),
    (FI_WRITE, Counted::Write),
    (FI_RECV, Counted::Recv),
    (FI_REMOTE_READ, Counted::RemoteRead),
    (FI_REMOTE_WRITE, Counted::RemoteWrite),
];

/// An endpoint's counters, in the order of [`KINDS`].
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Bindings(pub(super) [Option<CounterId>; KINDS.len()]);

impl Bindings {
    /// Counts an operation that the worker does not, by the flags of its completion.
    pub(super) fn count(&self, worker: &mut Worker, flags: u64, succeeded: bool) {
        let kind = KINDS.iter().position(|(flag, _)| flags & flag != 0);
        let _bound_counters_stay_open = match kind.and_then(|kind| self.0[kind]) {
            Some(counter) if succeeded => worker.add_to_counter(counter, 1),
            Some(counter) => worker.add_to_counter_errors(counter, 1),
            None => Ok(()),
        };
    }
}

#[derive(Debug)]
pub(super) struct Counter {
    /// What the application last learnt of it.
    seen: Count,
    /// What a poll set compares it with.
    polled: Count,
    regions: usize,
}

impl State {
    pub(crate) fn open_counter(&mut self) -> Result<CounterId> {
        let id = self.worker.open_counter();
        let seen = self.worker.count(id)?;
        self.counters.insert(id, Counter { seen, polled: seen, regions: 0 });
        Ok(id)
    }

    pub(crate) fn close_counter(&mut self, id: CounterId) -> Result<()> {
        let is_bound = self.endpoints.iter().any(|(_, it)| it.counters.0.contains(&Some(id)));
        require(!is_bound && self.counters[&id].regions == 0, FI_EBUSY)?;
        self.worker.close_counter(id)?;
        self.counters.remove(&id);
        Ok(())
    }

    /// Reads a counter for the application. The second count is what it saw before.
    pub(crate) fn observe(&mut self, id: CounterId) -> Result<(Count, Count)> {
        let count = self.worker.count(id)?;
        let counter = self.counters.get_mut(&id);
        Ok((count, counter.map_or(count, |it| std::mem::replace(&mut it.seen, count))))
    }

    /// Whether a counter has changed since this was last asked, other than by the application.
    pub(crate) fn poll_counter(&mut self, id: CounterId) -> bool {
        let Ok(count) = self.worker.count(id) else { return false };
        self.counters
            .get_mut(&id)
            .is_some_and(|it| std::mem::replace(&mut it.polled, count) != count)
    }

    /// Makes a change of the application's own, which poll sets do not report.
    pub(crate) fn change_counter(
        &mut self,
        id: CounterId,
        change: impl FnOnce(&mut Worker) -> tagwire::Result<()>,
    ) -> Result<()> {
        change(&mut self.worker)?;
        self.poll_counter(id);
        Ok(())
    }

    /// Notes that a region is bound to a counter now, or is no longer.
    pub(crate) fn note_region(&mut self, id: CounterId, is_bound: bool) {
        if let Some(counter) = self.counters.get_mut(&id) {
            counter.regions = if is_bound { counter.regions + 1 } else { counter.regions - 1 };
        }
    }
}
