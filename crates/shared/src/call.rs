//! One blocking call or future, from its post to its outcome or its abandonment.

use std::task::Waker;

use tagwire_engine::{Entry, Started};
use tagwire_runtime::{Driven, Shared};
use tagwire_worker::internal::{Mailbox, Outcome, give_up, interrupt, timed_out};
use tagwire_worker::{EndpointId, ErrorKind, OpId, Result, Worker};

use crate::hub::{CallId, Hub, Interest};

/// How an operation ends when its call gives up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// At once, whatever the peer does.
    Recall,
    /// At once, and its message goes to the next receive even if it has landed.
    Retract,
    /// It is cancelled if it can be, and else finishes unobserved.
    Cancel,
}

/// Leaves nothing behind in the hub when it is dropped.
pub(crate) struct Call<'a> {
    shared: &'a Shared<Hub>,
    id: CallId,
    ending: Ending,
    ends_on_event: bool,
    pub(crate) op: Option<OpId>,
    /// The hub may have an operation or a waker of this call.
    is_known: bool,
}

impl<'a> Call<'a> {
    pub(crate) fn new(shared: &'a Shared<Hub>, ending: Ending, ends_on_event: bool) -> Self {
        Self { shared, id: CallId::new(), ending, ends_on_event, op: None, is_known: false }
    }

    /// Posts the operation once there is room for it, and looks for its outcome.
    pub(crate) fn advance(
        &mut self,
        hub: &mut Hub,
        waker: Option<Waker>,
        post: impl FnOnce(&mut Hub, CallId) -> Result<Started>,
    ) -> Option<Outcome> {
        // Set first, in case the post panics half-way.
        self.is_known = true;
        let op = match self.op {
            Some(op) => op,
            None => match post(hub, self.id) {
                Ok(Started::Pending(op)) => {
                    self.op = Some(op);
                    hub.expect(self.id);
                    op
                }
                Err(error) if error.kind() == ErrorKind::TryAgain => {
                    hub.listen(self.id, Interest::Change, waker);
                    return None;
                }
                over => return Some(self.finish(hub, over.map(|_| None))),
            },
        };
        if let Some(done) = hub.take(self.id) {
            return Some(self.finish(hub, Ok(Some(done))));
        }
        if self.ends_on_event {
            if let Some(outcome) = interrupt(&mut Locked(self, hub), op) {
                return Some(self.finish(hub, outcome));
            }
            hub.listen(self.id, Interest::Event, waker.clone());
        }
        hub.listen(self.id, Interest::Completion, waker);
        None
    }

    /// Looks for something other than an operation's outcome.
    pub(crate) fn watch<T>(
        &mut self,
        hub: &mut Hub,
        (interest, waker): (Interest, Option<Waker>),
        find: impl FnOnce(&mut Hub) -> Option<Result<T>>,
    ) -> Option<Result<T>> {
        if let Some(found) = hub.check_open().err().map(Err).or_else(|| find(hub)) {
            return Some(self.finish(hub, found));
        }
        self.is_known = true;
        hub.listen(self.id, interest, waker);
        None
    }

    pub(crate) fn time_out(&mut self, hub: &mut Hub) -> Outcome {
        let outcome = give_up(&mut Locked(self, hub), self.op, |_| timed_out());
        self.finish(hub, outcome)
    }

    fn finish<T>(&mut self, hub: &mut Hub, outcome: T) -> T {
        hub.forget(self.id);
        self.is_known = false;
        outcome
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if self.is_known {
            // In a forked child nothing runs that could touch the memory.
            let _forked = self.shared.visit(|hub| {
                Locked(self, hub).end(self.op);
                hub.forget(self.id);
            });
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
        self.1.take(self.0.id)
    }

    fn end(&mut self, op: Option<OpId>) {
        let Self(call, hub) = self;
        match (call.ending, op) {
            (Ending::Recall, op) => hub.endpoint.recall(call.id.0, op),
            (Ending::Retract, Some(op)) => hub.retract(op),
            (Ending::Cancel, Some(op)) => drop(hub.endpoint.cancel(op)),
            (_, None) => {}
        }
        hub.collect(call.ending == Ending::Recall);
    }
}
