//! Work of a crate above this one that goes on in every progress call: the collectives' driver.

use std::any::Any;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::Duration;

use tagwire_engine::{Channel, Entry, Report, Started, Target, Wanted, When};
use tagwire_transport::outlined;

use crate::operation::{Memory, Request};
use crate::raw::{Mode, span, span_mut};
use crate::{
    EndpointId, Error, ErrorKind, Ignore, Peer, QueueId, RecvOptions, Result, SendOptions, Status,
    Tag, Worker,
};

/// A state machine that lives in a worker. A worker has one at most.
pub trait Task: Any + Send + Sync + UnwindSafe + RefUnwindSafe {
    /// Goes as far as it can without waiting.
    fn advance(&mut self, port: &mut TaskPort<'_>);
}

/// What a task needs of progress calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Demand {
    /// Nothing.
    #[default]
    Idle,
    /// To be advanced by those that happen anyway.
    Listening,
    /// That somebody makes them.
    Busy,
}

/// A worker's task, and what it has told the worker.
pub(crate) struct TaskSlot {
    /// `None` while it runs, too.
    task: Option<Box<dyn Task>>,
    demand: Demand,
    has_news: bool,
    /// Opened with the worker, as the queues of borrowing calls are.
    queue: QueueId,
}

impl TaskSlot {
    pub(crate) fn new(queue: QueueId) -> Self {
        Self { task: None, demand: Demand::Idle, has_news: false, queue }
    }
}

/// Puts the task back on a panic too, since operations may be using its memory.
struct Running<'w>(Option<Box<dyn Task>>, TaskPort<'w>);

impl Drop for Running<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        std::mem::swap(&mut self.1.0.task.task, &mut self.0);
    }
}

impl Worker {
    #[inline(always)]
    pub(crate) fn advance_task(&mut self) {
        if self.task.demand != Demand::Idle {
            outlined(|| {
                if let Running(Some(task), port) =
                    &mut Running(self.task.task.take(), TaskPort(self))
                {
                    task.advance(port);
                }
            });
        }
    }
}

/// Advances the worker's task, and returns whether it has had news since the last call.
#[inline]
pub fn poll_task(worker: &mut Worker) -> bool {
    worker.advance_task();
    std::mem::take(&mut worker.task.has_news)
}

/// What the worker's task needs.
#[inline]
pub fn task_demand(worker: &Worker) -> Demand {
    worker.task.demand
}

/// Runs `action` on the worker's task, which is made if there is none. Meanwhile progress calls do
/// not advance it.
///
/// # Panics
/// If the worker has a task of another type.
#[inline(always)]
pub fn with_task<T: Task + Default, R>(
    worker: &mut Worker,
    action: impl FnOnce(&mut T, &mut TaskPort<'_>) -> R,
) -> R {
    let Running(task, port) = &mut Running(worker.task.task.take(), TaskPort(worker));
    let task: &mut dyn Any = &mut **task.get_or_insert_with(|| Box::new(T::default()));
    action(task.downcast_mut().expect("a program has one version of tagwire-collective"), port)
}

/// The end of a task's operation.
#[derive(Debug)]
pub struct Ended {
    /// What it was posted with.
    pub context: u64,
    /// Its message's tag and length, or why it failed.
    pub outcome: Result<(Tag, usize)>,
}

/// A task's access to its worker. Its messages are on the private channel.
#[derive(Debug)]
pub struct TaskPort<'w>(&'w mut Worker);

impl<'w> TaskPort<'w> {
    /// For a task that waits by itself, inside [`with_task`].
    #[inline(always)]
    pub fn new(worker: &'w mut Worker) -> Self {
        Self(worker)
    }

    /// The worker.
    #[inline(always)]
    pub fn worker(&mut self) -> &mut Worker {
        self.0
    }

    #[inline(always)]
    fn report(&self, context: u64) -> Report {
        Report { queue: self.0.task.queue, context, cookie: 0, when: When::Deferred }
    }

