//! An endpoint's state in the runtime: its listeners, address table and peer events.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::time::Instant;

use foldhash::HashMap;
use tagwire_connect::internal::Resolved;
use tagwire_connect::{Address, Connector, Host, Listeners, TransportKind, TransportSet};
use tagwire_engine::{EndpointId, Error, ErrorKind, Notice, Peer, PeerState, Queues, Traffic};

use crate::host::Linker;
use crate::runtime::CONNECTORS;
use crate::{Config, Runtime};

/// Peer events beyond this many push the oldest out, so that a program may ignore them.
const MAX_EVENTS: usize = 16_384;

/// How many ended peers that no address leads to are remembered, so that a late reply or insert
/// still learns how they ended.
const MAX_ENDED: usize = 256;

/// A connection has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerEvent {
    /// The other end. Whole messages that it sent can still be received.
    pub peer: Peer,
    /// `PeerClosed` after an orderly close; else `PeerFailed`, `Protocol` or `Unreachable`.
    pub cause: Error,
}

/// What an endpoint knows of a peer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PeerInfo {
    /// How far the connection has come.
    pub state: PeerState,
    /// The address by which it was inserted; `None` if it only called in.
    pub address: Option<Address>,
    /// What carries its traffic, while it is connected.
    pub transport: Option<TransportKind>,
    /// Why each better transport is not used.
    pub passed_over: Vec<(TransportKind, String)>,
    /// This host's IP address on the connection, unless they met on a Unix socket.
    pub local_ip: Option<IpAddr>,
    /// The peer's, likewise.
    pub remote_ip: Option<IpAddr>,
    /// The transport's own remark, such as its device or a shortcut that was refused.
    pub remark: Option<String>,
    /// What the present connection has carried.
    pub traffic: Traffic,
}

/// An endpoint has settled for a worse address or transport than it might have had.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fallback {
    /// The other end, unless it concerns the endpoint's own address.
    pub peer: Option<Peer>,
    /// What is used in place of what, and why.
    pub what: String,
}

/// Listening sockets that are not yet an endpoint. Any runtime can open it.
#[derive(Debug)]
pub struct Bound {
    listeners: Listeners,
    config: Config,
}

