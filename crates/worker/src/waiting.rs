//! The blocking calls, written once for an endpoint with one owner and for a shared one.

use std::time::Duration;

use tagwire_engine::{Entry, Report, Started, Target};
use tagwire_transport::internal::cold_path;

use crate::borrowed::{Borrowed, Slices};
use crate::call::{Mailbox, Outcome, give_up, interrupt};
use crate::internal::watches::{self, if_in_time, search_time};
use crate::loans::{Buffers, SIZED};
use crate::operation::{Request, op_of};
use crate::raw::{Mode, span, span_mut};
use crate::{
    Atomic, Buffer, Claim, Completion, EndpointId, ErrorKind, OpId, Peer, RecvOptions, Rejected,
    Result, SendOptions, Status, Worker,
};

/// An endpoint that can wait. The provided calls are documented on [`Endpoint`](crate::Endpoint).
///
/// # Safety
/// Whichever way [`Blocking::block`] returns or unwinds, its operation must have ended.
pub unsafe trait Blocking {
    /// The endpoint's name in its worker.
    fn id(&self) -> EndpointId;

    /// Posts an operation once there is room for it, and waits for its outcome or gives up.
    /// `finish` reads the outcome where it is, which spares the short path copying it about.
    fn block<T>(
        &mut self,
        timeout: Option<Duration>,
        ends_on_event: bool,
        post: impl FnMut(&mut Worker, Report) -> Result<Started>,
        finish: impl FnOnce(Option<Entry>) -> Result<T>,
    ) -> Result<T>;

    /// Joins the end of an operation to its buffers.
    fn complete(&mut self, entry: Entry) -> Result<Completion>;

    /// Waits for what `find` finds, or fails with `TimedOut`.
    fn watch<T>(
        &mut self,
        timeout: Option<Duration>,
        find: impl FnMut(&mut Worker) -> Option<Result<T>>,
    ) -> Result<T>;

    /// Sends a message that is in one piece.
    #[inline(always)]
    fn send(&mut self, peer: Peer, options: SendOptions, data: &[u8]) -> Result<()> {
        // SAFETY: `block` ends the operation before it returns.
        let (to, source) = ((self.id(), peer), unsafe { span(data) });
        let post =
            |worker: &mut Worker, report| worker.start_send(to, options, source, report, Mode::Now);
        self.block(options.common.timeout, false, post, succeeded)
    }

    /// Carries out any operation towards a peer.
    fn request(&mut self, peer: Peer, request: Request, mut slices: Slices<'_>) -> Result<()> {
        let to = (self.id(), peer);
        let post = |worker: &mut Worker, report| {
            // SAFETY: `block` ends the operation before it returns.
            let memory = unsafe { slices.lend() };
            worker.submit(to, request, memory, report, Mode::Now).map(Started::Pending)
        };
        self.block(request.common().timeout, false, post, succeeded)
    }

    /// Carries out an atomic on one element, and returns its old value.
    fn fetch<T: Atomic>(&mut self, peer: Peer, atomic: Request, new: T, test: &[T]) -> Result<T> {
        let mut old = [new];
        self.request(peer, atomic, Slices::fetching(&[new], test, &mut old)).map(|()| old[0])
    }

    /// Receives into one slice.
    #[inline(always)]
    fn recv(&mut self, options: RecvOptions, buffer: &mut [u8]) -> Result<Status> {
        // SAFETY: `block` ends the operation before it returns.
        let (id, into) = (self.id(), unsafe { span_mut(buffer) });
        let post = |worker: &mut Worker, report| {
            worker.start_recv(id, options, into, report).map(Started::Pending)
        };
        self.block(options.common.timeout, options.ends_on_event, post, received)
    }

    /// Receives into any target.
    fn recv_into(&mut self, options: RecvOptions, target: Target) -> Outcome {
        let cookie = if matches!(target, Target::Sized { .. }) { SIZED } else { 0 };
        let (id, mut target) = (self.id(), Some(target));
        let post = |worker: &mut Worker, report| {
            // A receive is never told to try again, so this runs once.
            let (target, report) =
                (target.take().unwrap_or(Target::Discard), Report { cookie, ..report });
            worker.start_recv_into(id, options, target, report).map(Started::Pending)
        };
        self.block(options.common.timeout, options.ends_on_event, post, Ok)
    }

    /// Receives into a new vector.
    fn recv_vec(&mut self, options: RecvOptions, limit: usize) -> Result<(Status, Vec<u8>)> {
        let done = self.recv_into(options, Target::Sized { limit })?;
        message(self.complete(done.expect("a receive always has a completion"))?)
    }

    /// Describes the message that a receive would match.
    fn peek(&mut self, options: RecvOptions) -> Result<Option<Status>> {
        if_in_time(self.watch(search_time(&options), watches::peek(self.id(), options)))
    }

