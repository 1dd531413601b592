//! The system calls that reach into another process.

use std::io;
use std::os::fd::AsRawFd;

use libc::iovec;
use tagwire_transport::{Descriptor, Span, SpanMut};

use super::cookie::{Cookie, GUARD_OFFSET};

/// Why a copy failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Failure {
    /// The kernel forbids the call, with this error number.
    Refused(i32),
    /// The memory or the process is not there.
    Missing,
}

/// A process that holds the peer's cookie.
#[derive(Clone, Copy, Debug)]
pub(super) struct Process {
    pid: i32,
    cookie_address: u64,
    cookie: u64,
}

impl Process {
    pub(super) fn verify(pid: i32, cookie_address: u64, cookie: u64) -> Result<Self, Failure> {
        let process = Self { pid, cookie_address, cookie };
        if pid <= 0 || cookie == 0 {
            return Err(Failure::Missing);
        }
        process.read(0, SpanMut::EMPTY).map(|()| process)
    }

    /// Fills `into` from `address`. The same call reads the cookie first, so success proves that
    /// the bytes came from the peer.
    pub(super) fn read(self, address: u64, into: SpanMut) -> Result<(), Failure> {
        let mut cookie = 0u64;
        let local = [piece((&raw mut cookie).cast(), 8), piece(into.as_mut_ptr(), into.len())];
        let remote = [foreign(self.cookie_address, 8), foreign(address, into.len())];
        // SAFETY: the kernel writes only to `cookie` and to `into`, which is lent for writing.
        let count =
            unsafe { libc::process_vm_readv(self.pid, local.as_ptr(), 2, remote.as_ptr(), 2, 0) };
        outcome(count, 8 + into.len())?;
        if cookie == self.cookie { Ok(()) } else { Err(Failure::Missing) }
    }

    /// Copies `from` to `address`, which the peer has granted. The peer's cookie must lie in a guard
    /// page: the same call writes there first, and so goes no further in any other process.
    pub(super) fn write(self, address: u64, from: Span) -> Result<(), Failure> {
        let guard = self.cookie_address.wrapping_add(GUARD_OFFSET);
        let local = [piece(&0, 1), piece(from.as_ptr(), from.len())];
        let remote = [foreign(guard, 1), foreign(address, from.len())];
        // SAFETY: `from` is lent for reading, and the destination's owner has lent it for writing.
        let count =
            unsafe { libc::process_vm_writev(self.pid, local.as_ptr(), 2, remote.as_ptr(), 2, 0) };
        outcome(count, 1 + from.len())
    }
}

fn piece(start: *const u8, len: usize) -> iovec {
    iovec { iov_base: start.cast_mut().cast(), iov_len: len }
}

fn foreign(address: u64, len: usize) -> iovec {
    piece(std::ptr::without_provenance(address as usize), len)
}

fn outcome(count: isize, expected: usize) -> Result<(), Failure> {
    if count >= 0 {
        return if count as usize == expected { Ok(()) } else { Err(Failure::Missing) };
    }
    match io::Error::last_os_error().raw_os_error() {
        Some(libc::EFAULT | libc::ESRCH | libc::ENOMEM) | None => Err(Failure::Missing),
        Some(number) => Err(Failure::Refused(number)),
    }
}

/// Copies a word within this process, both ways.
pub(super) fn try_on_self(cookie: &Cookie) -> Result<(), Failure> {
    let process = Process::verify(std::process::id() as i32, cookie.address(), cookie.value())?;
    let mut copy = 0u8;
    process.write((&raw mut copy).expose_provenance() as u64, Span::from(&b"w"[..]))
}

/// `SO_PEERCRED`. The pid is 0 for a peer in another PID namespace, which rustix's type cannot hold.
pub(crate) fn credentials(socket: &Descriptor) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let (fd, out) = (socket.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `out` is writable for `len` bytes, and any bytes are a `ucred`.
    let status =
        unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, out, &mut len) };
    if status == 0 { Ok(peer) } else { Err(io::Error::last_os_error()) }
}
