//! Calls that return when their operation has completed.

use std::borrow::BorrowMut;
use std::io::{IoSlice, IoSliceMut};
use std::time::Duration;

use tagwire_engine::internal::Plumbing;
use tagwire_engine::{Entry, Gather, Report, Started, Target};
use tagwire_transport::{Span, SpanMut};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::borrowed::Borrowed;
use crate::loans::SIZED;
use crate::options::Common;
use crate::post::Request;
use crate::raw::{Mode, Operation};
use crate::{
    Atomic, AtomicOp, Endpoint, Error, ErrorKind, OpId, Peer, RecvOptions, Result, RmaOptions,
    SendOptions, Status, Worker,
};

/// # Safety
/// The span must not be used once the borrow has ended.
#[inline]
pub(crate) unsafe fn lend<T: IntoBytes + Immutable>(data: &[T]) -> Span {
    // SAFETY: the elements have no padding; the caller vouches for the time.
    unsafe { Span::from_raw(data.as_ptr().cast(), size_of_val(data)) }
}

/// # Safety
/// The span must not be used once the borrow has ended, nor the slice while the span is.
#[inline]
pub(crate) unsafe fn lend_mut<T: FromBytes + IntoBytes>(data: &mut [T]) -> SpanMut {
    // SAFETY: any bytes are elements; the caller vouches for the time.
    unsafe { SpanMut::from_raw(data.as_mut_ptr().cast(), size_of_val(data)) }
}

impl<W: BorrowMut<Worker>> Endpoint<W> {
    /// Sends a message, and returns when `data` may be reused or at the chosen
    /// [`Level`](crate::Level). A message waits for its receive if it is above 1 MiB or the peer's
    /// budget is full.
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
    #[inline]
    pub fn send<T: IntoBytes + Immutable>(
        &mut self,
        peer: Peer,
        options: impl Into<SendOptions>,
        data: &[T],
    ) -> Result<()> {
        let (to, options) = ((self.id, peer), options.into());
        // SAFETY: `block` ends the operation before it returns.
        let source = unsafe { lend(data) };
        let post =
            |worker: &mut Worker, report| worker.start_send(to, options, source, report, Mode::Now);
        self.block(options.common.timeout, false, post).and_then(succeeded)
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
        let options = options.into();
        // SAFETY: `request` ends the operation before it returns.
        let source = || parts.iter().map(|part| unsafe { lend(part) }).collect();
        self.request(peer, options.common, || Ok(Request::send(options, source())))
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
        let (id, options) = (self.id, wanted.into());
        // SAFETY: `block` ends the operation before it returns.
        let into = unsafe { lend_mut(buffer) };
        let post = |worker: &mut Worker, report| {
            worker.start_recv(id, options, into, report).map(Started::Pending)
        };
        self.block(options.common.timeout, options.ends_on_event, post).and_then(received)
    }

    /// Like [`Endpoint::recv`], filling `parts` in order.
    pub fn recv_vectored(
        &mut self,
        wanted: impl Into<RecvOptions>,
        parts: &mut [IoSliceMut<'_>],
    ) -> Result<Status> {
        // SAFETY: `block` ends the operation before it returns.
        let into = parts.iter_mut().map(|part| unsafe { lend_mut(part) }).collect();
        self.receive(wanted.into(), Target::Memory(into), 0).and_then(received)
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
        let entry = self.receive(wanted.into(), Target::Sized { limit }, SIZED)?;
        let detail =
            entry.as_ref().map(|it| it.as_ref().unwrap_or_else(|it| &it.completion).detail);
        let bytes = detail.and_then(|detail| self.runtime.engine_mut().take_sized(&detail));
        Ok((received(entry)?, bytes.unwrap_or_default()))
    }

    /// Writes to a peer's region, and returns when the bytes are there. After a timeout, any part
    /// of a write or an atomic may have been applied or may still be.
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
    pub fn write<T: IntoBytes + Immutable>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        data: &[T],
    ) -> Result<()> {
        // SAFETY: `request` ends the operation before it returns.
        let (at, source) = (at.into(), unsafe { lend(data) });
        self.request(peer, at.common, || Ok(Request::write(at, source.into())))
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
        let write = Operation::Write(at.into().silent(), &[data.as_bytes()]);
        // SAFETY: an inject is done with its source when the call returns.
        unsafe { self.post_raw(peer, write, Mode::Inject) }.map(drop)
    }

