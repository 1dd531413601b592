//! How the two ends share a standby offer: one word says how much of it is spoken for.
//!
//! The sender claims bytes and then sends them in frames. The receiver reads bytes and then claims
//! them, so a read that fails or comes too late changes nothing, and the sender never waits for it.

use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::atomic::AtomicU64;
use crate::layout::TRANSFERS;

const POSITION_BITS: u32 = 40;
/// Marks the serial number of a standby offer, and its cursor.
pub(super) const STANDBY: u64 = 1 << 63;
/// The longest standby offer: 1 TiB.
pub(super) const MAX_LEN: usize = (1 << POSITION_BITS) - 1;

/// The cursor of one offer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cursor<'a> {
    word: &'a AtomicU64,
    /// The word while nothing is claimed. It tells this offer from others in its slot.
    start: u64,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(word: &'a AtomicU64, serial: u64) -> Self {
        Self { word, start: Self::start(serial) }
    }

    pub(super) fn start(serial: u64) -> u64 {
        STANDBY | (serial / TRANSFERS as u64) << POSITION_BITS
    }

    /// `None` once the offer is revoked.
    pub(super) fn position(self) -> Option<usize> {
        self.position_in(self.word.load(Acquire))
    }

    /// Claims `count` bytes if the cursor is still `at`, and otherwise says where it is.
    pub(super) fn claim(self, at: usize, count: usize) -> Result<(), Option<usize>> {
        let (old, new) = (self.start | at as u64, self.start | (at + count) as u64);
        let claimed = self.word.compare_exchange(old, new, AcqRel, Acquire);
        claimed.map(drop).map_err(|word| self.position_in(word))
    }

    fn position_in(self, word: u64) -> Option<usize> {
        Some((word ^ self.start) as usize).filter(|&position| position <= MAX_LEN)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn bytes_are_claimed_once_and_only_of_their_own_offer() {
        let _watchdog = tagwire_testkit::watchdog();
        let word = AtomicU64::new(Cursor::start(0x41));
        let cursor = Cursor::new(&word, 0x41);
        assert_eq!((cursor.claim(0, 0x100), cursor.claim(0, 8)), (Ok(()), Err(Some(0x100))));
        assert_eq!(word.load(Acquire), 0x8000_0100_0000_0100, "the golden word");
        assert_eq!(Cursor::new(&word, 0x81).claim(0x100, 8), Err(None));
    }
}
