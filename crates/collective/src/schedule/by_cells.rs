//! The algorithms for a few ranks on one host, which pass pieces in cells and send no messages.
//!
//! Reductions read straight from the cells, and combine in the same order as those by messages, so
//! the bits do not depend on which is used.

use super::all_reduce::SHORT;
use super::{Area, Blocks, Planner, Span, cell_len};

/// With a core for each rank, pieces of this many bytes stay in the cache until they are used. On
/// shared cores they fill their cells, since each may cost a turn.
const CACHED_PIECE: usize = 32 << 10;
/// Up to this many bytes to all other ranks together, each reduces all the data by itself.
const WHOLE: usize = 16 << 10;
/// Only a root's cells carry data, so longer messages are as quick.
const LONGEST_BROADCAST: usize = 16 << 10;
/// Longer blocks leave the cache anyway, so their pieces fill their cells.
const CACHED_BLOCK: usize = 512 << 10;
/// It bounds the size of a schedule.
const LONGEST_BLOCK: usize = 64 << 20;

const NOTHING: Span = Span::whole(Area::Scratch, 0);

impl Planner<'_> {
    pub(super) fn has_cells(&self) -> bool {
        self.layout.placement.has_cells && self.element <= cell_len(self.size)
    }

    pub(super) fn exchanges_by_cells(&self, blocks: &Blocks) -> bool {
        self.has_cells() && blocks.longest() <= LONGEST_BLOCK
    }

    /// A root can be only a few calls ahead, which on shared cores would cost many turns.
    pub(super) fn broadcasts_by_cells(&self, data: Span) -> bool {
        self.has_cells() && self.layout.placement.has_cores && data.len <= LONGEST_BROADCAST
    }

    fn piece_len(&self) -> usize {
        let has_cores = self.layout.placement.has_cores;
        self.whole_elements(if has_cores { CACHED_PIECE } else { cell_len(self.size) })
    }

    fn put_to_all(&mut self, piece: impl Fn(usize) -> Span) {
        for distance in 1..self.size {
            self.put(self.ahead(distance), piece(self.ahead(distance)));
        }
    }

    fn take_from_all(&mut self, place: impl Fn(usize) -> Span) {
        for distance in 1..self.size {
            let (rank, into) = (self.behind(distance), place(self.behind(distance)));
            let piece = self.take(rank, into.len);
            self.copy(piece, into);
        }
    }

    pub(super) fn barrier_by_cells(&mut self) {
        self.put_to_all(|_| NOTHING);
        self.take_from_all(|_| NOTHING);
    }

    /// The root gets an empty cell for each full one, and does not wait for it.
    pub(super) fn broadcast_by_cells(&mut self, root: usize, data: Span) {
        if self.me == root {
            self.put_to_all(|_| data);
            (1..self.size).for_each(|distance| self.pass(self.ahead(distance)));
        } else {
            self.put(root, NOTHING);
            let piece = self.take(root, data.len);
            self.copy(piece, data);
        }
    }

    /// Gives each rank the block `from` it, and gets its own `into` place. They may be the same.
    pub(super) fn exchange_by_cells(&mut self, from: impl Fn(usize) -> Span, into: &Blocks) {
        let (me, is_cached) = (self.me, into.longest() <= CACHED_BLOCK);
        let piece = if is_cached { self.piece_len() } else { cell_len(self.size) };
        let mut own = from(me);
        // One long copy is quicker than its pieces, unless those are being read for others too.
        if !is_cached && own != from(self.ahead(1)) {
            self.copy(std::mem::replace(&mut own, into.of(me)), into.of(me));
        }
        let pieces = into.longest().div_ceil(piece).max(1);
        for index in 0..=pieces {
            if index < pieces {
                self.put_to_all(|rank| from(rank).piece(index, piece));
                self.copy(own.piece(index, piece), into.of(me).piece(index, piece));
            }
            if let Some(index) = index.checked_sub(1) {
                self.take_from_all(|rank| into.of(rank).piece(index, piece));
            }
        }
    }

    pub(super) fn all_reduce_by_cells(&mut self, input: Span, output: Span) {
        if input.len * (self.size - 1) <= WHOLE {
            self.put_to_all(|_| input);
            return self.reduce_pieces(input, output, true);
        }
        let [from, into] = [input, output].map(|it| Blocks::balanced(it, self.size, self.element));
        self.reduce_blocks_by_cells(&from, into.of(self.me), Some(&into));
    }

    /// Reduces each block at its rank, piece by piece. With `all`, each piece then goes to every rank.
    pub(super) fn reduce_blocks_by_cells(
        &mut self,
        from: &Blocks,
        own: Span,
        all: Option<&Blocks>,
    ) {
        let (piece, is_tree) = (self.piece_len(), all.is_some() && from.whole.len <= SHORT);
        let pieces = from.longest().div_ceil(piece).max(1);
        for turn in 0..pieces + 2 {
            let [putting, reducing, gathering] =
                [0, 1, 2].map(|lag| turn.checked_sub(lag).filter(|&index| index < pieces));
            if let Some(index) = putting {
                self.put_to_all(|rank| from.of(rank).piece(index, piece));
            }
            if let Some(index) = reducing {
                let result = own.piece(index, piece);
                self.reduce_pieces(from.of(self.me).piece(index, piece), result, is_tree);
                if all.is_some() {
                    self.put_to_all(|_| result);
                }
            }
            if let (Some(index), Some(all)) = (gathering, all) {
                self.take_from_all(|rank| all.of(rank).piece(index, piece));
            }
        }
    }

    /// Combines `ours` with a piece from each other rank: as recursive doubling does if it
    /// `is_tree`, and else from the lowest rank up. Partial results stay in the cells.
    fn reduce_pieces(&mut self, ours: Span, result: Span, is_tree: bool) {
        let mut terms = vec![ours; self.size];
        for distance in 1..self.size {
            terms[self.behind(distance)] = self.take(self.behind(distance), ours.len);
        }
        while terms.len() > 1 {
            let pairs = match terms.len() {
                _ if !is_tree => 1,
                count if count.is_power_of_two() => count / 2,
                count => count - (1 << count.ilog2()),
            };
            for at in 0..pairs {
                let (lower, upper) = (terms[at], terms.remove(at + 1));
                let cell = if lower == ours { upper } else { lower };
                terms[at] = if terms.len() == 1 { result } else { cell };
                self.combine(lower, upper, terms[at]);
            }
        }
        self.conclude(result);
    }
}
