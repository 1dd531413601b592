//! Peers, and the making of their links.

use std::collections::VecDeque;

use foldhash::HashMap;
use tagwire_transport::{Header, LinkId, outlined};

use super::state::Phase;
use crate::slab::Slab;
use crate::wire::{MAX_EAGER, header, kind};
use crate::{EndpointId, Engine, Error, ErrorKind, PROTOCOL_VERSION, Peer, Traffic};

/// Something that the engine's owner must do or know.
#[derive(Debug)]
pub enum Notice {
    /// Connect to the peer, then call [`Engine::link_up`] or [`Engine::fail_peer`].
    Dial {
        /// The endpoint that wants the link.
        endpoint: EndpointId,
        /// Its other end.
        peer: Peer,
    },
    /// A link is gone and its operations have failed. Unless the error is `Unreachable`, that is
    /// final for the peer.
    Ended {
        /// The endpoint that had the link.
        endpoint: EndpointId,
        /// Its other end.
        peer: Peer,
        /// Why.
        error: Error,
        /// What the link carried.
        traffic: Traffic,
    },
}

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Connection {
    Idle,
    Linked(LinkId),
    /// For the reason in [`Peers::losses`].
    Lost,
    /// Gone for the user. The slot stays until the peer's envelopes are released.
    Removed,
}

#[derive(Debug)]
pub(super) struct PeerSlot {
    pub(super) endpoint: EndpointId,
    /// A [`Connection`] in half the room: a link's number, or one that no link has.
    connection: u32,
    /// Envelopes that the peer takes up.
    pub(super) held: u32,
}

// Every known peer has one, connected or not.
const _: () = assert!(size_of::<Option<PeerSlot>>() <= 16);

impl PeerSlot {
    const IDLE: u32 = u32::MAX - 2;
    const LOST: u32 = u32::MAX - 1;
    const REMOVED: u32 = u32::MAX;

    #[inline(always)]
    pub(super) fn connection(&self) -> Connection {
        match self.connection {
            id @ ..Self::IDLE => Connection::Linked(LinkId(id)),
            Self::IDLE => Connection::Idle,
            Self::LOST => Connection::Lost,
            Self::REMOVED => Connection::Removed,
        }
    }

    pub(super) fn set_connection(&mut self, connection: Connection) {
        self.connection = match connection {
            Connection::Linked(LinkId(id)) => id,
            Connection::Idle => Self::IDLE,
            Connection::Lost => Self::LOST,
            Connection::Removed => Self::REMOVED,
        };
    }

    #[inline(always)]
    pub(super) fn is_removed(&self) -> bool {
        self.connection == Self::REMOVED
    }

    #[inline(always)]
    pub(crate) fn link(&self) -> Option<LinkId> {
        (self.connection < Self::IDLE).then_some(LinkId(self.connection))
    }
}

#[derive(Debug)]
pub(crate) struct Peers {
    pub(super) table: Slab<Peer, PeerSlot>,
    /// Why each lost peer is lost; apart from the table, to keep its entries small.
    pub(super) losses: HashMap<Peer, Error>,
    /// Why links that were closing ended with operations left.
    pub(super) undelivered: Vec<Error>,
    pub(super) notices: VecDeque<Notice>,
}

impl Peers {
    pub(crate) fn new(salt: u32) -> Self {
        let (losses, undelivered, notices) = Default::default();
        Self { table: Slab::new(salt), losses, undelivered, notices }
    }

    #[inline]
    pub(crate) fn link_of(&self, peer: Peer) -> Option<LinkId> {
        self.table.get(peer)?.link()
    }

    /// Even for a removed peer, for as long as it takes up envelopes.
    pub(crate) fn endpoint_of(&self, peer: Peer) -> Option<EndpointId> {
        Some(self.table.get(peer)?.endpoint)
    }

    #[inline]
    pub(crate) fn is_removed(&self, peer: Peer) -> bool {
        self.table.get(peer).is_some_and(PeerSlot::is_removed)
    }

    /// The envelopes that the peer takes up.
    pub(crate) fn held(&self, peer: Peer) -> usize {
        self.table.get(peer).map_or(0, |slot| slot.held as usize)
    }

    /// Changes that number, and frees a removed peer's slot once it is 0.
    #[inline(always)]
    pub(crate) fn add_held(&mut self, peer: Peer, change: i32) -> Option<EndpointId> {
        let slot = self.table.get_mut(peer)?;
        slot.held = slot.held.wrapping_add_signed(change);
        let endpoint = slot.endpoint;
        if slot.held == 0 && slot.is_removed() {
            outlined(|| self.table.discard(peer));
        }
        Some(endpoint)
    }
}

