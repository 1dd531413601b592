//! The sender's side: the request to send.

use smallvec::SmallVec;
use tagwire_transport::Header;
use zerocopy::IntoBytes;

use crate::Wire;
use crate::credit::Credit;
use crate::engine::Sender;
use crate::link::Step;
use crate::link::inject::MAX_LATE_INJECT;
use crate::slab::{Handle, OutKey};
use crate::wire::{MAX_EAGER, Transfer, flag};

impl<W: Wire> Sender<'_, W> {
    /// Starts a transfer. It is a rendezvous with an offer if the wire prefers that, else eager if it
    /// may be, else a rendezvous in frames. Frames may have a standby offer beside them.
    pub(crate) fn announce(
        &mut self,
        key: OutKey,
        header: Header,
        transfer: Transfer,
        eager_cost: Credit,
        may_be_eager: bool,
    ) -> Step {
        self.announce_with(key, (header, transfer, &[]), eager_cost, may_be_eager, true)
    }

    /// [`Sender::announce`], with `more` bytes behind the transfer.
    pub(crate) fn announce_with(
        &mut self,
        key: OutKey,
        (mut header, transfer, more): (Header, Transfer, &[u8]),
        eager_cost: Credit,
        may_be_eager: bool,
        may_be_offered: bool,
    ) -> Step {
        let (op, max_body) = (&self.engine.outbound[key], self.engine.links[self.id].max_body());
        let transfer = Transfer { id: key.bits(), len: op.len(), ..transfer };
        let long = op.source().contiguous().filter(|span| may_be_offered && span.len() > max_body);
        let offer = long.and_then(|span| self.wire.offer(self.id, span));
        let is_eager = may_be_eager && offer.is_none();
        // A write of eager size leaves at once, so that later operations seldom overtake it.
        let longest_at_once = if op.is_write() { MAX_EAGER } else { MAX_LATE_INJECT };
        let in_frames = long.filter(|span| offer.is_none() && span.len() > longest_at_once);
        let standby = in_frames.and_then(|span| self.wire.offer_standby(self.id, span));
        let whole = is_eager && op.fits(size_of::<Transfer>() + more.len(), max_body);
        header.flags |= if is_eager { 0 } else { flag::RENDEZVOUS };
        header.flags |= if offer.is_some() { flag::OFFERED } else { 0 };
        header.flags |= if standby.is_some() { flag::STANDBY } else { 0 };

        let mut prefix = SmallVec::<[u8; 128]>::from_slice(transfer.as_bytes());
        prefix.extend_from_slice(more);
        offer.or(standby).iter().for_each(|offer| prefix.extend_from_slice(offer.as_bytes()));
        if !self.emit(key, header, &prefix, if whole { transfer.len } else { 0 }) {
            if let Some(offer) = offer.or(standby) {
                self.wire.revoke(self.id, offer);
            }
            return Step::Full;
        }
        let awaits_answer = header.flags & (flag::ACK_ARRIVAL | flag::ACK_MATCH) != 0;
        let cost = if is_eager { eager_cost } else { eager_cost.without_bytes() };
        self.begin(key, cost, awaits_answer);
        self.engine.outbound[key].announced((!is_eager).then_some(offer), standby);
        if whole {
            self.engine.all_sent(self.id, key);
        }
        Step::Moved
    }
}
