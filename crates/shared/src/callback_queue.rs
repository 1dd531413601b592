//! The callbacks of a shared endpoint, from their post until they are due.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::task::Waker;
use std::thread::JoinHandle;

use foldhash::HashMap;
use tagwire_runtime::Wakeups;
use tagwire_worker::internal::{Buffers, Owned, terms};
use tagwire_worker::{Completion, Error, ErrorKind, OpId, Result};

use crate::SharedEndpoint;
use crate::hub::{CallId, Hub};

/// Gets an error in place of a completion if a receive was cancelled or cannot be posted again.
pub(crate) type Callback =
    Box<dyn FnMut(&SharedEndpoint, Result<Completion>) -> ControlFlow<()> + Send>;

/// A callback, what to call it with, and its id if its receive may go on.
pub(crate) type Due = (Callback, Result<Completion>, Option<CallId>);

#[derive(Default)]
pub(crate) struct Callbacks {
    pub(crate) posted: HashMap<CallId, Posted>,
    /// In the order of completion. A receive has at most one entry, so peers cannot fill this.
    completed: VecDeque<(CallId, Completion)>,
    /// The thread that runs them, and its waker while it sleeps.
    pub(crate) runner: Option<JoinHandle<()>>,
    sleeper: Option<Waker>,
}

pub(crate) struct Posted {
    pub(crate) op: OpId,
    pub(crate) owned: Owned<'static>,
    /// It is a receive, and was cancelled.
    pub(crate) is_retracted: bool,
    /// `None` while it runs.
    pub(crate) callback: Option<Callback>,
}

impl Callbacks {
    /// Drops a completion that no callback waits for.
    pub(crate) fn complete(&mut self, id: CallId, done: Completion, wakeups: &mut Wakeups) {
        if self.posted.contains_key(&id) {
            self.completed.push_back((id, done));
            self.rouse(wakeups);
        }
    }

    pub(crate) fn rouse(&mut self, wakeups: &mut Wakeups) {
        wakeups.wake(self.sleeper.take());
    }

    #[inline]
    pub(crate) fn is_awaited(&self) -> bool {
        self.sleeper.is_some() && !self.posted.is_empty()
    }
}

impl Hub {
    /// The next callback to run; `Some(None)` once there will be no more.
    pub(crate) fn next_due(&mut self, waker: Option<Waker>) -> Option<Option<Due>> {
        let Some((id, mut done)) = self.callbacks.completed.pop_front() else {
            self.callbacks.sleeper = waker;
            return self.check_open().is_err().then_some(None);
        };
        let mut posted = self.callbacks.posted.remove(&id).expect("it stays until it is due");
        let callback = posted.callback.take().expect("it is posted only between its calls");
        // A message was the engine's until now, so that a cancel lost none.
        self.endpoint.settle(posted.op, &mut done);
        let outcome = if posted.is_retracted { Err(cancelled()) } else { Ok(done) };
        let may_go_on = outcome.as_ref().is_ok_and(|done| may_go_on(&posted.owned, done));
        self.callbacks.posted.extend(may_go_on.then_some((id, posted)));
        Some(Some((callback, outcome, may_go_on.then_some(id))))
    }

    /// Posts a persistent receive again, or else returns its last call.
    pub(crate) fn resume(&mut self, id: CallId, callback: Callback) -> Option<Due> {
        let mut posted = self.callbacks.posted.remove(&id).expect("it stays while it runs");
        let again = match posted.is_retracted {
            true => Err(cancelled()),
            false => self.lend(id, posted.owned, &mut Buffers::new()),
        };
        match again {
            Ok(op) => (posted.op, posted.callback) = (op, Some(callback)),
            Err(error) => return Some((callback, Err(error), None)),
        }
        self.callbacks.posted.insert(id, posted);
        None
    }
}

/// Whether it is a receive whose outcome concerns only one message, so that others may follow.
fn may_go_on(owned: &Owned, done: &Completion) -> bool {
    let Owned::RecvVec(options, _) = owned else { return false };
    match done.error().map(Error::kind) {
        None | Some(ErrorKind::Truncated | ErrorKind::Withdrawn | ErrorKind::System) => true,
        Some(_) => terms(options).source.is_none() && done.peer().is_some(),
    }
}

fn cancelled() -> Error {
    Error::fixed(ErrorKind::Cancelled, "the receive was cancelled")
}
