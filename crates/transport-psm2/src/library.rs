//! The process's endpoint in the library. Both families are driven through the calls they share.

use std::ptr::{self, NonNull};

use tagwire_psm2_sys::{self as sys, ActiveCalls, Calls, EpOpenOpts, Family, MqStatus};
use tagwire_transport::{SetupError, SpanMut, View};

use crate::budget::SHARED_PIECE;
use crate::legacy;
use crate::probe::Site;

/// Peers must open with the same key, before they have met. It is no secret: the lifeline decides
/// who may connect.
const JOB_KEY: [u8; 16] = *b"tagwire frames 1";
/// The least that the library accepts.
const CONNECT_NANOSECONDS: i64 = 2_000_000_000;

/// An open endpoint. It is never closed, as the library cannot start twice.
#[derive(Debug)]
pub(crate) struct Library {
    calls: Calls,
    endpoint: *mut sys::Ep,
    queue: *mut sys::Mq,
    /// The request that completed last. Freeing it waits until the caller has dealt with it.
    unfreed: *mut sys::MqReq,
    pub(crate) id: u64,
}

/// A connected peer. It stays valid, as nothing disconnects.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Address(NonNull<sys::EpAddr>);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request(*mut sys::MqReq);

// SAFETY: the library's objects belong to no thread, and every call takes `&mut Library`.
unsafe impl Send for Library {}
// SAFETY: as for `Library`, which alone looks behind the pointer.
unsafe impl Send for Address {}
// SAFETY: as for `Address`.
unsafe impl Send for Request {}

#[derive(Debug)]
pub(crate) struct Completion {
    pub(crate) context: usize,
    pub(crate) tag: u64,
    /// The bytes moved, unless the request failed or was truncated.
    pub(crate) len: Option<usize>,
}

impl Library {
    /// Call it once a process.
    pub(crate) fn open(site: &Site) -> Result<Self, SetupError> {
        let (family, file) = (site.api.family(), site.file.display());
        // SAFETY: the file has the name of the family's library, and lies on the loader's path.
        let (calls, active_calls) = unsafe {
            let not_loaded = |error| SetupError::new(format!("cannot load {file}: {error}"));
            let active = (family == Family::Psm2).then(|| ActiveCalls::load(&site.file));
            let calls = Calls::load(family, &site.file).map_err(not_loaded)?;
            (calls, active.transpose().map_err(not_loaded)?)
        };
        let check = |action: &str, error| match error {
            sys::OK => Ok(()),
            _ => Err(SetupError::new(format!(
                "{file} cannot {action}: {}; check that this user can open the adapter's file in \
                 /dev, that it has a free context, and that /dev/shm has room",
                explain(&calls, error)
            ))),
        };
        let (mut major, mut minor) = family.version();
        let (mut endpoint, mut queue, mut id) = (ptr::null_mut(), ptr::null_mut(), 0);
        let mut options = EpOpenOpts::default();
        let return_errors = sys::ErrHandler(sys::ERRHANDLER_NO_HANDLER);
        // SAFETY: the calls come in the documented order, with pointers to live locals.
        unsafe {
            // The default handler ends the process.
            check("start", (calls.error_register_handler)(ptr::null_mut(), return_errors))?;
            check("start", (calls.init)(&mut major, &mut minor))?;
            // The default affinity stays: the survey has found the variable that turns it off.
            check("start", (calls.ep_open_opts_get_defaults)(&mut options))?;
            let opened = (calls.ep_open)(JOB_KEY.as_ptr(), &options, &mut endpoint, &mut id);
            check("open an endpoint", opened)?;
            check("open an endpoint", (calls.error_register_handler)(endpoint, return_errors))?;
            let made = (calls.mq_init)(endpoint, sys::MQ_ORDERMASK_ALL, ptr::null(), 0, &mut queue);
            check("open a queue", made)?;
            // In shared memory every piece is then copied out within its send. The library's own
            // rendezvous would keep the memory, and abort this process if the peer had died.
            let eager = SHARED_PIECE as u32;
            let set = (calls.mq_setopt)(queue, sys::MQ_OPT_RNDV_SHM_SZ, (&raw const eager).cast());
            check("open a queue", set)?;
        }
        if let Some(calls) = &active_calls {
            // SAFETY: the endpoint was opened just now, in the same file.
            check("register a handler", unsafe { legacy::listen(calls, endpoint) })?;
        }
        Ok(Self { calls, endpoint, queue, unfreed: ptr::null_mut(), id })
    }

    /// Blocks until the peer has polled, or for two seconds and then returns `None`.
    pub(crate) fn connect(&mut self, id: u64) -> Result<Option<Address>, String> {
        let (mut each, mut address) = (sys::OK, ptr::null_mut());
        // SAFETY: each array has the one element that is announced.
        let error = unsafe {
            let (connect, all) = (self.calls.ep_connect, ptr::null());
            connect(self.endpoint, 1, &id, all, &mut each, &mut address, CONNECT_NANOSECONDS)
        };
        match (error, NonNull::new(address)) {
            (sys::OK | sys::EPID_ALREADY_CONNECTED, Some(address)) => Ok(Some(Address(address))),
            (sys::TIMEOUT, _) => Ok(None),
            _ => Err(self.failure("connect", error)),
        }
    }

