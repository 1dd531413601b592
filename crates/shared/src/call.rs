//! One blocking call or future, from its post to its outcome or its abandonment.

use std::task::Waker;
use std::time::{Duration, Instant};

use tagwire_engine::{Entry, Started};
use tagwire_runtime::{Driven, Shared};
use tagwire_worker::internal::{Mailbox, Outcome, give_up, interrupt, timed_out};
use tagwire_worker::{EndpointId, ErrorKind, OpId, Result, Worker};

use crate::hub::{CallId, Hub, Interest, Slot};

/// How an operation ends when its call gives up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// At once, whatever the peer does.
    Recall,
    /// At once, and its message goes to the next receive even if it has landed.
    Retract,
    /// It is cancelled if it can be, and else finishes unobserved. A timeout recalls it.
    Cancel,
}

/// Leaves nothing behind in the hub when it is dropped.
pub(crate) struct Call<'a> {
    shared: &'a Shared<Hub>,
    /// While it has a place in the hub.
    id: Option<CallId>,
    ending: Ending,
    ends_on_event: bool,
    op: Option<OpId>,
    /// A future's. A thread keeps its own time.
    deadline: Option<Instant>,
    has_looked: bool,
    has_listened: bool,
}

impl<'a> Call<'a> {
    #[inline]
    pub(crate) fn new(shared: &'a Shared<Hub>, ending: Ending, ends_on_event: bool) -> Self {
        let (id, op, deadline) = (None, None, None);
        Self {
            shared,
            id,
            ending,
            ends_on_event,
            op,
            deadline,
            has_looked: false,
            has_listened: false,
        }
    }

    /// Has the hub wake the call, and end it with `TimedOut`, after `timeout`.
    #[inline]
    pub(crate) fn within(mut self, timeout: Option<Duration>) -> Self {
        self.deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        self
    }

    /// Posts the operation once there is room for it, and looks for its outcome. `read` sees that
    /// where it is, which spares the short path copying it about.
    #[inline(always)]
    pub(crate) fn advance<R>(
        &mut self,
        hub: &mut Hub,
        waker: Option<Waker>,
        post: impl FnOnce(&mut Hub, CallId) -> Result<Started>,
        read: impl FnOnce(&mut Hub, Option<OpId>, Option<Entry>) -> Result<R>,
    ) -> Option<Result<R>> {
        // Noted first, in case the post panics half-way.
        let id = *self.id.get_or_insert_with(|| hub.admit());
        if self.op.is_none() {
            match post(hub, id) {
                Ok(Started::Done) => {
                    self.finish(hub);
                    return Some(read(hub, None, None));
                }
                Ok(Started::Pending(op)) => self.op = Some(op),
                Err(error) if error.kind() == ErrorKind::TryAgain => {}
                Err(error) => {
                    self.finish(hub);
                    return Some(Err(error));
                }
            }
            hub.collect(false);
        } else if let Some(op) = hub.take_upgraded(id) {
            self.op = Some(op);
        }
        match *hub.slot(id) {
            Slot::Succeeded(success) => {
                self.finish(hub);
                Some(read(hub, self.op, Some(Ok(success))))
            }
            Slot::Waiting if waker.is_none() && !self.ends_on_event && self.deadline.is_none() => {
                None
            }
            _ => Some(self.wait_on(hub, waker)?.and_then(|entry| read(hub, self.op, entry))),
        }
    }

    /// Sees whether the wait ends otherwise than in success, and else listens.
    #[inline(never)]
    fn wait_on(&mut self, hub: &mut Hub, waker: Option<Waker>) -> Option<Outcome> {
        if let Some(failure) = Locked(self, hub).take() {
            return Some(self.finish_early(hub, Ok(Some(failure)), waker));
        }
        if waker.is_some() {
            self.make_retractable(hub);
        }
        if let Some(op) = self.op.filter(|_| self.ends_on_event) {
            if let Some(outcome) = interrupt(&mut Locked(self, hub), op) {
                return Some(self.finish_early(hub, outcome, waker));
            }
            self.listen(hub, Interest::Event, waker.clone());
        }
        if self.is_late() {
            hub.wakeups.discard(waker);
            return Some(self.time_out(hub));
        }
        self.listen(hub, self.op.map_or(Interest::Change, |_| Interest::Completion), waker);
        None
    }

