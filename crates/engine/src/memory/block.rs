//! Heap memory that the engine owns and lends out as spans.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use tagwire_transport::SpanMut;

/// Zeroed bytes at a fixed address. The engine stops using a block's spans before it drops it.
#[derive(Debug)]
pub(crate) struct Block {
    start: NonNull<u8>,
    capacity: usize,
}

// SAFETY: a block owns its allocation, like a `Box<[u8]>`.
unsafe impl Send for Block {}

impl Block {
    /// `None` if the system has no memory, since the size may come from a peer.
    pub(crate) fn new(len: usize) -> Option<Self> {
        let layout = Layout::array::<u8>(len.max(1)).ok()?;
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
        Some(Self { start, capacity: layout.size() })
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    pub(crate) fn span(&self) -> SpanMut {
        // SAFETY: the bytes are initialised and reached only through spans. Each holder of a span
        // keeps the block beside it, and ends pulls and queued frames before giving it up.
        unsafe { SpanMut::from_raw(self.start.as_ptr(), self.capacity) }
    }

    pub(crate) fn into_vec(self, len: usize) -> Vec<u8> {
        let (start, capacity) = (self.start.as_ptr(), self.capacity);
        std::mem::forget(self);
        // SAFETY: the global allocator made exactly `capacity` initialised bytes, now unowned.
        unsafe { Vec::from_raw_parts(start, len.min(capacity), capacity) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `new` allocated `capacity` bytes, with no alignment.
        unsafe {
            alloc::dealloc(
                self.start.as_ptr(),
                Layout::from_size_align_unchecked(self.capacity, 1),
            );
        }
    }
}
