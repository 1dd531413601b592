//! Pages that a forked child does not get.

use std::{io, mem, ptr};

use memmap2::{Advice, MmapOptions, MmapRaw};
use tagwire_transport::ForkGuard;

/// Zeroed pages. Before Linux 5.12, a fork that copied them would leave the adapter with the
/// child's copy.
#[derive(Debug)]
pub(crate) struct Mapping {
    /// `None` only while it is dropped.
    map: Option<MmapRaw>,
    fork: ForkGuard,
}

impl Mapping {
    pub(crate) fn new(len: usize) -> io::Result<Self> {
        let map = MmapRaw::from(MmapOptions::new().len(len).map_anon()?);
        map.advise(Advice::DontFork)?;
        Ok(Self { map: Some(map), fork: ForkGuard::new() })
    }

    #[inline]
    pub(crate) fn as_mut_ptr(&self) -> *mut u8 {
        self.map.as_ref().map_or(ptr::null_mut(), MmapRaw::as_mut_ptr)
    }

    pub(crate) fn len(&self) -> usize {
        self.map.as_ref().map_or(0, MmapRaw::len)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // A child has a hole here, which it may since have filled with memory of its own.
        if self.fork.is_inherited() {
            mem::forget(self.map.take());
        }
    }
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use super::*;

    #[test]
    fn a_forked_child_keeps_what_it_has_mapped_in_the_hole() {
        let _watchdog = tagwire_testkit::watchdog();
        let mapping = Mapping::new(1 << 16).unwrap();
        let (start, len, mut status) = (mapping.as_mut_ptr().cast(), mapping.len(), -1);
        // SAFETY: the child only makes system calls, and replaces no mapping.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
                let filled = libc::mmap(start, len, libc::PROT_READ, flags, -1, 0) == start;
                drop(mapping);
                let kept = libc::msync(start, len, libc::MS_ASYNC) == 0;
                libc::_exit(if filled && kept { 0 } else { 1 });
            }
            assert!(child > 0 && libc::waitpid(child, &mut status, 0) == child);
        }
        assert_eq!(status, 0);
    }
}
