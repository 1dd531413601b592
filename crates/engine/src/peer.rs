//! Peers, and the making of their links.

use tagwire_transport::{Header, LinkId};

use crate::frames::{PROTOCOL_VERSION, header, kind};
use crate::link::Phase;
use crate::{EndpointId, Engine, Error, ErrorKind, Notice, Peer};

/// How far the connection to a peer has come.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PeerState {
    /// Not connected. The first operation that names the peer connects.
    Idle,
    /// Connecting. Operations wait.
    Connecting,
    /// Connected.
    Connected,
    /// It failed, closed or was aborted, for this reason. That is final.
    Lost(Error),
}

#[derive(Debug)]
pub(crate) enum Connection {
    Idle,
    Linked(LinkId),
    /// For the reason in [`Engine::losses`].
    Lost,
    /// Gone for the user. The slot stays until the peer's envelopes are released.
    Removed,
}

#[derive(Debug)]
pub(crate) struct PeerSlot {
    pub(crate) endpoint: EndpointId,
    pub(crate) connection: Connection,
    /// Envelopes that the peer takes up.
    pub(crate) held: u32,
}

// Every known peer has one, connected or not.
const _: () = assert!(size_of::<Option<PeerSlot>>() <= 24);

impl PeerSlot {
    #[inline]
    pub(crate) fn link(&self) -> Option<LinkId> {
        match self.connection {
            Connection::Linked(id) => Some(id),
            _ => None,
        }
    }
}

impl Engine {
    /// Adds an unconnected peer to an endpoint.
    pub fn add_peer(&mut self, endpoint: EndpointId) -> Result<Peer, Error> {
        self.endpoint_mut(endpoint)?;
        Ok(self.peers.insert(PeerSlot { endpoint, connection: Connection::Idle, held: 0 }))
    }

    /// How far the connection to `peer` has come.
    pub fn peer_state(&self, endpoint: EndpointId, peer: Peer) -> Result<PeerState, Error> {
        Ok(match &self.slot(endpoint, peer)?.connection {
            Connection::Idle | Connection::Removed => PeerState::Idle,
            Connection::Lost => PeerState::Lost(self.losses[&peer].clone()),
            Connection::Linked(id) if self.links[*id].greeted => PeerState::Connected,
            Connection::Linked(_) => PeerState::Connecting,
        })
    }

    /// The peers of an endpoint.
    pub fn peers(&self, endpoint: EndpointId) -> Vec<Peer> {
        self.peers.select(|slot| {
            slot.endpoint == endpoint && !matches!(slot.connection, Connection::Removed)
        })
    }

    /// Whether messages or completions from `peer` wait here.
    pub fn holds_from(&self, peer: Peer) -> bool {
        self.peers.get(peer).is_some_and(|slot| slot.held > 0)
    }

    /// The peer's link, if it has one.
    pub fn link_of(&self, peer: Peer) -> Option<LinkId> {
        self.peers.get(peer)?.link()
    }

    /// The peer's link. An idle peer gets one, and a [`Notice::Dial`].
    pub fn connect(&mut self, endpoint: EndpointId, peer: Peer) -> Result<LinkId, Error> {
        let idle = matches!(self.slot(endpoint, peer)?.connection, Connection::Idle);
        let id = self.accept(endpoint, peer)?;
        if idle {
            self.notices.push_back(Notice::Dial { endpoint, peer });
        }
        Ok(id)
    }

    /// Like [`Engine::connect`], for a peer that has called in: there is nothing to dial.
    pub fn accept(&mut self, endpoint: EndpointId, peer: Peer) -> Result<LinkId, Error> {
        match &self.slot(endpoint, peer)?.connection {
            Connection::Lost => Err(self.losses[&peer].clone()),
            Connection::Linked(id) => match self.links[*id].phase {
                Phase::Closing | Phase::Closed => {
                    Err(Error::fixed(ErrorKind::Aborted, "its link is being closed").about(peer))
                }
                _ => Ok(*id),
            },
            Connection::Idle | Connection::Removed => {
                let id = self.links.open(peer, endpoint);
                self.peers[peer].connection = Connection::Linked(id);
                Ok(id)
            }
        }
    }

    /// The wire now carries frames with bodies of up to `max_body` bytes on this link.
    pub fn link_up(&mut self, id: LinkId, max_body: usize) {
        let Some(link) = self.links.get_mut(id) else { return };
        link.max_body = max_body.clamp(Header::WHOLE_BODY, crate::frames::MAX_PUSH);
        let hello = Header { short: PROTOCOL_VERSION, ..header(kind::HELLO, self.features.0) };
        self.links.tell(id, hello, &[]);
        self.widen(id, 0);
    }

    pub(crate) fn slot(&self, endpoint: EndpointId, peer: Peer) -> Result<&PeerSlot, Error> {
        let slot = self.peers.get(peer).filter(|slot| slot.endpoint == endpoint);
        slot.filter(|slot| !matches!(slot.connection, Connection::Removed)).ok_or_else(|| {
            Error::invalid("this handle was removed or is another endpoint's; insert the address")
                .about(peer)
        })
    }

    /// Frees a removed peer's slot once nothing is counted on it.
    pub(crate) fn reap(&mut self, peer: Peer) {
        let slot = &self.peers[peer];
        if slot.held == 0 && matches!(slot.connection, Connection::Removed) {
            self.peers.remove(peer);
        }
    }
}
