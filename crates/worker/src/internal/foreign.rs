//! Plumbing for the libfabric provider and for jobs. The facade passes it on.

use tagwire_engine::internal as engine;

use crate::options::Common;
pub use tagwire_runtime::Patience;
pub use tagwire_transport::{SpanMut, View};

pub use crate::window::into_memory;
pub use crate::worker::task::{Demand, Ended, Task, TaskPort, poll_task, task_demand, with_task};
use crate::{Access, EndpointId, OpId, Peer, QueueId, RegionId, RemoteKey, Result, Worker};

/// Whether the transport would accept the peer's next frame without sending it.
#[inline(always)]
pub fn would_queue(worker: &mut Worker, peer: Peer) -> bool {
    let Ok((engine, wire)) = worker.runtime.parts() else { return false };
    wire.may_queue()
        && (engine::is_congested(engine, peer)
            || engine.link_of(peer).is_some_and(|link| wire.would_queue(link)))
}

/// Whether the transport holds frames for the peer that it has yet to send.
pub fn is_congested(worker: &Worker, peer: Peer) -> bool {
    engine::is_congested(worker.runtime.engine(), peer)
}

/// Whether the peer is connected, and its credit does not cover all of a message or an atomic.
#[inline]
pub fn lacks_credit(worker: &Worker, peer: Peer, len: usize, is_atomic: bool) -> bool {
    engine::lacks_credit(worker.runtime.engine(), peer, len, is_atomic)
}

/// The payload bytes of the operations that have begun on the peer's link.
pub fn bytes_sent(worker: &Worker, peer: Peer) -> u64 {
    worker.runtime.engine().traffic(peer).bytes_sent
}

/// Whether the operation has ended, or needs no further call to arrive.
#[inline]
pub fn has_left(worker: &Worker, op: OpId) -> bool {
    engine::has_left(worker.runtime.engine(), op)
}

/// Whether [`release_source`] has had to copy for the operation.
pub fn has_copy(worker: &Worker, op: OpId) -> bool {
    engine::has_copy(worker.runtime.engine(), op)
}

/// Ends a raw operation that has not begun, without a trace. Returns whether it did.
pub fn take_back(worker: &mut Worker, op: OpId) -> bool {
    engine::take_back(worker.runtime.engine_mut(), op)
}

/// Makes a raw operation let go of the memory that it reads.
pub fn release_source(worker: &mut Worker, op: OpId) -> Result<()> {
    let (engine, wire) = worker.runtime.parts()?;
    engine::release_source(engine, wire, op);
    Ok(())
}

/// Starts an operation that changes nothing, and completes in `queue` once the peer has made
/// progress. It asks for credit for `len` bytes. Any outcome but a lost link is the peer's answer.
pub fn ping(
    worker: &mut Worker,
    to: (EndpointId, Peer),
    len: usize,
    queue: QueueId,
) -> Result<OpId> {
    let (engine, wire) = worker.runtime.parts()?;
    engine.ping(wire, to, len, Common::default().report(queue)?)
}

/// Like [`Worker::register_raw`], but never pinned unless `may_pin`, and with the first byte at
/// offset `origin` for peers.
///
/// # Safety
/// As for [`Worker::register_raw`], whose rule for pinned pages holds only if `may_pin`.
pub unsafe fn register(
    worker: &mut Worker,
    memory: *mut [u8],
    (access, key): (Access, Option<RemoteKey>),
    origin: usize,
    may_pin: bool,
) -> Result<RegionId> {
    let key = key.map_or_else(crate::region::random_key, Ok)?;
    // SAFETY: the caller vouches for the memory.
    let memory = unsafe { crate::raw::span_mut(memory) };
    let region = match may_pin {
        true => worker.register_span(memory, access, key)?,
        false => worker.runtime.parts()?.0.register(memory, access, key)?,
    };
    engine::set_origin(worker.runtime.engine_mut(), region, origin);
    Ok(region)
}

/// Raises an endpoint's envelope limit to `least`, or to the default if that is lower.
pub fn raise_envelopes(worker: &mut Worker, endpoint: EndpointId, least: usize) -> Result<()> {
    let least = least.min(tagwire_engine::Limits::default().envelopes);
    worker.runtime.engine_mut().raise_envelopes(endpoint, least)
}

/// Lets go of the pages of a region that [`register`] made, so that it follows later changes.
pub fn unpin(worker: &mut Worker, region: RegionId) {
    worker.regions.get_mut(&region).into_iter().for_each(|exposed| exposed.pin = None);
}
