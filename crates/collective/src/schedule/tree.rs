//! Barrier, broadcast, reduce and scan.

use std::ops::Range;

use super::{Area, PIECE, Planner, Span, distances};

/// Up to this many bytes, a broadcast is not worth a pipeline.
const SHORT_BROADCAST: usize = 32 << 10;
/// How many pieces a pipeline receives ahead.
const AHEAD: usize = 4;

/// A rank's place in a balanced binary tree in which lower ranks are always to the left. So each
/// subtree is a range of ranks, and reductions keep their order whichever rank is the root.
pub(super) struct Node {
    pub(super) parent: Option<usize>,
    pub(super) ranks: Range<usize>,
    /// The left one and the right one, each with its subtree.
    pub(super) children: [Option<(usize, Range<usize>)>; 2],
}

impl Planner<'_> {
    pub(super) fn node(&self, root: usize) -> Node {
        let subtree = |ranks: Range<usize>| {
            (!ranks.is_empty()).then(|| (ranks.start.midpoint(ranks.end), ranks))
        };
        let (mut parent, mut at, mut ranks) = (None, root, 0..self.size);
        loop {
            let [left, right] = [subtree(ranks.start..at), subtree(at + 1..ranks.end)];
            if at == self.me {
                return Node { parent, ranks, children: [left, right] };
            }
            parent = Some(at);
            (at, ranks) = if self.me < at { left } else { right }.expect("it holds this rank");
        }
    }

    /// Dissemination.
    pub(crate) fn barrier(&mut self) {
        if self.has_cells() {
            return self.barrier_by_cells();
        }
        let nothing = Span::whole(Area::Scratch, 0);
        for distance in distances(self.size) {
            self.send(self.ahead(distance), nothing);
            self.recv(self.behind(distance), nothing);
            self.limit(0);
        }
    }

    pub(crate) fn broadcast(&mut self, root: usize, data: Span) {
        if self.broadcasts_by_cells(data) {
            return self.broadcast_by_cells(root, data);
        }
        let Some(hierarchy) = self.hierarchy(root) else { return self.spread(root, data) };
        let segment = self.segment(&hierarchy);
        for index in 0..data.pieces(segment) {
            for ranks in [&hierarchy.leaders, &hierarchy.host] {
                self.among(ranks, |this| this.spread(0, data.piece(index, segment)));
            }
        }
    }

    /// A binomial tree for short data. Else a pipeline: down a chain if there are enough pieces to
    /// fill it, or down a binary tree.
    pub(super) fn spread(&mut self, root: usize, data: Span) {
        let (size, place) = (self.size, self.behind(root));
        let piece = if data.len <= SHORT_BROADCAST || size <= 2 { data.len.max(1) } else { PIECE };
        let pieces = data.pieces(piece);
        let (parent, children): (_, Vec<_>) = if pieces == 1 {
            let reach = if place == 0 { size } else { 1 << place.trailing_zeros() };
            let children = distances(reach).rev().filter(|distance| place + distance < size);
            ((place > 0).then(|| self.behind(reach)), children.map(|it| self.ahead(it)).collect())
        } else if pieces >= size {
            let next = (place + 1 < size).then(|| self.ahead(1));
            ((place > 0).then(|| self.behind(1)), next.into_iter().collect())
        } else {
            let Node { parent, children, .. } = self.node(root);
            (parent, children.into_iter().flatten().map(|(child, _)| child).collect())
        };
        for index in 0..pieces + AHEAD {
            if let Some(parent) = parent.filter(|_| index < pieces) {
                self.recv(parent, data.piece(index, piece));
            }
            for &child in children.iter().filter(|_| index >= AHEAD) {
                self.send(child, data.piece(index - AHEAD, piece));
            }
            self.limit(4 * AHEAD);
        }
    }

    /// A pipeline up the binary tree. Only the root uses `output`.
    pub(crate) fn reduce(&mut self, root: usize, input: Span, output: Span) {
        let (Node { parent, children, .. }, piece) = (self.node(root), self.whole_elements(PIECE));
        let rooms = children
            .map(|child| Some((child?.0, [(); 3].map(|()| self.scratch(piece.min(input.len))))));
        let arrivals = |index: usize| {
            let len = input.piece(index, piece).len;
            rooms.map(|it| it.map(|(child, rooms)| (child, rooms[index % 3].first(len))))
        };
        let pieces = input.pieces(piece);
        for index in 0..=pieces {
            for (child, room) in arrivals(index).into_iter().flatten().filter(|_| index < pieces) {
                self.recv(child, room);
            }
            let Some(index) = index.checked_sub(1) else { continue };
            let [left, right] = arrivals(index).map(|it| it.map(|(_, room)| room));
            let mut sum = input.piece(index, piece);
            let into = match parent {
                None => output.piece(index, piece),
                Some(_) => left.or(right).unwrap_or(sum),
            };
            if let Some(left) = left {
                self.combine(left, std::mem::replace(&mut sum, into), into);
            }
            if let Some(right) = right {
                self.combine(std::mem::replace(&mut sum, into), right, into);
            }
            match parent {
                Some(parent) => self.send(parent, sum),
                None => {
                    self.copy(sum, into);
                    self.conclude(into);
                }
            }
            self.limit(2 * AHEAD);
        }
    }

    /// Recursive doubling, piece by piece. An exclusive scan then passes each result one rank up.
    pub(crate) fn scan(&mut self, input: Span, output: Span, is_inclusive: bool) {
        let (me, size, piece) = (self.me, self.size, self.whole_elements(PIECE));
        let rooms = [(); 2].map(|()| self.scratch(piece.min(input.len)));
        for index in 0..input.pieces(piece) {
            let (mut sum, result) = (input.piece(index, piece), output.piece(index, piece));
            let [theirs, spare] = rooms.map(|room| room.first(sum.len));
            let into = if is_inclusive { result } else { spare };
            for distance in distances(size) {
                if me + distance < size {
                    self.send(me + distance, sum);
                }
                if me >= distance {
                    self.recv(me - distance, theirs);
                    self.combine(theirs, std::mem::replace(&mut sum, into), into);
                }
            }
            if is_inclusive {
                self.copy(sum, result);
            } else {
                (me + 1 < size).then(|| self.send(me + 1, sum));
                (me > 0).then(|| self.recv(me - 1, result));
            }
            self.divide(result, me + usize::from(is_inclusive));
            self.limit(4 * AHEAD);
        }
    }
}
