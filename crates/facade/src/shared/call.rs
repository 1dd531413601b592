//! One blocking call or future, from its post to its outcome or its abandonment.

use std::task::Waker;

use tagwire_engine::Started;
use tagwire_runtime::{Driven, Shared};

use super::hub::{CallId, Hub, Interest};
use crate::{Completion, Error, ErrorKind, OpId, Result};

/// How an operation ends when its call gives up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// At once, whatever the peer does.
    Recall,
    /// At once, and its message goes to the next receive even if it has landed.
    Retract,
    /// It is cancelled if it can be, and else finishes unobserved.
    Cancel,
}

/// Leaves nothing behind in the hub when it is dropped.
pub(super) struct Call<'a> {
    shared: &'a Shared<Hub>,
    id: CallId,
    ending: Ending,
    ends_on_event: bool,
    op: Option<OpId>,
    /// The hub may have an operation or a waker of this call.
    is_known: bool,
}

/// `None` if the operation succeeded on the spot.
pub(super) type Outcome = Result<Option<Completion>>;

impl<'a> Call<'a> {
    pub(super) fn new(shared: &'a Shared<Hub>, ending: Ending, ends_on_event: bool) -> Self {
        Self { shared, id: CallId::new(), ending, ends_on_event, op: None, is_known: false }
    }

    /// Posts the operation once there is room for it, and looks for its outcome.
    pub(super) fn advance(
        &mut self,
        hub: &mut Hub,
        waker: Option<Waker>,
        post: impl FnOnce(&mut Hub, CallId) -> Result<Started>,
    ) -> Option<Outcome> {
        // Set first, in case the post panics half-way.
        self.is_known = true;
        if self.op.is_none() {
            match hub.check_open().and_then(|()| post(hub, self.id)) {
                Ok(Started::Pending(op)) => self.op = Some(op),
                Err(error) if error.kind() == ErrorKind::TryAgain => {
                    hub.listen(self.id, Interest::Change, waker);
                    return None;
                }
                over => return Some(self.finish(hub, over.map(|_| None))),
            }
            hub.expect(self.id);
        }
        if let Some(mut done) = hub.take(self.id) {
            if let (Ending::Retract, Some(op)) = (self.ending, self.op) {
                hub.settle(op, &mut done);
            }
            return Some(self.finish(hub, Ok(Some(done))));
        }
        if self.ends_on_event {
            if hub.endpoint.runtime.has_events(hub.endpoint.id) {
                return Some(self.give_up(hub, |hub| {
                    hub.endpoint.next_event().expect("an event was just seen").cause
                }));
            }
            hub.listen(self.id, Interest::Event, waker.clone());
        }
        hub.listen(self.id, Interest::Completion, waker);
        None
    }

    /// Looks for something other than an operation's outcome.
    pub(super) fn watch<T>(
        &mut self,
        hub: &mut Hub,
        (interest, waker): (Interest, Option<Waker>),
        find: impl FnOnce(&mut Hub) -> Option<Result<T>>,
    ) -> Option<Result<T>> {
        if let Some(found) = hub.check_open().map_or_else(|error| Some(Err(error)), |()| find(hub))
        {
            return Some(self.finish(hub, found));
        }
        self.is_known = true;
        hub.listen(self.id, interest, waker);
        None
    }

    /// Ends the operation with the error that `why` makes, unless it has completed by itself.
    pub(super) fn give_up(
        &mut self,
        hub: &mut Hub,
        why: impl FnOnce(&mut Hub) -> Error,
    ) -> Outcome {
        self.end(hub);
        let outcome = match hub.take(self.id) {
            Some(mut done) => {
                if done.error().is_some_and(|error| error.kind() == ErrorKind::Cancelled) {
                    let why = why(hub);
                    done.error = Some(why.peer().or(done.peer).into_iter().fold(why, Error::about));
                }
                Ok(Some(done))
            }
            None => Err(why(hub)),
        };
        self.finish(hub, outcome)
    }

    fn end(&mut self, hub: &mut Hub) {
        match (self.ending, self.op) {
            (Ending::Recall, op) => hub.recall(self.id, op),
            (Ending::Retract, Some(op)) => hub.retract(op),
            (Ending::Cancel, Some(op)) => drop(hub.endpoint.cancel(op)),
            (_, None) => {}
        }
        hub.collect(false);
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
                self.end(hub);
                hub.forget(self.id);
            });
        }
    }
}
