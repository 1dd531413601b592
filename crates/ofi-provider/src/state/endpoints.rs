//! Opening, binding and closing endpoints and the contexts of scalable ones.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tagwire::{Address, Builder, Claim, CounterId, ErrorKind, INJECT_SIZE, QueueId};

use super::completions::Relay;
use super::counters::{Bindings, KINDS};
use super::vectors::Port;
use super::{Domain, QueueKey, State, VectorKey};
use crate::abi::*;
use crate::errno::{Errno, Result, require, require_flags};
use crate::events::Events;
use crate::names::Format;

/// How long a closing transmit context waits for its operations to leave.
const PARTING_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EndpointKey(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Transmit,
    Receive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Plain,
    Scalable { transmitters: usize, receivers: usize },
    Context { of: EndpointKey, direction: Direction, index: usize },
}

/// What an endpoint takes from its `fi_info`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Setup {
    pub(crate) format: Format,
    pub(crate) source: Option<SocketAddr>,
    pub(crate) is_directed: bool,
}

/// The transmitting or the receiving half of an endpoint.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Side {
    pub(super) is_open: bool,
    pub(super) queue: Option<QueueKey>,
    /// `FI_COMPLETION`, unless completions are selective or have no queue.
    pub(super) implied: u64,
}

#[derive(Debug)]
pub(super) struct Endpoint {
    pub(super) port: usize,
    pub(super) tx: Side,
    pub(super) rx: Side,
    /// A transmit context's queues, for operations with and without a completion, and for injects.
    pub(super) relayed: Option<[QueueId; 3]>,
    pub(super) setup: Setup,
    pub(super) is_enabled: bool,
    pub(super) counters: Bindings,
    pub(super) min_multi_recv: usize,
    /// By the context of the peek that made each.
    pub(super) claims: HashMap<u64, Claim>,
    role: Role,
    /// The ports that close with it. A context has none.
    owned: Vec<usize>,
    /// Nothing is reported here, but the queue may not close first.
    events: Option<Arc<Events>>,
}

impl Endpoint {
    fn new(role: Role, setup: Setup, port: usize, owned: Vec<usize>) -> Self {
        Self {
            port,
            tx: Side::default(),
            rx: Side::default(),
            relayed: None,
            setup,
            is_enabled: false,
            counters: Bindings::default(),
            min_multi_recv: INJECT_SIZE,
            claims: HashMap::default(),
            role,
            owned,
            events: None,
        }
    }

    pub(super) fn reports_to(&self, queue: QueueKey) -> bool {
        self.tx.queue == Some(queue) || self.rx.queue == Some(queue)
    }

    /// The flags of the operations that it carries out or serves.
    fn duties(&self) -> u64 {
        const TRANSMIT: u64 = FI_SEND | FI_READ | FI_WRITE;
        const RECEIVE: u64 = FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE;
        match self.role {
            Role::Plain => TRANSMIT | RECEIVE,
            Role::Scalable { .. } => 0,
            Role::Context { direction: Direction::Transmit, .. } => TRANSMIT,
            Role::Context { direction: Direction::Receive, .. } => RECEIVE,
        }
    }
}

/// The settings that put an endpoint at its source address.
fn builder_for(Setup { format, source, .. }: Setup) -> Builder {
    let mut socket = source.unwrap_or((format.any_ip(), 0).into());
    if format == Format::Native && socket.port() == 0 {
        let ip = Some(socket.ip()).filter(|ip| !ip.is_unspecified());
        return ip.map_or(Builder::new(), |ip| Builder::new().interfaces(&ip.to_string()));
    }
    let settings = tagwire::diagnostics::settings();
    let has_key = settings.iter().any(|it| it.name == "TAGWIRE_KEY" && it.value.is_some());
    if socket.ip().is_unspecified() && !has_key {
        socket.set_ip(format.loopback());
    }
    Builder::new().listen(socket.into())
}

impl State {
    pub(crate) fn open_endpoint(&mut self, role: Role, setup: Setup) -> Result<EndpointKey> {
        let count = if let Role::Scalable { receivers, .. } = role { receivers } else { 1 };
        let ports = self.open_ports(setup, count)?;
        Ok(EndpointKey(self.endpoints.insert(Endpoint::new(role, setup, ports[0], ports))))
    }

    fn open_ports(&mut self, setup: Setup, count: usize) -> Result<Vec<usize>> {
        let queues = vec![(self.nowhere, self.nowhere); count];
        match builder_for(setup).open_contexts_in(&mut self.worker, &queues) {
            Ok(ids) => Ok(ids.into_iter().map(|id| self.ports.insert(Port::new(id))).collect()),
            Err(error) if error.kind() == ErrorKind::Busy => Err(Errno(FI_EADDRINUSE)),
            Err(error) => Err(Errno::announced(error)),
        }
    }

