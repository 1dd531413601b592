//! What the library may do to the process.

use std::net::{IpAddr, TcpStream};
use std::os::fd::FromRawFd;
use std::{mem, ptr};

use tagwire_testkit::Ranks;
use tagwire_transport::SpanMut;

use crate::{linked, path};

/// Memory whose addresses fault once it is dropped.
pub(crate) struct Mapping(SpanMut);

impl Mapping {
    pub(crate) fn new(len: usize) -> Self {
        let (rights, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the mapping is new, and the tests end each loan before they drop it.
        unsafe {
            let start = libc::mmap(ptr::null_mut(), len, rights, flags, -1, 0);
            assert_ne!(start, libc::MAP_FAILED);
            Self(SpanMut::from_raw(start.cast(), len))
        }
    }

    pub(crate) fn span(&self) -> SpanMut {
        self.0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own.
        unsafe { libc::munmap(self.0.as_mut_ptr().cast(), self.0.len()) };
    }
}

/// Each signal's handler, and the stack for them.
fn signals() -> Vec<usize> {
    // SAFETY: zeros are valid for both structs, and with null arguments the calls only read.
    unsafe {
        let (mut action, mut stack): (libc::sigaction, libc::stack_t) = mem::zeroed();
        libc::sigaltstack(ptr::null(), &mut stack);
        let handlers = (1..32).map(|signal| {
            libc::sigaction(signal, ptr::null(), &mut action);
            action.sa_sigaction
        });
        handlers.chain([stack.ss_sp.addr()]).collect()
    }
}

/// The library hooks these by rewriting their first instructions.
fn memory_calls() -> [[u8; 16]; 4] {
    let calls = [libc::mmap as *const (), libc::munmap as _, libc::brk as _, libc::madvise as _];
    // SAFETY: code is readable, and each function is longer than this.
    calls.map(|call| unsafe { call.cast::<[u8; 16]>().read_volatile() })
}

fn status(field: &str) -> String {
    let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
    status.lines().find_map(|line| line.strip_prefix(field)).unwrap().trim().into()
}

/// The local address of each IP socket of this process.
fn socket_addresses() -> Vec<IpAddr> {
    let entries = std::fs::read_dir("/proc/self/fd").unwrap();
    let numbers = entries.map(|it| it.unwrap().file_name().to_str().unwrap().parse().unwrap());
    // SAFETY: the descriptor is only asked for its address, and is not closed.
    let sockets = numbers.map(|fd| mem::ManuallyDrop::new(unsafe { TcpStream::from_raw_fd(fd) }));
    sockets.filter_map(|socket| Some(socket.local_addr().ok()?.ip())).collect()
}

#[test]
#[ignore = "needs UCX"]
fn the_library_keeps_to_the_devices_that_it_is_given() {
    Ranks::new(2).run(|rank| {
        let _node = linked(rank);
        let addresses = socket_addresses();
        assert_eq!(!addresses.is_empty(), path() == "tcp", "{addresses:?}");
        assert!(addresses.iter().all(IpAddr::is_loopback), "{addresses:?}");
        rank.barrier();
    });
}

#[test]
#[ignore = "needs UCX"]
fn the_library_adds_one_thread_and_changes_nothing_else() {
    Ranks::new(2).run(|rank| {
        let state = || (signals(), memory_calls(), status("Cpus_allowed:"));
        let threads = || status("Threads:").parse::<usize>().unwrap();
        let (before, threads_before) = (state(), threads());
        let variables = Vec::from_iter(std::env::vars_os());
        let _node = linked(rank);
        assert_eq!((state(), threads()), (before, threads_before + 1));
        assert!(std::env::vars_os().eq(variables));
        rank.barrier();
    });
}

#[test]
#[ignore = "needs UCX"]
fn memory_hooks_come_when_they_are_asked_for() {
    Ranks::new(2).env_all("UCX_RCACHE_ENABLE", "y").run(|rank| {
        let before = memory_calls();
        let _node = linked(rank);
        assert_ne!(memory_calls(), before);
        rank.barrier();
    });
}
