//! Gather, scatter and all-gather.

use super::tree::Node;
use super::{Blocks, FEW, Planner, SMALL_TOTAL, Span, distances};

impl Planner<'_> {
    /// Small, even blocks go through the binary tree, and others straight to or from the root,
    /// which alone has `blocks`.
    pub(crate) fn gather_or_scatter(
        &mut self,
        gathers: bool,
        root: usize,
        own: Span,
        blocks: Option<&Blocks>,
        is_even: bool,
    ) {
        let down = if gathers { Self::recv } else { Self::send };
        let up = if gathers { Self::send } else { Self::recv };
        let keep = |this: &mut Self, place| match gathers {
            true => this.copy(own, place),
            false => this.copy(place, own),
        };
        if !is_even || self.size <= FEW || own.len > SMALL_TOTAL / self.size {
            let Some(blocks) = blocks else { return up(self, root, own) };
            for distance in 1..self.size {
                down(self, self.ahead(distance), blocks.of(self.ahead(distance)));
                self.limit(2 * FEW);
            }
            return keep(self, blocks.of(root));
        }
        let Node { parent, ranks, children } = self.node(root);
        let all = blocks.map_or_else(|| self.scratch(ranks.len() * own.len), |it| it.whole);
        let at = |rank: usize| (rank - ranks.start) * own.len;
        if let Some(parent) = parent.filter(|_| !gathers) {
            up(self, parent, all);
        }
        for (child, below) in children.into_iter().flatten() {
            down(self, child, all.part(at(below.start)..at(below.end)));
        }
        keep(self, all.part(at(self.me)..at(self.me + 1)));
        if let Some(parent) = parent.filter(|_| gathers) {
            up(self, parent, all);
        }
    }

    pub(crate) fn all_gather(&mut self, own: Span, blocks: &Blocks) {
        if self.exchanges_by_cells(blocks) {
            self.exchange_by_cells(|_| own, blocks);
        } else if self.size > 4 && blocks.whole.len <= SMALL_TOTAL {
            self.gather_by_bruck(own, blocks);
        } else if self.size <= FEW {
            self.copy_beside(own, blocks.of(self.me), |this| {
                (1..this.size).for_each(|it| this.send(this.ahead(it), own));
                (1..this.size)
                    .for_each(|it| this.recv(this.behind(it), blocks.of(this.behind(it))));
            });
        } else {
            self.copy(own, blocks.of(self.me));
            self.gather_by_ring(|rank| blocks.of(rank));
        }
    }

    /// The blocks in scratch start with this rank's, and each step doubles those known.
    fn gather_by_bruck(&mut self, own: Span, blocks: &Blocks) {
        let (me, size, all) = (self.me, self.size, self.scratch(blocks.whole.len));
        let end_of = |count: usize| {
            let wrapped = blocks.of_ranks(0..(me + count).saturating_sub(size));
            blocks.of_ranks(me..size.min(me + count)).len + wrapped.len
        };
        self.copy(own, all.first(own.len));
        for distance in distances(size) {
            let count = distance.min(size - distance);
            self.send(self.behind(distance), all.first(end_of(count)));
            self.recv(self.ahead(distance), all.part(end_of(distance)..end_of(distance + count)));
        }
        self.copy(all.first(end_of(size - me)), blocks.of_ranks(me..size));
        self.copy(all.part(end_of(size - me)..all.len), blocks.of_ranks(0..me));
    }

    /// This rank's block is in its place.
    pub(super) fn gather_by_ring(&mut self, block: impl Fn(usize) -> Span) {
        for step in 1..self.size {
            self.recv(self.behind(1), block(self.behind(step)));
            self.send(self.ahead(1), block(self.behind(step - 1)));
            self.limit(4);
        }
    }
}
