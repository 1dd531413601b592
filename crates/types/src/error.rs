//! The one error type of tagwire.

use std::sync::Arc;
use std::{fmt, io};

use crate::Peer;

/// What went wrong, for programs. [`Error`]'s text is for people.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The operation was not accepted now. Make progress and post it again.
    TryAgain,
    /// No connection could be made. A later operation tries afresh.
    Unreachable,
    /// The peer died, or the network to it failed. Final for this peer.
    PeerFailed,
    /// The peer closed in good order. Final for this peer.
    PeerClosed,
    /// The peer broke the protocol. Final for this peer.
    Protocol,
    /// This side aborted or removed the peer, or closed the endpoint.
    Aborted,
    /// The message was longer than the buffer, which holds its beginning.
    Truncated,
    /// The operation was cancelled, and had no effect.
    Cancelled,
    /// The time ran out.
    TimedOut,
    /// The sender gave up on the message after this receive had matched it.
    Withdrawn,
    /// The target has no region with this key: it is wrong, or was revoked.
    UnknownKey,
    /// The access reaches beyond the end of the region.
    OutOfRange,
    /// The region's rights do not allow the access.
    Denied,
    /// An operation failed that the awaited counter counts.
    CountedError,
    /// An argument, address, handle or setting is wrong.
    InvalidInput,
    /// The object is still in use.
    Busy,
    /// A transport that was demanded cannot be used here.
    Unavailable,
    /// The operating system refused something, such as memory or a descriptor.
    System,
}

/// Which setting is at fault, where an [`ErrorKind`] does not tell. Trying again mends none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// A service cannot listen beyond loopback without a shared key.
    KeyRequired,
    /// The two ends have different keys, or only one of them has one.
    KeyRefused,
    /// No version of the protocol suits both ends.
    NoCommonVersion,
    /// No transport is allowed at both ends.
    NoCommonTransport,
}

/// A failure, with its cause and remedy as text. Cheap to clone.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    peer: Option<Peer>,
    cause: Cause,
}

#[derive(Clone, PartialEq, Eq)]
enum Cause {
    Fixed(&'static str),
    Text(Arc<str>, Option<Reason>),
    Truncated { len: usize, room: usize },
}

impl Error {
    /// An error of this kind with this explanation.
    pub fn new(kind: ErrorKind, explanation: impl fmt::Display) -> Self {
        Self { kind, peer: None, cause: Cause::Text(explanation.to_string().into(), None) }
    }

    /// Like [`Error::new`], with a reason that programs can match on.
    pub fn because(kind: ErrorKind, reason: Reason, explanation: impl fmt::Display) -> Self {
        Self { kind, peer: None, cause: Cause::Text(explanation.to_string().into(), Some(reason)) }
    }

    /// Like [`Error::new`], without allocating.
    #[cold]
    pub const fn fixed(kind: ErrorKind, explanation: &'static str) -> Self {
        Self { kind, peer: None, cause: Cause::Fixed(explanation) }
    }

    /// The same error, naming `peer`.
    #[must_use]
    pub fn about(self, peer: Peer) -> Self {
        Self { peer: Some(peer), ..self }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Which setting is at fault, if that is known.
    pub fn reason(&self) -> Option<Reason> {
        match self.cause {
            Cause::Text(_, reason) => reason,
            _ => None,
        }
    }

    /// The peer that it concerns, if any.
    pub fn peer(&self) -> Option<Peer> {
        self.peer
    }

    /// The true length of a truncated message, in bytes.
    pub fn message_len(&self) -> Option<usize> {
        match self.cause {
            Cause::Truncated { len, .. } => Some(len),
            _ => None,
        }
    }

    /// How many bytes of a truncated message its buffer holds.
    pub fn received_len(&self) -> Option<usize> {
        match self.cause {
            Cause::Truncated { room, .. } => Some(room),
            _ => None,
        }
    }

    #[doc(hidden)]
    pub fn truncated(peer: Peer, len: usize, room: usize) -> Self {
        Self { kind: ErrorKind::Truncated, peer: Some(peer), cause: Cause::Truncated { len, room } }
    }

    #[cold]
    #[doc(hidden)]
    pub fn invalid(explanation: &'static str) -> Self {
        Self::fixed(ErrorKind::InvalidInput, explanation)
    }

    #[doc(hidden)]
    pub fn cancelled() -> Self {
        Self::fixed(ErrorKind::Cancelled, "the operation was cancelled")
    }

    #[doc(hidden)]
    pub fn out_of_memory() -> Self {
        Self::fixed(ErrorKind::System, "the system has no memory for this message")
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(peer) = self.peer {
            write!(f, "{peer}: ")?;
        }
        match &self.cause {
            Cause::Fixed(text) => f.write_str(text),
            Cause::Text(text, _) => f.write_str(text),
            Cause::Truncated { len, room } => write!(
                f,
                "a message of {len} bytes was cut to {room}; use a longer buffer, or peek at the length first"
            ),
        }
    }
}

/// Readable, because `main` and `unwrap` print errors this way.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {}

/// With the nearest kind. [`io::Error::downcast`] gives the error back.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind {
            ErrorKind::TryAgain => io::ErrorKind::WouldBlock,
            ErrorKind::Unreachable => io::ErrorKind::ConnectionRefused,
            ErrorKind::PeerFailed => io::ErrorKind::ConnectionReset,
            ErrorKind::PeerClosed => io::ErrorKind::BrokenPipe,
            ErrorKind::Protocol | ErrorKind::Truncated => io::ErrorKind::InvalidData,
            ErrorKind::Aborted => io::ErrorKind::ConnectionAborted,
            ErrorKind::TimedOut => io::ErrorKind::TimedOut,
            ErrorKind::UnknownKey => io::ErrorKind::NotFound,
            ErrorKind::Denied => io::ErrorKind::PermissionDenied,
            ErrorKind::OutOfRange | ErrorKind::InvalidInput => io::ErrorKind::InvalidInput,
            ErrorKind::Busy => io::ErrorKind::ResourceBusy,
            ErrorKind::Unavailable => io::ErrorKind::Unsupported,
            // Not `Interrupted` for a cancel, since callers retry that unasked.
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
