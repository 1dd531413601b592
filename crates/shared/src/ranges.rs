//! A shared endpoint's reads and writes of lists of ranges.

use tagwire_worker::internal::{Direction, Listed, Owned, last_buffer, one};
use tagwire_worker::{Buffer, Peer, Ranges, Rejected, Result, RmaOptions};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::SharedEndpoint;
use crate::blocking::Caller;

impl SharedEndpoint {
    /// As [`Endpoint::read_ranges`](tagwire_worker::Endpoint::read_ranges).
    pub fn read_ranges<T: FromBytes + IntoBytes>(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        ranges: &Ranges,
        buffer: &mut [T],
    ) -> Result<()> {
        Listed { peer, at: at.into(), ranges }.read(&mut Caller(self), buffer.as_mut_bytes())
    }

    /// As [`Endpoint::write_ranges`](tagwire_worker::Endpoint::write_ranges).
    pub fn write_ranges<T: IntoBytes + Immutable>(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        ranges: &Ranges,
        data: &[T],
    ) -> Result<()> {
        Listed { peer, at: at.into(), ranges }.write(&mut Caller(self), data.as_bytes())
    }

    /// Like [`SharedEndpoint::read_ranges`], and gives the buffer back.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let endpoint = SharedEndpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// # let region = endpoint.register(vec![0u8; 8], Access::READ_WRITE)?;
    /// # let key = endpoint.key(region)?;
    /// # futures_lite::future::block_on(async {
    /// let ranges = Ranges::packed([6..8, 0..2])?;
    /// endpoint.write_ranges_async(peer, key, &ranges, b"ping".to_vec()).await?;
    /// let buffer = endpoint.read_ranges_async(peer, key, &ranges, vec![0u8; 4]).await?;
    /// assert_eq!(buffer.as_bytes(), b"ping");
    /// # Ok::<(), Error>(()) })?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// It cannot borrow the buffer, since forgetting the future would end the borrow:
    ///
    /// ```compile_fail,E0277
    /// # use tagwire::*;
    /// # fn read(endpoint: &SharedEndpoint, peer: Peer, key: RemoteKey, ranges: &Ranges) {
    /// let mut buffer = [0u8; 8];
    /// std::mem::forget(endpoint.read_ranges_async(peer, key, ranges, &mut buffer));
    /// # }
    /// ```
    pub async fn read_ranges_async(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        ranges: &Ranges,
        buffer: impl Into<Buffer>,
    ) -> Result<Buffer, Rejected> {
        let read = Owned::Listed(Listed { peer, at: at.into(), ranges }, Direction::Read);
        self.run(read, one(buffer)).await.and_then(last_buffer)
    }

    /// Like [`SharedEndpoint::write_ranges`], and gives the buffer back. If the future is dropped,
    /// the write happens whole or not at all.
    pub async fn write_ranges_async(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        ranges: &Ranges,
        buffer: impl Into<Buffer>,
    ) -> Result<Buffer, Rejected> {
        let write = Owned::Listed(Listed { peer, at: at.into(), ranges }, Direction::Write);
        self.run(write, one(buffer)).await.and_then(last_buffer)
    }
}
