//! The end of links, peers and endpoints. Every operation that they had completes.

use tagwire_transport::LinkId;

use crate::budget::Credit;
use crate::engine::Chore;
use crate::inbound::Flow;
use crate::link::Phase;
use crate::peer::Connection;
use crate::probe::Body;
use crate::{EndpointId, Engine, Error, ErrorKind, Notice, Peer, Traffic, Wire};

impl Engine {
    /// Takes no more operations for `peer`, and says goodbye once those it has are done.
    pub fn begin_close(&mut self, peer: Peer) {
        if let Some(id) = self.link_of(peer)
            && matches!(self.links[id].phase, Phase::Connecting | Phase::Open)
        {
            self.links[id].phase = Phase::Closing;
            self.links[id].is_flushing = true;
            self.links.list(id);
        }
    }

    /// Whether a closing link has nothing left to give to the wire.
    pub fn is_flushed(&self, id: LinkId) -> bool {
        self.links.get(id).is_none_or(|link| {
            link.phase == Phase::Closed || link.max_body == 0 && link.unfinished == 0
        })
    }

    /// Takes the error with which the peer's link failed operations after [`Engine::begin_close`].
    pub fn take_undelivered(&mut self, peer: Peer) -> Option<Error> {
        let position = self.undelivered.iter().position(|error| error.peer() == Some(peer))?;
        Some(self.undelivered.swap_remove(position))
    }

    /// Ignores the link's frames from here on, and has the next pump take it down.
    pub(crate) fn fail_soon(&mut self, id: LinkId, error: Error) {
        let Some(link) = self.links.get_mut(id).filter(|link| link.phase != Phase::Failing) else {
            return;
        };
        let peer = link.peer;
        self.silence(id);
        self.chores.push_back(Chore::Fail { peer, error });
    }

    fn silence(&mut self, id: LinkId) {
        let link = &mut self.links[id];
        let budget = &mut self.endpoints[link.endpoint].budget;
        budget.granted -= std::mem::replace(&mut link.window.granted, Credit::NONE);
        if std::mem::take(&mut link.window.starved) {
            budget.starved.retain(|&starved| starved != id);
        }
        (link.phase, link.receiving) = (Phase::Failing, None);
        let endpoint = link.endpoint;
        self.feed_later(endpoint);
    }

    /// Closes the peer's link and fails its operations and directed receives with `error`. Whole
    /// messages from it can still be received. Unless the error is `Unreachable`, that is final.
    pub fn fail_peer(&mut self, wire: &mut impl Wire, peer: Peer, error: Error) {
        let Some(slot) = self.peers.get(peer) else { return };
        if matches!(slot.connection, Connection::Lost | Connection::Removed) {
            return;
        }
        let (endpoint, link, error) = (slot.endpoint, slot.link(), error.about(peer));
        if let Some(id) = link {
            self.fail_transfers(wire, id, &error);
        }
        let traffic =
            link.and_then(|id| self.links.remove(id)).map_or(Traffic::default(), |it| it.traffic);
        let is_final = error.kind() != ErrorKind::Unreachable;
        self.peers[peer].connection = if is_final { Connection::Lost } else { Connection::Idle };
        self.losses.extend(is_final.then(|| (peer, error.clone())));

        let directed =
            self.posted(endpoint).filter(|(_, _, pattern, _)| pattern.source == Some(peer));
        for (channel, key, ..) in directed.collect::<Vec<_>>() {
            self.end_posted(endpoint, channel, key, error.clone());
        }
        if is_final {
            self.fail_triggered(peer, &error);
        }
        self.notices.push_back(Notice::Ended { endpoint, peer, error, traffic });
    }