    pub(crate) fn open_context(
        &mut self,
        of: EndpointKey,
        direction: Direction,
        index: usize,
    ) -> Result<EndpointKey> {
        let (parent, role) = (&self.endpoints[of.0], Role::Context { of, direction, index });
        let Role::Scalable { transmitters, .. } = parent.role else { return Err(Errno(FI_EINVAL)) };
        let port = match direction {
            Direction::Transmit => (index < transmitters).then_some(parent.port),
            Direction::Receive => parent.owned.get(index).copied(),
        };
        let mut context = Endpoint::new(role, parent.setup, port.ok_or(Errno(FI_EINVAL))?, vec![]);
        require(self.endpoints.iter().all(|(_, other)| other.role != role), FI_EBUSY)?;
        context.min_multi_recv = parent.min_multi_recv;
        Ok(EndpointKey(self.endpoints.insert(context)))
    }

    /// Gives an endpoint that is not enabled yet another address.
    pub(crate) fn rename(&mut self, key: EndpointKey, name: &[u8]) -> Result<()> {
        let has_contexts = self.has_contexts(key);
        let endpoint = self.unenabled(key)?;
        require(!has_contexts && !endpoint.owned.is_empty(), FI_EOPBADSTATE)?;
        let source = crate::names::socket_of(&endpoint.setup.format.decode(name)?);
        let setup = Setup { source: Some(source.ok_or(Errno(FI_EINVAL))?), ..endpoint.setup };
        let old = endpoint.owned.clone();
        if self.name_of(key)? == name {
            return Ok(());
        }
        require(!self.has_waiting_injects(self.ports[old[0]].id), FI_EOPBADSTATE)?;
        let new = self.open_ports(setup, old.len())?;
        for (&old, &new) in old.iter().zip(&new) {
            self.ports[old].vector.into_iter().for_each(|vector| self.attach(new, vector));
            self.close_port(old);
        }
        let endpoint = &mut self.endpoints[key.0];
        (endpoint.setup, endpoint.port, endpoint.owned) = (setup, new[0], new);
        Ok(())
    }

    /// The address in the endpoint's format. A context has that of its scalable endpoint.
    pub(crate) fn name_of(&mut self, key: EndpointKey) -> Result<Vec<u8>> {
        let Endpoint { port, role, setup, .. } = self.endpoints[key.0];
        if let Role::Context { of, .. } = role {
            return self.name_of(of);
        }
        let endpoint = self.worker.endpoint(self.ports[port].id)?;
        let address: Address =
            endpoint.service_address()?.map_or_else(|| endpoint.address(), Ok)?;
        setup.format.encode(&address)
    }

    fn unenabled(&mut self, key: EndpointKey) -> Result<&mut Endpoint> {
        let endpoint = &mut self.endpoints[key.0];
        require(!endpoint.is_enabled, FI_EOPBADSTATE).map(|()| endpoint)
    }

    fn has_contexts(&self, key: EndpointKey) -> bool {
        self.endpoints
            .iter()
            .any(|(_, it)| matches!(it.role, Role::Context { of, .. } if of == key))
    }

    pub(crate) fn bind_vector(&mut self, key: EndpointKey, vector: VectorKey) -> Result<()> {
        let Endpoint { port, role, .. } = *self.unenabled(key)?;
        match (self.ports[port].vector, role) {
            (Some(bound), Role::Context { .. }) => require(bound == vector, FI_EINVAL),
            (Some(_), _) => Err(Errno(FI_EINVAL)),
            (None, _) => {
                let owner = if let Role::Context { of, .. } = role { of } else { key };
                let ports = self.endpoints[owner.0].owned.clone();
                ports.into_iter().for_each(|port| self.attach(port, vector));
                Ok(())
            }
        }
    }

    pub(crate) fn bind_events(&mut self, key: EndpointKey, events: Arc<Events>) -> Result<()> {
        self.unenabled(key).map(|endpoint| endpoint.events = Some(events))
    }

    pub(crate) fn bind_queue(&mut self, key: EndpointKey, to: QueueKey, flags: u64) -> Result<()> {
        require_flags(flags, FI_SEND | FI_RECV | FI_SELECTIVE_COMPLETION)?;
        require(flags & (FI_SEND | FI_RECV) != 0, FI_EBADFLAGS)?;
        let endpoint = self.unenabled(key)?;
        let chosen = flags & endpoint.duties();
        let sides = [(FI_SEND, &mut endpoint.tx), (FI_RECV, &mut endpoint.rx)];
        let sides = Vec::from_iter(sides.into_iter().filter(|(flag, _)| chosen & flag != 0));
        require(!sides.is_empty() && sides.iter().all(|it| it.1.queue.is_none()), FI_EINVAL)?;
        for (_, side) in sides {
            side.queue = Some(to);
            side.implied = if flags & FI_SELECTIVE_COMPLETION == 0 { FI_COMPLETION } else { 0 };
        }
        Ok(())
    }

    pub(crate) fn bind_counter(
        &mut self,
        key: EndpointKey,
        to: CounterId,
        flags: u64,
    ) -> Result<()> {
        require_flags(flags, KINDS.iter().map(|(flag, _)| flag).sum())?;
        let endpoint = self.unenabled(key)?;
        require(endpoint.duties() != 0, FI_EINVAL)?;
        let (mut counters, chosen) = (endpoint.counters, flags & endpoint.duties());
        for (bound, _) in counters.0.iter_mut().zip(KINDS).filter(|(_, it)| chosen & it.0 != 0) {
            require(bound.replace(to).is_none(), FI_EINVAL)?;
        }
        endpoint.counters = counters;
        Ok(())
    }

