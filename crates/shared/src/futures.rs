//! A shared endpoint's `async` calls, which can be dropped or forgotten at any time.
//!
//! A plain send or receive ends at once when it is dropped, so its future keeps the buffer, and
//! forgetting that leaks both. The worker owns the buffers of the others while they are in use.

mod strided;

use std::convert::identity;
use std::future::poll_fn;

use tagwire_engine::Started;
use tagwire_runtime::Patience;
use tagwire_worker::internal::{
    Buffers, Owned, Request, Terms, all_buffers, last_buffer, message, one, received, rejected,
    send_timeout, succeeded, terms,
};
use tagwire_worker::{
    Atomic, AtomicOp, Buffer, Completion, Peer, RecvOptions, Rejected, Result, RmaOptions,
    SendOptions, Status,
};

use crate::SharedEndpoint;
use crate::blocking::Caller;
use crate::call::{Call, Ending};
use crate::hub::{CallId, Hub};

/// The futures are `Send` and work on any executor. An operation starts at its future's first
/// poll, and keeps that place in the order however many wait. One whose options have a
/// `timeout` then fails with `TimedOut`, as its blocking form does, and gives its buffer back.
///
/// ```
/// use tagwire::{SharedEndpoint, Tag};
///
/// # futures_lite::future::block_on(async {
/// let endpoint = SharedEndpoint::open()?;
/// let own = endpoint.insert(&endpoint.address()?)?;
/// endpoint.send_async(own, Tag(1), vec![1.5f64, 2.5]).await?;
/// let (status, buffer) = endpoint.recv_async(Tag(1), vec![0f64; 8]).await?;
/// assert_eq!(buffer.as_slice::<f64>()?[..status.count::<f64>()], [1.5, 2.5]);
/// # Ok::<(), tagwire::Error>(()) }).unwrap();
/// ```
///
/// A buffer cannot be touched while a future has it:
///
/// ```compile_fail,E0382
/// # let endpoint = tagwire::SharedEndpoint::open().unwrap();
/// let mut buffer = vec![0u8; 8];
/// let receiving = endpoint.recv_async(tagwire::Tag(1), buffer);
/// buffer[0] = 1;
/// ```
///
/// Nor can it be freed:
///
/// ```compile_fail,E0382
/// # let endpoint = tagwire::SharedEndpoint::open().unwrap();
/// # let peer = endpoint.insert(&endpoint.address().unwrap()).unwrap();
/// let buffer = vec![0u8; 8];
/// let sending = endpoint.send_async(peer, tagwire::Tag(1), buffer);
/// drop(buffer);
/// ```
///
/// Nor can it be borrowed, since forgetting the future would end the borrow:
///
/// ```compile_fail,E0277
/// # let endpoint = tagwire::SharedEndpoint::open().unwrap();
/// let mut buffer = [0u8; 8];
/// std::mem::forget(endpoint.recv_async(tagwire::Tag(1), &mut buffer[..]));
/// ```
impl SharedEndpoint {
    /// Sends a message and gives the buffer back. If the future is dropped, the buffer is freed at
    /// once, and the message arrives whole or not at all.
    pub async fn send_async(
        &self,
        peer: Peer,
        options: impl Into<SendOptions>,
        buffer: impl Into<Buffer>,
    ) -> Result<Buffer, Rejected> {
        let (options, mut buffer) = (options.into(), buffer.into());
        if Caller(self).send_tiny(peer, &options, buffer.as_bytes()) {
            return Ok(buffer);
        }
        let mut call =
            Call::new(&self.shared, Ending::Recall, false).within(send_timeout(&options));
        let mut spin = Patience::default();
        let sent = poll_fn(|context| {
            self.shared.poll(
                &mut spin,
                context,
                #[inline(always)]
                |hub, waker| {
                    let post = |hub: &mut Hub, id: CallId| {
                        hub.check_open()?;
                        // SAFETY: `call` has ended the operation before `buffer` goes.
                        unsafe { hub.endpoint.send(id.0, peer, &options, &mut buffer) }
                    };
                    call.advance(hub, waker, post, |_, _, entry| succeeded(entry))
                },
            )
        });
        let sent = sent.await.and_then(identity);
        drop(call);
        match sent {
            Ok(()) => Ok(buffer),
            Err(error) => Err(rejected(error, one(buffer))),
        }
    }

