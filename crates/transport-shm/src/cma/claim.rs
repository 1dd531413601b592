//! How the two ends share the chunks of one pull.
//!
//! The receiver takes chunks from the front and the sender from the back, so that a buffer used
//! again finds each half in the cache of the core that copies it.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use super::atomic::AtomicU64;

/// The most that one progress call copies in one direction.
const MAX_CHUNK: usize = 512 << 10;
const INDEX_BITS: u32 = 23;
const INDEX_MASK: u64 = (1 << INDEX_BITS) - 1;
const WRITING: u64 = 1 << (2 * INDEX_BITS);
const WITHDRAWN: u64 = WRITING << 1;
const TICKET_SHIFT: u32 = 48;

/// The longest pull: 2 TiB.
pub(super) const MAX_LEN: usize = MAX_CHUNK << (INDEX_BITS - 1);

/// The cutting of a pull into an even number of equal chunks, as far as whole pages allow.
#[derive(Clone, Copy, Debug)]
pub(super) struct Chunks {
    pub(super) size: usize,
    pub(super) count: u32,
}

impl Chunks {
    /// `len` is in `1..=MAX_LEN`.
    pub(super) fn of(len: usize) -> Self {
        let size = len.div_ceil(2 * len.div_ceil(2 * MAX_CHUNK)).next_multiple_of(4096);
        Self { size, count: len.div_ceil(size) as u32 }
    }

    pub(super) fn offset(self, index: u32) -> usize {
        index as usize * self.size
    }
}

/// The contents of a claim word. Chunks `front..back` are unclaimed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Claims {
    /// Tells this pull from earlier ones, whose invitations may still be in the ring.
    pub(super) ticket: u16,
    pub(super) front: u32,
    pub(super) back: u32,
    /// The sender is writing chunk `back`.
    pub(super) writing: bool,
    /// The receiver grants no more.
    pub(super) withdrawn: bool,
}

impl Claims {
    pub(super) fn open(word: &AtomicU64, ticket: u16, chunks: Chunks) {
        let all = Self { ticket, front: 0, back: chunks.count, writing: false, withdrawn: false };
        word.store(all.pack(), Release);
    }

    pub(super) fn load(word: &AtomicU64) -> Self {
        Self::unpack(word.load(Acquire))
    }

    pub(super) fn withdraw(word: &AtomicU64) {
        word.fetch_or(WITHDRAWN, AcqRel);
    }

    /// Replaces `self` in `word`, unless the peer changed it first.
    pub(super) fn replace(self, word: &AtomicU64, next: Self) -> bool {
        word.compare_exchange(self.pack(), next.pack(), AcqRel, Acquire).is_ok()
    }

    /// Sender: ends the write of a claimed chunk, and hands the chunk back unless it was `written`.
    pub(super) fn end_write(word: &AtomicU64, written: bool) {
        word.fetch_sub(if written { WRITING } else { WRITING - (1 << INDEX_BITS) }, Release);
    }

    fn pack(self) -> u64 {
        u64::from(self.front)
            | u64::from(self.back) << INDEX_BITS
            | if self.writing { WRITING } else { 0 }
            | if self.withdrawn { WITHDRAWN } else { 0 }
            | u64::from(self.ticket) << TICKET_SHIFT
    }

    fn unpack(word: u64) -> Self {
        Self {
            ticket: (word >> TICKET_SHIFT) as u16,
            front: (word & INDEX_MASK) as u32,
            back: (word >> INDEX_BITS & INDEX_MASK) as u32,
            writing: word & WRITING != 0,
            withdrawn: word & WITHDRAWN != 0,
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn chunks_cover_every_length() {
        let _watchdog = tagwire_testkit::watchdog();
        let near_powers = (1..41).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (1 << bits) + 1]);
        for len in near_powers.chain([3_000_000, MAX_LEN]) {
            let chunks = Chunks::of(len);
            assert!(chunks.size <= MAX_CHUNK && u64::from(chunks.count) <= INDEX_MASK);
            assert!(chunks.offset(chunks.count - 1) < len && len <= chunks.offset(chunks.count));
        }
    }

    #[test]
    fn a_failed_write_returns_its_chunk() {
        let _watchdog = tagwire_testkit::watchdog();
        let word = AtomicU64::new(0);
        Claims::open(&word, 7, Chunks::of(65536));
        let fresh = Claims::load(&word);
        assert!(fresh.replace(&word, Claims { back: 1, writing: true, ..fresh }));
        assert_eq!(word.load(Acquire), 0x0007_4000_0080_0000, "the golden word");
        Claims::withdraw(&word);
        Claims::end_write(&word, false);
        assert_eq!(Claims::load(&word), Claims { withdrawn: true, ..fresh });
    }
}
