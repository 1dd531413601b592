//! A ring's memory. References are formed only to atomics and cells; bodies go through raw pointers.

use std::alloc;
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::layout::{LINE, Placement, SLOTS_OFFSET};
use super::{INLINE_BODY, Layout};
use crate::sync::{AtomicU64, RaceDetector};

/// The part of a slot before its inline body.
#[repr(C)]
pub(super) struct SlotWords {
    pub(super) control: AtomicU64,
    pub(super) head: [AtomicU64; 2],
}

#[repr(C)]
pub(super) struct Slot {
    pub(super) words: SlotWords,
    pub(super) body: UnsafeCell<[MaybeUninit<u8>; INLINE_BODY]>,
}

const _: () = assert!(size_of::<Slot>() == LINE);

/// `layout.size()` bytes, aligned to [`Layout::ALIGN`], that outlive this value.
#[derive(Clone, Debug)]
pub(super) struct Region {
    base: NonNull<u8>,
    pub(super) layout: Layout,
    pub(super) races: RaceDetector,
    _owner: Option<Arc<Allocation>>,
}

// SAFETY: the memory is tied to no thread, and the ring's protocol orders the accesses to it.
unsafe impl Send for Region {}
// SAFETY: shared borrows of a producer, a consumer or a message only read.
unsafe impl Sync for Region {}

impl Region {
    /// # Safety
    /// `base` must be valid for reads and writes of `layout.size()` bytes while the result lives.
    pub(super) unsafe fn borrow(base: NonNull<u8>, layout: Layout) -> Self {
        assert!(
            base.addr().get().is_multiple_of(Layout::ALIGN),
            "ring memory must be aligned to 128"
        );
        Self { base, layout, races: RaceDetector::new(layout.size()), _owner: None }
    }

    pub(super) fn allocate(layout: Layout) -> Self {
        let shape = alloc::Layout::from_size_align(layout.size(), Layout::ALIGN)
            .expect("a ring is at most a little over 2 GiB");
        // SAFETY: a ring's size is never zero.
        let base = NonNull::new(unsafe { alloc::alloc_zeroed(shape) })
            .unwrap_or_else(|| alloc::handle_alloc_error(shape));
        // Loom's atomics are handles, which zeroes do not initialise.
        #[cfg(loom)]
        // SAFETY: these are the words of the fresh allocation that `position` and `slot` name.
        unsafe {
            base.cast().write(AtomicU64::new(0));
            for slot in 0..layout.slots() {
                let words = SlotWords { control: AtomicU64::new(0), head: Default::default() };
                base.add(SLOTS_OFFSET + slot * LINE).cast().write(words);
            }
        }
        let owner = Some(Arc::new(Allocation { base, shape }));
        Self { base, layout, races: RaceDetector::new(layout.size()), _owner: owner }
    }

    /// The word in which the consumer publishes its position.
    #[inline]
    pub(super) fn position(&self) -> &AtomicU64 {
        // SAFETY: the region starts with this aligned word, which is valid with any contents.
        unsafe { self.base.cast().as_ref() }
    }

    #[inline]
    pub(super) fn slot(&self, index: u32) -> &SlotWords {
        // SAFETY: the masked offset names an aligned slot, whose atomics are valid with any contents.
        unsafe { self.base.add(self.slot_offset(index)).cast().as_ref() }
    }

    /// The slots from that of message number `index` to the last.
    #[inline]
    pub(super) fn slots_from(&self, index: u32) -> &[Slot] {
        let count = (!index & self.layout.slot_mask) as usize + 1;
        // SAFETY: that many aligned slots follow. Each is valid with any contents, and all of it
        // may change behind a shared reference.
        unsafe { std::slice::from_raw_parts(self.at(self.slot_offset(index)).cast(), count) }
    }

    #[inline]
    fn slot_offset(&self, index: u32) -> usize {
        SLOTS_OFFSET + (index & self.layout.slot_mask) as usize * LINE
    }

    /// The offset in the region of the inline body of message number `index`.
    #[inline]
    pub(super) fn inline_body(&self, index: u32) -> usize {
        self.slot_offset(index) + size_of::<SlotWords>()
    }

    /// The offset in the region of a long body.
    #[inline]
    pub(super) fn long_body(&self, placement: Placement) -> usize {
        self.layout.data_offset() + placement.offset as usize
    }

    #[inline]
    pub(super) fn at(&self, offset: usize) -> *mut u8 {
        self.base.as_ptr().wrapping_add(offset)
    }

    /// # Safety
    /// The range must lie in the region, and the protocol must give it to the producer.
    #[inline(always)]
    pub(super) unsafe fn write(&self, offset: usize, bytes: &[u8]) {
        debug_assert!(offset + bytes.len() <= self.layout.size());
        self.races.write(offset, bytes.len());
        // SAFETY: the caller vouches for the range, and no slice of bytes refers to the region.
        unsafe { copy(bytes.as_ptr(), self.at(offset), bytes.len()) }
    }

    /// # Safety
    /// The range must lie in the region, and the protocol must give it to the consumer.
    #[inline(always)]
    pub(super) unsafe fn read(&self, offset: usize, out: &mut [u8]) {
        debug_assert!(offset + out.len() <= self.layout.size());
        self.races.read(offset, out.len());
        // SAFETY: the caller vouches for the range, and no slice of bytes refers to the region.
        unsafe { copy(self.at(offset), out.as_mut_ptr(), out.len()) }
    }
}

/// `ptr::copy_nonoverlapping`, with its contract, but sparing a short body the call to `memcpy`.
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each branch moves fixed-size pieces that lie within `len` and together cover it.
    unsafe {
        let both_ends = |piece: usize| {
            ptr::copy_nonoverlapping(from, to, piece);
            ptr::copy_nonoverlapping(from.add(len - piece), to.add(len - piece), piece);
        };
        if len <= 16 {
            if len >= 8 {
                both_ends(8);
            } else if len >= 4 {
                both_ends(4);
            } else if len > 0 {
                both_ends(1);
                to.add(len / 2).write(from.add(len / 2).read());
            }
        } else if len <= 32 {
            both_ends(16);
        } else if len <= 64 {
            both_ends(32);
        } else {
            ptr::copy_nonoverlapping(from, to, len);
        }
    }
}

#[derive(Debug)]
struct Allocation {
    base: NonNull<u8>,
    shape: alloc::Layout,
}

// SAFETY: it only frees the memory, which any thread may do.
unsafe impl Send for Allocation {}
// SAFETY: a shared borrow gives no access to the memory.
unsafe impl Sync for Allocation {}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: `Region::allocate` made it with this shape, and the last region is gone.
        unsafe { alloc::dealloc(self.base.as_ptr(), self.shape) }
    }
}