    fn fail_transfers(&mut self, wire: &mut impl Wire, id: LinkId, error: &Error) {
        self.silence(id);
        wire.close(id);
        let keys = self.inbound.select(|inbound| inbound.link == Some(id));
        if !keys.is_empty() {
            self.mark_gaps(id, error);
        }
        for key in keys {
            if matches!(self.inbound[key].flow, Flow::Complete | Flow::Failed(_)) {
                self.disown(key);
            } else {
                self.fail_inbound(key, error.clone());
            }
        }
        // Those that have begun come first, then the rest in the order posted.
        let link = &self.links[id];
        let mut ops: Vec<_> = link.departing.iter().map(|&(_, key)| key).collect();
        ops.extend(self.outbound.select(|op| op.link == Some(id) && op.has_begun()));
        ops.extend(link.streams.iter().chain(&link.ordered));
        let is_the_users = |key| self.outbound.get(key).is_some_and(|op| op.action().is_some());
        // Whoever aborts knows what it gives up.
        if link.is_flushing
            && error.kind() != ErrorKind::Aborted
            && ops.iter().copied().any(is_the_users)
        {
            self.undelivered.push(error.clone());
        }
        for key in ops {
            self.finish_outbound(key, Err(error.clone()));
        }
    }

    /// An incomplete message with a whole one behind it keeps its place and fails its receive, which
    /// would otherwise get that later message in its stead.
    fn mark_gaps(&mut self, id: LinkId, error: &Error) {
        let (endpoint, peer) = (self.links[id].endpoint, self.links[id].peer);
        for matching in &self.endpoints[endpoint].channels {
            let mut incomplete = Vec::new();
            for (.., waiting) in matching.unexpected.iter().filter(|it| it.1.source == peer) {
                match waiting.body {
                    Body::Transfer(key) if self.inbound[key].flow != Flow::Complete => {
                        incomplete.push(key);
                    }
                    _ => {
                        for key in incomplete.drain(..) {
                            self.inbound[key].flow = Flow::Failed(error.clone());
                        }
                    }
                }
            }
        }
    }

    fn fail_triggered(&mut self, peer: Peer, error: &Error) {
        for key in self.outbound.select(|op| op.peer == peer) {
            self.finish_outbound(key, Err(error.clone()));
        }
        if !self.holds_from(peer) {
            for key in self.receives.select(|receive| receive.wanted.source == Some(peer)) {
                self.end_receive(key, Err(error.clone()));
            }
        }
    }

    /// Aborts a peer and forgets it. Whole messages from it can still be received from any source.
    pub fn remove_peer(&mut self, wire: &mut impl Wire, peer: Peer) {
        self.fail_peer(wire, peer, Error::fixed(ErrorKind::Aborted, "it was removed"));
        if let Some(slot) = self.peers.get_mut(peer) {
            slot.connection = Connection::Removed;
            self.losses.remove(&peer);
            self.reap(peer);
        }
    }

    /// Aborts an endpoint's peers, fails its operations and drops the messages that wait.
    pub fn close_endpoint(&mut self, wire: &mut impl Wire, endpoint: EndpointId) {
        let error = Error::fixed(ErrorKind::Aborted, "the endpoint was closed");
        for (channel, key, ..) in self.posted(endpoint).collect::<Vec<_>>() {
            self.end_posted(endpoint, channel, key, error.clone());
        }
        for key in self.receives.select(|receive| receive.endpoint == endpoint) {
            self.end_receive(key, Err(error.clone()));
        }
        let peers = self.peers.select(|slot| slot.endpoint == endpoint);
        for &peer in &peers {
            if self.link_of(peer).is_some() {
                self.fail_peer(wire, peer, error.clone());
            }
        }
        for key in self.outbound.select(|op| op.endpoint == endpoint) {
            self.finish_outbound(key, Err(error.clone()));
        }
        for key in self.inbound.select(|inbound| inbound.endpoint == endpoint) {
            self.inbound.remove(key);
        }
        for claim in self.claims.select(|waiting| waiting.message.endpoint == endpoint) {
            self.claims.remove(claim);
        }
        for peer in peers {
            self.peers.remove(peer);
            self.losses.remove(&peer);
        }
        self.endpoints.remove(endpoint);
    }
}
