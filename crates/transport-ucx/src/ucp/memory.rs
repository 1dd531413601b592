//! Memory that peers may read.

use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::{ptr, slice};

use tagwire_transport::Span;

use super::Worker;
use super::sys::{self, ucp_mem};
use crate::wire::Place;

/// A range that is registered with the adapters, for reading only.
#[derive(Debug)]
pub(crate) struct Registration {
    worker: Rc<Worker>,
    handle: *mut ucp_mem,
}

impl Registration {
    /// Also says what a peer needs to read `memory`. `None` if the library refuses.
    pub(crate) fn new(worker: &Rc<Worker>, memory: Span) -> Option<(Self, Place)> {
        let params = sys::ucp_mem_map_params_t {
            field_mask: sys::UCP_MEM_MAP_PARAM_FIELD_ADDRESS
                | sys::UCP_MEM_MAP_PARAM_FIELD_LENGTH
                | sys::UCP_MEM_MAP_PARAM_FIELD_PROT
                | sys::UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
            address: memory.as_ptr().cast_mut().cast(),
            length: memory.len(),
            flags: 0,
            prot: sys::UCP_MEM_MAP_PROT_LOCAL_READ | sys::UCP_MEM_MAP_PROT_REMOTE_READ,
            memory_type: sys::UCS_MEMORY_TYPE_HOST,
        };
        let (library, calls, context) = (worker.library, worker.calls(), worker.context);
        let (mut handle, mut packed, mut len) = (ptr::null_mut(), ptr::null_mut(), 0);
        // SAFETY: a span's maker vouches for it, and the library lends the packed key until it is
        // released.
        unsafe {
            library.check((calls.ucp_mem_map)(context, &params, &mut handle)).ok()?;
            let registration = Self { worker: Rc::clone(worker), handle };
            library.check((calls.ucp_rkey_pack)(context, handle, &mut packed, &mut len)).ok()?;
            let address = memory.as_ptr().expose_provenance() as u64;
            let place = Place::new(address, slice::from_raw_parts(packed.cast(), len));
            (calls.ucp_rkey_buffer_release)(packed);
            Some((registration, place?))
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again.
        unsafe { (self.worker.calls().ucp_mem_unmap)(self.worker.context, self.handle) };
    }
}

/// Words that this end writes and peers read.
#[derive(Debug)]
pub(crate) struct SharedWords {
    _registration: Registration,
    pub(crate) place: Place,
    pub(crate) words: Vec<AtomicU64>,
}

impl SharedWords {
    pub(crate) fn new(worker: &Rc<Worker>, count: usize) -> Option<Self> {
        let words = Vec::from_iter((0..count).map(|_| AtomicU64::new(0)));
        // SAFETY: the words outlive the registration, and this process reads nothing by the span.
        let memory = unsafe { Span::from_raw(words.as_ptr().cast(), size_of_val(&words[..])) };
        let (_registration, place) = Registration::new(worker, memory)?;
        Some(Self { _registration, place, words })
    }
}
