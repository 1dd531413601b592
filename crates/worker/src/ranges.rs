//! Reads and writes of lists of ranges, in the styles with one owner.

use std::borrow::BorrowMut;

use tagwire_engine::internal::{ListAccess, Local};
use tagwire_engine::{Conduct, Report, Started};
use tagwire_transport::Pace;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::loans::Lending;
use crate::owned::one;
use crate::raw::{span, span_mut};
use crate::waiting::Blocking;
use crate::{
    Buffer, Endpoint, EndpointId, OpId, Peer, Ranges, Rejected, Result, RmaOptions, Worker,
};

/// An access by a list of ranges, apart from its local memory.
#[derive(Clone, Copy, Debug)]
pub struct Listed<'a> {
    /// The target.
    pub peer: Peer,
    /// Its region.
    pub at: RmaOptions,
    /// What to move.
    pub ranges: &'a Ranges,
}

impl Listed<'_> {
    /// The one way into the engine.
    pub(crate) fn submit(
        self,
        (worker, endpoint): (&mut Worker, EndpointId),
        local: Local,
        report: Report,
        pace: Pace,
        in_turn: bool,
    ) -> Result<OpId> {
        let RmaOptions { key, offset, data, common } = self.at;
        let access = ListAccess { key, offset, data, ranges: self.ranges.clone(), local };
        worker.keep_up(report.queue);
        let (engine, wire) = worker.runtime.parts()?;
        let (fence, trigger) = (common.fence, common.trigger);
        let conduct = Conduct { report, pace, inject: false, fence, trigger };
        engine.submit_list(wire, (endpoint, self.peer), access, conduct, in_turn)
    }

    /// Writes from `data`, and waits.
    pub fn write(self, endpoint: &mut impl Blocking, data: &[u8]) -> Result<()> {
        // SAFETY: `block` ends the operation before it returns.
        self.block(endpoint, Local::Source(unsafe { span(data) }))
    }

    /// Reads into `buffer`, and waits.
    pub fn read(self, endpoint: &mut impl Blocking, buffer: &mut [u8]) -> Result<()> {
        // SAFETY: `block` ends the operation before it returns.
        self.block(endpoint, Local::Target(unsafe { span_mut(buffer) }))
    }

    fn block(self, endpoint: &mut impl Blocking, local: Local) -> Result<()> {
        let id = endpoint.id();
        let post = |worker: &mut Worker, report| {
            self.submit((worker, id), local, report, Pace::Now, false).map(Started::Pending)
        };
        endpoint.block(self.at.common.timeout, false, post, |entry| {
            entry.transpose().map(drop).map_err(|failure| failure.error)
        })
    }
}

/// Which way the bytes of an owned buffer go.
#[derive(Clone, Copy, Debug)]
pub enum Direction {
    /// To the peer.
    Write,
    /// From it.
    Read,
}

impl Lending<'_> {
    pub(crate) fn local(&self, direction: Direction) -> Result<Local> {
        Ok(match direction {
            Direction::Write => Local::Source(self.source(0)),
            Direction::Read => Local::Target(self.target(0)?),
        })
    }
}

