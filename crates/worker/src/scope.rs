//! Non-blocking operations on borrowed slices.

mod atomics;
mod control;
mod ranges;
mod strided;

use std::borrow::BorrowMut;
use std::io::{IoSlice, IoSliceMut};
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::time::Duration;

use tagwire_engine::{Report, Started, Target};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use self::strided::Faces;
use crate::borrowed::{Borrowed, Slices};
use crate::call::Mailbox;
use crate::operation::Request;
use crate::raw::{Mode, span, span_mut};
use crate::waiting::received;
use crate::{
    Endpoint, Error, OpId, Peer, RecvOptions, Result, RmaOptions, SendOptions, Status, Worker,
};

/// Ties a ticket to its one scope.
type Brand<'scope> = PhantomData<fn(&'scope ()) -> &'scope ()>;

/// Posts operations on slices that are borrowed for `'env`. See [`Endpoint::scope`].
///
/// ```
/// # use tagwire::*;
/// # let mut endpoint = Endpoint::open()?;
/// # let peer = endpoint.insert(&endpoint.address()?)?;
/// use std::io::{IoSlice, IoSliceMut};
///
/// let (parts, mut got) = ([IoSlice::new(b"pi"), IoSlice::new(b"ng")], [0u8; 4]);
/// let mut into = [IoSliceMut::new(&mut got)];
/// endpoint.scope(|scope| {
///     scope.recv_vectored(Tag(1), &mut into)?;
///     scope.send_vectored(peer, Tag(1), &parts)?;
///     scope.wait_all(std::time::Duration::from_secs(60))
/// })?;
/// assert_eq!(&got, b"ping");
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct Scope<'scope, 'env> {
    operations: Borrowed<'scope>,
    next_ticket: u64,
    brand: Brand<'scope>,
    borrows: PhantomData<fn(&'env ()) -> &'env ()>,
}

/// Stands for one operation of a scope, for waiting for it alone. It may be dropped. `T` is the
/// element type of the slice that the operation writes to, if it has one.
#[derive(Debug)]
pub struct Ticket<'scope, T = ()> {
    number: u64,
    /// Set if the operation succeeded on the spot, and so has no entry.
    done: Option<Status>,
    buffer: NonNull<[T]>,
    /// Invariant in `T`, like the `&mut [T]` that it stands for.
    brand: PhantomData<(Brand<'scope>, *mut T)>,
}

impl<W: BorrowMut<Worker>> Endpoint<W> {
    /// [`Endpoint::scope`] for a body whose error is this crate's, so that a final `Ok(())` needs
    /// no annotation.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// let mut got = [0u8; 4];
    /// endpoint.scoped(|scope| {
    ///     scope.recv(Tag(1), &mut got)?;
    ///     scope.send(peer, Tag(1), b"ping")?;
    ///     Ok(())
    /// })?;
    /// assert_eq!(&got, b"ping");
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn scoped<'env, R>(
        &mut self,
        body: impl for<'scope> FnOnce(&mut Scope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        self.scope(body)
    }

    /// Runs `body`, which posts non-blocking operations on borrowed slices, and waits for them all.
    ///
    /// If `body` fails or panics, or an operation fails that it did not wait for, the others are
    /// ended as by a timeout and the error is returned. Either way no slice is in use afterwards.
    ///
    /// The error may be any type that this crate's converts to, so `body` has to name it.
    /// [`Endpoint::scoped`] spares that.
    ///
    /// ```
    /// use tagwire::{Endpoint, Tag};
    ///
    /// let mut endpoint = Endpoint::open()?;
    /// let neighbour = endpoint.insert(&endpoint.address()?)?;
    /// let (edge, mut halo) = ([1.0f64; 64], [0.0f64; 64]);
    /// endpoint.scope(|scope| {
    ///     scope.recv((neighbour, Tag(1)), &mut halo)?;
    ///     scope.send(neighbour, Tag(1), &edge)?;
    ///     Ok::<(), tagwire::Error>(())
    /// })?;
    /// assert_eq!(halo, edge);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    #[doc(alias("zero-copy", "isend", "irecv"))]
    #[inline]
    pub fn scope<'env, R, E: From<Error>>(
        &mut self,
        body: impl for<'scope> FnOnce(&mut Scope<'scope, 'env>) -> Result<R, E>,
    ) -> Result<R, E> {
        let id = self.id;
        let operations = Borrowed::new(self, id);
        let mut scope =
            Scope { operations, next_ticket: 0, brand: PhantomData, borrows: PhantomData };
        let value = body(&mut scope)?;
        if !scope.operations.clear_if_succeeded() {
            scope.wait_all(None)?;
            scope.operations.clear();
        }
        Ok(value)
    }
}

