//! Operations on raw pointers, for foreign interfaces such as the libfabric provider.
//!
//! # Safety
//!
//! Every function here has one contract. From the call until the operation completes, or the call
//! fails, or its endpoint is closed:
//!
//! - memory that it reads must stay initialised and readable, and no other thread may write to it;
//! - memory that it writes must stay writable, and nothing else may read or write it.
//!
//! An operation completes when its completion is queued or its counter counts it; a multi-receive
//! only when its release is queued, though each message may be read once it has completed. With
//! [`Mode::Inject`], memory that it reads is free when the call returns. An empty slice may have any
//! address, null included.

use std::borrow::BorrowMut;

use tagwire_engine::{Gather, Scatter, Target};
use tagwire_transport::{Span, SpanMut};

use crate::operation::{Memory, Request, op_of};
use crate::{
    Access, AtomicOp, Endpoint, OpId, Peer, RecvOptions, RegionId, RemoteKey, Result, RmaOptions,
    Scalar, SendOptions, Worker,
};

/// How soon an operation leaves, and lets go of what it reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// It may be gathered with later ones until the next progress.
    Gather,
    /// It leaves in this call if the link has room.
    Now,
    /// Like `Now`, and what it reads, at most [`INJECT_SIZE`](crate::INJECT_SIZE) bytes, is free
    /// when the call returns.
    Inject,
}

