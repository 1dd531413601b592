//! Reading a transfer that comes in frames from its sender's memory, while that sender computes.

use tagwire_transport::LinkId;
use tagwire_transport::internal::Takeover;

use super::transfer::Inbound;
use crate::message::Ack;
use crate::slab::InKey;
use crate::{Engine, Wire};

/// A shorter piece of a landing is not worth a read of its own, so reads go through a block.
const MIN_DIRECT: usize = 16 << 10;
const BOUNCE: usize = 128 << 10;

impl Engine {
    /// The transfer's frames are due. If it has a standby offer, the pump watches over it.
    pub(super) fn stand_by(&mut self, key: InKey) {
        let Inbound { standby: Some(_), link: Some(id), .. } = self.inbound[key] else { return };
        let is_live = |key| self.inbound.get(key).is_some_and(|it| it.standby.is_some());
        self.links[id].arrivals.standing_by.add(key, is_live);
        self.links.list(id);
    }

    /// Frames have come, so a takeover that waited for them may go on.
    #[inline]
    pub(super) fn stand_by_again(&mut self, id: LinkId) {
        if !self.links[id].arrivals.standing_by.is_empty() {
            self.links.list(id);
        }
    }

    /// Reads some of the link's oldest such transfer, if its sender is silent and `may_read`.
    /// Returns whether the caller must not sleep.
    #[inline]
    pub(crate) fn take_over(&mut self, wire: &mut impl Wire, id: LinkId, may_read: bool) -> bool {
        if self.links.get(id).is_none_or(|it| it.arrivals.standing_by.is_empty() || it.is_over()) {
            return false;
        }
        let goes_on = !may_read || self.take_over_oldest(wire, id);
        if goes_on {
            self.links.list(id);
        }
        goes_on
    }

    fn take_over_oldest(&mut self, wire: &mut impl Wire, id: LinkId) -> bool {
        let is_live = |key| self.inbound.get(key).is_some_and(|it| it.standby.is_some());
        let Some(key) = self.links[id].arrivals.standing_by.first(is_live) else { return false };
        let inbound = &mut self.inbound[key];
        let (Some(offer), at) = (inbound.standby, inbound.landed) else { return false };
        let (left, front) = (inbound.wanted - at, inbound.landing.front());
        let budget = &mut self.endpoints[inbound.endpoint].budget;
        let is_direct = front.len() >= left.min(MIN_DIRECT);
        let bounce = if is_direct { None } else { budget.borrow_block(BOUNCE) };
        let into = bounce.as_ref().map_or(front, |block| block.span()).take(left);
        let outcome =
            if into.is_empty() { Takeover::Never } else { wire.take_over(id, offer, at, into) };
        let endpoint = inbound.endpoint;
        match outcome {
            Takeover::Took(count) => {
                if count == left {
                    // Its sender may find the link closed before it looks at the offer again.
                    inbound.ack = inbound.ack.max(Ack::OnArrival);
                }
                if bounce.is_some() {
                    self.land(key, into.view().take(count));
                } else {
                    inbound.landing.advance(count);
                    self.count_landed(key, count);
                }
            }
            Takeover::Never => inbound.standby = None,
            Takeover::NotYet | Takeover::FrameComes => {}
        }
        bounce.into_iter().for_each(|block| self.endpoints[endpoint].budget.return_block(block));
        outcome != Takeover::FrameComes
    }
}
