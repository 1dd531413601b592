//! Plumbing for the crates above this one, which pin its exact version. It may change in any release.

pub mod foreign;
mod inside;
pub mod watches;

pub use tagwire_connect::internal::Resolved;
use tagwire_engine::Queues;
use tagwire_runtime::{Bound, Config};

pub use self::inside::*;
pub use crate::borrowed::Slices;
pub use crate::call::{Mailbox, Outcome, give_up, interrupt};
pub use crate::loans::Buffers;
pub use crate::operation::{Request, invalid};
pub use crate::owned::one;
pub use crate::strided::{BlockingStrided, layout_of};
pub use crate::waiting::{
    Blocking, all_buffers, last_buffer, message, received, status_of, succeeded,
};
pub use crate::worker::{Closing, timed_out};
use crate::{Endpoint, EndpointId, Peer, Result, Worker};

/// Lets [`Endpoint::open`] use defaults that are composed above this crate. The facade has the only
/// `impl Composition<_> for Defaults`, so rustc infers `C` and no caller names it.
pub trait Composition<C> {
    /// Opens an endpoint with the default transports and settings.
    fn open() -> Result<Endpoint>;
}

/// Implements [`Composition`].
#[derive(Debug)]
pub struct Defaults;

/// Prepares the `contexts` endpoints of one address.
pub fn bind(worker: &mut Worker, config: &Config, contexts: usize) -> Result<Vec<Bound>> {
    worker.runtime.bind(config, contexts)
}

/// Opens an endpoint that [`bind`] has prepared.
pub fn open(worker: &mut Worker, at: Bound, queues: Queues, end: Closing) -> Result<EndpointId> {
    let id = worker.runtime.open(at, queues)?;
    worker.closing.insert(id, end);
    Ok(id)
}

/// The part of [`Endpoint::insert`] that cannot block.
pub fn insert(endpoint: &mut Endpoint, address: Resolved<'_>) -> Result<Peer> {
    let id = endpoint.id();
    endpoint.runtime.insert_resolved(id, address)
}

/// One of the worker's endpoints, as its owner.
pub fn into_endpoint(worker: Worker, id: EndpointId) -> Result<Endpoint> {
    Endpoint::new(worker, id)
}
