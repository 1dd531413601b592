//! Descriptors that a forked child does not keep.
//!
//! A child that held our sockets open would hide its parent's death from the peers.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Once;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

/// One bit for each descriptor up to Linux's default ceiling, `fs.nr_open`.
static OURS: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; 1 << 14];
static WORDS_IN_USE: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicU32 = AtomicU32::new(0);

/// An owned descriptor. In a forked child it refers to an inert object instead.
#[derive(Debug)]
pub struct Descriptor(OwnedFd);

impl Descriptor {
    /// Takes over `fd`.
    pub fn new(fd: impl Into<OwnedFd>) -> Self {
        let fd = fd.into();
        watch_forks();
        if let Some((word, bit)) = locate(fd.as_raw_fd()) {
            WORDS_IN_USE.fetch_max(word + 1, Relaxed);
            OURS[word].fetch_or(bit, Relaxed);
        }
        Self(fd)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        if let Some((word, bit)) = locate(self.0.as_raw_fd()) {
            OURS[word].fetch_and(!bit, Relaxed);
        }
    }
}

impl AsFd for Descriptor {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsRawFd for Descriptor {
    #[inline]
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// Tells a forked child from the process that made the guard, so that the child leaves its
/// parent's links and registrations alone.
#[derive(Clone, Copy, Debug)]
pub struct ForkGuard(u32);

impl ForkGuard {
    /// A guard that belongs to this process.
    pub fn new() -> Self {
        watch_forks();
        Self(FORKS.load(Relaxed))
    }

    /// Whether this is a child of the process that made the guard.
    #[inline]
    pub fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }
}

impl Default for ForkGuard {
    fn default() -> Self {
        Self::new()
    }
}

fn locate(fd: RawFd) -> Option<(usize, u64)> {
    let fd = usize::try_from(fd).ok()?;
    (fd / 64 < OURS.len()).then_some((fd / 64, 1 << (fd % 64)))
}

fn watch_forks() {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| {
        // SAFETY: the handler uses only atomics and async-signal-safe calls.
        unsafe { libc::pthread_atfork(None, None, Some(disown_in_child)) };
    });
}

/// Replaces each descriptor rather than closing it, so that its number cannot come to mean one of
/// the child's own files before its owner drops it.
extern "C" fn disown_in_child() {
    FORKS.fetch_add(1, Relaxed);
    let mut inert = -1;
    for (index, word) in OURS.iter().enumerate().take(WORDS_IN_USE.load(Relaxed)) {
        let bits = word.swap(0, Relaxed);
        for fd in (0..64).filter(|bit| bits >> bit & 1 == 1).map(|bit| index as RawFd * 64 + bit) {
            // SAFETY: `fd` belongs to a `Descriptor`, and is open again under the same number
            // before the only thread of the child runs anything else.
            unsafe {
                if inert >= 0 {
                    libc::dup3(inert, fd, libc::O_CLOEXEC);
                    continue;
                }
                // Closing first leaves room for the stand-in even at the descriptor limit.
                libc::close(fd);
                let made = libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK);
                if made >= 0 && made != fd {
                    libc::dup3(made, fd, libc::O_CLOEXEC);
                    libc::close(made);
                }
                inert = fd;
            }
        }
    }
}
