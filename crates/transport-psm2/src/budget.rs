//! Shares out this process's shared-memory queue.
//!
//! The library gives a process one queue of 256 slots for all its peers on the host, and a sender
//! that finds it full spins until the receiver polls: for ever, if that has died. So a receiver
//! invites no more than fits. Half is for frames, and half for bulk data.

use crate::wire::{MAX_WINDOW, PACKET};

/// The slots that one ask invites.
const SLOTS_PER_ASK: usize = 16;
/// The longest piece of bulk data in shared memory.
pub(crate) const SHARED_PIECE: usize = SLOTS_PER_ASK * PACKET;
/// The window of every link, whatever is left. 32 links can have it within the budget.
const LEAST_WINDOW: u8 = 2;
/// Asks that only a link without any may take, so that a stalled peer does not hold them all.
const RESERVED_ASKS: usize = 2;

#[derive(Debug)]
pub(crate) struct Budget {
    packets: u8,
    asks: usize,
}

impl Budget {
    pub(crate) fn new() -> Self {
        Self { packets: 64, asks: 128 / SLOTS_PER_ASK }
    }

    pub(crate) fn take_window(&mut self) -> u8 {
        let extra = (self.packets / 3).min(MAX_WINDOW - LEAST_WINDOW);
        self.packets -= extra;
        LEAST_WINDOW + extra
    }

    pub(crate) fn return_window(&mut self, window: u8) {
        self.packets += window.saturating_sub(LEAST_WINDOW);
    }

    /// Whether a link that holds `held` asks gets one more.
    pub(crate) fn take_ask(&mut self, held: usize) -> bool {
        let granted = self.asks > if held == 0 { 0 } else { RESERVED_ASKS };
        self.asks -= usize::from(granted);
        granted
    }

    pub(crate) fn return_asks(&mut self, count: usize) {
        self.asks += count;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thirty_two_links_fit_the_queue() {
        let _watchdog = tagwire_testkit::watchdog();
        let mut budget = Budget::new();
        let windows = Vec::from_iter((0..32).map(|_| budget.take_window()));
        let asks = (0..32).filter(|_| budget.take_ask(0)).count();
        let packets: usize = windows.iter().copied().map(usize::from).sum();
        assert!(packets + asks * SLOTS_PER_ASK <= 256);
        windows.iter().for_each(|window| budget.return_window(*window));
        assert_eq!(budget.take_window(), windows[0]);
    }
}
