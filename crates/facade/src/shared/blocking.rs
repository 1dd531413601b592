//! A shared endpoint's blocking calls. They hold the lock only while they make progress.

use std::time::Duration;

use tagwire_engine::{Gather, Report, Started, Target, When};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::SharedEndpoint;
use super::call::{Call, Ending, Outcome};
use super::hub::Hub;
use super::waits::timed_out;
use crate::blocking::{lend, lend_mut};
use crate::loans::SIZED;
use crate::options::Common;
use crate::post::Request;
use crate::raw::Mode;
use crate::{
    Atomic, AtomicOp, Completion, Peer, RecvOptions, Result, RmaOptions, SendOptions, Status,
    Worker,
};

impl SharedEndpoint {
    /// As [`Endpoint::send`](crate::Endpoint::send). One thread's messages keep their order.
    pub fn send<T: IntoBytes + Immutable>(
        &self,
        peer: Peer,
        options: impl Into<SendOptions>,
        data: &[T],
    ) -> Result<()> {
        // SAFETY: `block` ends the operation before it returns.
        let (options, source) = (options.into(), unsafe { lend(data) });
        succeeded(self.block(options.common.timeout, false, |worker, report| {
            worker.start_send((self.id, peer), options, source, report, Mode::Now)
        }))
    }

    /// As [`Endpoint::recv`](crate::Endpoint::recv).
    pub fn recv<T: FromBytes + IntoBytes>(
        &self,
        wanted: impl Into<RecvOptions>,
        buffer: &mut [T],
    ) -> Result<Status> {
        // SAFETY: `block` ends the operation before it returns.
        let (options, into) = (wanted.into(), unsafe { lend_mut(buffer) });
        let done = self.receive(options, |worker, report| {
            worker.start_recv(self.id, options, into, report).map(Started::Pending)
        })?;
        Ok(status(&done))
    }

    /// As [`Endpoint::recv_vec`](crate::Endpoint::recv_vec).
    pub fn recv_vec(
        &self,
        wanted: impl Into<RecvOptions>,
        limit: usize,
    ) -> Result<(Status, Vec<u8>)> {
        let options = wanted.into();
        let done = self.receive(options, |worker, report| {
            let (target, report) = (Target::Sized { limit }, Report { cookie: SIZED, ..report });
            worker.start_recv_into(self.id, options, target, report).map(Started::Pending)
        });
        done.map(message)
    }

    /// As [`Endpoint::write`](crate::Endpoint::write).
    pub fn write<T: IntoBytes + Immutable>(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        data: &[T],
    ) -> Result<()> {
        // SAFETY: `access` ends the operation before it returns.
        let (at, source) = (at.into(), unsafe { lend(data) });
        self.access(peer, at.common, || Ok(Request::write(at, source.into())))
    }

    /// As [`Endpoint::read`](crate::Endpoint::read).
    pub fn read<T: FromBytes + IntoBytes>(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        buffer: &mut [T],
    ) -> Result<()> {
        // SAFETY: `access` ends the operation before it returns.
        let (at, into) = (at.into(), unsafe { lend_mut(buffer) });
        self.access(peer, at.common, || Request::read(at, into.into()))
    }

    /// As [`Endpoint::atomic`](crate::Endpoint::atomic).
    pub fn atomic<T: Atomic>(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        op: AtomicOp,
        operands: &[T],
    ) -> Result<()> {
        // SAFETY: `access` ends the operation before it returns.
        let (at, source, how) = (at.into(), unsafe { lend(operands) }, (op, T::SCALAR));
        let make = || Request::atomic(at, how, source.into(), Gather::default(), None);
        self.access(peer, at.common, make)
    }

    /// As [`Endpoint::fetch_atomic`](crate::Endpoint::fetch_atomic).
    pub fn fetch_atomic<T: Atomic>(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        op: AtomicOp,
        operands: &[T],
        old: &mut [T],
    ) -> Result<()> {
        self.compare_atomic(peer, at, op, operands, &[], old)
    }

    /// As [`Endpoint::compare_atomic`](crate::Endpoint::compare_atomic).
    pub fn compare_atomic<T: Atomic>(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        op: AtomicOp,
        operands: &[T],
        comparands: &[T],
        old: &mut [T],
    ) -> Result<()> {
        let (at, how) = (at.into(), (op, T::SCALAR));
        // SAFETY: `access` ends the operation before it returns.
        let (source, compare, fetch) = unsafe { (lend(operands), lend(comparands), lend_mut(old)) };
        let make = || Request::atomic(at, how, source.into(), compare.into(), Some(fetch.into()));
        self.access(peer, at.common, make)
    }

    /// As [`Endpoint::fetch_add`](crate::Endpoint::fetch_add).
    pub fn fetch_add<T: Atomic>(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        amount: T,
    ) -> Result<T> {
        let mut old = [amount];
        self.fetch_atomic(peer, at, AtomicOp::Sum, &[amount], &mut old).map(|()| old[0])
    }

    /// As [`Endpoint::compare_swap`](crate::Endpoint::compare_swap).
    pub fn compare_swap<T: Atomic>(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        expected: T,
        new: T,
    ) -> Result<T> {
        let (op, mut old) = (AtomicOp::CompareSwap, [new]);
        self.compare_atomic(peer, at, op, &[new], &[expected], &mut old).map(|()| old[0])
    }

    /// As [`Endpoint::flush`](crate::Endpoint::flush), for the accesses of every thread and task.
    pub fn flush(&self, peer: Peer, timeout: impl Into<Option<Duration>>) -> Result<()> {
        let common = Common { timeout: timeout.into(), ..Common::default() };
        self.access(peer, common, || Ok(Request::flush(common)))
    }

    fn access(&self, peer: Peer, common: Common, make: impl Fn() -> Result<Request>) -> Result<()> {
        succeeded(self.block(common.timeout, false, |worker, report| {
            worker.start((self.id, peer), make()?, report, Mode::Now).map(Started::Pending)
        }))
    }

    fn receive(
        &self,
        options: RecvOptions,
        post: impl Fn(&mut Worker, Report) -> Result<Started>,
    ) -> Result<Completion> {
        let done = self.block(options.common.timeout, options.ends_on_event, post)?;
        done.expect("a receive always has a completion").ok()
    }

    /// Whichever way this returns or unwinds, the operation has ended.
    fn block(
        &self,
        timeout: Option<Duration>,
        ends_on_event: bool,
        post: impl Fn(&mut Worker, Report) -> Result<Started>,
    ) -> Outcome {
        let mut call = Call::new(&self.shared, Ending::Recall, ends_on_event);
        let post = |hub: &mut Hub, id| {
            let report = hub.report(id, When::Deferred);
            post(&mut hub.endpoint, report)
        };
        let look = |hub: &mut Hub, waker| call.advance(hub, waker, post);
        match self.shared.wait(self.wait_mode, timeout, look)? {
            Some(outcome) => outcome,
            None => self.shared.visit(|hub| call.give_up(hub, |_| timed_out()))?,
        }
    }
}

fn succeeded(outcome: Outcome) -> Result<()> {
    outcome?.and_then(|done| done.error).map_or(Ok(()), Err)
}

pub(super) fn status(received: &Completion) -> Status {
    Status::new(received.peer.expect("a message has a source"), &received.detail)
}

/// What a successful receive into a buffer of the library's has got.
pub(super) fn message(mut received: Completion) -> (Status, Vec<u8>) {
    let bytes = received.take_buffer().and_then(|buffer| buffer.into_vec().ok());
    (status(&received), bytes.unwrap_or_default())
}
