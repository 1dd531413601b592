//! Room for a message that was given up when the address space has none, as under `ulimit -v`.

use std::fs::File;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Resource, getrlimit};
use tagwire_engine::internal::Spill;

/// A file in memory that is never mapped.
pub(crate) fn make(len: usize) -> Option<Box<dyn Spill>> {
    // Writing beyond this limit would raise SIGXFSZ.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < len as u64) {
        return None;
    }
    Some(Box::new(File::from(memfd_create("tagwire-spill", MemfdFlags::CLOEXEC).ok()?)))
}
