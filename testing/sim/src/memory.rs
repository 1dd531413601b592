//! Buffers that are lent as spans. They outlive the run, so a stray access is seen and harmless.

use std::borrow::Cow;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::LazyLock;

use fastrand::Rng;
use tagwire_engine::Engine;
use tagwire_engine::internal::{LEVELS, Layout, Level, Pages, Terms};
use tagwire_transport::{Span, SpanMut};

/// The longest payload.
pub(crate) const MAX_LEN: usize = (1 << 20) + 4096;

pub(crate) const BLANK: u8 = 0xee;
const POISON: u8 = 0xdd;
const GUARD: [u8; 16] = [0xcc; 16];

/// An engine for one of this crate's wires.
pub(crate) fn new_engine(salt: u32) -> Engine {
    // SAFETY: each engine has one wire, which keeps the transports' contract and forgets a node's
    // spans when it crashes.
    unsafe { Engine::new(salt) }
}

/// `len` bytes that differ from name to name.
pub(crate) fn noise(name: usize, len: usize) -> &'static [u8] {
    const STARTS: usize = 65_521;
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut bytes = vec![0; MAX_LEN + STARTS];
        Rng::with_seed(1).fill(&mut bytes);
        bytes
    });
    &NOISE[name * 7919 % STARTS..][..len]
}

pub(crate) fn is_all(bytes: &[u8], value: u8) -> bool {
    bytes.first().is_none_or(|&first| first == value && bytes[1..] == bytes[..bytes.len() - 1])
}

pub(crate) fn addresses(span: Span) -> Range<usize> {
    span.as_ptr().addr()..span.as_ptr().addr() + span.len()
}

pub(crate) fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

fn starts(layout: &Layout) -> Vec<usize> {
    layout.levels.iter().fold(vec![layout.offset], |inner, &Level { count, stride }| {
        (0..count).flat_map(|step| inner.iter().map(move |it| it + step * stride)).collect()
    })
}

/// Bytes at a fixed address, between guards.
pub(crate) struct Buffer {
    all: NonNull<[u8]>,
    /// Where its contents lie, if they have gaps between them.
    pub(crate) layout: Option<Layout>,
    poisoned: bool,
}

impl Buffer {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        let all = Box::leak([&GUARD, bytes, &GUARD].concat().into_boxed_slice());
        Self { all: all.into(), layout: None, poisoned: false }
    }

    /// `bytes` in the blocks of a random layout.
    pub(crate) fn strided(bytes: &[u8], rng: &mut Rng) -> Self {
        let (mut block, mut levels) = (bytes.len(), [Level::ONCE; LEVELS]);
        for level in &mut levels {
            let factors = (1..=rng.usize(1..20)).rev().find(|&count| block.is_multiple_of(count));
            level.count = factors.unwrap_or(1);
            block /= level.count;
        }
        let mut spanned = block;
        for level in &mut levels {
            level.stride = spanned + rng.usize(..3);
            spanned = level.count * level.stride;
        }
        if rng.bool() {
            rng.shuffle(&mut levels);
        }
        let layout = Layout { element: 1, offset: rng.usize(..9), block, levels, depth: LEVELS };
        let mut all = vec![POISON; layout.offset + spanned];
        for (start, bytes) in starts(&layout).into_iter().zip(bytes.chunks(block.max(1))) {
            all[start..][..block].copy_from_slice(bytes);
        }
        let mut buffer = Self::of(&all);
        buffer.layout = Some(layout);
        buffer
    }

    pub(crate) fn blank(len: usize) -> Self {
        Self::of(&vec![BLANK; len])
    }

    pub(crate) fn len(&self) -> usize {
        let len = |it: Layout| it.levels.iter().fold(it.block, |len, level| len * level.count);
        self.layout.map_or(self.span().len(), len)
    }

    pub(crate) fn span(&self) -> SpanMut {
        // SAFETY: the bytes are initialised, there is one thread, and a run keeps its buffers for
        // as long as it calls its engines.
        let all = unsafe { SpanMut::from_raw(self.all.as_ptr().cast(), self.all.len()) };
        all.skip(GUARD.len()).take(self.all.len() - 2 * GUARD.len())
    }

    /// A mapping of the window that this holds.
    pub(crate) fn pages(&self, terms: Terms) -> Pages {
        let start = self.span().as_mut_ptr();
        assert!(start.cast::<u64>().is_aligned() && self.len() == terms.mapped_len());
        // SAFETY: as for `span`, and a run drops its engines before its buffers.
        unsafe { Pages::new(start, terms, Box::new(())) }
    }

    /// The buffer in up to five pieces, of which some may be empty.
    pub(crate) fn pieces(&self, rng: &mut Rng) -> Vec<SpanMut> {
        let (mut rest, mut pieces) = (self.span(), Vec::new());
        for _ in 0..rng.usize(..5) {
            let most = [0, 16, 3000, rest.len()][rng.usize(..4)];
            let len = rng.usize(..=most);
            pieces.push(rest.take(len));
            rest = rest.skip(len);
        }
        pieces.push(rest);
        pieces
    }

    /// The contents. No engine may be called while they are borrowed.
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: spans are used only within calls to an engine or the network.
        let all = unsafe { self.all.as_ref() };
        assert!(all.starts_with(&GUARD) && all.ends_with(&GUARD), "a write went beyond a buffer");
        &all[GUARD.len()..][..self.span().len()]
    }

    /// [`Buffer::bytes`] without the gaps of its layout, which nothing may have changed.
    pub(crate) fn contents(&self) -> Cow<'_, [u8]> {
        let Some(layout) = &self.layout else { return self.bytes().into() };
        let (mut gaps, mut contents) = (self.bytes().to_vec(), Vec::new());
        for start in starts(layout) {
            contents.extend_from_slice(&gaps[start..][..layout.block]);
            gaps[start..][..layout.block].fill(POISON);
        }
        assert!(is_all(&gaps, POISON), "a write went between the blocks of {layout:?}");
        contents.into()
    }

    /// From here on a read gives wrong data, and a write is found by [`Buffer::check_poison`].
    pub(crate) fn poison(&mut self) {
        // SAFETY: the span is within the allocation, and nothing borrows it.
        unsafe { self.span().as_mut_ptr().write_bytes(POISON, self.span().len()) };
        self.poisoned = true;
    }

    pub(crate) fn check_poison(&self) {
        let intact = is_all(self.bytes(), POISON);
        assert!(intact || !self.poisoned, "a buffer was written after it was given back");
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: `of` leaked this box.
        drop(unsafe { Box::from_raw(self.all.as_ptr()) });
    }
}
