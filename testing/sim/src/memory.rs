//! Buffers that are lent as spans. They outlive the run, so a stray access is seen and harmless.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::LazyLock;

use fastrand::Rng;
use tagwire_engine::Engine;
use tagwire_engine::internal::{Pages, Terms};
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

/// Bytes at a fixed address, between guards.
pub(crate) struct Buffer {
    all: NonNull<[u8]>,
    poisoned: bool,
}

impl Buffer {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        let all = Box::leak([&GUARD, bytes, &GUARD].concat().into_boxed_slice());
        Self { all: all.into(), poisoned: false }
    }

    pub(crate) fn blank(len: usize) -> Self {
        Self::of(&vec![BLANK; len])
    }

    pub(crate) fn len(&self) -> usize {
        self.all.len() - 2 * GUARD.len()
    }

    pub(crate) fn span(&self) -> SpanMut {
        // SAFETY: the bytes are initialised, there is one thread, and a run keeps its buffers for
        // as long as it calls its engines.
        let all = unsafe { SpanMut::from_raw(self.all.as_ptr().cast(), self.all.len()) };
        all.skip(GUARD.len()).take(self.len())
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
        &all[GUARD.len()..][..self.len()]
    }

    /// From here on a read gives wrong data, and a write is found by [`Buffer::check_poison`].
    pub(crate) fn poison(&mut self) {
        // SAFETY: the span is within the allocation, and nothing borrows it.
        unsafe { self.span().as_mut_ptr().write_bytes(POISON, self.len()) };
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
