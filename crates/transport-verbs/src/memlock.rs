//! Sharing out the memory that the process may lock.

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

/// What pins leave for queues and buffers, without which a new peer gets no link.
const RESERVE: usize = 64 << 20;

/// How many bytes the process may lock.
pub(crate) fn limit() -> usize {
    let is_exempt =
        || capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    let limit = getrlimit(Resource::Memlock).current.filter(|_| !is_exempt());
    limit.and_then(|bytes| bytes.try_into().ok()).unwrap_or(usize::MAX)
}

/// The share of all pins together.
pub(crate) fn for_pins() -> usize {
    let limit = limit();
    limit - RESERVE.min(limit / 4 * 3)
}