    /// Like [`SharedEndpoint::send_async`], for one message that is made of several buffers.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let endpoint = SharedEndpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// let sending = endpoint.send_vectored_async(peer, Tag(1), [b"head".to_vec(), b"body".to_vec()]);
    /// assert_eq!(futures_lite::future::block_on(sending)?.len(), 2);
    /// assert_eq!(endpoint.recv_vec(Tag(1), 100)?.1, b"headbody");
    /// # Ok::<(), Error>(())
    /// ```
    pub async fn send_vectored_async(
        &self,
        peer: Peer,
        options: impl Into<SendOptions>,
        parts: impl IntoIterator<Item = impl Into<Buffer>>,
    ) -> Result<Vec<Buffer>, Rejected> {
        let send = Owned::InTurn(peer, Request::Send(options.into()));
        let parts = parts.into_iter().map(Into::into).collect();
        let mut parts = all_buffers(self.run(send, parts).await?)?;
        let mut all = Vec::from_iter(std::iter::from_fn(|| parts.pop()));
        all.reverse();
        Ok(all)
    }

    /// Receives a message into `buffer`. If the future is dropped, even after the message has
    /// landed, the message goes to the next receive, ahead of later ones. What did not fit stays
    /// cut off.
    pub async fn recv_async(
        &self,
        wanted: impl Into<RecvOptions>,
        buffer: impl Into<Buffer>,
    ) -> Result<(Status, Buffer), Rejected> {
        let (options, mut buffer) = (wanted.into(), buffer.into());
        let Terms { ends_on_event, timeout, .. } = terms(&options);
        let mut call = Call::new(&self.shared, Ending::Retract, ends_on_event).within(timeout);
        let mut spin = Patience::default();
        let status = poll_fn(|context| {
            self.shared.poll(
                &mut spin,
                context,
                #[inline(always)]
                |hub, waker| {
                    let post = |hub: &mut Hub, id: CallId| {
                        hub.check_open()?;
                        // SAFETY: `call` has taken its end or retracted it before `buffer` goes.
                        unsafe {
                            hub.endpoint.recv(id.0, &options, &mut buffer, &mut hub.provisional)
                        }
                    };
                    call.advance(hub, waker, post, |hub, op, entry| {
                        op.and_then(|op| hub.endpoint.runtime().engine_mut().settle(op));
                        received(entry)
                    })
                },
            )
        });
        let status = status.await.and_then(identity);
        drop(call);
        match status {
            Ok(status) => Ok((status, buffer)),
            Err(error) => Err(rejected(error, one(buffer))),
        }
    }

    /// Like [`SharedEndpoint::recv_async`], into a new vector. A message that is longer than
    /// `limit` bytes gives `Truncated`.
    pub async fn recv_vec_async(
        &self,
        wanted: impl Into<RecvOptions>,
        limit: usize,
    ) -> Result<(Status, Vec<u8>)> {
        message(self.run(Owned::RecvVec(wanted.into(), limit), Buffers::new()).await?)
    }

