//! The callbacks of a shared endpoint, from their post until they are due.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::task::Waker;
use std::thread::JoinHandle;

use foldhash::HashMap;
use tagwire_engine::{Target, When};
use tagwire_runtime::Wakeups;

use super::SharedEndpoint;
use super::blocking::message;
use super::hub::{CallId, Hub};
use crate::{Completion, Error, ErrorKind, OpId, RecvOptions, Result, Status};

pub(super) type Received = Result<(Status, Vec<u8>)>;
pub(super) type OnSent = Box<dyn FnOnce(&SharedEndpoint, Completion) + Send>;
pub(super) type OnReceived = Box<dyn FnMut(&SharedEndpoint, Received) -> ControlFlow<()> + Send>;

#[derive(Default)]
pub(super) struct Callbacks {
    pub(super) sends: HashMap<CallId, Sending>,
    pub(super) receives: HashMap<CallId, Receiving>,
    /// In the order of completion. A receive has at most one entry, so peers cannot fill this.
    completed: VecDeque<(CallId, Completion)>,
    /// The thread that runs them, and its waker while it sleeps.
    pub(super) runner: Option<JoinHandle<()>>,
    sleeper: Option<Waker>,
}

pub(super) struct Sending {
    pub(super) op: OpId,
    /// The user's.
    pub(super) context: u64,
    pub(super) callback: OnSent,
}

pub(super) struct Receiving {
    pub(super) op: OpId,
    pub(super) options: RecvOptions,
    pub(super) limit: usize,
    pub(super) is_cancelled: bool,
    /// `None` while it runs.
    pub(super) callback: Option<OnReceived>,
}

/// A callback and what to call it with.
pub(super) enum Due {
    Sent(OnSent, Completion),
    /// With an id if the receive may go on.
    Received(OnReceived, Received, Option<CallId>),
}

impl Callbacks {
    /// Drops a completion that no callback waits for.
    pub(super) fn complete(&mut self, id: CallId, done: Completion, wakeups: &mut Wakeups) {
        if self.sends.contains_key(&id) || self.receives.contains_key(&id) {
            self.completed.push_back((id, done));
            self.rouse(wakeups);
        }
    }

    pub(super) fn rouse(&mut self, wakeups: &mut Wakeups) {
        wakeups.wake(self.sleeper.take());
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.sleeper.is_some() && !(self.sends.is_empty() && self.receives.is_empty())
    }
}

impl Hub {
    /// The message stays the engine's until its callback is due, so that a cancel loses none.
    pub(super) fn post_for_callback(
        &mut self,
        id: CallId,
        options: RecvOptions,
        limit: usize,
    ) -> Result<OpId> {
        self.check_open()?;
        let (target, report) = (Target::RetractableSized { limit }, self.report(id, When::Always));
        self.endpoint.worker.start_recv_into(self.endpoint.id, options, target, report)
    }

    /// The next callback to run; `Some(None)` once there will be no more.
    pub(super) fn next_due(&mut self, waker: Option<Waker>) -> Option<Option<Due>> {
        let Some((id, mut done)) = self.callbacks.completed.pop_front() else {
            self.callbacks.sleeper = waker;
            return self.check_open().is_err().then_some(None);
        };
        if let Some(Sending { context, callback, .. }) = self.callbacks.sends.remove(&id) {
            done.detail.context = context;
            return Some(Some(Due::Sent(callback, done)));
        }
        let receiving = self.callbacks.receives.get_mut(&id).expect("it stays until it is due");
        let callback = receiving.callback.take().expect("it is posted only between its calls");
        let (op, is_cancelled) = (receiving.op, receiving.is_cancelled);
        let is_last = is_cancelled || !lets_receive_go_on(&done, &receiving.options);
        if is_last {
            self.callbacks.receives.remove(&id);
        }
        self.settle(op, &mut done);
        let received = if is_cancelled { Err(cancelled()) } else { done.ok().map(message) };
        Some(Some(Due::Received(callback, received, (!is_last).then_some(id))))
    }

    /// Posts a persistent receive again, or else returns its last call.
    pub(super) fn resume(&mut self, id: CallId, callback: OnReceived) -> Option<Due> {
        let mut receiving = self.callbacks.receives.remove(&id).expect("it stays while it runs");
        let posted = if receiving.is_cancelled {
            Err(cancelled())
        } else {
            self.post_for_callback(id, receiving.options, receiving.limit)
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
        Some(_) => options.wanted.source.is_none() && done.peer.is_some(),
    }
}

fn cancelled() -> Error {
    Error::fixed(ErrorKind::Cancelled, "the receive was cancelled")
}
