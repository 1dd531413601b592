//! Transfers towards this side whose data is on the move: long messages, writes and replies.

use tagwire_transport::{LinkId, Offer, PullId, View};

use super::arrivals::Named;
use crate::engine::Deferred;
use crate::matching::Receiver;
use crate::memory::{Block, Store};
use crate::message::{Ack, Body, Message, Payload, Place, Waiting};
use crate::rma::Served;
use crate::slab::{self, Handle, InKey, OutKey};
use crate::wire::{Arrived, Status, header, kind};
use crate::{EndpointId, Engine, Error, Peer, Scatter, Wire};

/// Where the data is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Flow {
    /// At the sender, until this side asks.
    AtSender(Option<Offer>),
    /// The next pump starts to pull it.
    PullDue(Offer),
    Pulling,
    Frames,
}

#[derive(Debug)]
pub(crate) enum Purpose {
    Unmatched(Place),
    Matched(Message, Receiver),
    /// Without [`Served`], it is a piece of a list that has more.
    Write(Option<Served>),
    Reply(OutKey),
    /// Nobody wants the data. The sender gets this status.
    Dropped(Status),
}

/// It takes up its envelopes for as long as it exists.
#[derive(Debug)]
pub(crate) struct Inbound {
    pub(super) endpoint: EndpointId,
    pub(super) peer: Peer,
    /// `None` once the sender has nothing more to do with it.
    pub(super) link: Option<LinkId>,
    /// The sender's name for it.
    pub(super) name: Option<u64>,
    pub(super) len: usize,
    /// The bytes that will come, and those that have.
    pub(super) wanted: usize,
    pub(super) landed: usize,
    pub(super) flow: Flow,
    /// What lets this side read its frames' data itself, unless the wire has said that it does not.
    pub(super) standby: Option<Offer>,
    pub(super) ack: Ack,
    pub(super) landing: Scatter,
    /// Takes the data in place of a receive's memory.
    pub(super) store: Option<Store>,
    /// A receive has given it up, and the next may too. So it stays in its store until it is whole.
    pub(super) was_given_up: bool,
    pub(super) is_early_fetch: bool,
    /// One, unless it is a piece of a list.
    pub(super) envelopes: usize,
    pub(super) purpose: Purpose,
}

impl Inbound {
    /// Moves what has landed to `store`, which takes the rest too. Returns the one it replaces.
    pub(crate) fn land_in(&mut self, mut store: Store) -> Option<Store> {
        self.landing = store.take_over(&self.landing, self.landed);
        self.store.replace(store)
    }

    /// It lands the message that waits at `place`.
    pub(crate) fn lands_for(&mut self, place: Place) {
        self.purpose = Purpose::Unmatched(place);
    }

    pub(crate) fn is_write(&self) -> bool {
        matches!(self.purpose, Purpose::Write(_))
    }

    fn capacity(&self) -> usize {
        match &self.store {
            Some(store) if store.is_lost() => 0,
            Some(store) => store.len(),
            None => self.landing.capacity(),
        }
    }
}

impl Engine {
    /// Makes the state for a transfer, with nowhere to land yet. The caller sees to its envelope.
    pub(super) fn new_inbound(
        &mut self,
        id: LinkId,
        name: Option<u64>,
        len: usize,
        flow: Flow,
        ack: Ack,
    ) -> InKey {
        let link = &mut self.links[id];
        let key = self.inbound.insert(Inbound {
            endpoint: link.endpoint,
            peer: link.peer,
            link: Some(id),
            name,
            len,
            wanted: len,
            landed: 0,
            flow,
            standby: if let Flow::AtSender(offer) = flow { offer } else { None },
            ack,
            landing: Scatter::default(),
            store: None,
            was_given_up: false,
            is_early_fetch: false,
            envelopes: 1,
            purpose: Purpose::Dropped(Status::Ok),
        });
        match name {
            Some(name) => drop(link.arrivals.named.insert(name, Named::Transfer(key))),
            None => link.arrivals.unnamed = Some(key),
        }
        key
    }

    /// Makes a transfer of a message that has waited at its sender.
    pub(crate) fn resume(
        &mut self,
        message: &Message,
        name: u64,
        ack: Option<Ack>,
        offer: Option<Offer>,
    ) -> InKey {
        let id = self.link_of(message.peer).expect("it is lost when its link ends");
        let ack = ack.unwrap_or(Ack::Never);
        self.new_inbound(id, Some(name), message.len, Flow::AtSender(offer), ack)
    }

    /// The transfer's message as one that waits. While its data is at the sender, that takes the
    /// place of the transfer, which is far larger.
    pub(crate) fn suspend(&mut self, key: InKey, message: Message) -> Waiting {
        let Inbound { flow: Flow::AtSender(offer), name: Some(name), ack, .. } = self.inbound[key]
        else {
            return Waiting { message, payload: Body::Landing(key).into() };
        };
        self.end_early_fetch(key);
        if let Some(Inbound { store: Some(store), .. }) = self.inbound.remove(key) {
            self.endpoints[message.endpoint].budget.release(store);
        }
        Waiting { message, payload: Payload { name, ack: Some(ack), body: Body::AtSender(offer) } }
    }

