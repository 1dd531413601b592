//! Starts the sender's cache misses early. Writing a slot means taking its line from the
//! receiver's core, which costs as much as all the rest of a short send.

use tagwire_ring::spsc::Producer;

/// A stream fetches after every few frames, and this many slots ahead. The receiver's own
/// prefetcher takes back slots that are fetched much earlier.
const STRIDE: u32 = 4;
const AHEAD: u32 = 6;

/// Guesses from the order of frames whether a link carries a stream or a dialogue.
#[derive(Debug, Default)]
pub(crate) struct Forecast {
    /// Short frames sent since one was received, or a long one sent.
    run: u32,
    /// A bulk message was begun since a frame was received.
    is_in_bulk: bool,
}

impl Forecast {
    #[inline(always)]
    pub(crate) fn sent_short(&mut self, ring: &mut Producer) {
        self.run = self.run.wrapping_add(1);
        if self.run.is_multiple_of(STRIDE) {
            std::hint::cold_path();
            ring.prefetch_slots(AHEAD);
        }
    }

    #[inline]
    pub(crate) fn sent_long(&mut self) {
        self.run = 0;
    }

    /// A frame has arrived. Returns whether a short one is likely to follow it back.
    #[inline(always)]
    pub(crate) fn expects_reply(&mut self) -> bool {
        self.is_in_bulk = false;
        std::mem::take(&mut self.run) == 1
    }

    /// A bulk message begins. Returns whether it follows another without an answer between them.
    pub(crate) fn begins_bulk(&mut self) -> bool {
        std::mem::replace(&mut self.is_in_bulk, true)
    }
}
