//! Messages that lie in memory as blocks at regular distances.

use std::borrow::BorrowMut;
use std::fmt;
use std::marker::PhantomData;

use tagwire_engine::internal::{LEVELS, Layout, Level};
use tagwire_engine::{Report, Started, Target};
use tagwire_transport::Span;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::loans::Buffers;
use crate::operation::op_of;
use crate::raw::{Mode, span, span_mut};
use crate::waiting::{Blocking, received, succeeded};
use crate::{
    Buffer, Endpoint, EndpointId, OpId, Peer, RecvOptions, Rejected, Result, SendOptions, Status,
    Worker,
};

/// Picks evenly spaced blocks out of an array of `T`, such as a column of a matrix or a face of a
/// grid. All its numbers count elements.
///
/// The message is the blocks, end to end. The other side may use any layout, or none. Blocks are
/// packed as they leave, so a long message moves only while its sender makes progress.
///
/// ```
/// # use tagwire::*;
/// # let mut endpoint = Endpoint::open()?;
/// # let peer = endpoint.insert(&endpoint.address()?)?;
/// let matrix = [1, 2, 3,
///               4, 5, 6];
/// let last_column = Strided::new(2, 1, 3).at(2);
/// endpoint.send_strided(peer, Tag(1), &matrix, last_column)?;
/// let mut column = [0; 2];
/// endpoint.recv(Tag(1), &mut column)?;
/// assert_eq!(column, [3, 6]);
///
/// let (by_columns, mut transposed) = (Strided::new(3, 1, 2).repeat(2, 1), [0; 6]);
/// endpoint.send(peer, Tag(1), &matrix)?;
/// endpoint.recv_strided(Tag(1), &mut transposed, by_columns)?;
/// assert_eq!(transposed, [1, 4, 2, 5, 3, 6]);
/// # Ok::<(), Error>(())
/// ```
///
/// A call fails with `InvalidInput`, and does nothing, if its layout reaches beyond the buffer or
/// has more than three levels. A receive also needs blocks that do not overlap: each stride must
/// clear the block and all that the shorter strides span.
#[must_use]
#[doc(alias("MPI_Type_vector", "subarray", "datatype", "halo"))]
pub struct Strided<T> {
    pub(crate) layout: Layout,
    element: PhantomData<fn(T) -> T>,
}

impl<T> Strided<T> {
    /// `count` blocks of `block` elements, each starting `stride` elements after the start of the
    /// one before.
    pub const fn new(count: usize, block: usize, stride: usize) -> Self {
        let levels = [Level::ONCE; LEVELS];
        let layout = Layout { element: size_of::<T>(), offset: 0, block, levels, depth: 0 };
        Self { layout, element: PhantomData }.repeat(count, stride)
    }

    /// Adds a level: the whole layout `count` times, each starting `stride` elements after the
    /// start of the one before.
    pub const fn repeat(mut self, count: usize, stride: usize) -> Self {
        if self.layout.depth < LEVELS {
            self.layout.levels[self.layout.depth] = Level { count, stride };
        }
        self.layout.depth += 1;
        self
    }

    /// The same layout, with its first block at element `offset` of the buffer.
    pub const fn at(mut self, offset: usize) -> Self {
        self.layout.offset = offset;
        self
    }
}

impl<T> Clone for Strided<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Strided<T> {}

impl<T> fmt::Debug for Strided<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Strided").field(&self.layout).finish()
    }
}

/// What the engine knows of a layout.
pub fn layout_of<T>(strided: &Strided<T>) -> &Layout {
    &strided.layout
}

impl Worker {
    pub(crate) fn start_strided_send(
        &mut self,
        to: (EndpointId, Peer),
        options: SendOptions,
        source: (Span, &Layout),
        report: Report,
        mode: Mode,
    ) -> Result<Started> {
        let (engine, wire) = self.runtime.parts()?;
        engine.send_strided(wire, to, options.message, source, options.common.flags(report, mode))
    }
}

