//! An endpoint's bounds on what peers can make it hold.

use std::collections::VecDeque;
use std::ops::{AddAssign, SubAssign};

use tagwire_transport::LinkId;

use crate::block::Block;
use crate::frames::{INJECT_SIZE, MAX_PUSH};
use crate::pool::Pool;

/// A peer that holds fewer envelopes than this may draw on the reserve, so that one peer's flood
/// does not silence the others.
pub(crate) const FLOOR: usize = 8;

/// The most free blocks to keep for reuse, in bytes.
const MAX_CACHED: usize = 16 << 20;

/// An endpoint's memory bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Bytes of payload that may wait for a receive. Default 64 MiB.
    pub budget: usize,
    /// Messages, remote accesses and unread remote completions that may wait. Default 200,000.
    pub envelopes: usize,
    /// Operations that may wait to leave for one peer. Default 65,536.
    pub send_queue: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { budget: 64 << 20, envelopes: 200_000, send_queue: 65_536 }
    }
}

/// The right to send, or the room that something takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Credit {
    pub(crate) envelopes: usize,
    pub(crate) bytes: usize,
}

impl Credit {
    pub(crate) const NONE: Self = Self { envelopes: 0, bytes: 0 };
    pub(crate) const ENVELOPE: Self = Self { envelopes: 1, bytes: 0 };

    /// The cost of sending a message with its payload: what it takes if it has to wait.
    #[inline]
    pub(crate) fn for_message(len: usize) -> Self {
        Self { envelopes: 1, bytes: charge(len) }
    }

    #[inline]
    pub(crate) fn covers(self, cost: Self) -> bool {
        self.envelopes >= cost.envelopes && self.bytes >= cost.bytes
    }
}

impl AddAssign for Credit {
    #[inline]
    fn add_assign(&mut self, more: Self) {
        self.envelopes = self.envelopes.saturating_add(more.envelopes);
        self.bytes = self.bytes.saturating_add(more.bytes);
    }
}

impl SubAssign for Credit {
    #[inline]
    fn sub_assign(&mut self, less: Self) {
        self.envelopes -= less.envelopes;
        self.bytes -= less.bytes;
    }
}

/// The bytes of budget that a payload takes: the size of its block.
#[inline]
pub(crate) fn charge(len: usize) -> usize {
    if len <= INJECT_SIZE {
        0
    } else if len <= MAX_PUSH {
        len.next_power_of_two()
    } else {
        len
    }
}

#[derive(Debug)]
pub(crate) struct Budget {
    pub(crate) limits: Limits,
    /// Taken by what has arrived.
    pub(crate) held: Credit,
    /// Promised to peers and not yet spent.
    pub(crate) granted: Credit,
    /// Links that asked for envelopes and got none, oldest first.
    pub(crate) starved: VecDeque<LinkId>,
    /// The next pump offers envelopes to the starved.
    pub(crate) feeding: bool,
    /// A busy link got fewer bytes than it would use.
    pub(crate) squeezed: bool,
    pool: Pool,
}

impl Budget {
    pub(crate) fn new(limits: Limits) -> Self {
        let (held, granted, starved) = (Credit::NONE, Credit::NONE, VecDeque::new());
        let pool = Pool::default();
        Self { limits, held, granted, starved, feeding: false, squeezed: false, pool }
    }

    /// Bytes that are neither taken nor promised.
    pub(crate) fn free_bytes(&self) -> usize {
        self.limits.budget.saturating_sub(self.held.bytes + self.granted.bytes)
    }

    /// How many bytes a link that has `granted` may get. At most half of the budget is ever
    /// promised, and a link gets a quarter of what the others leave of that half.
    pub(crate) fn grantable_bytes(&self, granted: usize) -> usize {
        let share = (self.limits.budget / 2).saturating_sub(self.granted.bytes - granted) / 4;
        share.saturating_sub(granted).min(self.free_bytes())
    }

    /// The envelopes outside the reserve, which is the last eighth.
    fn regular_envelopes(&self) -> usize {
        self.limits.envelopes - self.limits.envelopes / 8
    }

    /// Whether what has arrived leaves nothing but the reserve.
    pub(crate) fn is_into_reserve(&self) -> bool {
        self.held.envelopes >= self.regular_envelopes()
    }

    /// How many envelopes a link that has `granted` and takes up `held` may get.
    pub(crate) fn grantable_envelopes(&self, granted: usize, held: usize) -> usize {
        let limit = self.limits.envelopes;
        let used = self.held.envelopes + self.granted.envelopes;
        let share = (limit / 2).saturating_sub(self.granted.envelopes - granted) / 4;
        let regular = share.max(FLOOR).saturating_sub(granted);
        let regular = regular.min(self.regular_envelopes().saturating_sub(used));
        regular.max(FLOOR.saturating_sub(granted + held).min(limit.saturating_sub(used)))
    }

    /// A block for `len` bytes of a peer's payload, charged to the budget.
    pub(crate) fn hold_block(&mut self, len: usize) -> Option<Block> {
        let spare = self.limits.budget.saturating_sub(self.held.bytes.saturating_add(charge(len)));
        let block = self.pool.take(len, spare)?;
        self.held.bytes += charge(block.capacity());
        Some(block)
    }

    pub(crate) fn release_block(&mut self, block: Block) {
        self.held.bytes -= charge(block.capacity());
        self.return_block(block);
    }

    /// A block for this side's own use, which the budget does not cover.
    pub(crate) fn borrow_block(&mut self, len: usize) -> Option<Block> {
        self.pool.take(len, MAX_CACHED)
    }

    pub(crate) fn return_block(&mut self, block: Block) {
        let spare = self.limits.budget.saturating_sub(self.held.bytes);
        self.pool.give(block, spare.min(MAX_CACHED));
    }
}
