//! The shared format. Any change here needs a new [`VERSION`].
//!
//! Each direction of a link is one segment, made by its receiver: a [`Control`] block, then a ring.

use std::sync::atomic::AtomicU64;

use tagwire_ring::bell::Parking;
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
    /// From the receiver: whether it can attach to the sender's memory.
    pub(crate) attach: Line,
    /// From the receiver: changes now and then, for the sender to time a miss on.
    pub(crate) probe: Line,
    /// From both: how many cross-memory copies were slow.
    pub(crate) slow_copies: Line,
    pub(crate) transfers: [Transfer; TRANSFERS],
}

/// A word with a pair of cache lines to itself.
#[derive(Debug)]
#[repr(C, align(128))]
pub(crate) struct Line(pub(crate) AtomicU64);

/// One offer, and the state of its pull.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Transfer {
    /// From the sender: the words of the offer. The first is zero once it is revoked.
    pub(crate) offer: [AtomicU64; 3],
    /// From both: which chunks are taken.
    pub(crate) claim: AtomicU64,
}

const _: () = assert!(size_of::<Control>() == 2816 && size_of::<Control>() <= RING_OFFSET);
const _: () = assert!(RING_OFFSET.is_multiple_of(Layout::ALIGN) && MAX_BODY <= RING.max_body());
