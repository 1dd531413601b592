//! A connection to another worker, and the operations on it.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::rc::Rc;
use std::task::Poll;

use super::sys::{self, ucp_ep, ucp_request_param_t, ucs_status_ptr_t, ucs_status_t};
use super::{Error, Worker};
use crate::wire::{Channel, Kind};

/// The library parses addresses and keys without knowing their lengths. Zeros follow each, so that
/// one which is cut short ends there.
pub(super) const PADDING: usize = 2048;

/// Dropping it cancels what it has not done.
#[derive(Debug)]
pub(crate) struct Endpoint {
    pub(super) handle: *mut ucp_ep,
    owner: Rc<Owner>,
}

/// The argument of the error handler.
#[derive(Debug)]
struct Owner {
    worker: Rc<Worker>,
    channel: Channel,
}

/// Naming the kind of memory keeps the library from hooking a GPU's allocator to find it out.
#[inline]
pub(super) fn params(more: u32) -> ucp_request_param_t {
    let op_attr_mask = sys::UCP_OP_ATTR_FIELD_MEMORY_TYPE | more;
    ucp_request_param_t { op_attr_mask, memory_type: sys::UCS_MEMORY_TYPE_HOST, ..<_>::default() }
}

impl Endpoint {
    /// Its failure will arrive under `channel`.
    pub(crate) fn new(
        worker: &Rc<Worker>,
        address: &[u8],
        channel: Channel,
    ) -> Result<Self, Error> {
        let owner = Rc::new(Owner { worker: Rc::clone(worker), channel });
        let (address, mut handle) = ([address, &[0; PADDING]].concat(), ptr::null_mut());
        let params = sys::ucp_ep_params_t {
            field_mask: sys::UCP_EP_PARAM_FIELD_REMOTE_ADDRESS
                | sys::UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE
                | sys::UCP_EP_PARAM_FIELD_ERR_HANDLER,
            address: address.as_ptr().cast(),
            err_mode: sys::UCP_ERR_HANDLING_MODE_PEER,
            err_handler: sys::ucp_err_handler_t {
                cb: Some(on_failure),
                arg: Rc::as_ptr(&owner).cast_mut().cast(),
            },
        };
        // SAFETY: an admitted peer's library made the address. The handler is not called once the
        // endpoint is closed, and its argument lives until then.
        let status = unsafe { (worker.calls().ucp_ep_create)(worker.handle, &params, &mut handle) };
        worker.library.check(status).map(|()| Self { handle, owner })
    }

    #[inline]
    pub(super) fn worker(&self) -> &Rc<Worker> {
        &self.owner.worker
    }

    /// The library's transport and the device of each lane.
    pub(crate) fn lanes(&self) -> Result<Vec<[String; 2]>, Error> {
        let mut entries = [sys::ucp_transport_entry_t::default(); 64];
        let transports = sys::ucp_transports_t {
            entries: entries.as_mut_ptr(),
            num_entries: entries.len() as u32,
            entry_size: size_of::<sys::ucp_transport_entry_t>(),
        };
        let field_mask = sys::UCP_EP_ATTR_FIELD_TRANSPORTS;
        let mut found = sys::ucp_ep_attr_t { field_mask, transports, ..<_>::default() };
        // SAFETY: the library fills the entries that it counts with strings of its context.
        unsafe {
            let status = (self.worker().calls().ucp_ep_query)(self.handle, &mut found);
            self.worker().library.check(status)?;
            let text = |name| CStr::from_ptr(name).to_string_lossy().into_owned();
            let filled = entries.iter().take(found.transports.num_entries as usize);
            Ok(filled.map(|it| [it.transport_name, it.device_name].map(text)).collect())
        }
    }

    /// # Safety
    /// If it returns a request, `packet` must stay as it is until that is over.
    #[inline]
    unsafe fn post(&self, kind: Kind, packet: &[u8], flags: u32) -> ucs_status_ptr_t {
        let (send, data) = (self.worker().calls().ucp_am_send_nbx, packet.as_ptr().cast());
        // SAFETY: the endpoint is live, and the caller vouches for the packet.
        unsafe {
            send(self.handle, kind as u32, ptr::null(), 0, data, packet.len(), &params(flags))
        }
    }

    /// Sends a packet if the library can do that on the spot.
    #[inline]
    pub(crate) fn try_send(&self, kind: Kind, packet: &[u8]) -> bool {
        // SAFETY: with this flag there is never a request.
        unsafe { self.post(kind, packet, sys::UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL).is_null() }
    }

    /// Sends `bytes[from..]`. If that takes time, the request takes the bytes.
    #[inline]
    pub(crate) fn send(
        &self,
        kind: Kind,
        bytes: &mut Vec<u8>,
        from: usize,
    ) -> Result<Option<Request>, Error> {
        // SAFETY: a request keeps the bytes until it is over.
        let mut request = self.request(unsafe { self.post(kind, &bytes[from..], 0) })?;
        request.iter_mut().for_each(|request| request.bytes = std::mem::take(bytes));
        Ok(request)
    }

    /// Is over once everything that was sent has reached the peer.
    pub(crate) fn flush(&self) -> Result<Option<Request>, Error> {
        // SAFETY: the endpoint is live.
        self.request(unsafe { (self.worker().calls().ucp_ep_flush_nbx)(self.handle, &params(0)) })
    }

    #[inline]
    pub(super) fn request(&self, handle: ucs_status_ptr_t) -> Result<Option<Request>, Error> {
        match handle.addr() as isize {
            status if (sys::UCS_ERR_LAST.into()..=0).contains(&status) => {
                self.worker().library.check(ucs_status_t(status as i8)).map(|()| None)
            }
            _ => Ok(Some(Request { worker: Rc::clone(self.worker()), handle, bytes: Vec::new() })),
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        let flags = sys::UCP_EP_CLOSE_FLAG_FORCE;
        let params = ucp_request_param_t { flags, ..params(sys::UCP_OP_ATTR_FIELD_FLAGS) };
        // SAFETY: the endpoint is live, and is not used again.
        let closing = unsafe { (self.worker().calls().ucp_ep_close_nbx)(self.handle, &params) };
        drop(self.request(closing));
    }
}

unsafe extern "C" fn on_failure(owner: *mut c_void, _: *mut ucp_ep, status: ucs_status_t) {
    // SAFETY: `Endpoint::new` gave this argument.
    let Owner { worker, channel } = unsafe { &*owner.cast::<Owner>() };
    let failure = worker.library.check(status).err().map(|error| (*channel, error));
    worker.arrivals.borrow_mut().failures.extend(failure);
}

/// An operation that is under way. It goes on if this is dropped.
#[derive(Debug)]
pub(crate) struct Request {
    pub(super) worker: Rc<Worker>,
    handle: *mut c_void,
    bytes: Vec<u8>,
}

impl Request {
    pub(crate) fn poll(&self) -> Poll<Result<(), Error>> {
        // SAFETY: the request is live until this is dropped.
        match unsafe { (self.worker.calls().ucp_request_check_status)(self.handle) } {
            ucs_status_t(sys::UCS_INPROGRESS) => Poll::Pending,
            status => Poll::Ready(self.worker.library.check(status)),
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if self.poll().is_pending() {
            self.worker.orphans.borrow_mut().push((self.handle, std::mem::take(&mut self.bytes)));
        } else {
            // SAFETY: the request is live, and is not used again.
            unsafe { (self.worker.calls().ucp_request_free)(self.handle) };
        }
    }
}
