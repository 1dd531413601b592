//! Flow control: credit starts small and follows use.

use tagwire_transport::{Header, LinkId};

use super::budget::{Budget, Credit, FLOOR};
use super::recall::{Holding, Recall};
use crate::engine::{Deferred, Link};
use crate::wire::{Features, MAX_EAGER, Violation, flag, header, kind};
use crate::{EndpointId, Engine, Error, Peer};

pub(crate) const FIRST_WINDOW: Credit = Credit { envelopes: 32, bytes: 8 << 10 };
pub(super) const MAX_WINDOW: Credit = Credit { envelopes: 8192, bytes: 8 << 20 };

/// What this side has promised to take from the peer.
#[derive(Debug, Default)]
pub(crate) struct Window {
    /// Neither lapsed nor spent, as far as this side has seen.
    pub(super) granted: Credit,
    /// What the next grant fills `granted` up to.
    pub(super) size: Credit,
    /// The next grant is due when `granted` falls below this.
    pub(super) low: Credit,
    pub(super) due: bool,
    /// The peer has no envelopes and has asked for some.
    wanted: bool,
    /// It is on the endpoint's lists of those names.
    starved: bool,
    needy: bool,
    pub(super) recall: Recall,
    /// Its round trip is long.
    pub(super) is_far: bool,
    /// It has made little use of the bytes that it was advanced when new.
    pub(super) has_advance: bool,
}

impl Window {
    /// A failing link has been granted nothing, and lapsed credit does not count.
    #[inline(always)]
    pub(crate) fn covers(&self, cost: Credit) -> bool {
        self.granted.covers(cost)
    }

    #[inline]
    pub(crate) fn envelopes(&self) -> usize {
        self.granted.envelopes
    }

    /// Takes a cost that it covers. Returns whether it now needs [`Engine::widen`].
    #[inline(always)]
    pub(crate) fn take(&mut self, cost: Credit, budget: &mut Budget) -> bool {
        self.granted -= cost;
        budget.granted -= cost;
        !self.granted.covers(self.low)
    }

    /// Makes its lapsed credit count again, and returns that.
    pub(super) fn restore_lapsed(&mut self, budget: &mut Budget) -> Credit {
        let lapsed = std::mem::take(&mut self.recall.lapsed);
        self.granted += lapsed;
        budget.granted += lapsed;
        budget.lapsed -= lapsed;
        lapsed
    }

    pub(crate) fn is_due(&self) -> bool {
        self.due
    }
}

impl Engine {
    /// Takes the cost of a request that has arrived out of what its sender was granted.
    #[inline]
    pub(crate) fn spend(&mut self, id: LinkId, cost: Credit) -> Result<(), Violation> {
        if !self.links[id].window.covers(cost) {
            self.revive(id);
        }
        if !self.links[id].window.covers(cost) {
            return Err(Violation("it sent more than its credit allows"));
        }
        self.spend_covered(id, cost);
        Ok(())
    }

    /// [`Engine::spend`], for a cost that the window covers.
    #[inline(always)]
    pub(crate) fn spend_covered(&mut self, id: LinkId, cost: Credit) {
        let Link { endpoint, ref mut window, .. } = self.links[id];
        if window.take(cost, &mut self.endpoints[endpoint].budget) {
            self.widen(id, 0);
        }
        self.feed_later(endpoint);
    }

    /// Counts an envelope that stays here for a while.
    #[inline]
    pub(crate) fn hold(&mut self, peer: Peer) {
        self.hold_many(peer, 1);
    }

    #[inline(always)]
    pub(crate) fn hold_many(&mut self, peer: Peer, count: usize) {
        if let Some(endpoint) = self.peers.add_held(peer, count as i32) {
            self.endpoints[endpoint].budget.held += Credit::envelopes(count);
        }
    }

    /// Undoes [`Engine::hold`].
    #[inline(always)]
    pub(crate) fn release(&mut self, peer: Peer) {
        let Some(endpoint) = self.peers.add_held(peer, -1) else { return };
        let budget = &mut self.endpoints[endpoint].budget;
        budget.held -= Credit::ENVELOPE;
        if budget.wanting > 0 {
            self.offer_released(endpoint, peer);
        }
    }

    /// An envelope of `peer` has come free while links wait for some.
    #[cold]
    fn offer_released(&mut self, endpoint: EndpointId, peer: Peer) {
        self.endpoints[endpoint].matching.note_progress();
        let is_starved =
            |&id: &LinkId| self.links[id].window.starved && self.links[id].window.wanted;
        if let Some(id) = self.link_of(peer).filter(is_starved) {
            self.starve(id);
        }
        self.feed_later(endpoint);
    }

