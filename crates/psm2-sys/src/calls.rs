//! The functions, and loading them.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::mem::ManuallyDrop;

use libloading::Library;

use crate::{
    AmArg, AmCompletion, AmHandler, Ep, EpAddr, EpId, EpOpenOpts, ErrHandler, Error, Mq, MqReq,
    MqStatus, MqStatus2, MqTag, OptKey,
};

/// One of the two interfaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    /// PSM2, for Omni-Path.
    Psm2,
    /// PSM, for TrueScale.
    Psm,
}

impl Family {
    /// The name of the shared library.
    pub const fn file_name(self) -> &'static str {
        match self {
            Self::Psm2 => "libpsm2.so.2",
            Self::Psm => "libpsm_infinipath.so.1",
        }
    }

    /// The major and minor version that these declarations describe, to pass to `init`.
    pub const fn version(self) -> (c_int, c_int) {
        match self {
            Self::Psm2 => (2, 2),
            Self::Psm => (1, 0x10),
        }
    }

    pub(crate) const fn prefix(self) -> &'static str {
        match self {
            Self::Psm2 => "psm2_",
            Self::Psm => "psm_",
        }
    }
}

/// The library, or a function in it, is missing.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct LoadError(libloading::Error);

macro_rules! table {
    ($(#[$about:meta])+ $table:ident {
        $($(#[$doc:meta])+ $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty;)*
    }) => {
        $(#[$about])+
        #[derive(Clone, Copy, Debug)]
        #[non_exhaustive]
        pub struct $table {
            $($(#[$doc])+ pub $name: unsafe extern "C" fn($($argument: $type),*) -> $result,)*
        }

        impl $table {
            /// # Safety
            /// `file` must be a library of `family`.
            unsafe fn resolve(family: Family, file: &OsStr) -> Result<Self, libloading::Error> {
                let symbol = |name| format!("{}{name}", family.prefix());
                // SAFETY: the caller vouches for the library, and so for the types of its
                // functions. It is never unloaded, so they stay valid.
                unsafe {
                    let library = ManuallyDrop::new(Library::new(file)?);
                    Ok(Self { $($name: *library.get(symbol(stringify!($name)).as_bytes())?,)* })
                }
            }

            /// Each function's name, and the C types of its result and arguments.
            #[cfg(test)]
            pub(crate) fn prototypes() -> Vec<(&'static str, String, Vec<String>)> {
                use crate::header_check::CType;
                vec![$((stringify!($name), <$result>::spell(), vec![$(<$type>::spell()),*])),*]
            }
        }
    };
}

table! {
    /// The functions that both families have.
    Calls {
        /// Starts the library. Call it once: after a failure, a second call claims success.
        init(major: *mut c_int, minor: *mut c_int) -> Error;
        /// Stops the library for good.
        finalize() -> Error;
        /// Sets the error handler of an endpoint, or with null the global one.
        error_register_handler(ep: *mut Ep, handler: ErrHandler) -> Error;
        /// The static text for an error.
        error_get_string(error: Error) -> *const c_char;
        /// Counts the adapters.
        ep_num_devunits(count: *mut u32) -> Error;
        /// Fills in the default options.
        ep_open_opts_get_defaults(options: *mut EpOpenOpts) -> Error;
        /// Opens an endpoint. The job key is 16 bytes.
        ep_open(key: *const u8, options: *const EpOpenOpts, ep: *mut *mut Ep, id: *mut EpId) -> Error;
        /// Says whether a peer is on this host.
        ep_epid_share_memory(ep: *mut Ep, id: EpId, shares: *mut c_int) -> Error;
        /// Connects to peers, and blocks until they poll or `nanoseconds` have passed.
        ep_connect(
            ep: *mut Ep, count: c_int, ids: *const EpId, mask: *const c_int, errors: *mut Error,
            peers: *mut *mut EpAddr, nanoseconds: i64,
        ) -> Error;
        /// Closes an endpoint.
        ep_close(ep: *mut Ep, mode: c_int, nanoseconds: i64) -> Error;
        /// Makes progress.
        poll(ep: *mut Ep) -> Error;
        /// Gets the endpoint's matched queue.
        mq_init(
            ep: *mut Ep, order_mask: u64, options: *const OptKey, count: c_int, mq: *mut *mut Mq,
        ) -> Error;
        /// Gives the queue up.
        mq_finalize(mq: *mut Mq) -> Error;
        /// Reads an option.
        mq_getopt(mq: *mut Mq, option: c_int, value: *mut c_void) -> Error;
        /// Sets an option.
        mq_setopt(mq: *mut Mq, option: c_int, value: *const c_void) -> Error;
        /// Posts a receive for tags that equal `tag` in the bits of `select`.
        mq_irecv(
            mq: *mut Mq, tag: u64, select: u64, flags: u32, buffer: *mut c_void, len: u32,
            context: *mut c_void, request: *mut *mut MqReq,
        ) -> Error;
        /// Sends, and blocks until the buffer is free again.
        mq_send(
            mq: *mut Mq, peer: *mut EpAddr, flags: u32, tag: u64, buffer: *const c_void, len: u32,
        ) -> Error;
        /// Starts a send. It blocks while the peer's queue is full.
        mq_isend(
            mq: *mut Mq, peer: *mut EpAddr, flags: u32, tag: u64, buffer: *const c_void, len: u32,
            context: *mut c_void, request: *mut *mut MqReq,
        ) -> Error;
        /// Looks for a message that no receive has matched.
        mq_iprobe(mq: *mut Mq, tag: u64, select: u64, status: *mut MqStatus) -> Error;
        /// Names the oldest completed request, polling if there is none.
        mq_ipeek(mq: *mut Mq, request: *mut *mut MqReq, status: *mut MqStatus) -> Error;
        /// Waits for a request and frees it.
        mq_wait(request: *mut *mut MqReq, status: *mut MqStatus) -> Error;
        /// Frees a request if it has completed. It does not poll.
        mq_test(request: *mut *mut MqReq, status: *mut MqStatus) -> Error;
        /// Completes an unmatched receive, with no error and with stale lengths.
        mq_cancel(request: *mut *mut MqReq) -> Error;
    }
}

table! {
    /// PSM2's functions for 96-bit tags and for matching by source.
    WideCalls {
        /// Posts a receive from `peer`, or with null from any.
        mq_irecv2(
            mq: *mut Mq, peer: *mut EpAddr, tag: *mut MqTag, select: *mut MqTag, flags: u32,
            buffer: *mut c_void, len: u32, context: *mut c_void, request: *mut *mut MqReq,
        ) -> Error;
        /// As [`Calls::mq_send`].
        mq_send2(
            mq: *mut Mq, peer: *mut EpAddr, flags: u32, tag: *mut MqTag, buffer: *const c_void,
            len: u32,
        ) -> Error;
        /// As [`Calls::mq_isend`].
        mq_isend2(
            mq: *mut Mq, peer: *mut EpAddr, flags: u32, tag: *mut MqTag, buffer: *const c_void,
            len: u32, context: *mut c_void, request: *mut *mut MqReq,
        ) -> Error;
        /// As [`Calls::mq_iprobe`].
        mq_iprobe2(
            mq: *mut Mq, peer: *mut EpAddr, tag: *mut MqTag, select: *mut MqTag,
            status: *mut MqStatus2,
        ) -> Error;
        /// As [`Calls::mq_ipeek`].
        mq_ipeek2(mq: *mut Mq, request: *mut *mut MqReq, status: *mut MqStatus2) -> Error;
        /// As [`Calls::mq_wait`].
        mq_wait2(request: *mut *mut MqReq, status: *mut MqStatus2) -> Error;
        /// As [`Calls::mq_test`].
        mq_test2(request: *mut *mut MqReq, status: *mut MqStatus2) -> Error;
    }
}

table! {
    /// PSM2's functions for active messages, which run a handler at the receiver.
    ActiveCalls {
        /// Registers handlers, each with a context, under the lowest free numbers.
        am_register_handlers_2(
            ep: *mut Ep, handlers: *const AmHandler, count: c_int, contexts: *mut *mut c_void,
            numbers: *mut c_int,
        ) -> Error;
        /// Sends words and a payload to a handler. It blocks while the peer's queue is full.
        am_request_short(
            peer: *mut EpAddr, handler: u32, words: *mut AmArg, count: c_int, payload: *mut c_void,
            len: usize, flags: c_int, done: AmCompletion, context: *mut c_void,
        ) -> Error;
    }
}

impl Calls {
    /// Loads `file`, a path or a name for the dynamic loader, for the life of the process.
    ///
    /// # Safety
    /// `file` must be a library of `family`. Its constructors run.
    pub unsafe fn load(family: Family, file: impl AsRef<OsStr>) -> Result<Self, LoadError> {
        // SAFETY: the caller's promise is the same.
        unsafe { Self::resolve(family, file.as_ref()) }.map_err(LoadError)
    }

    /// The library's text for `error`.
    ///
    /// # Safety
    /// `error_get_string` must still be the function that [`Calls::load`] found.
    ///
    /// ```compile_fail,E0133
    /// fn explain(calls: tagwire_psm2_sys::Calls) -> String {
    ///     calls.explain(tagwire_psm2_sys::TIMEOUT)
    /// }
    /// ```
    pub unsafe fn explain(&self, error: Error) -> String {
        // SAFETY: the function takes any number, before `init` too, and returns a static string.
        unsafe { CStr::from_ptr((self.error_get_string)(error)) }.to_string_lossy().into_owned()
    }
}

macro_rules! psm2_only {
    ($($table:ident)*) => {$(
        impl $table {
            /// Loads `file`, a path or a name for the dynamic loader, for the life of the process.
            ///
            /// # Safety
            /// `file` must be the PSM2 library. Its constructors run.
            pub unsafe fn load(file: impl AsRef<OsStr>) -> Result<Self, LoadError> {
                // SAFETY: the caller's promise is the same.
                unsafe { Self::resolve(Family::Psm2, file.as_ref()) }.map_err(LoadError)
            }
        }
    )*};
}

psm2_only!(WideCalls ActiveCalls);
