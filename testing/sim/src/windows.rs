//! Windows: regions that peers may also reach by loads and stores, or by an adapter.

use std::collections::BTreeMap;

use fastrand::Rng;
use tagwire_engine::internal::{Route, Terms};
use tagwire_engine::{PeerState, RegionId, RemoteKey};
use tagwire_transport::internal::OneSided;
use tagwire_transport::{Offer, PullId, SpanMut};

use crate::coverage::Case;
use crate::memory::{Buffer, noise};
use crate::plan::{chance, pick};
use crate::world::World;

/// The memory that adapters can reach, by key.
pub(crate) type Exposed = BTreeMap<u64, SpanMut>;

/// A read or a write that an adapter carries out.
pub(crate) struct Transfer {
    pub(crate) id: PullId,
    pub(crate) at: (Offer, usize),
    pub(crate) local: OneSided,
    pub(crate) copied: usize,
}

impl Transfer {
    /// Copies some more, or fails in `spoils` percent of cases. At the end, says whether it is complete.
    pub(crate) fn step(&mut self, exposed: &Exposed, rng: &mut Rng, spoils: u8) -> Option<bool> {
        let (Offer([key, ..]), offset) = self.at;
        if self.copied == self.local.span().len() {
            return Some(true);
        }
        let Some(window) = exposed.get(&key).filter(|_| !chance(rng, spoils)) else {
            if let OneSided::Read(into) = self.local {
                into.fill_from(noise(0, into.len()).into());
            }
            return Some(false);
        };
        assert!(offset + self.local.span().len() <= window.len(), "an access is out of range");
        let remote = window.skip(offset + self.copied).take(pick(rng, &[700, usize::MAX]));
        self.copied += match self.local {
            OneSided::Read(into) => into.skip(self.copied).fill_from(remote.view()),
            OneSided::Write(from) => remote.fill_from(from.skip(self.copied)),
        };
        None
    }
}

impl World {
    /// Makes a window that holds `contents`.
    pub(crate) fn open_window(
        &mut self,
        node: usize,
        terms: Terms,
        contents: &[u8],
    ) -> (Buffer, RegionId) {
        let memory = Buffer::blank(terms.mapped_len());
        memory.span().fill_from(contents.into());
        let mut pages = memory.pages(terms);
        pages.own();
        self.net.exposed.insert(terms.key.to_bits(), memory.span().take(terms.len));
        (memory, self.nodes[node].engine.open_window(pages).expect("the key is new"))
    }

    /// Now and then changes the route from `node` to a region, if that is a window.
    pub(crate) fn attach(&mut self, node: usize, region: usize) {
        let Some(terms) = self.regions[region].window else { return };
        let owner = self.regions[region].node;
        let peer = self.peer(node, owner);
        let are_new = self.nodes[node].has_features && self.nodes[owner].has_features;
        let at = &mut self.nodes[node];
        if !are_new || at.engine.peer_state(at.endpoint, peer) != Ok(PeerState::Connected) {
            return;
        }
        let (route, case) = match self.rng.u8(..8) {
            0..2 => (Route::Mapped(self.regions[region].memory.pages(terms)), Case::WindowMapped),
            2..5 => (Route::Adapter(offer_of(terms.key)), Case::WindowByAdapter),
            5 => return at.engine.detach_window(peer, terms.key),
            _ => return,
        };
        at.engine.attach_window(peer, terms, route);
        self.net.coverage.count(case);
    }
}

fn offer_of(key: RemoteKey) -> Offer {
    Offer([key.to_bits(), 0, 0])
}