    /// Returns once `bytes` are free again.
    #[inline]
    pub(crate) fn send(&mut self, to: Address, tag: u64, bytes: View<'_>) -> Result<(), String> {
        let (start, len) = (bytes.as_ptr().cast(), bytes.len() as u32);
        // SAFETY: the handles are live, and the view is readable throughout the call.
        let error = unsafe { (self.calls.mq_send)(self.queue, to.0.as_ptr(), 0, tag, start, len) };
        self.check("send", error)
    }

    /// # Safety
    /// `bytes` must stay readable and unchanged until the request completes.
    pub(crate) unsafe fn start_send(
        &mut self,
        to: Address,
        tag: u64,
        bytes: View<'_>,
        context: usize,
    ) -> Result<Request, String> {
        let (start, len, mut request) =
            (bytes.as_ptr().cast(), bytes.len() as u32, ptr::null_mut());
        let context = ptr::without_provenance_mut(context);
        // SAFETY: the handles are live, and the caller vouches for the bytes.
        let error = unsafe {
            let (send, to) = (self.calls.mq_isend, to.0.as_ptr());
            send(self.queue, to, 0, tag, start, len, context, &mut request)
        };
        self.check("send", error).map(|()| Request(request))
    }

    /// # Safety
    /// `into` must stay writable and untouched until the request completes or is cancelled.
    #[inline]
    pub(crate) unsafe fn start_receive(
        &mut self,
        tag: u64,
        select: u64,
        into: SpanMut,
        context: usize,
    ) -> Result<Request, String> {
        let (start, len, mut request) = (into.as_mut_ptr(), into.len() as u32, ptr::null_mut());
        let context = ptr::without_provenance_mut(context);
        // SAFETY: the queue is live, and the caller vouches for the bytes.
        let error = unsafe {
            let receive = self.calls.mq_irecv;
            receive(self.queue, tag, select, 0, start.cast(), len, context, &mut request)
        };
        self.check("post a receive", error).map(|()| Request(request))
    }

    /// Whether the receive was still unmatched. It completes in either case.
    ///
    /// # Safety
    /// `request` must be a receive that [`Library::next_completion`] has not returned.
    pub(crate) unsafe fn cancel(&mut self, mut request: Request) -> bool {
        // SAFETY: the caller vouches that the request is live.
        unsafe { (self.calls.mq_cancel)(&mut request.0) == sys::OK }
    }

    /// Takes the oldest completed request, polling if there is none.
    #[inline(always)]
    pub(crate) fn next_completion(&mut self) -> Option<Completion> {
        let (mut request, mut status) = (ptr::null_mut(), MqStatus::default());
        // SAFETY: the queue is live, and so is a request that it has named until it is tested.
        let completed = unsafe {
            if !self.unfreed.is_null() {
                (self.calls.mq_test)(&mut self.unfreed, ptr::null_mut());
            }
            (self.calls.mq_ipeek)(self.queue, &mut request, &mut status) == sys::OK
        };
        self.unfreed = if completed { request } else { ptr::null_mut() };
        completed.then(|| Completion {
            context: status.context.addr(),
            tag: status.msg_tag,
            len: (status.error_code == sys::OK).then_some(status.nbytes as usize),
        })
    }

    /// The tag of a message that no receive has matched.
    pub(crate) fn unexpected(&mut self, tag: u64, select: u64) -> Option<u64> {
        let mut status = MqStatus::default();
        // SAFETY: the queue is live.
        let error = unsafe { (self.calls.mq_iprobe)(self.queue, tag, select, &mut status) };
        (error == sys::OK).then_some(status.msg_tag)
    }

    #[inline]
    fn check(&self, action: &str, error: sys::Error) -> Result<(), String> {
        if error <= sys::OK_NO_PROGRESS { Ok(()) } else { Err(self.failure(action, error)) }
    }

    #[cold]
    fn failure(&self, action: &str, error: sys::Error) -> String {
        format!("the PSM library cannot {action}: {}", explain(&self.calls, error))
    }
}

fn explain(calls: &Calls, error: sys::Error) -> String {
    // SAFETY: this module never changes the table.
    unsafe { calls.explain(error) }
}

#[cfg(test)]
impl Address {
    /// Sends an active message as release 0.1.0 does.
    pub(crate) fn send_active(self, site: &Site, words: [u64; 3], body: &[u8]) {
        let (mut words, start) = (words.map(|u64| sys::AmArg { u64 }), body.as_ptr().cast_mut());
        let (to, words, flags) = (self.0.as_ptr(), words.as_mut_ptr(), sys::AM_FLAG_NOREPLY);
        // SAFETY: the file is the open library, which reads the words and the body during the call.
        let error = unsafe {
            let send = ActiveCalls::load(&site.file).unwrap().am_request_short;
            send(to, 0, words, 3, start.cast(), body.len(), flags, None, ptr::null_mut())
        };
        assert_eq!(error, sys::OK);
    }
}