impl<W: BorrowMut<Worker>> Endpoint<W> {
    /// Reads a list of ranges from a peer's region into `buffer`, and leaves the rest of that alone.
    ///
    /// The offset in `at` is added to each remote offset. If a range lies outside the buffer or the
    /// region, or two overlap in the buffer, the call fails and nothing has been touched. With
    /// [`RmaOptions::data`], the target gets one completion of kind `RemoteRead` once the list needs
    /// its memory no more. A peer of release 0.1.0 gives `Unavailable`.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// let region = endpoint.register(b"one two three".to_vec(), Access::READ)?;
    /// let key = endpoint.key(region)?;
    ///
    /// let words = Ranges::packed([8..13, 3..4, 0..3])?;
    /// let mut text = vec![0u8; words.local_len()];
    /// endpoint.read_ranges(peer, key, &words, &mut text)?;
    /// assert_eq!(text, b"three one");
    ///
    /// let shifted = endpoint.read_ranges(peer, (key, 1), &words, &mut text);
    /// assert_eq!(shifted.unwrap_err().kind(), ErrorKind::OutOfRange);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("one-sided", "gather", "readv"))]
    pub fn read_ranges<T: FromBytes + IntoBytes>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        ranges: &Ranges,
        buffer: &mut [T],
    ) -> Result<()> {
        Listed { peer, at: at.into(), ranges }.read(&mut self.blocking(), buffer.as_mut_bytes())
    }

    /// Writes a list of ranges from `data` to a peer's region, and returns when all are there.
    ///
    /// It fails as [`Endpoint::read_ranges`] does, and if two ranges overlap in the region. With
    /// [`RmaOptions::data`], the target gets one completion once every range has landed. That shows
    /// the lowest offset and the total length.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// let region = endpoint.register(vec![0u32; 4], Access::WRITE)?;
    /// let at = RmaOptions::new(endpoint.key(region)?, 0).data(42);
    ///
    /// let slot = |local: usize, remote: usize| RangePair { local: local * 4, remote: remote * 4, len: 4 };
    /// endpoint.write_ranges(peer, at, &Ranges::new([slot(0, 3), slot(1, 1)])?, &[7u32, 8])?;
    /// let notice = endpoint.wait(None)?;
    /// assert_eq!((notice.kind(), notice.data(), notice.len()), (OpKind::RemoteWrite, Some(42), 8));
    /// assert_eq!(endpoint.region::<u32>(region)?, [0, 8, 0, 7]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("one-sided", "scatter", "writev"))]
    pub fn write_ranges<T: IntoBytes + Immutable>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        ranges: &Ranges,
        data: &[T],
    ) -> Result<()> {
        Listed { peer, at: at.into(), ranges }.write(&mut self.blocking(), data.as_bytes())
    }

    /// Starts an [`Endpoint::read_ranges`]. Its completion's length is that of the ranges together,
    /// and its values are the whole buffer.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// # let region = endpoint.register(vec![0u8; 4], Access::READ_WRITE)?;
    /// # let key = endpoint.key(region)?;
    /// let ends = Ranges::new([0, 3].map(|at| RangePair { local: at, remote: at, len: 1 }))?;
    /// endpoint.post_write_ranges(peer, RmaOptions::new(key, 0).silent(), &ends, vec![1u8; 4])?;
    /// endpoint.post_read_ranges(peer, RmaOptions::new(key, 0).fence(), &ends, vec![9u8; 4])?;
    /// let done = endpoint.wait(None)?;
    /// assert_eq!((done.kind(), done.len()), (OpKind::ReadRanges, 2));
    /// assert_eq!(done.into_vec::<u8>()?, [1, 9, 9, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// The buffer cannot be touched meanwhile, not between the ranges either:
    ///
    /// ```compile_fail,E0382
    /// # use tagwire::*;
    /// # fn read(endpoint: &mut Endpoint, peer: Peer, key: RemoteKey, ranges: &Ranges) {
    /// let mut buffer = vec![0u8; 8];
    /// endpoint.post_read_ranges(peer, key, ranges, buffer);
    /// buffer[0] = 1;
    /// # }
    /// ```
    pub fn post_read_ranges(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        ranges: &Ranges,
        buffer: impl Into<Buffer>,
    ) -> Result<OpId, Rejected> {
        self.post_listed(Listed { peer, at: at.into(), ranges }, Direction::Read, buffer.into())
    }

    /// Starts an [`Endpoint::write_ranges`].
    pub fn post_write_ranges(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        ranges: &Ranges,
        buffer: impl Into<Buffer>,
    ) -> Result<OpId, Rejected> {
        self.post_listed(Listed { peer, at: at.into(), ranges }, Direction::Write, buffer.into())
    }

    fn post_listed(
        &mut self,
        list: Listed<'_>,
        direction: Direction,
        buffer: Buffer,
    ) -> Result<OpId, Rejected> {
        let (id, queue) = (self.id, self.queues.send);
        self.lend(one(buffer), queue, &list.at.common, |worker, lent, report| {
            list.submit((worker, id), lent.local(direction)?, report, Pace::Gather, false)
        })
    }

    /// Starts an [`Endpoint::read_ranges`]. Only the ranges' own bytes are lent, so lists that have
    /// none in common can be under way in one buffer.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// # let region = endpoint.register(vec![0u8; 4], Access::READ_WRITE)?;
    /// # let key = endpoint.key(region)?;
    /// let (ranges, mut memory) = (Ranges::packed([3..4, 0..1])?, [1u8, 2, 0, 0]);
    /// let (sent, got) = memory.split_at_mut(2);
    /// // SAFETY: `memory` is left alone until both completions have been read.
    /// unsafe {
    ///     endpoint.write_ranges_raw(peer, key, &ranges, sent)?;
    ///     endpoint.read_ranges_raw(peer, RmaOptions::new(key, 0).fence(), &ranges, got)?;
    /// }
    /// (0..2).try_for_each(|_| endpoint.wait(None)?.ok().map(drop))?;
    /// assert_eq!(memory, [1, 2, 1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Safety
    /// `buffer` must lie within one allocation, and the ranges in it keep the contract of the
    /// [module](crate::raw).
    pub unsafe fn read_ranges_raw(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        ranges: &Ranges,
        buffer: *mut [u8],
    ) -> Result<OpId> {
        // SAFETY: the caller vouches for the ranges, and the engine touches nothing else.
        let local = Local::Target(unsafe { span_mut(buffer) });
        self.post_listed_raw(Listed { peer, at: at.into(), ranges }, local)
    }

    /// Starts an [`Endpoint::write_ranges`].
    ///
    /// # Safety
    /// As for [`Endpoint::read_ranges_raw`].
    pub unsafe fn write_ranges_raw(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        ranges: &Ranges,
        data: *const [u8],
    ) -> Result<OpId> {
        // SAFETY: the caller vouches for the ranges, and the engine touches nothing else.
        let local = Local::Source(unsafe { span(data) });
        self.post_listed_raw(Listed { peer, at: at.into(), ranges }, local)
    }

    fn post_listed_raw(&mut self, list: Listed<'_>, local: Local) -> Result<OpId> {
        let (id, report) = (self.id, list.at.common.report(self.queues.send)?);
        list.submit((self, id), local, report, Pace::Now, false)
    }
}
