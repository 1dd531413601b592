//! The shared format. A change here needs a new [`VERSION`], or a bit in [`Features`] if a peer
//! that does not know it can ignore it.
//!
//! Each direction of a link is one segment, made by its receiver: a [`Control`] block, then a ring.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tagwire_ring::bell::{Bit, Parking};
use tagwire_ring::spsc::Layout;

/// The version of the greeting, the segments and the private frames.
pub(crate) const VERSION: u16 = 1;

pub(crate) const SLOTS: usize = 128;
/// Twice a second-level cache, so that the reader's core has let go of a line before it is rewritten.
pub(crate) const DATA_BYTES: usize = 2 << 20;
pub(crate) const MAX_BODY: usize = 16 << 10;

pub(crate) const RING: Layout = match Layout::new(SLOTS, DATA_BYTES) {
    Ok(layout) => layout,
    Err(_) => panic!("the ring's dimensions are powers of two"),
};

/// Everything before the data area stays resident; it fills three pages.
pub(crate) const DATA_OFFSET: usize =
    (size_of::<Control>() + RING.size() - DATA_BYTES).next_multiple_of(4096);
pub(crate) const SEGMENT_BYTES: usize = DATA_OFFSET + DATA_BYTES;
pub(crate) const RING_OFFSET: usize = SEGMENT_BYTES - RING.size();
pub(crate) const DOORBELL_BYTES: usize = 4096;

/// The most offers outstanding in one direction.
pub(crate) const TRANSFERS: usize = 64;

/// The words of one direction that are not in its ring. Valid with any contents.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Control {
    pub(crate) parking: Parking,
    /// From the sender: not zero if it may be asleep for lack of room.
    pub(crate) wants_room: Line,
    /// From the receiver: whether CMA reaches the sender's memory.
    pub(crate) cma: Line,
    /// From the receiver: changes now and then, for the sender to time a miss on.
    pub(crate) probe: Probe,
    /// Release 0.1.0 counts its slow copies here.
    _unused: Line,
    pub(crate) transfers: [Transfer; TRANSFERS],
    /// From the receiver, before it greets: its [`Features`].
    pub(crate) features: Line,
    /// From the receiver: how much of the data area it would have the sender use; 0 for all.
    pub(crate) share: Line,
}

/// The extensions of version 1 that an end knows. Release 0.1.0 announces none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Features(u64);

impl Features {
    /// It reads a body that the ring's producer has put back at the start of the data area.
    pub(crate) const REWINDS: Self = Self(1);
    /// It sets its mark in the doorbell's page before it rings.
    pub(crate) const MARKS: Self = Self(2);
    /// It writes to a process only through that process's guard.
    pub(crate) const PROVES_WRITES: Self = Self(4);
    /// Its cookie lies in a guard page.
    pub(crate) const GUARD: Self = Self(8);
    /// It knows standby offers.
    pub(crate) const TAKES_OVER: Self = Self(16);

    pub(crate) fn announce(inbox: &Control, has_guard: bool) {
        let always = Self::REWINDS.0 | Self::MARKS.0 | Self::PROVES_WRITES.0 | Self::TAKES_OVER.0;
        inbox.features.0.store(always | if has_guard { Self::GUARD.0 } else { 0 }, Relaxed);
    }

    pub(crate) fn of_peer(outbox: &Control) -> Self {
        Self(outbox.features.0.load(Relaxed))
    }

    pub(crate) fn has(self, feature: Self) -> bool {
        self.0 & feature.0 != 0
    }
}

/// The doorbell's page holds the doorbell, and from its second line a line of marks for each bit.
/// A mark tells which of the links that share the bit has rung.
pub(crate) type MarkLine = [AtomicU64; 8];

/// A word with a pair of cache lines to itself.
#[derive(Debug)]
#[repr(C, align(128))]
pub(crate) struct Line(pub(crate) AtomicU64);

/// A [`Line`] whose second word is unused. An index that might name it can delay a load of the first.
#[derive(Debug)]
#[repr(C, align(128))]
pub(crate) struct Probe(pub(crate) [AtomicU64; 2]);

/// One offer, and the state of its pull.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Transfer {
    /// From the sender: the words of the offer. The first is zero once it is revoked. A standby
    /// offer has its cursor there, which both ends move.
    pub(crate) offer: [AtomicU64; 3],
    /// From both: which chunks are taken.
    pub(crate) claim: AtomicU64,
}

const _: () = assert!(size_of::<Control>() == 3072 && size_of::<Control>() <= RING_OFFSET);
const _: () = assert!(RING_OFFSET.is_multiple_of(Layout::ALIGN) && MAX_BODY <= RING.max_body());
const _: () = assert!((1 + Bit::COUNT) * size_of::<MarkLine>() <= DOORBELL_BYTES);
