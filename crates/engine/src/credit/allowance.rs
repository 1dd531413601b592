//! The credit that this side may spend.

use tagwire_transport::LinkId;

use super::budget::Credit;
use super::window::credit_header;
use crate::Engine;
use crate::wire::{MAX_EAGER, header, kind};

/// What the peer has promised to take.
#[derive(Debug, Default)]
pub(crate) struct Allowance {
    credit: Credit,
    has_asked: bool,
    pub(super) is_recalled: bool,
    /// The peer's last grant may be spent on messages of any length.
    pub(super) is_for_any_length: bool,
}

impl Allowance {
    #[inline(always)]
    pub(crate) fn covers(&self, cost: Credit) -> bool {
        self.credit.covers(cost)
    }

    /// Whether a message may leave before it is matched.
    pub(crate) fn covers_message(&self, len: usize) -> bool {
        (len <= MAX_EAGER || self.is_for_any_length) && self.covers(Credit::for_message(len))
    }

    #[inline(always)]
    pub(crate) fn spend(&mut self, cost: Credit) {
        self.credit -= cost;
    }

    pub(crate) fn envelopes(&self) -> usize {
        self.credit.envelopes
    }

    pub(super) fn add(&mut self, more: Credit) {
        self.credit += more;
        self.credit.envelopes = self.credit.envelopes.min(u32::MAX as usize);
        self.has_asked &= more.envelopes == 0;
    }
}

impl Engine {
    /// Asks for envelopes, unless it has already. Returns whether it did.
    pub(crate) fn ask_for_credit(&mut self, id: LinkId) -> bool {
        let asks = !std::mem::replace(&mut self.links[id].allowance.has_asked, true);
        if asks {
            self.links.tell(id, header(kind::WANT, 0), &[]);
        }
        asks
    }

    /// Answers a recall, if there is one, with all the credit that is left. Returns whether it did.
    pub(crate) fn return_credit(&mut self, id: LinkId) -> bool {
        let allowance = &mut self.links[id].allowance;
        let is_recalled = std::mem::take(&mut allowance.is_recalled);
        if is_recalled {
            let credit = std::mem::take(&mut allowance.credit);
            self.links.tell(id, credit_header(kind::RETURN, credit), &[]);
        }
        is_recalled
    }
}
