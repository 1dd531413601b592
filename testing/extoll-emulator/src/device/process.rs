//! The memory of another process, which the device reads and writes as an adapter does by DMA.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Process(libc::pid_t);

impl Process {
    /// The one that connected `socket`.
    pub(crate) fn behind(socket: &UnixStream) -> io::Result<Self> {
        let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let mut len = size_of_val(&peer) as libc::socklen_t;
        let (socket, into) = (socket.as_raw_fd(), (&raw mut peer).cast());
        // SAFETY: `peer` has room for the `len` bytes of this option.
        match unsafe {
            libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, into, &mut len)
        } {
            0 => Ok(Self(peer.pid)),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub(crate) fn file(self, descriptor: u64) -> io::Result<File> {
        File::options().read(true).write(true).open(format!("/proc/{}/fd/{descriptor}", self.0))
    }

    pub(crate) fn read(self, address: u64, len: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0u8; len as usize];
        let [here, there] = [bytes.as_mut_ptr() as u64, address].map(|it| range(it, bytes.len()));
        // SAFETY: `here` is all of `bytes`, and the kernel checks `there`.
        let count = unsafe { libc::process_vm_readv(self.0, &here, 1, &there, 1, 0) };
        (count == len as isize).then_some(bytes)
    }

    pub(crate) fn write(self, address: u64, bytes: &[u8]) -> Option<()> {
        let [here, there] = [bytes.as_ptr() as u64, address].map(|it| range(it, bytes.len()));
        // SAFETY: `here` is only read, and `there` is in another process, which registered it.
        let count = unsafe { libc::process_vm_writev(self.0, &here, 1, &there, 1, 0) };
        (count == bytes.len() as isize).then_some(())
    }
}

fn range(address: u64, len: usize) -> libc::iovec {
    libc::iovec { iov_base: address as *mut _, iov_len: len }
}
