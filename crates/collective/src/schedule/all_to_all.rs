//! All-to-all.

use super::{Blocks, FEW, PIECE, Planner, SMALL_TOTAL, distances};

/// Up to this many bytes, a block is cheaper to forward than to send by itself.
const TINY_BLOCK: usize = 256;

impl Planner<'_> {
    /// Pairwise, with a bounded number in flight.
    pub(crate) fn all_to_all(&mut self, from: &Blocks, into: &Blocks, is_even: bool) {
        let is_tiny = from.longest() <= TINY_BLOCK && from.whole.len <= SMALL_TOTAL;
        if is_even && self.exchanges_by_cells(into) {
            return self.exchange_by_cells(|rank| from.of(rank), into);
        } else if is_even && is_tiny && self.size > FEW {
            return self.exchange_by_bruck(from, into);
        }
        self.copy_beside(from.of(self.me), into.of(self.me), |this| {
            for distance in 1..this.size {
                this.send(this.ahead(distance), from.of(this.ahead(distance)));
                this.recv(this.behind(distance), into.of(this.behind(distance)));
                this.limit(2 * FEW);
            }
        });
    }

    /// A block's index in scratch is how far it has to go, and it moves once for each bit of that.
    fn exchange_by_bruck(&mut self, from: &Blocks, into: &Blocks) {
        let (me, size) = (self.me, self.size);
        let all = from.within(self.scratch(from.whole.len));
        let [out, back] = [(); 2].map(|()| self.scratch(from.whole.len));
        self.copy(from.of_ranks(me..size), all.of_ranks(0..size - me));
        self.copy(from.of_ranks(0..me), all.of_ranks(size - me..size));
        for distance in distances(size) {
            let mut len = 0;
            let runs = Vec::from_iter((distance..size).step_by(2 * distance).map(|first| {
                let run = all.of_ranks(first..size.min(first + distance));
                len += run.len;
                (run, len - run.len..len)
            }));
            runs.iter().for_each(|(run, packed)| self.copy(*run, out.part(packed.clone())));
            self.send(self.ahead(distance), out.first(len));
            self.recv(self.behind(distance), back.first(len));
            runs.into_iter().for_each(|(run, packed)| self.copy(back.part(packed), run));
        }
        (0..size).for_each(|distance| self.copy(all.of(distance), into.of(self.behind(distance))));
    }

    /// Pairs swap their blocks through scratch. A last piece is never full, so that two ranks that
    /// disagree about a length find out.
    pub(crate) fn all_to_all_in_place(&mut self, blocks: &Blocks, is_even: bool) {
        if is_even && self.exchanges_by_cells(blocks) {
            return self.exchange_by_cells(|rank| blocks.of(rank), blocks);
        }
        let rooms = [(); 4].map(|()| self.scratch(PIECE.min(blocks.longest())));
        let mut rooms = rooms.into_iter().cycle();
        for round in 0..self.size {
            let partner = (round + self.size - self.me) % self.size;
            if partner == self.me {
                continue;
            }
            let block = blocks.of(partner);
            for (index, room) in (0..=block.len / PIECE).zip(&mut rooms) {
                let piece = block.piece(index, PIECE);
                self.copy(piece, room.first(piece.len));
                self.send(partner, room.first(piece.len));
                self.recv(partner, piece);
                self.limit(6);
            }
        }
    }
}