    /// Starts a send, behind however many others. Returns whether an [`Ended`] follows.
    ///
    /// # Safety
    /// As for [`raw`](crate::raw), until its end is queued.
    #[inline(always)]
    pub unsafe fn send(
        &mut self,
        to: (EndpointId, Peer),
        tag: Tag,
        data: *const [u8],
        context: u64,
    ) -> Result<bool> {
        // SAFETY: the caller vouches for the memory.
        let (source, report) = (unsafe { span(data) }, self.report(context));
        match self.0.start_send(to, SendOptions::private(tag), source, report, Mode::Now) {
            Err(error) if error.kind() == ErrorKind::TryAgain => outlined(move || {
                let memory = Memory { source: source.into(), ..Memory::default() };
                let send = Request::Send(SendOptions::private(tag));
                self.0.submit_in_turn(to, send, memory, report).map(|_| true)
            }),
            started => started.map(|started| started != Started::Done),
        }
    }

    /// Starts a receive.
    ///
    /// # Safety
    /// As for [`raw`](crate::raw), until its end is queued.
    #[inline(always)]
    pub unsafe fn recv(
        &mut self,
        (endpoint, peer): (EndpointId, Peer),
        (tag, ignore): (Tag, Ignore),
        into: *mut [u8],
        context: u64,
    ) -> Result<()> {
        let wanted = RecvOptions::private(tag).ignore(ignore).source(peer);
        // SAFETY: the caller vouches for the memory.
        self.0
            .start_recv(endpoint, wanted, unsafe { span_mut(into) }, self.report(context))
            .map(drop)
    }

    /// Takes the oldest end.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Ended> {
        let (queue, engine) = (self.0.task.queue, self.0.runtime.engine_mut());
        if engine.queued(queue).0 == 0 {
            return None;
        }
        let ended = |entry: Entry| match entry {
            Ok(it) => {
                Ended { context: it.detail.context, outcome: Ok((it.detail.tag, it.detail.len)) }
            }
            Err(it) => Ended { context: it.completion.detail.context, outcome: Err(it.error) },
        };
        match engine.pop_plain(queue) {
            Some(success) => Some(ended(Ok(success))),
            None => outlined(|| engine.pop(queue).map(ended)),
        }
    }

    /// Describes a message from any peer that waits for a receive.
    pub fn peek(&mut self, endpoint: EndpointId, (tag, ignore): (Tag, Ignore)) -> Option<Status> {
        let wanted = Wanted { channel: Channel::Private, source: None, tag, ignore };
        self.0.runtime.engine_mut().peek(endpoint, wanted).ok()?.map(Status::of_probed)
    }

    /// Drops the messages that wait and match.
    pub fn discard(&mut self, endpoint: EndpointId, (tag, ignore): (Tag, Ignore), context: u64) {
        let (wanted, report) = (RecvOptions::private(tag).ignore(ignore), self.report(context));
        while self.peek(endpoint, (tag, ignore)).is_some()
            && self.0.start_recv_into(endpoint, wanted, Target::Discard, report).is_ok()
        {}
    }

    /// Ends the operations whose contexts pass `test`, so that their memory is free.
    pub fn recall(&mut self, endpoint: EndpointId, test: impl Fn(u64) -> bool) {
        let queue = self.0.task.queue;
        // In a forked child nothing runs that could touch the memory.
        if let Ok((engine, wire)) = self.0.runtime.parts() {
            let is_it = |report: &Report| report.queue == queue && test(report.context);
            engine.recall_where(wire, endpoint, is_it, &Error::cancelled());
        }
    }

    /// Fails if the endpoint is closed, or this is a forked child. Otherwise it sends what was
    /// gathered, as a blocking send would.
    #[inline(always)]
    pub fn check_open(&mut self, endpoint: EndpointId) -> Result<()> {
        let (engine, wire) = self.0.runtime.parts()?;
        wire.flush();
        engine.queues_of(endpoint).map(drop)
    }

    /// Makes progress now and then, for work that may otherwise make none.
    #[inline(always)]
    pub fn keep_up(&mut self) {
        self.0.runtime.keep_up();
    }

    /// Whether there is a connection to `peer`.
    pub fn is_linked(&self, peer: Peer) -> bool {
        self.0.runtime.engine().link_of(peer).is_some()
    }

    /// Ends the worker's sleep after `limit` at the latest. Ask again each time until then.
    pub fn wake_within(&mut self, limit: Duration) {
        self.0.runtime.wake_within(limit);
    }

    /// Says what the task needs from now on.
    #[inline(always)]
    pub fn demand(&mut self, demand: Demand) {
        self.0.task.demand = demand;
    }

    /// Wakes those who wait for the task.
    #[inline(always)]
    pub fn announce(&mut self) {
        self.0.task.has_news = true;
    }
}
