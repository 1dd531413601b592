//! Flow control: credit starts small, follows use, and is called back when others need it.

use tagwire_transport::{Header, LinkId};

use crate::budget::{Credit, FLOOR};
use crate::engine::Chore;
use crate::frames::{Violation, header, kind};
use crate::link::Phase;
use crate::{EndpointId, Engine, Peer};

const FIRST_WINDOW: Credit = Credit { envelopes: 32, bytes: 8 << 10 };
const MAX_WINDOW: Credit = Credit { envelopes: 8192, bytes: 8 << 20 };

impl Engine {
    /// Takes the cost of a request that has arrived out of what its sender was granted.
    pub(crate) fn spend(&mut self, id: LinkId, cost: Credit) -> Result<(), Violation> {
        let link = &mut self.links[id];
        if !link.window.granted.covers(cost) {
            return Err(Violation("it sent more than its credit allows"));
        }
        link.window.granted -= cost;
        self.endpoints[link.endpoint].budget.granted -= cost;
        if !link.window.granted.covers(link.window.low) {
            self.widen(id, 0);
        }
        self.feed_later(self.links[id].endpoint);
        Ok(())
    }

    /// Doubles whatever part of the window runs low, makes room for a few payloads of `needed`
    /// bytes, and has the next pump grant it.
    #[cold]
    pub(crate) fn widen(&mut self, id: LinkId, needed: usize) {
        let window = &mut self.links[id].window;
        let size = &mut window.size;
        if !window.due && window.granted.envelopes < window.low.envelopes {
            size.envelopes *= 2;
        }
        if needed > 0 || window.granted.bytes < window.low.bytes {
            size.bytes = (size.bytes * if window.due { 1 } else { 2 }).max(4 * needed);
            window.active = true;
        }
        size.envelopes = size.envelopes.clamp(FIRST_WINDOW.envelopes, MAX_WINDOW.envelopes);
        size.bytes = size.bytes.clamp(FIRST_WINDOW.bytes, MAX_WINDOW.bytes);
        window.due = true;
        self.links.list(id);
        // The starved come first, or a link on the short path would keep what it frees.
        self.feed_later(self.links[id].endpoint);
    }

    /// Fills the link's window as far as the budget allows.
    pub(crate) fn grant(&mut self, id: LinkId) {
        let link = &mut self.links[id];
        let (window, endpoint) = (&mut link.window, link.endpoint);
        let budget = &mut self.endpoints[endpoint].budget;
        let had = window.granted;
        let room = budget.grantable_envelopes(had.envelopes, self.peers[link.peer].held as usize);
        let bytes_short = window.size.bytes.saturating_sub(had.bytes);
        let more = Credit {
            envelopes: window.size.envelopes.saturating_sub(had.envelopes).min(room),
            bytes: bytes_short.min(budget.grantable_bytes(had.bytes)),
        };
        budget.squeezed |= window.active && more.bytes < bytes_short;
        budget.granted += more;
        window.granted += more;
        let Credit { envelopes, bytes } = window.granted;
        window.low = Credit { envelopes: envelopes - envelopes / 3, bytes: bytes - bytes / 3 };
        window.due = false;
        window.wanted &= more.envelopes == 0;
        if window.wanted && !std::mem::replace(&mut window.starved, true) {
            budget.starved.push_back(id);
            self.feed_later(endpoint);
        }
        if more != Credit::NONE {
            self.links.tell(id, credit_header(kind::CREDIT, more), &[]);
        }
    }

    /// Counts an envelope that stays here for a while.
    pub(crate) fn hold(&mut self, peer: Peer) {
        let Some(slot) = self.peers.get_mut(peer) else { return };
        slot.held += 1;
        self.endpoints[slot.endpoint].budget.held += Credit::ENVELOPE;
    }

    /// Undoes [`Engine::hold`].
    pub(crate) fn release(&mut self, peer: Peer) {
        let Some(slot) = self.peers.get_mut(peer) else { return };
        slot.held -= 1;
        let endpoint = slot.endpoint;
        self.endpoints[endpoint].budget.held -= Credit::ENVELOPE;
        self.reap(peer);
        self.feed_later(endpoint);
    }

