//! How the engine's owner describes an operation.

use tagwire_tag_match::{Ignore, Pattern, PostedKey, Tag};
use tagwire_transport::{Pace, SpanMut};

use crate::slab::{OutKey, RecvKey};
use crate::{AtomicOp, EndpointId, Gather, Peer, RemoteKey, Report, Scalar, Scatter, Trigger};

/// Messages match only receives of their own channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Channel {
    /// Matched in order alone. The tag is 0.
    Untagged = 0,
    /// Matched by tag.
    Tagged = 1,
    /// Matched by tag, for a library that shares the endpoint with its user. Not counted.
    Private = 2,
}

impl Channel {
    pub(crate) const ALL: [Self; 3] = [Self::Untagged, Self::Tagged, Self::Private];

    #[inline]
    pub(crate) fn parse(code: u16) -> Option<Self> {
        match code {
            0 => Some(Self::Untagged),
            1 => Some(Self::Tagged),
            2 => Some(Self::Private),
            _ => None,
        }
    }
}

/// When a send completes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Level {
    /// When its buffer may be reused.
    #[default]
    Reusable,
    /// When the peer has all of the message.
    Delivered,
    /// When a receive has matched the message and has all that it takes.
    Matched,
}

/// A message without its payload.
#[derive(Clone, Copy, Debug)]
pub struct Outgoing {
    /// The receives that can match it.
    pub channel: Channel,
    /// Its tag.
    pub tag: Tag,
    /// Shown in the receiver's completion.
    pub data: Option<u64>,
    /// When the send completes.
    pub level: Level,
}

/// What an operation does at a peer.
#[derive(Debug)]
pub enum Action {
    /// Sends the source as a message.
    Send(Outgoing),
    /// Writes the source into a region.
    Write {
        /// The region.
        key: RemoteKey,
        /// Bytes from its start.
        offset: usize,
        /// If given, the target gets a completion that shows it.
        data: Option<u64>,
    },
    /// Reads from a region. The source is empty.
    Read {
        /// The region.
        key: RemoteKey,
        /// Bytes from its start.
        offset: usize,
        /// Filled whole.
        into: Scatter,
    },
    /// Combines the source with a region, element by element.
    Atomic {
        /// The region.
        key: RemoteKey,
        /// Bytes from its start.
        offset: usize,
        /// How to combine.
        op: AtomicOp,
        /// The type of an element.
        scalar: Scalar,
        /// As long as the source if `op` compares, else empty.
        compare: Gather,
        /// Takes the old values.
        fetch: Option<Scatter>,
    },
    /// Completes once every earlier write, read and atomic has. The source is empty.
    Flush,
}

/// How an operation towards a peer is carried out.
#[derive(Clone, Copy, Debug)]
pub struct Conduct {
    /// Where its completion goes.
    pub report: Report,
    /// Whether it may be gathered with later ones.
    pub pace: Pace,
    /// The source is free when the call returns. At most [`INJECT_SIZE`](crate::INJECT_SIZE) bytes.
    pub inject: bool,
    /// It starts only when every earlier operation towards the peer has completed.
    pub fence: bool,
    /// It is posted only when a counter reaches a threshold.
    pub trigger: Option<Trigger>,
}

/// The messages that a receive or a peek accepts.
#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    /// Their channel.
    pub channel: Channel,
    /// Their sender, or any.
    pub source: Option<Peer>,
    /// Their tag.
    pub tag: Tag,
    /// The bits of the tag that may differ.
    pub ignore: Ignore,
}

impl Wanted {
    #[inline]
    pub(crate) fn pattern(&self) -> Pattern<Peer> {
        Pattern { source: self.source, tag: self.tag, ignore: self.ignore }
    }
}

/// Where a receive puts its message.
#[derive(Debug)]
pub enum Target {
    /// Into this memory.
    Memory(Scatter),
    /// Like `Memory`, but the engine remembers the message after the completion, until
    /// [`Engine::settle`](crate::Engine::settle) or [`Engine::retract`](crate::Engine::retract).
    Retractable(Scatter),
    /// Like `Retractable`, into a new buffer that [`Engine::settle`](crate::Engine::settle) gives.
    RetractableSized {
        /// The longest buffer to make.
        limit: usize,
    },
    /// Many messages, end to end, until less than `min_free` is left or the next does not fit.
    Many {
        /// Takes the messages.
        memory: SpanMut,
        /// The least free space with which the receive stays posted.
        min_free: usize,
    },
    /// Into a new buffer, collected with [`Engine::take_sized`](crate::Engine::take_sized).
    Sized {
        /// The longest buffer to make.
        limit: usize,
    },
    /// Nowhere.
    Discard,
}

impl Target {
    /// The most that it takes of one message.
    pub(crate) fn capacity(&self) -> usize {
        match self {
            Self::Memory(memory) | Self::Retractable(memory) => memory.capacity(),
            Self::Sized { limit } | Self::RetractableSized { limit } => *limit,
            Self::Many { memory, .. } => memory.len(),
            Self::Discard => 0,
        }
    }

    pub(crate) fn makes_buffer(&self) -> bool {
        matches!(self, Self::Sized { .. } | Self::RetractableSized { .. })
    }
}

/// Names an operation, to cancel it. It means nothing once the operation has completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OpId(pub(crate) Op);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    Finished,
    Posted(EndpointId, Channel, PostedKey),
    Receive(RecvKey),
    Outbound(OutKey),
}

impl OpId {
    /// Stands for any operation that has completed.
    pub const FINISHED: Self = Self(Op::Finished);
}

/// What became of a posted operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Started {
    /// It succeeded on the spot.
    Done,
    /// Its outcome goes to its queue, and may be there already.
    Pending(OpId),
}
