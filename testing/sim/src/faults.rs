//! Cancels, closes and crashes, and the errors that they explain.

use tagwire_engine::{Error, ErrorKind};

use crate::memory::new_engine;
use crate::plan::{chance, recent};
use crate::world::World;

impl World {
    /// Whether something has happened between two nodes for which the first may get `error`.
    pub(crate) fn explains(&self, node: usize, other: usize, error: &Error) -> bool {
        let left = |node: usize, other| {
            let at = &self.nodes[node];
            !at.alive || at.closing_endpoint || self.dropped.contains(&(node, other))
        };
        match error.kind() {
            ErrorKind::Unreachable => self.unreachable.contains(&(node, other)),
            ErrorKind::Aborted | ErrorKind::InvalidInput => left(node, other),
            ErrorKind::PeerFailed | ErrorKind::PeerClosed => left(other, node),
            _ => false,
        }
    }

    pub(crate) fn cancel(&mut self, node: usize) {
        let (now, at) = (self.tick(), &mut self.nodes[node]);
        let life = if self.rng.bool() {
            let Some(index) = recent(&mut self.rng, at.outbound.len()) else { return };
            &mut self.outbound[at.outbound[index]].life
        } else {
            let Some(index) = recent(&mut self.rng, at.receives.len()) else { return };
            &mut self.receives[at.receives[index]].life
        };
        life.cancelled.get_or_insert(now);
        at.engine.cancel(&mut self.net.port(node), life.id);
    }

    pub(crate) fn fail_peer(&mut self, node: usize, other: usize, error: Error) {
        let peer = self.peer(node, other);
        self.nodes[node].engine.fail_peer(&mut self.net.port(node), peer, error);
    }

    pub(crate) fn abort(&mut self, node: usize) {
        let other = self.partner(node);
        if self.rng.bool() {
            return self.remove(node, other);
        }
        self.dropped.insert((node, other));
        self.fail_peer(node, other, aborted());
    }

    pub(crate) fn remove(&mut self, node: usize, other: usize) {
        let peer = self.peer(node, other);
        self.dropped.insert((node, other));
        self.removed.insert((node, other));
        self.nodes[node].engine.remove_peer(&mut self.net.port(node), peer);
    }

    pub(crate) fn close_link(&mut self, node: usize) {
        let other = self.partner(node);
        self.begin_close(node, other);
    }

    fn begin_close(&mut self, node: usize, other: usize) {
        let peer = self.peer(node, other);
        self.dropped.insert((node, other));
        self.nodes[node].engine.begin_close(peer);
        self.nodes[node].closing_links.push(other);
    }

    pub(crate) fn begin_closing_endpoint(&mut self, node: usize) {
        if chance(&mut self.rng, 30) {
            return self.close_endpoint(node);
        }
        self.nodes[node].closing_endpoint = true;
        for other in self.nodes[node].peers.clone().into_keys() {
            self.begin_close(node, other);
        }
    }

    /// Ends the closing links that have flushed, as a worker does. Returns whether there were any.
    pub(crate) fn go_on_closing(&mut self, node: usize) -> bool {
        let mut ended = false;
        for other in std::mem::take(&mut self.nodes[node].closing_links) {
            let at = &mut self.nodes[node];
            let link = at.engine.link_of(at.peers[&other]);
            if link.is_none_or(|link| at.engine.is_flushed(link) && self.net.is_settled(node, link))
            {
                self.fail_peer(node, other, aborted());
                ended = true;
            } else {
                at.closing_links.push(other);
            }
        }
        self.take_notices(node);
        let at = &self.nodes[node];
        if at.alive && at.closing_endpoint && at.closing_links.is_empty() {
            self.close_endpoint(node);
        }
        ended
    }

    pub(crate) fn close_endpoint(&mut self, node: usize) {
        self.collect(node);
        let at = &mut self.nodes[node];
        at.engine.close_endpoint(&mut self.net.port(node), at.endpoint);
        assert!(!self.net.has_links(node), "a closed endpoint keeps a link");
        self.leave(node);
        self.take_notices(node);
        self.collect(node);
    }

    pub(crate) fn crash(&mut self, node: usize) {
        self.collect(node);
        self.net.crash(node);
        self.leave(node);
        let at = &mut self.nodes[node];
        (at.engine, at.crashed) = (new_engine(1), true);
    }

    fn leave(&mut self, node: usize) {
        let at = &mut self.nodes[node];
        (at.alive, at.paused_until) = (false, None);
        at.closing_links.clear();
        for other in at.peers.clone().into_keys() {
            self.hang_up(node, other);
        }
    }
}

fn aborted() -> Error {
    Error::fixed(ErrorKind::Aborted, "it was aborted")
}