    /// Makes a new transfer take up this many envelopes in all.
    pub(crate) fn hold_for(&mut self, key: InKey, envelopes: usize) {
        let inbound = &mut self.inbound[key];
        let (peer, held) = (inbound.peer, std::mem::replace(&mut inbound.envelopes, envelopes));
        (held..envelopes).for_each(|_| self.hold(peer));
    }

    /// Lands the transfer that `frame` has opened in `memory`.
    pub(crate) fn land_for(
        &mut self,
        key: InKey,
        purpose: Purpose,
        memory: Scatter,
        frame: Arrived<'_>,
    ) {
        let inbound = &mut self.inbound[key];
        (inbound.landing, inbound.purpose) = (memory, purpose);
        self.proceed(key);
        self.land_frame(key, frame);
    }

    /// The landing is settled: asks for the data if it waits at the sender, or finishes if it has
    /// all come.
    pub(crate) fn proceed(&mut self, key: InKey) {
        let inbound = &mut self.inbound[key];
        match inbound.flow {
            Flow::AtSender(offer) => {
                inbound.wanted = inbound.len.min(inbound.capacity());
                if inbound.wanted == 0 {
                    inbound.ack = inbound.ack.max(Ack::OnArrival);
                    self.complete_inbound(key);
                } else if let Some(offer) = offer
                    && inbound.landing.front().len() >= inbound.wanted
                {
                    inbound.flow = Flow::PullDue(offer);
                    self.defer(Deferred::Pull(key));
                } else {
                    self.fetch(key);
                }
            }
            Flow::Frames if inbound.landed == inbound.wanted => self.complete_inbound(key),
            _ => {}
        }
    }

    pub(crate) fn fetch(&mut self, key: InKey) {
        let inbound = &mut self.inbound[key];
        inbound.flow = Flow::Frames;
        if let (Some(id), Some(name)) = (inbound.link, inbound.name) {
            self.links.tell(id, header(kind::FETCH, name), &inbound.wanted.to_le_bytes());
        }
        self.stand_by(key);
    }

    pub(crate) fn start_pull(&mut self, wire: &mut impl Wire, key: InKey) {
        let Some(inbound) = self.inbound.get_mut(key) else { return };
        let (Flow::PullDue(offer), Some(id)) = (inbound.flow, inbound.link) else { return };
        if wire.pull(id, PullId(key.bits()), offer, inbound.landing.front().take(inbound.wanted)) {
            (inbound.flow, inbound.standby) = (Flow::Pulling, None);
        } else {
            self.fetch(key);
        }
    }

    pub(crate) fn on_pulled(&mut self, pull: PullId, complete: bool) {
        let Some(key) = slab::parse(pull.0) else { return };
        let Some(inbound) = self.inbound.get_mut(key).filter(|it| it.flow == Flow::Pulling) else {
            return;
        };
        if complete {
            (inbound.landed, inbound.ack) = (inbound.wanted, inbound.ack.max(Ack::OnArrival));
            self.complete_inbound(key);
        } else {
            self.fetch(key);
        }
    }

    /// Makes sure that nothing but the engine writes to the landing. If a pull was under way, the
    /// data is back to waiting at the sender.
    pub(crate) fn stop_pull(&mut self, wire: &mut impl Wire, key: InKey) {
        let Some(inbound) = self.inbound.get_mut(key) else { return };
        match (&inbound.flow, inbound.link) {
            (Flow::Pulling, Some(id)) => wire.abandon(id, PullId(key.bits())),
            (Flow::PullDue(_), _) => {}
            _ => return,
        }
        inbound.flow = Flow::AtSender(None);
    }

    /// Takes the next bytes of a transfer that comes in frames.
    pub(crate) fn land(&mut self, key: InKey, bytes: View<'_>) {
        if let Some(inbound) = self.inbound.get_mut(key) {
            inbound.landing.write(bytes);
            if let Some(store) = &mut inbound.store {
                store.spill(inbound.landed, bytes);
            }
            self.count_landed(key, bytes.len());
        }
    }

    pub(crate) fn count_landed(&mut self, key: InKey, count: usize) {
        let inbound = &mut self.inbound[key];
        inbound.landed += count;
        if inbound.landed >= inbound.wanted {
            self.complete_inbound(key);
        }
    }

