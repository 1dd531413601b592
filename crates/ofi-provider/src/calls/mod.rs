//! The functions that libfabric and its applications call, one module for each kind of object.
//!
//! # Safety
//!
//! Every `unsafe` function here relies on one contract, *the manual's*: its arguments are as
//! libfabric's manual pages demand. Pointers point to as much as their lengths say, objects are
//! open, buffers are left alone until their operations complete, and the threading model is kept.

mod atomic;
#[cfg(test)]
mod cost;
mod counter;
mod domain;
mod endpoint;
mod event_queue;
mod fabric;
mod info;
mod message;
mod poll;
mod queue;
mod region;
mod resolve;
mod rma;
mod transfer;
mod vector;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use crate::abi::*;
use crate::errno::{Errno, Result, require};

/// Where a call puts a result. The memory may be uninitialised.
type Out<'a, T> = Option<&'a mut std::mem::MaybeUninit<T>>;

/// Runs a call that returns a count. A panic must not unwind into C.
#[inline(always)]
fn counted(call: impl FnOnce() -> Result<usize>) -> isize {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(count)) => count as isize,
        Ok(Err(Errno(code))) => -code as isize,
        Err(_) => -FI_EOTHER as isize,
    }
}

/// Runs a call that returns 0 for success.
#[inline(always)]
fn status(call: impl FnOnce() -> Result<()>) -> c_int {
    posted(call) as c_int
}

/// Like [`status`], for the calls that return `ssize_t`.
#[inline(always)]
fn posted(call: impl FnOnce() -> Result<()>) -> isize {
    counted(|| call().map(|()| 0))
}

fn given<T>(argument: Option<T>) -> Result<T> {
    argument.ok_or(Errno(FI_EINVAL))
}

/// A negative timeout is none.
fn milliseconds(timeout: c_int) -> Option<Duration> {
    timeout.try_into().ok().map(Duration::from_millis)
}

/// Whether a queue or counter with this kind of wait object offers a descriptor.
fn has_descriptor(wait_obj: c_int) -> Result<bool> {
    match wait_obj {
        FI_WAIT_NONE | FI_WAIT_YIELD => Ok(false),
        FI_WAIT_UNSPEC | FI_WAIT_FD => Ok(true),
        _ => Err(Errno(FI_ENOSYS)),
    }
}

/// `fi_control` for an object that may have a wait descriptor.
fn describe_wait(
    command: c_int,
    answer: Out<c_int>,
    wait_obj: c_int,
    descriptor: impl FnOnce() -> Result<c_int>,
) -> Result<()> {
    let has_descriptor = has_descriptor(wait_obj)?;
    let value = match command {
        FI_GETWAITOBJ if has_descriptor => FI_WAIT_FD,
        FI_GETWAITOBJ => wait_obj,
        FI_GETWAIT => require(has_descriptor, FI_ENODATA).and_then(|()| descriptor())?,
        _ => return Err(Errno(FI_ENOSYS)),
    };
    given(answer)?.write(value);
    Ok(())
}

/// The provider's side of a `fid`: a `repr(C)` structure that starts with it.
///
/// # Safety
/// No other type may use the table that `OPS` points to, and the `fid` must come first.
unsafe trait Object: Sized {
    const OPS: *const fi_ops;

    fn fid(fclass: usize, context: *mut c_void) -> fid {
        fid { fclass, context, ops: Self::OPS }
    }

    /// Makes an object with `make` and gives it to the application.
    fn publish(to: Out<*mut Self>, make: impl FnOnce() -> Result<Self>) -> Result<()> {
        given(to)?.write(Box::into_raw(Box::new(make()?)));
        Ok(())
    }

    /// The object behind `fid`, if it is of this type.
    ///
    /// # Safety
    /// The manual's contract.
    unsafe fn behind<'a>(fid: *const fid) -> Option<&'a Self> {
        // SAFETY: `fid` is an open object's, and its table shows that the object is a `Self`.
        unsafe { (fid.as_ref()?.ops == Self::OPS).then(|| &*fid.cast()) }
    }

    /// Lets go of what it holds, or fails with the object still open.
    fn release(&mut self) -> Result<()>;
}

/// `fi_close`.
unsafe extern "C" fn close<T: Object>(object: *mut T) -> c_int {
    // SAFETY: `publish` made the object, and nothing uses it during or after its close.
    status(|| unsafe { (*object).release().map(|()| drop(Box::from_raw(object))) })
}

/// # Safety
/// `start` points to `len` elements, unless `len` is 0.
#[inline(always)]
unsafe fn array<'a, T>(start: *const T, len: usize) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    require(!start.is_null() && len <= isize::MAX as usize / size_of::<T>(), FI_EINVAL)?;
    // SAFETY: the caller vouches for the elements.
    Ok(unsafe { std::slice::from_raw_parts(start, len) })
}

/// # Safety
/// `start` is null or a C string.
unsafe fn string<'a>(start: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller vouches for the string.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) })
}

/// Copies as much of `bytes` as fits.
///
/// # Safety
/// `to` is null or has room for `room` bytes.
unsafe fn copy_out(bytes: &[u8], to: *mut u8, room: usize) {
    if !to.is_null() {
        // SAFETY: the caller vouches for the room.
        unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len().min(room)) }
    }
}

/// Copies as much of `text` as fits, with a terminator. Without a buffer it returns `text` itself.
///
/// # Safety
/// As for [`copy_out`].
unsafe fn copy_text(text: &CStr, to: *mut c_char, room: usize) -> *const c_char {
    if to.is_null() || room == 0 {
        return text.as_ptr();
    }
    let kept = &text.to_bytes()[..text.count_bytes().min(room - 1)];
    // SAFETY: the caller vouches for the room.
    unsafe { copy_out(&[kept, &[0]].concat(), to.cast(), room) };
    to
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_code() {
        let _watchdog = tagwire_testkit::watchdog();
        assert_eq!(status(|| std::panic::resume_unwind(Box::new(()))), -FI_EOTHER);
    }

    #[test]
    fn text_is_cut_to_its_buffer() {
        let _watchdog = tagwire_testkit::watchdog();
        let mut buffer = [1u8; 5];
        // SAFETY: the buffer has more room than is stated.
        unsafe { copy_text(c"tagwire", buffer.as_mut_ptr().cast(), 4) };
        assert_eq!(&buffer, b"tag\0\x01");
    }
}
