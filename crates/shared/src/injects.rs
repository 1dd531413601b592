//! A shared endpoint's calls that leave nothing to wait for.

use tagwire_worker::internal::terms;
use tagwire_worker::{
    Atomic, AtomicOp, Peer, RecvOptions, Result, RmaOptions, SendOptions, Status,
};
use zerocopy::{Immutable, IntoBytes};

use crate::SharedEndpoint;

/// An inject never waits, so a task can call it. One that fails after it has returned leaves a
/// completion for [`SharedEndpoint::wait`], which stays until it is taken.
///
/// ```
/// # use tagwire::*;
/// # let endpoint = SharedEndpoint::open()?;
/// # let peer = endpoint.insert(&endpoint.address()?)?;
/// # let key = endpoint.key(endpoint.register(vec![0u64; 4], Access::READ_WRITE)?)?;
/// endpoint.inject(peer, Tag(1), b"unwanted")?;
/// endpoint.inject_write(peer, key, &[5u64])?;
/// endpoint.inject_atomic(peer, RmaOptions::new(key, 0).fence(), AtomicOp::Sum, &[1u64])?;
/// assert_eq!(endpoint.fetch_add(peer, key, 0u64)?, 6);
/// assert_eq!(endpoint.discard(Tag(1))?.map(|status| status.len), Some(8));
/// # Ok::<(), Error>(())
/// ```
impl SharedEndpoint {
    /// As [`Endpoint::inject`](tagwire_worker::Endpoint::inject).
    pub fn inject<T: IntoBytes + Immutable>(
        &self,
        peer: Peer,
        options: impl Into<SendOptions>,
        data: &[T],
    ) -> Result<()> {
        let options = options.into();
        self.with(|endpoint| endpoint.inject(peer, options, data))
    }

    /// As [`Endpoint::inject_write`](tagwire_worker::Endpoint::inject_write).
    pub fn inject_write<T: IntoBytes + Immutable>(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        data: &[T],
    ) -> Result<()> {
        let at = at.into();
        self.with(|endpoint| endpoint.inject_write(peer, at, data))
    }

    /// As [`Endpoint::inject_atomic`](tagwire_worker::Endpoint::inject_atomic).
    pub fn inject_atomic<T: Atomic>(
        &self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        op: AtomicOp,
        operands: &[T],
    ) -> Result<()> {
        let at = at.into();
        self.with(|endpoint| endpoint.inject_atomic(peer, at, op, operands))
    }

    /// As [`Endpoint::discard`](tagwire_worker::Endpoint::discard). It blocks only if `wanted` has
    /// a timeout; a task passes it what [`SharedEndpoint::claim_async`] has found.
    pub fn discard(&self, wanted: impl Into<RecvOptions>) -> Result<Option<Status>> {
        let options = wanted.into();
        let claimed = match terms(&options).is_claim {
            true => Some(options),
            false => self.claim(options)?.map(RecvOptions::claimed),
        };
        claimed.map_or(Ok(None), |claimed| self.with(|endpoint| endpoint.discard(claimed)))
    }
}
