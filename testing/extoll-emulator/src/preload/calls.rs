//! librma's functions. Each goes on to the real library, or to the stand-in if there is none.
//!
//! A store to a request page wakes no software, so four of them also tell the device to look.

use std::ffi::{CString, c_int, c_void};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStringExt;
use std::sync::{LazyLock, Mutex};

use crate::file::{LATEST, Region};
use crate::interface::LIBRARY_VARIABLE;
use crate::port::Port;
use crate::{give_up, stand_in};

/// A port or a connection.
pub(crate) type Opaque = *mut c_void;
pub(crate) type Command = *mut [u64; 8];
pub(crate) type Notification = *mut [u64; 2];

/// The device file behind each of the library's ports.
static FILES: Mutex<Vec<(usize, RawFd)>> = Mutex::new(Vec::new());

static REAL: LazyLock<Option<usize>> = LazyLock::new(|| {
    let path = CString::new(std::env::var_os(LIBRARY_VARIABLE)?.into_vec()).ok()?;
    // SAFETY: the user has named this file as librma.
    let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
    Some(Some(library as usize).filter(|it| *it != 0).unwrap_or_else(|| {
        give_up(format_args!("cannot load {path:?}; it must be a shared library built from librma"))
    }))
});

fn real(name: &str) -> Option<*mut c_void> {
    let name = CString::new(name).ok()?;
    // SAFETY: the handle is that of a library which is never unloaded.
    let function = unsafe { libc::dlsym((*REAL)? as *mut _, name.as_ptr()) };
    if function.is_null() {
        give_up(format_args!("the library has no {name:?}; it must be librma 2"));
    }
    Some(function)
}

macro_rules! calls {
    ($($(#[$export:meta])? fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        mod library {
            use super::*;
            $(
                $(#[$export])?
                pub(super) unsafe extern "C" fn $name($($argument: $type),*) -> $result {
                    type Call = unsafe fn($($type),*) -> $result;
                    type RealCall = unsafe extern "C" fn($($type),*) -> $result;
                    static FOUND: LazyLock<Option<RealCall>> = LazyLock::new(|| {
                        // SAFETY: this is the function's type in librma's header.
                        let typed = |it| unsafe { std::mem::transmute::<Opaque, RealCall>(it) };
                        real(stringify!($name)).map(typed)
                    });
                    // SAFETY: the caller keeps librma's contract, which the stand-in shares.
                    unsafe {
                        match *FOUND {
                            Some(call) => call($($argument),*),
                            None => (stand_in::$name as Call)($($argument),*),
                        }
                    }
                }
            )*
        }
    };
}

calls! {
    fn rma2_open(port: *mut Opaque) -> c_int;
    fn rma2_close(port: Opaque) -> c_int;
    fn rma2_post_descriptor(port: Opaque, to: Opaque, command: Command) -> c_int;
    fn rma2_replay_buffer_drain(port: Opaque) -> ();
    #[unsafe(no_mangle)]
    fn rma2_get_nodeid(port: Opaque) -> u16;
    #[unsafe(no_mangle)]
    fn rma2_get_vpid(port: Opaque) -> u16;
    #[unsafe(no_mangle)]
    fn rma2_connect(port: Opaque, node: u16, vpid: u16, page: u32, to: *mut Opaque) -> c_int;
    #[unsafe(no_mangle)]
    fn rma2_disconnect(port: Opaque, to: Opaque) -> c_int;
    #[unsafe(no_mangle)]
    fn rma2_register_nomalloc(port: Opaque, at: u64, len: u64, region: *mut Region) -> c_int;
    #[unsafe(no_mangle)]
    fn rma2_unregister_nofree(port: Opaque, region: *mut Region) -> c_int;
    #[unsafe(no_mangle)]
    fn rma2_get_nla(region: *mut Region, offset: u64, address: *mut u64) -> c_int;
    #[unsafe(no_mangle)]
    fn rma2_desc_set_put_get(
        command: Command, to: Opaque, kind: u32, len: u32, units: u32, modifier: u32,
        read_at: u64, write_at: u64
    ) -> c_int;
    #[unsafe(no_mangle)]
    fn rma2_desc_set_noti_put(
        command: Command, to: Opaque, units: u32, modifier: u32, class: u8, value: u64
    ) -> c_int;
    #[unsafe(no_mangle)]
    fn rma2_noti_probe(port: Opaque, found: *mut Notification) -> c_int;
    #[unsafe(no_mangle)]
    fn rma2_noti_free(port: Opaque, entry: Notification) -> c_int;
    #[unsafe(no_mangle)]
    fn rma2_noti_get_cmd(entry: Notification) -> u32;
    #[unsafe(no_mangle)]
    fn rma2_noti_get_error(entry: Notification) -> u8;
    #[unsafe(no_mangle)]
    fn rma2_noti_get_remote_nodeid(entry: Notification) -> u16;
    #[unsafe(no_mangle)]
    fn rma2_noti_get_remote_vpid(entry: Notification) -> u16;
    #[unsafe(no_mangle)]
    fn rma2_noti_get_size(entry: Notification) -> u32;
    #[unsafe(no_mangle)]
    fn rma2_noti_get_local_address(entry: Notification) -> u64;
    #[unsafe(no_mangle)]
    fn rma2_noti_get_notiput_payload(entry: Notification) -> u64;
}

fn file_of(port: Opaque) -> RawFd {
    let file = FILES.lock().unwrap().iter().rfind(|it| it.0 == port as usize).map(|it| it.1);
    file.unwrap_or_else(|| give_up("a call names a port that is not open"))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rma2_open(port: *mut Opaque) -> c_int {
    // SAFETY: the caller keeps librma's contract, by which a success has set `port`.
    unsafe {
        let status = library::rma2_open(port);
        if status == 0 {
            FILES.lock().unwrap().push((*port as usize, LATEST.get()));
        }
        status
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rma2_close(port: Opaque) -> c_int {
    Port::with(file_of(port), Port::commit);
    Port::close(file_of(port));
    FILES.lock().unwrap().retain(|it| it.0 != port as usize);
    // SAFETY: the caller keeps librma's contract.
    unsafe { library::rma2_close(port) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rma2_post_descriptor(port: Opaque, to: Opaque, command: Command) -> c_int {
    // SAFETY: the caller keeps librma's contract.
    let status = unsafe { library::rma2_post_descriptor(port, to, command) };
    Port::with(file_of(port), Port::take_command);
    status
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rma2_replay_buffer_drain(port: Opaque) {
    Port::with(file_of(port), Port::commit);
    // SAFETY: the caller keeps librma's contract.
    unsafe { library::rma2_replay_buffer_drain(port) }
}
