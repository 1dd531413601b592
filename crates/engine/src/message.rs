//! What the folders hand each other about a message that has arrived.

use tagwire_tag_match::{Arrival, Envelope};
use tagwire_transport::Offer;

use crate::matching::Slot;
use crate::memory::Store;
use crate::slab::InKey;
use crate::{Channel, ClaimId, EndpointId, Error, Peer, Tag};

/// A message that has arrived, without its payload.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Message {
    pub(crate) endpoint: EndpointId,
    pub(crate) peer: Peer,
    pub(crate) channel: Channel,
    pub(crate) tag: Tag,
    pub(crate) len: usize,
    pub(crate) data: Option<u64>,
    pub(crate) arrival: Arrival,
}

impl Message {
    pub(crate) fn envelope(&self) -> Envelope<Peer> {
        Envelope { source: self.peer, tag: self.tag }
    }
}

/// The longest payload that waits in the queue itself. It is all that an envelope pays for.
pub(crate) const INLINE: usize = crate::INJECT_SIZE;

/// A message that no receive has, unmatched or claimed. It takes up an envelope.
#[derive(Debug)]
pub(crate) struct Waiting {
    pub(crate) message: Message,
    pub(crate) payload: Payload,
}

#[derive(Debug)]
pub(crate) struct Payload {
    /// The sender's name for the message, if `ack` is set.
    pub(crate) name: u64,
    /// Set while the sender has to do with the message, unless a transfer sees to that.
    pub(crate) ack: Option<Ack>,
    pub(crate) body: Body,
}

#[derive(Debug)]
pub(crate) enum Body {
    Inline {
        bytes: [u8; INLINE],
        len: u8,
    },
    Stored(Store),
    /// Announced by a rendezvous, and not yet asked for.
    AtSender(Option<Offer>),
    /// On its way into the store of this transfer, which takes up the envelope meanwhile.
    Landing(InKey),
    /// It will never come, and keeps its place to tell a receive so.
    Lost(Box<Error>),
}

impl Body {
    pub(crate) const EMPTY: Self = Self::Inline { bytes: [0; INLINE], len: 0 };
}

impl From<Body> for Payload {
    #[inline]
    fn from(body: Body) -> Self {
        Self { name: 0, ack: None, body }
    }
}

impl Payload {
    /// Whether a receive would complete without the sender's help.
    pub(crate) fn is_whole(&self) -> bool {
        !matches!(self.body, Body::AtSender(_) | Body::Landing(_))
    }
}

/// Where a [`Waiting`] message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    Queue(Channel, Slot),
    Claim(ClaimId),
}

/// When the sender needs a `DONE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Ack {
    Never,
    OnArrival,
    OnMatch,
}
