//! The queues of an endpoint, and the receives of an engine.

use tagwire_tag_match::Posted;

use super::directed::Directed;
use super::leftovers::Leftovers;
use super::receive::{PostedRecv, Receive};
use super::unexpected::UnexpectedQueue;
use crate::credit::Credit;
use crate::memory::Block;
use crate::message::{Message, Waiting};
use crate::roster::Roster;
use crate::slab::{RecvKey, SizedKey, Slab};
use crate::wire::{Arrived, Violation};
use crate::{Channel, ClaimId, EndpointId, Engine, Error, Peer, Tag, Wanted};

/// An endpoint's part.
#[derive(Debug)]
pub(crate) struct Matching {
    /// Indexed by [`Channel`].
    pub(super) channels: [ChannelQueues; 3],
    /// Receives that were given up, and wait to drop their messages.
    pub(super) droppers: Roster<RecvKey>,
    pub(super) leftovers: Leftovers,
}

#[derive(Debug)]
pub(super) struct ChannelQueues {
    pub(super) posted: Posted<Peer, PostedRecv>,
    pub(super) unexpected: UnexpectedQueue,
    pub(super) directed: Directed,
    /// The posted receives that take only whole messages.
    pub(super) only_whole: Roster<RecvKey>,
}

impl Matching {
    pub(crate) fn new(endpoint: EndpointId) -> Self {
        let queues = |channel| {
            let (posted, directed, only_whole) = Default::default();
            ChannelQueues {
                posted,
                unexpected: UnexpectedQueue::new(endpoint, channel),
                directed,
                only_whole,
            }
        };
        let (droppers, leftovers) = Default::default();
        Self { channels: Channel::ALL.map(queues), droppers, leftovers }
    }
}

/// An engine's part.
#[derive(Debug)]
pub(crate) struct Receives {
    pub(super) table: Slab<RecvKey, Receive>,
    pub(super) claims: Slab<ClaimId, Waiting>,
    /// The buffers that were made for completed receives, and their lengths.
    pub(super) sized: Slab<SizedKey, (Block, usize)>,
}

impl Receives {
    pub(crate) fn new(salt: u32) -> Self {
        Self { table: Slab::new(salt), claims: Slab::new(salt), sized: Slab::new(salt) }
    }
}

impl Engine {
    /// The queues for `wanted`, after checking the handles in it.
    pub(super) fn matching(
        &mut self,
        endpoint: EndpointId,
        wanted: &Wanted,
    ) -> Result<&mut ChannelQueues, Error> {
        wanted.source.map(|peer| self.check_peer(endpoint, peer)).transpose()?;
        Ok(&mut self.endpoint_mut(endpoint)?.matching.channels[wanted.channel as usize])
    }

    #[inline]
    pub(super) fn channel(&mut self, endpoint: EndpointId, channel: Channel) -> &mut ChannelQueues {
        &mut self.endpoints[endpoint].matching.channels[channel as usize]
    }

    /// Charges a message to its sender's credit and gives it its place in the order of arrival.
    pub(crate) fn admit(
        &mut self,
        frame: &Arrived<'_>,
        len: usize,
        data: Option<u64>,
        is_eager: bool,
    ) -> Result<Message, Violation> {
        let channel =
            Channel::parse(frame.header.short).ok_or(Violation("it named no known channel"))?;
        self.spend(frame.link, if is_eager { Credit::for_message(len) } else { Credit::ENVELOPE })?;
        let link = &mut self.links[frame.link];
        link.traffic().count_received(1, len);
        let (endpoint, peer, tag) = (link.endpoint, link.peer, Tag(frame.header.word));
        let arrival = self.channel(endpoint, channel).unexpected.stamp();
        Ok(Message { endpoint, peer, channel, tag, len, data, arrival })
    }
}
