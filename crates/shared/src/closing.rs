//! Removing peers from a shared endpoint, and closing it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tagwire_runtime::{Driven, Shared};
use tagwire_worker::internal::watches::if_in_time;
use tagwire_worker::{Peer, Result};

use crate::SharedEndpoint;
use crate::hub::{Hub, Interest};

/// How often to look whether the kernel has sent everything, which no event tells.
const DRAIN_INTERVAL: Duration = Duration::from_millis(1);

impl SharedEndpoint {
    /// Closes the endpoint for every clone, as [`Endpoint::close`](tagwire_worker::Endpoint::close)
    /// does, and ends its threads once the last callbacks have run. Calls that are left, and later
    /// ones, fail with `Aborted`; regions and counters can still be read.
    ///
    /// Dropping the last clone does the same, but cannot tell whether everything was delivered.
    pub fn close(&self) -> Result<()> {
        close(&self.shared, true)
    }

    /// Like [`SharedEndpoint::close`], but other tasks run while it delivers, and it does not wait
    /// for callbacks. If the future is dropped, the links that it has begun to close still end.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let endpoint = SharedEndpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// # futures_lite::future::block_on(async {
    /// endpoint.remove_async(peer).await?;
    /// endpoint.close_async().await?;
    /// assert_eq!(endpoint.address().unwrap_err().kind(), ErrorKind::Aborted);
    /// # Ok::<(), Error>(()) })?;
    /// # Ok::<(), Error>(())
    /// ```
    pub async fn close_async(&self) -> Result<()> {
        if let Ok(flush) = self.begin_flush(None) {
            // If another clone closes it meanwhile, the outcome is that clone's.
            let _closed = self.flush_links(flush).await;
        }
        let closed = self.shared.visit(|hub| {
            hub.endpoint.end_close_timeout();
            hub.close(true)
        })?;
        self.shared.stop();
        closed
    }

    /// As [`Endpoint::remove`](tagwire_worker::Endpoint::remove).
    pub fn remove(&self, peer: Peer) -> Result<()> {
        let mut flush = self.begin_flush(Some(peer))?;
        while if_in_time(self.watch(Interest::Change, Some(DRAIN_INTERVAL), |hub| flush.end(hub)))?
            .is_none()
        {}
        self.forget(peer)
    }

    /// Like [`SharedEndpoint::remove`]. If the future is dropped, the link still ends, but the peer
    /// stays in the address table.
    pub async fn remove_async(&self, peer: Peer) -> Result<()> {
        self.flush_links(self.begin_flush(Some(peer))?).await?;
        self.forget(peer)
    }

    /// Begins to close the link to one peer, or to all.
    fn begin_flush(&self, peer: Option<Peer>) -> Result<Flush> {
        self.with(|endpoint| {
            endpoint.address()?;
            let peers = match peer {
                Some(peer) => endpoint.peer_state(peer).map(|_| vec![peer])?,
                None => endpoint.peers(),
            };
            peers.iter().for_each(|&peer| endpoint.runtime().engine_mut().begin_close(peer));
            Ok(Flush { peers, deadline: Instant::now().checked_add(endpoint.close_timeout()) })
        })
    }

    async fn flush_links(&self, mut flush: Flush) -> Result<()> {
        while if_in_time(self.watch_async(Some(DRAIN_INTERVAL), |hub| flush.end(hub)).await)?
            .is_none()
        {}
        Ok(())
    }

    /// The runtime makes the error, if the link was not flushed.
    fn forget(&self, peer: Peer) -> Result<()> {
        self.with(|endpoint| endpoint.runtime().remove(self.id, peer, Duration::ZERO))
    }
}

/// Links that are closing.
struct Flush {
    peers: Vec<Peer>,
    deadline: Option<Instant>,
}

impl Flush {
    /// `Some` once they have delivered everything, or the close timeout has passed.
    fn end(&mut self, hub: &mut Hub) -> Option<Result<()>> {
        while self.peers.pop_if(|&mut peer| hub.runtime().is_flushed(peer)).is_some() {}
        let is_late = || self.deadline.is_some_and(|deadline| deadline <= Instant::now());
        (self.peers.is_empty() || is_late()).then_some(Ok(()))
    }
}

/// Closes the endpoint when it is dropped.
pub(crate) struct KeepsOpen(pub(crate) Arc<Shared<Hub>>);

impl Drop for KeepsOpen {
    fn drop(&mut self) {
        let _nobody_to_tell = close(&self.0, !std::thread::panicking());
    }
}

fn close(shared: &Shared<Hub>, orderly: bool) -> Result<()> {
    let (closed, runner) = shared.visit(|hub| (hub.close(orderly), hub.callbacks.runner.take()))?;
    shared.stop();
    if let Some(runner) = runner.filter(|it| it.thread().id() != std::thread::current().id()) {
        let _panic_was_reported = runner.join();
    }
    closed
}
