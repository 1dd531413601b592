//! Counts allocations, to show that a hot path makes none.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    static COUNT: Cell<u64> = const { Cell::new(0) };
}

/// The system allocator, with a count for each thread. Install it with `#[global_allocator]`.
#[derive(Debug)]
pub struct CountingAllocator;

/// How often this thread allocates or reallocates during `work`.
///
/// Panics unless [`CountingAllocator`] is installed, since the answer would always be zero.
#[track_caller]
pub fn count_allocations(work: impl FnOnce()) -> u64 {
    let before_probe = COUNT.get();
    drop(std::hint::black_box(Box::new(0u8)));
    let start = COUNT.get();
    assert!(start > before_probe, "make CountingAllocator this test's #[global_allocator]");
    work();
    COUNT.get() - start
}

// SAFETY: every call goes unchanged to `System`. The counter has no destructor and a constant
// initialiser, so using it neither allocates nor panics.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        COUNT.set(COUNT.get() + 1);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        COUNT.set(COUNT.get() + 1);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        COUNT.set(COUNT.get() + 1);
        // SAFETY: the caller keeps the same contract, and `block` came from `System`.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract, and `block` came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}
