//! Hints that start a cache miss early. They access nothing, so any address will do.

/// Calls `fetch` for each line of the `len` bytes from `start`, which begins a line.
#[inline(always)]
pub(crate) fn lines(start: *const u8, len: usize, fetch: impl Fn(*const u8)) {
    let mut line = start;
    while line < start.wrapping_add(len) {
        fetch(line);
        line = line.wrapping_add(64);
    }
}

/// Fetches the line at `address` to be written.
#[inline(always)]
pub(crate) fn for_write(address: *const u8) {
    // SAFETY: a prefetch neither faults nor changes anything that a program can see.
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    // SAFETY: as above.
    #[cfg(all(target_arch = "aarch64", not(miri)))]
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Fetches the line at `address` to be read.
#[inline(always)]
pub(crate) fn for_read(address: *const u8) {
    // SAFETY: a prefetch neither faults nor changes anything that a program can see.
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    // SAFETY: as above.
    #[cfg(all(target_arch = "aarch64", not(miri)))]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
