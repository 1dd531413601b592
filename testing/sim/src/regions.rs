//! Remote access. Operations that are under way never overlap, so each has one right outcome.

use tagwire_engine::internal::Terms;
use tagwire_engine::{
    Access, Action, AtomicOp, Detail, Error, ErrorKind, OpKind, RemoteKey, Scalar,
};

use crate::lists::List;
use crate::memory::{Buffer, addresses, noise, overlap};
use crate::model::{Change, Region, RemoteAccess};
use crate::plan::{chance, pick};
use crate::world::World;

/// Atomics whose effect can be worked out byte by byte.
const ATOMICS: [(AtomicOp, Scalar, Change); 4] = [
    (AtomicOp::Sum, Scalar::U8, Change::AddBytes),
    (AtomicOp::Swap, Scalar::U128, Change::Replace),
    (AtomicOp::MaskedSwap, Scalar::U32, Change::ReplaceMasked),
    (AtomicOp::Read, Scalar::I16, Change::None),
];

impl World {
    fn register(&mut self, node: usize) -> usize {
        let index = self.regions.len();
        let len = (0..3).map(|_| self.plan.len(&mut self.rng)).max().unwrap_or(0) + 4096;
        let expected = noise(index, len.min(crate::memory::MAX_LEN)).to_vec();
        let key = RemoteKey::from_bits(self.rng.u64(..));
        let lesser = pick(&mut self.rng, &[Access::READ, Access::WRITE]);
        let access = if chance(&mut self.rng, 15) { lesser } else { Access::READ_WRITE };
        let window = self.has_windows.then_some(Terms { key, len: expected.len(), access });
        let (memory, id) = if let Some(terms) = window {
            self.open_window(node, terms, &expected)
        } else {
            let memory = Buffer::of(&expected);
            let id = self.nodes[node].engine.register(memory.span(), access, key);
            (memory, id.expect("the key is new"))
        };
        let engine = &mut self.nodes[node].engine;
        let counter = engine.open_counter();
        engine.bind_region_counter(id, counter).expect("both are open");
        let (unknown, last) = (Vec::new(), None);
        self.regions.push(Region {
            node,
            id,
            key,
            access,
            counter,
            window,
            memory,
            expected,
            unknown,
            last,
        });
        self.nodes[node].regions.push(index);
        index
    }

    /// A region of `node` and a place in it that no other access is using.
    pub(crate) fn free_range(&mut self, node: usize, len: usize) -> (usize, usize) {
        for attempt in 0.. {
            let known = self.rng.choice(self.nodes[node].regions.iter().copied());
            let index = known.filter(|_| attempt < 4).unwrap_or_else(|| self.register(node));
            let region = &self.regions[index];
            let last = region.expected.len().saturating_sub(len);
            let start = if chance(&mut self.rng, 10) { last } else { self.rng.usize(..=last) };
            // A window takes only aligned atomics.
            let start = if self.has_windows { start & !7 } else { start };
            if !region.unknown.iter().any(|busy| overlap(busy, &(start..start + len))) {
                return (index, start);
            }
        }
        unreachable!("a new region is free")
    }

    pub(crate) fn access(&mut self, node: usize) {
        use OpKind::{Atomic, FetchAtomic, Flush, Read, Write};
        let (to, index) = (self.partner(node), self.outbound.len());
        let kind =
            pick(&mut self.rng, &[Write, Write, Write, Read, Read, Atomic, FetchAtomic, Flush]);
        if kind == Flush {
            let flush = self.draft(node, to, Flush, 0, vec![Buffer::blank(0)]);
            self.post(flush, Action::Flush);
            return;
        }
        if self.nodes[to].crashed {
            return;
        }
        if self.has_lists && matches!(kind, Write | Read) && self.rng.bool() {
            return self.access_by_list(node, to, kind == Read);
        }
        let (op, scalar, change) =
            pick(&mut self.rng, &ATOMICS[..if kind == Atomic { 3 } else { 4 }]);
        let scalar = if self.has_windows && scalar.size() > 8 { Scalar::U64 } else { scalar };
        let len = self.plan.len(&mut self.rng);
        let (change, len) = match kind {
            Write => (Change::Replace, len),
            Read => (Change::None, len),
            _ => (change, len.min(2000) / scalar.size() * scalar.size()),
        };
        let (changes, fetches) = (change != Change::None, matches!(kind, Read | FetchAtomic));
        let (region, start) = self.free_range(to, len);
        self.attach(node, region);
        let target = &self.regions[region];
        let beyond =
            pick(&mut self.rng, &[(target.expected.len() + 1).saturating_sub(len), usize::MAX]);
        let beyond = if self.has_windows { beyond.saturating_add(7) & !7 } else { beyond };
        let offset = if chance(&mut self.rng, 4) { beyond } else { start };
        let key = if chance(&mut self.rng, 4) { RemoteKey::from_bits(0) } else { target.key };
        let refusal = target.refusal(key, (changes, fetches), offset.saturating_add(len));

        let mask_len = if change == Change::ReplaceMasked { len } else { 0 };
        let source = Buffer::of(noise(index, if changes { len } else { 0 }));
        let mask = Buffer::of(noise(index + 1, mask_len));
        let results = Buffer::blank(if fetches { len } else { 0 });
        let into = match self.rng.bool() {
            true => results.span().into(),
            false => results.pieces(&mut self.rng).into_iter().collect(),
        };
        let with_data = kind == Write && self.rng.bool();
        let action = match kind {
            Write => Action::Write { key, offset, data: with_data.then_some(index as u64) },
            Read => Action::Read { key, offset, into },
            _ => {
                let compare = mask.pieces(&mut self.rng).into_iter().map(|it| it.view()).collect();
                Action::Atomic { key, offset, op, scalar, compare, fetch: fetches.then_some(into) }
            }
        };
        let mut op = self.draft(node, to, kind, len, vec![source, mask, results]);
        let range = start..start + len;
        op.access = Some(RemoteAccess {
            region,
            range: range.clone(),
            change,
            fetches,
            refusal,
            with_data,
            seen_by_target: false,
            list: None,
        });
        if self.post(op, action) && refusal.is_none() {
            self.regions[region].unknown.push(range);
        }
    }

