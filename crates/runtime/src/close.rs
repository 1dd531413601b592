//! Ending links and endpoints, in good order or at once.

use std::time::Duration;

use tagwire_connect::TransportKind;
use tagwire_engine::{EndpointId, Error, ErrorKind, Peer, Traffic};

use crate::{Runtime, WaitMode, Waiter};

impl Runtime {
    /// Fails the peer's operations and closes its link at once.
    pub fn abort(&mut self, endpoint: EndpointId, peer: Peer) -> Result<(), Error> {
        let (engine, wires) = self.parts()?;
        engine.peer_state(endpoint, peer)?;
        engine.fail_peer(wires, peer, Error::fixed(ErrorKind::Aborted, "it was aborted"));
        self.act_on_notices();
        Ok(())
    }

    /// Flushes the peer's link within `timeout`, then forgets the peer either way.
    pub fn remove(
        &mut self,
        endpoint: EndpointId,
        peer: Peer,
        timeout: Duration,
    ) -> Result<(), Error> {
        self.parts()?.0.peer_state(endpoint, peer)?;
        let flushed = self.flush_links(vec![peer], timeout);
        self.forget(self.state_index(endpoint)?, peer);
        self.act_on_notices();
        flushed
    }

    /// Flushes the endpoint's links within `timeout`, then closes it either way. `carried` is told
    /// what each transport carried.
    pub fn close(
        &mut self,
        endpoint: EndpointId,
        timeout: Duration,
        carried: impl FnOnce(&[(TransportKind, Traffic)]),
    ) -> Result<(), Error> {
        self.parts()?;
        let index = self.state_index(endpoint)?;
        let flushed = self.flush_links(self.engine.peers(endpoint), timeout);
        let traffic = self.traffic(endpoint)?;
        self.engine.close_endpoint(&mut self.wires, endpoint);
        self.states.remove(index);
        self.act_on_notices();
        carried(&traffic);
        flushed
    }

    /// Whether a peer whose link is closing has taken everything. No event announces this.
    pub fn is_flushed(&mut self, peer: Peer) -> bool {
        let link = self.engine.link_of(peer);
        link.is_none_or(|link| self.engine.is_flushed(link) && self.wires.is_settled(link))
    }

    /// Fails if the time runs out, or a link ends before its operations have.
    fn flush_links(&mut self, peers: Vec<Peer>, timeout: Duration) -> Result<(), Error> {
        peers.iter().for_each(|&peer| self.engine.begin_close(peer));
        let waited = self.await_flush(peers.clone(), timeout);
        let failures = peers.into_iter().filter_map(|peer| self.engine.take_undelivered(peer));
        failures.reduce(|first, _| first).map_or(waited, Err)
    }

    fn await_flush(&mut self, mut peers: Vec<Peer>, timeout: Duration) -> Result<(), Error> {
        self.pump();
        let mut waiter = Waiter::new(WaitMode::Sleep, Some(timeout));
        // No event says that the kernel's queue has drained.
        waiter.longest_sleep = Some(Duration::from_millis(1));
        loop {
            peers.retain(|&peer| !self.is_flushed(peer));
            let Some(&first) = peers.first() else { return Ok(()) };
            if !self.turn(&mut waiter)? {
                let text = format!(
                    "it did not take everything within the close timeout (peers in this state: {}); \
                     it must make progress and receive what was sent to it, or the timeout be longer",
                    peers.len()
                );
                return Err(Error::new(ErrorKind::TimedOut, text).about(first));
            }
        }
    }
}

/// Makes peers and adapters let go of lent memory, which the owner frees next.
impl Drop for Runtime {
    fn drop(&mut self) {
        if !self.owner.is_inherited() {
            for state in &self.states {
                self.engine.close_endpoint(&mut self.wires, state.endpoint);
            }
        }
    }
}
