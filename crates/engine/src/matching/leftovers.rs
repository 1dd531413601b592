//! Dropping the messages of a peer that nobody will receive.

use tagwire_tag_match::Pattern;

use super::queues::Matching;
use super::receiver::{Origin, Receiver};
use crate::completion::NOWHERE;
use crate::roster::Roster;
use crate::{Channel, EndpointId, Engine, Error, Ignore, Peer, Scatter, Tag, Wire};

/// How many looks in a row must find an endpoint locked out before it drops anything.
const LOOKS: u32 = 10;

/// The removed peers whose messages still wait at an endpoint.
#[derive(Debug, Default)]
pub(crate) struct Leftovers {
    peers: Roster<Peer>,
    /// Looks in a row that found the endpoint locked out.
    looks: u32,
    pub(super) has_searched_in_vain: bool,
}

impl Matching {
    /// Something was received, so the program is getting on.
    pub(crate) fn note_progress(&mut self) {
        self.leftovers.looks = 0;
    }
}

impl Engine {
    /// Drops the unmatched messages of a peer, which may have been removed. Returns how many.
    #[doc(hidden)]
    pub fn discard_from(
        &mut self,
        wire: &mut impl Wire,
        endpoint: EndpointId,
        peer: Peer,
    ) -> Result<usize, Error> {
        self.endpoint_mut(endpoint)?;
        if self.peers.endpoint_of(peer).is_some_and(|its| its != endpoint) {
            return Err(Error::invalid("this handle is another endpoint's").about(peer));
        }
        let dropped = self.drop_messages_of(endpoint, peer);
        self.answer_now(wire);
        Ok(dropped)
    }

    /// Whether the messages of removed peers keep a peer from sending any.
    #[doc(hidden)]
    pub fn has_lockout(&mut self) -> bool {
        (0..self.endpoints.len()).any(|nth| self.is_locked_out(self.endpoints.nth(nth)))
    }

    /// To be called at intervals while [`Engine::has_lockout`]. Returns how many messages it dropped.
    #[doc(hidden)]
    pub fn relieve_lockouts(&mut self) -> usize {
        (0..self.endpoints.len()).map(|nth| self.relieve_lockout(self.endpoints.nth(nth))).sum()
    }

    /// Drops the peer's unmatched messages, and returns how many. Those of the private channel are
    /// some library's, and stay for as long as the peer does.
    fn drop_messages_of(&mut self, endpoint: EndpointId, peer: Peer) -> usize {
        // A retracted receive may put a message back after its removed sender's slot was freed.
        let is_removed = self.peers.is_removed(peer) || self.peers.endpoint_of(peer).is_none();
        let from_there = Pattern { source: Some(peer), tag: Tag(0), ignore: Ignore::ALL };
        let mut dropped = 0;
        for channel in Channel::ALL.into_iter().filter(|&it| is_removed || it != Channel::Private) {
            while let Some(waiting) = self.channel(endpoint, channel).unexpected.take(from_there) {
                self.deliver(waiting, Receiver::new(Scatter::default(), NOWHERE, Origin::Drop));
                dropped += 1;
            }
        }
        dropped
    }

    pub(crate) fn note_leftovers(&mut self, endpoint: EndpointId, peer: Peer) {
        let leftovers = &mut self.endpoints[endpoint].matching.leftovers;
        leftovers.peers.add(peer, |peer| self.peers.is_removed(peer));
    }

    /// Whether removed peers hold envelopes while a peer that holds next to none can get none.
    fn is_locked_out(&mut self, endpoint: EndpointId) -> bool {
        let leftovers = &mut self.endpoints[endpoint].matching.leftovers;
        leftovers.peers.first(|peer| self.peers.is_removed(peer)).is_some()
            && self.has_needy(endpoint)
    }

    /// Drops all that removed peers have left once the endpoint has been locked out for a while, in
    /// which its program waited for a message and received none. Returns how many messages that was.
    fn relieve_lockout(&mut self, endpoint: EndpointId) -> usize {
        let is_locked_out = self.is_locked_out(endpoint);
        let Matching { leftovers, channels, .. } = &mut self.endpoints[endpoint].matching;
        let waits = std::mem::take(&mut leftovers.has_searched_in_vain)
            || channels.iter().any(|matching| !matching.posted.is_empty());
        leftovers.looks = if is_locked_out { leftovers.looks + u32::from(waits) } else { 0 };
        if leftovers.looks < LOOKS {
            return 0;
        }
        let mut peers = std::mem::take(leftovers).peers;
        std::iter::from_fn(|| peers.pop()).map(|peer| self.drop_messages_of(endpoint, peer)).sum()
    }
}
