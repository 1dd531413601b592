//! librma's functions, and loading them.

use std::ffi::{CStr, c_int, c_void};
use std::io;
use std::mem::ManuallyDrop;
use std::sync::OnceLock;

use tagwire_transport::SetupError;

pub(crate) const DEVICE: &CStr = c"/dev/extoll/rma2";
/// Only one of librma's build systems gives the file a version.
const FILES: [&str; 2] = ["librma2.so.2", "librma2.so"];

pub(crate) const SUCCESS: c_int = 0;
/// Addresses are translated, and packets keep to one traffic class.
pub(crate) const DEFAULT_CONNECTION: u32 = 16;
/// Notify where the data has landed.
pub(crate) const AT_COMPLETER: u32 = 4;

/// Commands. Those that move data have a form for bytes, and one above it for aligned words.
pub(crate) const GET: u32 = 0;
pub(crate) const PUT: u32 = 2;
pub(crate) const NOTIFICATION_PUT: u32 = 5;
pub(crate) const GET_RESPONSE: u32 = 10;

/// A port, a connection or a notification.
pub(crate) type Opaque = *mut c_void;

/// Room for a command or a region, which the library fills in. They take 64 and 80 bytes.
#[derive(Debug, Default)]
#[repr(C, align(16))]
pub(crate) struct Record([u64; 16]);

macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        #[derive(Debug)]
        pub(crate) struct Library {
            pub(crate) file: &'static str,
            $(pub(crate) $name: unsafe extern "C" fn($($argument: $type),*) $(-> $result)?,)*
        }

        impl Library {
            fn load(file: &'static str) -> Result<Self, libloading::Error> {
                // SAFETY: a file of this name is librma, which runs nothing as it loads, and these
                // are the types in its header. It is never unloaded, so the functions stay valid.
                unsafe {
                    let library = ManuallyDrop::new(libloading::Library::new(file)?);
                    Ok(Self {
                        file,
                        $($name: *library.get(concat!("rma2_", stringify!($name)).as_bytes())?,)*
                    })
                }
            }
        }
    };
}

functions! {
    open(port: *mut Opaque) -> c_int;
    close(port: Opaque) -> c_int;
    get_nodeid(port: Opaque) -> u16;
    get_vpid(port: Opaque) -> u16;
    connect(port: Opaque, node: u16, vpid: u16, options: u32, to: *mut Opaque) -> c_int;
    disconnect(port: Opaque, to: Opaque) -> c_int;
    register_nomalloc(port: Opaque, start: *const u8, len: usize, region: *mut Record) -> c_int;
    unregister_nofree(port: Opaque, region: *mut Record) -> c_int;
    get_nla(region: *mut Record, offset: usize, address: *mut u64) -> c_int;
    desc_set_put_get(
        command: *mut Record, to: Opaque, kind: u32, len: u32, notify: u32, modifier: u32,
        read_at: u64, write_at: u64
    ) -> c_int;
    desc_set_noti_put(
        command: *mut Record, to: Opaque, notify: u32, modifier: u32, class: u8, value: u64
    ) -> c_int;
    post_descriptor(port: Opaque, to: Opaque, command: *mut Record) -> c_int;
    replay_buffer_drain(port: Opaque);
    noti_probe(port: Opaque, found: *mut Opaque) -> c_int;
    noti_free(port: Opaque, entry: Opaque) -> c_int;
    noti_get_cmd(entry: Opaque) -> u32;
    noti_get_error(entry: Opaque) -> u8;
    noti_get_remote_nodeid(entry: Opaque) -> u16;
    noti_get_remote_vpid(entry: Opaque) -> u16;
    noti_get_size(entry: Opaque) -> u32;
    noti_get_local_address(entry: Opaque) -> u64;
    noti_get_notiput_payload(entry: Opaque) -> u64;
}

impl Library {
    /// Loads it once, and only if there is a device to use it on.
    pub(crate) fn get() -> Result<&'static Self, SetupError> {
        static LOADED: OnceLock<Result<Library, SetupError>> = OnceLock::new();
        find_device()?;
        let load = || {
            Self::load(FILES[0]).or_else(|first| {
                Self::load(FILES[1]).map_err(|second| {
                    SetupError::new(format_args!(
                        "cannot load librma ({first}; {second}); install version 2 of it, or add \
                         its folder to LD_LIBRARY_PATH"
                    ))
                })
            })
        };
        LOADED.get_or_init(load).as_ref().map_err(Clone::clone)
    }
}

/// Opening the device would take one of the node's few ports.
fn find_device() -> Result<(), SetupError> {
    // SAFETY: the path is a C string.
    if unsafe { libc::access(DEVICE.as_ptr(), libc::R_OK | libc::W_OK) } == 0 {
        return Ok(());
    }
    let (error, device) = (io::Error::last_os_error(), DEVICE.to_string_lossy());
    Err(SetupError::new(match error.kind() {
        io::ErrorKind::NotFound => {
            format!("no EXTOLL adapter: {device} is missing; if there is one, load its driver")
        }
        _ => format!("cannot use {device}: {error}; let this user read and write it"),
    }))
}
