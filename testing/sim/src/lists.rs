//! Lists of ranges. Each lies within a part of a region that no other access is using.

use tagwire_engine::internal::{ListAccess, Local};
use tagwire_engine::{Action, ErrorKind, OpKind, RangePair, Ranges, RemoteKey};

use crate::coverage::Case;
use crate::memory::{BLANK, Buffer, is_all, noise};
use crate::model::{Change, Outbound, Region, RemoteAccess};
use crate::plan::{chance, pick};
use crate::world::World;

/// The most ranges that fit a piece, the most pieces of a list that are under way, and the most
/// envelopes that one takes.
const PIECE: usize = 60;
const UNDER_WAY: usize = 64;
pub(crate) const PIECE_ENVELOPES: usize = 5;

#[derive(Debug)]
pub(crate) struct List {
    pub(crate) access: ListAccess,
    /// With remote offsets from the start of the region.
    pairs: Vec<RangePair>,
}

impl List {
    /// The most pieces of it that can be under way.
    pub(crate) fn pieces(&self) -> usize {
        self.pairs.len().clamp(1, UNDER_WAY)
    }

    /// The offset that its notice shows.
    pub(crate) fn lowest(&self) -> usize {
        self.pairs.iter().map(|pair| pair.remote).min().unwrap_or(self.access.offset)
    }

    pub(crate) fn has_landed(&self, region: &Region, index: usize) -> bool {
        self.pairs.iter().all(|&RangePair { local, remote, len }| {
            region.contents()[remote..][..len] == noise(index, local + len)[local..]
        })
    }

    /// Checks a list that has succeeded, and notes what it has written.
    pub(crate) fn apply(&self, op: &Outbound, region: &mut Region, index: usize) {
        let results = op.life.buffers[2].bytes();
        let mut expected = vec![BLANK; results.len()];
        for &RangePair { local, remote, len } in &self.pairs {
            let there = &mut region.expected[remote..][..len];
            match op.kind {
                OpKind::ReadRanges => expected[local..][..len].copy_from_slice(there),
                _ => there.copy_from_slice(&noise(index, local + len)[local..]),
            }
        }
        assert!(results == expected, "{op:?} fetched wrong bytes, or touched others");
    }

    pub(crate) fn check_untouched(op: &Outbound) {
        assert!(is_all(op.life.buffers[2].bytes(), BLANK), "the refused {op:?} filled its buffer");
    }
}

impl World {
    /// Cuts `len` bytes into ranges, shuffles their remote places, and leaves some out.
    fn pairs(&mut self, len: usize) -> Vec<RangePair> {
        let rng = &mut self.rng;
        let count = pick(rng, &[0, 1, 2, 12, PIECE, PIECE + 1, 300]);
        let count = if chance(rng, 2) { 2 * PIECE * UNDER_WAY } else { count };
        let mut ends = Vec::from_iter((1..count).map(|_| rng.usize(..=len)).chain([0, len]));
        ends.sort_unstable();
        let cut = |ends: &[usize]| RangePair { local: ends[0], remote: 0, len: ends[1] - ends[0] };
        let mut pairs = Vec::from_iter(ends.windows(2).map(cut).take(count));
        rng.shuffle(&mut pairs);
        let mut remote = 0;
        for pair in &mut pairs {
            (pair.remote, remote) = (remote, remote + pair.len);
        }
        if rng.bool() {
            pairs.sort_unstable_by_key(|pair| pair.local);
        }
        let gaps = pick(rng, &[0, 30]);
        pairs.retain(|_| !chance(rng, gaps));
        pairs
    }

    pub(crate) fn access_by_list(&mut self, node: usize, to: usize, is_read: bool) {
        let (index, len) = (self.outbound.len(), self.plan.len(&mut self.rng));
        let (region, offset) = self.free_range(to, len);
        let len = len.min(self.regions[region].expected.len());
        let mut pairs = self.pairs(len);
        let target = &self.regions[region];
        if chance(&mut self.rng, 6) {
            let stray = RangePair { local: len, remote: target.expected.len() - offset, len: 1 };
            pairs.insert(self.rng.usize(..=pairs.len()), stray);
        }
        let ranges = Ranges::new(pairs.iter().copied()).expect("they are small");
        pairs.iter_mut().for_each(|pair| pair.remote += offset);
        let end = pairs.iter().map(|pair| pair.remote + pair.len).max().unwrap_or(offset);
        let key = if chance(&mut self.rng, 4) { RemoteKey::from_bits(0) } else { target.key };
        let refusal = match self.nodes[node].has_features && self.nodes[to].has_features {
            true => target.refusal(key, (!is_read, is_read), end),
            false => Some(ErrorKind::Unavailable),
        };

        let size = ranges.local_len();
        let source = Buffer::of(noise(index, if is_read { 0 } else { size }));
        let results = Buffer::blank(if is_read { size } else { 0 });
        let (kind, change, local) = match is_read {
            true => (OpKind::ReadRanges, Change::None, Local::Target(results.span())),
            false => (OpKind::WriteRanges, Change::Replace, Local::Source(source.span().view())),
        };
        let buffers = vec![source, Buffer::blank(0), results];
        let mut op = self.draft(node, to, kind, ranges.bytes(), buffers);
        let (data, range) = (self.rng.bool().then_some(index as u64), offset..offset + len);
        let list = List { access: ListAccess { key, offset, data, ranges, local }, pairs };
        op.inject = false;
        op.access = Some(RemoteAccess {
            region,
            range: range.clone(),
            change,
            fetches: is_read,
            refusal,
            with_data: data.is_some(),
            seen_by_target: false,
            list: Some(list),
        });
        if self.post(op, Action::Flush) && refusal.is_none() {
            self.regions[region].unknown.push(range);
        }
    }

    pub(crate) fn count_list(&mut self, index: usize, outcome: Option<ErrorKind>) {
        let Some(list) = self.outbound[index].list() else { return };
        match outcome {
            None if list.pairs.len() > PIECE => self.net.coverage.count(Case::ListInPieces),
            Some(ErrorKind::OutOfRange) => self.net.coverage.count(Case::ListRefused),
            Some(ErrorKind::TimedOut) => self.net.coverage.count(Case::ListGivenUp),
            _ => {}
        }
    }
}
