//! Fetching rendezvous messages of eager size before they are matched. Programs often send head to
//! head before either side receives, and that works while the budget has room.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::transfer::Purpose;
use crate::memory::Store;
use crate::message::{Body, Message, Payload, Place};
use crate::slab::InKey;
use crate::{EndpointId, Engine, Peer};

/// The most early fetches under way on one link. Each needs more state than a waiting message, and
/// takes its room in the budget even if its sender is computing.
const MAX_UNDER_WAY: usize = 256;

/// A message that may still wait at its sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Fetchable {
    /// The shortest is greatest, so that one which does not fit holds up none that does.
    len: Reverse<u32>,
    serial: Reverse<u32>,
    place: Place,
}

/// An endpoint's candidates.
#[derive(Debug, Default)]
pub(crate) struct Fetchables {
    heap: BinaryHeap<Fetchable>,
    next_serial: u32,
    /// Senders whose deferred candidates may have their turn.
    resuming: Vec<Peer>,
}

/// A link's early fetches.
#[derive(Debug, Default)]
pub(crate) struct EarlyFetches {
    under_way: usize,
    /// Candidates that wait for one of those to end.
    deferred: BinaryHeap<Fetchable>,
    is_resuming: bool,
}

impl Engine {
    pub(crate) fn fetch_later(&mut self, message: &Message, place: Place) {
        let endpoint = message.endpoint;
        let at = &mut self.endpoints[endpoint];
        if at.fetchable.heap.len() > 2 * at.budget.usage().envelopes {
            let mut heap = std::mem::take(&mut at.fetchable.heap);
            heap.retain(|it| self.at_sender(endpoint, it.place).is_some());
            self.endpoints[endpoint].fetchable.heap = heap;
        }
        let Fetchables { heap, next_serial, .. } = &mut self.endpoints[endpoint].fetchable;
        heap.push(Fetchable {
            len: Reverse(message.len as u32),
            serial: Reverse(*next_serial),
            place,
        });
        *next_serial = next_serial.wrapping_add(1);
    }

    fn at_sender(&self, endpoint: EndpointId, place: Place) -> Option<Message> {
        let (message, payload) = self.waiting_at(endpoint, place)?;
        matches!(payload.body, Body::AtSender(_)).then_some(message)
    }

    /// Fetches what fits.
    pub(crate) fn fetch_unmatched(&mut self, endpoint: EndpointId) {
        self.endpoints[endpoint].budget.stop_awaiting();
        if !self.endpoints[endpoint].fetchable.resuming.is_empty() {
            self.resume_deferred(endpoint);
        }
        while let Some(&next) = self.endpoints[endpoint].fetchable.heap.peek() {
            if let Some(message) = self.at_sender(endpoint, next.place)
                && let Some(id) = self.link_of(message.peer)
            {
                let budget = &mut self.endpoints[endpoint].budget;
                if self.links[id].arrivals.early_fetches.under_way == MAX_UNDER_WAY {
                    self.defer_fetch(&message, next);
                } else if !budget.has_room(message.len) {
                    return;
                } else {
                    let Some(store) = budget.hold(message.len) else { return };
                    self.links[id].arrivals.early_fetches.under_way += 1;
                    self.start_landing(&message, next.place, store, true);
                }
            }
            self.endpoints[endpoint].fetchable.heap.pop();
        }
    }

    fn defer_fetch(&mut self, message: &Message, candidate: Fetchable) {
        let Some(id) = self.link_of(message.peer) else { return };
        let mut deferred = std::mem::take(&mut self.links[id].arrivals.early_fetches.deferred);
        if deferred.len() > 2 * self.peers.held(message.peer) {
            deferred.retain(|it| self.at_sender(message.endpoint, it.place).is_some());
        }
        deferred.push(candidate);
        self.links[id].arrivals.early_fetches.deferred = deferred;
    }

    /// Asks for the payload of a waiting message, if that is at its sender.
    pub(crate) fn start_landing(
        &mut self,
        message: &Message,
        place: Place,
        store: Store,
        is_early_fetch: bool,
    ) {
        let Some((_, &Payload { name, ack, body: Body::AtSender(offer) })) =
            self.waiting_at(message.endpoint, place)
        else {
            return self.endpoints[message.endpoint].budget.release(store);
        };
        let key = self.resume(message, name, ack, offer);
        if let Some(payload) = self.payload_mut(message.endpoint, place) {
            *payload = Body::Landing(key).into();
        }
        let inbound = &mut self.inbound[key];
        (inbound.purpose, inbound.is_early_fetch) = (Purpose::Unmatched(place), is_early_fetch);
        inbound.land_in(store);
        self.proceed(key);
    }

    /// A transfer has ended or been matched. If it was an early fetch, another may begin.
    pub(crate) fn end_early_fetch(&mut self, key: InKey) {
        let inbound = &mut self.inbound[key];
        let (true, Some(id)) = (std::mem::take(&mut inbound.is_early_fetch), inbound.link) else {
            return;
        };
        let fetches = &mut self.links[id].arrivals.early_fetches;
        fetches.under_way -= 1;
        if !fetches.deferred.is_empty() && !std::mem::replace(&mut fetches.is_resuming, true) {
            self.endpoints[inbound.endpoint].fetchable.resuming.push(inbound.peer);
        }
    }

    /// Makes candidates of the deferred messages for which their links have room again.
    fn resume_deferred(&mut self, endpoint: EndpointId) {
        let mut resuming = std::mem::take(&mut self.endpoints[endpoint].fetchable.resuming);
        resuming.retain(|&peer| {
            let Some(id) = self.link_of(peer) else { return false };
            let mut room = MAX_UNDER_WAY - self.links[id].arrivals.early_fetches.under_way;
            let had_room = room > 0;
            while room > 0
                && let Some(next) = self.links[id].arrivals.early_fetches.deferred.pop()
            {
                if self.at_sender(endpoint, next.place).is_some() {
                    self.endpoints[endpoint].fetchable.heap.push(next);
                    room -= 1;
                }
            }
            let fetches = &mut self.links[id].arrivals.early_fetches;
            fetches.is_resuming = had_room && !fetches.deferred.is_empty();
            fetches.is_resuming
        });
        self.endpoints[endpoint].fetchable.resuming = resuming;
    }
}
