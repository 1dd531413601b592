//! Calling unspent credit back, and doing without it when its peer does not answer.
//!
//! A peer that computes or is stopped reads no recall. Its credit then lapses: it stays good, but
//! no longer keeps anything from the others.

use tagwire_transport::LinkId;

use super::budget::{Budget, Credit, FLOOR};
use super::window::{FIRST_WINDOW, Window};
use crate::engine::Link;
use crate::roster::Roster;
use crate::wire::{header, kind};
use crate::{EndpointId, Engine, Peer, Usage};

/// How many holders a link that lacks credit looks at, for each grant.
const LOOKS_PER_GRANT: usize = 2;

/// What a link may be asked to give back.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Holding {
    Envelopes,
    ManyEnvelopes,
    Bytes,
    ManyBytes,
}

impl Holding {
    const ALL: [Self; 4] = [Self::Envelopes, Self::ManyEnvelopes, Self::Bytes, Self::ManyBytes];

    fn is_in(self, window: &Window) -> bool {
        let granted = window.granted;
        match self {
            Self::Envelopes => granted.envelopes > 0,
            Self::ManyEnvelopes => granted.envelopes > FLOOR,
            Self::Bytes => granted.bytes > 0,
            Self::ManyBytes => granted.bytes > FIRST_WINDOW.bytes && !window.has_advance,
        }
    }
}

/// An endpoint's peers that have credit. A recall takes them off, so that no search is repeated.
#[derive(Debug, Default)]
pub(crate) struct Holders {
    /// By [`Holding`].
    lists: [Roster<Peer>; 4],
    /// Those that were asked and have not answered, unless their credit has lapsed.
    recalled: Roster<Peer>,
}

/// How far the recall of one link's credit has come.
#[derive(Debug, Default)]
pub(crate) struct Recall {
    /// Its entries among the [`Holders`].
    is_listed: [bool; 4],
    is_listed_as_recalled: bool,
    pub(super) is_asked: bool,
    /// What it had at the last look, unless it has been granted more since.
    seen: Option<Credit>,
    pub(super) lapsed: Credit,
    /// Since it was last looked at, it has been granted more, and it has spent bytes.
    was_refilled: bool,
    pub(super) uses_bytes: bool,
}

impl Engine {
    /// The link has been granted more.
    pub(crate) fn list_holder(&mut self, id: LinkId) {
        let Link { peer, endpoint, ref mut window, .. } = self.links[id];
        let holders = &mut self.endpoints[endpoint].budget.holders;
        (window.recall.was_refilled, window.recall.seen) = (true, None);
        for holding in Holding::ALL {
            if holding.is_in(window)
                && !std::mem::replace(&mut window.recall.is_listed[holding as usize], true)
            {
                let is_linked = |peer| self.peers.link_of(peer).is_some();
                holders.lists[holding as usize].add(peer, is_linked);
            }
        }
    }

    pub(crate) fn recall_all(&mut self, endpoint: EndpointId, holding: Holding) {
        self.recall_among(endpoint, holding, usize::MAX, |_, _| false);
    }

    /// Calls all unspent bytes back if they keep a message out, and idle ones if a busy link runs short.
    pub(crate) fn recall_bytes(&mut self, endpoint: EndpointId) {
        if self.endpoints[endpoint].budget.awaited_bytes > 0 {
            self.recall_all(endpoint, Holding::Bytes);
        }
        if std::mem::take(&mut self.endpoints[endpoint].budget.squeezed) {
            let is_busy = |_, recall: &mut Recall| std::mem::take(&mut recall.uses_bytes);
            self.recall_among(endpoint, Holding::ManyBytes, usize::MAX, is_busy);
        }
    }

    /// A link is about to get less than a working window. If its messages are being received, that
    /// is only because of what others were promised, and it does not wait for their answers.
    #[cold]
    pub(crate) fn make_way_for(&mut self, id: LinkId, lacking: Credit) {
        let Link { peer, endpoint, .. } = self.links[id];
        let received =
            self.traffic(peer).messages_received.saturating_sub(self.peers.held(peer) as u64);
        if !self.extensions.allows_lapses
            || !self.endpoints[endpoint].budget.keeps_up()
            || received < FIRST_WINDOW.envelopes as u64
        {
            return;
        }
        self.lapse_among(endpoint, |link| link.peer != peer && !link.window.recall.was_refilled);
        let is_busy = |other, it: &mut Recall| other == id || std::mem::take(&mut it.was_refilled);
        if lacking.envelopes > 0 {
            self.recall_among(endpoint, Holding::ManyEnvelopes, LOOKS_PER_GRANT, is_busy);
        }
        if lacking.bytes > 0 {
            self.recall_among(endpoint, Holding::ManyBytes, LOOKS_PER_GRANT, is_busy);
        }
    }