/// An operation towards a peer. Each list of slices counts as one run of bytes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Operation<'a> {
    /// Sends one message.
    Send(SendOptions, &'a [*const [u8]]),
    /// Writes to a region.
    Write(RmaOptions, &'a [*const [u8]]),
    /// Reads from a region.
    Read(RmaOptions, &'a [*mut [u8]]),
    /// An atomic on a region.
    Atomic {
        /// Where.
        at: RmaOptions,
        /// How to combine.
        op: AtomicOp,
        /// The type of an element.
        scalar: Scalar,
        /// The operands.
        operands: &'a [*const [u8]],
        /// Empty unless `op` compares.
        comparands: &'a [*const [u8]],
        /// Takes the old values, if they are wanted.
        old: Option<&'a [*mut [u8]]>,
    },
}

/// Where a receive puts its message.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Destination<'a> {
    /// Into these slices, in order.
    Vectored(&'a [*mut [u8]]),
    /// As [`Endpoint::post_multi_recv`] does.
    Multi {
        /// Takes the messages.
        memory: *mut [u8],
        /// The least free space with which the receive stays posted.
        min_free: usize,
    },
    /// Nowhere.
    Discard,
}

impl<W: BorrowMut<Worker>> Endpoint<W> {
    /// Starts a send.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// let (sent, mut got) = (*b"ping", [0u8; 4]);
    /// // SAFETY: both arrays are left alone until both completions have been read.
    /// unsafe {
    ///     endpoint.recv_raw(Tag(1), &raw mut got[..])?;
    ///     endpoint.send_raw(peer, Tag(1), &raw const sent[..], raw::Mode::Now)?;
    /// }
    /// (0..2).try_for_each(|_| endpoint.wait(None)?.ok().map(drop))?;
    /// assert_eq!(got, sent);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Safety
    /// See the [module](crate::raw).
    #[inline(always)]
    pub unsafe fn send_raw(
        &mut self,
        peer: Peer,
        options: impl Into<SendOptions>,
        data: *const [u8],
        mode: Mode,
    ) -> Result<OpId> {
        let (to, options) = ((self.id, peer), options.into());
        let report = options.common.report(self.queues.send)?;
        // SAFETY: the caller keeps the module's contract.
        self.start_send(to, options, unsafe { span(data) }, report, mode).map(op_of)
    }

    /// Starts a receive.
    ///
    /// # Safety
    /// See the [module](crate::raw).
    #[inline(always)]
    pub unsafe fn recv_raw(
        &mut self,
        wanted: impl Into<RecvOptions>,
        into: *mut [u8],
    ) -> Result<OpId> {
        let (id, options) = (self.id, wanted.into());
        options.check_non_blocking()?;
        let report = options.common.report(self.queues.recv)?;
        // SAFETY: the caller keeps the module's contract.
        self.start_recv(id, options, unsafe { span_mut(into) }, report)
    }

    /// Starts any operation towards a peer.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// use tagwire::raw::{Destination, Mode, Operation};
    ///
    /// let (head, body, mut got) = (*b"pi", *b"ng", [0u8; 4]);
    /// let parts = [&raw const head[..], &raw const body[..]];
    /// // SAFETY: an inject's parts are free on return, and `got` is left alone until its completion.
    /// unsafe {
    ///     let send = Operation::Send(SendOptions::untagged().silent(), &parts);
    ///     endpoint.post_raw(peer, send, Mode::Inject)?;
    ///     endpoint.recv_raw_into(Untagged, Destination::Vectored(&[&raw mut got[..]]))?;
    /// }
    /// endpoint.wait(None)?.ok()?;
    /// assert_eq!(&got, b"ping");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Safety
    /// See the [module](crate::raw).
    pub unsafe fn post_raw(
        &mut self,
        peer: Peer,
        operation: Operation<'_>,
        mode: Mode,
    ) -> Result<OpId> {
        let (request, source, comparands, target): (_, &[_], &[_], _) = match operation {
            Operation::Send(options, parts) => (Request::Send(options), parts, &[], None),
            Operation::Write(at, parts) => (Request::Write(at), parts, &[], None),
            Operation::Read(at, parts) => (Request::Read(at), &[], &[], Some(parts)),
            Operation::Atomic { at, op, scalar, operands, comparands, old } => {
                (Request::Atomic(at, op, scalar), operands, comparands, old)
            }
        };
        // SAFETY: the caller keeps the module's contract.
        let (source, comparands, target) =
            unsafe { (gather(source), gather(comparands), target.map(|parts| scatter(parts))) };
        self.post_unowned(peer, request, Memory { source, comparands, target }, mode)
    }

    /// Starts any kind of receive.
    ///
    /// # Safety
    /// See the [module](crate::raw).
    pub unsafe fn recv_raw_into(
        &mut self,
        wanted: impl Into<RecvOptions>,
        destination: Destination<'_>,
    ) -> Result<OpId> {
        let (id, options) = (self.id, wanted.into());
        options.check_non_blocking()?;
        // SAFETY: the caller keeps the module's contract.
        let target = unsafe {
            match destination {
                Destination::Vectored(parts) => Target::Memory(scatter(parts)),
                Destination::Multi { memory, min_free } => {
                    Target::Many { memory: span_mut(memory), min_free }
                }
                Destination::Discard => Target::Discard,
            }
        };
        let report = options.common.report(self.queues.recv)?;
        self.start_recv_into(id, options, target, report)
    }
}

impl Worker {
    /// Registers memory that the caller keeps, with a random key unless one is given.
    ///
    /// On verbs a large region is *pinned*: the adapter is given the physical pages that back it
    /// now, and peers reach those until it is deregistered. They are locked in memory, and count
    /// against `ulimit -l`. If the range gets other pages meanwhile, as after `munmap` and `mmap`,
    /// `mremap`, `MADV_DONTNEED`, or `free` and `malloc`, peers go on reading and writing the old
    /// ones, and no error says so. Deregister before such a change, and register again after it.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// let (mut memory, key) = ([0u8; 4], RemoteKey::from_bits(1));
    /// // SAFETY: `memory` is left alone until it is deregistered.
    /// let region = unsafe { endpoint.register_raw(&raw mut memory[..], Access::WRITE, Some(key)) }?;
    /// endpoint.write(peer, key, b"ping")?;
    /// endpoint.deregister(region)?;
    /// assert_eq!(&memory, b"ping");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Safety
    /// Until the region is deregistered or the worker dropped, the memory must stay initialised and
    /// readable, and writable if `access` allows writing, and must keep its pages. Peers may change
    /// it at any time, so a part may be used only while the program knows that no peer is accessing
    /// that part.
    pub unsafe fn register_raw(
        &mut self,
        memory: *mut [u8],
        access: Access,
        key: Option<RemoteKey>,
    ) -> Result<RegionId> {
        let key = key.map_or_else(crate::region::random_key, Ok)?;
        // SAFETY: the caller vouches for the memory.
        self.register_span(unsafe { span_mut(memory) }, access, key)
    }
}

/// # Safety
/// See the module.
#[inline]
pub(crate) unsafe fn span(memory: *const [u8]) -> Span {
    // SAFETY: the caller keeps the module's contract.
    unsafe { Span::from_raw(memory.cast(), memory.len()) }
}

/// # Safety
/// See the module.
#[inline]
pub(crate) unsafe fn span_mut(memory: *mut [u8]) -> SpanMut {
    // SAFETY: the caller keeps the module's contract.
    unsafe { SpanMut::from_raw(memory.cast(), memory.len()) }
}

/// # Safety
/// See the module.
#[inline]
unsafe fn gather(parts: &[*const [u8]]) -> Gather {
    if parts.is_empty() {
        return Gather::default();
    }
    // SAFETY: the caller keeps the module's contract.
    parts.iter().map(|&part| unsafe { span(part) }).collect()
}

/// # Safety
/// See the module.
unsafe fn scatter(parts: &[*mut [u8]]) -> Scatter {
    // SAFETY: the caller keeps the module's contract.
    parts.iter().map(|&part| unsafe { span_mut(part) }).collect()
}
