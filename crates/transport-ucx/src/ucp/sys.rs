//! What this crate uses of `ucp/api/ucp.h` and `ucm/api/ucm.h`.
//!
//! UCX adds fields only at the end of a struct and touches only those that its mask names, so each
//! is declared up to the last field in use.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_uint, c_void};

#[cfg(test)]
use super::header_check::{CType, field_claims};

/// The interface that is declared here. Older libraries hook the allocator whatever they are told.
pub(super) const VERSION: (c_uint, c_uint) = (1, 16);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct ucs_status_t(pub(super) i8);

/// Null, a request, or a negative status.
pub(super) type ucs_status_ptr_t = *mut c_void;

pub(super) type AmHandler = unsafe extern "C" fn(
    *mut c_void,
    *const c_void,
    usize,
    *mut c_void,
    usize,
    *const ucp_am_recv_param_t,
) -> ucs_status_t;
pub(super) type ErrorHandler = unsafe extern "C" fn(*mut c_void, *mut ucp_ep, ucs_status_t);

macro_rules! declare {
    (
        constants { $($constant:ident: $constant_type:ty = $value:expr;)* }
        handles { $($handle:ident)* }
        structs { $($struct:ident { $($field:ident: $field_type:ty),* $(,)? })* }
        functions { $($function:ident($($argument:ty),* $(,)?) $(-> $result:ty)?;)* }
    ) => {
        $(pub(super) const $constant: $constant_type = $value;)*
        $(
            #[repr(C)]
            pub(super) struct $handle([u8; 0]);
        )*
        $(
            #[derive(Clone, Copy, Default)]
            #[repr(C)]
            pub(super) struct $struct { $(pub(super) $field: $field_type),* }
        )*

        #[derive(Debug)]
        pub(super) struct Calls {
            $(pub(super) $function: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Calls {
            /// # Safety
            /// `library` must be libucp, and must never be unloaded.
            pub(super) unsafe fn resolve(
                library: &libloading::Library,
            ) -> Result<Self, libloading::Error> {
                // SAFETY: the caller vouches for the library, and so for its functions' types.
                unsafe { Ok(Self { $($function: *library.get(stringify!($function).as_bytes())?,)* }) }
            }
        }

        $(#[cfg(test)]
        impl CType for $handle {
            fn spell() -> String {
                concat!("struct ", stringify!($handle)).into()
            }
        })*
        $(#[cfg(test)]
        impl CType for $struct {
            fn spell() -> String {
                stringify!($struct).into()
            }
        })*

        /// Expressions in C that are true if the declarations are right.
        #[cfg(test)]
        pub(super) fn claims() -> Vec<String> {
            let mut claims = vec![$(format!("{} == {}", stringify!($constant), $constant)),*];
            $($(claims.extend(field_claims(
                stringify!($field),
                std::mem::offset_of!($struct, $field),
                |it: &$struct| &it.$field,
            ));)*)*
            $(claims.push(tagwire_testkit::internal::has_type(
                concat!("&", stringify!($function)),
                &<unsafe extern "C" fn($($argument),*) $(-> $result)?>::spell(),
            ));)*
            claims
        }
    };
}

declare! {
    constants {
        UCS_OK: i8 = 0;
        UCS_INPROGRESS: i8 = 1;
        UCS_ERR_CONNECTION_RESET: i8 = -25;
        UCS_ERR_LAST: i8 = -100;
        UCS_MEMORY_TYPE_HOST: c_uint = 0;
        UCS_THREAD_MODE_SERIALIZED: c_uint = 1;
        UCP_PARAM_FIELD_FEATURES: u64 = 1;
        UCP_FEATURE_RMA: u64 = 1 << 1;
        UCP_FEATURE_WAKEUP: u64 = 1 << 4;
        UCP_FEATURE_AM: u64 = 1 << 6;
        UCP_WORKER_PARAM_FIELD_THREAD_MODE: u64 = 1;
        UCP_AM_HANDLER_PARAM_FIELD_ID: u64 = 1;
        UCP_AM_HANDLER_PARAM_FIELD_FLAGS: u64 = 1 << 1;
        UCP_AM_HANDLER_PARAM_FIELD_CB: u64 = 1 << 2;
        UCP_AM_HANDLER_PARAM_FIELD_ARG: u64 = 1 << 3;
        UCP_AM_FLAG_WHOLE_MSG: u32 = 1;
        UCP_AM_RECV_ATTR_FLAG_RNDV: u64 = 1 << 17;
        UCP_EP_PARAM_FIELD_REMOTE_ADDRESS: u64 = 1;
        UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE: u64 = 1 << 1;
        UCP_EP_PARAM_FIELD_ERR_HANDLER: u64 = 1 << 2;
        UCP_ERR_HANDLING_MODE_PEER: c_uint = 1;
        UCP_EP_ATTR_FIELD_TRANSPORTS: u64 = 1 << 3;
        UCP_EP_CLOSE_FLAG_FORCE: u32 = 1;
        UCP_OP_ATTR_FIELD_FLAGS: u32 = 1 << 4;
        UCP_OP_ATTR_FIELD_MEMORY_TYPE: u32 = 1 << 6;
        UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL: u32 = 1 << 18;
        UCP_MEM_MAP_PARAM_FIELD_ADDRESS: u64 = 1;
        UCP_MEM_MAP_PARAM_FIELD_LENGTH: u64 = 1 << 1;
        UCP_MEM_MAP_PARAM_FIELD_PROT: u64 = 1 << 3;
        UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE: u64 = 1 << 4;
        UCP_MEM_MAP_PROT_LOCAL_READ: c_uint = 1;
        UCP_MEM_MAP_PROT_REMOTE_READ: c_uint = 1 << 8;
    }
    handles { ucp_config ucp_context ucp_worker ucp_address ucp_ep ucp_mem ucp_rkey }
    structs {
        ucm_global_config_t { log_level: c_uint, enable_events: c_int }
        ucp_params_t { field_mask: u64, features: u64 }
        ucp_worker_params_t { field_mask: u64, thread_mode: c_uint }
        ucp_am_handler_param_t {
            field_mask: u64, id: c_uint, flags: u32, cb: Option<AmHandler>, arg: *mut c_void,
        }
        ucp_am_recv_param_t { recv_attr: u64 }
        ucp_err_handler_t { cb: Option<ErrorHandler>, arg: *mut c_void }
        ucp_ep_params_t {
            field_mask: u64, address: *const ucp_address, err_mode: c_uint,
            err_handler: ucp_err_handler_t,
        }
        ucp_transport_entry_t { transport_name: *const c_char, device_name: *const c_char }
        ucp_transports_t {
            entries: *mut ucp_transport_entry_t, num_entries: c_uint, entry_size: usize,
        }
        ucp_ep_attr_t {
            field_mask: u64, name: Unused<4>, local_sockaddr: Unused<16>,
            remote_sockaddr: Unused<16>, transports: ucp_transports_t,
        }
        ucp_request_param_t {
            op_attr_mask: u32, flags: u32, request: *mut c_void, cb: Unused<1>, datatype: u64,
            user_data: *mut c_void, reply_buffer: *mut c_void, memory_type: c_uint,
        }
        ucp_mem_map_params_t {
            field_mask: u64, address: *mut c_void, length: usize, flags: c_uint, prot: c_uint,
            memory_type: c_uint,
        }
    }
    functions {
        ucs_status_string(ucs_status_t) -> *const c_char;
        ucp_get_version(*mut c_uint, *mut c_uint, *mut c_uint);
        ucp_config_read(*const c_char, *const c_char, *mut *mut ucp_config) -> ucs_status_t;
        ucp_config_modify(*mut ucp_config, *const c_char, *const c_char) -> ucs_status_t;
        ucp_config_release(*mut ucp_config);
        ucp_init_version(
            c_uint, c_uint, *const ucp_params_t, *const ucp_config, *mut *mut ucp_context,
        ) -> ucs_status_t;
        ucp_cleanup(*mut ucp_context);
        ucp_worker_create(
            *mut ucp_context, *const ucp_worker_params_t, *mut *mut ucp_worker,
        ) -> ucs_status_t;
        ucp_worker_destroy(*mut ucp_worker);
        ucp_worker_get_address(*mut ucp_worker, *mut *mut ucp_address, *mut usize) -> ucs_status_t;
        ucp_worker_release_address(*mut ucp_worker, *mut ucp_address);
        ucp_worker_set_am_recv_handler(
            *mut ucp_worker, *const ucp_am_handler_param_t,
        ) -> ucs_status_t;
        ucp_worker_progress(*mut ucp_worker) -> c_uint;
        ucp_worker_get_efd(*mut ucp_worker, *mut c_int) -> ucs_status_t;
        ucp_worker_arm(*mut ucp_worker) -> ucs_status_t;
        ucp_ep_create(*mut ucp_worker, *const ucp_ep_params_t, *mut *mut ucp_ep) -> ucs_status_t;
        ucp_ep_query(*mut ucp_ep, *mut ucp_ep_attr_t) -> ucs_status_t;
        ucp_ep_flush_nbx(*mut ucp_ep, *const ucp_request_param_t) -> ucs_status_ptr_t;
        ucp_ep_close_nbx(*mut ucp_ep, *const ucp_request_param_t) -> ucs_status_ptr_t;
        ucp_am_send_nbx(
            *mut ucp_ep, c_uint, *const c_void, usize, *const c_void, usize,
            *const ucp_request_param_t,
        ) -> ucs_status_ptr_t;
        ucp_get_nbx(
            *mut ucp_ep, *mut c_void, usize, u64, *mut ucp_rkey, *const ucp_request_param_t,
        ) -> ucs_status_ptr_t;
        ucp_request_check_status(*mut c_void) -> ucs_status_t;
        ucp_request_free(*mut c_void);
        ucp_mem_map(
            *mut ucp_context, *const ucp_mem_map_params_t, *mut *mut ucp_mem,
        ) -> ucs_status_t;
        ucp_mem_unmap(*mut ucp_context, *mut ucp_mem) -> ucs_status_t;
        ucp_rkey_pack(*mut ucp_context, *mut ucp_mem, *mut *mut c_void, *mut usize) -> ucs_status_t;
        ucp_rkey_buffer_release(*mut c_void);
        ucp_ep_rkey_unpack(*mut ucp_ep, *const c_void, *mut *mut ucp_rkey) -> ucs_status_t;
        ucp_rkey_destroy(*mut ucp_rkey);
    }
}

/// A field of this many words, of which only the size matters.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Unused<const WORDS: usize>([u64; WORDS]);

impl<const WORDS: usize> Default for Unused<WORDS> {
    fn default() -> Self {
        Self([0; WORDS])
    }
}
