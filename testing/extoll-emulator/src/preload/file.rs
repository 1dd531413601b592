//! The C library's calls on the device file. A port is a memfd, so mapping it needs no help.
//!
//! `open` and `ioctl` are variadic, but x86-64 and AArch64 pass their third argument like any other.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_ulong};
use std::fs::File;
use std::os::fd::{FromRawFd, IntoRawFd, RawFd};

use crate::interface::{QUEUE_BYTES, request};
use crate::port::Port;

pub(crate) const DEVICE: &CStr = c"/dev/extoll/rma2";

/// The driver's requests: their direction, argument size, group `k` and number.
const GET_QUEUE_SIZE: c_ulong = 0x8004_6b00;
const SET_QUEUE_SIZE: c_ulong = 0x4004_6b01;
const SET_SEGMENT_SIZE: c_ulong = 0x4004_6b02;
const SET_WRITE_POINTER: c_ulong = 0x4004_6b04;
const SET_READ_POINTER: c_ulong = 0x4004_6b05;
pub(crate) const GET_NODE: c_ulong = 0x8004_6b08;
pub(crate) const GET_VPID: c_ulong = 0x8004_6b09;
pub(crate) const REGISTER: c_ulong = 0x4008_6b0a;
pub(crate) const UNREGISTER: c_ulong = 0x4008_6b0b;
const GET_MOST_NODES: c_ulong = 0x8004_6b0c;
const GET_MOST_VPIDS: c_ulong = 0x8004_6b0d;

/// The front of the driver's record of registered memory, which is whole pages.
#[repr(C)]
pub(crate) struct Region {
    _list: [u64; 2],
    pub(crate) start: u64,
    pub(crate) network_address: u64,
    _pages: u32,
    /// Where the caller's bytes begin in the first page.
    pub(crate) offset: u32,
    _end: u64,
    pub(crate) len: u64,
}

thread_local! {
    /// The port that this thread opened last.
    pub(crate) static LATEST: Cell<RawFd> = const { Cell::new(-1) };
}

fn fail(errno: c_int) -> c_int {
    // SAFETY: the address is that of this thread's `errno`.
    unsafe { *libc::__errno_location() = errno };
    -1
}

/// # Safety
/// `path` is null or a C string.
unsafe fn is_device(path: *const c_char) -> bool {
    // SAFETY: the caller vouches for it.
    !path.is_null() && unsafe { CStr::from_ptr(path) } == DEVICE
}

#[unsafe(no_mangle)]
unsafe extern "C" fn access(path: *const c_char, mode: c_int) -> c_int {
    // SAFETY: the caller keeps the contract of the function that this replaces.
    unsafe { if is_device(path) { 0 } else { libc::faccessat(libc::AT_FDCWD, path, mode, 0) } }
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: as in `access`. The new descriptor has no other owner.
    let file = unsafe {
        if !is_device(path) {
            return libc::openat(libc::AT_FDCWD, path, flags, mode);
        }
        match libc::memfd_create(c"extoll-port".as_ptr(), libc::MFD_CLOEXEC) {
            -1 => return -1,
            made => File::from_raw_fd(made),
        }
    };
    if let Err(error) = Port::open(&file) {
        drop(file);
        return fail(error.raw_os_error().unwrap_or(libc::EBUSY));
    }
    LATEST.set(file.into_raw_fd());
    LATEST.get()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open64(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: the contract is the same.
    unsafe { open(path, flags, mode) }
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn ioctl(file: c_int, code: c_ulong, argument: u64) -> c_int {
    let is_ours = code >> 8 & 0xff == c_ulong::from(b'k');
    // SAFETY: the caller passes what `code` asks for.
    let serve = |port: &mut Port| unsafe { control(port, code, argument) };
    match is_ours.then(|| Port::with(file, serve)).flatten() {
        Some(Some(())) => 0,
        Some(None) => fail(libc::EFAULT),
        // SAFETY: likewise.
        None => unsafe { libc::syscall(libc::SYS_ioctl, file, code, argument) as c_int },
    }
}

/// # Safety
/// `argument` is a number, or points to a 64-bit word or a region, as `code` says.
unsafe fn control(port: &mut Port, code: c_ulong, argument: u64) -> Option<()> {
    let value = match code {
        SET_SEGMENT_SIZE => return Some(()),
        SET_QUEUE_SIZE => return (argument == QUEUE_BYTES as u64).then_some(()),
        SET_WRITE_POINTER | SET_READ_POINTER => return (argument == 0).then_some(()),
        REGISTER | UNREGISTER => {
            // SAFETY: the caller vouches for it.
            let region = unsafe { &mut *(argument as *mut Region) };
            if code == UNREGISTER {
                return port.ask(request::UNREGISTER, &[region.network_address]).map(drop);
            }
            region.network_address = port.ask(request::REGISTER, &[region.start, region.len])?;
            return Some(());
        }
        GET_QUEUE_SIZE => QUEUE_BYTES as u64,
        GET_NODE => port.node,
        GET_VPID => port.vpid,
        GET_MOST_NODES => 1 << 16,
        GET_MOST_VPIDS => 1 << 8,
        _ => return None,
    };
    // SAFETY: the caller vouches for it.
    unsafe { (argument as *mut u64).write(value) };
    Some(())
}
