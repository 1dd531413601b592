//! The life of a message that has no receive yet: keeping, delivering and losing it.

use tagwire_transport::View;

use crate::frames::{MAX_PUSH, Status, kind, status_header};
use crate::inbound::{Ack, Purpose};
use crate::link::Named;
use crate::receive::{Message, Receiver};
use crate::store::Store;
use crate::unexpected::{Body, INLINE, Payload, Place, Waiting};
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
            store.landing().write(payload);
            Body::Stored(store)
        };
        self.hold(message.peer);
        Some(Waiting { message, payload: body.into() })
    }

    /// Queues a message as unexpected, at its place in the order of arrival.
    #[inline]
    pub(crate) fn shelve(&mut self, waiting: Waiting, is_aside: bool) -> Place {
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
            Body::Landing(key) => self.inbound[key].purpose = Purpose::Unmatched(place),
            Body::AtSender(_) if message.len <= MAX_PUSH => self.fetch_later(message, place),
            _ => {}
        }
        if let (Some(name), Some(id)) = (name, self.link_of(message.peer)) {
            self.links[id].named.insert(name, Named::Waiting(place));
        }
    }

    pub(crate) fn waiting_at(&self, at: EndpointId, place: Place) -> Option<(Message, &Payload)> {
        match place {
            Place::Queue(channel, slot) => {
                self.endpoints.get(at)?.channels[channel as usize].unexpected.get(slot)
            }
            Place::Claim(claim) => self.claims.get(claim).map(|it| (it.message, &it.payload)),
        }
    }

    pub(crate) fn payload_mut(&mut self, at: EndpointId, place: Place) -> Option<&mut Payload> {
        match place {
            Place::Queue(channel, slot) => self.channel(at, channel).unexpected.payload_mut(slot),
            Place::Claim(claim) => Some(&mut self.claims.get_mut(claim)?.payload),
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
                return self.attach(key, message, receiver);
            }
            Body::Landing(key) => {
                self.end_early_fetch(key);
                self.revisit_later(&message);
                return self.attach(key, message, receiver);
            }
        };
        if let Some(ack) = ack {
            self.untie(message.peer, name, ack, status);
        }
        self.release(message.peer);
    }

    /// Completes a receive with a stored payload. A receive that makes its buffer takes the block.
    pub(crate) fn empty_store(
        &mut self,
        mut receiver: Receiver,
        message: &Message,
        mut store: Store,
    ) -> Status {
        if receiver.makes_buffer {
            receiver.block = store.take_block();
        }
        let copied = if receiver.block.is_some() || receiver.is_discard() {
            Ok(())
        } else {
            receiver.provide().and_then(|()| store.copy_to(&mut receiver.into))
        };
        let status = if copied.is_ok() { Status::Ok } else { Status::NoMemory };
        let arrived = copied.map(|()| store.len());
        self.endpoints[message.endpoint].budget.release(store);
        self.finish_receive(receiver, message, arrived);
        status
    }

    /// Tells a sender the outcome of its message, if it waits for that, and forgets its name.
    pub(crate) fn untie(&mut self, sender: Peer, name: u64, ack: Ack, status: Status) {
        let Some(id) = self.link_of(sender) else { return };
        let link = &mut self.links[id];
        link.forget_name(name);
        if ack != Ack::Never {
            let status = status.known_to(link.features);
            self.links.tell(id, status_header(kind::DONE, name, status), &[]);
        }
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
