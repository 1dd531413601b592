//! The ring's geometry, and the arithmetic on which both sides must agree.

use super::{HALF_BODY, INLINE_BODY, LayoutError};

pub(super) const LINE: usize = 64;
/// Half a slot. Loom's atomics are handles, which a body must not overwrite.
pub(super) const HALF: usize = if cfg!(loom) { LINE } else { LINE / 2 };
pub(super) const SLOTS_OFFSET: usize = 128;
/// In the length of a control word: the body lies at the start of the data area.
pub(super) const REWIND: u32 = 1 << 31;

/// The dimensions of a ring. Both sides must use the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub(super) half_mask: u32,
    pub(super) data_bytes: u32,
    max_body: u32,
}

/// Where a long body lies in the data area.
#[derive(Clone, Copy, Debug)]
pub(super) struct Placement {
    pub(super) offset: u32,
    /// The running count of data bytes after this body, skipped bytes included.
    pub(super) end: u32,
}

impl Layout {
    /// The alignment that a ring's memory needs.
    pub const ALIGN: usize = 128;

    // The upper limits keep every distance between two wrapping 32-bit counts unambiguous.
    pub(super) const MAX_SLOTS: usize = 1 << 24;
    pub(super) const MIN_DATA: usize = 256;
    pub(super) const MAX_DATA: usize = 1 << 30;

    /// A ring of `slots` slots, with `data_bytes` for the bodies longer than [`INLINE_BODY`].
    ///
    /// # Errors
    /// Unless `slots` is a power of two from 2 to 2²⁴, and `data_bytes` is zero or a power of two
    /// from 256 to 2³⁰.
    pub const fn new(slots: usize, data_bytes: usize) -> Result<Self, LayoutError> {
        if !slots.is_power_of_two() || !matches!(slots, 2..=Self::MAX_SLOTS) {
            return Err(LayoutError::Slots(slots));
        }
        let max_body = match data_bytes {
            0 => INLINE_BODY,
            // An idle consumer hides less than a quarter of the area, and a body needs less than
            // twice its length (skip included). So three eighths always fits in the end.
            Self::MIN_DATA..=Self::MAX_DATA if data_bytes.is_power_of_two() => {
                data_bytes / 8 * 3 / LINE * LINE
            }
            _ => return Err(LayoutError::DataBytes(data_bytes)),
        };
        Ok(Self {
            half_mask: 2 * slots as u32 - 1,
            data_bytes: data_bytes as u32,
            max_body: max_body as u32,
        })
    }

    /// The number of slots. Each holds one message or two.
    #[inline]
    pub const fn slots(&self) -> usize {
        self.half_mask as usize / 2 + 1
    }

    /// The size of the data area.
    #[inline]
    pub const fn data_bytes(&self) -> usize {
        self.data_bytes as usize
    }

    /// The bytes of memory that the ring needs; a multiple of [`ALIGN`](Self::ALIGN).
    #[inline]
    pub const fn size(&self) -> usize {
        self.data_offset() + self.data_bytes()
    }

    /// The longest body: three eighths of the data area in whole lines, or [`INLINE_BODY`] if there
    /// is no data area. It always fits once the consumer has released every message.
    #[inline]
    pub const fn max_body(&self) -> usize {
        self.max_body as usize
    }

    #[inline]
    pub(super) const fn data_offset(&self) -> usize {
        SLOTS_OFFSET + self.slots() * 2 * HALF
    }

    /// The lap field of half number `index`.
    #[inline]
    pub(super) fn lap(&self, index: u32) -> u32 {
        (index | self.half_mask).wrapping_add(1)
    }

    /// The lap field of half number `index` until it is published.
    #[inline]
    pub(super) fn previous_lap(&self, index: u32) -> u32 {
        index & !self.half_mask
    }

    /// Places a body of `INLINE_BODY + 1..=max_body` bytes after `used` data bytes. Both sides
    /// call it, and it never crosses the end of the area.
    #[inline]
    pub(super) fn place(&self, used: u32, len: u32) -> Placement {
        let padded = (len + (LINE as u32 - 1)) & !(LINE as u32 - 1);
        let offset = used & (self.data_bytes - 1);
        let room = self.data_bytes - offset;
        if padded <= room {
            Placement { offset, end: used.wrapping_add(padded) }
        } else {
            Placement { offset: 0, end: used.wrapping_add(room + padded) }
        }
    }

    /// As [`Self::place`], but at the start of the area.
    #[inline]
    pub(super) fn place_at_start(&self, used: u32, len: u32) -> Placement {
        self.place(used.wrapping_add(used.wrapping_neg() & (self.data_bytes - 1)), len)
    }
}

/// The halves that a message takes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Seat {
    /// The half that has its head.
    pub(super) start: u32,
    /// The running count of halves after it.
    pub(super) end: u32,
}

impl Seat {
    /// For a body of `len` bytes after `used` halves. Both sides call it.
    #[inline(always)]
    pub(super) fn after(used: u32, len: usize) -> Self {
        let is_whole = u32::from(fills_slot(len));
        let start = used.wrapping_add(used & is_whole);
        Self { start, end: start.wrapping_add(1 + is_whole) }
    }
}

/// Whether a message with a body of `len` bytes takes a whole slot, and not half of one.
#[inline(always)]
pub const fn fills_slot(len: usize) -> bool {
    HALF_BODY < len && len <= INLINE_BODY
}

/// How far one side has come, in wrapping counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Position {
    pub(super) halves: u32,
    pub(super) data: u32,
}

#[inline]
pub(super) fn join(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

#[inline]
pub(super) fn split(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}
