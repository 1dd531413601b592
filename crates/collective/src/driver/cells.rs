//! Cells: shared memory through which the ranks of a group on one host pass data without messages.
//!
//! Each rank of a pair holds [`CELLS`] of them. It gives one away with each piece that it puts, and
//! keeps the cell of each piece that it takes, for its own piece of that many later. So a core
//! writes only lines that it has just read, which takes half as many misses as a ring in each
//! direction, and nothing has to be acknowledged.

use std::any::Any;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use crate::schedule::{CELLS, cell_len};

/// Processors fetch lines in pairs, so words that are polled get this much to themselves.
const LINES: usize = 128;
/// So much data fits in the line of its header.
const INLINE: usize = 64 - size_of::<Header>();
/// How often a rank with a core of its own looks for a piece before it asks to be woken. That takes
/// some microseconds, beside which the message that wakes it costs little.
const LOOKS: u32 = 256;

#[repr(C)]
struct Header {
    /// Of the piece in its direction, from 1. It is written last.
    number: AtomicU64,
    /// Of the call that put it.
    signature: AtomicU64,
}

/// This rank's side of a pair.
#[derive(Debug)]
struct Pair {
    /// In this rank's window, and in the other's. Each is a word with the number of the piece that
    /// its owner sleeps for, or 0, and then the cells that its owner starts with.
    halves: [*mut u8; 2],
    /// The numbers of the last piece that was put, that was taken or passed over, and that is known
    /// to have arrived.
    put: u64,
    taken: u64,
    arrived: u64,
}

/// A piece that another rank puts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Piece {
    pub(super) from: usize,
    number: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Cells {
    /// By rank. This rank's own is not used.
    pairs: Vec<Pair>,
    stride: usize,
    looks: u32,
    _windows: Option<Box<dyn Any>>,
}

impl Cells {
    /// The length of each rank's window in a group of `size`.
    pub(crate) fn window_len(size: usize) -> usize {
        (size - 1) * Self::half_len(size)
    }

    fn half_len(size: usize) -> usize {
        LINES + CELLS * (LINES + cell_len(size))
    }

    /// # Safety
    /// `starts` must lead to each rank's window, of [`Cells::window_len`] bytes that began as zeros
    /// and are aligned for words. They must last as long as `windows`, and no other thread may
    /// reach them at these addresses.
    pub(crate) unsafe fn new(
        me: usize,
        starts: &[*mut u8],
        windows: Box<dyn Any>,
        has_core: bool,
    ) -> Self {
        let size = starts.len();
        let half = |owner: usize, other: usize| {
            let index = (other + size - owner - 1) % size % (size - 1);
            starts[owner].wrapping_add(index * Self::half_len(size))
        };
        let pair =
            |rank| Pair { halves: [half(me, rank), half(rank, me)], put: 0, taken: 0, arrived: 0 };
        Self {
            pairs: (0..size).map(pair).collect(),
            stride: LINES + cell_len(size),
            looks: if has_core { LOOKS } else { 0 },
            _windows: Some(windows),
        }
    }

    /// The cell of a piece of this rank's, or of one that `is_theirs`.
    #[inline(always)]
    fn cell(&self, rank: usize, number: u64, is_theirs: bool) -> *mut u8 {
        let index = number as usize % (2 * CELLS);
        let half = self.pairs[rank].halves[(index / CELLS) ^ usize::from(is_theirs)];
        half.wrapping_add(LINES + index % CELLS * self.stride)
    }

    #[inline(always)]
    fn header(&self, rank: usize, number: u64, is_theirs: bool) -> &Header {
        // SAFETY: the cell is within a window, and its header is only ever used as atomics.
        unsafe { &*self.cell(rank, number, is_theirs).cast() }
    }

    #[inline(always)]
    fn body(&self, rank: usize, number: u64, is_theirs: bool, len: usize) -> *mut u8 {
        let offset = if len <= INLINE { size_of::<Header>() } else { LINES };
        self.cell(rank, number, is_theirs).wrapping_add(offset)
    }

    #[inline(always)]
    fn sleeps_for(&self, rank: usize, is_theirs: bool) -> &AtomicU64 {
        // SAFETY: the word is within a window, and is only ever used as an atomic.
        unsafe { &*self.pairs[rank].halves[usize::from(is_theirs)].cast() }
    }

    #[inline(always)]
    pub(super) fn next_from(&self, from: usize) -> Piece {
        Piece { from, number: self.pairs[from].taken + 1 }
    }

