//! Taking a landing message from a receive that is given up.

use super::transfer::{Flow, Purpose};
use crate::memory::Store;
use crate::message::Message;
use crate::slab::InKey;
use crate::wire::Status;
use crate::{EndpointId, Engine, Error, Report, Scatter, Wire};

impl Engine {
    /// The endpoint's transfers that land in receives, by arrival.
    pub(crate) fn landing(&self, endpoint: EndpointId) -> Vec<(InKey, Message, Report)> {
        let matched = self.inbound.iter().filter_map(|(key, inbound)| match &inbound.purpose {
            Purpose::Matched(message, receiver) => Some((key, *message, *receiver.report())),
            _ => None,
        });
        let mut landing = Vec::from_iter(matched.filter(|it| it.1.endpoint == endpoint));
        landing.sort_unstable_by_key(|&(key, message, _)| (message.arrival, key));
        landing
    }

    /// The receive that a transfer lands in.
    pub(crate) fn receiver_of(&mut self, key: InKey) -> Option<&mut crate::matching::Receiver> {
        match &mut self.inbound.get_mut(key)?.purpose {
            Purpose::Matched(_, receiver) => Some(receiver),
            _ => None,
        }
    }

    /// Fails the receive that a message is landing in, and lets the message go on without it.
    pub(crate) fn unmatch(&mut self, wire: &mut impl Wire, key: InKey, error: Error) {
        let Some(inbound) = self.inbound.get_mut(key) else { return };
        let purpose = std::mem::replace(&mut inbound.purpose, Purpose::Dropped(Status::Ok));
        let Purpose::Matched(message, mut receiver) = purpose else {
            inbound.purpose = purpose;
            return;
        };
        if receiver.drops_message() {
            self.discard_inbound(wire, key, Status::Ok);
            return self.finish_receive(receiver, &message, Err(error));
        }
        // A pull into a store may go on, unless it is for less than the next receive may want.
        if inbound.store.is_none() || inbound.wanted < inbound.len {
            self.stop_pull(wire, key);
        }
        let inbound = &mut self.inbound[key];
        let budget = &mut self.endpoints[inbound.endpoint].budget;
        let capacity = inbound.store.as_ref().map_or(receiver.capacity(), Store::len);
        // What has fallen beyond a short buffer, or was not asked for, is gone for good.
        let kept = if inbound.landed <= capacity { inbound.wanted } else { capacity };
        if let Flow::AtSender(_) = inbound.flow {
            inbound.landing = Scatter::default();
        } else if kept < message.len
            && (inbound.store.is_none()
                || receiver.makes_buffer() && capacity == receiver.capacity())
            && !receiver.is_retractable()
        {
            let has_buffer = receiver.adopt(inbound.store.as_mut());
            let arrived = has_buffer.then_some(inbound.landed).ok_or_else(Error::out_of_memory);
            self.discard_inbound(wire, key, Status::Ok);
            return self.finish_receive(receiver, &message, arrived);
        } else {
            if inbound.store.as_ref().is_none_or(|it| it.len() < kept && it.is_block()) {
                let store = Store::new(budget.borrow_block(kept), kept)
                    .or_spill(self.extensions.make_spill);
                inbound.land_in(store).into_iter().for_each(|old| budget.release(old));
            }
            inbound.store.iter_mut().for_each(|store| budget.charge_for(store));
            inbound.was_given_up = true;
        }
        self.finish_receive(receiver, &message, Err(error));
        let waiting = self.suspend(key, message);
        self.rematch(waiting);
    }
}
