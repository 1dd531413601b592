//! Takes librma's place where nobody has supplied it, and drives the device through the same file.
//!
//! Every function trusts its pointers as librma does, which is the reason for each `unsafe` here.

#![allow(clippy::undocumented_unsafe_blocks)]

use std::ffi::c_int;
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::calls::{Command, Notification, Opaque};
use crate::file::{self, DEVICE, Region};
use crate::interface::{PAGE, Pages, QUEUE_AT, QUEUE_BYTES};

const NO_NOTIFICATION: c_int = -9;
const CANNOT_OPEN: c_int = -25;

struct Port {
    file: File,
    pages: Pages,
    taken: usize,
}

impl Port {
    unsafe fn at<'a>(port: Opaque) -> &'a mut Self {
        unsafe { &mut *port.cast() }
    }

    fn query(&self, code: u64) -> u16 {
        let mut value = 0u64;
        unsafe { file::ioctl(self.file.as_raw_fd(), code, &raw mut value as u64) };
        value as u16
    }

    fn next_entry(&self) -> usize {
        QUEUE_AT + self.taken * 16 % QUEUE_BYTES
    }
}

pub(crate) unsafe fn rma2_open(port: *mut Opaque) -> c_int {
    let file = match unsafe { file::open(DEVICE.as_ptr(), libc::O_RDWR, 0) } {
        -1 => return CANNOT_OPEN,
        opened => unsafe { File::from_raw_fd(opened) },
    };
    let Ok(pages) = Pages::map(&file) else { return CANNOT_OPEN };
    unsafe { *port = Box::into_raw(Box::new(Port { file, pages, taken: 0 })).cast() };
    0
}

pub(crate) unsafe fn rma2_close(port: Opaque) -> c_int {
    drop(unsafe { Box::from_raw(port.cast::<Port>()) });
    0
}

pub(crate) unsafe fn rma2_get_nodeid(port: Opaque) -> u16 {
    unsafe { Port::at(port) }.query(file::GET_NODE)
}

pub(crate) unsafe fn rma2_get_vpid(port: Opaque) -> u16 {
    unsafe { Port::at(port) }.query(file::GET_VPID)
}

/// A connection is no pointer here: it holds the request page, above a command's bits for its target.
pub(crate) unsafe fn rma2_connect(
    _: Opaque,
    node: u16,
    vpid: u16,
    page: u32,
    to: *mut Opaque,
) -> c_int {
    let bits = u64::from(page) << 32 | u64::from(node) << 16 | u64::from(vpid as u8) << 8;
    unsafe { *to = bits as Opaque };
    0
}

pub(crate) fn rma2_disconnect(_: Opaque, _: Opaque) -> c_int {
    0
}

pub(crate) unsafe fn rma2_register_nomalloc(
    port: Opaque,
    at: u64,
    len: u64,
    region: *mut Region,
) -> c_int {
    let offset = at % PAGE as u64;
    unsafe {
        ((*region).start, (*region).offset) = (at - offset, offset as u32);
        (*region).len = (offset + len).next_multiple_of(PAGE as u64);
        file::ioctl(Port::at(port).file.as_raw_fd(), file::REGISTER, region as u64)
    }
}

pub(crate) unsafe fn rma2_unregister_nofree(port: Opaque, region: *mut Region) -> c_int {
    unsafe { file::ioctl(Port::at(port).file.as_raw_fd(), file::UNREGISTER, region as u64) }
}

pub(crate) unsafe fn rma2_get_nla(region: *mut Region, offset: u64, address: *mut u64) -> c_int {
    unsafe { *address = (*region).network_address + u64::from((*region).offset) + offset };
    0
}

#[allow(clippy::too_many_arguments, reason = "the signature is librma's")]
pub(crate) unsafe fn rma2_desc_set_put_get(
    command: Command,
    to: Opaque,
    kind: u32,
    len: u32,
    units: u32,
    modifier: u32,
    read_at: u64,
    write_at: u64,
) -> c_int {
    let fields = [(3, 0), (kind, 2), (to as u32, 0), (units, 32), (modifier, 35), (len - 1, 40)];
    let head = fields.iter().map(|(value, at)| u64::from(*value) << at).sum();
    unsafe { *command = [head, read_at, write_at, 0, 0, 0, 0, 0] };
    0
}

pub(crate) unsafe fn rma2_desc_set_noti_put(
    command: Command,
    to: Opaque,
    units: u32,
    modifier: u32,
    class: u8,
    value: u64,
) -> c_int {
    // The class travels in the bits of a length.
    unsafe {
        rma2_desc_set_put_get(command, to, 5, u32::from(class) + 1, units, modifier, value, 0)
    }
}

pub(crate) unsafe fn rma2_post_descriptor(port: Opaque, to: Opaque, command: Command) -> c_int {
    let (port, words) = unsafe { (Port::at(port), *command) };
    let page = (to as usize >> 32) * PAGE;
    (0..3).for_each(|index| port.pages.word(page + 8 * index).store(words[index], Relaxed));
    0
}

/// The emulated device never asks for a replay.
pub(crate) fn rma2_replay_buffer_drain(_: Opaque) {}

pub(crate) unsafe fn rma2_noti_probe(port: Opaque, found: *mut Notification) -> c_int {
    let port = unsafe { Port::at(port) };
    if port.pages.word(port.next_entry() + 8).load(Acquire) == 0 {
        return NO_NOTIFICATION;
    }
    unsafe { *found = port.pages.word(port.next_entry()).as_ptr().cast() };
    0
}

pub(crate) unsafe fn rma2_noti_free(port: Opaque, entry: Notification) -> c_int {
    let port = unsafe { Port::at(port) };
    assert_eq!(entry, port.pages.word(port.next_entry()).as_ptr().cast(), "freed out of order");
    port.pages.word(port.next_entry() + 8).store(0, Release);
    port.taken += 1;
    0
}

macro_rules! fields {
    ($($name:ident: $type:ty = |$words:pat_param| $value:expr;)*) => {$(
        pub(crate) unsafe fn $name(entry: Notification) -> $type {
            let $words = unsafe { *entry };
            $value as $type
        }
    )*};
}

fields! {
    rma2_noti_get_cmd: u32 = |[_, bits]| bits >> 51 & 15;
    rma2_noti_get_error: u8 = |[_, bits]| bits >> 61;
    rma2_noti_get_remote_nodeid: u16 = |[_, bits]| bits >> 32;
    rma2_noti_get_remote_vpid: u16 = |[_, bits]| bits >> 23 & 255;
    rma2_noti_get_size: u32 = |[_, bits]| bits % (1 << 23) + 1;
    rma2_noti_get_local_address: u64 = |[address, _]| address;
    rma2_noti_get_notiput_payload: u64 = |[payload, _]| payload;
}