#[derive(Debug)]
pub(crate) struct Choice {
    pub(crate) kind: TransportKind,
    pub(crate) passed_over: Vec<(TransportKind, String)>,
    /// This host's, and the peer's.
    pub(crate) ips: Option<[IpAddr; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ended {
    Caller,
    ReplacedService,
}

#[derive(Debug)]
pub(crate) struct EndpointState {
    pub(crate) endpoint: EndpointId,
    /// Names its connector on the poller.
    pub(crate) number: u32,
    pub(crate) connector: Connector<Peer>,
    choices: HashMap<Peer, Choice>,
    /// The transports that it has drivers for. The process may know of more.
    known: TransportSet,
    /// Why the transports that this machine lacks are left out.
    absent: Vec<(TransportKind, String)>,
    events: VecDeque<PeerEvent>,
    /// Callers that were never inserted, and services that were inserted anew, with which is which.
    ended: VecDeque<(Peer, Ended)>,
    /// The services whose links were lost, until their addresses are inserted again.
    lost_services: HashMap<Address, Peer>,
    /// What ended links carried, by transport.
    past_traffic: BTreeMap<TransportKind, Traffic>,
}

impl Runtime {
    /// Listens for `contexts` endpoints that share one address.
    pub fn bind(&mut self, config: &Config, contexts: usize) -> Result<Vec<Bound>, Error> {
        let (usable, _) = self.enable_transports(config)?;
        let listeners = Listeners::bind(&config.connect.clone().transports(usable), contexts);
        let bound = |listeners| Bound { listeners, config: config.clone() };
        Ok(listeners?.into_iter().map(bound).collect())
    }

    /// Opens an endpoint that takes calls from here on.
    pub fn open(&mut self, bound: Bound, queues: Queues) -> Result<EndpointId, Error> {
        let Bound { listeners, config } = bound;
        let (usable, absent) = self.enable_transports(&config)?;
        let known = config.drivers().iter().map(|driver| driver.kind).collect();
        let number =
            self.states.iter().zip(0..).take_while(|(it, at)| it.number == *at).count() as u32;
        let (watcher, connect) =
            (self.poller.watcher(CONNECTORS), config.connect.transports(usable));
        let connector = Connector::new(listeners, connect, watcher, number)?;
        let endpoint = self.engine.open_endpoint(config.limits, queues)?;
        self.stalls.limit = config.stall_report.or(self.stalls.limit);
        tracing::debug!(?endpoint, transports = %usable, ?absent, "opened");
        let state = EndpointState {
            endpoint,
            number,
            connector,
            choices: HashMap::default(),
            known,
            absent,
            events: VecDeque::new(),
            ended: VecDeque::new(),
            lost_services: HashMap::default(),
            past_traffic: Default::default(),
        };
        self.states.insert(number as usize, state);
        Ok(endpoint)
    }

    fn enable_transports(
        &mut self,
        config: &Config,
    ) -> Result<(TransportSet, Vec<(TransportKind, String)>), Error> {
        self.parts()?;
        let (mut usable, mut absent) = (TransportSet::empty(), Vec::new());
        let every = || config.drivers().iter().map(|driver| driver.kind).collect();
        for kind in config.transports.unwrap_or_else(every).iter() {
            match self.wires.enable(kind, &self.poller, config) {
                Ok(()) => usable = usable.with(kind),
                Err(why) if config.transports.is_none() => absent.push((kind, why.to_string())),
                Err(why) => {
                    let text = format!("transport {kind} was asked for but cannot be used: {why}");
                    return Err(Error::new(ErrorKind::Unavailable, text));
                }
            }
        }
        Ok((usable, absent))
    }

    /// The open endpoints.
    pub fn endpoints(&self) -> impl Iterator<Item = EndpointId> {
        self.states.iter().map(|state| state.endpoint)
    }

    /// An endpoint's run address.
    pub fn address(&self, endpoint: EndpointId) -> Result<Address, Error> {
        Ok(self.state(endpoint)?.connector.address())
    }

    /// An endpoint's service address, if it is a service.
    pub fn service_address(&self, endpoint: EndpointId) -> Result<Option<Address>, Error> {
        Ok(self.state(endpoint)?.connector.service_address())
    }

    /// The endpoint's handle for `address`. Nothing connects yet.
    pub fn insert(&mut self, endpoint: EndpointId, address: &Address) -> Result<Peer, Error> {
        self.insert_resolved(endpoint, Resolved::new(address)?)
    }

    /// The part of [`Runtime::insert`] that cannot block.
    #[doc(hidden)]
    pub fn insert_resolved(
        &mut self,
        endpoint: EndpointId,
        resolved: Resolved<'_>,
    ) -> Result<Peer, Error> {
        let address = resolved.address;
        self.act_on_notices();
        let index = self.state_index(endpoint)?;
        let (connector, mut linker) = self.linker(index);
        let peer = connector.insert_resolved(resolved, || linker.new_peer())?;
        if let Some(old) =
            self.states[index].lost_services.remove(address).filter(|&old| old != peer)
        {
            self.remember(index, old, Ended::ReplacedService);
        }
        Ok(peer)
    }

    /// Takes the endpoint's oldest peer event.
    pub fn next_event(&mut self, endpoint: EndpointId) -> Option<PeerEvent> {
        let index = self.state_index(endpoint).ok()?;
        self.states[index].events.pop_front()
    }

    /// Whether [`Runtime::next_event`] has something.
    pub fn has_events(&self, endpoint: EndpointId) -> bool {
        self.state(endpoint).is_ok_and(|state| !state.events.is_empty())
    }

    /// The cause in the newest event about `peer` that has not been taken.
    pub fn last_event_about(&self, endpoint: EndpointId, peer: Peer) -> Option<Error> {
        let mut events = self.state(endpoint).ok()?.events.iter();
        events.rfind(|event| event.peer == peer).map(|event| event.cause.clone())
    }

    /// What the endpoint knows of `peer`.
    pub fn peer_info(&self, endpoint: EndpointId, peer: Peer) -> Result<PeerInfo, Error> {
        let state = self.state(endpoint)?;
        let choice = state.choices.get(&peer);
        let mut passed_over = choice.map_or(Vec::new(), |choice| choice.passed_over.clone());
        for (kind, why) in &state.absent {
            if choice.is_some_and(|it| *kind < it.kind && it.kind != TransportKind::Loopback) {
                passed_over.retain(|(other, _)| other != kind);
                passed_over.push((*kind, why.clone()));
            }
        }
        passed_over.retain(|(kind, _)| state.known.contains(*kind));
        passed_over.sort();
        Ok(PeerInfo {
            state: self.engine.peer_state(endpoint, peer)?,
            address: state.connector.address_of(peer),
            transport: choice.map(|choice| choice.kind),
            passed_over,
            local_ip: choice.and_then(|it| Some(it.ips?[0])),
            remote_ip: choice.and_then(|it| Some(it.ips?[1])),
            remark: self.engine.link_of(peer).and_then(|link| self.wires.describe(link)),
            traffic: self.engine.traffic(peer),
        })
    }

    /// Each time that the endpoint settled for a worse address or transport, up to 256.
    pub fn fallbacks(&self, endpoint: EndpointId) -> Result<Vec<Fallback>, Error> {
        let fallbacks = self.state(endpoint)?.connector.fallbacks();
        Ok(fallbacks.map(|(peer, what)| Fallback { peer, what: what.into() }).collect())
    }

    /// What each transport has carried for the endpoint, leaving out those that carried nothing.
    pub fn traffic(&self, endpoint: EndpointId) -> Result<Vec<(TransportKind, Traffic)>, Error> {
        let state = self.state(endpoint)?;
        let mut totals = state.past_traffic.clone();
        for (&peer, choice) in &state.choices {
            *totals.entry(choice.kind).or_default() += self.engine.traffic(peer);
        }
        Ok(totals.into_iter().filter(|(_, it)| *it != Traffic::default()).collect())
    }

    #[cold]
    pub(crate) fn act_on_notices(&mut self) {
        while let Some(notice) = self.engine.next_notice() {
            let (Notice::Dial { endpoint, peer } | Notice::Ended { endpoint, peer, .. }) = notice;
            let Ok(index) = self.state_index(endpoint) else { continue };
            self.look_soon();
            match notice {
                Notice::Ended { error, traffic, .. } => self.on_ended(index, peer, error, traffic),
                Notice::Dial { .. } => match self.linker(index) {
                    (connector, mut linker) if connector.is_own(peer) => linker.link_to_self(peer),
                    (connector, mut linker) => connector.dial(peer, Instant::now(), &mut linker),
                },
            }
        }
    }

    fn on_ended(&mut self, index: usize, peer: Peer, cause: Error, traffic: Traffic) {
        match cause.kind() {
            ErrorKind::PeerClosed | ErrorKind::Aborted => tracing::debug!(%cause, "link closed"),
            _ => tracing::warn!(%cause, "link failed"),
        }
        if cause.kind() != ErrorKind::Unreachable {
            let (connector, mut linker) = self.linker(index);
            connector.lost(peer, &mut linker);
        }
        let state = &mut self.states[index];
        let choice = state.choices.remove(&peer);
        if let Some(choice) = &choice {
            *state.past_traffic.entry(choice.kind).or_default() += traffic;
        }
        let address = state.connector.address_of(peer);
        let inserted = address.is_some();
        if cause.kind() != ErrorKind::Unreachable {
            state.lost_services.extend(address.filter(Address::is_service).map(|it| (it, peer)));
        }
        if cause.kind() != ErrorKind::Aborted && (inserted || choice.is_some()) {
            if state.events.len() == MAX_EVENTS {
                state.events.pop_front();
            }
            state.events.push_back(PeerEvent { peer, cause });
        }
        if !inserted {
            self.remember(index, peer, Ended::Caller);
        }
    }

    fn remember(&mut self, index: usize, peer: Peer, ended: Ended) {
        self.states[index].ended.push_back((peer, ended));
        // Two, so that the list shrinks again after peers whose messages waited.
        (0..2).for_each(|_| self.forget_oldest(index));
    }

    fn forget_oldest(&mut self, index: usize) {
        let state = &mut self.states[index];
        if state.ended.len() <= MAX_ENDED {
            return;
        }
        let Some((peer, ended)) = state.ended.pop_front() else { return };
        let is_inserted = ended == Ended::Caller && state.connector.is_inserted(peer);
        if is_inserted || self.engine.link_of(peer).is_some() {
            return;
        }
        if self.engine.holds_from(peer) {
            state.ended.push_back((peer, ended));
        } else {
            self.forget(index, peer);
        }
    }

    /// Aborts a peer and frees its entries.
    pub(crate) fn forget(&mut self, index: usize, peer: Peer) {
        let state = &mut self.states[index];
        if let Some(address) = state.connector.address_of(peer)
            && state.lost_services.get(&address) == Some(&peer)
        {
            state.lost_services.remove(&address);
        }
        let (connector, mut linker) = self.linker(index);
        connector.remove(peer, &mut linker);
        self.engine.remove_peer(&mut self.wires, peer);
    }

    /// The connector of an endpoint that exists, and what it works on.
    pub(crate) fn linker(&mut self, index: usize) -> (&mut Connector<Peer>, Linker<'_>) {
        let EndpointState { endpoint, connector, choices, .. } = &mut self.states[index];
        let (engine, wires) = (&mut self.engine, &mut self.wires);
        (connector, Linker { engine, wires, endpoint: *endpoint, choices })
    }

    pub(crate) fn state_index(&self, endpoint: EndpointId) -> Result<usize, Error> {
        self.states.iter().position(|it| it.endpoint == endpoint).ok_or_else(|| {
            Error::fixed(ErrorKind::InvalidInput, "this endpoint is closed, or is another worker's")
        })
    }

    fn state(&self, endpoint: EndpointId) -> Result<&EndpointState, Error> {
        Ok(&self.states[self.state_index(endpoint)?])
    }
}