    /// Raises an endpoint's envelope limit, if it is lower.
    #[doc(hidden)]
    pub fn raise_envelopes(&mut self, endpoint: EndpointId, least: usize) -> Result<(), Error> {
        let limit = &mut self.endpoint_mut(endpoint)?.budget.limits.envelopes;
        *limit = least.min(u32::MAX as usize / 2).max(*limit);
        self.feed_later(endpoint);
        Ok(())
    }

    /// The peer has sent `len` bytes by rendezvous. Gives it credit to send the next such eagerly.
    pub(crate) fn widen_for(&mut self, id: LinkId, len: usize) {
        if len <= self.longest_welcome(id) {
            self.widen(id, Credit::for_message(len).bytes);
        }
    }

    /// Doubles whatever part of the window runs low, makes room for a few payloads of `needed`
    /// bytes, and has the next pump grant it.
    #[cold]
    pub(crate) fn widen(&mut self, id: LinkId, needed: usize) {
        let Link { endpoint, ref mut window, .. } = self.links[id];
        let budget = &mut self.endpoints[endpoint].budget;
        let (mut size, widest) = (window.size, window.widest(budget));
        if !window.due && window.granted.envelopes < window.low.envelopes {
            size.envelopes *= 2;
        }
        if needed > 0 || window.granted.bytes < window.low.bytes {
            let grown = size.bytes.saturating_mul(if window.due { 1 } else { 2 });
            size.bytes = grown.max(4 * needed);
            window.recall.uses_bytes = true;
            window.end_advance(budget);
        }
        size.envelopes = size.envelopes.clamp(FIRST_WINDOW.envelopes, widest.envelopes);
        size.bytes = size.bytes.clamp(FIRST_WINDOW.bytes, widest.bytes);
        (window.size, window.due) = (size, true);
        self.links.list(id);
        // The starved come first, or a link on the short path would keep what it frees.
        self.feed_later(endpoint);
    }

    /// Fills the link's window as far as the budget allows.
    pub(crate) fn grant(&mut self, id: LinkId) {
        self.revive(id);
        let Link { peer, endpoint, ref window, .. } = self.links[id];
        let (had, size, held) = (window.granted, window.size, self.peers.held(peer));
        let budget = &self.endpoints[endpoint].budget;
        let lacking = size.min(budget.working_window()).beyond(had);
        let lacking = lacking.beyond(budget.grantable(had, held, window.is_far));
        if lacking != Credit::NONE {
            self.make_way_for(id, lacking);
        }
        let (window, budget) = (&mut self.links[id].window, &mut self.endpoints[endpoint].budget);
        let more = size.beyond(had).min(budget.grantable(had, held, window.is_far));
        budget.granted += more;
        window.granted += more;
        budget.squeezed |= window.recall.uses_bytes && window.granted.bytes < size.bytes;
        let Credit { envelopes, bytes } = window.granted;
        window.low = Credit { envelopes: envelopes - envelopes / 3, bytes: bytes - bytes / 3 };
        window.due = false;
        if window.wanted && more.envelopes > 0 {
            (window.wanted, budget.wanting) = (false, budget.wanting - 1);
        } else if window.wanted {
            self.starve(id);
        }
        if more != Credit::NONE {
            self.list_holder(id);
            let flags = if self.longest_welcome(id) > MAX_EAGER { flag::ANY_LENGTH } else { 0 };
            self.links.tell(id, Header { flags, ..credit_header(kind::CREDIT, more) }, &[]);
        }
    }

    /// Queues a link that has asked for envelopes in vain.
    fn starve(&mut self, id: LinkId) {
        let Link { peer, endpoint, ref mut window, .. } = self.links[id];
        let is_needy = self.peers.held(peer) < FLOOR;
        let is_newly_starved = !std::mem::replace(&mut window.starved, true);
        let is_newly_needy = is_needy && !std::mem::replace(&mut window.needy, true);
        let budget = &mut self.endpoints[endpoint].budget;
        let is_linked = |peer| self.peers.link_of(peer).is_some();
        if is_newly_starved {
            budget.starved.add(peer, is_linked);
        }
        if is_newly_needy {
            budget.needy.add(peer, is_linked);
        }
        if is_newly_starved || is_newly_needy {
            self.feed_later(endpoint);
        }
    }

    /// Takes back all that a failing link was granted.
    pub(crate) fn close_window(&mut self, id: LinkId) {
        let Link { endpoint, ref mut window, .. } = self.links[id];
        let (mut window, budget) = (std::mem::take(window), &mut self.endpoints[endpoint].budget);
        window.end_advance(budget);
        budget.granted -= window.granted;
        budget.lapsed -= window.recall.lapsed;
        budget.wanting -= usize::from(window.wanted);
        budget.far_links -= usize::from(window.is_far);
        self.feed_later(endpoint);
    }

