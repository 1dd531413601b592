//! The outcomes of operations.

use std::fmt;

use tagwire_engine::{Channel, Detail, Probed};

use crate::loans::Buffers;
use crate::operation::invalid;
use crate::returned::Returned;
use crate::{Buffer, Error, OpKind, Peer, Plain, Result, Tag};

/// Describes a message that was received or peeked at.
///
/// ```
/// # use tagwire::*;
/// # let mut endpoint = Endpoint::open()?;
/// # let peer = endpoint.insert(&endpoint.address()?)?;
/// endpoint.send(peer, Tag(3), &[1.0f32; 5])?;
/// let status = endpoint.recv(RecvOptions::any_tag(), &mut [0.0f32; 100])?;
/// assert_eq!((status.source, status.tag, status.count::<f32>()), (peer, Tag(3), 5));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Its sender. The handle is good for replying even if its address was never inserted.
    pub source: Peer,
    /// Its tag; 0 if it is untagged.
    pub tag: Tag,
    /// Its length in bytes.
    pub len: usize,
    /// Its remote completion data.
    pub data: Option<u64>,
}

impl Status {
    /// The number of whole elements of type `T` in the message.
    pub fn count<T>(&self) -> usize {
        self.len.checked_div(size_of::<T>()).unwrap_or(0)
    }

    #[inline]
    pub(crate) fn new(source: Peer, detail: &Detail) -> Self {
        Self { source, tag: detail.tag, len: detail.len, data: detail.data() }
    }

    pub(crate) fn of_probed(Probed { source, tag, len, data, .. }: Probed) -> Self {
        Self { source, tag, len, data }
    }
}

/// The end of a posted operation, successful or not, with the buffers that it was given.
///
/// ```
/// # use tagwire::*;
/// # let mut endpoint = Endpoint::open()?;
/// # let peer = endpoint.insert(&endpoint.address()?)?;
/// endpoint.post_recv(RecvOptions::any_tag().context(1), vec![0u32; 100])?;
/// endpoint.send(peer, SendOptions::tagged(Tag(3)).data(42), &[5u32, 6])?;
///
/// let done = endpoint.wait(None)?;
/// assert_eq!((done.kind(), done.context(), done.error()), (OpKind::Recv, 1, None));
/// assert_eq!((done.peer(), done.tag(), done.data()), (Some(peer), Some(Tag(3)), Some(42)));
/// assert_eq!((done.len(), done.buffers()[0].len()), (8, 400));
/// assert_eq!(done.into_vec::<u32>()?, [5, 6]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a completion may be an error; to test it and be done, call `check`"]
pub struct Completion {
    pub(crate) detail: Detail,
    pub(crate) peer: Option<Peer>,
    pub(crate) returned: Returned,
    /// Names the multi-receive that this is a message of.
    pub(crate) serial: u64,
}

#[allow(clippy::len_without_is_empty)]
impl Completion {
    #[inline(always)]
    pub(crate) fn new(entry: tagwire_engine::Completion, returned: Returned, serial: u64) -> Self {
        Self { detail: entry.detail, peer: entry.source, returned, serial }
    }

    /// The kind of operation.
    #[inline]
    pub fn kind(&self) -> OpKind {
        self.detail.kind
    }

    /// The number that the operation was posted with; 0 for a peer's write.
    #[inline]
    pub fn context(&self) -> u64 {
        self.detail.context
    }

    /// Why it failed, if it did.
    #[inline]
    pub fn error(&self) -> Option<&Error> {
        self.returned.error()
    }

