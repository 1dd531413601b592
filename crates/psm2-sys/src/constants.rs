//! Constants. Those that both families have are the same in both.

use std::ffi::c_int;

use crate::Error;

macro_rules! constants {
    ($($(#[$doc:meta])+ $name:ident: $type:ty = $value:expr;)*) => {
        $($(#[$doc])+ pub const $name: $type = $value;)*

        #[cfg(test)]
        pub(crate) const ALL: &[(&str, i128)] = &[$((stringify!($name), $name as i128)),*];
    };
}

constants! {
    /// Success.
    OK: Error = 0;
    /// A poll found nothing to do.
    OK_NO_PROGRESS: Error = 1;
    /// An argument is wrong.
    PARAM_ERR: Error = 3;
    /// Out of memory.
    NO_MEMORY: Error = 4;
    /// The library was not initialised.
    INIT_NOT_INIT: Error = 5;
    /// The library does not speak the version asked for.
    INIT_BAD_API_VERSION: Error = 6;
    /// Any other failure; also what `init` returns without an adapter.
    INTERNAL_ERR: Error = 8;
    /// A shared-memory file could not be made or opened.
    SHMEM_SEGMENT_ERR: Error = 9;
    /// The time ran out.
    TIMEOUT: Error = 11;
    /// The process has an endpoint already.
    TOO_MANY_ENDPOINTS: Error = 12;
    /// The library was finalised, and cannot start again.
    IS_FINALIZED: Error = 13;
    /// There is no adapter.
    EP_NO_DEVICE: Error = 21;
    /// The adapter could not be opened.
    EP_DEVICE_FAILURE: Error = 23;
    /// The adapter has no free context.
    EP_NO_PORTS_AVAIL: Error = 25;
    /// The adapter's link is down.
    EP_NO_NETWORK: Error = 26;
    /// The outcome for this peer is not known.
    EPID_UNKNOWN: Error = 40;
    /// No enabled device reaches this peer.
    EPID_UNREACHABLE: Error = 41;
    /// The peer was connected before.
    EPID_ALREADY_CONNECTED: Error = 48;
    /// Nothing has completed, or the request has not.
    MQ_NO_COMPLETIONS: Error = 60;
    /// The message was longer than the buffer.
    MQ_TRUNCATION: Error = 61;

    /// The handler that prints an error and ends the process.
    ERRHANDLER_DEFAULT: isize = -1;
    /// The handler that only returns an error to the caller.
    ERRHANDLER_NO_HANDLER: isize = -2;

    /// Leave the affinity alone. The library does so by setting an environment variable.
    EP_OPEN_AFFINITY_SKIP: c_int = 0;
    /// Pin the process, unless it is pinned or the environment forbids it.
    EP_OPEN_AFFINITY_SET: c_int = 1;
    /// Pin the process in any case.
    EP_OPEN_AFFINITY_FORCE: c_int = 2;
    /// Close after the peers have agreed.
    EP_CLOSE_GRACEFUL: c_int = 0;
    /// Close without their agreement.
    EP_CLOSE_FORCE: c_int = 1;

    /// Keep all messages from one sender in order.
    MQ_ORDERMASK_ALL: u64 = u64::MAX;
    /// The send completes only once it is matched.
    MQ_FLAG_SENDSYNC: u32 = 1;
    /// Option: the length above which a send through the adapter waits for its receive.
    MQ_OPT_RNDV_IB_SZ: c_int = 0x301;
    /// Option: the same for shared memory.
    MQ_OPT_RNDV_SHM_SZ: c_int = 0x302;

    /// The payload of an active message may be read after the call.
    AM_FLAG_ASYNC: c_int = 1;
    /// The handler of an active message will not reply.
    AM_FLAG_NOREPLY: c_int = 2;
}