    /// Envelopes may have come free: if links wait for some, the next pump looks.
    #[inline]
    pub(crate) fn feed_later(&mut self, endpoint: EndpointId) {
        let budget = &mut self.endpoints[endpoint].budget;
        if !budget.starved.is_empty() && !std::mem::replace(&mut budget.feeding, true) {
            self.chores.push_back(Chore::Feed(endpoint));
        }
    }

    /// Grants to the starved in turn, and calls idle credit back if some still get none.
    pub(crate) fn feed(&mut self, endpoint: EndpointId) {
        let Some(at) = self.endpoints.get(endpoint) else { return };
        let mut below_floor = false;
        for _ in 0..at.budget.starved.len() {
            let Some(id) = self.endpoints[endpoint].budget.starved.pop_front() else { break };
            self.links[id].window.starved = false;
            self.grant(id);
            let link = &self.links[id];
            below_floor |= link.window.starved && (self.peers[link.peer].held as usize) < FLOOR;
        }
        let budget = &mut self.endpoints[endpoint].budget;
        budget.feeding = false;
        if !budget.starved.is_empty() {
            // Quiet peers keep a few only if the starved could not have those anyway.
            let spared = if below_floor || !budget.is_into_reserve() { 0 } else { FLOOR };
            self.recall(endpoint, |granted, _| granted.envelopes > spared);
        }
    }

    /// Calls bytes back from links that have stopped using them, if a busy link runs short.
    pub(crate) fn recall_idle_bytes(&mut self, endpoint: EndpointId) {
        if std::mem::take(&mut self.endpoints[endpoint].budget.squeezed) {
            self.recall(endpoint, |granted, active| {
                !std::mem::take(active) && granted.bytes > FIRST_WINDOW.bytes
            });
        }
    }

    fn recall(&mut self, endpoint: EndpointId, mut chosen: impl FnMut(Credit, &mut bool) -> bool) {
        for id in self.links.ids() {
            let Some(link) = self.links.get_mut(id) else { continue };
            let window = &mut link.window;
            if link.endpoint == endpoint
                && !matches!(link.phase, Phase::Closed | Phase::Failing)
                && chosen(window.granted, &mut window.active)
                && !std::mem::replace(&mut window.recalling, true)
            {
                self.links.tell(id, header(kind::RECALL, 0), &[]);
            }
        }
    }

    /// Answers a recall with all the credit that is left.
    pub(crate) fn return_credit(&mut self, id: LinkId) {
        let link = &mut self.links[id];
        link.recalled = false;
        let credit = std::mem::take(&mut link.credit);
        self.links.tell(id, credit_header(kind::RETURN, credit), &[]);
    }

    pub(crate) fn on_credit_frame(&mut self, id: LinkId, frame: Header) -> Result<(), Violation> {
        let link = &mut self.links[id];
        let amount = Credit { envelopes: frame.id as usize, bytes: frame.word as usize };
        match frame.kind {
            kind::CREDIT => {
                link.credit += amount;
                link.credit.envelopes = link.credit.envelopes.min(u32::MAX as usize);
                link.asked_for_credit &= amount.envelopes == 0;
            }
            kind::RECALL => link.recalled = true,
            // Envelopes that are granted but unspent are on their way to the asker.
            kind::WANT if link.window.granted.envelopes > 0 => {}
            kind::WANT => {
                link.window.wanted = true;
                self.widen(id, 0);
            }
            _ => {
                let window = &mut link.window;
                if !std::mem::take(&mut window.recalling) || !window.granted.covers(amount) {
                    return Err(Violation("it returned credit that it did not have"));
                }
                window.granted -= amount;
                (window.size, window.low) = (FIRST_WINDOW, Credit::NONE);
                let endpoint = link.endpoint;
                self.endpoints[endpoint].budget.granted -= amount;
                self.feed_later(endpoint);
            }
        }
        self.links.list(id);
        Ok(())
    }
}

fn credit_header(kind: u8, credit: Credit) -> Header {
    Header { id: credit.envelopes as u32, ..header(kind, credit.bytes as u64) }
}