    /// Like [`Endpoint::inject_write`], for an [`Endpoint::atomic`].
    pub fn inject_atomic<T: Atomic>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        op: AtomicOp,
        operands: &[T],
    ) -> Result<()> {
        let (at, scalar) = (at.into().silent(), T::SCALAR);
        let operands: &[*const [u8]] = &[operands.as_bytes()];
        let atomic = Operation::Atomic { at, op, scalar, operands, comparands: &[], old: None };
        // SAFETY: an inject is done with its source when the call returns.
        unsafe { self.post_raw(peer, atomic, Mode::Inject) }.map(drop)
    }

    /// Fills `buffer` from a peer's region.
    pub fn read<T: FromBytes + IntoBytes>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        buffer: &mut [T],
    ) -> Result<()> {
        // SAFETY: `request` ends the operation before it returns.
        let (at, into) = (at.into(), unsafe { lend_mut(buffer) });
        self.request(peer, at.common, || Request::read(at, into.into()))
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
    pub fn atomic<T: Atomic>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        op: AtomicOp,
        operands: &[T],
    ) -> Result<()> {
        // SAFETY: `request` ends the operation before it returns.
        let (at, operands) = (at.into(), unsafe { lend(operands) });
        self.request(peer, at.common, || {
            Request::atomic(at, (op, T::SCALAR), operands.into(), Gather::default(), None)
        })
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
        let at = at.into();
        // SAFETY: `request` ends the operation before it returns.
        let (operands, comparands, old) =
            unsafe { (lend(operands), lend(comparands), lend_mut(old)) };
        self.request(peer, at.common, || {
            Request::atomic(
                at,
                (op, T::SCALAR),
                operands.into(),
                comparands.into(),
                Some(old.into()),
            )
        })
    }

    /// Adds to one element of a peer's region, and returns its old value.
    pub fn fetch_add<T: Atomic>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        amount: T,
    ) -> Result<T> {
        let mut old = [amount];
        self.fetch_atomic(peer, at, AtomicOp::Sum, &[amount], &mut old)?;
        Ok(old[0])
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
        let mut old = [new];
        self.compare_atomic(peer, at, AtomicOp::CompareSwap, &[new], &[expected], &mut old)?;
        Ok(old[0])
    }

    /// Returns when every write, read and atomic that was posted towards `peer` has completed.
    /// Those that failed say so in their own completions.
    pub fn flush(&mut self, peer: Peer, timeout: impl Into<Option<Duration>>) -> Result<()> {
        let common = Common { timeout: timeout.into(), ..Common::default() };
        self.request(peer, common, || Ok(Request::flush(common)))
    }

    fn request(
        &mut self,
        peer: Peer,
        common: Common,
        make: impl Fn() -> Result<Request>,
    ) -> Result<()> {
        let to = (self.id, peer);
        let post = |worker: &mut Worker, report| {
            worker.start(to, make()?, report, Mode::Now).map(Started::Pending)
        };
        self.block(common.timeout, false, post).and_then(succeeded)
    }

    fn receive(
        &mut self,
        options: RecvOptions,
        target: Target,
        cookie: u32,
    ) -> Result<Option<Entry>> {
        let (id, mut target) = (self.id, Some(target));
        self.block(options.common.timeout, options.ends_on_event, |worker, report| {
            // A receive is never told to try again, so this runs once.
            let (target, report) =
                (target.take().unwrap_or(Target::Discard), Report { cookie, ..report });
            worker.start_recv_into(id, options, target, report).map(Started::Pending)
        })
    }

    /// Posts an operation and waits for its entry; `None` if it succeeded on the spot. Whichever
    /// way this returns, the operation has ended.
    #[inline(always)]
    fn block(
        &mut self,
        timeout: Option<Duration>,
        ends_on_event: bool,
        mut post: impl FnMut(&mut Worker, Report) -> Result<Started>,
    ) -> Result<Option<Entry>> {
        let id = self.id;
        let mut call = Borrowed::new(self, id);
        let (mut waiter, mut op) = (call.waiter(timeout), OpId::FINISHED);
        loop {
            let posted = call.post(0, |worker, report| {
                let started = post(worker, report)?;
                op = crate::post::op_of(started);
                Ok(started != Started::Done)
            });
            match posted {
                Ok(true) => break,
                Ok(false) => return Ok(None),
                Err(error) if error.kind() == ErrorKind::TryAgain => {
                    call.worker.turn(&mut waiter)?
                }
                Err(error) => return Err(error),
            }
        }
        loop {
            if let Some(entry) = call.pop() {
                return Ok(Some(entry));
            }
            if ends_on_event && call.worker.runtime.has_events(id) {
                let interrupted = Error::fixed(ErrorKind::Cancelled, "a peer event ended the wait");
                let outcome = call.give_up(op, interrupted);
                return outcome.map_err(|it| {
                    call.worker.runtime.next_event(id).map_or(it, |event| event.cause)
                });
            }
            if let Err(error) = call.worker.turn(&mut waiter) {
                return call.give_up(op, error);
            }
        }
    }
}

impl Borrowed<'_> {
    /// Ends the one pending operation with `why`, unless it has just completed by itself.
    #[cold]
    fn give_up(&mut self, op: OpId, why: Error) -> Result<Option<Entry>> {
        let (queue, error) = (self.worker.borrowed, crate::borrowed::given_up());
        let (engine, wire) = self.worker.runtime.parts()?;
        engine.recall_op(wire, self.endpoint, op, |report| report.queue == queue, &error);
        self.worker.reap_silent();
        match self.pop() {
            Some(Err(failure)) if failure.error.kind() == ErrorKind::Cancelled => {
                Err(failure.completion.source.into_iter().fold(why, Error::about))
            }
            entry => Ok(entry),
        }
    }
}

#[inline]
fn succeeded(entry: Option<Entry>) -> Result<()> {
    entry.transpose().map(drop).map_err(|failure| failure.error)
}

#[inline]
pub(crate) fn received(entry: Option<Entry>) -> Result<Status> {
    let completion = entry.transpose().map_err(|failure| failure.error)?;
    let status = completion.and_then(|it| Some(Status::new(it.source?, &it.detail)));
    Ok(status.expect("a receive that succeeds has an entry with its source"))
}
