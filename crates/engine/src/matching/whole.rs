//! Receives that take only whole messages, so that a slow sender holds up no other.
//!
//! Such a receive passes over a message that is still to come, and over the later ones of its
//! sender. It has the first of them land in a store, and looks again when that has ended.

use tagwire_tag_match::Pattern;

use super::receive::{PostedRecv, Receive, RecvStage};
use super::unexpected::Slot;
use crate::engine::Deferred;
use crate::memory::Store;
use crate::message::{Body, Message, Place};
use crate::slab::RecvKey;
use crate::{Channel, EndpointId, Engine, Peer};

impl Engine {
    /// The oldest whole message for the receive that no other of its sender's comes before.
    pub(crate) fn find_whole(&mut self, key: RecvKey) -> Option<Slot> {
        let Receive { endpoint, wanted, .. } = self.receives.table[key];
        let sources = match wanted.source {
            Some(source) => return self.find_whole_from(key, source),
            None => self.channel(endpoint, wanted.channel).unexpected.sources_aside(),
        };
        let ready: Vec<_> =
            sources.into_iter().filter_map(|it| self.find_whole_from(key, it)).collect();
        let unexpected = &self.channel(endpoint, wanted.channel).unexpected;
        let oldest = ready.into_iter().min_by_key(|&it| unexpected.get(it).map(|it| it.0.arrival));
        if oldest.is_some() {
            return oldest;
        }
        loop {
            let unexpected = &mut self.channel(endpoint, wanted.channel).unexpected;
            let slot = unexpected.peek_in(false, wanted.pattern())?;
            let (message, payload) = unexpected.get(slot)?;
            let from_there = Pattern { source: Some(message.peer), ..wanted.pattern() };
            if payload.is_whole() && unexpected.peek_in(true, from_there).is_none() {
                return Some(slot);
            }
            let waiting = unexpected.remove(slot)?;
            self.queue_unexpected(waiting, true);
            if let Some(found) = self.find_whole_from(key, message.peer) {
                return Some(found);
            }
        }
    }

    /// The receive's next message from `source`, if that is whole. If not, it is set moving.
    fn find_whole_from(&mut self, key: RecvKey, source: Peer) -> Option<Slot> {
        let Receive { endpoint, wanted, ref target, .. } = self.receives.table[key];
        let (capacity, makes_buffer) = (target.capacity(), target.makes_buffer());
        let at = &mut self.endpoints[endpoint];
        let unexpected = &mut at.matching.channels[wanted.channel as usize].unexpected;
        let slot = unexpected.peek(Pattern { source: Some(source), ..wanted.pattern() })?;
        let (message, payload) = unexpected.get(slot)?;
        if payload.is_whole() {
            return Some(slot);
        }
        if let Body::AtSender(_) = payload.body {
            // It stands in for the receive's buffer, which the budget does not cover either.
            let len = message.len.min(capacity);
            let spill = self.extensions.make_spill.filter(|_| !makes_buffer);
            let store = Store::new(at.budget.borrow_block(len), len).or_spill(spill);
            self.start_landing(&message, Place::Queue(wanted.channel, slot), store, false);
            // With nothing to land it is whole already, and no revisit finds an unposted receive.
            return self.find_whole_from(key, source);
        }
        None
    }

    /// Whether a posted receive leaves a message that it matches to later receives.
    pub(crate) fn passes_over(&mut self, key: RecvKey, message: &Message, is_whole: bool) -> bool {
        let Receive { wanted, habits, .. } = self.receives.table[key];
        let from_there = Pattern { source: Some(message.peer), ..wanted.pattern() };
        let unexpected = &mut self.channel(message.endpoint, message.channel).unexpected;
        habits.only_whole && (!is_whole || unexpected.peek(from_there).is_some())
    }

    /// The first receive that takes a message which an earlier one has passed over. A plain one
    /// leaves the queue.
    #[cold]
    pub(super) fn match_behind(&mut self, message: &Message, is_whole: bool) -> Option<PostedRecv> {
        let posted = &self.channel(message.endpoint, message.channel).posted;
        let matching = posted.iter().filter(|(_, pattern, _)| pattern.matches(&message.envelope()));
        for (key, recv) in matching.map(|(key, _, &recv)| (key, recv)).collect::<Vec<_>>() {
            match recv {
                PostedRecv::Special(key) if self.passes_over(key, message, is_whole) => {}
                PostedRecv::Special(_) => return Some(recv),
                PostedRecv::Plain { .. } => {
                    return self.channel(message.endpoint, message.channel).posted.remove(key);
                }
            }
        }
        self.revisit_later(message);
        None
    }

    /// A message that was not whole has come, gone or become whole.
    #[inline]
    pub(crate) fn revisit_later(&mut self, message: &Message) {
        let Message { endpoint, channel, peer, .. } = *message;
        if !self.channel(endpoint, channel).only_whole.is_empty() {
            self.defer(Deferred::Revisit { endpoint, channel, source: peer });
        }
    }

    /// Lets the posted receives of whole messages look at one sender's again.
    pub(crate) fn revisit(&mut self, endpoint: EndpointId, channel: Channel, source: Peer) {
        let Some(at) = self.endpoints.get_mut(endpoint) else { return };
        let roster = &mut at.matching.channels[channel as usize].only_whole;
        for key in
            roster.live(|key| self.receives.table.get(key).is_some_and(Receive::awaits_whole))
        {
            if !self.holds_from(source) {
                return;
            }
            if self.receives.table[key].wanted.source.is_none_or(|it| it == source)
                && let Some(slot) = self.find_whole_from(key, source)
            {
                self.take_waiting(key, slot);
            }
        }
    }
}

impl Receive {
    pub(crate) fn awaits_whole(&self) -> bool {
        self.habits.only_whole && matches!(self.stage, RecvStage::Posted(_))
    }
}
