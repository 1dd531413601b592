//! Atomics and flushes in a scope.

use super::{Scope, Ticket, no_slice};
use crate::borrowed::Slices;
use crate::operation::Request;
use crate::{Atomic, AtomicOp, Peer, Result, RmaOptions};

impl<'scope, 'env> Scope<'scope, 'env> {
    /// Starts an [`Endpoint::atomic`](crate::Endpoint::atomic).
    ///
    /// ```
    /// # use tagwire::{Access, AtomicOp, Endpoint};
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// # let region = endpoint.register(vec![0u32; 2], Access::READ_WRITE)?;
    /// # let key = endpoint.key(region)?;
    /// let (mut summed, mut swapped, mut last) = ([0u32], [0u32], [0u32]);
    /// endpoint.scope(|scope| {
    ///     scope.write(peer, (key, 4), &[8u32])?;
    ///     scope.atomic(peer, key, AtomicOp::Sum, &[5u32])?;
    ///     scope.fetch_atomic(peer, key, AtomicOp::Swap, &[6], &mut summed)?;
    ///     scope.compare_atomic(peer, key, AtomicOp::CompareSwap, &[7], &[6], &mut swapped)?;
    ///     scope.flush(peer)?;
    ///     scope.read(peer, key, &mut last).map(drop)
    /// })?;
    /// assert_eq!([summed, swapped, last], [[5], [6], [7]]);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn atomic<T: Atomic>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        op: AtomicOp,
        operands: &'env [T],
    ) -> Result<Ticket<'scope>> {
        self.request(peer, Request::atomic::<T>(at, op), Slices::source(operands), no_slice())
    }

    /// Starts an [`Endpoint::fetch_atomic`](crate::Endpoint::fetch_atomic).
    pub fn fetch_atomic<T: Atomic>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        op: AtomicOp,
        operands: &'env [T],
        old: &'env mut [T],
    ) -> Result<Ticket<'scope, T>> {
        self.compare_atomic(peer, at, op, operands, &[], old)
    }

    /// Starts an [`Endpoint::compare_atomic`](crate::Endpoint::compare_atomic).
    pub fn compare_atomic<T: Atomic>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        op: AtomicOp,
        operands: &'env [T],
        comparands: &'env [T],
        old: &'env mut [T],
    ) -> Result<Ticket<'scope, T>> {
        let slices = |old| Slices::fetching(operands, comparands, old);
        self.fetch(peer, Request::atomic::<T>(at, op), old, slices)
    }

    /// Starts an [`Endpoint::flush`](crate::Endpoint::flush). Later operations towards the peer
    /// wait for it.
    pub fn flush(&mut self, peer: Peer) -> Result<Ticket<'scope>> {
        self.request(peer, Request::Flush(0, None), Slices::default(), no_slice())
    }
}
