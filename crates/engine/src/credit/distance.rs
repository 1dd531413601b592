//! What spares a link round trips: more bytes to begin with, and a wider window if it is far.

use std::time::Duration;

use tagwire_transport::LinkId;

use super::budget::{Budget, Credit};
use super::window::{FIRST_WINDOW, MAX_WINDOW, Window};
use crate::Engine;
use crate::engine::Link;
use crate::wire::{Features, MAX_EAGER};

/// From this round trip on, a rendezvous costs more than the copy that it may save.
const FAR: Duration = Duration::from_micros(250);

/// What a new link gets beyond the first window. All such advances take an eighth of the budget
/// at most, so no busy link needs them recalled.
const ADVANCE: usize = 64 << 10;

impl Engine {
    /// [`Engine::link_up`], with credit that suits the link's round trip: zero if that is unknown.
    #[doc(hidden)]
    pub fn link_up_across(&mut self, id: LinkId, max_body: usize, round_trip: Duration) {
        self.link_up(id, max_body);
        let Some(Link { endpoint, window, .. }) = self.links.get_mut(id) else { return };
        let budget = &mut self.endpoints[*endpoint].budget;
        if round_trip >= FAR && !std::mem::replace(&mut window.is_far, true) {
            budget.far_links += 1;
        }
        if !window.has_advance && budget.advances < budget.limits.budget / 8 / ADVANCE {
            budget.advances += 1;
            (window.has_advance, window.size.bytes) = (true, FIRST_WINDOW.bytes + ADVANCE);
        }
    }

    /// Whether there are links, and all of them are far.
    #[doc(hidden)]
    pub fn has_only_far_links(&self) -> bool {
        let far: usize = self.endpoints.iter().map(|(_, at)| at.budget.far_links).sum();
        far > 0 && far == self.links.len()
    }

    /// The longest message that the peer should send eagerly. Longer ones than [`MAX_EAGER`] are
    /// refused once messages pile up, so that they leave room for the others.
    pub(super) fn longest_welcome(&self, id: LinkId) -> usize {
        let link = &self.links[id];
        let budget = &self.endpoints[link.endpoint].budget;
        if link.window.is_far && link.features().has(Features::LONG_EAGER) && budget.keeps_up() {
            MAX_EAGER.max(budget.limits.budget / 4)
        } else {
            MAX_EAGER
        }
    }
}

impl Window {
    /// A far link's credit must outlast what both kernels buffer, so only its share bounds it.
    pub(super) fn widest(&self, budget: &Budget) -> Credit {
        if !self.is_far {
            return MAX_WINDOW;
        }
        Credit {
            envelopes: MAX_WINDOW.envelopes.max(budget.limits.envelopes / 8),
            bytes: MAX_WINDOW.bytes.max(budget.limits.budget / 4),
        }
    }

    /// From here on its bytes follow their use, and may be recalled like any others.
    pub(super) fn end_advance(&mut self, budget: &mut Budget) {
        budget.advances -= usize::from(std::mem::take(&mut self.has_advance));
    }
}
