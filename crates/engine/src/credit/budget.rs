//! An endpoint's bounds on what peers can make it hold.

use std::ops::{AddAssign, SubAssign};

use super::recall::Holders;
use crate::memory::{Block, Pool, Store};
use crate::roster::Roster;
use crate::wire::MAX_EAGER;
use crate::{INJECT_SIZE, Peer, Usage};

/// A peer that holds fewer envelopes than this may draw on the reserve, so that one peer's flood
/// does not silence the others.
pub(crate) const FLOOR: usize = 8;

/// A window with which a stream runs at full speed on one host. A link gets that much whatever was
/// promised to others, or a part of the limits if those are low.
const WORKING_WINDOW: Credit = Credit { envelopes: 512, bytes: 1 << 20 };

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
    pub(super) envelopes: usize,
    pub(super) bytes: usize,
}

impl Credit {
    pub(crate) const NONE: Self = Self { envelopes: 0, bytes: 0 };
    pub(crate) const ENVELOPE: Self = Self::envelopes(1);

    pub(crate) const fn envelopes(envelopes: usize) -> Self {
        Self { envelopes, bytes: 0 }
    }

    /// The cost of a request whose payload stays at its sender.
    pub(crate) fn without_bytes(self) -> Self {
        Self::envelopes(self.envelopes)
    }

    /// The cost of an eager message. The protocol rounds its length up to a power of two.
    #[inline]
    pub(crate) fn for_message(len: usize) -> Self {
        let is_rounded = len > INJECT_SIZE && len <= MAX_EAGER;
        Self { envelopes: 1, bytes: if is_rounded { len.next_power_of_two() } else { charge(len) } }
    }

    #[inline]
    pub(crate) fn covers(self, cost: Self) -> bool {
        self.envelopes >= cost.envelopes && self.bytes >= cost.bytes
    }

    pub(crate) fn min(self, other: Self) -> Self {
        Self { envelopes: self.envelopes.min(other.envelopes), bytes: self.bytes.min(other.bytes) }
    }

