//! What the standard library has only in releases of Rust after our oldest.

use std::collections::VecDeque;

/// Marks its branch as rare, as `std::hint::cold_path` does from Rust 1.95.
#[cold]
#[inline(always)]
pub fn cold_path() {}

/// `VecDeque::pop_front_if` of Rust 1.93, under a name that does not clash with it.
pub trait TakeFront<T> {
    /// Removes the first item if `is_wanted` says so.
    fn take_front_if(&mut self, is_wanted: impl FnOnce(&mut T) -> bool) -> Option<T>;
}

impl<T> TakeFront<T> for VecDeque<T> {
    #[inline]
    fn take_front_if(&mut self, is_wanted: impl FnOnce(&mut T) -> bool) -> Option<T> {
        if is_wanted(self.front_mut()?) { self.pop_front() } else { None }
    }
}
