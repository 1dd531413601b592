//! Calls that return when their operation has completed.

use std::borrow::BorrowMut;
use std::io::{IoSlice, IoSliceMut};
use std::time::Duration;

use tagwire_engine::Target;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::borrowed::Slices;
use crate::operation::Request;
use crate::raw::{Mode, span_mut};
use crate::waiting::{Blocking, Owner, received};
use crate::{
    Atomic, AtomicOp, Endpoint, OpId, Peer, RecvOptions, Result, RmaOptions, SendOptions, Status,
    Worker,
};

impl<W: BorrowMut<Worker>> Endpoint<W> {
    /// Sends a message, and returns when `data` may be reused or at the chosen
    /// [`Level`](crate::Level). A message leaves at once (eager), unless it is above 1 MiB or the
    /// peer's budget is full; then it may wait for its receive (rendezvous).
    ///
    /// After a timeout the message arrives whole or not at all.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// endpoint.send(peer, Tag(1), &[1.5f64, 2.5])?;
    /// endpoint.send(peer, SendOptions::untagged().level(Level::Delivered).data(42), b"note")?;
    /// assert_eq!(endpoint.recv(Untagged, &mut [0u8; 4])?.data, Some(42));
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("eager", "rendezvous", "two-sided"))]
    #[inline]
    pub fn send<T: IntoBytes + Immutable>(
        &mut self,
        peer: Peer,
        options: impl Into<SendOptions>,
        data: &[T],
    ) -> Result<()> {
        self.blocking().send(peer, options.into(), data.as_bytes())
    }

    /// Like [`Endpoint::send`], for one message that is made of several parts.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// use std::io::{IoSlice, IoSliceMut};
    ///
    /// endpoint.send_vectored(peer, Tag(1), &[IoSlice::new(b"he"), IoSlice::new(b"adbody")])?;
    /// let (mut head, mut body) = ([0; 4], [0; 4]);
    /// endpoint.recv_vectored(Tag(1), &mut [IoSliceMut::new(&mut head), IoSliceMut::new(&mut body)])?;
    /// assert_eq!((&head, &body), (b"head", b"body"));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn send_vectored(
        &mut self,
        peer: Peer,
        options: impl Into<SendOptions>,
        parts: &[IoSlice<'_>],
    ) -> Result<()> {
        self.blocking().request(peer, Request::Send(options.into()), Slices::parts(parts))
    }

    /// Sends up to [`INJECT_SIZE`](crate::INJECT_SIZE) bytes without waiting. No completion follows
    /// unless it fails. If the link is not ready, the message leaves during later progress.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// endpoint.inject(peer, Tag(1), &[7u32])?;
    /// endpoint.inject_with_completion(peer, SendOptions::tagged(Tag(1)).context(2), &[8u32])?;
    /// assert_eq!(endpoint.wait(None)?.ok()?.context(), 2);
    /// assert!(endpoint.inject(peer, Tag(1), &[0u8; INJECT_SIZE + 1]).is_err());
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias = "eager")]
    #[inline]
    pub fn inject<T: IntoBytes + Immutable>(
        &mut self,
        peer: Peer,
        options: impl Into<SendOptions>,
        data: &[T],
    ) -> Result<()> {
        self.inject_with_completion(peer, options.into().silent(), data).map(drop)
    }

    /// Like [`Endpoint::inject`], and a completion follows.
    #[inline]
    pub fn inject_with_completion<T: IntoBytes + Immutable>(
        &mut self,
        peer: Peer,
        options: impl Into<SendOptions>,
        data: &[T],
    ) -> Result<OpId> {
        // SAFETY: an inject is done with its source when the call returns.
        unsafe { self.send_raw(peer, options, data.as_bytes(), Mode::Inject) }
    }

    /// Receives a message. One that is longer than `buffer` fills it and gives `Truncated`.
    ///
    /// A timeout loses no message: one that was arriving waits for the next receive.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// endpoint.send(peer, Tag(1), &[1u16, 2, 3])?;
    /// let mut two = [0u16; 2];
    /// let error = endpoint.recv((peer, Tag(1)), &mut two).unwrap_err();
    /// assert_eq!((error.kind(), error.message_len(), two), (ErrorKind::Truncated, Some(6), [1, 2]));
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn recv<T: FromBytes + IntoBytes>(
        &mut self,
        wanted: impl Into<RecvOptions>,
        buffer: &mut [T],
    ) -> Result<Status> {
        self.blocking().recv(wanted.into(), buffer.as_mut_bytes())
    }

    /// Like [`Endpoint::recv`], filling `parts` in order.
    pub fn recv_vectored(
        &mut self,
        wanted: impl Into<RecvOptions>,
        parts: &mut [IoSliceMut<'_>],
    ) -> Result<Status> {
        // SAFETY: `recv_into` ends the operation before it returns.
        let into = parts.iter_mut().map(|part| unsafe { span_mut(&mut **part) }).collect();
        self.blocking().recv_into(wanted.into(), Target::Memory(into)).and_then(received)
    }

    /// Receives a message of unknown length into a new vector. One that is longer than `limit`
    /// bytes gives `Truncated`.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// endpoint.send(peer, Tag(9), b"of any length")?;
    /// let (status, bytes) = endpoint.recv_vec(RecvOptions::any_tag(), 1 << 20)?;
    /// assert_eq!((status.tag, &bytes[..]), (Tag(9), &b"of any length"[..]));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn recv_vec(
        &mut self,
        wanted: impl Into<RecvOptions>,
        limit: usize,
    ) -> Result<(Status, Vec<u8>)> {
        self.blocking().recv_vec(wanted.into(), limit)
    }

    /// A one-sided write to a peer's region, which returns when the bytes are there. After a timeout,
    /// any part of a write or an atomic may have been applied or may still be.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// # let region = endpoint.register(vec![0u64; 4], Access::READ_WRITE)?;
    /// # let key = endpoint.key(region)?;
    /// endpoint.write(peer, (key, 8), &[5u64, 6])?;
    /// let mut all = [9u64; 4];
    /// endpoint.read(peer, key, &mut all)?;
    /// assert_eq!(all, [0, 5, 6, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("one-sided", "put", "RDMA write", "RMA"))]
    pub fn write<T: IntoBytes + Immutable>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        data: &[T],
    ) -> Result<()> {
        let at = at.into();
        if self.write_mapped(peer, &at, data.as_bytes()) {
            return Ok(());
        }
        self.blocking().request(peer, Request::Write(at), Slices::source(data))
    }

    /// Starts a write of up to [`INJECT_SIZE`](crate::INJECT_SIZE) bytes, as [`Endpoint::inject`]
    /// starts a send. A flush or a counter tells when it has landed.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// # let region = endpoint.register(vec![0u64; 4], Access::READ_WRITE)?;
    /// # let key = endpoint.key(region)?;
    /// endpoint.inject_write(peer, key, &[5u64])?;
    /// endpoint.inject_atomic(peer, (key, 8), AtomicOp::Sum, &[1u64])?;
    /// endpoint.flush(peer, None)?;
    /// assert_eq!(endpoint.region::<u64>(region)?, [5, 1, 0, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn inject_write<T: IntoBytes + Immutable>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        data: &[T],
    ) -> Result<()> {
        self.inject_request(peer, Request::Write(at.into().silent()), Slices::source(data))
    }

    /// Like [`Endpoint::inject_write`], for an [`Endpoint::atomic`].
    pub fn inject_atomic<T: Atomic>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        op: AtomicOp,
        operands: &[T],
    ) -> Result<()> {
        let atomic = Request::atomic::<T>(at.into().silent(), op);
        self.inject_request(peer, atomic, Slices::source(operands))
    }

    /// A one-sided read, which fills `buffer` from a peer's region.
    #[doc(alias("one-sided", "get", "RDMA read", "RMA"))]
    pub fn read<T: FromBytes + IntoBytes>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        buffer: &mut [T],
    ) -> Result<()> {
        let at = at.into();
        if self.read_mapped(peer, &at, buffer.as_mut_bytes()) {
            return Ok(());
        }
        self.blocking().request(peer, Request::Read(at), Slices::target(buffer))
    }

    /// Combines `operands` with the elements of a peer's region. Each element changes atomically,
    /// whichever transports the accesses come over, and one endpoint's atomics apply in order.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// # let region = endpoint.register(vec![0u64; 4], Access::READ_WRITE)?;
    /// # let key = endpoint.key(region)?;
    /// let mut old = [0u64; 2];
    /// endpoint.atomic(peer, key, AtomicOp::Sum, &[3u64, 8])?;
    /// endpoint.fetch_atomic(peer, key, AtomicOp::Max, &[5, 5], &mut old)?;
    /// assert_eq!(old, [3, 8]);
    /// endpoint.compare_atomic(peer, key, AtomicOp::CompareSwap, &[1, 1], &[5, 5], &mut old)?;
    /// assert_eq!(endpoint.region::<u64>(region)?[..2], [1, 8]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("one-sided", "accumulate", "AMO"))]
    pub fn atomic<T: Atomic>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        op: AtomicOp,
        operands: &[T],
    ) -> Result<()> {
        self.blocking().request(peer, Request::atomic::<T>(at, op), Slices::source(operands))
    }

    /// Like [`Endpoint::atomic`], and puts the elements' old values in `old`.
    pub fn fetch_atomic<T: Atomic>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        op: AtomicOp,
        operands: &[T],
        old: &mut [T],
    ) -> Result<()> {
        self.compare_atomic(peer, at, op, operands, &[], old)
    }

    /// Like [`Endpoint::fetch_atomic`], for the atomics that compare.
    pub fn compare_atomic<T: Atomic>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        op: AtomicOp,
        operands: &[T],
        comparands: &[T],
        old: &mut [T],
    ) -> Result<()> {
        let slices = Slices::fetching(operands, comparands, old);
        self.blocking().request(peer, Request::atomic::<T>(at, op), slices)
    }

    /// Adds to one element of a peer's region, and returns its old value.
    pub fn fetch_add<T: Atomic>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        amount: T,
    ) -> Result<T> {
        self.fetch_one((peer, at.into()), AtomicOp::Sum, amount, &[])
    }

    /// Sets one element of a peer's region to `new` if it is `expected`, and returns its old value.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// # let region = endpoint.register(vec![0u64; 4], Access::READ_WRITE)?;
    /// # let key = endpoint.key(region)?;
    /// let mut try_lock = || endpoint.compare_swap(peer, key, 0u64, 1).map(|old| old == 0);
    /// assert_eq!((try_lock()?, try_lock()?), (true, false));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn compare_swap<T: Atomic>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        expected: T,
        new: T,
    ) -> Result<T> {
        self.fetch_one((peer, at.into()), AtomicOp::CompareSwap, new, &[expected])
    }

    /// Returns when every write, read and atomic that was posted towards `peer` has completed.
    /// Those that failed say so in their own completions.
    pub fn flush(&mut self, peer: Peer, timeout: impl Into<Option<Duration>>) -> Result<()> {
        self.blocking().request(peer, Request::Flush(0, timeout.into()), Slices::default())
    }

    #[inline(always)]
    fn fetch_one<T: Atomic>(
        &mut self,
        (peer, at): (Peer, RmaOptions),
        op: AtomicOp,
        operand: T,
        comparand: &[T],
    ) -> Result<T> {
        match self.fetch_mapped((peer, &at), op, operand, comparand) {
            Some(old) => Ok(old),
            None => self.blocking().fetch(peer, Request::atomic::<T>(at, op), operand, comparand),
        }
    }

    fn inject_request(&mut self, peer: Peer, request: Request, mut data: Slices<'_>) -> Result<()> {
        // SAFETY: an inject is done with its source when the call returns, and has no target.
        self.post_unowned(peer, request, unsafe { data.lend() }, Mode::Inject).map(drop)
    }

    #[inline(always)]
    pub(crate) fn blocking(&mut self) -> Owner<'_> {
        Owner(self.worker.borrow_mut(), self.id)
    }
}
