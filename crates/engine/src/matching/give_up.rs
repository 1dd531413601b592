//! Giving up receives. Every `select!` loop does it, so a message is moved once at most, however
//! often its receives are given up.

use tagwire_tag_match::{Pattern, PostedKey};

use super::receive::{PostedRecv, Receive, RecvStage};
use crate::completion::NOWHERE;
use crate::internal::Habits;
use crate::memory::Store;
use crate::message::{Body, Message, Waiting};
use crate::request::Op;
use crate::slab::RecvKey;
use crate::{Channel, EndpointId, Engine, Error, OpId, Peer, Report, Target, Wanted, Wire};

/// How many of the receives that were given up last still wait to drop their messages, unless the
/// envelope limit is higher. A peer may never send those.
const MIN_DROPPERS: usize = 65_536;

impl Engine {
    /// Ends a receive with `error` if it could still match. Returns whether it could.
    pub(crate) fn give_up_unmatched(&mut self, key: RecvKey, error: Error) -> bool {
        let Some(receive) = self.receives.table.get_mut(key) else { return false };
        if !(receive.habits.drops_message && matches!(receive.stage, RecvStage::Posted(_))) {
            return !receive.is_dropper() && self.end_receive(key, Err(error));
        }
        // It keeps its place among the posted receives, for the message that was meant for it.
        let Receive { endpoint, wanted, report, habits, .. } = *receive;
        (receive.target, receive.report) = (Target::Discard, NOWHERE);
        receive.habits = Habits::default();
        self.fail_unmatched(endpoint, wanted, report, error);
        self.remember_dropper(endpoint, key);
        if habits.only_whole {
            // It may have passed its message over.
            self.unpost(key, RecvStage::Searching);
            self.fire_receive(key);
        }
        true
    }

    fn remember_dropper(&mut self, endpoint: EndpointId, key: RecvKey) {
        let at = &mut self.endpoints[endpoint];
        at.matching.droppers.add(key, |key| self.receives.table.get(key).is_some());
        if at.matching.droppers.len() > at.budget.limits().envelopes.max(MIN_DROPPERS)
            && let Some(oldest) = at.matching.droppers.pop()
        {
            self.end_receive(oldest, Ok(()));
        }
    }

    /// Takes a retractable receive back that has its message, and offers that to other receives.
    pub(crate) fn put_back(&mut self, key: RecvKey, message: Message, len: usize) {
        let Some(receive) = self.receives.table.remove(key) else { return };
        let Some(at) = self.endpoints.get_mut(message.endpoint) else { return };
        if receive.habits.drops_message {
            return;
        }
        let mut store = match (receive.block, &receive.target) {
            (None, Target::Retractable(memory)) => {
                let mut store = Store::new(at.budget.borrow_block(len), len)
                    .or_spill(self.extensions.make_spill);
                store.take_over(memory, len);
                store
            }
            (block, _) => Store::new(block, len),
        };
        at.budget.charge_for(&mut store);
        self.hold(message.peer);
        self.rematch(Waiting { message, payload: Body::Stored(store).into() });
    }

    /// Offers a message that a receive has given up to the others.
    pub(crate) fn rematch(&mut self, waiting: Waiting) {
        match self.match_posted(&waiting.message, waiting.payload.is_whole()) {
            Some(receiver) => self.deliver(waiting, receiver),
            None => drop(self.queue_unexpected(waiting, false)),
        }
    }

    /// Accepts the message of a completed [`Target::Retractable`]
    /// receive, and counts it. Returns the buffer of a
    /// [`Target::RetractableSized`] one.
    pub fn settle(&mut self, op: OpId) -> Option<Vec<u8>> {
        let Op::Receive(key) = op.0 else { return None };
        let RecvStage::Finished { message, available } = self.receives.table.get(key)?.stage else {
            return None;
        };
        let block = self.receives.table.remove(key)?.block;
        self.count_receives(message.endpoint, message.channel, 1, available == message.len);
        Some(block?.into_vec(available))
    }

