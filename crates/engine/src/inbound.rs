//! Transfers towards this side that take more than one step: long messages, writes and replies.

use tagwire_tag_match::UnexpectedKey;
use tagwire_transport::{LinkId, Offer, PullId, View};

use crate::block::Block;
use crate::budget::charge;
use crate::engine::Chore;
use crate::frames::{Status, header, kind, status_header};
use crate::receive::{Message, Receiver};
use crate::slab::{self, Handle, InKey, OutKey};
use crate::{Channel, Counted, EndpointId, Engine, Error, Peer, RegionId, Scatter, Wire};

/// Where the data is.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Flow {
    /// At the sender, until this side asks.
    Held(Option<Offer>),
    /// The next pump starts to pull it.
    PullDue(Offer),
    Pulling,
    Frames,
    Complete,
    /// Lost, after the message was claimed.
    Failed(Error),
}

/// When the sender needs a `DONE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Ack {
    Never,
    OnArrival,
    OnMatch,
}

#[derive(Debug)]
pub(crate) enum Purpose {
    Unmatched(Channel, UnexpectedKey),
    Claimed,
    Matched(Message, Receiver),
    Write {
        region: RegionId,
        offset: usize,
        data: Option<u64>,
    },
    Reply(OutKey),
    /// Nobody wants the data. The sender gets this status.
    Dropped(Status),
}

/// It takes up an envelope for as long as it exists.
#[derive(Debug)]
pub(crate) struct Inbound {
    pub(crate) endpoint: EndpointId,
    pub(crate) peer: Peer,
    /// `None` once the sender has nothing more to do with it.
    pub(crate) link: Option<LinkId>,
    /// The sender's name for it.
    pub(crate) name: Option<u64>,
    pub(crate) len: usize,
    /// The bytes that will come, and those that have.
    pub(crate) wanted: usize,
    pub(crate) landed: usize,
    pub(crate) flow: Flow,
    pub(crate) ack: Ack,
    pub(crate) landing: Scatter,
    /// The memory behind `landing`, if the data began to come before a receive matched it.
    pub(crate) block: Option<Block>,
    pub(crate) purpose: Purpose,
}

impl Inbound {
    pub(crate) fn land_in(&mut self, block: Block) {
        let mut landing = Scatter::from(block.span().take(self.wanted));
        self.landing.copy_to(self.landed, &mut landing);
        (self.landing, self.block) = (landing, Some(block));
    }
}

impl Engine {
    /// The landing is settled: asks for the data if it waits at the sender, or finishes if it has
    /// all come.
    pub(crate) fn proceed(&mut self, key: InKey) {
        let inbound = &mut self.inbound[key];
        match inbound.flow {
            Flow::Held(offer) => {
                inbound.wanted = inbound.len.min(inbound.landing.capacity());
                if inbound.wanted == 0 {
                    inbound.ack = inbound.ack.max(Ack::OnArrival);
                    self.complete_inbound(key);
                } else if let Some(offer) = offer
                    && inbound.landing.front().len() >= inbound.wanted
                {
                    inbound.flow = Flow::PullDue(offer);
                    self.chores.push_back(Chore::Pull(key));
                } else {
                    self.fetch(key);
                }
            }
            Flow::Frames | Flow::Complete if inbound.landed == inbound.wanted => {
                self.complete_inbound(key);
            }
            _ => {}
        }
    }

    pub(crate) fn fetch(&mut self, key: InKey) {
        let inbound = &mut self.inbound[key];
        inbound.flow = Flow::Frames;
        if let (Some(id), Some(name)) = (inbound.link, inbound.name) {
            self.links.tell(id, header(kind::FETCH, name), &inbound.wanted.to_le_bytes());
        }
    }

