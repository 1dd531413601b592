//! A context with its one worker, and what arrives there.

use std::cell::RefCell;
use std::ffi::{CStr, c_void};
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::{mem, ptr, slice};

use super::sys::{self, Calls, ucp_am_recv_param_t, ucp_context, ucp_worker, ucs_status_t};
use super::{Error, Library};
use crate::wire::{Channel, Kind, MAX_PACKET};

/// Something that a callback of the library has reported.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Arrival<'a> {
    Packet(Kind, &'a [u8]),
    /// The endpoint that was made for this channel has failed.
    Failure(Channel, Error),
}

/// Callbacks run inside any call of the library, so they only add to this.
#[derive(Debug, Default)]
pub(crate) struct Arrivals {
    bytes: Vec<u8>,
    packets: Vec<(Kind, usize)>,
    pub(super) failures: Vec<(Channel, Error)>,
}

impl Arrivals {
    #[inline(always)]
    pub(crate) fn for_each(&self, mut each: impl FnMut(Arrival<'_>)) {
        let mut rest = &self.bytes[..];
        for &(kind, len) in &self.packets {
            let packet;
            (packet, rest) = rest.split_at(len);
            each(Arrival::Packet(kind, packet));
        }
        for &(channel, error) in &self.failures {
            each(Arrival::Failure(channel, error));
        }
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.packets.clear();
        self.failures.clear();
    }
}

#[derive(Debug)]
pub(crate) struct Worker {
    pub(super) library: &'static Library,
    pub(super) context: *mut ucp_context,
    pub(super) handle: *mut ucp_worker,
    /// Boxed, so that it can change places with an empty one cheaply.
    pub(super) arrivals: RefCell<Box<Arrivals>>,
    /// Requests that nobody awaits, with the bytes that they may still read.
    pub(super) orphans: RefCell<Vec<(*mut c_void, Vec<u8>)>>,
}

impl Worker {
    /// `options` take the place of the `UCX_` variables of those names.
    pub(crate) fn new(
        library: &'static Library,
        options: &[(&CStr, &CStr)],
    ) -> Result<Rc<Self>, Error> {
        let calls = &library.calls;
        let mut worker = Self {
            library,
            context: new_context(library, options)?,
            handle: ptr::null_mut(),
            arrivals: RefCell::default(),
            orphans: RefCell::default(),
        };
        let params = sys::ucp_worker_params_t {
            field_mask: sys::UCP_WORKER_PARAM_FIELD_THREAD_MODE,
            thread_mode: sys::UCS_THREAD_MODE_SERIALIZED,
        };
        // SAFETY: the context is live.
        library.check(unsafe {
            (calls.ucp_worker_create)(worker.context, &params, &mut worker.handle)
        })?;
        let worker = Rc::new(worker);
        let handlers: [sys::AmHandler; Kind::ALL.len()] =
            [on_packet::<0>, on_packet::<1>, on_packet::<2>, on_packet::<3>];
        for (kind, handler) in Kind::ALL.into_iter().zip(handlers) {
            let params = sys::ucp_am_handler_param_t {
                field_mask: sys::UCP_AM_HANDLER_PARAM_FIELD_ID
                    | sys::UCP_AM_HANDLER_PARAM_FIELD_FLAGS
                    | sys::UCP_AM_HANDLER_PARAM_FIELD_CB
                    | sys::UCP_AM_HANDLER_PARAM_FIELD_ARG,
                id: kind as u32,
                flags: sys::UCP_AM_FLAG_WHOLE_MSG,
                cb: Some(handler),
                arg: ptr::from_ref(&worker.arrivals).cast_mut().cast(),
            };
            // SAFETY: `arrivals` stays where it is until the library's worker is destroyed.
            let status = unsafe { (calls.ucp_worker_set_am_recv_handler)(worker.handle, &params) };
            library.check(status)?;
        }
        Ok(worker)
    }

    #[inline]
    pub(super) fn calls(&self) -> &'static Calls {
        &self.library.calls
    }

    /// What a peer needs to make an endpoint that leads here.
    pub(crate) fn address(&self) -> Result<Vec<u8>, Error> {
        let (calls, mut address, mut len) = (self.calls(), ptr::null_mut(), 0);
        // SAFETY: the library lends `len` bytes until they are released.
        unsafe {
            self.library.check((calls.ucp_worker_get_address)(
                self.handle,
                &mut address,
                &mut len,
            ))?;
            let bytes = slice::from_raw_parts(address.cast::<u8>(), len).to_vec();
            (calls.ucp_worker_release_address)(self.handle, address);
            Ok(bytes)
        }
    }

