//! Takes the tiny frames that a peer of release 0.1.0 sends as active messages.
//!
//! It does that on the library's shared-memory path, and nothing in a greeting dissuades it. Such
//! a message stands for a packet of one frame: its three words are the tag and the header, and its
//! payload is the body.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tagwire_psm2_sys::{self as sys, ActiveCalls, AmArg};
use tagwire_transport::View;
use zerocopy::IntoBytes;

use crate::lock::Lock;
use crate::wire::CHANNEL_MASK;

const MAX_BODY: usize = 32;

/// Tags and packets. The library may call the handler from a thread of its own.
static ARRIVED: Lock<Vec<(u64, Vec<u8>)>> = Lock::new(Vec::new());
static HAS_ARRIVALS: AtomicBool = AtomicBool::new(false);

/// # Safety
/// `endpoint` must be open in the library of `calls`, and have no handler yet.
pub(crate) unsafe fn listen(calls: &ActiveCalls, endpoint: *mut sys::Ep) -> sys::Error {
    let (handler, mut context, mut number) = (arrive as sys::AmHandler, std::ptr::null_mut(), -1);
    // SAFETY: each array has the one element that is announced.
    match unsafe {
        (calls.am_register_handlers_2)(endpoint, &handler, 1, &mut context, &mut number)
    } {
        sys::OK if number != 0 => sys::INTERNAL_ERR,
        outcome => outcome,
    }
}

#[inline(always)]
pub(crate) fn has_arrivals() -> bool {
    HAS_ARRIVALS.load(Relaxed)
}

#[cold]
pub(crate) fn take_arrivals() -> Vec<(u64, Vec<u8>)> {
    let mut arrived = ARRIVED.lock();
    HAS_ARRIVALS.store(false, Relaxed);
    std::mem::take(&mut arrived)
}

/// # Safety
/// Only the library may call it.
unsafe extern "C" fn arrive(
    _token: *mut c_void,
    words: *mut AmArg,
    count: c_int,
    body: *mut c_void,
    len: u32,
    _context: *mut c_void,
) -> c_int {
    if count == 3 {
        // SAFETY: the library passes `count` words and `len` bytes.
        let ([tag, header @ ..], body) = unsafe {
            let words = [0, 1, 2].map(|at| words.add(at).read_unaligned().u64);
            (words, View::from_raw(body.cast(), len as usize))
        };
        let mut packet = header.as_bytes().to_vec();
        body.take(MAX_BODY).append_to(&mut packet);
        let mut arrived = ARRIVED.lock();
        // A tag that is only a channel makes its link fail.
        arrived.push((if body.len() <= MAX_BODY { tag } else { tag & CHANNEL_MASK }, packet));
        HAS_ARRIVALS.store(true, Relaxed);
    }
    0
}