    pub(crate) fn enable(&mut self, key: EndpointKey) -> Result<()> {
        let endpoint = &mut self.endpoints[key.0];
        let Endpoint { port, tx, rx, counters, role, .. } = *endpoint;
        if endpoint.is_enabled {
            return Ok(());
        }
        // A side with neither a queue nor a counter could report nothing.
        let (tx_counters, rx_counters) = counters.0.split_at(KINDS.len() / 2);
        let is_heard = |side: Side, counters: &[Option<CounterId>]| {
            side.queue.is_some() || counters.iter().any(Option::is_some)
        };
        let (transmits, receives) = (is_heard(tx, tx_counters), is_heard(rx, rx_counters));
        require(transmits || receives || role != Role::Plain, FI_ENOCQ)?;
        require(self.ports[port].vector.is_some(), FI_ENOAV)?;
        (endpoint.is_enabled, endpoint.tx.is_open, endpoint.rx.is_open) =
            (true, transmits, receives);

        let relays = &mut self.completions.relays;
        if let Role::Context { direction: Direction::Transmit, .. } = role {
            let queues @ [reported, silent, _] = [(); 3].map(|()| self.worker.open_queue());
            // Every read looks at every relay, so a queue that stays empty gets none.
            for from in queues.into_iter().filter(|&it| it != silent || tx.implied == 0) {
                relays.push(Relay {
                    from,
                    to: tx.queue,
                    reports_success: from == reported,
                    counters,
                });
            }
            endpoint.relayed = Some(queues);
            return Ok(());
        }
        if matches!(role, Role::Scalable { .. }) {
            return Ok(());
        }
        let is_unheard = rx.queue.is_none() || transmits && tx.queue.is_none();
        if is_unheard && relays.iter().all(|relay| relay.from != self.nowhere) {
            let (from, counters) = (self.nowhere, Bindings::default());
            relays.push(Relay { from, to: None, reports_success: false, counters });
        }
        let [send, recv] = [tx, rx].map(|side| self.queue_of(side));
        let mut endpoint = self.worker.endpoint(self.ports[port].id)?;
        endpoint.bind_queues(send, recv)?;
        for (counter, (_, counted)) in counters.0.into_iter().zip(KINDS) {
            counter.map(|counter| endpoint.bind_counter(counted, counter)).transpose()?;
        }
        Ok(())
    }

    fn queue_of(&self, side: Side) -> QueueId {
        side.queue.map_or(self.nowhere, |queue| self.completions.id_of(queue))
    }

    pub(crate) fn min_multi_recv(&mut self, key: EndpointKey) -> &mut usize {
        &mut self.endpoints[key.0].min_multi_recv
    }

    /// Returns the ports that are to close with it.
    fn remove_endpoint(&mut self, key: EndpointKey) -> Result<Vec<usize>> {
        require(!self.has_contexts(key), FI_EBUSY)?;
        let endpoint = self.endpoints.remove(key.0);
        let id = self.ports[endpoint.port].id;
        if endpoint.duties() & FI_RECV != 0 {
            let (unread, recv) = (self.worker.open_counter(), self.queue_of(endpoint.rx));
            let mut port = self.worker.endpoint(id)?;
            KINDS.iter().try_for_each(|&(_, counted)| port.bind_counter(counted, unread))?;
            port.close_counter(unread)?;
            if endpoint.owned.is_empty() {
                port.abort_reporting_to(recv)?;
                port.bind_queues(self.nowhere, self.nowhere)?;
            }
        }
        if let Some(queues @ [reported, silent, _]) = endpoint.relayed {
            self.forget_stalls(id);
            let mut port = self.worker.endpoint(id)?;
            let peers = port.peers();
            let _then_they_are_dropped =
                port.wait_until(PARTING_TIME, |it| peers.iter().all(|&peer| it.backlog(peer) == 0));
            // Injects are copies, and go on unreported until the scalable endpoint closes.
            [reported, silent].into_iter().try_for_each(|queue| port.abort_reporting_to(queue))?;
            self.completions.relay(&mut self.worker);
            self.completions.relays.retain(|relay| !queues.contains(&relay.from));
            queues.into_iter().try_for_each(|queue| self.worker.close_queue(queue))?;
        }
        Ok(endpoint.owned)
    }

    fn close_port(&mut self, port: usize) {
        let id = self.ports.remove(port).id;
        self.forget_stalls(id);
        // Peers that never take what was sent to them do not make `fi_close` fail.
        let _closed_either_way = self.worker.close_endpoint(id);
    }
}

impl Domain {
    /// Operations that are left get neither an entry nor a count.
    pub(crate) fn close_endpoint(&self, key: EndpointKey) -> Result<()> {
        let ports = self.enter().remove_endpoint(key)?;
        self.deliver_injects(&ports);
        ports.into_iter().for_each(|port| self.enter().close_port(port));
        Ok(())
    }
}
