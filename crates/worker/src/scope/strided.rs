//! Strided messages in a scope.

use std::marker::PhantomData;
use std::ptr::NonNull;

use tagwire_engine::internal::Layout;
use tagwire_engine::{Report, Target, When};
use tagwire_transport::{Span, SpanMut};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Scope, Ticket, no_slice};
use crate::operation::op_of;
use crate::raw::{Mode, span, span_mut};
use crate::{Peer, RecvOptions, Result, SendOptions, Strided};

/// Posts several sends and receives on one array. See [`Scope::faces`].
#[derive(Debug)]
pub struct Faces<'a, 'scope, 'env, T> {
    scope: &'a mut Scope<'scope, 'env>,
    array: SpanMut,
    element: PhantomData<&'env mut [T]>,
}

impl<'scope, 'env> Scope<'scope, 'env> {
    /// Starts an [`Endpoint::send_strided`](crate::Endpoint::send_strided).
    pub fn send_strided<T: IntoBytes + Immutable>(
        &mut self,
        peer: Peer,
        options: impl Into<SendOptions>,
        data: &'env [T],
        layout: Strided<T>,
    ) -> Result<Ticket<'scope>> {
        // SAFETY: the scope ends its operations before `'env` does.
        self.send_blocks(peer, options.into(), (unsafe { span(data.as_bytes()) }, &layout.layout))
    }

    /// Starts an [`Endpoint::recv_strided`](crate::Endpoint::recv_strided). Its ticket gives the
    /// whole of `buffer` back.
    pub fn recv_strided<T: FromBytes + IntoBytes>(
        &mut self,
        wanted: impl Into<RecvOptions>,
        buffer: &'env mut [T],
        layout: Strided<T>,
    ) -> Result<Ticket<'scope, T>> {
        let mut buffer = NonNull::from(buffer);
        // SAFETY: as in `Scope::recv`.
        let into = unsafe { span_mut(buffer.as_mut().as_mut_bytes()) };
        self.recv_blocks(wanted.into(), (into, &layout.layout), buffer)
    }

    /// Borrows `array` until the scope ends, to send some of its faces while others are received,
    /// as in a halo exchange. Where a receive overlaps another operation, which bytes are sent or
    /// left is not specified.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let left = endpoint.insert(&endpoint.address()?)?;
    /// # let right = left;
    /// let mut grid = [0, 1, 2, 0,
    ///                 0, 3, 4, 0];
    /// let column = Strided::new(2, 1, 4);
    /// endpoint.scoped(|scope| {
    ///     let mut faces = scope.faces(&mut grid);
    ///     faces.recv((left, Tag(1)), column.at(0))?;
    ///     faces.recv((right, Tag(2)), column.at(3))?;
    ///     faces.send(right, Tag(1), column.at(2))?;
    ///     faces.send(left, Tag(2), column.at(1))?;
    ///     Ok(())
    /// })?;
    /// assert_eq!(grid, [2, 1, 2, 1,
    ///                   4, 3, 4, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias = "halo")]
    pub fn faces<T: FromBytes + IntoBytes>(
        &mut self,
        array: &'env mut [T],
    ) -> Faces<'_, 'scope, 'env, T> {
        // SAFETY: the scope ends its operations before `'env` does, and no ticket gives the array
        // back. Only this scope's worker touches it, through pointers, and any bytes are elements.
        let array = unsafe { span_mut(array.as_mut_bytes()) };
        Faces { scope: self, array, element: PhantomData }
    }

    fn send_blocks(
        &mut self,
        peer: Peer,
        options: SendOptions,
        source: (Span, &Layout),
    ) -> Result<Ticket<'scope>> {
        options.common.check_non_blocking()?;
        let to = (self.operations.endpoint, peer);
        self.post(no_slice(), |worker, report| {
            // So that one that succeeds on the spot has an entry too.
            let report = Report { when: When::Always, ..report };
            worker.start_strided_send(to, options, source, report, Mode::Gather).map(op_of)
        })
    }

    fn recv_blocks<T>(
        &mut self,
        options: RecvOptions,
        (memory, layout): (SpanMut, &Layout),
        buffer: NonNull<[T]>,
    ) -> Result<Ticket<'scope, T>> {
        options.check_non_blocking()?;
        let (endpoint, into) = (self.operations.endpoint, Target::Memory(layout.scatter(memory)?));
        self.post(buffer, |worker, report| worker.start_recv_into(endpoint, options, into, report))
    }
}

impl<'scope, T> Faces<'_, 'scope, '_, T> {
    /// Starts a send of the elements that `face` picks.
    pub fn send(
        &mut self,
        peer: Peer,
        options: impl Into<SendOptions>,
        face: Strided<T>,
    ) -> Result<Ticket<'scope>> {
        self.scope.send_blocks(peer, options.into(), (self.array.view(), &face.layout))
    }

    /// Starts a receive into the elements that `face` picks.
    pub fn recv(
        &mut self,
        wanted: impl Into<RecvOptions>,
        face: Strided<T>,
    ) -> Result<Ticket<'scope>> {
        self.scope.recv_blocks(wanted.into(), (self.array, &face.layout), no_slice())
    }
}