impl<'scope, 'env> Scope<'scope, 'env> {
    /// Starts a send. On a network it may be [gathered](crate::Worker::send_gathered) until the next
    /// progress.
    #[inline(always)]
    pub fn send<T: IntoBytes + Immutable>(
        &mut self,
        peer: Peer,
        options: impl Into<SendOptions>,
        data: &'env [T],
    ) -> Result<Ticket<'scope>> {
        let (to, options) = ((self.operations.endpoint, peer), options.into());
        options.common.check_non_blocking()?;
        // SAFETY: the scope ends its operations before `'env` does.
        let source = unsafe { span(data.as_bytes()) };
        let number = self.take_number();
        let pending = self.operations.post(
            number,
            #[inline(always)]
            |worker, report| {
                Ok(worker.start_send(to, options, source, report, Mode::Gather)? != Started::Done)
            },
        )?;
        let status =
            Status { source: peer, tag: options.message.tag, len: source.len(), data: None };
        Ok(Ticket { done: (!pending).then_some(status), ..Ticket::new(number, no_slice()) })
    }

    /// Starts a send of one message that is made of several parts.
    pub fn send_vectored(
        &mut self,
        peer: Peer,
        options: impl Into<SendOptions>,
        parts: &'env [IoSlice<'_>],
    ) -> Result<Ticket<'scope>> {
        self.request(peer, Request::Send(options.into()), Slices::parts(parts), no_slice())
    }

    /// Starts a receive.
    #[inline(always)]
    pub fn recv<T: FromBytes + IntoBytes>(
        &mut self,
        wanted: impl Into<RecvOptions>,
        buffer: &'env mut [T],
    ) -> Result<Ticket<'scope, T>> {
        let (endpoint, options) = (self.operations.endpoint, wanted.into());
        options.check_non_blocking()?;
        let mut buffer = NonNull::from(buffer);
        // SAFETY: the scope ends its operations before `'env` does, and `wait` gives the slice
        // back only after this one has.
        let into = unsafe { span_mut(buffer.as_mut().as_mut_bytes()) };
        self.post(
            buffer,
            #[inline(always)]
            |worker, report| worker.start_recv(endpoint, options, into, report),
        )
    }

    /// Starts a receive that fills `parts` in order.
    pub fn recv_vectored(
        &mut self,
        wanted: impl Into<RecvOptions>,
        parts: &'env mut [IoSliceMut<'_>],
    ) -> Result<Ticket<'scope>> {
        let (endpoint, options) = (self.operations.endpoint, wanted.into());
        options.check_non_blocking()?;
        // SAFETY: the scope ends its operations before `'env` does.
        let into = parts.iter_mut().map(|part| unsafe { span_mut(&mut **part) }).collect();
        self.post(no_slice(), |worker, report| {
            worker.start_recv_into(endpoint, options, Target::Memory(into), report)
        })
    }

    /// Starts a write to a peer's region.
    #[doc(alias = "one-sided")]
    pub fn write<T: IntoBytes + Immutable>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        data: &'env [T],
    ) -> Result<Ticket<'scope>> {
        self.request(peer, Request::Write(at.into()), Slices::source(data), no_slice())
    }

    /// Starts a read of a peer's region.
    #[doc(alias = "one-sided")]
    pub fn read<T: FromBytes + IntoBytes>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        buffer: &'env mut [T],
    ) -> Result<Ticket<'scope, T>> {
        self.fetch(peer, Request::Read(at.into()), buffer, Slices::target)
    }

    /// Makes progress without waiting, and returns whether every operation so far has completed.
    #[inline(always)]
    pub fn test_all(&mut self) -> bool {
        let operations = &mut self.operations;
        operations.arrived().0 == operations.pending || {
            operations.worker.progress();
            operations.arrived().0 == operations.pending
        }
    }

    /// Makes progress without waiting, and returns whether this operation has completed.
    pub fn test<T>(&mut self, ticket: &Ticket<'scope, T>) -> bool {
        self.has_ended(ticket) || {
            self.operations.worker.progress();
            self.has_ended(ticket)
        }
    }

    /// As [`Endpoint::next_event`]. A receive from any peer goes on when a peer dies; this tells.
    pub fn next_event(&mut self) -> Option<crate::PeerEvent> {
        self.operations.worker.runtime.next_event(self.operations.endpoint)
    }

    /// Waits for one operation, and gives back the slice that it wrote to. For a send or a remote
    /// access, the status names the peer as the source.
    pub fn wait<T>(&mut self, ticket: Ticket<'scope, T>) -> Result<(Status, &'env mut [T])> {
        self.wait_any(std::slice::from_ref(&ticket), None)?;
        let entry = self.operations.worker.set_aside.remove(&ticket.number);
        let status = ticket.done.map_or_else(|| received(entry), Ok)?;
        // SAFETY: the slice was borrowed for `'env`, its operation has ended, and this was its only ticket.
        Ok((status, unsafe { &mut *ticket.buffer.as_ptr() }))
    }

    /// Waits until one of these operations has completed, and returns its position. After a
    /// timeout they all go on.
    pub fn wait_any<T>(
        &mut self,
        tickets: &[Ticket<'scope, T>],
        timeout: impl Into<Option<Duration>>,
    ) -> Result<usize> {
        if tickets.is_empty() {
            return Err(crate::operation::invalid("there are no tickets to wait for"));
        }
        let mut waiter = self.operations.waiter(timeout.into());
        loop {
            match tickets.iter().position(|ticket| self.has_ended(ticket)) {
                Some(position) => return Ok(position),
                None => self.operations.worker.turn(&mut waiter)?,
            }
        }
    }

    /// Waits for every operation so far, or returns the error of one that has failed and was not
    /// waited for. After an error or a timeout the others go on, unless `body` returns it.
    #[inline]
    pub fn wait_all(&mut self, timeout: impl Into<Option<Duration>>) -> Result<()> {
        if !self.operations.worker.set_aside.is_empty() {
            self.first_error()?;
        }
        let mut waiter = self.operations.waiter(timeout.into());
        loop {
            match self.operations.arrived() {
                (_, 1..) => self.first_error()?,
                (arrived, _) if arrived == self.operations.pending => return Ok(()),
                _ => self.operations.worker.turn(&mut waiter)?,
            }
        }
    }

    #[cold]
    fn first_error(&mut self) -> Result<()> {
        self.set_aside();
        let entries = self.operations.worker.set_aside.iter();
        let failures = entries.filter_map(|(number, entry)| Some((number, entry.as_ref().err()?)));
        failures.min_by_key(|(number, _)| **number).map_or(Ok(()), |(_, it)| Err(it.error.clone()))
    }

    fn has_ended<T>(&mut self, ticket: &Ticket<'scope, T>) -> bool {
        self.set_aside();
        ticket.done.is_some() || self.operations.worker.set_aside.contains_key(&ticket.number)
    }

    fn set_aside(&mut self) {
        while let Some(entry) = self.operations.take() {
            let number = entry.as_ref().unwrap_or_else(|it| &it.completion).detail.context;
            self.operations.worker.set_aside.insert(number, entry);
        }
    }

    #[inline]
    fn take_number(&mut self) -> u64 {
        self.next_ticket += 1;
        self.next_ticket
    }

    #[inline(always)]
    fn post<T>(
        &mut self,
        buffer: NonNull<[T]>,
        post: impl FnOnce(&mut Worker, Report) -> Result<OpId>,
    ) -> Result<Ticket<'scope, T>> {
        let number = self.take_number();
        self.operations.post(
            number,
            #[inline(always)]
            |worker, report| post(worker, report).map(|_| true),
        )?;
        Ok(Ticket::new(number, buffer))
    }

    fn request<T>(
        &mut self,
        peer: Peer,
        request: Request,
        mut slices: Slices<'env>,
        buffer: NonNull<[T]>,
    ) -> Result<Ticket<'scope, T>> {
        request.common().check_non_blocking()?;
        // SAFETY: the scope ends its operations before `'env` does.
        let (to, memory) = ((self.operations.endpoint, peer), unsafe { slices.lend() });
        self.post(buffer, |worker, report| worker.submit(to, request, memory, report, Mode::Gather))
    }

    /// Starts an operation that writes to `buffer`, which its ticket gives back.
    fn fetch<T>(
        &mut self,
        peer: Peer,
        request: Request,
        buffer: &'env mut [T],
        slices: impl FnOnce(&'env mut [T]) -> Slices<'env>,
    ) -> Result<Ticket<'scope, T>> {
        let mut buffer = NonNull::from(buffer);
        // SAFETY: it was borrowed for `'env`, and `wait` gives it back only after the operation.
        self.request(peer, request, slices(unsafe { buffer.as_mut() }), buffer)
    }
}

impl<T> Ticket<'_, T> {
    #[inline]
    fn new(number: u64, buffer: NonNull<[T]>) -> Self {
        Self { number, done: None, buffer, brand: PhantomData }
    }
}

#[inline]
fn no_slice() -> NonNull<[()]> {
    NonNull::slice_from_raw_parts(NonNull::dangling(), 0)
}
