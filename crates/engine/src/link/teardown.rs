//! The end of links, peers and endpoints. Every operation that they had completes.

use tagwire_transport::LinkId;

use super::peer::Connection;
use super::state::Phase;
use crate::engine::Deferred;
use crate::request::Op;
use crate::{EndpointId, Engine, Error, ErrorKind, Notice, Peer, Traffic, Wire};

impl Engine {
    /// Takes no more operations for `peer`, and says goodbye once those it has are done.
    pub fn begin_close(&mut self, peer: Peer) {
        if let Some(id) = self.link_of(peer)
            && matches!(self.links[id].state.phase, Phase::Connecting | Phase::Open)
        {
            self.links[id].state.phase = Phase::Closing;
            self.links[id].state.is_flushing = true;
            self.links.list(id);
        }
    }

    /// Whether a closing link has nothing left to give to the wire.
    pub fn is_flushed(&self, id: LinkId) -> bool {
        self.links.get(id).is_none_or(|link| {
            link.state.phase == Phase::Closed
                || link.state.max_body == 0 && link.state.unfinished == 0
        })
    }

    /// Takes the error with which the peer's link failed operations after [`Engine::begin_close`].
    pub fn take_undelivered(&mut self, peer: Peer) -> Option<Error> {
        let position =
            self.peers.undelivered.iter().position(|error| error.peer() == Some(peer))?;
        Some(self.peers.undelivered.swap_remove(position))
    }

    /// Ignores the link's frames from here on, and has the next pump take it down.
    pub(crate) fn fail_soon(&mut self, id: LinkId, error: Error) {
        let Some(link) = self.links.get_mut(id).filter(|link| link.state.phase != Phase::Failing)
        else {
            return;
        };
        let peer = link.peer;
        self.silence(id);
        self.defer(Deferred::Fail { peer, error });
    }

    fn silence(&mut self, id: LinkId) {
        self.close_window(id);
        let link = &mut self.links[id];
        link.state.phase = Phase::Failing;
        link.arrivals.begin_frame();
    }

    /// Closes the peer's link and fails its operations and directed receives with `error`. Whole
    /// messages from it can still be received. Unless the error is `Unreachable`, that is final.
    pub fn fail_peer(&mut self, wire: &mut impl Wire, peer: Peer, error: Error) {
        let Some(slot) = self.peers.table.get(peer) else { return };
        if matches!(slot.connection(), Connection::Lost | Connection::Removed) {
            return;
        }
        let (endpoint, link, error) = (slot.endpoint, slot.link(), error.about(peer));
        if let Some(id) = link {
            self.fail_transfers(wire, id, &error);
        }
        let traffic = link
            .and_then(|id| self.links.remove(id))
            .map_or(Traffic::default(), |it| it.state.traffic);
        let is_final = error.kind() != ErrorKind::Unreachable;
        self.peers.table[peer].set_connection(if is_final {
            Connection::Lost
        } else {
            Connection::Idle
        });
        self.peers.losses.extend(is_final.then(|| (peer, error.clone())));

        self.fail_directed(endpoint, peer, &error);
        if is_final {
            self.fail_triggered(peer, &error);
        }
        self.peers.notices.push_back(Notice::Ended { endpoint, peer, error, traffic });
    }

    fn fail_transfers(&mut self, wire: &mut impl Wire, id: LinkId, error: &Error) {
        self.silence(id);
        wire.close(id);
        self.fail_arrivals(id, error);
        // Those that have begun come first, then the rest in the order posted.
        let link = &mut self.links[id];
        let mut ops: Vec<_> = link.state.departing.iter().map(|&(_, key)| key).collect();
        ops.extend(link.state.awaiting.live(|key| self.outbound.get(key).is_some()));
        ops.extend(link.state.streams.iter().chain(&link.state.ordered));
        let is_the_users = |key| self.outbound.get(key).is_some_and(|op| op.action().is_some());
        // Whoever aborts knows what it gives up.
        if link.state.is_flushing
            && error.kind() != ErrorKind::Aborted
            && ops.iter().copied().any(is_the_users)
        {
            self.peers.undelivered.push(error.clone());
        }
        for key in ops {
            self.finish_outbound(key, Err(error.clone()));
        }
    }

    fn fail_triggered(&mut self, peer: Peer, error: &Error) {
        for op in self.counters.armed().collect::<Vec<_>>() {
            match op {
                Op::Outbound(key) if self.outbound.get(key).is_some_and(|it| it.peer == peer) => {
                    self.finish_outbound(key, Err(error.clone()));
                }
                Op::Receive(key) => self.fail_armed_receive(key, peer, error),
                _ => {}
            }
        }
    }

    /// Aborts a peer and forgets it. Whole messages from it can still be received from any source.
    pub fn remove_peer(&mut self, wire: &mut impl Wire, peer: Peer) {
        self.fail_peer(wire, peer, Error::fixed(ErrorKind::Aborted, "it was removed"));
        if let Some(slot) = self.peers.table.get_mut(peer) {
            let was_removed = slot.is_removed();
            slot.set_connection(Connection::Removed);
            if slot.held > 0 && !was_removed {
                let endpoint = slot.endpoint;
                self.note_leftovers(endpoint, peer);
            }
            self.peers.losses.remove(&peer);
            self.peers.add_held(peer, 0);
        }
    }

    /// Aborts an endpoint's peers, fails its operations and drops the messages that wait.
    pub fn close_endpoint(&mut self, wire: &mut impl Wire, endpoint: EndpointId) {
        let error = Error::fixed(ErrorKind::Aborted, "the endpoint was closed");
        self.fail_receives(endpoint, &error);
        let peers = self.peers.table.select(|slot| slot.endpoint == endpoint);
        for &peer in &peers {
            if self.link_of(peer).is_some() {
                self.fail_peer(wire, peer, error.clone());
            }
        }
        for key in self.outbound.select(|op| op.endpoint == endpoint) {
            self.finish_outbound(key, Err(error.clone()));
        }
        self.drop_transfers(endpoint);
        self.drop_claims(endpoint);
        for peer in peers {
            self.peers.table.remove(peer);
            self.peers.losses.remove(&peer);
        }
        self.endpoints.remove(endpoint);
    }
}
