//! Operations, and the one way into the engine, which every style of call shares.

use std::time::Duration;

use tagwire_engine::internal::{Habits, Sought};
use tagwire_engine::{Action, Conduct, Gather, Report, Scatter, Started, Target, When};
use tagwire_transport::{Pace, Span, SpanMut, outlined};

use crate::options::Common;
use crate::raw::Mode;
use crate::{
    Atomic, AtomicOp, EndpointId, Error, ErrorKind, OpId, Peer, QueueId, RecvOptions, Result,
    RmaOptions, Scalar, SendOptions, Worker,
};

/// An operation towards a peer, apart from its memory, which each style lends in its own way.
#[derive(Clone, Copy, Debug)]
pub enum Request {
    /// A message.
    Send(SendOptions),
    /// A one-sided write.
    Write(RmaOptions),
    /// A one-sided read.
    Read(RmaOptions),
    /// An atomic. It fetches if its memory has a target.
    Atomic(RmaOptions, AtomicOp, Scalar),
    /// A flush, with its context and its timeout.
    Flush(u64, Option<Duration>),
}

/// What a [`Request`] reads and writes.
#[derive(Debug, Default)]
pub(crate) struct Memory {
    pub(crate) source: Gather,
    pub(crate) comparands: Gather,
    pub(crate) target: Option<Scatter>,
}

impl Request {
    /// An atomic on elements of type `T`.
    pub fn atomic<T: Atomic>(at: impl Into<RmaOptions>, op: AtomicOp) -> Self {
        Self::Atomic(at.into(), op, T::SCALAR)
    }

    /// The number that the user has given it.
    pub fn context(&self) -> u64 {
        self.common().context
    }

    #[inline]
    pub(crate) fn common(&self) -> Common {
        match *self {
            Self::Send(options) => options.common,
            Self::Write(at) | Self::Read(at) | Self::Atomic(at, ..) => at.common,
            Self::Flush(context, timeout) => Common { context, timeout, ..Common::default() },
        }
    }

    #[inline(always)]
    fn action(self, compare: Gather, target: Option<Scatter>) -> Result<Action> {
        Ok(match self {
            Self::Send(options) => Action::Send(options.message),
            Self::Write(RmaOptions { key, offset, data, .. }) => {
                Action::Write { key, offset, data }
            }
            Self::Read(at) | Self::Atomic(at, ..) if at.data.is_some() => {
                return Err(invalid("only a write carries remote completion data"));
            }
            Self::Read(RmaOptions { key, offset, .. }) => {
                Action::Read { key, offset, into: target.unwrap_or_default() }
            }
            Self::Atomic(RmaOptions { key, offset, .. }, op, scalar) => {
                Action::Atomic { key, offset, op, scalar, compare, fetch: target }
            }
            Self::Flush(..) => Action::Flush,
        })
    }
}

impl Common {
    /// Refuses what only a blocking call can honour, rather than ignoring it.
    #[inline]
    pub(crate) fn check_non_blocking(&self) -> Result<()> {
        match self.timeout {
            None => Ok(()),
            Some(_) => Err(invalid("only a blocking call takes a timeout; give it to the wait")),
        }
    }

    /// For an operation that holds no buffer of the worker's.
    #[inline]
    pub(crate) fn report(&self, queue: QueueId) -> Result<Report> {
        self.check_non_blocking()?;
        let when = if self.silent { When::Failed } else { When::Always };
        Ok(Report { queue, context: self.context, cookie: 0, when })
    }

    #[inline]
    pub(crate) fn flags(&self, report: Report, mode: Mode) -> Conduct {
        let pace = if mode == Mode::Gather { Pace::Gather } else { Pace::Now };
        let Self { fence, trigger, .. } = *self;
        Conduct { report, pace, inject: mode == Mode::Inject, fence, trigger }
    }
}

impl RecvOptions {
    #[inline]
    pub(crate) fn check_non_blocking(&self) -> Result<()> {
        if self.ends_on_event {
            return Err(invalid("only a blocking receive ends on a peer event; use `next_event`"));
        }
        self.common.check_non_blocking()
    }
}

impl Worker {
    /// The short path of [`Worker::submit`], for a message in one piece.
    #[inline(always)]
    pub(crate) fn start_send(
        &mut self,
        (endpoint, peer): (EndpointId, Peer),
        options: SendOptions,
        source: Span,
        report: Report,
        mode: Mode,
    ) -> Result<Started> {
        let (engine, wire) = self.runtime.parts()?;
        let flags = options.common.flags(report, mode);
        engine.send(wire, endpoint, peer, options.message, source, flags)
    }

    #[inline]
    pub(crate) fn submit(
        &mut self,
        (endpoint, peer): (EndpointId, Peer),
        request: Request,
        memory: Memory,
        report: Report,
        mode: Mode,
    ) -> Result<OpId> {
        let action = request.action(memory.comparands, memory.target)?;
        self.keep_up(report.queue);
        let (engine, wire) = self.runtime.parts()?;
        let flags = request.common().flags(report, mode);
        engine.submit(wire, endpoint, peer, action, memory.source, flags)
    }

    /// Like [`Worker::submit`], behind however many operations wait to leave.
    pub(crate) fn submit_in_turn(
        &mut self,
        to: (EndpointId, Peer),
        request: Request,
        memory: Memory,
        report: Report,
    ) -> Result<OpId> {
        let action = request.action(memory.comparands, memory.target)?;
        let (engine, wire) = self.runtime.parts()?;
        let flags = request.common().flags(report, Mode::Now);
        engine.submit_in_turn(wire, to, action, memory.source, flags)
    }

    #[inline(always)]
    pub(crate) fn start_recv(
        &mut self,
        endpoint: EndpointId,
        options: RecvOptions,
        into: SpanMut,
        report: Report,
    ) -> Result<OpId> {
        if options.claim.is_some()
            || options.common.trigger.is_some()
            || options.habits != Habits::default()
        {
            return outlined(move || {
                self.start_recv_into(endpoint, options, Target::Memory(into.into()), report)
            });
        }
        let (engine, wire) = self.runtime.parts()?;
        engine.recv(wire, endpoint, options.wanted, into, report)
    }

    pub(crate) fn start_recv_into(
        &mut self,
        endpoint: EndpointId,
        options: RecvOptions,
        target: Target,
        report: Report,
    ) -> Result<OpId> {
        let (engine, wire) = self.runtime.parts()?;
        let sought = match (options.claim, options.common.trigger) {
            (None, trigger) => Sought::Matching(options.wanted, trigger),
            (Some(claim), None) => Sought::Claimed(claim.id),
            (Some(_), Some(_)) => {
                return Err(invalid("the receive of a claimed message cannot be triggered"));
            }
        };
        engine.recv_with(wire, endpoint, sought, (target, options.habits), report)
    }
}

#[inline]
pub(crate) fn op_of(started: Started) -> OpId {
    match started {
        Started::Done => OpId::FINISHED,
        Started::Pending(op) => op,
    }
}

/// A mistake of the caller's.
pub fn invalid(explanation: &'static str) -> Error {
    Error::fixed(ErrorKind::InvalidInput, explanation)
}
