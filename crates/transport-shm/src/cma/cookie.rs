//! The page by which a cross-memory copy proves that it has reached this process.
//!
//! A pid may come to mean another process, or another program after `exec`, between any check and
//! the copy. But one call copies within one address space, and stops at the first vector that it
//! cannot reach. So each call begins with this page, which lies at a random address and which no
//! forked child inherits: a read takes the cookie from it, and a write stores a byte behind that.

use std::ffi::c_void;

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};
use rustix::param::page_size;
use tagwire_transport::{ForkGuard, SetupError};

/// From the cookie to the byte that a write stores first. They share no cache line.
pub(super) const GUARD_OFFSET: u64 = 128;

/// A random word in a private page. The process in which the peer finds it is this one.
#[derive(Debug)]
pub(crate) struct Cookie {
    address: usize,
    value: u64,
    is_guard: bool,
    origin: ForkGuard,
}

impl Cookie {
    pub(crate) fn new() -> Result<Self, SetupError> {
        let mut cookie = Self::anywhere()?;
        for _ in 0..3 {
            if !cookie.is_guard {
                cookie = Self::anywhere()?;
            }
        }
        Ok(cookie)
    }

    /// Asks for a random address, which the kernel may have given away already.
    fn anywhere() -> Result<Self, SetupError> {
        let random = || {
            let failed = |error| SetupError::new(format!("cannot draw a random number: {error}"));
            getrandom::u64().map_err(failed)
        };
        let value = random()? | 1;
        // The second quarter of the address space, whose top the stack is near, has next to nothing
        // in it. That leaves 33 random bits on x86-64.
        let quarter = (&raw const value).addr().next_power_of_two() / 4;
        let wanted = (quarter + random()? as usize % quarter) & !(page_size() - 1);
        let (hint, access) =
            (std::ptr::without_provenance_mut(wanted), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: without `MAP_FIXED` the address is a hint, and no mapping is replaced.
        let page = unsafe { mmap_anonymous(hint, page_size(), access, MapFlags::PRIVATE) }
            .map_err(|error| SetupError::system("map a page for cross-memory attach", error))?;
        // SAFETY: the page is new, aligned and writable, and a forked child never touches it.
        let is_ours_alone = unsafe {
            page.cast::<u64>().write(value);
            madvise(page, page_size(), Advice::LinuxDontFork).is_ok()
        };
        let address = page.expose_provenance();
        Ok(Self {
            address,
            value,
            is_guard: is_ours_alone && address == wanted,
            origin: ForkGuard::new(),
        })
    }

    pub(crate) fn address(&self) -> u64 {
        self.address as u64
    }

    pub(crate) fn value(&self) -> u64 {
        self.value
    }

    /// Whether no other process is likely to have a page at this address.
    pub(crate) fn is_guard(&self) -> bool {
        self.is_guard
    }
}

impl Drop for Cookie {
    fn drop(&mut self) {
        if !self.origin.is_inherited() {
            let page = std::ptr::with_exposed_provenance_mut::<c_void>(self.address);
            // SAFETY: this process mapped the page, and holds no reference to it.
            let _kept_if_refused = unsafe { munmap(page, page_size()) };
        }
    }
}
