//! A shared endpoint's multi-receive, whose messages are read where they have landed.

use std::fmt;
use std::ptr::NonNull;
use std::time::Duration;

use tagwire_worker::internal::{one, rejected, status_of};
use tagwire_worker::{
    Buffer, ErrorKind, OpId, OpKind, QueueId, RecvOptions, Rejected, Result, Status,
};

use crate::SharedEndpoint;
use crate::hub::{Hub, Interest};

/// One buffer that takes message after message, from [`SharedEndpoint::multi_recv`].
///
/// Dropping it loses the messages that have landed and were not read. To lose none, call
/// [`MultiRecv::cancel`] and read to the end.
///
/// ```
/// # use tagwire::*;
/// # let endpoint = SharedEndpoint::open()?;
/// # let peer = endpoint.insert(&endpoint.address()?)?;
/// let mut words = endpoint.multi_recv(Untagged, vec![0u8; 10], 4)?;
/// endpoint.send(peer, Untagged, b"one")?;
/// endpoint.send(peer, Untagged, b"three")?;
/// assert_eq!(words.recv(None)?.unwrap().1, b"one");
/// assert_eq!(futures_lite::future::block_on(words.recv_async())?.unwrap().1, b"three");
/// assert!(words.recv(None)?.is_none()); // Fewer than 4 bytes are left.
/// assert_eq!(words.take_buffer().unwrap().as_bytes()[..8], *b"onethree");
/// # Ok::<(), Error>(())
/// ```
///
/// A message cannot outlive its buffer:
///
/// ```compile_fail,E0505
/// # let endpoint = tagwire::SharedEndpoint::open().unwrap();
/// let mut words = endpoint.multi_recv(tagwire::Untagged, vec![0u8; 10], 4).unwrap();
/// let (_, word) = words.recv(None).unwrap().unwrap();
/// drop(words);
/// println!("{word:?}");
/// ```
#[must_use = "dropping it ends the receive"]
pub struct MultiRecv {
    endpoint: SharedEndpoint,
    /// Its own, so that nobody else can take the completion that releases the buffer.
    queue: QueueId,
    /// Until the buffer is released.
    op: Option<OpId>,
    buffer: Option<Buffer>,
}

/// A message and where it lies, or `None` for the end.
type Landed = Option<(Status, Place)>;

/// Bytes of the buffer that the engine has done with.
struct Place(NonNull<[u8]>);

// SAFETY: it stands for a `&[u8]`.
unsafe impl Send for Place {}

impl SharedEndpoint {
    /// Starts a multi-receive, as
    /// [`Endpoint::post_multi_recv`](tagwire_worker::Endpoint::post_multi_recv) does. The result
    /// keeps the endpoint open, as a clone would.
    pub fn multi_recv(
        &self,
        wanted: impl Into<RecvOptions>,
        buffer: impl Into<Buffer>,
        min_free: usize,
    ) -> Result<MultiRecv, Rejected> {
        let (options, mut buffers) = (wanted.into(), one(buffer));
        let posted = self.with(|worker| {
            worker.address()?;
            let queue = worker.open_queue();
            let mut endpoint = worker.endpoint(self.id)?.reporting_to(queue)?;
            let posted =
                endpoint.post_multi_recv(options, buffers.pop().expect("it has one"), min_free);
            if posted.is_err() {
                let _it_is_not_bound = worker.close_queue(queue);
            }
            Ok(posted.map(|op| (queue, op)))
        });
        let (queue, op) = posted.unwrap_or_else(|error| Err(rejected(error, buffers)))?;
        Ok(MultiRecv { endpoint: self.clone(), queue, op: Some(op), buffer: None })
    }
}

impl MultiRecv {
    /// Waits for the next message. `None` once the buffer is used up, or after a cancel. An error
    /// about one message, such as `Withdrawn`, and a timeout do not end the receive.
    pub fn recv(
        &mut self,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Option<(Status, &[u8])>> {
        let Self { endpoint, queue, op, buffer } = self;
        let find = |hub: &mut Hub| next(hub, *queue, op, buffer);
        let landed = endpoint.watch(Interest::Change, timeout.into(), find)?;
        Ok(self.view(landed))
    }

    /// Like [`MultiRecv::recv`]. Dropping the future loses no message.
    pub async fn recv_async(&mut self) -> Result<Option<(Status, &[u8])>> {
        let Self { endpoint, queue, op, buffer } = self;
        let find = |hub: &mut Hub| next(hub, *queue, op, buffer);
        let landed = endpoint.watch_async(None, find).await?;
        Ok(self.view(landed))
    }

    /// Takes no further message. Those that have matched can still be read.
    pub fn cancel(&self) -> Result<()> {
        self.op.map_or(Ok(()), |op| self.endpoint.with(|endpoint| endpoint.cancel(op)))
    }

    /// The buffer, once the receive has ended and its last message was read.
    pub fn take_buffer(&mut self) -> Option<Buffer> {
        self.buffer.take()
    }

    fn view(&self, landed: Landed) -> Option<(Status, &[u8])> {
        // SAFETY: the engine writes a message only before its completion. The worker, which `self`
        // keeps alive, holds the buffer until its release is popped, and that needs `&mut self`.
        landed.map(|(status, Place(bytes))| (status, unsafe { bytes.as_ref() }))
    }
}

fn next(
    hub: &mut Hub,
    queue: QueueId,
    op: &mut Option<OpId>,
    buffer: &mut Option<Buffer>,
) -> Option<Result<Landed>> {
    if op.is_none() {
        return Some(Ok(None));
    }
    let mut done = hub.endpoint.pop(queue)?;
    if done.kind() == OpKind::Release {
        (*op, *buffer) = (None, done.take_buffer());
        let failure = done.error().filter(|error| error.kind() != ErrorKind::Cancelled);
        return Some(failure.cloned().map_or(Ok(None), Err));
    }
    Some(done.ok().map(|done| {
        let bytes = hub.endpoint.part(&done).expect("the release comes last");
        Some((status_of(&done), Place(bytes.into())))
    }))
}

impl Drop for MultiRecv {
    fn drop(&mut self) {
        // In a forked child nothing runs that could touch the memory.
        let _forked = self.endpoint.shared.visit(|hub| {
            if self.op.is_some()
                && let Ok(mut endpoint) = hub.endpoint.endpoint(self.endpoint.id)
            {
                let _forked = endpoint.abort_reporting_to(self.queue);
            }
            while let Some(done) = hub.endpoint.pop(self.queue) {
                if done.kind() == OpKind::Release {
                    hub.drop_later(done);
                }
            }
            let _it_is_not_bound = hub.endpoint.close_queue(self.queue);
            hub.wake_all(Interest::Change);
        });
    }
}

impl fmt::Debug for MultiRecv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MultiRecv").field("op", &self.op).finish_non_exhaustive()
    }
}