impl Engine {
    /// Takes the oldest notice.
    #[inline]
    pub fn next_notice(&mut self) -> Option<Notice> {
        self.peers.notices.pop_front()
    }

    /// Whether [`Engine::next_notice`] has something.
    #[inline]
    pub fn has_notices(&self) -> bool {
        !self.peers.notices.is_empty()
    }

    /// What the peer's present link has carried.
    pub fn traffic(&self, peer: Peer) -> Traffic {
        self.link_of(peer).map_or(Traffic::default(), |id| self.links[id].state.traffic)
    }

    /// How many operations wait to leave for the peer.
    pub fn backlog(&self, peer: Peer) -> usize {
        self.link_of(peer).map_or(0, |id| self.links[id].state.in_order)
    }

    /// Fails unless the peer is the endpoint's.
    #[inline]
    pub(crate) fn check_peer(&self, endpoint: EndpointId, peer: Peer) -> Result<(), Error> {
        self.slot(endpoint, peer).map(drop)
    }

    /// Adds an unconnected peer to an endpoint.
    pub fn add_peer(&mut self, endpoint: EndpointId) -> Result<Peer, Error> {
        self.endpoint_mut(endpoint)?;
        Ok(self.peers.table.insert(PeerSlot { endpoint, connection: PeerSlot::IDLE, held: 0 }))
    }

    /// How far the connection to `peer` has come.
    pub fn peer_state(&self, endpoint: EndpointId, peer: Peer) -> Result<PeerState, Error> {
        Ok(match self.slot(endpoint, peer)?.connection() {
            Connection::Idle | Connection::Removed => PeerState::Idle,
            Connection::Lost => PeerState::Lost(self.peers.losses[&peer].clone()),
            Connection::Linked(id) if self.links[id].state.greeted => PeerState::Connected,
            Connection::Linked(_) => PeerState::Connecting,
        })
    }

    /// The peers of an endpoint.
    pub fn peers(&self, endpoint: EndpointId) -> Vec<Peer> {
        self.peers.table.select(|slot| slot.endpoint == endpoint && !slot.is_removed())
    }

    /// Whether messages or completions from `peer` wait here.
    pub fn holds_from(&self, peer: Peer) -> bool {
        self.peers.held(peer) > 0
    }

    /// The peer's link, if it has one.
    pub fn link_of(&self, peer: Peer) -> Option<LinkId> {
        self.peers.link_of(peer)
    }

    /// The peer's link. An idle peer gets one, and a [`Notice::Dial`].
    pub fn connect(&mut self, endpoint: EndpointId, peer: Peer) -> Result<LinkId, Error> {
        let idle = self.slot(endpoint, peer)?.connection() == Connection::Idle;
        let id = self.accept(endpoint, peer)?;
        if idle {
            self.peers.notices.push_back(Notice::Dial { endpoint, peer });
        }
        Ok(id)
    }

    /// Like [`Engine::connect`], for a peer that has called in: there is nothing to dial.
    pub fn accept(&mut self, endpoint: EndpointId, peer: Peer) -> Result<LinkId, Error> {
        match self.slot(endpoint, peer)?.connection() {
            Connection::Lost => Err(self.peers.losses[&peer].clone()),
            Connection::Linked(id) => match self.links[id].state.phase {
                Phase::Closing | Phase::Closed => {
                    Err(Error::fixed(ErrorKind::Aborted, "its link is being closed").about(peer))
                }
                _ => Ok(id),
            },
            Connection::Idle | Connection::Removed => {
                let id = self.links.open(peer, endpoint);
                self.peers.table[peer].set_connection(Connection::Linked(id));
                Ok(id)
            }
        }
    }

    /// The wire now carries frames with bodies of up to `max_body` bytes on this link.
    pub fn link_up(&mut self, id: LinkId, max_body: usize) {
        let Some(link) = self.links.get_mut(id) else { return };
        link.state.max_body = max_body.clamp(Header::WHOLE_BODY, MAX_EAGER);
        let hello =
            Header { short: PROTOCOL_VERSION, ..header(kind::HELLO, self.extensions.features.0) };
        self.links.tell(id, hello, &[]);
        self.widen(id, 0);
    }

    pub(super) fn slot(&self, endpoint: EndpointId, peer: Peer) -> Result<&PeerSlot, Error> {
        let slot = self.peers.table.get(peer).filter(|slot| slot.endpoint == endpoint);
        slot.filter(|slot| !slot.is_removed()).ok_or_else(|| {
            Error::invalid("this handle was removed or is another endpoint's; insert the address")
                .about(peer)
        })
    }
}