    /// The piece that brings the cell for the next one to `rank`, unless it is known to have come.
    #[inline(always)]
    pub(super) fn missing_cell(&self, rank: usize) -> Option<Piece> {
        let Pair { put, arrived, .. } = self.pairs[rank];
        (put >= arrived + CELLS as u64)
            .then(|| Piece { from: rank, number: put + 1 - CELLS as u64 })
    }

    #[inline(always)]
    pub(super) fn has_arrived(&mut self, Piece { from, number }: Piece) -> bool {
        let has_arrived = self.header(from, number, true).number.load(Acquire) == number;
        if has_arrived {
            self.pairs[from].arrived = number;
        }
        has_arrived
    }

    /// Polls for a short while, if that keeps no other rank from a core.
    #[inline(always)]
    pub(super) fn arrives_soon(&mut self, piece: Piece) -> bool {
        for _ in 0..self.looks {
            if self.has_arrived(piece) {
                return true;
            }
            std::hint::spin_loop();
        }
        self.has_arrived(piece)
    }

    /// Asks to be woken for a piece. Returns `false` if it has come, and nobody has seen the wish.
    pub(super) fn ask_to_be_woken(&mut self, piece: Piece) -> bool {
        self.sleeps_for(piece.from, false).store(piece.number, Relaxed);
        // Either this rank sees the piece, or the other sees the wish after its own fence.
        fence(SeqCst);
        !self.has_arrived(piece) || self.sleeps_for(piece.from, false).swap(0, Relaxed) == 0
    }

    /// Whether `rank` sleeps for a piece that has been put. The caller must then wake it. A rank
    /// that has just fallen asleep is certain to be found only after a `SeqCst` fence.
    #[inline(always)]
    pub(super) fn claim_sleeper(&self, rank: usize) -> bool {
        let word = self.sleeps_for(rank, true);
        let number = word.load(Relaxed);
        (1..=self.pairs[rank].put).contains(&number)
            && word.compare_exchange(number, 0, Relaxed, Relaxed).is_ok()
    }

    /// Where the next piece for `rank` goes, if it has `len` bytes. Its cell must not be missing.
    #[inline(always)]
    pub(super) fn room(&self, rank: usize, len: usize) -> *mut u8 {
        self.body(rank, self.pairs[rank].put + 1, false, len)
    }

    /// Gives `rank` the piece that has been written to its room.
    #[inline(always)]
    pub(super) fn put(&mut self, rank: usize, signature: u64) {
        self.pairs[rank].put += 1;
        let number = self.pairs[rank].put;
        let header = self.header(rank, number, false);
        header.signature.store(signature, Relaxed);
        header.number.store(number, Release);
    }

    /// The data of the next piece, which has arrived. `None` if it is for another call.
    #[inline(always)]
    pub(super) fn take(&mut self, rank: usize, len: usize, signature: u64) -> Option<*mut u8> {
        self.pass(rank);
        let number = self.pairs[rank].taken;
        let is_right = self.header(rank, number, true).signature.load(Relaxed) == signature;
        is_right.then(|| self.body(rank, number, true, len))
    }

    /// Does without the next piece, which need not have arrived.
    #[inline(always)]
    pub(super) fn pass(&mut self, rank: usize) {
        self.pairs[rank].taken += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_has_one_layout() {
        let _watchdog = tagwire_testkit::watchdog();
        let len = Cells::window_len(3);
        assert_eq!([len, Cells::window_len(8)], [2 * (128 + 4 * 131_200), 7 * (128 + 4 * 65_664)]);
        let mut words = vec![0u64; 3 * len / 8];
        let first = words.as_mut_ptr().cast::<u8>();
        let starts = [0, 1, 2].map(|rank| first.wrapping_add(rank * len));
        // SAFETY: the words are zeros, and outlast it.
        let mut cells = unsafe { Cells::new(0, &starts, Box::new(()), false) };
        let rooms = [48, 49].map(|len| cells.room(2, len).addr() - first.addr());
        cells.put(2, 77);
        assert!(cells.ask_to_be_woken(cells.next_from(1)));
        let cell = len / 2 + 128 + 131_200;
        let written = words.iter().enumerate().filter(|it| *it.1 != 0);
        let written = Vec::from_iter(written.map(|(index, &word)| (8 * index, word)));
        assert_eq!(written, [(0, 1), (cell, 1), (cell + 8, 77)]);
        assert_eq!(rooms, [cell + 16, cell + 128]);
    }
}
