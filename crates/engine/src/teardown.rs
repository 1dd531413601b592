//! The end of links, peers and endpoints. Every operation that they had completes.

use tagwire_tag_match::Arrival;
use tagwire_transport::LinkId;

use crate::engine::Chore;
use crate::inbound::Purpose;
use crate::link::{Named, Phase};
use crate::peer::Connection;
use crate::request::Op;
use crate::unexpected::Place;
use crate::{Channel, EndpointId, Engine, Error, ErrorKind, Notice, Peer, Traffic, Wire};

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
        self.close_window(id);
        let link = &mut self.links[id];
        (link.phase, link.receiving) = (Phase::Failing, None);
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

        for channel in Channel::ALL {
            let matching = self.channel(endpoint, channel);
            for key in matching.directed.take(&matching.posted, peer) {
                self.end_posted(endpoint, channel, key, error.clone());
            }
        }
        if is_final {
            self.fail_triggered(peer, &error);
        }
        self.notices.push_back(Notice::Ended { endpoint, peer, error, traffic });
    }

    fn fail_transfers(&mut self, wire: &mut impl Wire, id: LinkId, error: &Error) {
        self.silence(id);
        wire.close(id);
        self.fail_arrivals(id, error);
        // Those that have begun come first, then the rest in the order posted.
        let link = &mut self.links[id];
        let mut ops: Vec<_> = link.departing.iter().map(|&(_, key)| key).collect();
        ops.extend(link.awaiting.live(|key| self.outbound.get(key).is_some()));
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

    /// Ends what the peer had begun to send. An incomplete message with a whole one behind it keeps
    /// its place and fails its receive, which would otherwise get that later message in its stead.
    fn fail_arrivals(&mut self, id: LinkId, error: &Error) {
        let link = &mut self.links[id];
        let (endpoint, peer) = (link.endpoint, link.peer);
        let mut named: Vec<_> = std::mem::take(&mut link.named).into_iter().collect();
        named.sort_unstable_by_key(|&(name, _)| name);
        let unnamed = link.unnamed.filter(|&key| self.inbound.get(key).is_some());
        let mut last_whole = None;
        for begun in named.into_iter().map(|(_, it)| it).chain(unnamed.map(Named::Transfer)) {
            let place = match begun {
                Named::Waiting(place) => Some(place),
                Named::Transfer(key) => match self.inbound[key].purpose {
                    Purpose::Unmatched(place) => Some(place),
                    _ => None,
                },
            };
            let waiting = place.and_then(|place| self.waiting_at(endpoint, place));
            let is_whole = waiting.is_some_and(|(_, payload)| payload.is_whole());
            let is_gap = waiting.filter(|_| !is_whole).is_some_and(|(message, _)| {
                let last = last_whole.get_or_insert_with(|| self.last_whole(endpoint, peer));
                Some(message.arrival) < last[message.channel as usize]
            });
            match begun {
                Named::Transfer(key) => self.fail_inbound(key, error.clone(), is_gap),
                Named::Waiting(place) if is_whole => self.forget_sender(endpoint, place),
                Named::Waiting(place) => self.lose(endpoint, place, error.clone(), is_gap),
            }
        }
    }

    fn forget_sender(&mut self, endpoint: EndpointId, place: Place) {
        self.payload_mut(endpoint, place).into_iter().for_each(|payload| payload.ack = None);
    }

    /// When the peer's last whole message that waits arrived, for each channel.
    fn last_whole(&self, endpoint: EndpointId, peer: Peer) -> [Option<Arrival>; 3] {
        // The usual peer that dies in mid-message has no other, and needs no search.
        let has_others = self.peers[peer].held > 1;
        self.endpoints[endpoint].channels.each_ref().map(|matching| {
            let all = matching.unexpected.iter().take_while(|_| has_others);
            let whole = all.filter(|(message, payload)| message.peer == peer && payload.is_whole());
            whole.map(|(message, _)| message.arrival).max()
        })
    }

    fn fail_triggered(&mut self, peer: Peer, error: &Error) {
        for op in self.counters.armed().collect::<Vec<_>>() {
            match op {
                Op::Outbound(key) if self.outbound.get(key).is_some_and(|it| it.peer == peer) => {
                    self.finish_outbound(key, Err(error.clone()));
                }
                Op::Receive(key)
                    if !self.holds_from(peer)
                        && self
                            .receives
                            .get(key)
                            .is_some_and(|it| it.wanted.source == Some(peer)) =>
                {
                    self.end_receive(key, Err(error.clone()));
                }
                _ => {}
            }
        }
    }

    /// Aborts a peer and forgets it. Whole messages from it can still be received from any source.
    pub fn remove_peer(&mut self, wire: &mut impl Wire, peer: Peer) {
        self.fail_peer(wire, peer, Error::fixed(ErrorKind::Aborted, "it was removed"));
        if let Some(slot) = self.peers.get_mut(peer) {
            let was_removed = matches!(slot.connection, Connection::Removed);
            slot.connection = Connection::Removed;
            if slot.held > 0 && !was_removed {
                let endpoint = slot.endpoint;
                self.note_leftovers(endpoint, peer);
            }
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
