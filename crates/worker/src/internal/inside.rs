//! What a shared endpoint needs of the endpoint behind its lock.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use tagwire_engine::internal::{Habits, Layout};
use tagwire_engine::{Entry, Report, Started, Target, Wanted, When};
use tagwire_runtime::Runtime;
use tagwire_transport::{Pace, SpanMut, outlined};

use crate::Worker;
use crate::loans::{Buffers, Lending};
use crate::operation::{Memory, Request};
use crate::options::Common;
pub use crate::ranges::{Direction, Listed};
use crate::raw::{Mode, span, span_mut};
use crate::returned::Returned;
use crate::{
    Buffer, Completion, Endpoint, Error, ErrorKind, OpId, Peer, RecvOptions, Rejected, Result,
    SendOptions,
};

/// An endpoint whose operations belong to many calls. Each has a number, which is the context of its
/// operation, and all complete in one queue that no user knows.
#[derive(Debug)]
pub struct Inside(Endpoint);

/// An operation on owned buffers, for a future or a callback.
#[derive(Clone, Copy, Debug)]
pub enum Owned<'a> {
    /// Fails with `TryAgain` if the peer's send queue is full.
    Now(Peer, Request),
    /// Waits behind however many others, since futures that tried again would do so in any order.
    InTurn(Peer, Request),
    /// A list of ranges, which waits in turn too.
    Listed(Listed<'a>, Direction),
    /// A receive into a new vector of at most this length. Its message stays the engine's until
    /// [`Inside::settle`].
    RecvVec(RecvOptions, usize),
    /// A send of the blocks of a layout, which waits in turn.
    SendStrided(Peer, SendOptions, &'a Layout),
    /// A receive into them. Its message stays the engine's too.
    RecvStrided(RecvOptions, &'a Layout),
}

/// A receive on the engine's short path, which cannot give a message back that has landed.
#[derive(Debug)]
pub struct Provisional {
    call: u64,
    op: OpId,
    wanted: Wanted,
    into: SpanMut,
}

impl Owned<'_> {
    /// The caller of [`Inside::lend`] must honour it, or refuse it.
    #[inline]
    pub fn timeout(&self) -> Option<Duration> {
        self.common().timeout
    }

    /// Refuses what only a call that waits can honour.
    pub fn check_non_blocking(&self) -> Result<()> {
        match self {
            Self::RecvVec(options, _) | Self::RecvStrided(options, _) => {
                options.check_non_blocking()
            }
            _ => self.common().check_non_blocking(),
        }
    }

    #[inline]
    fn common(&self) -> Common {
        match self {
            Self::Now(_, request) | Self::InTurn(_, request) => request.common(),
            Self::Listed(list, _) => list.at.common,
            Self::SendStrided(_, options, _) => options.common,
            Self::RecvVec(options, _) | Self::RecvStrided(options, _) => options.common,
        }
    }
}

impl Inside {
    /// # Safety
    /// The holder must keep the promises of [`Runtime::new`], and end no loan early through the
    /// runtime.
    pub unsafe fn new(endpoint: Endpoint) -> Self {
        Self(endpoint)
    }

    /// The worker's runtime.
    #[inline]
    pub fn runtime(&mut self) -> &mut Runtime {
        &mut self.0.runtime
    }

    /// How long removing a peer may take.
    pub fn close_timeout(&self) -> Duration {
        self.0.closing[&self.id].timeout
    }

    /// Leaves closing no time, for a caller that has done the waiting.
    pub fn end_close_timeout(&mut self) {
        self.0.worker.closing.values_mut().for_each(|it| it.timeout = Duration::ZERO);
    }

    /// For the operation of a blocking call.
    #[inline]
    pub fn report_for(&self, call: u64) -> Report {
        Report { queue: self.shared, context: call, cookie: 0, when: When::Deferred }
    }

    /// Posts the operation of `call` on `buffers`, which stay where they are if it is not accepted.
    #[inline]
    pub fn lend(&mut self, call: u64, owned: Owned<'_>, buffers: &mut Buffers) -> Result<OpId> {
        let common = Common { context: call, silent: false, timeout: None, ..owned.common() };
        let (id, queue) = (self.id, self.shared);
        let post = |worker: &mut Worker, lent: Lending<'_>, report| match owned {
            Owned::Now(peer, request) => {
                worker.submit((id, peer), request, lent.memory(request)?, report, Mode::Now)
            }
            Owned::InTurn(peer, request) => {
                worker.submit_in_turn((id, peer), request, lent.memory(request)?, report)
            }
            Owned::Listed(list, direction) => {
                list.submit((worker, id), lent.local(direction)?, report, Pace::Now, true)
            }
            Owned::SendStrided(peer, options, layout) => {
                let memory = Memory { source: layout.gather(lent.source(0))?, ..Memory::default() };
                worker.submit_in_turn((id, peer), Request::Send(options), memory, report)
            }
            Owned::RecvStrided(options, layout) => {
                let target = Target::Retractable(layout.scatter(lent.target(0)?)?);
                worker.start_recv_into(id, options, target, report)
            }
            Owned::RecvVec(options, limit) => {
                worker.start_recv_into(id, options, Target::RetractableSized { limit }, report)
            }
        };
        self.0.lend(std::mem::take(buffers), queue, &common, post).map_err(|rejected| {
            *buffers = rejected.buffers;
            rejected.error
        })
    }

    /// Starts the send of `call`, behind however many others.
    ///
    /// # Safety
    /// `buffer` must be neither changed nor dropped until the operation has ended.
    #[inline(always)]
    pub unsafe fn send(
        &mut self,
        call: u64,
        peer: Peer,
        options: &SendOptions,
        buffer: &mut Buffer,
    ) -> Result<Started> {
        buffer.note_use(&mut self.0);
        // SAFETY: the caller vouches for the time.
        let (to, source, report) =
            ((self.id, peer), unsafe { span(buffer.memory()) }, self.report_for(call));
        match self.0.start_send(to, *options, source, report, Mode::Now) {
            Err(error) if error.kind() == ErrorKind::TryAgain => outlined(move || {
                let memory = Memory { source: source.into(), ..Memory::default() };
                self.0
                    .submit_in_turn(to, Request::Send(*options), memory, report)
                    .map(Started::Pending)
            }),
            started => started,
        }
    }

    /// Sends a tiny message that needs no call of its own, or changes nothing and returns false.
    #[inline(always)]
    pub fn send_tiny(&mut self, peer: Peer, options: &SendOptions, data: &[u8]) -> bool {
        let (to, flags) = ((self.id, peer), options.common.flags(self.report_for(0), Mode::Now));
        // SAFETY: the engine keeps nothing of a send that it completes on the spot, or refuses.
        let source = unsafe { span(data) };
        let Ok((engine, wire)) = self.0.runtime.parts() else { return false };
        engine.send_tiny(wire, to, &options.message, source, &flags)
    }

    /// Starts the receive of `call`. If it leaves `provisional` empty, its message stays the
    /// engine's until it is settled; else that holds only after [`Inside::make_retractable`].
    ///
    /// # Safety
    /// `buffer` must be neither used nor dropped until the operation is settled or retracted, or has
    /// completed while it was provisional.
    #[inline(always)]
    pub unsafe fn recv(
        &mut self,
        call: u64,
        options: &RecvOptions,
        buffer: &mut Buffer,
        provisional: &mut Option<Provisional>,
    ) -> Result<Started> {
        buffer.check_writable()?;
        buffer.note_use(&mut self.0);
        // SAFETY: the buffer is writable, and the caller vouches for the time.
        let (id, into, report) =
            (self.id, unsafe { span_mut(buffer.memory()) }, self.report_for(call));
        if options.claim.is_some()
            || options.common.trigger.is_some()
            || options.habits != Habits::default()
        {
            return outlined(move || {
                let target = Target::Retractable(into.into());
                self.0.start_recv_into(id, *options, target, report).map(Started::Pending)
            });
        }
        let op = self.0.start_recv(id, *options, into, report)?;
        *provisional = Some(Provisional { call, op, wanted: options.wanted, into });
        Ok(Started::Pending(op))
    }

    /// Returns the receive's call and, unless it has completed, its new name.
    pub fn make_retractable(&mut self, it: Provisional) -> (u64, Option<OpId>) {
        let (sought, report) = ((self.id, it.wanted), self.report_for(it.call));
        (it.call, self.runtime().engine_mut().make_retractable(it.op, sought, it.into, report))
    }

    /// Tidies up after silent operations, and returns whether one of them has failed.
    #[inline]
    pub fn reap_silent(&mut self) -> bool {
        self.0.reap_silent()
    }

    /// Whether [`Inside::pop_any`] has something.
    #[inline]
    pub fn has_entries(&self) -> bool {
        self.0.runtime.engine().queued(self.0.shared).0 > 0
    }

    /// [`Inside::pop_any`] for a success, which is half the size.
    #[inline(always)]
    pub fn pop_success(&mut self) -> Option<tagwire_engine::Completion> {
        self.0.worker.runtime.engine_mut().pop_success_if(self.0.worker.shared, |_| true)
    }

    /// The next end of any call's operation.
    #[inline]
    pub fn pop_any(&mut self) -> Option<Entry> {
        self.0.worker.runtime.engine_mut().pop(self.0.worker.shared)
    }

    /// Joins an entry to its buffers.
    #[inline]
    pub fn complete(&mut self, entry: Entry) -> Completion {
        self.0.complete(entry)
    }

    /// Accepts the message of an [`Owned`] receive, and adds the buffer if the engine made it.
    #[inline]
    pub fn settle(&mut self, op: OpId, done: &mut Completion) {
        if let Some(made) = self.0.runtime.engine_mut().settle(op) {
            let mut buffers = done.returned.take_buffers();
            buffers.extend([made.into()]);
            done.returned = Returned::new(buffers, done.returned.take_error());
        }
    }

    /// Completes the operation of `call` now, as cancelled unless it has another outcome already.
    pub fn recall(&mut self, call: u64, op: Option<OpId>) {
        self.0.worker.recall(self.0.id, op, self.report_for(call));
    }
}

