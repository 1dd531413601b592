//! What the engine holds and waits for, for diagnostics.

use std::fmt;
use std::ops::AddAssign;

use crate::engine::unknown_endpoint;
use crate::{Channel, EndpointId, Engine, Error, OpKind, Peer, Tag};

/// Messages and remote accesses, with their payload bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Started by this side.
    pub messages_sent: u64,
    /// Their bytes.
    pub bytes_sent: u64,
    /// Started by the peer.
    pub messages_received: u64,
    /// Their bytes.
    pub bytes_received: u64,
}

impl Traffic {
    #[inline]
    pub(crate) fn count_sent(&mut self, len: usize) {
        self.messages_sent += 1;
        self.bytes_sent = self.bytes_sent.wrapping_add(len as u64);
    }

    #[inline]
    pub(crate) fn count_received(&mut self, messages: usize, bytes: usize) {
        self.messages_received += messages as u64;
        self.bytes_received = self.bytes_received.wrapping_add(bytes as u64);
    }
}

impl fmt::Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "sent {} messages {} bytes, received {} messages {} bytes",
            self.messages_sent, self.bytes_sent, self.messages_received, self.bytes_received
        )
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, more: Self) {
        self.messages_sent += more.messages_sent;
        self.bytes_sent = self.bytes_sent.wrapping_add(more.bytes_sent);
        self.messages_received += more.messages_received;
        self.bytes_received = self.bytes_received.wrapping_add(more.bytes_received);
    }
}

/// How much of an endpoint's limits peers take up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Bytes of the budget.
    pub bytes: usize,
    /// Envelopes.
    pub envelopes: usize,
}

/// An operation that has not completed, or a message that has not been received.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pending {
    /// The kind of operation; `None` for a message that waits for a receive.
    pub kind: Option<OpKind>,
    /// The other side; `None` for a receive from any source.
    pub peer: Option<Peer>,
    /// `None` unless it is tagged.
    pub tag: Option<Tag>,
    /// Whether it is on the private channel, as a collective's messages are.
    pub is_private: bool,
    /// Its length in bytes, where known.
    pub len: Option<usize>,
    /// What it waits for, in words.
    pub waits_for: &'static str,
}

impl Pending {
    pub(crate) fn new(
        kind: Option<OpKind>,
        (peer, channel, tag): (Option<Peer>, Channel, Tag),
        len: Option<usize>,
        waits_for: &'static str,
    ) -> Self {
        let tag = (channel != Channel::Untagged).then_some(tag);
        Self { kind, peer, tag, is_private: channel == Channel::Private, len, waits_for }
    }
}

impl fmt::Display for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Some(kind) => write!(f, "{kind:?}")?,
            None => f.write_str("Unexpected message")?,
        }
        match self.peer {
            Some(peer) => write!(f, ", {peer}")?,
            None => f.write_str(", any peer")?,
        }
        let channel = if self.is_private { "private " } else { "" };
        self.tag.map_or(Ok(()), |tag| write!(f, ", {channel}tag {:#x}", tag.0))?;
        self.len.map_or(Ok(()), |len| write!(f, ", {len} bytes"))?;
        write!(f, ": waits for {}", self.waits_for)
    }
}

pub(crate) const A_COUNTER: &str = "its counter to reach the threshold";

impl Engine {
    /// How much of an endpoint's limits peers take up.
    pub fn usage(&self, endpoint: EndpointId) -> Result<Usage, Error> {
        Ok(self.endpoints.get(endpoint).ok_or_else(unknown_endpoint)?.budget.usage())
    }

    /// The endpoint's unfinished operations and unreceived messages.
    pub fn pending(&self, endpoint: EndpointId) -> Vec<Pending> {
        self.pending_outbound(endpoint).chain(self.pending_inbound(endpoint)).collect()
    }
}
