//! A clock that is cheap enough to read in every progress call.

/// A number that changes every few milliseconds, at a fraction of the precise clock's cost.
#[inline]
pub fn coarse_now() -> i64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is valid for the call to write.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &raw mut now) };
    now.tv_sec.wrapping_shl(30).wrapping_add(now.tv_nsec)
}
