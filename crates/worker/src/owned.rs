//! Non-blocking operations on owned buffers, which come back in their completions.

use std::borrow::BorrowMut;

use tagwire_engine::{Report, Target, When};

use crate::loans::{Buffers, SIZED};
use crate::operation::{Memory, Request, op_of};
use crate::options::Common;
use crate::raw::Mode;
use crate::{
    Atomic, AtomicOp, Buffer, Endpoint, OpId, Peer, RecvOptions, Rejected, Result, RmaOptions,
    SendOptions, Worker,
};

impl<W: BorrowMut<Worker>> Endpoint<W> {
    /// Starts a send. On a network it may be [gathered](crate::Worker::send_gathered) until the next
    /// progress.
    ///
    /// ```
    /// use tagwire::{Endpoint, OpKind, Tag};
    ///
    /// let mut endpoint = Endpoint::open()?;
    /// let peer = endpoint.insert(&endpoint.address()?)?;
    /// endpoint.post_recv(Tag(1), vec![0u32; 100])?;
    /// endpoint.post_send(peer, Tag(1), vec![1u32, 2, 3])?;
    /// for _ in 0..2 {
    ///     let done = endpoint.wait(None)?.ok()?;
    ///     if done.kind() == OpKind::Recv {
    ///         assert_eq!(done.values::<u32>()?, [1, 2, 3]);
    ///     }
    /// }
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    #[inline(always)]
    pub fn post_send(
        &mut self,
        peer: Peer,
        options: impl Into<SendOptions>,
        buffer: impl Into<Buffer>,
    ) -> Result<OpId, Rejected> {
        let (to, queue, options) = ((self.id, peer), self.queues.send, options.into());
        self.lend_one::<false>(
            buffer.into(),
            queue,
            &options.common,
            #[inline(always)]
            |worker, memory, report| {
                worker.start_send(to, options, memory.view(), report, Mode::Gather).map(op_of)
            },
        )
    }

