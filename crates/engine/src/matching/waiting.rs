//! The life of a message that has no receive yet: keeping, delivering and losing it.

use tagwire_tag_match::Arrival;
use tagwire_transport::View;

use super::receiver::Receiver;
use crate::message::{Body, INLINE, Message, Payload, Place, Waiting};
use crate::wire::{MAX_EAGER, Status};
use crate::{EndpointId, Engine, Error, Peer};

impl Engine {
    /// Copies a whole payload so that it can wait. `None` if the system has no memory.
    #[inline]
    pub(crate) fn keep(&mut self, message: Message, payload: View<'_>) -> Option<Waiting> {
        let body = if payload.len() <= INLINE {
            let mut bytes = [0; INLINE];
            Body::Inline { len: payload.copy_to(&mut bytes) as u8, bytes }
        } else {
            let store = self.endpoints[message.endpoint].budget.hold(payload.len())?;
            store.room().fill_from(payload);
            Body::Stored(store)
        };
        self.hold(message.peer);
        Some(Waiting { message, payload: body.into() })
    }

    /// Queues a message as unexpected, at its place in the order of arrival.
    #[inline]
    pub(crate) fn queue_unexpected(&mut self, waiting: Waiting, is_aside: bool) -> Place {
        let message = waiting.message;
        let is_tied = waiting.payload.ack.is_some() || !waiting.payload.is_whole();
        let unexpected = &mut self.channel(message.endpoint, message.channel).unexpected;
        let place = Place::Queue(message.channel, unexpected.insert(waiting, is_aside));
        if is_tied {
            self.note_place(&message, place);
        }
        place
    }

    /// Tells whatever refers to a waiting message where it is now.
    pub(crate) fn note_place(&mut self, message: &Message, place: Place) {
        let Some(payload) = self.payload_mut(message.endpoint, place) else { return };
        let name = payload.ack.map(|_| payload.name);
        match payload.body {
            Body::Landing(key) => self.inbound[key].lands_for(place),
            Body::AtSender(_) if message.len <= MAX_EAGER => self.fetch_later(message, place),
            _ => {}
        }
        if let (Some(name), Some(id)) = (name, self.link_of(message.peer)) {
            self.links[id].arrivals.name_waiting(name, place);
        }
    }

    pub(crate) fn waiting_at(&self, at: EndpointId, place: Place) -> Option<(Message, &Payload)> {
        match place {
            Place::Queue(channel, slot) => {
                self.endpoints.get(at)?.matching.channels[channel as usize].unexpected.get(slot)
            }
            Place::Claim(claim) => {
                self.receives.claims.get(claim).map(|it| (it.message, &it.payload))
            }
        }
    }

    pub(crate) fn payload_mut(&mut self, at: EndpointId, place: Place) -> Option<&mut Payload> {
        match place {
            Place::Queue(channel, slot) => self.channel(at, channel).unexpected.payload_mut(slot),
            Place::Claim(claim) => Some(&mut self.receives.claims.get_mut(claim)?.payload),
        }
    }

    /// Gives a message that waited to the receive that matched it.
    #[inline]
    pub(crate) fn deliver(&mut self, waiting: Waiting, receiver: Receiver) {
        let Waiting { message, payload: Payload { name, ack, body } } = waiting;
        let status = match body {
            Body::Inline { ref bytes, len } => {
                self.fill_receive(receiver, &message, View::from(&bytes[..]).take(len.into()));
                Status::Ok
            }
            Body::Stored(store) => self.empty_store(receiver, &message, store),
            Body::Lost(error) => {
                // A discard misses nothing.
                let arrived = if receiver.is_discard() { Ok(0) } else { Err(*error) };
                self.finish_receive(receiver, &message, arrived);
                Status::Ok
            }
            Body::AtSender(offer) => {
                let key = self.resume(&message, name, ack, offer);
                self.revisit_later(&message);
                return self.land_in_receive(key, message, receiver);
            }
            Body::Landing(key) => {
                self.revisit_later(&message);
                return self.land_in_receive(key, message, receiver);
            }
        };
        if let Some(ack) = ack {
            self.untie(message.peer, name, ack, status);
        }
        self.release(message.peer);
    }

    /// When the peer's last whole message that waits arrived, for each channel.
    pub(crate) fn last_whole(&self, endpoint: EndpointId, peer: Peer) -> [Option<Arrival>; 3] {
        // The usual peer that dies in mid-message has no other, and needs no search.
        let has_others = self.peers.held(peer) > 1;
        self.endpoints[endpoint].matching.channels.each_ref().map(|matching| {
            let all = matching.unexpected.iter().take_while(|_| has_others);
            let whole = all.filter(|(message, payload)| message.peer == peer && payload.is_whole());
            whole.map(|(message, _)| message.arrival).max()
        })
    }

    /// A waiting message will never be whole, and no transfer lands it any more. It vanishes,
    /// unless it is claimed or `keeps_place`.
    pub(crate) fn lose(&mut self, at: EndpointId, place: Place, error: Error, keeps_place: bool) {
        let Some((message, _)) = self.waiting_at(at, place) else { return };
        match place {
            Place::Queue(channel, slot) if !keeps_place => {
                self.channel(at, channel).unexpected.remove(slot);
                self.release(message.peer);
            }
            _ => {
                if let Some(payload) = self.payload_mut(at, place) {
                    *payload = Body::Lost(Box::new(error)).into();
                }
            }
        }
        self.revisit_later(&message);
    }
}
