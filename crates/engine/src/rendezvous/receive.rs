//! The receiver's side: the frames that begin, fill and withdraw a transfer.

use tagwire_transport::{LinkId, SpanMut, View};

use super::arrivals::Named;
use super::transfer::Flow;
use crate::engine::Deferred;
use crate::message::{Ack, Body, Message, Payload, Place};
use crate::slab::InKey;
use crate::wire::{Arrived, Status, Transfer, Violation, flag, kind};
use crate::{Engine, Error, Peer, Wire};

impl Engine {
    pub(crate) fn on_long(&mut self, mut frame: Arrived<'_>) -> Result<(), Violation> {
        let transfer: Transfer = frame.read()?;
        let data = frame.has(flag::DATA).then_some(transfer.data);
        let message = self.admit(&frame, transfer.len, data, !frame.has(flag::RENDEZVOUS))?;
        if frame.has(flag::RENDEZVOUS) && !frame.has(flag::OFFERED) {
            self.widen_for(frame.link, transfer.len);
        }
        let key = self.open_transfer(&mut frame, transfer)?;
        self.route(key, message, frame);
        Ok(())
    }

    /// An eager message of one frame, which the transport delivers in parts.
    pub(crate) fn land_in_parts(&mut self, message: Message, frame: Arrived<'_>) {
        self.hold(message.peer);
        let key = self.new_inbound(frame.link, None, message.len, Flow::Frames, Ack::Never);
        self.route(key, message, frame);
    }

    /// Gives a message that comes as a transfer to a receive, or lets it wait.
    fn route(&mut self, key: InKey, message: Message, frame: Arrived<'_>) {
        if let Some(receiver) = self.match_posted(&message, false) {
            self.land_in_receive(key, message, receiver);
        } else if self.inbound[key].flow != Flow::Frames {
            let waiting = self.suspend(key, message);
            self.queue_unexpected(waiting, false);
        } else if let Some(store) = self.endpoints[message.endpoint].budget.hold(message.len) {
            self.inbound[key].land_in(store);
            let waiting = self.suspend(key, message);
            self.queue_unexpected(waiting, false);
            self.proceed(key);
        } else {
            self.fail_soon(frame.link, Error::out_of_memory());
        }
        self.land_frame(key, frame);
    }

    /// Makes the state for the transfer that `frame` announces, with nowhere to land yet.
    pub(crate) fn open_transfer(
        &mut self,
        frame: &mut Arrived<'_>,
        transfer: Transfer,
    ) -> Result<InKey, Violation> {
        let offer = frame.has(flag::OFFERED | flag::STANDBY).then(|| frame.read()).transpose()?;
        let held = frame.has(flag::RENDEZVOUS);
        if frame.rest() > if held { 0 } else { transfer.len } {
            return Err(Violation("a frame has more data than it announces"));
        }
        let ack = match (frame.has(flag::ACK_MATCH), frame.has(flag::ACK_ARRIVAL)) {
            (true, _) => Ack::OnMatch,
            (false, true) => Ack::OnArrival,
            (false, false) => Ack::Never,
        };
        let flow = if held { Flow::AtSender(offer) } else { Flow::Frames };
        if self.links[frame.link].arrivals.named.contains_key(&transfer.id) {
            return Err(Violation("it gave two transfers one name"));
        }
        self.hold(self.links[frame.link].peer);
        let key = self.new_inbound(frame.link, Some(transfer.id), transfer.len, flow, ack);
        if !held && frame.has(flag::STANDBY) {
            self.inbound[key].standby = offer;
            self.stand_by(key);
        }
        Ok(key)
    }

    /// Lands the payload of a frame whose length has been checked.
    pub(crate) fn land_frame(&mut self, key: InKey, frame: Arrived<'_>) {
        if frame.missing > 0 {
            self.links[frame.link].arrivals.receiving = Some(key);
        }
        if !frame.body.is_empty() {
            self.land(key, frame.body);
        }
    }