    /// Writes to a peer's region, and gives the buffer back when the bytes are there. If the future
    /// of this or any other access is dropped, the access happens whole or not at all.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let endpoint = SharedEndpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// # let region = endpoint.register(vec![0u64; 4], Access::READ_WRITE)?;
    /// # let key = endpoint.key(region)?;
    /// # futures_lite::future::block_on(async {
    /// let buffer = endpoint.write_async(peer, key, vec![5u64, 6]).await?;
    /// endpoint.flush_async(peer).await?;
    /// let buffer = endpoint.read_async(peer, (key, 8), buffer).await?;
    /// assert_eq!(buffer.as_slice::<u64>()?, [6, 0]);
    /// # Ok::<(), Error>(()) })?;
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias = "one-sided")]
    pub async fn write_async(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        buffer: impl Into<Buffer>,
    ) -> Result<Buffer, Rejected> {
        let write = Owned::InTurn(peer, Request::Write(at.into()));
        self.run(write, one(buffer)).await.and_then(last_buffer)
    }

    /// Fills `buffer` from a peer's region.
    #[doc(alias = "one-sided")]
    pub async fn read_async(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        buffer: impl Into<Buffer>,
    ) -> Result<Buffer, Rejected> {
        let read = Owned::InTurn(peer, Request::Read(at.into()));
        self.run(read, one(buffer)).await.and_then(last_buffer)
    }

    /// Like [`SharedEndpoint::atomic`], on a copy of the operands.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let endpoint = SharedEndpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// # let region = endpoint.register(vec![0u64; 4], Access::READ_WRITE)?;
    /// # let key = endpoint.key(region)?;
    /// # futures_lite::future::block_on(async {
    /// endpoint.atomic_async(peer, key, AtomicOp::Sum, &[1u64]).await?;
    /// assert_eq!(endpoint.fetch_atomic_async(peer, key, AtomicOp::Swap, &[2u64]).await?, [1]);
    /// assert_eq!(endpoint.fetch_add_async(peer, key, 1u64).await?, 2);
    /// assert_eq!(endpoint.compare_swap_async(peer, key, 3u64, 4).await?, 3);
    /// let old = endpoint.compare_atomic_async(peer, key, AtomicOp::SwapIfLess, &[5u64], &[0]).await?;
    /// assert_eq!(old, [4]);
    /// # Ok::<(), Error>(()) })?;
    /// # Ok::<(), Error>(())
    /// ```
    pub async fn atomic_async<T: Atomic>(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        op: AtomicOp,
        operands: &[T],
    ) -> Result<()> {
        let atomic = Owned::InTurn(peer, Request::atomic::<T>(at, op));
        self.run(atomic, one(operands.to_vec())).await?.ok().map(drop)
    }

    /// Like [`SharedEndpoint::atomic_async`], and gives the elements' old values.
    pub async fn fetch_atomic_async<T: Atomic>(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        op: AtomicOp,
        operands: &[T],
    ) -> Result<Vec<T>> {
        self.compare_atomic_async(peer, at, op, operands, &[]).await
    }

    /// Like [`SharedEndpoint::fetch_atomic_async`], for the atomics that compare.
    pub async fn compare_atomic_async<T: Atomic>(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        op: AtomicOp,
        operands: &[T],
        comparands: &[T],
    ) -> Result<Vec<T>> {
        let atomic = Owned::InTurn(peer, Request::atomic::<T>(at, op));
        let copies = [operands, comparands, operands].map(|values| Buffer::from(values.to_vec()));
        let old = last_buffer(self.run(atomic, Buffers::from_iter(copies)).await?)?;
        Ok(old.into_vec().expect("it was made from such a vector"))
    }

    /// Like [`SharedEndpoint::fetch_add`].
    pub async fn fetch_add_async<T: Atomic>(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        amount: T,
    ) -> Result<T> {
        Ok(self.fetch_atomic_async(peer, at, AtomicOp::Sum, &[amount]).await?[0])
    }

    /// Like [`SharedEndpoint::compare_swap`].
    pub async fn compare_swap_async<T: Atomic>(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        expected: T,
        new: T,
    ) -> Result<T> {
        let op = AtomicOp::CompareSwap;
        Ok(self.compare_atomic_async(peer, at, op, &[new], &[expected]).await?[0])
    }

    /// Like [`SharedEndpoint::flush`]. It waits for the accesses of dropped futures too.
    pub async fn flush_async(&self, peer: Peer) -> Result<()> {
        self.run(Owned::InTurn(peer, Request::Flush(0, None)), Buffers::new()).await?.ok().map(drop)
    }

    /// Fails only if the operation is not accepted; otherwise its completion has its error.
    pub(crate) async fn run(
        &self,
        op: Owned<'_>,
        mut buffers: Buffers,
    ) -> Result<Completion, Rejected> {
        let (ending, ends_on_event) = match &op {
            Owned::RecvVec(it, _) | Owned::RecvStrided(it, _) => {
                (Ending::Retract, terms(it).ends_on_event)
            }
            Owned::InTurn(_, Request::Send(_)) | Owned::SendStrided(..) => (Ending::Recall, false),
            _ => (Ending::Cancel, false),
        };
        let mut call = Call::new(&self.shared, ending, ends_on_event).within(op.timeout());
        let mut look = |hub: &mut Hub, waker| {
            let post = |hub: &mut Hub, id| hub.lend(id, op, &mut buffers).map(Started::Pending);
            call.advance(hub, waker, post, |hub, op, entry| {
                let mut done = hub.endpoint.complete(entry.expect("a loan always has an entry"));
                op.inspect(|&op| hub.endpoint.settle(op, &mut done));
                Ok(done)
            })
        };
        let mut spin = Patience::default();
        let outcome = poll_fn(|context| self.shared.poll(&mut spin, context, &mut look)).await;
        outcome.and_then(identity).map_err(|error| rejected(error, buffers))
    }
}
