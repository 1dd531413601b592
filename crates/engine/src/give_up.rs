//! Giving up receives. Every `select!` loop does it, so a message is moved once at most, however
//! often its receives are given up.

use crate::completion::NOWHERE;
use crate::frames::Status;
use crate::inbound::{Flow, Purpose};
use crate::internal::Habits;
use crate::receive::{Message, Origin, Receive, RecvStage};
use crate::slab::{InKey, RecvKey};
use crate::store::Store;
use crate::unexpected::{Body, Waiting};
use crate::{EndpointId, Engine, Error, Scatter, Target, Wire};

/// How many of the receives that were given up last still wait to drop their messages, unless the
/// envelope limit is higher. A peer may never send those.
const MIN_DROPPERS: usize = 65_536;

impl Engine {
    /// Ends a receive with `error` if it could still match. Returns whether it could.
    pub(crate) fn give_up_unmatched(&mut self, key: RecvKey, error: Error) -> bool {
        let Some(receive) = self.receives.get_mut(key) else { return false };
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
        at.droppers.add(key, |key| self.receives.get(key).is_some());
        if at.droppers.len() > at.budget.limits.envelopes.max(MIN_DROPPERS)
            && let Some(oldest) = at.droppers.pop()
        {
            self.end_receive(oldest, Ok(()));
        }
    }

    /// Takes a retractable receive back that has its message, and offers that to other receives.
    pub(crate) fn put_back(&mut self, key: RecvKey, message: Message, len: usize) {
        let Some(receive) = self.receives.remove(key) else { return };
        let Some(at) = self.endpoints.get_mut(message.endpoint) else { return };
        if receive.habits.drops_message {
            return;
        }
        let mut store = match (receive.block, &receive.target) {
            (None, Target::Retractable(memory)) => {
                let mut store =
                    Store::new(at.budget.borrow_block(len), len).or_spill(self.make_spill);
                store.take_over(memory, len);
                store
            }
            (block, _) => Store::new(block, len),
        };
        at.budget.charge_for(&mut store);
        self.hold(message.peer);
        self.rematch(Waiting { message, payload: Body::Stored(store).into() });
    }

    /// Fails the receive that a message is landing in, and lets the message go on without it.
    pub(crate) fn unmatch(&mut self, wire: &mut impl Wire, key: InKey, error: Error) {
        let Some(inbound) = self.inbound.get_mut(key) else { return };
        let purpose = std::mem::replace(&mut inbound.purpose, Purpose::Dropped(Status::Ok));
        let Purpose::Matched(message, mut receiver) = purpose else {
            inbound.purpose = purpose;
            return;
        };
        if receiver.drops_message {
            self.discard_inbound(wire, key, Status::Ok);
            return self.finish_receive(receiver, &message, Err(error));
        }
        // A pull into a store may go on, unless it is for less than the next receive may want.
        if inbound.store.is_none() || inbound.wanted < inbound.len {
            self.stop_pull(wire, key);
        }
        let inbound = &mut self.inbound[key];
        let budget = &mut self.endpoints[inbound.endpoint].budget;
        let capacity = inbound.store.as_ref().map_or(receiver.capacity, Store::len);
        // What has fallen beyond a short buffer, or was not asked for, is gone for good.
        let kept = if inbound.landed <= capacity { inbound.wanted } else { capacity };
        if let Flow::Held(_) = inbound.flow {
            inbound.landing = Scatter::default();
        } else if kept < message.len
            && (inbound.store.is_none() || receiver.makes_buffer && capacity == receiver.capacity)
            && !matches!(receiver.origin, Origin::Retractable(_))
        {
            receiver.block = inbound.store.as_mut().and_then(Store::take_block);
            let has_buffer = receiver.block.is_some() || !receiver.makes_buffer;
            let arrived = has_buffer.then_some(inbound.landed).ok_or_else(Error::out_of_memory);
            self.discard_inbound(wire, key, Status::Ok);
            return self.finish_receive(receiver, &message, arrived);
        } else {
            if inbound.store.as_ref().is_none_or(|it| it.len() < kept && it.is_block()) {
                let store = Store::new(budget.borrow_block(kept), kept).or_spill(self.make_spill);
                inbound.land_in(store).into_iter().for_each(|old| budget.release(old));
            }
            inbound.store.iter_mut().for_each(|store| budget.charge_for(store));
            inbound.was_given_up = true;
        }
        self.finish_receive(receiver, &message, Err(error));
        let waiting = self.suspend(key, message);
        self.rematch(waiting);
    }

    fn rematch(&mut self, waiting: Waiting) {
        match self.match_posted(&waiting.message, waiting.payload.is_whole()) {
            Some(receiver) => self.deliver(waiting, receiver),
            None => drop(self.shelve(waiting, false)),
        }
    }
}