    /// Reserves that message.
    fn claim(&mut self, options: RecvOptions) -> Result<Option<Claim>> {
        if_in_time(self.watch(search_time(&options), watches::claim(self.id(), options)))
    }

    /// Dials `peer`, and waits until that has succeeded or failed.
    fn connect(&mut self, peer: Peer, timeout: Option<Duration>) -> Result<()> {
        self.watch(timeout, watches::connection(self.id(), peer))
    }
}

/// The error of an operation that has failed.
#[inline(always)]
pub fn succeeded(done: Option<Entry>) -> Result<()> {
    done.transpose().map(drop).map_err(|failure| failure.error)
}

/// What a receive has got.
#[inline(always)]
pub fn received(done: Option<Entry>) -> Result<Status> {
    let done = done.transpose().map_err(|failure| failure.error)?;
    let status = done.and_then(|done| Some(Status::new(done.source?, &done.detail)));
    Ok(status.expect("a receive that succeeds has an entry with its source"))
}

/// Describes the message of a receive that has succeeded.
#[inline]
pub fn status_of(done: &Completion) -> Status {
    Status::new(done.peer.expect("a message has a source"), &done.detail)
}

/// The buffers of an operation.
#[inline]
pub fn all_buffers(mut done: Completion) -> Result<Buffers, Rejected> {
    let (error, buffers) = (done.returned.take_error(), done.returned.take_buffers());
    match error {
        Some(error) => Err(Rejected { error, buffers }),
        None => Ok(buffers),
    }
}

/// The last buffer of an operation that has one.
#[inline]
pub fn last_buffer(done: Completion) -> Result<Buffer, Rejected> {
    Ok(all_buffers(done)?.pop().unwrap_or_else(|| Vec::<u8>::new().into()))
}

/// What a receive into a vector of the library's has got.
pub fn message(done: Completion) -> Result<(Status, Vec<u8>)> {
    let done = done.ok()?;
    Ok((status_of(&done), last_buffer(done)?.into_vec().unwrap_or_default()))
}

/// The owner of a worker, who makes progress while it waits.
pub(crate) struct Owner<'w>(pub(crate) &'w mut Worker, pub(crate) EndpointId);

// SAFETY: `Borrowed` ends its operations when it is dropped.
unsafe impl Blocking for Owner<'_> {
    #[inline(always)]
    fn id(&self) -> EndpointId {
        self.1
    }

    #[inline(always)]
    fn block<T>(
        &mut self,
        timeout: Option<Duration>,
        ends_on_event: bool,
        mut post: impl FnMut(&mut Worker, Report) -> Result<Started>,
        finish: impl FnOnce(Option<Entry>) -> Result<T>,
    ) -> Result<T> {
        let mut borrowed = Borrowed::new(self.0, self.1);
        let (mut retries, mut op) = (None, OpId::FINISHED);
        // Two loops, so that what the post needs is not kept through the wait.
        loop {
            let posted = borrowed.post(0, |worker, report| {
                let started = post(worker, report)?;
                op = op_of(started);
                Ok(started != Started::Done)
            });
            match posted {
                Ok(true) => break,
                Ok(false) => return finish(None),
                Err(error) if error.kind() != ErrorKind::TryAgain => return Err(error),
                Err(_) => {
                    cold_path();
                    let waiter = retries.get_or_insert_with(|| borrowed.waiter(timeout));
                    borrowed.worker.turn(waiter)?;
                }
            }
        }
        let mut waiter = retries.unwrap_or_else(|| borrowed.waiter(timeout));
        loop {
            let (engine, queue) = (borrowed.worker.runtime.engine_mut(), borrowed.worker.borrowed);
            if engine.queued(queue).0 > 0 {
                // A success alone is half the size of an entry.
                let Some(success) = engine.pop_plain(queue) else {
                    cold_path();
                    return finish(borrowed.take());
                };
                borrowed.pending -= 1;
                return finish(Some(Ok(success)));
            }
            if ends_on_event && let Some(outcome) = interrupt(&mut borrowed, op) {
                return outcome.and_then(finish);
            }
            if let Err(error) = borrowed.worker.turn(&mut waiter) {
                return give_up(&mut borrowed, Some(op), |_| error).and_then(finish);
            }
        }
    }

    fn complete(&mut self, entry: Entry) -> Result<Completion> {
        Ok(self.0.complete(entry))
    }

    fn watch<T>(
        &mut self,
        timeout: Option<Duration>,
        find: impl FnMut(&mut Worker) -> Option<Result<T>>,
    ) -> Result<T> {
        self.0.wait_for(timeout, find)?
    }
}
