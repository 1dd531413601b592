//! Frames, and the small values that travel with them.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Span;

/// Names a link. The caller chooses it and keeps the numbers small, as transports index by them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LinkId(pub u32);

impl LinkId {
    /// The number, for indexing.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The 16 bytes in front of every frame. Their meaning is the caller's.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Header {
    /// What the frame is. Callers stay below [`Header::FIRST_PRIVATE_KIND`].
    pub kind: u8,
    /// Options of that kind.
    pub flags: u8,
    /// A 16-bit argument.
    pub short: u16,
    /// A 32-bit argument.
    pub id: u32,
    /// A 64-bit argument.
    pub word: u64,
}

impl Header {
    /// Kinds from here up are for a transport's own frames, which it never delivers.
    pub const FIRST_PRIVATE_KIND: u8 = 0xf0;

    /// The header as two words.
    #[inline]
    pub fn to_words(self) -> [u64; 2] {
        let first = u64::from(self.kind)
            | u64::from(self.flags) << 8
            | u64::from(self.short) << 16
            | u64::from(self.id) << 32;
        [first, self.word]
    }

    /// The reverse of [`Header::to_words`].
    #[inline]
    pub fn from_words([first, word]: [u64; 2]) -> Self {
        let (kind, flags) = (first as u8, (first >> 8) as u8);
        Self { kind, flags, short: (first >> 16) as u16, id: (first >> 32) as u32, word }
    }
}

/// A frame to send. Its body is `bytes` followed by `lent`.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// Delivered unchanged.
    pub header: Header,
    /// Free again when the call returns.
    pub bytes: &'a [u8],
    /// The transport may read this until the frame departs, so that it need not copy.
    pub lent: Span,
}

impl<'a> Frame<'a> {
    /// A frame that lends nothing.
    #[inline]
    pub fn new(header: Header, bytes: &'a [u8]) -> Self {
        Self { header, bytes, lent: Span::EMPTY }
    }

    /// The length of the body.
    #[inline]
    pub fn body_len(&self) -> usize {
        self.bytes.len() + self.lent.len()
    }
}

/// Whether a frame may wait for company.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// It leaves in this call if the link has room, after everything gathered before it.
    Now,
    /// It may wait until the next progress call, flush or full buffer.
    Gather,
}

/// What became of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Sent {
    /// It and every earlier frame have departed: no further call is needed for them to arrive.
    Gone,
    /// Accepted. [`Sink::departed`](crate::Sink::departed) will count it.
    Queued,
    /// Not accepted: the link has no room, or has failed and will say so. Try again after progress.
    Full,
}

/// A transport's description of memory that the peer may pull. The caller carries it there.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(transparent)]
pub struct Offer(pub [u64; 3]);

/// Names a pull while it runs. The caller chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PullId(pub u64);
