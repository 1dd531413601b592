//! The crate's one source of atomics, so that loom checks the code that ships.

#[cfg(loom)]
pub(crate) use loom::sync::atomic::AtomicU64;
#[cfg(not(loom))]
pub(crate) use std::sync::atomic::AtomicU64;
pub(crate) use std::sync::atomic::{Ordering, compiler_fence};

/// Reports raw accesses to loom, which cannot see them. Empty in every other build.
#[derive(Clone, Debug, Default)]
pub(crate) struct RaceDetector {
    #[cfg(loom)]
    lines: std::sync::Arc<[loom::cell::UnsafeCell<()>]>,
}

#[cfg(not(loom))]
impl RaceDetector {
    pub(crate) fn new(_bytes: usize) -> Self {
        Self {}
    }

    #[inline(always)]
    pub(crate) fn read(&self, _offset: usize, _len: usize) {}

    #[inline(always)]
    pub(crate) fn write(&self, _offset: usize, _len: usize) {}
}

#[cfg(loom)]
impl RaceDetector {
    pub(crate) fn new(bytes: usize) -> Self {
        Self { lines: (0..bytes / 64).map(|_| loom::cell::UnsafeCell::new(())).collect() }
    }

    pub(crate) fn read(&self, offset: usize, len: usize) {
        self.lines[offset / 64..(offset + len).div_ceil(64)].iter().for_each(|l| l.with(|_| ()));
    }

    pub(crate) fn write(&self, offset: usize, len: usize) {
        self.lines[offset / 64..(offset + len).div_ceil(64)]
            .iter()
            .for_each(|l| l.with_mut(|_| ()));
    }
}
