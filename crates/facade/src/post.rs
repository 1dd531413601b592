//! The one way into the engine, which every style of call shares.

use tagwire_engine::internal::{Habits, Plumbing, Sought};
use tagwire_engine::{Action, Conduct, Gather, Report, Scatter, Started, Target, When};
use tagwire_transport::{Pace, Span, SpanMut, outlined};

use crate::options::Common;
use crate::raw::Mode;
use crate::{
    AtomicOp, EndpointId, Error, ErrorKind, OpId, Peer, QueueId, RecvOptions, Result, RmaOptions,
    Scalar, SendOptions, Worker,
};

/// An operation towards a peer, ready to post.
#[derive(Debug)]
pub(crate) struct Request {
    action: Action,
    source: Gather,
    pub(crate) common: Common,
}

impl Request {
    pub(crate) fn send(options: SendOptions, source: Gather) -> Self {
        Self { action: Action::Send(options.message), source, common: options.common }
    }

    pub(crate) fn write(at: RmaOptions, source: Gather) -> Self {
        let action = Action::Write { key: at.key, offset: at.offset, data: at.data };
        Self { action, source, common: at.common }
    }

    pub(crate) fn read(at: RmaOptions, into: Scatter) -> Result<Self> {
        let action = Action::Read { key: at.without_data()?.key, offset: at.offset, into };
        Ok(Self { action, source: Gather::default(), common: at.common })
    }

    pub(crate) fn atomic(
        at: RmaOptions,
        (op, scalar): (AtomicOp, Scalar),
        operands: Gather,
        compare: Gather,
        fetch: Option<Scatter>,
    ) -> Result<Self> {
        let (key, offset) = (at.without_data()?.key, at.offset);
        let action = Action::Atomic { key, offset, op, scalar, compare, fetch };
        Ok(Self { action, source: operands, common: at.common })
    }

    pub(crate) fn flush(common: Common) -> Self {
        Self { action: Action::Flush, source: Gather::default(), common }
    }
}

impl RmaOptions {
    fn without_data(&self) -> Result<&Self> {
        match self.data {
            None => Ok(self),
            Some(_) => Err(invalid("only a write carries remote completion data")),
        }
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
    fn conduct(&self, report: Report, mode: Mode) -> Conduct {
        let pace = if mode == Mode::Gather { Pace::Gather } else { Pace::Now };
        Conduct {
            report,
            pace,
            inject: mode == Mode::Inject,
            fence: self.fence,
            trigger: self.trigger,
        }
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
        engine.send(
            wire,
            endpoint,
            peer,
            options.message,
            source,
            options.common.conduct(report, mode),
        )
    }

    pub(crate) fn start(
        &mut self,
        (endpoint, peer): (EndpointId, Peer),
        request: Request,
        report: Report,
        mode: Mode,
    ) -> Result<OpId> {
        let (engine, wire) = self.runtime.parts()?;
        let conduct = request.common.conduct(report, mode);
        engine.submit(wire, endpoint, peer, request.action, request.source, conduct)
    }

    /// Like [`Worker::start`], behind however many operations wait to leave.
    pub(crate) fn start_in_turn(
        &mut self,
        to: (EndpointId, Peer),
        request: Request,
        report: Report,
    ) -> Result<OpId> {
        let (engine, wire) = self.runtime.parts()?;
        let conduct = request.common.conduct(report, Mode::Now);
        engine.submit_in_turn(wire, to, request.action, request.source, conduct)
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

pub(crate) fn invalid(explanation: &'static str) -> Error {
    Error::fixed(ErrorKind::InvalidInput, explanation)
}