    pub(crate) fn start_pull(&mut self, wire: &mut impl Wire, key: InKey) {
        let Some(inbound) = self.inbound.get_mut(key) else { return };
        let (&Flow::PullDue(offer), Some(id)) = (&inbound.flow, inbound.link) else { return };
        if wire.pull(id, PullId(key.bits()), offer, inbound.landing.front().take(inbound.wanted)) {
            inbound.flow = Flow::Pulling;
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
        inbound.flow = Flow::Held(None);
    }

    /// Takes the next bytes of a transfer that comes in frames.
    pub(crate) fn land(&mut self, key: InKey, bytes: View<'_>) {
        if let Some(inbound) = self.inbound.get_mut(key) {
            inbound.landing.write(bytes);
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
    pub(crate) fn attach(&mut self, key: InKey, message: Message, mut receiver: Receiver) {
        let inbound = &mut self.inbound[key];
        match &inbound.flow {
            Flow::Failed(error) => {
                // A discard misses nothing.
                let is_discard = matches!(receiver.origin, crate::receive::Origin::Discard);
                let arrived = if is_discard { Ok(0) } else { Err(error.clone()) };
                self.drop_inbound(key);
                return self.finish_receive(receiver, &message, arrived);
            }
            // The block has all the data, or is being pulled into: it is copied at the end.
            Flow::Complete | Flow::Pulling | Flow::PullDue(_) => {}
            Flow::Held(_) | Flow::Frames => {
                let mut landing = std::mem::take(&mut receiver.into);
                inbound.landing.copy_to(inbound.landed, &mut landing);
                inbound.landing = landing;
                if let Some(block) = inbound.block.take() {
                    self.endpoints[inbound.endpoint].budget.release_block(block);
                }
            }
        }
        inbound.purpose = Purpose::Matched(message, receiver);
        self.proceed(key);
    }

    /// Lets the rest of a transfer go nowhere. Afterwards nothing touches its landing.
    pub(crate) fn discard_inbound(&mut self, wire: &mut impl Wire, key: InKey, status: Status) {
        self.stop_pull(wire, key);
        if let Some(inbound) = self.inbound.get_mut(key) {
            (inbound.landing, inbound.purpose) = (Scatter::default(), Purpose::Dropped(status));
            self.proceed(key);
        }
    }

    fn complete_inbound(&mut self, key: InKey) {
        let inbound = &mut self.inbound[key];
        inbound.flow = Flow::Complete;
        let status = match &mut inbound.purpose {
            Purpose::Unmatched(..) | Purpose::Claimed if inbound.ack == Ack::OnMatch => return,
            Purpose::Unmatched(..) | Purpose::Claimed => return self.answer(key, Status::Ok),
            Purpose::Matched(_, receiver) if inbound.block.is_some() => {
                inbound.landing.copy_to(inbound.landed, &mut receiver.into);
                Status::Ok
            }
            Purpose::Dropped(status) => *status,
            _ => Status::Ok,
        };
        self.answer(key, status);
        let Some(inbound) = self.drop_inbound(key) else { return };
        match inbound.purpose {
            Purpose::Matched(message, receiver) => {
                self.finish_receive(receiver, &message, Ok(inbound.landed));
            }
            Purpose::Write { region, offset, data } => {
                self.count_access(inbound.endpoint, Counted::RemoteWrite, Some(region));
                if data.is_some() {
                    self.report_write(inbound.endpoint, inbound.peer, offset, inbound.len, data);
                }
            }
            Purpose::Reply(op) => self.finish_outbound(op, Ok(())),
            _ => {}
        }
    }

    /// Tells the sender the outcome, if it waits for that, and has no more to do with it.
    pub(crate) fn answer(&mut self, key: InKey, status: Status) {
        let inbound = &self.inbound[key];
        if let (Some(id), Some(name), true) =
            (inbound.link, inbound.name, inbound.ack != Ack::Never)
        {
            self.links.tell(id, status_header(kind::DONE, name, status), &[]);
        }
        self.disown(key);
    }

    pub(crate) fn disown(&mut self, key: InKey) {
        let inbound = &mut self.inbound[key];
        if let (Some(id), Some(name)) = (inbound.link.take(), inbound.name.take()) {
            self.named.remove(&(id, name));
        }
    }

    /// Ends a transfer whose data will not come. No pull may be under way.
    pub(crate) fn fail_inbound(&mut self, key: InKey, error: Error) {
        let Some(inbound) = self.inbound.get_mut(key) else { return };
        if let Purpose::Claimed = inbound.purpose {
            inbound.flow = Flow::Failed(error);
            return self.disown(key);
        }
        let Some(inbound) = self.drop_inbound(key) else { return };
        match inbound.purpose {
            Purpose::Unmatched(channel, shelved) => {
                self.channel(inbound.endpoint, channel).unexpected.remove(shelved);
            }
            Purpose::Matched(message, receiver) => {
                self.finish_receive(receiver, &message, Err(error))
            }
            Purpose::Write { .. } => self.count(inbound.endpoint, Counted::RemoteWrite, false),
            Purpose::Reply(op) => self.finish_outbound(op, Err(error)),
            Purpose::Claimed | Purpose::Dropped(_) => {}
        }
    }

    fn drop_inbound(&mut self, key: InKey) -> Option<Inbound> {
        self.disown(key);
        let mut inbound = self.inbound.remove(key)?;
        if let Some(block) = inbound.block.take() {
            self.endpoints[inbound.endpoint].budget.release_block(block);
        }
        self.release(inbound.peer);
        Some(inbound)
    }

    /// Notes an unmatched message whose sender would rather not wait for a receive.
    pub(crate) fn fetch_later(&mut self, endpoint: EndpointId, key: InKey) {
        let at = &mut self.endpoints[endpoint];
        if at.fetchable.len() > 2 * at.budget.held.envelopes {
            at.fetchable.retain(|&key| self.inbound.get(key).is_some());
        }
        at.fetchable.push_back(key);
    }

    /// Programs often send head to head before either side receives. That works while there is room.
    pub(crate) fn fetch_unmatched(&mut self, endpoint: EndpointId) {
        while let at = &mut self.endpoints[endpoint]
            && let Some(&key) = at.fetchable.front()
        {
            let Some(inbound) =
                self.inbound.get_mut(key).filter(|it| matches!(it.flow, Flow::Held(_)))
            else {
                at.fetchable.pop_front();
                continue;
            };
            let has_room = charge(inbound.len) <= at.budget.free_bytes();
            let Some(block) = has_room.then(|| at.budget.hold_block(inbound.len)).flatten() else {
                return;
            };
            inbound.land_in(block);
            self.proceed(key);
        }
    }
}