    /// Starts a send of one message that is made of several buffers.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// endpoint.post_send_vectored(peer, SendOptions::untagged().silent(), [vec![1u8], vec![2, 3]])?;
    /// endpoint.post_recv_vectored(RecvOptions::untagged(), [vec![0u8; 2], vec![0]])?;
    /// let done = endpoint.wait(None)?.ok()?;
    /// assert_eq!((done.buffers()[0].as_bytes(), done.buffers()[1].as_bytes()), (&[1, 2][..], &[3][..]));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn post_send_vectored(
        &mut self,
        peer: Peer,
        options: impl Into<SendOptions>,
        parts: impl IntoIterator<Item = impl Into<Buffer>>,
    ) -> Result<OpId, Rejected> {
        let parts = parts.into_iter().map(Into::into).collect();
        self.post_owned(peer, Request::Send(options.into()), parts)
    }

    /// Starts a receive.
    #[inline(always)]
    pub fn post_recv(
        &mut self,
        wanted: impl Into<RecvOptions>,
        buffer: impl Into<Buffer>,
    ) -> Result<OpId, Rejected> {
        let (id, queue, options) = (self.id, self.queues.recv, wanted.into());
        self.lend_one::<true>(
            buffer.into(),
            queue,
            &options.common,
            #[inline(always)]
            |worker, memory, report| {
                options.check_non_blocking()?;
                worker.start_recv(id, options, memory, report)
            },
        )
    }

    /// Starts a receive that fills several buffers in order.
    pub fn post_recv_vectored(
        &mut self,
        wanted: impl Into<RecvOptions>,
        parts: impl IntoIterator<Item = impl Into<Buffer>>,
    ) -> Result<OpId, Rejected> {
        let (id, queue, options) = (self.id, self.queues.recv, wanted.into());
        let parts = parts.into_iter().map(Into::into).collect();
        self.lend(parts, queue, &options.common, |worker, lent, report| {
            options.check_non_blocking()?;
            let into = (0..lent.len()).map(|index| lent.target(index)).collect::<Result<_>>()?;
            worker.start_recv_into(id, options, Target::Memory(into), report)
        })
    }

    /// Starts a receive into a buffer of bytes that the library makes, of at most `limit` bytes.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// endpoint.post_recv_vec(Tag(1), 1 << 20)?;
    /// endpoint.send(peer, Tag(1), b"short")?;
    /// assert_eq!(endpoint.wait(None)?.into_vec::<u8>()?, b"short");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn post_recv_vec(&mut self, wanted: impl Into<RecvOptions>, limit: usize) -> Result<OpId> {
        let (id, options) = (self.id, wanted.into());
        options.check_non_blocking()?;
        let report = Report { cookie: SIZED, ..options.common.report(self.queues.recv)? };
        self.start_recv_into(id, options, Target::Sized { limit }, report)
    }

    /// Starts a multi-receive: `buffer` takes messages end to end until fewer than `min_free` bytes
    /// are left, or the next message does not fit and so goes to another receive.
    ///
    /// Each message has a completion of kind `RecvPart`, whose bytes [`Worker::part`] shows. One of
    /// kind `Release` gives the buffer back after the last byte has landed, also after a cancel.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// endpoint.post_multi_recv(Untagged, vec![0u8; 10], 4)?;
    /// for (offset, word) in [(0, "one"), (3, "three")] {
    ///     endpoint.send(peer, Untagged, word.as_bytes())?;
    ///     let message = endpoint.wait(None)?.ok()?;
    ///     assert_eq!((message.offset(), endpoint.part(&message)), (offset, Some(word.as_bytes())));
    /// }
    /// let release = endpoint.wait(None)?;
    /// assert_eq!((release.kind(), release.values()?), (OpKind::Release, &b"onethree"[..]));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn post_multi_recv(
        &mut self,
        wanted: impl Into<RecvOptions>,
        buffer: impl Into<Buffer>,
        min_free: usize,
    ) -> Result<OpId, Rejected> {
        let (id, queue, options) = (self.id, self.queues.recv, wanted.into());
        // The release is never silent, so the buffer comes back through the user's queue.
        let when = if options.common.silent { When::Failed } else { When::Always };
        let common = Common { silent: false, ..options.common };
        self.lend(one(buffer), queue, &common, |worker, lent, report| {
            options.check_non_blocking()?;
            let target = Target::Many { memory: lent.target(0)?, min_free };
            worker.start_recv_into(id, options, target, Report { when, ..report })
        })
    }

    /// Starts a write to a peer's region. It completes when the bytes are there.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// # let region = endpoint.register(vec![0u64; 4], Access::READ_WRITE)?;
    /// # let key = endpoint.key(region)?;
    /// endpoint.post_write(peer, RmaOptions::new(key, 8).silent(), vec![5u64])?;
    /// endpoint.post_flush(peer, 1)?;
    /// endpoint.post_read(peer, RmaOptions::new(key, 0).fence(), vec![0u64; 2])?;
    /// assert_eq!(endpoint.wait(None)?.kind(), OpKind::Flush);
    /// assert_eq!(endpoint.wait(None)?.values::<u64>()?, [0, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias = "one-sided")]
    pub fn post_write(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        buffer: impl Into<Buffer>,
    ) -> Result<OpId, Rejected> {
        self.post_owned(peer, Request::Write(at.into()), one(buffer))
    }

    /// Starts to fill `buffer` from a peer's region.
    #[doc(alias = "one-sided")]
    pub fn post_read(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        buffer: impl Into<Buffer>,
    ) -> Result<OpId, Rejected> {
        self.post_owned(peer, Request::Read(at.into()), one(buffer))
    }

    /// Starts an [`Endpoint::atomic`].
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// # let region = endpoint.register(vec![0u64; 4], Access::READ_WRITE)?;
    /// # let key = endpoint.key(region)?;
    /// endpoint.post_atomic(peer, RmaOptions::new(key, 0).silent(), AtomicOp::Sum, vec![5u64])?;
    /// endpoint.post_fetch_atomic(peer, key, AtomicOp::Swap, vec![6u64], vec![0])?;
    /// endpoint.post_compare_atomic(peer, key, AtomicOp::CompareSwap, vec![7u64], vec![6], vec![0])?;
    /// assert_eq!(endpoint.wait(None)?.values::<u64>()?, [5]);
    /// assert_eq!(endpoint.wait(None)?.values::<u64>()?, [6]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn post_atomic<T: Atomic>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        op: AtomicOp,
        operands: Vec<T>,
    ) -> Result<OpId, Rejected> {
        self.post_owned(peer, Request::atomic::<T>(at, op), one(operands))
    }

    /// Starts an [`Endpoint::fetch_atomic`].
    pub fn post_fetch_atomic<T: Atomic>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        op: AtomicOp,
        operands: Vec<T>,
        old: Vec<T>,
    ) -> Result<OpId, Rejected> {
        let buffers = Buffers::Many(vec![operands.into(), old.into()]);
        self.post_owned(peer, Request::atomic::<T>(at, op), buffers)
    }

    /// Starts an [`Endpoint::compare_atomic`].
    pub fn post_compare_atomic<T: Atomic>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        op: AtomicOp,
        operands: Vec<T>,
        comparands: Vec<T>,
        old: Vec<T>,
    ) -> Result<OpId, Rejected> {
        let buffers = Buffers::Many(vec![operands.into(), comparands.into(), old.into()]);
        self.post_owned(peer, Request::atomic::<T>(at, op), buffers)
    }

    /// Starts an [`Endpoint::flush`]. Its completion shows `context`.
    pub fn post_flush(&mut self, peer: Peer, context: u64) -> Result<OpId> {
        self.post_unowned(peer, Request::Flush(context, None), Memory::default(), Mode::Gather)
    }

    /// Cancels, as [`Worker::cancel`] does, the endpoint's operations that were posted with
    /// `context`, and returns how many it found. It looks at every pending operation.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// endpoint.post_recv(RecvOptions::any_tag().context(7), vec![0u8; 8])?;
    /// assert_eq!(endpoint.cancel_context(7)?, 1);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn cancel_context(&mut self, context: u64) -> Result<usize> {
        let ops = self.runtime.engine().find_ops(self.id, |report| report.context == context);
        ops.iter().try_for_each(|&op| self.cancel(op))?;
        Ok(ops.len())
    }

    fn post_owned(&mut self, peer: Peer, request: Request, own: Buffers) -> Result<OpId, Rejected> {
        let (to, queue) = ((self.id, peer), self.queues.send);
        self.lend(own, queue, &request.common(), |worker, lent, report| {
            worker.submit(to, request, lent.memory(request)?, report, Mode::Gather)
        })
    }

    /// Posts an operation whose memory the worker does not keep.
    #[inline]
    pub(crate) fn post_unowned(
        &mut self,
        peer: Peer,
        request: Request,
        memory: Memory,
        mode: Mode,
    ) -> Result<OpId> {
        let (to, report) = ((self.id, peer), request.common().report(self.queues.send)?);
        self.submit(to, request, memory, report, mode)
    }
}

/// The buffers of an operation that has one.
#[inline]
pub fn one(buffer: impl Into<Buffer>) -> Buffers {
    Buffers::One(buffer.into())
}
