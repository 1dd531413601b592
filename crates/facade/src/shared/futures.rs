//! A shared endpoint's `async` calls. The worker owns their buffers while they are in use, so a
//! future can be dropped or forgotten at any time.

use std::future::poll_fn;

use smallvec::smallvec;
use tagwire_engine::{Gather, Report, Started, Target};
use tagwire_runtime::Patience;

use super::SharedEndpoint;
use super::blocking::{message, status};
use super::call::{Call, Ending};
use super::hub::{CallId, Hub};
use crate::loans::{Buffers, Lending};
use crate::options::Common;
use crate::owned::one;
use crate::post::{Request, op_of};
use crate::raw::Mode;
use crate::{
    Atomic, AtomicOp, Buffer, Completion, ErrorKind, OpId, Peer, RecvOptions, Rejected, Result,
    RmaOptions, SendOptions, Status, Worker,
};

/// The futures are `Send` and work on any executor. An operation starts at its future's first
/// poll, and keeps that place in the order however many wait. For a timeout, use the executor's.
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
        let (to, options) = ((self.id, peer), options.into());
        let post = |worker: &mut Worker, lent: Lending<'_>, report| {
            match worker.start_send(to, options, lent.source(0), report, Mode::Now) {
                // Futures that tried again would do so in any order.
                Err(error) if error.kind() == ErrorKind::TryAgain => {
                    worker.start_in_turn(to, Request::send(options, lent.source(0).into()), report)
                }
                started => started.map(op_of),
            }
        };
        let call = Call::new(&self.shared, Ending::Recall, false);
        self.run(call, options.common, one(buffer), post).await.map(last_buffer)
    }

    /// Receives a message into `buffer`. If the future is dropped, even after the message has
    /// landed, the message goes to the next receive, ahead of later ones. What did not fit stays
    /// cut off.
    pub async fn recv_async(
        &self,
        wanted: impl Into<RecvOptions>,
        buffer: impl Into<Buffer>,
    ) -> Result<(Status, Buffer), Rejected> {
        let target = |lent: Lending<'_>| Ok(Target::Retractable(lent.target(0)?.into()));
        let done = self.receive_async(wanted.into(), one(buffer), target).await?;
        Ok((status(&done), last_buffer(done)))
    }

    /// Like [`SharedEndpoint::recv_async`], into a new vector. A message that is longer than
    /// `limit` bytes gives `Truncated`.
    pub async fn recv_vec_async(
        &self,
        wanted: impl Into<RecvOptions>,
        limit: usize,
    ) -> Result<(Status, Vec<u8>)> {
        let target = |_: Lending<'_>| Ok(Target::RetractableSized { limit });
        Ok(message(self.receive_async(wanted.into(), Buffers::new(), target).await?))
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
    pub async fn write_async(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        buffer: impl Into<Buffer>,
    ) -> Result<Buffer, Rejected> {
        let at = at.into();
        let make = |lent: Lending<'_>| Ok(Request::write(at, lent.source(0).into()));
        self.access_async(peer, at.common, one(buffer), make).await.map(last_buffer)
    }

    /// Fills `buffer` from a peer's region.
    pub async fn read_async(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        buffer: impl Into<Buffer>,
    ) -> Result<Buffer, Rejected> {
        let at = at.into();
        let make = |lent: Lending<'_>| Request::read(at, lent.target(0)?.into());
        self.access_async(peer, at.common, one(buffer), make).await.map(last_buffer)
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
        let at = at.into();
        let make = |lent: Lending<'_>| {
            Request::atomic(at, (op, T::SCALAR), lent.source(0).into(), Gather::default(), None)
        };
        Ok(self.access_async(peer, at.common, one(operands.to_vec()), make).await.map(drop)?)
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
        let (at, copy) = (at.into(), |values: &[T]| Buffer::from(values.to_vec()));
        let buffers = smallvec![copy(operands), copy(comparands), copy(operands)];
        let make = |lent: Lending<'_>| {
            let (source, compare) = (lent.source(0).into(), lent.source(1).into());
            Request::atomic(at, (op, T::SCALAR), source, compare, Some(lent.target(2)?.into()))
        };
        let old = last_buffer(self.access_async(peer, at.common, buffers, make).await?);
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
        let common = Common::default();
        let make = |_: Lending<'_>| Ok(Request::flush(common));
        Ok(self.access_async(peer, common, Buffers::new(), make).await.map(drop)?)
    }

    async fn receive_async(
        &self,
        options: RecvOptions,
        buffers: Buffers,
        target: impl Fn(Lending<'_>) -> Result<Target>,
    ) -> Result<Completion, Rejected> {
        let post = |worker: &mut Worker, lent: Lending<'_>, report| {
            worker.start_recv_into(self.id, options, target(lent)?, report)
        };
        let call = Call::new(&self.shared, Ending::Retract, options.ends_on_event);
        self.run(call, options.common, buffers, post).await
    }

    async fn access_async(
        &self,
        peer: Peer,
        common: Common,
        buffers: Buffers,
        make: impl Fn(Lending<'_>) -> Result<Request>,
    ) -> Result<Completion, Rejected> {
        let post = |worker: &mut Worker, lent: Lending<'_>, report| {
            worker.start_in_turn((self.id, peer), make(lent)?, report)
        };
        self.run(Call::new(&self.shared, Ending::Cancel, false), common, buffers, post).await
    }

    async fn run(
        &self,
        mut call: Call<'_>,
        common: Common,
        mut buffers: Buffers,
        post: impl Fn(&mut Worker, Lending<'_>, Report) -> Result<OpId>,
    ) -> Result<Completion, Rejected> {
        let mut patience = Patience::default();
        let outcome = poll_fn(|context| {
            self.shared.poll(&mut patience, context, |hub, waker| {
                call.advance(hub, waker, |hub, id| {
                    hub.lend(id, common, &mut buffers, &post).map(Started::Pending)
                })
            })
        });
        match outcome.await.flatten().map(|done| done.expect("a loan always has a completion")) {
            Err(error) => Err(Rejected { error, buffers }),
            Ok(Completion { error: Some(error), buffers, .. }) => Err(Rejected { error, buffers }),
            Ok(done) => Ok(done),
        }
    }
}

impl Hub {
    /// Posts an operation on `buffers`, which stay where they are if it is not accepted.
    pub(super) fn lend(
        &mut self,
        call: CallId,
        common: Common,
        buffers: &mut Buffers,
        post: impl FnOnce(&mut Worker, Lending<'_>, Report) -> Result<OpId>,
    ) -> Result<OpId> {
        let common = Common { context: call.0, silent: false, ..common };
        let posted = self.endpoint.worker.lend(std::mem::take(buffers), self.queue, &common, post);
        posted.map_err(|rejected| {
            *buffers = rejected.buffers;
            rejected.error
        })
    }
}

fn last_buffer(mut done: Completion) -> Buffer {
    done.buffers.pop().expect("the operation was given a buffer")
}
