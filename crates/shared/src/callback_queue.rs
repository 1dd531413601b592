//! The callbacks of a shared endpoint, from their post until they are due.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::task::Waker;
use std::thread::JoinHandle;

use foldhash::HashMap;
use tagwire_runtime::Wakeups;
use tagwire_worker::internal::{Buffers, Owned, message, terms, with_context};
use tagwire_worker::{Completion, Error, ErrorKind, OpId, RecvOptions, Result, Status};

use crate::SharedEndpoint;
use crate::hub::{CallId, Hub};

pub(crate) type Received = Result<(Status, Vec<u8>)>;
pub(crate) type OnSent = Box<dyn FnOnce(&SharedEndpoint, Completion) + Send>;
pub(crate) type OnReceived = Box<dyn FnMut(&SharedEndpoint, Received) -> ControlFlow<()> + Send>;

#[derive(Default)]
pub(crate) struct Callbacks {
    pub(crate) sends: HashMap<CallId, Sending>,
    pub(crate) receives: HashMap<CallId, Receiving>,
    /// In the order of completion. A receive has at most one entry, so peers cannot fill this.
    completed: VecDeque<(CallId, Completion)>,
    /// The thread that runs them, and its waker while it sleeps.
    pub(crate) runner: Option<JoinHandle<()>>,
    sleeper: Option<Waker>,
}

pub(crate) struct Sending {
    pub(crate) op: OpId,
    /// The user's.
    pub(crate) context: u64,
    pub(crate) callback: OnSent,
}

pub(crate) struct Receiving {
    pub(crate) op: OpId,
    pub(crate) options: RecvOptions,
    pub(crate) limit: usize,
    pub(crate) is_cancelled: bool,
    /// `None` while it runs.
    pub(crate) callback: Option<OnReceived>,
}

/// A callback and what to call it with.
pub(crate) enum Due {
    Sent(OnSent, Completion),
    /// With an id if the receive may go on.
    Received(OnReceived, Received, Option<CallId>),
}

impl Callbacks {
    /// Drops a completion that no callback waits for.
    pub(crate) fn complete(&mut self, id: CallId, done: Completion, wakeups: &mut Wakeups) {
        if self.sends.contains_key(&id) || self.receives.contains_key(&id) {
            self.completed.push_back((id, done));
            self.rouse(wakeups);
        }
    }

    pub(crate) fn rouse(&mut self, wakeups: &mut Wakeups) {
        wakeups.wake(self.sleeper.take());
    }

    pub(crate) fn is_awaited(&self) -> bool {
        self.sleeper.is_some() && !(self.sends.is_empty() && self.receives.is_empty())
    }
}

impl Hub {
    /// The next callback to run; `Some(None)` once there will be no more.
    pub(crate) fn next_due(&mut self, waker: Option<Waker>) -> Option<Option<Due>> {
        let Some((id, mut done)) = self.callbacks.completed.pop_front() else {
            self.callbacks.sleeper = waker;
            return self.check_open().is_err().then_some(None);
        };
        if let Some(Sending { context, callback, .. }) = self.callbacks.sends.remove(&id) {
            return Some(Some(Due::Sent(callback, with_context(done, context))));
        }
        let receiving = self.callbacks.receives.get_mut(&id).expect("it stays until it is due");
        let callback = receiving.callback.take().expect("it is posted only between its calls");
        let (op, is_cancelled) = (receiving.op, receiving.is_cancelled);
        let is_last = is_cancelled || !lets_receive_go_on(&done, &receiving.options);
        if is_last {
            self.callbacks.receives.remove(&id);
        }
        // The message was the engine's until now, so that a cancel lost none.
        self.endpoint.settle(op, &mut done);
        let received = if is_cancelled { Err(cancelled()) } else { message(done) };
        Some(Some(Due::Received(callback, received, (!is_last).then_some(id))))
    }

    /// Posts a persistent receive again, or else returns its last call.
    pub(crate) fn resume(&mut self, id: CallId, callback: OnReceived) -> Option<Due> {
        let mut receiving = self.callbacks.receives.remove(&id).expect("it stays while it runs");
        let posted = if receiving.is_cancelled {
            Err(cancelled())
        } else {
            self.lend(id, Owned::RecvVec(receiving.options, receiving.limit), &mut Buffers::new())
        };
        match posted {
            Ok(op) => (receiving.op, receiving.callback) = (op, Some(callback)),
            Err(error) => return Some(Due::Received(callback, Err(error), None)),
        }
        self.callbacks.receives.insert(id, receiving);
        None
    }
}

/// Whether the outcome concerns only one message, so that others may follow.
fn lets_receive_go_on(done: &Completion, options: &RecvOptions) -> bool {
    match done.error().map(Error::kind) {
        None | Some(ErrorKind::Truncated | ErrorKind::Withdrawn | ErrorKind::System) => true,
        Some(_) => terms(options).source.is_none() && done.peer().is_some(),
    }
}

fn cancelled() -> Error {
    Error::fixed(ErrorKind::Cancelled, "the receive was cancelled")
}
