//! The credit that this side may spend.

use tagwire_transport::LinkId;

use super::budget::Credit;
use super::window::credit_header;
use crate::Engine;
use crate::wire::{header, kind};

/// What the peer has promised to take.
#[derive(Debug, Default)]
pub(crate) struct Allowance {
    credit: Credit,
    has_asked: bool,
    pub(super) is_recalled: bool,
}

impl Allowance {
    #[inline(always)]
    pub(crate) fn covers(&self, cost: Credit) -> bool {
        self.credit.covers(cost)
    }

    #[inline(always)]
    pub(crate) fn spend(&mut self, cost: Credit) {
        self.credit -= cost;
    }

    pub(super) fn add(&mut self, more: Credit) {
        self.credit += more;
        self.credit.envelopes = self.credit.envelopes.min(u32::MAX as usize);
        self.has_asked &= more.envelopes == 0;
    }

    pub(crate) fn is_recalled(&self) -> bool {
        self.is_recalled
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

    /// Answers a recall with all the credit that is left.
    pub(crate) fn return_credit(&mut self, id: LinkId) {
        let allowance = &mut self.links[id].allowance;
        allowance.is_recalled = false;
        let credit = std::mem::take(&mut allowance.credit);
        self.links.tell(id, credit_header(kind::RETURN, credit), &[]);
    }
}