    /// Becomes readable when something happens after [`Worker::arm`].
    pub(crate) fn descriptor(&self) -> Result<BorrowedFd<'_>, Error> {
        let mut fd = -1;
        // SAFETY: the worker owns the descriptor for as long as it lives.
        unsafe {
            self.library.check((self.calls().ucp_worker_get_efd)(self.handle, &mut fd))?;
            Ok(BorrowedFd::borrow_raw(fd))
        }
    }

    /// Whether the descriptor can be slept on.
    pub(crate) fn arm(&self) -> bool {
        // SAFETY: the worker is live.
        unsafe { (self.calls().ucp_worker_arm)(self.handle).0 == sys::UCS_OK }
    }

    /// Whether the library did anything.
    #[inline]
    pub(crate) fn poll(&self) -> bool {
        // SAFETY: the worker is live, and no callback leads here.
        unsafe { (self.calls().ucp_worker_progress)(self.handle) != 0 }
    }

    #[inline]
    pub(crate) fn has_arrivals(&self) -> bool {
        let arrivals = self.arrivals.borrow();
        arrivals.packets.len() | arrivals.failures.len() != 0
    }

    #[inline]
    pub(crate) fn swap_arrivals(&self, other: &mut Box<Arrivals>) {
        mem::swap(&mut *self.arrivals.borrow_mut(), other);
    }

    /// Shows what has arrived, and leaves it. `each` must not call the library.
    pub(crate) fn peek(&self, each: impl FnMut(Arrival<'_>)) {
        self.arrivals.borrow().for_each(each);
    }

    /// Frees the orphans that are over, and says whether any is left.
    pub(crate) fn reap(&self) -> bool {
        let (calls, mut orphans) = (self.calls(), self.orphans.borrow_mut());
        // SAFETY: each request is live until it is freed here.
        orphans.retain(|&(request, _)| unsafe {
            let is_running = (calls.ucp_request_check_status)(request).0 == sys::UCS_INPROGRESS;
            if !is_running {
                (calls.ucp_request_free)(request);
            }
            is_running
        });
        !orphans.is_empty()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Endpoints that were closed take a few polls to go.
        let start = std::time::Instant::now();
        while self.reap() && start.elapsed().as_millis() < 100 {
            self.poll();
        }
        let calls = self.calls();
        // SAFETY: whatever else came from the worker held it alive, and so is gone. The orphans'
        // bytes outlive it.
        unsafe {
            self.orphans.borrow().iter().for_each(|it| (calls.ucp_request_free)(it.0));
            if !self.handle.is_null() {
                (calls.ucp_worker_destroy)(self.handle);
            }
            (calls.ucp_cleanup)(self.context);
        }
    }
}

fn new_context(
    library: &'static Library,
    options: &[(&CStr, &CStr)],
) -> Result<*mut ucp_context, Error> {
    let (calls, (major, minor)) = (&library.calls, sys::VERSION);
    let params = sys::ucp_params_t {
        field_mask: sys::UCP_PARAM_FIELD_FEATURES,
        features: sys::UCP_FEATURE_AM | sys::UCP_FEATURE_RMA | sys::UCP_FEATURE_WAKEUP,
    };
    let (mut config, mut context) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the configuration is live from its reading to its release.
    unsafe {
        library.check((calls.ucp_config_read)(ptr::null(), ptr::null(), &mut config))?;
        let modified = options.iter().try_for_each(|(name, value)| {
            library.check((calls.ucp_config_modify)(config, name.as_ptr(), value.as_ptr()))
        });
        let made = modified.and_then(|()| {
            library.check((calls.ucp_init_version)(major, minor, &params, config, &mut context))
        });
        (calls.ucp_config_release)(config);
        made.map(|()| context)
    }
}

unsafe extern "C" fn on_packet<const KIND: usize>(
    arrivals: *mut c_void,
    _header: *const c_void,
    _header_len: usize,
    data: *mut c_void,
    len: usize,
    params: *const ucp_am_recv_param_t,
) -> ucs_status_t {
    // SAFETY: `Worker::new` gave this argument, and the library lends the rest for the call. But for
    // a rendezvous, which no peer of ours starts, `data` is the message.
    unsafe {
        if (*params).recv_attr & sys::UCP_AM_RECV_ATTR_FLAG_RNDV == 0 {
            let mut arrivals = (*arrivals.cast::<RefCell<Box<Arrivals>>>()).borrow_mut();
            // One byte too many is enough for the link to refuse it.
            let len = len.min(MAX_PACKET + 1);
            tagwire_transport::View::from_raw(data.cast(), len).append_to(&mut arrivals.bytes);
            arrivals.packets.push((Kind::ALL[KIND], len));
        }
    }
    ucs_status_t(sys::UCS_OK)
}