/// The blocking calls, for an endpoint with one owner and for a shared one.
pub trait BlockingStrided: Blocking {
    /// Sends the blocks of `data`.
    fn send_strided<T: IntoBytes + Immutable>(
        &mut self,
        peer: Peer,
        options: SendOptions,
        data: &[T],
        Strided { layout, .. }: Strided<T>,
    ) -> Result<()> {
        // SAFETY: `block` ends the operation before it returns.
        let (to, source) = ((self.id(), peer), (unsafe { span(data.as_bytes()) }, &layout));
        let post = |worker: &mut Worker, report| {
            worker.start_strided_send(to, options, source, report, Mode::Now)
        };
        self.block(options.common.timeout, false, post, succeeded)
    }

    /// Receives into the blocks of `buffer`.
    fn recv_strided<T: FromBytes + IntoBytes>(
        &mut self,
        options: RecvOptions,
        buffer: &mut [T],
        Strided { layout, .. }: Strided<T>,
    ) -> Result<Status> {
        // SAFETY: `recv_into` ends the operation before it returns.
        let into = layout.scatter(unsafe { span_mut(buffer.as_mut_bytes()) })?;
        self.recv_into(options, Target::Memory(into)).and_then(received)
    }
}

impl<B: Blocking> BlockingStrided for B {}

impl<W: BorrowMut<Worker>> Endpoint<W> {
    /// Like [`Endpoint::send`], for the elements of `data` that `layout` picks.
    pub fn send_strided<T: IntoBytes + Immutable>(
        &mut self,
        peer: Peer,
        options: impl Into<SendOptions>,
        data: &[T],
        layout: Strided<T>,
    ) -> Result<()> {
        self.blocking().send_strided(peer, options.into(), data, layout)
    }

    /// Like [`Endpoint::recv`], into the elements of `buffer` that `layout` picks. The others are
    /// not touched.
    pub fn recv_strided<T: FromBytes + IntoBytes>(
        &mut self,
        wanted: impl Into<RecvOptions>,
        buffer: &mut [T],
        layout: Strided<T>,
    ) -> Result<Status> {
        self.blocking().recv_strided(wanted.into(), buffer, layout)
    }

    /// Starts an [`Endpoint::send_strided`] from the window of `buffer`.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// let (even, silent) = (Strided::<u16>::new(2, 1, 2), SendOptions::tagged(Tag(1)).silent());
    /// endpoint.post_send_strided(peer, silent, vec![1u16, 2, 3], even)?;
    /// endpoint.post_recv_strided(Tag(1), vec![0u16; 4], even.at(1))?;
    /// assert_eq!(endpoint.wait(None)?.ok()?.buffers()[0].as_slice::<u16>()?, [0, 1, 0, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn post_send_strided<T>(
        &mut self,
        peer: Peer,
        options: impl Into<SendOptions>,
        buffer: impl Into<Buffer>,
        Strided { layout, .. }: Strided<T>,
    ) -> Result<OpId, Rejected> {
        let (to, queue, options) = ((self.id, peer), self.queues.send, options.into());
        self.lend(in_pieces(buffer), queue, &options.common, |worker, lent, report| {
            let source = (lent.source(0), &layout);
            worker.start_strided_send(to, options, source, report, Mode::Gather).map(op_of)
        })
    }

    /// Starts an [`Endpoint::recv_strided`] into the window of `buffer`.
    pub fn post_recv_strided<T>(
        &mut self,
        wanted: impl Into<RecvOptions>,
        buffer: impl Into<Buffer>,
        Strided { layout, .. }: Strided<T>,
    ) -> Result<OpId, Rejected> {
        let (id, queue, options) = (self.id, self.queues.recv, wanted.into());
        self.lend(in_pieces(buffer), queue, &options.common, |worker, lent, report| {
            options.check_non_blocking()?;
            let into = Target::Memory(layout.scatter(lent.target(0)?)?);
            worker.start_recv_into(id, options, into, report)
        })
    }
}

/// Like a vector's buffers, so that the completion does not take the front of it for the message.
fn in_pieces(buffer: impl Into<Buffer>) -> Buffers {
    Buffers::Many(vec![buffer.into()])
}
