//! Starts the sender's cache misses early. Writing a slot means taking its line from the
//! receiver's core, which costs as much as all the rest of a short send.

use tagwire_ring::spsc::{Producer, fills_slot};

/// A stream fetches after every few frames, and this many slots ahead. The receiver's own
/// prefetcher takes back slots that are fetched much earlier.
const STRIDE: u32 = 4;
const AHEAD: u32 = 6;
/// A run of frames that ends in an answer is a burst if it is this long. Another is likely to
/// follow, so its slots are fetched at once.
const MIN_BURST: u32 = 8;
/// The most frames of a burst that are fetched for.
const MAX_FETCHED: u32 = 64;

/// Guesses from the order of frames whether a link carries a stream, bursts or a dialogue.
#[derive(Debug, Default)]
pub(crate) struct PrefetchPolicy {
    /// Short frames sent since one was received, or a long one sent.
    run: u32,
    /// For how many frames of this run the slots were fetched before it began.
    fetched: u32,
    fills_slots: bool,
}

impl PrefetchPolicy {
    #[inline(always)]
    pub(crate) fn sent_short(&mut self, ring: &mut Producer, len: usize) {
        self.run = self.run.wrapping_add(1);
        if self.run.is_multiple_of(STRIDE) {
            std::hint::cold_path();
            self.fills_slots = fills_slot(len);
            if self.run > self.fetched {
                ring.prefetch_slots(AHEAD);
            }
        }
    }

    #[inline]
    pub(crate) fn sent_long(&mut self) {
        self.run = 0;
    }

    /// A frame has arrived. Returns whether a short one is likely to follow it back.
    #[inline(always)]
    pub(crate) fn expects_reply(&mut self, ring: &mut Producer) -> bool {
        if self.run >= MIN_BURST {
            std::hint::cold_path();
            self.fetched = self.run.min(MAX_FETCHED);
            let slots = if self.fills_slots { self.fetched } else { self.fetched / 2 + 1 };
            ring.prefetch_slots_again(slots);
        } else if self.run > 0 {
            self.fetched = 0;
        }
        std::mem::take(&mut self.run) == 1
    }
}
