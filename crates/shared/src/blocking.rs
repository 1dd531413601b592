//! A shared endpoint's blocking calls. They hold the lock only while they make progress.

use std::time::Duration;

use tagwire_engine::{Report, Started};
use tagwire_worker::internal::{Blocking, Request, Slices};
use tagwire_worker::{
    Atomic, AtomicOp, Completion, EndpointId, Peer, RecvOptions, Result, RmaOptions, SendOptions,
    Status, Worker,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::SharedEndpoint;
use crate::call::{Call, Ending, Outcome};
use crate::hub::{CallId, Hub, Interest};

impl SharedEndpoint {
    /// As [`Endpoint::send`](tagwire_worker::Endpoint::send). One thread's messages keep their order.
    pub fn send<T: IntoBytes + Immutable>(
        &self,
        peer: Peer,
        options: impl Into<SendOptions>,
        data: &[T],
    ) -> Result<()> {
        Caller(self).send(peer, options.into(), data.as_bytes())
    }

    /// As [`Endpoint::recv`](tagwire_worker::Endpoint::recv).
    pub fn recv<T: FromBytes + IntoBytes>(
        &self,
        wanted: impl Into<RecvOptions>,
        buffer: &mut [T],
    ) -> Result<Status> {
        Caller(self).recv(wanted.into(), buffer.as_mut_bytes())
    }

    /// As [`Endpoint::recv_vec`](tagwire_worker::Endpoint::recv_vec).
    pub fn recv_vec(
        &self,
        wanted: impl Into<RecvOptions>,
        limit: usize,
    ) -> Result<(Status, Vec<u8>)> {
        Caller(self).recv_vec(wanted.into(), limit)
    }

    /// As [`Endpoint::write`](tagwire_worker::Endpoint::write).
    #[doc(alias = "one-sided")]
    pub fn write<T: IntoBytes + Immutable>(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        data: &[T],
    ) -> Result<()> {
        Caller(self).request(peer, Request::Write(at.into()), Slices::source(data))
    }

    /// As [`Endpoint::read`](tagwire_worker::Endpoint::read).
    #[doc(alias = "one-sided")]
    pub fn read<T: FromBytes + IntoBytes>(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        buffer: &mut [T],
    ) -> Result<()> {
        Caller(self).request(peer, Request::Read(at.into()), Slices::target(buffer))
    }

    /// As [`Endpoint::atomic`](tagwire_worker::Endpoint::atomic).
    pub fn atomic<T: Atomic>(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        op: AtomicOp,
        operands: &[T],
    ) -> Result<()> {
        Caller(self).request(peer, Request::atomic::<T>(at, op), Slices::source(operands))
    }

    /// As [`Endpoint::fetch_atomic`](tagwire_worker::Endpoint::fetch_atomic).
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

    /// As [`Endpoint::compare_atomic`](tagwire_worker::Endpoint::compare_atomic).
    pub fn compare_atomic<T: Atomic>(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        op: AtomicOp,
        operands: &[T],
        comparands: &[T],
        old: &mut [T],
    ) -> Result<()> {
        let slices = Slices::fetching(operands, comparands, old);
        Caller(self).request(peer, Request::atomic::<T>(at, op), slices)
    }

    /// As [`Endpoint::fetch_add`](tagwire_worker::Endpoint::fetch_add).
    pub fn fetch_add<T: Atomic>(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        amount: T,
    ) -> Result<T> {
        let mut old = [amount];
        self.fetch_atomic(peer, at, AtomicOp::Sum, &[amount], &mut old).map(|()| old[0])
    }

    /// As [`Endpoint::compare_swap`](tagwire_worker::Endpoint::compare_swap).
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

    /// As [`Endpoint::flush`](tagwire_worker::Endpoint::flush), for the accesses of every thread and task.
    pub fn flush(&self, peer: Peer, timeout: impl Into<Option<Duration>>) -> Result<()> {
        Caller(self).request(peer, Request::Flush(0, timeout.into()), Slices::default())
    }
}

/// A thread that waits on a shared endpoint. It is private, since [`Blocking`] shows the worker.
pub(crate) struct Caller<'a>(pub(crate) &'a SharedEndpoint);

// SAFETY: a `Call` that ends by recall does so when it is dropped at the latest.
unsafe impl Blocking for Caller<'_> {
    type Done = Completion;

    fn id(&self) -> EndpointId {
        self.0.id
    }

    fn block(
        &mut self,
        timeout: Option<Duration>,
        ends_on_event: bool,
        mut post: impl FnMut(&mut Worker, Report) -> Result<Started>,
    ) -> Outcome {
        let SharedEndpoint { shared, wait_mode, .. } = self.0;
        let mut call = Call::new(shared, Ending::Recall, ends_on_event);
        let mut post = |hub: &mut Hub, id: CallId| {
            hub.check_open()?;
            let report = hub.endpoint.report_for(id.0);
            post(&mut hub.endpoint, report)
        };
        match shared.wait(*wait_mode, timeout, |hub, waker| call.advance(hub, waker, &mut post))? {
            Some(outcome) => outcome,
            None => shared.visit(|hub| call.time_out(hub))?,
        }
    }

    fn complete(&mut self, done: Completion) -> Completion {
        done
    }

    fn watch<T>(
        &mut self,
        timeout: Option<Duration>,
        mut find: impl FnMut(&mut Worker) -> Option<Result<T>>,
    ) -> Result<Option<T>> {
        self.0.watch(Interest::Change, timeout, |hub| find(&mut hub.endpoint))
    }
}