impl Deref for Inside {
    type Target = Endpoint;

    #[inline]
    fn deref(&self) -> &Endpoint {
        &self.0
    }
}

impl DerefMut for Inside {
    #[inline]
    fn deref_mut(&mut self) -> &mut Endpoint {
        &mut self.0
    }
}

/// What a receive asks for, as far as that concerns who waits for it.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// Its one source.
    pub source: Option<Peer>,
    /// Whether it is for a claimed message.
    pub is_claim: bool,
    /// Whether a peer event ends it.
    pub ends_on_event: bool,
    /// How long it may take.
    pub timeout: Option<Duration>,
}

/// The terms of a receive.
#[inline]
pub fn terms(options: &RecvOptions) -> Terms {
    let RecvOptions { wanted, claim, ends_on_event, common, .. } = *options;
    Terms {
        source: wanted.source,
        is_claim: claim.is_some(),
        ends_on_event,
        timeout: common.timeout,
    }
}

/// How long a send may take.
#[inline]
pub fn send_timeout(options: &SendOptions) -> Option<Duration> {
    options.common.timeout
}

/// Shows the user's context in place of a call's number.
pub fn with_context(mut done: Completion, context: u64) -> Completion {
    done.detail.context = context;
    done
}

/// An operation that was not accepted.
pub fn rejected(error: Error, buffers: Buffers) -> Rejected {
    Rejected { error, buffers }
}