    /// Takes a [`Target::Retractable`] receive back at any stage; its
    /// memory must be as the engine left it. Its message, if it has one, waits for another receive.
    /// If it had not completed, it completes now as cancelled.
    pub fn retract(&mut self, wire: &mut impl Wire, op: OpId) {
        let Op::Receive(key) = op.0 else { return };
        let Some(receive) = self.receives.table.get(key) else { return };
        match receive.stage {
            RecvStage::Finished { message, available } => self.put_back(key, message, available),
            RecvStage::Matched(Some(landing)) => self.unmatch(wire, landing, Error::cancelled()),
            _ => drop(self.give_up_unmatched(key, Error::cancelled())),
        }
        self.answer_now(wire);
    }

    /// The endpoint's posted receives, each channel in the order posted.
    pub(super) fn posted(
        &self,
        endpoint: EndpointId,
    ) -> impl Iterator<Item = (Channel, PostedKey, Pattern<Peer>, PostedRecv)> {
        let channels =
            self.endpoints.get(endpoint).into_iter().flat_map(|at| &at.matching.channels);
        channels.zip(Channel::ALL).flat_map(|(matching, channel)| {
            matching.posted.iter().map(move |(key, &pattern, &recv)| (channel, key, pattern, recv))
        })
    }

    /// Fails a receive if it is still posted. Returns whether it was.
    pub(crate) fn end_posted(
        &mut self,
        endpoint: EndpointId,
        channel: Channel,
        key: PostedKey,
        error: Error,
    ) -> bool {
        let Some(at) = self.endpoints.get_mut(endpoint) else { return false };
        let posted = &mut at.matching.channels[channel as usize].posted;
        match (posted.get(key).copied(), posted.pattern(key)) {
            (Some(PostedRecv::Plain { report, .. }), Some(Pattern { source, tag, ignore })) => {
                posted.remove(key);
                let wanted = Wanted { channel, source, tag, ignore };
                self.fail_unmatched(endpoint, wanted, report, error);
                true
            }
            (Some(PostedRecv::Special(key)), _) => self.end_receive(key, Err(error)),
            _ => false,
        }
    }

    /// The endpoint's receives that could still be cancelled and whose reports pass `test`.
    pub(crate) fn find_receives(
        &self,
        endpoint: EndpointId,
        mut test: impl FnMut(&Report) -> bool,
    ) -> Vec<Op> {
        let mut found = Vec::new();
        for (channel, key, _, recv) in self.posted(endpoint) {
            if matches!(recv, PostedRecv::Plain { report, .. } if test(&report)) {
                found.push(Op::Posted(endpoint, channel, key));
            }
        }
        let others = self
            .receives
            .table
            .select(|it| it.endpoint == endpoint && !it.is_dropper() && test(&it.report));
        found.extend(others.into_iter().map(Op::Receive));
        found
    }

    /// Fails the posted receives that name a lost peer.
    pub(crate) fn fail_directed(&mut self, endpoint: EndpointId, peer: Peer, error: &Error) {
        for channel in Channel::ALL {
            let queues = self.channel(endpoint, channel);
            for key in queues.directed.take(&queues.posted, peer) {
                self.end_posted(endpoint, channel, key, error.clone());
            }
        }
    }

    /// Fails a triggered receive if it names a lost peer that has left no message.
    pub(crate) fn fail_armed_receive(&mut self, key: RecvKey, peer: Peer, error: &Error) {
        let names_it =
            self.receives.table.get(key).is_some_and(|it| it.wanted.source == Some(peer));
        if names_it && !self.holds_from(peer) {
            self.end_receive(key, Err(error.clone()));
        }
    }

    /// Fails every receive of the endpoint that has not matched.
    pub(crate) fn fail_receives(&mut self, endpoint: EndpointId, error: &Error) {
        for (channel, key, ..) in self.posted(endpoint).collect::<Vec<_>>() {
            self.end_posted(endpoint, channel, key, error.clone());
        }
        for key in self.receives.table.select(|receive| receive.endpoint == endpoint) {
            self.end_receive(key, Err(error.clone()));
        }
    }

    pub(crate) fn drop_claims(&mut self, endpoint: EndpointId) {
        for claim in self.receives.claims.select(|waiting| waiting.message.endpoint == endpoint) {
            self.receives.claims.discard(claim);
        }
    }
}
