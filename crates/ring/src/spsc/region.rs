//! A ring's memory. References are formed only to atomics and cells; bodies go through raw pointers.

use std::alloc;
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::layout::{HALF, LINE, Placement, SLOTS_OFFSET};
use super::{INLINE_BODY, Layout};
use crate::sync::{AtomicU64, Ordering, RaceDetector};

/// The part of half a slot before its body.
#[repr(C)]
pub(super) struct Words {
    pub(super) control: AtomicU64,
    pub(super) head: [AtomicU64; 2],
}

#[repr(C)]
pub(super) struct Half {
    pub(super) words: Words,
    body: UnsafeCell<[MaybeUninit<u8>; HALF - size_of::<Words>()]>,
}

impl Half {
    #[inline(always)]
    pub(super) fn head(&self) -> [u64; 2] {
        [self.words.head[0].load(Ordering::Relaxed), self.words.head[1].load(Ordering::Relaxed)]
    }
}

const _: () = assert!(size_of::<Words>() + INLINE_BODY == LINE);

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
        // SAFETY: these are the words of the fresh allocation that `position` and `half` name.
        unsafe {
            base.cast().write(AtomicU64::new(0));
            for half in 0..2 * layout.slots() {
                let words = Words { control: AtomicU64::new(0), head: Default::default() };
                base.add(SLOTS_OFFSET + half * HALF).cast().write(words);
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
    pub(super) fn half(&self, index: u32) -> &Half {
        &self.halves_from(index)[0]
    }

    /// The halves from number `index` to the last.
    #[inline]
    pub(super) fn halves_from(&self, index: u32) -> &[Half] {
        let count = (!index & self.layout.half_mask) as usize + 1;
        // SAFETY: that many aligned halves follow. Each is valid with any contents, and all of it
        // may change behind a shared reference.
        unsafe { std::slice::from_raw_parts(self.at(self.half_offset(index)).cast(), count) }
    }

    #[inline]
    fn half_offset(&self, index: u32) -> usize {
        SLOTS_OFFSET + (index & self.layout.half_mask) as usize * HALF
    }

    /// The offset in the region of the body that begins in half number `index`.
    #[inline]
    pub(super) fn inline_body(&self, index: u32) -> usize {
        self.half_offset(index) + size_of::<Words>()
    }

    /// The body that begins in `half`, by a pointer that may go past its end.
    #[inline]
    pub(super) fn body_of(&self, half: &Half) -> *mut u8 {
        self.at(0).with_addr(half.body.get().addr())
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
