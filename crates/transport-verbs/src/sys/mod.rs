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

use std::io;
use std::ptr::NonNull;

pub(crate) use buffers::{Buffer, Inbox, Pool};
pub(crate) use device::{Device, Happening};
pub(crate) use ibverbs_sys::ibv_wc_status as status;
pub(crate) use memory::{Access, Region, Words};
pub(crate) use pair::{CHAIN, Pair, Path, Request};
pub(crate) use queue::{Batch, Channel, Completions};
pub(crate) use window::{Binder, Window};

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
