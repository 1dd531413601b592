//! Keeps rare work out of the way of a short path.

use crate::internal::cold_path;

/// Runs `work` in a function of its own. Give it a `move` closure.
///
/// A struct that is passed to a call in a rare branch has to lie in memory, so the common branch
/// stores it too, for every message. A closure copies what it needs only once the branch is taken.
#[inline(always)]
pub fn outlined<R>(work: impl FnOnce() -> R) -> R {
    cold_path();
    call(work)
}

/// Not `#[cold]`, which would have `work` compiled for size.
#[inline(never)]
fn call<R>(work: impl FnOnce() -> R) -> R {
    work()
}
