//! Raw memory, and limits on the process.

use std::fs::File;
use std::io::Write;
use std::ops::{Deref, DerefMut};
use std::ptr::null_mut;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tagwire::Endpoint;

/// Makes `process_vm_readv` and `process_vm_writev` fail in this thread, as a container's filter does.
pub(crate) fn forbid_cross_memory_attach() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let rule = |code: u32, k: u32, jt| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut rules = [
        rule(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        rule(BPF_JMP | BPF_JEQ, libc::SYS_process_vm_readv as u32, 2),
        rule(BPF_JMP | BPF_JEQ, libc::SYS_process_vm_writev as u32, 1),
        rule(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        rule(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
    ];
    let filter = libc::sock_fprog { len: rules.len() as u16, filter: rules.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the kernel copies the rules during the call.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) }, 0);
}

/// `None` takes as many as are allowed.
pub(crate) fn limit_descriptors(limit: Option<u64>) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: limit.or(maximum), maximum }).unwrap();
}

/// Watches a buffer of zeros fill while an operation owns it.
pub(crate) struct Gauge(*const [u8]);

impl Gauge {
    pub(crate) fn with_buffer(len: usize) -> (Self, Vec<u8>) {
        let mut buffer = vec![0; len];
        (Self(std::ptr::slice_from_raw_parts(buffer.as_mut_ptr(), len)), buffer)
    }

    /// Makes progress until the bytes at `offset` have landed. The worker must hold the buffer.
    pub(crate) fn advance_to(&self, endpoint: &mut Endpoint, offset: usize) {
        endpoint.wait_until(None, |_| self.has_reached(offset)).unwrap();
    }

    /// Whether the bytes at `offset` have landed. An operation must hold the buffer.
    pub(crate) fn has_reached(&self, offset: usize) -> bool {
        assert!(offset + 16 <= self.0.len());
        // SAFETY: no buffer is freed before its completion is read, which this does not do. The
        // read makes no reference, and a torn one only ends a wait a little sooner.
        unsafe { self.0.byte_add(offset).cast::<[u8; 16]>().read_volatile() != [0; 16] }
    }
}

/// Memory straight from the kernel.
pub(crate) struct Mapping(*mut [u8]);

impl Mapping {
    const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

    pub(crate) fn zeros(len: usize) -> Self {
        // SAFETY: the kernel chooses a free address, and the advice changes no byte.
        unsafe {
            let start = mmap_anonymous(null_mut(), len, Self::ACCESS, MapFlags::PRIVATE).unwrap();
            let _only_faster = madvise(start, len, Advice::LinuxHugepage);
            Self(std::ptr::slice_from_raw_parts_mut(start.cast(), len))
        }
    }

    /// At least `len` bytes that repeat `block`, which is whole pages, and take no more memory.
    pub(crate) fn repeating(block: &[u8], len: usize) -> Self {
        let mut file = File::from(memfd_create("block", MemfdFlags::CLOEXEC).unwrap());
        file.write_all(block).unwrap();
        let this = Self::zeros(len.next_multiple_of(block.len()));
        let flags = MapFlags::PRIVATE | MapFlags::FIXED;
        for offset in (0..len).step_by(block.len()) {
            // SAFETY: this replaces a part of the mapping, to which nothing refers yet.
            let placed = unsafe {
                mmap(this.0.byte_add(offset).cast(), block.len(), Self::ACCESS, flags, &file, 0)
            };
            placed.unwrap();
        }
        this
    }

    /// Unmaps the pages and puts new ones at the same address.
    pub(crate) fn map_anew(&mut self) {
        let flags = MapFlags::PRIVATE | MapFlags::FIXED;
        // SAFETY: the range is this mapping's, and nothing borrows it.
        unsafe { mmap_anonymous(self.0.cast(), self.0.len(), Self::ACCESS, flags) }.unwrap();
    }

    pub(crate) fn as_raw(&mut self) -> *mut [u8] {
        self.0
    }
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: it is mapped until the drop.
        unsafe { &*self.0 }
    }
}

impl DerefMut for Mapping {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: it is mapped until the drop, and private.
        unsafe { &mut *self.0 }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's, and nothing borrows it.
        unsafe { munmap(self.0.cast(), self.0.len()) }.unwrap();
    }
}