    /// Its error if it failed, for `?` where nothing else of it is wanted.
    ///
    /// ```
    /// #![deny(unused_must_use)]
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// endpoint.post_send(peer, Tag(1), b"ping")?;
    /// endpoint.wait(None)?.check()?;
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.error().cloned().map_or(Ok(()), Err)
    }

    /// The completion if it succeeded, else its error, for `?`. That drops its buffers.
    #[inline(always)]
    pub fn ok(mut self) -> Result<Self> {
        match self.returned.take_error() {
            None => Ok(self),
            Some(error) => Err(error),
        }
    }

    /// The other side. `None` only for a receive from any peer that has no message.
    #[inline]
    pub fn peer(&self) -> Option<Peer> {
        self.peer
    }

    /// The tag of a tagged send or receive.
    #[inline]
    pub fn tag(&self) -> Option<Tag> {
        (self.detail.channel != Channel::Untagged).then_some(self.detail.tag)
    }

    /// The length in bytes; for a truncated message its true length, and for the release of a
    /// multi-receive the bytes used.
    #[inline]
    pub fn len(&self) -> usize {
        self.detail.len
    }

    /// The remote completion data of a received message or a peer's write.
    #[inline]
    pub fn data(&self) -> Option<u64> {
        self.detail.data()
    }

    /// Where the bytes start in a multi-receive's buffer, or in the region that a peer wrote to.
    #[inline]
    pub fn offset(&self) -> usize {
        self.detail.offset
    }

    /// What was received, read or fetched, as elements. An error if the operation failed, or if
    /// its bytes are not all in the last of [`Completion::buffers`]. For a list of ranges it is the
    /// whole buffer.
    pub fn values<T: Plain>(&self) -> Result<&[T]> {
        self.check()?;
        let is_vectored =
            matches!(self.kind(), OpKind::Send | OpKind::Recv) && self.returned.is_list();
        let last = self.buffers().last().filter(|_| !is_vectored).map_or(&[][..], Buffer::as_bytes);
        let is_list = matches!(self.kind(), OpKind::ReadRanges | OpKind::WriteRanges);
        let len = if is_list && !self.buffers().is_empty() { last.len() } else { self.len() };
        crate::buffer::cast(last.get(..len).ok_or_else(|| {
            invalid(
                "this completion has no one buffer with its bytes; use `buffers` for a vector or \
                 a strided layout, `Worker::part` for a multi-receive and `Worker::region` \
                 for a peer's write",
            )
        })?)
    }

    /// Like [`Completion::values`], as a vector. A buffer that came from a `Vec<T>` is shortened
    /// to them, and any other is copied.
    pub fn into_vec<T: Plain + Copy>(mut self) -> Result<Vec<T>> {
        let count = self.values::<T>()?.len();
        if !self.buffers().last().is_some_and(Buffer::starts_a_vec_of::<T>) {
            return self.values().map(<[T]>::to_vec);
        }
        let last = self.returned.take_buffers().pop();
        let mut whole = last.and_then(|it| it.into_vec().ok()).unwrap_or_default();
        whole.truncate(count);
        Ok(whole)
    }

    /// The operation's buffers, in the order that it took them.
    #[inline]
    pub fn buffers(&self) -> &[Buffer] {
        self.returned.buffers()
    }

    /// Takes out the first buffer that is left.
    #[inline(always)]
    pub fn take_buffer(&mut self) -> Option<Buffer> {
        self.returned.take_first()
    }
}

/// An operation was not accepted, or an awaited one failed. It has no completion, and these are its
/// buffers.
///
/// ```
/// # use tagwire::*;
/// # let mut endpoint = Endpoint::open()?;
/// # let peer = endpoint.insert(&endpoint.address()?)?;
/// endpoint.remove(peer)?;
/// let mut rejected = endpoint.post_send(peer, Tag(1), vec![1u8, 2]).unwrap_err();
/// assert_eq!(rejected.error().kind(), ErrorKind::InvalidInput);
/// assert_eq!(rejected.take_buffer().unwrap().as_bytes(), [1, 2]);
/// # Ok::<(), Error>(())
/// ```
#[derive(thiserror::Error)]
#[error("{error}")]
pub struct Rejected {
    pub(crate) error: Error,
    pub(crate) buffers: Buffers,
}

impl Rejected {
    /// Why.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// Takes out the first buffer that is left.
    pub fn take_buffer(&mut self) -> Option<Buffer> {
        self.buffers.take_first()
    }
}

impl From<Rejected> for Error {
    fn from(rejected: Rejected) -> Self {
        rejected.error
    }
}

impl From<Rejected> for std::io::Error {
    fn from(rejected: Rejected) -> Self {
        rejected.error.into()
    }
}

impl fmt::Debug for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}
