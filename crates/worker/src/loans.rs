//! Keeps owned buffers for as long as the engine may use them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use smallvec::SmallVec;
use tagwire_engine::{Report, When};
use tagwire_transport::{Span, SpanMut};

use crate::operation::{Memory, Request};
use crate::options::Common;
use crate::raw::{span, span_mut};
use crate::{
    Access, Buffer, Completion, OpId, OpKind, QueueId, RegionId, Rejected, RemoteKey, Result,
    Worker,
};

/// The buffers of one operation.
pub type Buffers = SmallVec<[Buffer; 1]>;

/// The cookie of a receive whose buffer the engine makes. 0 is that of an operation without one.
pub(crate) const SIZED: u32 = u32::MAX;

#[derive(Debug)]
pub(crate) struct Loan {
    pub(crate) buffers: Buffers,
    /// Where a silent operation's error goes.
    queue: QueueId,
    /// Tells a multi-receive from every other in the process; 0 until it has a message.
    pub(crate) serial: u64,
}

/// The buffers of posted operations, by the cookies in their reports.
#[derive(Debug, Default)]
pub(crate) struct Loans {
    pub(crate) table: Vec<Option<Loan>>,
    free: Vec<u32>,
}

impl Loans {
    #[inline]
    fn slot(&mut self, cookie: u32) -> Option<&mut Option<Loan>> {
        self.table.get_mut((cookie as usize).checked_sub(1)?)
    }

    #[inline]
    pub(crate) fn take(&mut self, cookie: u32) -> Option<Loan> {
        let loan = self.slot(cookie)?.take()?;
        self.free.push(cookie);
        Some(loan)
    }

    pub(crate) fn queue_of(&mut self, cookie: u32) -> Option<QueueId> {
        Some(self.slot(cookie)?.as_ref()?.queue)
    }

    pub(crate) fn serial(&mut self, cookie: u32) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let Some(Some(loan)) = self.slot(cookie) else { return 0 };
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
        let loans = &mut self.loans;
        let cookie = loans.free.pop().unwrap_or_else(|| {
            loans.table.push(None);
            loans.table.len() as u32
        });
        // A silent success still has to be seen here, to drop its buffers.
        let to = if common.silent { self.silent } else { queue };
        let report = Report { queue: to, context: common.context, cookie, when: When::Always };
        // A panic must not free what the engine may already have been given.
        let buffers = std::mem::ManuallyDrop::new(buffers);
        let posted =
            common.check_non_blocking().and_then(|()| post(self, Lending(&buffers), report));
        let buffers = std::mem::ManuallyDrop::into_inner(buffers);
        match posted {
            Ok(op) => {
                self.loans.table[cookie as usize - 1] = Some(Loan { buffers, queue, serial: 0 });
                self.silent_loans += usize::from(common.silent);
                Ok(op)
            }
            Err(error) => {
                self.loans.free.push(cookie);
                Err(Rejected { error, buffers })
            }
        }
    }

    /// The bytes of one message of a multi-receive, until the completion that releases its buffer
    /// is read. After that they are in that buffer, at [`Completion::offset`].
    pub fn part(&self, message: &Completion) -> Option<&[u8]> {
        let index = (message.detail.cookie as usize).checked_sub(1)?;
        let loan = self.loans.table.get(index)?.as_ref()?;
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
            Err(error) => Err(Rejected { error, buffers: Buffers::from_buf([buffer]) }),
        }
    }
}
