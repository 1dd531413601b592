//! Keeps owned buffers for as long as the engine may use them.

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tagwire_engine::{Report, When};
use tagwire_transport::internal::cold_path;
use tagwire_transport::{Span, SpanMut};

use crate::buffer::{WORTH_KEEPING, read_only};
pub use crate::lent::Buffers;
use crate::operation::{Memory, Request};
use crate::options::Common;
use crate::raw::{span, span_mut};
use crate::{
    Access, Buffer, Completion, Error, OpId, OpKind, QueueId, RegionId, Rejected, RemoteKey,
    Result, Worker,
};

/// The cookie of a receive whose buffer the engine makes. 0 is that of an operation without one.
pub(crate) const SIZED: u32 = u32::MAX;

#[derive(Debug)]
pub(crate) struct Loan {
    /// `None` only in a free slot.
    pub(crate) buffers: Buffers,
    /// Where a silent operation's error goes.
    queue: QueueId,
    /// Tells a multi-receive from every other in the process; 0 until it has a message.
    pub(crate) serial: u64,
    /// In a free slot: the cookie of the next one, or 0.
    next_free: u32,
}

impl Loan {
    #[inline(always)]
    fn is_free(&self) -> bool {
        matches!(self.buffers, Buffers::None)
    }
}

/// The buffers of posted operations, by the cookies in their reports.
#[derive(Debug, Default)]
pub(crate) struct Loans {
    pub(crate) table: Vec<Loan>,
    /// The cookie of a free slot, or 0.
    first_free: u32,
    /// Where a rare completion is put together. It owns nothing between calls.
    pub(crate) leaving: Option<Completion>,
}

impl Loans {
    #[inline(always)]
    fn get_mut(&mut self, cookie: u32) -> Option<&mut Loan> {
        self.table.get_mut(cookie.wrapping_sub(1) as usize).filter(|loan| !loan.is_free())
    }

    /// Takes a free slot for the caller to fill, and returns its cookie with it.
    #[inline(always)]
    fn open(&mut self, queue: QueueId) -> (u32, &mut Loan) {
        let cookie = if self.first_free == 0 { self.grow(queue) } else { self.first_free };
        let loan = &mut self.table[cookie as usize - 1];
        (self.first_free, loan.queue, loan.serial) = (loan.next_free, queue, 0);
        (cookie, loan)
    }

    #[cold]
    fn grow(&mut self, queue: QueueId) -> u32 {
        self.table.push(Loan { buffers: Buffers::None, queue, serial: 0, next_free: 0 });
        self.table.len() as u32
    }

    /// Ends the loan, if `cookie` names one.
    #[inline(always)]
    pub(crate) fn take(&mut self, cookie: u32) -> Buffers {
        let loan = self.table.get_mut(cookie.wrapping_sub(1) as usize);
        let Some(loan) = loan.filter(|loan| !loan.is_free()) else { return Buffers::None };
        loan.next_free = std::mem::replace(&mut self.first_free, cookie);
        std::mem::take(&mut loan.buffers)
    }

    pub(crate) fn queue_of(&mut self, cookie: u32) -> Option<QueueId> {
        Some(self.get_mut(cookie)?.queue)
    }

    pub(crate) fn serial(&mut self, cookie: u32) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let Some(loan) = self.get_mut(cookie) else { return 0 };
        if loan.serial == 0 {
            loan.serial = NEXT.fetch_add(1, Relaxed);
        }
        loan.serial
    }
}

/// Buffers that are about to be lent to one operation. Its spans are for that operation alone.
pub(crate) struct Lending<'a>(&'a [Buffer]);

impl Lending<'_> {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(crate) fn source(&self, index: usize) -> Span {
        // SAFETY: `Worker::lend` keeps the buffer, unused, until the operation has completed.
        unsafe { span(self.0[index].memory()) }
    }

    #[inline]
    pub(crate) fn target(&self, index: usize) -> Result<SpanMut> {
        self.0[index].check_writable()?;
        // SAFETY: as in `source`, and the buffer is writable.
        Ok(unsafe { span_mut(self.0[index].memory()) })
    }

    /// An atomic's buffers are its operands, its comparands if any, and its old values if any.
    #[inline]
    pub(crate) fn memory(&self, request: Request) -> Result<Memory> {
        let mut memory = Memory::default();
        match (request, self.len()) {
            (Request::Read(_), _) => memory.target = Some(self.target(0)?.into()),
            (Request::Atomic(..), count @ 2..) => {
                memory.source = self.source(0).into();
                memory.comparands = (1..count - 1).map(|index| self.source(index)).collect();
                memory.target = Some(self.target(count - 1)?.into());
            }
            (_, 1) => memory.source = self.source(0).into(),
            (_, count) => memory.source = (0..count).map(|index| self.source(index)).collect(),
        }
        Ok(memory)
    }
}