    /// Checks the effect of an access that has ended. Returns whether its region explains `error`.
    pub(crate) fn end_access(&mut self, index: usize, error: Option<&Error>) -> bool {
        self.count_list(index, error.map(Error::kind));
        let op = &self.outbound[index];
        let Some(access) = &op.access else { return false };
        let (region, range) = (&mut self.regions[access.region], access.range.clone());
        let kind = error.map(Error::kind);
        if kind.is_none() {
            assert_eq!(access.refusal, None, "{op:?} succeeded");
            if let Some(list) = &access.list {
                list.apply(op, region, index);
            } else {
                let expected = &mut region.expected[range.clone()];
                let results = op.life.buffers[2].bytes();
                assert!(!access.fetches || results == expected, "{op:?} fetched wrong bytes");
                apply(access.change, expected, noise(index, op.len), noise(index + 1, op.len));
            }
            let landed = region.contents()[range.clone()] == region.expected[range.clone()];
            assert!(landed, "{op:?} completed, but its region holds other bytes");
        } else if access.list.is_some() && access.refusal.is_some() {
            List::check_untouched(op);
        }
        if access.refusal.is_none() && matches!(kind, None | Some(ErrorKind::Cancelled)) {
            let position = region.unknown.iter().position(|it| *it == range);
            region.unknown.swap_remove(position.expect("its range was reserved"));
        }
        kind == access.refusal || kind == Some(ErrorKind::UnknownKey) && region.last.is_some()
    }

    pub(crate) fn remote_access_seen(&mut self, node: usize, from: usize, detail: &Detail) {
        let index = detail.data().expect("a notice has data") as usize;
        let op = &mut self.outbound[index];
        assert_eq!(op.is_read(), detail.kind == OpKind::RemoteRead);
        let access = op.access.as_mut().expect("an access was posted");
        assert!(access.with_data && access.refusal.is_none() && !op.life.void);
        assert_eq!((from, node), (op.life.node, op.to));
        let lowest = access.list.as_ref().map_or(access.range.start, List::lowest);
        assert_eq!((detail.offset, detail.len), (lowest, op.len));
        // Once its end has been read, another access may have its bytes.
        if let (Some(list), OpKind::WriteRanges, None) = (&access.list, op.kind, op.life.ended) {
            assert!(list.has_landed(&self.regions[access.region], index), "a notice came early");
        }
        assert!(!std::mem::replace(&mut access.seen_by_target, true), "a notice came twice");
    }

    fn registered(&mut self, node: usize) -> Option<usize> {
        let index = self.rng.choice(self.nodes[node].regions.iter().copied())?;
        self.regions[index].last.is_none().then_some(index)
    }

    pub(crate) fn quiesce(&mut self, node: usize) {
        let Some(index) = self.registered(node) else { return };
        let (region, engine) = (&self.regions[index], &mut self.nodes[node].engine);
        engine.quiesce(&mut self.net.port(node), region.id).expect("it is registered");
        let memory = addresses(region.memory.span().view());
        assert!(!self.net.may_write(node, &memory), "a pull goes on into a quiesced region");
    }

    pub(crate) fn deregister_any(&mut self, node: usize) {
        if let Some(index) = self.registered(node) {
            self.deregister(index);
        }
    }

    pub(crate) fn deregister(&mut self, index: usize) {
        let region = &mut self.regions[index];
        let engine = &mut self.nodes[region.node].engine;
        engine.deregister(&mut self.net.port(region.node), region.id).expect("it is registered");
        self.net.check_let_go(region.node, region.memory.span());
        self.net.exposed.remove(&region.key.to_bits());
        region.last = Some(region.contents().to_vec());
        region.memory.poison();
    }
}

fn apply(change: Change, target: &mut [u8], operands: &[u8], masks: &[u8]) {
    let arguments = operands.iter().zip(masks);
    match change {
        Change::None => {}
        Change::Replace => target.copy_from_slice(operands),
        Change::AddBytes => {
            target.iter_mut().zip(operands).for_each(|(x, v)| *x = x.wrapping_add(*v));
        }
        Change::ReplaceMasked => {
            target.iter_mut().zip(arguments).for_each(|(x, (v, mask))| *x = v & mask | *x & !mask);
        }
    }
}
