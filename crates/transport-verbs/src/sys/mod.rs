//! Owning wrappers of libibverbs objects, and the only unsafe code of the crate.
//!
//! Each object keeps alive those that it was made from, and a forked child destroys none. The
//! library's posting and polling functions are inline C, so we call through the context's table as
//! they do.

mod buffers;
mod device;
mod memory;
mod pair;
mod queue;
mod window;

use std::ptr::NonNull;
use std::sync::Arc;
use std::{fmt, io};

pub(crate) use buffers::{Buffer, Inbox, Pool};
pub(crate) use device::{Device, Happening};
pub(crate) use ibverbs_sys::ibv_wc_status as status;
pub(crate) use memory::{Access, Region, Words};
pub(crate) use pair::{CHAIN, Pair, Path, Request};
pub(crate) use queue::{Batch, Channel, Completions};
pub(crate) use window::{Binder, Window};

/// An object of a device, destroyed when this is dropped. A struct declares it before the objects
/// that it was made from, so that it goes first.
struct Owned<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> i32,
    device: Arc<Device>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    /// `object` must be null, or newly made on `device` and of the kind that `destroy` takes.
    unsafe fn new(
        device: &Arc<Device>,
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> i32,
    ) -> io::Result<Self> {
        Ok(Self { object: made(object)?, destroy, device: Arc::clone(device) })
    }

    #[inline]
    fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> fmt::Debug for Owned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.object.fmt(f)
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.device.fork.is_inherited() {
            // SAFETY: whatever was made from the object held it, and so is gone. Its events were
            // acknowledged as they were taken.
            unsafe { (self.destroy)(self.as_ptr()) };
        }
    }
}

/// For calls that return null and set `errno`.
fn made<T>(object: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(io::Error::last_os_error)
}

/// For calls that return an error number, which some providers negate.
#[inline]
fn check(code: i32) -> io::Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(code.saturating_abs())),
    }
}

/// An entry of the context's table, which a provider may leave out.
#[inline]
fn provided<F>(function: Option<F>) -> io::Result<F> {
    function.ok_or_else(|| io::ErrorKind::Unsupported.into())
}