impl Worker {
    /// Posts an operation on `buffers`, and keeps them until its completion is read.
    #[inline]
    pub(crate) fn lend(
        &mut self,
        buffers: Buffers,
        queue: QueueId,
        common: &Common,
        post: impl FnOnce(&mut Self, Lending<'_>, Report) -> Result<OpId>,
    ) -> Result<OpId, Rejected> {
        let mut buffers = if buffers.is_empty() { Buffers::Many(Vec::new()) } else { buffers };
        if let Buffers::One(buffer) = &mut buffers {
            buffer.note_use(self);
        }
        // A panic must not free what the engine may already have been given.
        let buffers = ManuallyDrop::new(buffers);
        let (report, _) = self.open_loan(queue, common);
        let posted =
            common.check_non_blocking().and_then(|()| post(self, Lending(&buffers), report));
        self.loans.table[report.cookie as usize - 1].buffers = ManuallyDrop::into_inner(buffers);
        posted.map_err(|error| self.reject(error, report))
    }

    /// [`Self::lend`] for one buffer, in the fewest steps. `post` gets the buffer's memory, which
    /// it may write to only if the buffer is `WRITTEN`.
    #[inline(always)]
    pub(crate) fn lend_one<const WRITTEN: bool>(
        &mut self,
        buffer: Buffer,
        queue: QueueId,
        common: &Common,
        post: impl FnOnce(&mut Self, SpanMut, Report) -> Result<OpId>,
    ) -> Result<OpId, Rejected> {
        // With nothing to drop on a panic, it goes from registers straight to its slot.
        let buffer = ManuallyDrop::new(buffer);
        let is_usable = !WRITTEN || buffer.is_writable();
        // SAFETY: the loan keeps the buffer, unused, until the operation has completed.
        let memory = unsafe { span_mut(buffer.memory()) };
        let (report, loan) = self.open_loan(queue, common);
        let buffers = Buffers::One(ManuallyDrop::into_inner(buffer));
        // A free slot has nothing to drop.
        std::mem::forget(std::mem::replace(&mut loan.buffers, buffers));
        if !is_usable {
            return Err(self.reject(read_only(), report));
        }
        if memory.len() >= WORTH_KEEPING {
            self.note_use_of(report.cookie);
        }
        let error = match common.check_non_blocking() {
            Ok(()) => match post(self, memory, report) {
                Ok(op) => return Ok(op),
                Err(error) => error,
            },
            Err(error) => error,
        };
        Err(self.reject(error, report))
    }

    /// Takes the buffer from its loan, so that the short path never needs its address.
    #[cold]
    fn note_use_of(&mut self, cookie: u32) {
        let mut buffers = std::mem::take(&mut self.loans.table[cookie as usize - 1].buffers);
        if let Buffers::One(buffer) = &mut buffers {
            buffer.note_use(self);
        }
        self.loans.table[cookie as usize - 1].buffers = buffers;
    }

    /// Opens a loan, and returns the report that will end it.
    #[inline(always)]
    fn open_loan(&mut self, queue: QueueId, common: &Common) -> (Report, &mut Loan) {
        let (cookie, loan) = self.loans.open(queue);
        self.silent_loans += usize::from(common.silent);
        // A silent success still has to be seen here, to drop its buffers.
        let queue = if common.silent { self.silent } else { queue };
        (Report { queue, context: common.context, cookie, when: When::Always }, loan)
    }

    /// Ends the loan of an operation that was not accepted.
    #[inline(always)]
    fn reject(&mut self, error: Error, report: Report) -> Rejected {
        cold_path();
        self.silent_loans -= usize::from(report.queue == self.silent);
        Rejected { error, buffers: self.loans.take(report.cookie) }
    }

    /// The bytes of one message of a multi-receive, until the completion that releases its buffer
    /// is read. After that they are in that buffer, at [`Completion::offset`].
    pub fn part(&self, message: &Completion) -> Option<&[u8]> {
        let index = (message.detail.cookie as usize).checked_sub(1)?;
        let loan = self.loans.table.get(index)?;
        if message.kind() != OpKind::RecvPart || loan.serial == 0 || loan.serial != message.serial {
            return None;
        }
        // SAFETY: the worker keeps the buffer while it is borrowed. The serial shows that this
        // message landed in this buffer, and the engine writes each part only before its completion.
        unsafe {
            let part = span(loan.buffers.first()?.memory()).skip(message.offset());
            Some(std::slice::from_raw_parts(part.as_ptr(), part.len().min(message.len())))
        }
    }

    /// Registers `buffer`, and keeps it until the region is deregistered.
    pub(crate) fn expose(
        &mut self,
        buffer: Buffer,
        access: Access,
        key: Result<RemoteKey>,
    ) -> Result<RegionId, Rejected> {
        let registered = key.and_then(|key| {
            if access.allows(Access::WRITE) {
                buffer.check_writable()?;
            }
            // SAFETY: the region's entry keeps the buffer, and is read only after `quiesce`. The
            // engine writes to it only with the right to write, which needs a writable buffer.
            self.register_span(unsafe { span_mut(buffer.memory()) }, access, key)
        });
        match registered {
            Ok(region) => {
                self.regions.entry(region).or_default().buffer = Some(buffer);
                Ok(region)
            }
            Err(error) => Err(Rejected { error, buffers: Buffers::One(buffer) }),
        }
    }
}