    /// Looks for something other than an operation's outcome.
    pub(crate) fn watch<T>(
        &mut self,
        hub: &mut Hub,
        (interest, waker): (Interest, Option<Waker>),
        find: impl FnOnce(&mut Hub) -> Option<Result<T>>,
    ) -> Option<Result<T>> {
        let found = hub.check_open().err().map(Err).or_else(|| find(hub));
        let found = found.or_else(|| self.is_late().then(|| Err(timed_out())));
        match found {
            Some(_) => {
                hub.wakeups.discard(waker);
                self.finish(hub);
            }
            None => self.listen(hub, interest, waker),
        }
        found
    }

    pub(crate) fn time_out(&mut self, hub: &mut Hub) -> Outcome {
        if self.ending == Ending::Cancel {
            self.ending = Ending::Recall;
        }
        let outcome = give_up(&mut Locked(self, hub), self.op, |_| timed_out());
        self.finish_early(hub, outcome, None)
    }

    /// Comes before the call sleeps, since others then make the progress.
    fn make_retractable(&mut self, hub: &mut Hub) {
        hub.hand_over();
        self.op = self.id.and_then(|id| hub.take_upgraded(id)).or(self.op);
    }

    /// Never at the first look, which comes before any progress.
    fn is_late(&mut self) -> bool {
        std::mem::replace(&mut self.has_looked, true)
            && self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    fn listen(&mut self, hub: &mut Hub, interest: Interest, waker: Option<Waker>) {
        let Some(waker) = waker else { return };
        let id = *self.id.get_or_insert_with(|| hub.admit());
        self.has_listened = true;
        if let Some(deadline) = self.deadline {
            hub.wake_at(id, deadline, waker.clone());
        }
        hub.listen(id, interest, waker);
    }

    #[inline(always)]
    fn finish(&mut self, hub: &mut Hub) {
        if let Some(id) = self.leave(hub) {
            hub.dismiss(id);
        }
    }

    /// An error in place of an entry means that the entry, if there is to be one, has yet to come.
    fn finish_early(&mut self, hub: &mut Hub, outcome: Outcome, waker: Option<Waker>) -> Outcome {
        hub.wakeups.discard(waker);
        match outcome {
            Ok(_) => self.finish(hub),
            Err(_) => self.abandon(hub),
        }
        outcome
    }

    fn abandon(&mut self, hub: &mut Hub) {
        match (self.leave(hub), self.op) {
            (Some(id), Some(_)) => hub.abandon(id),
            (Some(id), None) => hub.dismiss(id),
            (None, _) => {}
        }
    }

    #[inline(always)]
    fn leave(&mut self, hub: &mut Hub) -> Option<CallId> {
        let id = self.id.take()?;
        if self.has_listened {
            hub.stop_listening(id, self.deadline);
        }
        Some(id)
    }

    #[cold]
    fn give_up_unfinished(&mut self) {
        // In a forked child nothing runs that could touch the memory.
        let _forked = self.shared.visit(|hub| {
            Locked(self, hub).end(self.op);
            self.abandon(hub);
        });
    }
}

impl Drop for Call<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.id.is_some() {
            self.give_up_unfinished();
        }
    }
}

/// A call and its hub, under the lock.
struct Locked<'h, 'a>(&'h Call<'a>, &'h mut Hub);

impl Mailbox for Locked<'_, '_> {
    fn worker(&mut self) -> (&mut Worker, EndpointId) {
        let id = self.1.endpoint.id();
        (&mut self.1.endpoint, id)
    }

    fn take(&mut self) -> Option<Entry> {
        self.1.take(self.0.id?)
    }

    fn end(&mut self, op: Option<OpId>) {
        let Self(Call { id: Some(id), ending, .. }, hub) = self else { return };
        match (ending, op) {
            // Without `op` there is one only if its post has panicked. It must not outlive the slot.
            (Ending::Recall, _) | (_, None) => hub.endpoint.recall(id.0, op),
            (Ending::Retract, Some(op)) => {
                hub.hand_over();
                let op = hub.take_upgraded(*id).unwrap_or(op);
                hub.retract(op);
            }
            (Ending::Cancel, Some(op)) => drop(hub.endpoint.cancel(op)),
        }
        hub.collect(*ending == Ending::Recall);
    }
}