    fn receiving(&self, link: LinkId) -> Option<InKey> {
        let key = self.links.get(link)?.arrivals.receiving?;
        (self.inbound.get(key)?.flow == Flow::Frames).then_some(key)
    }

    pub(crate) fn land_more(&mut self, link: LinkId, bytes: View<'_>) {
        self.receiving(link).into_iter().for_each(|key| self.land(key, bytes));
    }

    pub(crate) fn place_for_more(&self, link: LinkId) -> Option<SpanMut> {
        let inbound = self.inbound.get(self.receiving(link)?)?;
        let place = inbound.landing.place().take(inbound.wanted - inbound.landed);
        (!place.is_empty()).then_some(place)
    }

    pub(crate) fn count_placed(&mut self, link: LinkId, count: usize) {
        if let Some(key) = self.receiving(link) {
            self.inbound[key].landing.advance(count);
            self.count_landed(key, count);
        }
    }

    pub(crate) fn on_data(&mut self, frame: Arrived<'_>) -> Result<(), Violation> {
        if let Some(&Named::Transfer(key)) =
            self.links[frame.link].arrivals.named.get(&frame.header.word)
            && let inbound = &self.inbound[key]
            && inbound.flow == Flow::Frames
            && frame.rest() <= inbound.wanted - inbound.landed
        {
            self.land_frame(key, frame);
            self.stand_by_again(frame.link);
            return Ok(());
        }
        Err(Violation("it sent data that nothing waits for"))
    }

    pub(crate) fn on_second_thoughts(&mut self, frame: Arrived<'_>) -> Result<(), Violation> {
        let (status, name) = (self.status_in(&frame)?, frame.header.word);
        let link = &self.links[frame.link];
        let (endpoint, peer) = (link.endpoint, link.peer);
        match (frame.header.kind, link.arrivals.named.get(&name).copied()) {
            (_, None) => {}
            (kind::WITHDRAW, _) if status == Status::Ok => {
                return Err(Violation("it withdrew a transfer without a reason"));
            }
            (kind::WITHDRAW, Some(Named::Waiting(place))) => {
                self.withdraw_waiting(frame.link, name, place, status);
            }
            (kind::WITHDRAW, _) => self.defer(Deferred::Withdrawn { peer, name, status }),
            (_, Some(Named::Waiting(place @ Place::Queue(..))))
                if self.waiting_at(endpoint, place).is_some_and(|it| !it.1.is_whole()) =>
            {
                self.untie(peer, name, Ack::OnArrival, Status::Cancelled);
                self.lose(endpoint, place, Error::cancelled(), false);
            }
            _ => {}
        }
        Ok(())
    }

    /// The rest of a transfer will not come. It may have changed since its sender said so.
    pub(crate) fn withdrawn(&mut self, wire: &mut impl Wire, peer: Peer, name: u64, why: Status) {
        let (Some(id), Err(error)) = (self.link_of(peer), why.outcome()) else { return };
        match self.links[id].arrivals.named.get(&name).copied() {
            Some(Named::Transfer(key)) => {
                self.stop_pull(wire, key);
                self.fail_inbound(key, error, false);
            }
            Some(Named::Waiting(place)) => self.withdraw_waiting(id, name, place, why),
            None => {}
        }
    }

    fn withdraw_waiting(&mut self, id: LinkId, name: u64, place: Place, why: Status) {
        let endpoint = self.links[id].endpoint;
        self.links[id].arrivals.forget_name(name);
        match (self.payload_mut(endpoint, place), why.outcome()) {
            (Some(Payload { body: Body::AtSender(_), .. }), Err(error)) => {
                self.lose(endpoint, place, error, false);
            }
            // A whole message is as good as any other, whatever its sender now thinks.
            (Some(payload), _) => payload.ack = None,
            (None, _) => {}
        }
    }
}
