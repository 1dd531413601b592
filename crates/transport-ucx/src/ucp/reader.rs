//! Reading a peer's memory.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;
use std::rc::Rc;
use std::task::Poll;

use tagwire_transport::SpanMut;

use super::endpoint::{PADDING, params};
use super::sys::ucp_rkey;
use super::{Endpoint, Error, Request, Worker};
use crate::wire::Place;

/// An rkey, and the address that came with it.
#[derive(Debug)]
pub(crate) struct RemoteKey {
    worker: Rc<Worker>,
    handle: *mut ucp_rkey,
    address: u64,
}

impl RemoteKey {
    pub(crate) fn new(endpoint: &Endpoint, place: &Place) -> Result<Self, Error> {
        let (worker, mut handle) = (Rc::clone(endpoint.worker()), ptr::null_mut());
        let mut packed = [0; Place::MAX_BYTES + PADDING];
        packed[..place.key().len()].copy_from_slice(place.key());
        let unpack = worker.calls().ucp_ep_rkey_unpack;
        // SAFETY: an admitted peer's library packed the key.
        let status = unsafe { unpack(endpoint.handle, packed.as_ptr().cast(), &mut handle) };
        worker.library.check(status).map(|()| Self { worker, handle, address: place.address() })
    }
}

impl Drop for RemoteKey {
    fn drop(&mut self) {
        // SAFETY: a reader holds a key until its read is over.
        unsafe { (self.worker.calls().ucp_rkey_destroy)(self.handle) };
    }
}

/// Makes one read at a time, of a word in a table or of a part of its source. A read cannot be
/// cancelled, so whatever would disturb it waits for its end.
#[derive(Debug)]
pub(crate) struct Reader {
    request: Option<Request>,
    word: Rc<Cell<u64>>,
    table: Rc<RemoteKey>,
    source: Option<RemoteKey>,
}

impl Reader {
    pub(crate) fn new(table: &Rc<RemoteKey>) -> Self {
        Self { request: None, word: Rc::default(), table: Rc::clone(table), source: None }
    }

    pub(crate) fn set_source(&mut self, source: Option<RemoteKey>) {
        self.wait();
        (self.request, self.source) = (None, source);
    }

    pub(crate) fn read_word(&mut self, endpoint: &Endpoint, index: u64) -> Result<(), Error> {
        let (len, word) = (size_of::<u64>(), self.word.as_ptr().cast());
        self.request = self.read(endpoint, &self.table, index * len as u64, (word, len))?;
        Ok(())
    }

    /// Returns whether it has a source.
    pub(crate) fn read_source(
        &mut self,
        endpoint: &Endpoint,
        offset: usize,
        into: SpanMut,
    ) -> Result<bool, Error> {
        let Some(source) = &self.source else { return Ok(false) };
        let into = (into.as_mut_ptr().cast(), into.len());
        self.request = self.read(endpoint, source, offset as u64, into)?;
        Ok(true)
    }

    fn read(
        &self,
        endpoint: &Endpoint,
        key: &RemoteKey,
        offset: u64,
        (start, len): (*mut c_void, usize),
    ) -> Result<Option<Request>, Error> {
        self.wait();
        let (get, address) = (key.worker.calls().ucp_get_nbx, key.address.wrapping_add(offset));
        // SAFETY: the bytes are this reader's word, or a span's, whose maker vouches for them. The
        // reader keeps the word and the key until the read is over.
        endpoint
            .request(unsafe { get(endpoint.handle, start, len, address, key.handle, &params(0)) })
    }

    /// Gives the word that was read last.
    pub(crate) fn poll(&self) -> Poll<Result<u64, Error>> {
        let state = self.request.as_ref().map_or(Poll::Ready(Ok(())), Request::poll);
        state.map_ok(|()| self.word.get())
    }

    pub(crate) fn wait(&self) {
        while let Some(request) = self.request.as_ref().filter(|it| it.poll().is_pending()) {
            if !request.worker.poll() {
                std::thread::yield_now();
            }
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.wait();
    }
}