    /// Looks at the oldest holders, `most` at most, and recalls those that it does not spare.
    fn recall_among(
        &mut self,
        endpoint: EndpointId,
        holding: Holding,
        most: usize,
        mut spares: impl FnMut(LinkId, &mut Recall) -> bool,
    ) {
        let listed = self.endpoints[endpoint].budget.holders.lists[holding as usize].len();
        for _ in 0..listed.min(most) {
            let list = &mut self.endpoints[endpoint].budget.holders.lists[holding as usize];
            let Some(peer) = list.pop() else { return };
            let Some(id) = self.peers.link_of(peer) else { continue };
            let (is_over, window) = (self.links[id].is_over(), &mut self.links[id].window);
            let is_holder = holding.is_in(window) && !is_over;
            if is_holder && spares(id, &mut window.recall) {
                list.add(peer, |_| true);
                continue;
            }
            window.recall.is_listed[holding as usize] = false;
            if is_holder && !std::mem::replace(&mut window.recall.is_asked, true) {
                (window.recall.seen, window.recall.was_refilled) = (None, false);
                self.links.tell(id, header(kind::RECALL, 0), &[]);
            }
            self.list_recalled(id);
        }
    }

    fn list_recalled(&mut self, id: LinkId) {
        let Link { peer, endpoint, ref mut window, .. } = self.links[id];
        if window.recall.is_asked
            && window.granted != Credit::NONE
            && !std::mem::replace(&mut window.recall.is_listed_as_recalled, true)
        {
            let is_linked = |peer| self.peers.link_of(peer).is_some();
            self.endpoints[endpoint].budget.holders.recalled.add(peer, is_linked);
        }
    }

    /// Whether a peer waits for credit that others were asked to give back.
    #[doc(hidden)]
    pub fn awaits_recalls(&self) -> bool {
        self.extensions.allows_lapses
            && self.endpoints.iter().any(|(_, at)| has_open_recalls(&at.budget))
    }

    /// To be called at intervals while [`Engine::awaits_recalls`]. The credit lapses of the peers
    /// that have neither answered nor spent since the last call.
    #[doc(hidden)]
    pub fn expire_recalls(&mut self) {
        let allows_lapses = self.extensions.allows_lapses;
        for endpoint in self.endpoints.select(|at| allows_lapses && has_open_recalls(&at.budget)) {
            self.lapse_among(endpoint, |Link { window, .. }| {
                window.recall.seen.replace(window.granted) == Some(window.granted)
            });
            self.fetch_unmatched(endpoint);
            self.recall_bytes(endpoint);
        }
    }

    /// All the lapsed credit that peers have come back with: a bound on the excess over the limits.
    #[doc(hidden)]
    pub fn lapsed(&self, endpoint: EndpointId) -> Usage {
        let revived = self.endpoints.get(endpoint).map_or(Credit::NONE, |at| at.budget.revived);
        Usage { bytes: revived.bytes, envelopes: revived.envelopes }
    }

    fn lapse_among(&mut self, endpoint: EndpointId, mut lapses: impl FnMut(&mut Link) -> bool) {
        let budget = &mut self.endpoints[endpoint].budget;
        for _ in 0..budget.holders.recalled.len() {
            let Some(peer) = budget.holders.recalled.pop() else { break };
            let Some(id) = self.peers.link_of(peer) else { continue };
            let link = &mut self.links[id];
            if link.window.recall.is_asked && !lapses(link) {
                budget.holders.recalled.add(peer, |_| true);
                continue;
            }
            let window = &mut link.window;
            window.recall.is_listed_as_recalled = false;
            if window.recall.is_asked {
                // With nothing granted, the peer's next request leaves the short path.
                let unspent = std::mem::take(&mut window.granted);
                window.recall.lapsed += unspent;
                budget.granted -= unspent;
                budget.lapsed += unspent;
            }
        }
        self.feed_later(endpoint);
    }

    /// The peer is back: its lapsed credit counts again, even beyond the limits.
    #[cold]
    pub(crate) fn revive(&mut self, id: LinkId) {
        let Link { endpoint, ref mut window, .. } = self.links[id];
        let budget = &mut self.endpoints[endpoint].budget;
        let lapsed = window.restore_lapsed(budget);
        if lapsed != Credit::NONE {
            budget.revived += lapsed;
            self.list_holder(id);
            self.list_recalled(id);
        }
    }
}

fn has_open_recalls(budget: &Budget) -> bool {
    (budget.wanting > 0 || budget.awaited_bytes > 0) && !budget.holders.recalled.is_empty()
}
