//! Handles and structures.

use std::ffi::{c_int, c_uint, c_void};
use std::marker::{PhantomData, PhantomPinned};

/// The result of a call, such as [`OK`](crate::OK).
pub type Error = c_uint;

/// Names an endpoint across the network.
pub type EpId = u64;

macro_rules! opaque {
    ($($(#[$doc:meta])+ $name:ident;)*) => {$(
        $(#[$doc])+
        #[derive(Debug)]
        #[repr(C)]
        pub struct $name([u8; 0], PhantomData<(*mut u8, PhantomPinned)>);
    )*};
}

opaque! {
    /// An endpoint.
    Ep;
    /// A connected peer.
    EpAddr;
    /// A matched queue.
    Mq;
    /// A send or receive in progress.
    MqReq;
}

/// The address of an error handler, or one of the `ERRHANDLER_` constants.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct ErrHandler(pub isize);

/// A word of an active message. The header also names its halves and quarters.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct AmArg {
    /// The whole word.
    pub u64: u64,
}

/// Takes an active message: its words, its payload, and the context that was registered. It runs
/// within any call that polls, or on the library's own thread.
pub type AmHandler = unsafe extern "C" fn(
    token: *mut c_void,
    words: *mut AmArg,
    count: c_int,
    payload: *mut c_void,
    len: u32,
    context: *mut c_void,
) -> c_int;

/// Is told that an active message has left.
pub type AmCompletion = Option<unsafe extern "C" fn(context: *mut c_void)>;

/// Options for opening an endpoint. Start from `ep_open_opts_get_defaults`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct EpOpenOpts {
    /// Nanoseconds to wait for the adapter.
    pub timeout: i64,
    /// The adapter's number, or -1 for any.
    pub unit: c_int,
    /// One of the `EP_OPEN_AFFINITY_` constants.
    pub affinity: c_int,
    /// Megabytes of shared memory; PSM2 ignores it.
    pub shm_mbytes: c_int,
    /// The number of send buffers.
    pub sendbufs_num: c_int,
    /// The partition key.
    pub network_pkey: u64,
    /// The adapter's port, or 0 for any.
    pub port: c_int,
    /// The service level.
    pub outsl: c_int,
    /// The service id for path queries.
    pub service_id: u64,
    /// How paths are resolved.
    pub path_res_type: c_uint,
    /// The number of send descriptors.
    pub senddesc_num: c_int,
    /// The longest send that needs no send buffer.
    pub imm_size: c_int,
}

/// An option and the place of its value.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct OptKey {
    /// The option.
    pub key: u32,
    /// Its value.
    pub value: *mut c_void,
}

/// The outcome of a request.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct MqStatus {
    /// The sender's tag.
    pub msg_tag: u64,
    /// The length that was sent.
    pub msg_length: u32,
    /// The length that was delivered.
    pub nbytes: u32,
    /// Whether the request succeeded.
    pub error_code: Error,
    /// What the caller passed when it started the request.
    pub context: *mut c_void,
}

/// A 96-bit tag or tag mask. PSM2 only.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct MqTag {
    /// The tag's three words, and one of padding.
    pub tag: [u32; 4],
}

/// The outcome of a request, with its peer and wide tag. PSM2 only.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(16))]
pub struct MqStatus2 {
    /// The sender.
    pub msg_peer: *mut EpAddr,
    padding: u64,
    /// The sender's tag.
    pub msg_tag: MqTag,
    /// The length that was sent.
    pub msg_length: u32,
    /// The length that was delivered.
    pub nbytes: u32,
    /// Whether the request succeeded.
    pub error_code: Error,
    /// What the caller passed when it started the request.
    pub context: *mut c_void,
}