    /// A receive has matched the transfer's message.
    pub(crate) fn land_in_receive(&mut self, key: InKey, message: Message, mut receiver: Receiver) {
        self.end_early_fetch(key);
        let inbound = &mut self.inbound[key];
        let budget = &mut self.endpoints[inbound.endpoint].budget;
        let stays_in_store = inbound.store.as_ref().is_some_and(|store| {
            let is_pulled_into = matches!(inbound.flow, Flow::Pulling | Flow::PullDue(_));
            let is_cut_off = store.len() < inbound.wanted;
            is_pulled_into || is_cut_off || inbound.was_given_up || receiver.makes_buffer()
        });
        if stays_in_store {
            // The receive gets all of it at the end.
        } else if receiver.makes_buffer() {
            let len = receiver.capacity();
            inbound.land_in(Store::new(Block::new(len), len));
        } else if inbound.store.as_ref().is_none_or(Store::is_block) {
            let mut landing = receiver.take_memory();
            inbound.landing.written(inbound.landed).for_each(|part| landing.write(part));
            inbound.landing = landing;
            inbound.store.take().into_iter().for_each(|store| budget.release(store));
        }
        self.note_landing(&receiver, key);
        self.inbound[key].purpose = Purpose::Matched(message, receiver);
        self.proceed(key);
    }

    /// Lets the rest of a transfer go nowhere. Afterwards nothing touches its landing.
    pub(crate) fn discard_inbound(&mut self, wire: &mut impl Wire, key: InKey, status: Status) {
        self.stop_pull(wire, key);
        if let Some(inbound) = self.inbound.get_mut(key) {
            (inbound.landing, inbound.purpose) = (Scatter::default(), Purpose::Dropped(status));
            if let Some(store) = inbound.store.take() {
                self.endpoints[inbound.endpoint].budget.release(store);
            }
            self.proceed(key);
        }
    }

    fn complete_inbound(&mut self, key: InKey) {
        self.end_early_fetch(key);
        let Some(inbound) = self.inbound.remove(key) else { return };
        let Inbound { endpoint, peer, name, ack, store, .. } = inbound;
        let status = match (inbound.purpose, store) {
            (Purpose::Unmatched(place), Some(store)) => {
                return self.store_whole(endpoint, place, store, name.map(|name| (name, ack)));
            }
            (Purpose::Matched(message, receiver), Some(store)) => {
                self.empty_store(receiver, &message, store)
            }
            (Purpose::Matched(message, receiver), None) => {
                self.finish_receive(receiver, &message, Ok(inbound.landed));
                Status::Ok
            }
            (Purpose::Write(served), _) => {
                self.finish_access((endpoint, peer), served, true);
                Status::Ok
            }
            (Purpose::Reply(op), _) => {
                self.finish_outbound(op, Ok(()));
                Status::Ok
            }
            (Purpose::Dropped(status), _) => status,
            (Purpose::Unmatched(_), None) => Status::Ok,
        };
        if let Some(name) = name {
            self.untie(peer, name, ack, status);
        }
        (0..inbound.envelopes).for_each(|_| self.release(peer));
    }

    /// An unmatched message has landed, and needs its transfer no more.
    fn store_whole(
        &mut self,
        endpoint: EndpointId,
        place: Place,
        mut store: Store,
        tie: Option<(u64, Ack)>,
    ) {
        let Some((message, _)) = self.waiting_at(endpoint, place) else { return };
        let status = if store.is_lost() { Status::NoMemory } else { Status::Ok };
        self.endpoints[endpoint].budget.charge_for(&mut store);
        let mut whole = Payload::from(Body::Stored(store));
        match tie {
            Some((name, Ack::OnMatch)) => (whole.name, whole.ack) = (name, Some(Ack::OnMatch)),
            Some((name, ack)) => self.untie(message.peer, name, ack, status),
            None => {}
        }
        if let Some(payload) = self.payload_mut(endpoint, place) {
            *payload = whole;
        }
        self.note_place(&message, place);
        self.revisit_later(&message);
    }

    /// Ends a transfer whose data will not come. No pull may be under way. `keeps_place` is for an
    /// unmatched message, as in [`Engine::lose`].
    pub(crate) fn fail_inbound(&mut self, key: InKey, error: Error, keeps_place: bool) {
        self.end_early_fetch(key);
        let Some(inbound) = self.inbound.remove(key) else { return };
        let Inbound { endpoint, peer, .. } = inbound;
        if let (Some(id), Some(name)) = (inbound.link, inbound.name) {
            self.links[id].arrivals.forget_name(name);
        }
        inbound.store.into_iter().for_each(|it| self.endpoints[endpoint].budget.release(it));
        match inbound.purpose {
            Purpose::Unmatched(place) => return self.lose(endpoint, place, error, keeps_place),
            Purpose::Matched(message, receiver) => {
                self.finish_receive(receiver, &message, Err(error))
            }
            Purpose::Write(served) => self.finish_access((endpoint, peer), served, false),
            Purpose::Reply(op) => self.finish_outbound(op, Err(error)),
            Purpose::Dropped(_) => {}
        }
        (0..inbound.envelopes).for_each(|_| self.release(peer));
    }
}