    /// Envelopes may have come free: if links wait for some, the next pump looks.
    #[inline]
    pub(crate) fn feed_later(&mut self, endpoint: EndpointId) {
        let budget = &mut self.endpoints[endpoint].budget;
        if budget.wanting > 0 && !std::mem::replace(&mut budget.feeding, true) {
            self.defer(Deferred::Feed(endpoint));
        }
    }

    /// Grants to the starved in turn, and calls unspent credit back if some still get none.
    pub(crate) fn feed(&mut self, endpoint: EndpointId) {
        if self.endpoints.get(endpoint).is_none() {
            return;
        }
        loop {
            let budget = &mut self.endpoints[endpoint].budget;
            let (next, is_needy) = match budget.free_envelopes() {
                (_, 0) => break,
                (0, _) => (budget.needy.pop(), true),
                _ => (budget.starved.pop(), false),
            };
            let Some(peer) = next else { break };
            let Some(id) = self.link_of(peer) else { continue };
            let window = &mut self.links[id].window;
            *(if is_needy { &mut window.needy } else { &mut window.starved }) = false;
            if window.wanted {
                self.grant(id);
            }
        }
        let has_needy = self.has_needy(endpoint);
        let budget = &mut self.endpoints[endpoint].budget;
        budget.feeding = false;
        if budget.wanting > 0 && !budget.starved.is_empty() {
            // Quiet peers keep a few only if the starved could not have those anyway.
            let spares_few = !has_needy && budget.is_into_reserve();
            let from = if spares_few { Holding::ManyEnvelopes } else { Holding::Envelopes };
            self.recall_all(endpoint, from);
        }
    }

    /// Whether a peer that holds next to no envelopes waits for some.
    pub(crate) fn has_needy(&mut self, endpoint: EndpointId) -> bool {
        let waits = |peer| {
            let Some(id) = self.peers.link_of(peer) else { return false };
            let link = &mut self.links[id];
            link.window.needy = link.window.wanted && self.peers.held(peer) < FLOOR;
            link.window.needy
        };
        self.endpoints[endpoint].budget.needy.first(waits).is_some()
    }

    pub(crate) fn on_credit_frame(&mut self, id: LinkId, frame: Header) -> Result<(), Violation> {
        let amount = Credit { envelopes: frame.id as usize, bytes: frame.word as usize };
        match frame.kind {
            kind::CREDIT => {
                let link = &mut self.links[id];
                link.allowance.add(amount);
                link.allowance.is_for_any_length = frame.flags & flag::ANY_LENGTH != 0
                    && link.features().has(Features::LONG_EAGER);
            }
            kind::RECALL => self.links[id].allowance.is_recalled = true,
            kind::WANT => self.on_want(id),
            _ => self.on_return(id, amount)?,
        }
        self.links.list(id);
        Ok(())
    }

    fn on_want(&mut self, id: LinkId) {
        self.revive(id);
        let Link { endpoint, ref mut window, .. } = self.links[id];
        // Envelopes that are granted but unspent are on their way to the asker.
        if window.granted.envelopes == 0 {
            let is_new = !std::mem::replace(&mut window.wanted, true);
            self.endpoints[endpoint].budget.wanting += usize::from(is_new);
            self.widen(id, 0);
        }
    }

    fn on_return(&mut self, id: LinkId, amount: Credit) -> Result<(), Violation> {
        let is_open = self.links[id].is_open();
        let Link { endpoint, ref mut window, .. } = self.links[id];
        let budget = &mut self.endpoints[endpoint].budget;
        let was_asked = std::mem::take(&mut window.recall.is_asked);
        let lapsed = window.restore_lapsed(budget);
        budget.revived += lapsed.beyond(amount);
        if !was_asked || !window.granted.covers(amount) {
            return Err(Violation("it returned credit that it did not have"));
        }
        window.granted -= amount;
        budget.granted -= amount;
        window.end_advance(budget);
        (window.size, window.low) = (Credit { bytes: 0, ..FIRST_WINDOW }, Credit::NONE);
        // If only its bytes were needed, its next message should not have to wait for this side.
        window.due |= budget.wanting == 0 && budget.keeps_up() && is_open;
        self.list_holder(id);
        self.feed_later(endpoint);
        Ok(())
    }
}

pub(super) fn credit_header(kind: u8, credit: Credit) -> Header {
    Header { id: credit.envelopes as u32, ..header(kind, credit.bytes as u64) }
}
