//! Strided sends and receives as futures.

use tagwire_worker::internal::{Owned, last_buffer, layout_of, one, status_of};
use tagwire_worker::{Buffer, Peer, RecvOptions, Rejected, Result, SendOptions, Status, Strided};

use crate::SharedEndpoint;

impl SharedEndpoint {
    /// Like [`SharedEndpoint::send_async`], for the elements of `buffer` that `layout` picks.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let endpoint = SharedEndpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// # futures_lite::future::block_on(async {
    /// let even = Strided::<u32>::new(2, 1, 2);
    /// let buffer = endpoint.send_strided_async(peer, Tag(1), vec![1u32, 0, 2, 0], even).await?;
    /// let (_, buffer) = endpoint.recv_strided_async(Tag(1), buffer, even.at(1)).await?;
    /// assert_eq!(buffer.as_slice::<u32>()?, [1, 1, 2, 2]);
    /// # Ok::<(), Error>(()) })?;
    /// # Ok::<(), Error>(())
    /// ```
    pub async fn send_strided_async<T>(
        &self,
        peer: Peer,
        options: impl Into<SendOptions>,
        buffer: impl Into<Buffer>,
        layout: Strided<T>,
    ) -> Result<Buffer, Rejected> {
        let send = Owned::SendStrided(peer, options.into(), layout_of(&layout));
        self.run(send, one(buffer)).await.and_then(last_buffer)
    }

    /// Like [`SharedEndpoint::recv_async`], into the elements of `buffer` that `layout` picks.
    pub async fn recv_strided_async<T>(
        &self,
        wanted: impl Into<RecvOptions>,
        buffer: impl Into<Buffer>,
        layout: Strided<T>,
    ) -> Result<(Status, Buffer), Rejected> {
        let recv = Owned::RecvStrided(wanted.into(), layout_of(&layout));
        let done = self.run(recv, one(buffer)).await?;
        let status = done.error().is_none().then(|| status_of(&done));
        last_buffer(done).map(|buffer| (status.expect("it has succeeded"), buffer))
    }
}
