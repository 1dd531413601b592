//! All-reduce and reduce-scatter.

use super::planner::Hierarchy;
use super::{Blocks, FEW, PIECE, Planner, SMALL_TOTAL, Span, distances};

/// Up to this many bytes, fewer steps count for more than fewer bytes.
pub(super) const SHORT: usize = 16 << 10;
/// A ring's many steps pay once each moves this many bytes.
const RING_BLOCK: usize = 32 << 10;
/// Enough to pay for a system call, or for a turn on a shared core.
const SEGMENT: usize = 512 << 10;

impl Planner<'_> {
    /// What goes through all the levels of a hierarchy at a time.
    pub(super) fn segment(&self, hierarchy: &Hierarchy) -> usize {
        self.whole_elements(SEGMENT.max(hierarchy.leaders.len() * 2 * RING_BLOCK))
    }

    /// On several hosts: within each, then between them, then back.
    pub(crate) fn all_reduce(&mut self, input: Span, output: Span) {
        let Some(hierarchy) = self.hierarchy(0).filter(|_| self.may_reorder) else {
            return self.all_reduce_flat(input, output);
        };
        let (segment, divides) = (self.segment(&hierarchy), self.divides);
        let segments = input.pieces(segment);
        // The ranks of a host feed their leader one segment while it trades the last.
        for index in 0..=segments {
            if index < segments {
                let (from, into) = (input.piece(index, segment), output.piece(index, segment));
                self.divides = false;
                self.among(&hierarchy.host, |this| this.reduce(0, from, into));
                self.divides = divides;
            }
            if let Some(sum) = index.checked_sub(1).map(|index| output.piece(index, segment)) {
                self.among(&hierarchy.leaders, |this| this.all_reduce_flat(sum, sum));
                self.among(&hierarchy.host, |this| this.spread(0, sum));
            }
        }
    }

    fn all_reduce_flat(&mut self, input: Span, output: Span) {
        let (size, element) = (self.size, self.element);
        if size == 1 {
            return self.copy(input, output);
        } else if self.has_cells() {
            return self.all_reduce_by_cells(input, output);
        } else if input.len <= SHORT {
            return self.butterfly(input, output, false);
        }
        let is_ring = self.may_reorder && input.len / size >= RING_BLOCK;
        if size > FEW && !is_ring {
            let segment = self.whole_elements(2 * SEGMENT);
            for index in 0..input.pieces(segment) {
                let (from, into) = (input.piece(index, segment), output.piece(index, segment));
                self.nested(|this| this.butterfly(from, into, true));
                self.limit(0);
            }
            return;
        }
        let (from, into) =
            (Blocks::balanced(input, size, element), Blocks::balanced(output, size, element));
        self.reduce_blocks(&from, into.of(self.me), Some(&into));
    }

    pub(crate) fn reduce_scatter(&mut self, blocks: &Blocks, own: Span) {
        if self.size == 1 {
            self.copy(blocks.whole, own);
        } else if self.has_cells() {
            self.reduce_blocks_by_cells(blocks, own, None);
        } else if self.size > FEW && blocks.whole.len <= SMALL_TOTAL {
            let all = blocks.within(self.scratch(blocks.whole.len));
            self.all_reduce(blocks.whole, all.whole);
            self.copy(all.of(self.me), own);
        } else if self.size <= FEW || self.may_reorder {
            self.reduce_blocks(blocks, own, None);
        } else {
            for root in 0..self.size {
                self.nested(|this| this.reduce(root, blocks.of(root), own));
            }
        }
    }

    /// Recursive doubling or, if it `halves`, Rabenseifner's algorithm. Both keep the ranks' order.
    /// Beyond a power of two, the lowest ranks pair up, and one of each pair takes part.
    fn butterfly(&mut self, input: Span, output: Span, halves: bool) {
        let (me, players) = (self.me, 1 << self.size.ilog2());
        let pairs = self.size - players;
        if me < 2 * pairs && me.is_multiple_of(2) {
            self.send(me + 1, input);
            return self.recv(me + 1, output);
        }
        let (room, mut sum) = (self.scratch(input.len), input);
        if me < 2 * pairs {
            self.recv(me - 1, room);
            self.combine(room, std::mem::replace(&mut sum, output), output);
        }
        let place = if me < 2 * pairs { me / 2 } else { me - pairs };
        let (mut kept, mut rounds) = (0..input.len, Vec::new());
        for distance in distances(players) {
            let (other, is_lower) = (place ^ distance, place & distance == 0);
            let partner = other + pairs.min(other + 1);
            let mut given = kept.clone();
            if halves {
                let middle = kept.start + kept.len() / self.element / 2 * self.element;
                let (low, high) = (kept.start..middle, middle..kept.end);
                (kept, given) = if is_lower { (low, high) } else { (high, low) };
                rounds.push((partner, kept.clone(), given.clone()));
            }
            let (ours, theirs) = (sum.part(kept.clone()), room.first(kept.len()));
            self.send(partner, sum.part(given));
            self.recv(partner, theirs);
            let (lower, upper) = if is_lower { (ours, theirs) } else { (theirs, ours) };
            self.combine(lower, upper, output.part(kept.clone()));
            sum = output;
        }
        self.conclude(output.part(kept));
        for (partner, kept, given) in rounds.into_iter().rev() {
            self.recv(partner, output.part(given));
            self.send(partner, output.part(kept));
        }
        if me < 2 * pairs {
            self.send(me - 1, output);
        }
    }

    /// Reduces each block at its rank, piece by piece. With `all`, each piece then goes to every
    /// rank while it is still in the cache.
    fn reduce_blocks(&mut self, from: &Blocks, own: Span, all: Option<&Blocks>) {
        let piece = self.whole_elements(if self.size <= FEW { SEGMENT } else { PIECE });
        let pieces = from.longest().div_ceil(piece).max(1);
        if self.size <= FEW {
            return self.reduce_directly(from, own, all, (piece, pieces));
        }
        let rooms = [(); 2].map(|()| self.scratch(piece.min(from.longest())));
        for index in 0..pieces {
            let mut sum = from.of(self.behind(1)).piece(index, piece);
            for step in 2..=self.size {
                let ours = from.of(self.behind(step)).piece(index, piece);
                let theirs = rooms[step % 2].first(ours.len);
                self.send(self.ahead(1), sum);
                self.recv(self.behind(1), theirs);
                sum = if step == self.size { own.piece(index, piece) } else { theirs };
                self.combine(theirs, ours, sum);
                self.limit(4);
            }
            self.conclude(sum);
            if let Some(all) = all {
                self.gather_by_ring(|rank| all.of(rank).piece(index, piece));
            }
        }
    }

    /// Every rank sends to every other, which takes the fewest turns on a shared core and keeps
    /// the ranks' order. Each receive is posted before its message can have been sent.
    fn reduce_directly(
        &mut self,
        from: &Blocks,
        own: Span,
        all: Option<&Blocks>,
        (piece, pieces): (usize, usize),
    ) {
        const DEPTH: usize = 3;
        let (me, size) = (self.me, self.size);
        let others = Vec::from_iter((1..size).map(|distance| self.ahead(distance)));
        let rooms = (0..pieces.min(DEPTH) * (size - 1)).map(|_| self.scratch(piece.min(own.len)));
        let rooms = Vec::from_iter(rooms);
        let contribution = |rank: usize, index: usize| match (rank + size - me) % size {
            0 => from.of(me).piece(index, piece),
            distance => {
                rooms[index % DEPTH * (size - 1) + distance - 1].first(own.piece(index, piece).len)
            }
        };
        let expect = |this: &mut Self, index| {
            for &rank in others.iter().filter(|_| index < pieces) {
                this.recv(rank, contribution(rank, index));
            }
        };
        (0..DEPTH - 1).for_each(|index| expect(self, index));
        for index in 0..=pieces {
            for &rank in others.iter().filter(|_| index < pieces) {
                self.send(rank, from.of(rank).piece(index, piece));
            }
            if let Some(index) = index.checked_sub(1) {
                let (mut sum, result) = (contribution(0, index), own.piece(index, piece));
                for rank in 1..size {
                    let into = if rank < me { sum } else { result };
                    self.combine(
                        std::mem::replace(&mut sum, into),
                        contribution(rank, index),
                        into,
                    );
                }
                self.conclude(result);
                others.iter().filter(|_| all.is_some()).for_each(|&rank| self.send(rank, result));
            }
            if let Some(all) = all.filter(|_| index < pieces) {
                others.iter().for_each(|&rank| self.recv(rank, all.of(rank).piece(index, piece)));
            }
            expect(self, index + DEPTH - 1);
            self.limit(4 * DEPTH * size);
        }
    }
}