    /// What this has beyond `other`.
    pub(crate) fn beyond(self, other: Self) -> Self {
        let envelopes = self.envelopes.saturating_sub(other.envelopes);
        Self { envelopes, bytes: self.bytes.saturating_sub(other.bytes) }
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

/// The bytes of budget that a waiting payload takes. Its envelope covers a tiny one.
#[inline]
fn charge(len: usize) -> usize {
    if len <= INJECT_SIZE { 0 } else { len }
}

#[derive(Debug, Default)]
pub(crate) struct Budget {
    pub(super) limits: Limits,
    /// Taken by what has arrived.
    pub(super) held: Credit,
    /// Promised to peers, and neither spent nor lapsed.
    pub(super) granted: Credit,
    pub(super) lapsed: Credit,
    /// All the lapsed credit that peers have come back with.
    pub(super) revived: Credit,
    /// How many links have asked for envelopes and got none.
    pub(super) wanting: usize,
    /// Their peers, oldest first, and those among them that may draw on the reserve.
    pub(super) starved: Roster<Peer>,
    pub(super) needy: Roster<Peer>,
    /// The next pump offers envelopes to the starved.
    pub(super) feeding: bool,
    /// A busy link got fewer bytes than it would use.
    pub(super) squeezed: bool,
    /// The length of a message that would be fetched but for unspent credit.
    pub(super) awaited_bytes: usize,
    /// How many links still have the bytes that they were advanced when new.
    pub(super) advances: usize,
    pub(super) far_links: usize,
    pub(super) holders: Holders,
    pool: Pool,
}

impl Budget {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { limits, ..Self::default() }
    }

    pub(crate) fn limits(&self) -> Limits {
        self.limits
    }

    /// What has arrived and waits.
    pub(crate) fn usage(&self) -> Usage {
        Usage { bytes: self.held.bytes, envelopes: self.held.envelopes }
    }

    /// Bytes that are neither taken nor promised.
    pub(crate) fn free_bytes(&self) -> usize {
        self.limits.budget.saturating_sub(self.held.bytes.saturating_add(self.granted.bytes))
    }

    /// Envelopes that are neither taken nor promised: outside the reserve, and in all.
    pub(crate) fn free_envelopes(&self) -> (usize, usize) {
        let used = self.held.envelopes + self.granted.envelopes;
        (self.regular_envelopes().saturating_sub(used), self.limits.envelopes.saturating_sub(used))
    }

    /// The envelopes outside the reserve, which is the last eighth.
    fn regular_envelopes(&self) -> usize {
        self.limits.envelopes - self.limits.envelopes / 8
    }

    /// Whether what has arrived leaves nothing but the reserve.
    pub(crate) fn is_into_reserve(&self) -> bool {
        self.held.envelopes >= self.regular_envelopes()
    }

    /// Whether the program receives about as fast as messages come.
    pub(crate) fn keeps_up(&self) -> bool {
        self.held.envelopes <= self.limits.envelopes / 4
            && self.held.bytes <= self.limits.budget / 4
    }

    pub(crate) fn working_window(&self) -> Credit {
        let part = Credit { envelopes: self.limits.envelopes / 8, bytes: self.limits.budget / 16 };
        WORKING_WINDOW.min(part)
    }

    /// How much more a link may get that has `granted`, and whose peer takes up `held` envelopes.
    /// Its share is a quarter of what the others leave of half the limits, or the working window.
    /// A far link may have half of those bytes.
    pub(crate) fn grantable(&self, granted: Credit, held: usize, is_far: bool) -> Credit {
        let half = Credit { envelopes: self.limits.envelopes / 2, bytes: self.limits.budget / 2 };
        let left = half.beyond(self.granted.beyond(granted)).beyond(self.lapsed);
        let least = self.working_window();
        let share = Credit {
            envelopes: (left.envelopes / 4).max(least.envelopes).max(FLOOR),
            bytes: (left.bytes / if is_far && self.keeps_up() { 2 } else { 4 }).max(least.bytes),
        };
        let (regular, all) = self.free_envelopes();
        let bytes = self.free_bytes().saturating_sub(self.awaited_bytes);
        let more = share.beyond(granted).min(Credit { envelopes: regular, bytes });
        let reserved = FLOOR.saturating_sub(granted.envelopes + held).min(all);
        Credit { envelopes: more.envelopes.max(reserved), ..more }
    }

    /// Whether a payload fits beside what is taken and promised. If only the promises are in its way,
    /// nothing more is promised until [`Budget::stop_awaiting`].
    pub(crate) fn has_room(&mut self, len: usize) -> bool {
        let (len, unused) = (charge(len), self.limits.budget.saturating_sub(self.held.bytes));
        let has_room = len <= self.free_bytes();
        self.awaited_bytes = if !has_room && len <= unused { len } else { 0 };
        has_room
    }

    pub(crate) fn stop_awaiting(&mut self) {
        self.awaited_bytes = 0;
    }

    /// A store for `len` bytes of a peer's payload, charged to the budget.
    #[inline(always)]
    pub(crate) fn hold(&mut self, len: usize) -> Option<Store> {
        let spare = self.limits.budget.saturating_sub(self.held.bytes.saturating_add(charge(len)));
        let mut store = Store::new(Some(self.pool.take(len, spare)?), len);
        self.charge_for(&mut store);
        Some(store)
    }

    #[inline]
    pub(crate) fn charge_for(&mut self, store: &mut Store) {
        if !store.is_lost() && !store.set_charged(true) {
            self.held.bytes += charge(store.len());
        }
    }

    #[inline(always)]
    pub(crate) fn release(&mut self, mut store: Store) {
        self.empty(&mut store);
    }

    /// [`Self::release`] in place. It leaves a store that had a block with nothing to drop.
    #[inline(always)]
    pub(crate) fn empty(&mut self, store: &mut Store) {
        if store.set_charged(false) {
            self.held.bytes -= charge(store.len());
        }
        if let Some(block) = store.take_block() {
            self.return_block(block);
        }
    }

    /// A block for this side's own use, which the budget does not cover.
    pub(crate) fn borrow_block(&mut self, len: usize) -> Option<Block> {
        self.pool.take(len, MAX_CACHED)
    }

    #[inline(always)]
    pub(crate) fn return_block(&mut self, block: Block) {
        let spare = self.limits.budget.saturating_sub(self.held.bytes);
        self.pool.give(block, spare.min(MAX_CACHED));
    }
}
