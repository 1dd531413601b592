//! What the engine holds and waits for, for diagnostics.

use std::fmt;
use std::ops::AddAssign;

use crate::engine::unknown_endpoint;
use crate::inbound::Purpose;
use crate::link::Link;
use crate::outbound::{Job, Outbound, Stage};
use crate::receive::{Message, PostedRecv, RecvStage};
use crate::unexpected::{Body, Payload};
use crate::{Action, Channel, EndpointId, Engine, Error, OpKind, Peer, Tag};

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

const A_COUNTER: &str = "its counter to reach the threshold";

impl Engine {
    /// What the peer's present link has carried.
    pub fn traffic(&self, peer: Peer) -> Traffic {
        self.link_of(peer).map_or(Traffic::default(), |id| self.links[id].traffic)
    }

    /// How many operations wait to leave for the peer.
    pub fn backlog(&self, peer: Peer) -> usize {
        self.link_of(peer).map_or(0, |id| self.links[id].in_order)
    }

    /// How much of an endpoint's limits peers take up.
    pub fn usage(&self, endpoint: EndpointId) -> Result<Usage, Error> {
        let held = self.endpoints.get(endpoint).ok_or_else(unknown_endpoint)?.budget.held;
        Ok(Usage { bytes: held.bytes, envelopes: held.envelopes })
    }

    /// The endpoint's unfinished operations and unreceived messages.
    pub fn pending(&self, endpoint: EndpointId) -> Vec<Pending> {
        let receive = |channel, peer, tag, len, waits_for| Pending {
            kind: Some(OpKind::Recv),
            peer,
            tag: shown(channel, tag),
            is_private: channel == Channel::Private,
            len,
            waits_for,
        };
        let mut all = Vec::new();
        let ops = self.outbound.sorted().filter(|(_, op)| op.endpoint == endpoint);
        all.extend(ops.filter_map(|(_, op)| self.describe_outbound(op)));
        all.extend(self.posted(endpoint).map(|(channel, _, pattern, recv)| {
            let len = match recv {
                PostedRecv::Plain { into, .. } => Some(into.len()),
                PostedRecv::Special(_) => None,
            };
            let waits_for = match recv {
                PostedRecv::Special(key) if self.receives[key].is_dropper() => {
                    "a matching message to drop, since it was given up"
                }
                _ => "a matching message",
            };
            receive(channel, pattern.source, pattern.tag, len, waits_for)
        }));
        for (_, it) in self.receives.sorted().filter(|(_, it)| it.endpoint == endpoint) {
            if let RecvStage::Armed(_) = it.stage {
                all.push(receive(
                    it.wanted.channel,
                    it.wanted.source,
                    it.wanted.tag,
                    None,
                    A_COUNTER,
                ));
            }
        }
        for (_, inbound) in self.inbound.sorted().filter(|(_, it)| it.endpoint == endpoint) {
            if let Purpose::Matched(it, _) = &inbound.purpose {
                let waits_for = "the rest of its message; the sender must make progress";
                all.push(receive(it.channel, Some(it.peer), it.tag, Some(it.len), waits_for));
            }
        }
        let channels = self.endpoints.get(endpoint).into_iter().flat_map(|at| &at.channels);
        let unexpected = channels.flat_map(|matching| matching.unexpected.iter());
        all.extend(unexpected.map(|(message, payload)| describe_waiting(&message, payload, false)));
        let claimed = self.claims.sorted().filter(|(_, it)| it.message.endpoint == endpoint);
        all.extend(claimed.map(|(_, it)| describe_waiting(&it.message, &it.payload, true)));
        all
    }

    fn describe_outbound(&self, op: &Outbound) -> Option<Pending> {
        let Job::User { action, .. } = &op.job else { return None };
        let link = op.link.map(|id| &self.links[id]);
        let waits_for = match (op.stage, link, action) {
            (Stage::Armed(_), ..) | (_, None, _) => A_COUNTER,
            (_, Some(link), _) if !link.greeted => "the connection; the peer must make progress",
            (Stage::Queued | Stage::Pushing, Some(link), _) => self.holdup(link),
            (Stage::Held(_), _, Action::Send(_)) => "the peer to post a matching receive",
            (Stage::Sent, ..) if !op.awaits_answer => "the transport to take its last bytes",
            (Stage::Sent, _, Action::Send(_)) => "the peer to take delivery or match it",
            _ => "the peer's answer; it must make progress",
        };
        let tag = match action {
            Action::Send(message) => shown(message.channel, message.tag),
            _ => None,
        };
        Some(Pending {
            kind: Some(action.kind()),
            peer: Some(op.peer),
            tag,
            is_private: matches!(action, Action::Send(it) if it.channel == Channel::Private),
            len: Some(op.len),
            waits_for,
        })
    }

    /// What keeps a link's operations from leaving. The oldest holds up the rest.
    fn holdup(&self, link: &Link) -> &'static str {
        const ROOM: &str = "room on the link; the peer must make progress";
        let Some(oldest) = link.ordered.iter().find_map(|&key| self.outbound.get(key)) else {
            return ROOM;
        };
        match &oldest.job {
            Job::User { fence: true, .. } if !oldest.has_begun() && link.begun > 0 => {
                "earlier operations (fence)"
            }
            Job::User { action: Action::Flush, .. } => "earlier remote accesses (flush)",
            _ if link.credit.envelopes == 0 => {
                "credit; the peer must make progress, or receive something if at its envelope limit"
            }
            _ => ROOM,
        }
    }
}

fn describe_waiting(it: &Message, payload: &Payload, claimed: bool) -> Pending {
    let waits_for = match (claimed, &payload.body) {
        (true, _) => "the receive or discard of its claim",
        (false, Body::AtSender(_)) => "a matching receive, with its data still at the sender",
        (false, _) => "a matching receive",
    };
    let (tag, is_private) = (shown(it.channel, it.tag), it.channel == Channel::Private);
    Pending { kind: None, peer: Some(it.peer), tag, is_private, len: Some(it.len), waits_for }
}

fn shown(channel: Channel, tag: Tag) -> Option<Tag> {
    (channel != Channel::Untagged).then_some(tag)
}
