//! Rank 0's part.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use tagwire::internal::{auxiliary, with_proven};
use tagwire::{
    Address, Endpoint, Error, ErrorKind, Level, Peer, PeerState, Reason, RecvOptions, Result,
    SendOptions, Status,
};

use super::messages::{self, *};
use super::{Bootstrap, GRACE, Store};
use crate::launcher::tree::{self, Node, Relay};
use crate::launcher::{invalid, reword, timed_out, until};

struct Caller {
    peer: Peer,
    address: Address,
    relay: Option<Address>,
    deadline: Instant,
}

/// The ranks that have called and still live. One that dies may be started again.
#[derive(Default)]
struct Callers {
    by_rank: BTreeMap<usize, Caller>,
    ranks: HashMap<Peer, usize>,
    deadlines: BTreeSet<(Instant, usize)>,
    /// One whose hello has ended the job, and who must be told too.
    offender: Option<Peer>,
}

impl Callers {
    fn add(&mut self, rank: usize, caller: Caller) {
        self.ranks.insert(caller.peer, rank);
        self.deadlines.insert((caller.deadline, rank));
        self.by_rank.insert(rank, caller);
    }

    fn remove(&mut self, peer: Peer) {
        let Some(rank) = self.ranks.remove(&peer) else { return };
        tracing::debug!(rank, "a rank has left before the job formed");
        self.by_rank.remove(&rank).map(|gone| self.deadlines.remove(&(gone.deadline, rank)));
    }
}

impl Bootstrap<'_> {
    pub(super) fn serve(&self) -> Result<Vec<Address>> {
        let mut service = self.listen()?;
        let store = self.venue.is_store.then(|| self.announce(&service)).transpose()?;
        let addresses = self.serve_on(&mut service);
        // If that fails, a later job's ranks find out that the word is stale.
        let _ = store.map(|mut store| store.withdraw_word());
        addresses
    }

    fn listen(&self) -> Result<Endpoint> {
        let builder = auxiliary(self.builder, !self.venue.is_local)?;
        builder.listen(self.venue.listening_address()?).open().map_err(|error| {
            let remedy = match (error.kind(), error.reason()) {
                (ErrorKind::Busy, _) => "give every rank a free port in TAGWIRE_JOB_PORT",
                (_, Some(Reason::KeyRequired)) => "give every rank the same random TAGWIRE_KEY",
                _ => return error,
            };
            reword(&error, format!("rank 0 cannot await the others: {error}; {remedy}"))
        })
    }

    /// Tells `torchrun`'s store the service's port, and its host unless that is the store's.
    fn announce(&self, service: &Endpoint) -> Result<Store> {
        let address = service.service_address()?.expect("it is a service").to_string();
        let socket: std::net::SocketAddr = address.parse().expect("it listens on an IP address");
        let announced = self.store().and_then(|mut store| {
            let host = if socket.ip().is_loopback() {
                Some(socket.ip())
            } else {
                store.remote_client()?
            };
            let host = host.map(|ip| ip.to_string()).unwrap_or_default();
            store.leave_word(&format!("{} {host}", socket.port())).map(|()| store)
        });
        announced.map_err(|error| {
            let (host, port) = (&self.venue.host, self.venue.port);
            let text = format!(
                "rank 0 cannot use torchrun's store at {host}:{port}: {error}; give every rank a \
                 free port in TAGWIRE_JOB_PORT"
            );
            Error::new(ErrorKind::Unreachable, text)
        })
    }

    pub(super) fn serve_on(&self, service: &mut Endpoint) -> Result<Vec<Address>> {
        let mut callers = Callers::default();
        let Err(error) = self.gather(service, &mut callers) else {
            return self.answer(service, callers.by_rank);
        };
        let kind = if error.kind() == ErrorKind::TimedOut { REFUSED_LATE } else { REFUSED_INVALID };
        for caller in callers.ranks.into_keys().chain(callers.offender) {
            tell(service, caller, Some(kind), &error.to_string());
        }
        Err(error)
    }

    fn gather(&self, service: &mut Endpoint, callers: &mut Callers) -> Result<()> {
        while callers.by_rank.len() + 1 < self.size {
            let first = callers.deadlines.first().map_or(self.deadline, |&(at, _)| at);
            let wanted = RecvOptions::tagged(HELLO).timeout(until(first.min(self.deadline)));
            match service.recv_vec(wanted.or_peer_event(), MAX_LINE) {
                Ok((status, hello)) => self
                    .admit(service, callers, &status, &hello)
                    .inspect_err(|_| callers.offender = Some(status.source))?,
                Err(error) if error.kind() == ErrorKind::TimedOut => {
                    let absent = (1..self.size).filter(|it| !callers.by_rank.contains_key(it));
                    return Err(timed_out(&Vec::from_iter(absent), self.timeout));
                }
                Err(error) => callers.remove(error.peer().ok_or(error)?),
            }
            while let Some(event) = service.next_event() {
                callers.remove(event.peer);
            }
        }
        Ok(())
    }

    fn admit(
        &self,
        service: &mut Endpoint,
        callers: &mut Callers,
        status: &Status,
        hello: &[u8],
    ) -> Result<()> {
        let foreign = || invalid("a caller is no rank of this version; run one tagwire on all");
        let peer = status.source;
        let Hello { rank, size, timeout, address } = Hello::decode(hello).ok_or_else(foreign)?;
        let mut offer = Offer::default();
        if status.data == Some(AFTER_OFFER) {
            let wanted = RecvOptions::tagged(OFFER).source(peer).timeout(GRACE);
            let Ok((_, bytes)) = service.recv_vec(wanted, MAX_LINE) else { return Ok(()) };
            offer = Offer::decode(&bytes).ok_or_else(foreign)?;
        }
        if offer.store_port != self.store_port()
            || service.peer_state(peer) != Ok(PeerState::Connected)
        {
            // It has died, or is of another job and will ask its own store again.
            let _ = service.abort(peer);
            return Ok(());
        }
        if size != self.size {
            let ours = self.size;
            return Err(invalid(format!("WORLD_SIZE is {size} on rank {rank} and {ours} on 0")));
        }
        // A host that has vanished leaves its links open for a while, so ask.
        let earlier = callers.by_rank.get(&rank).map(|it| it.peer);
        let probe = SendOptions::tagged(PROBE).level(Level::Delivered).timeout(GRACE);
        if rank == 0 || earlier.is_some_and(|it| service.send::<u8>(it, probe, &[]).is_ok()) {
            return Err(invalid(format!("two processes have RANK={rank}; give each its own")));
        }
        if let Some(earlier) = earlier {
            callers.remove(earlier);
            let _ = service.abort(earlier);
        }
        let deadline = Instant::now() + timeout.min(self.timeout);
        callers.add(rank, Caller { peer, address, relay: offer.relay, deadline });
        Ok(())
    }

    fn answer(
        &self,
        service: &mut Endpoint,
        mut callers: BTreeMap<usize, Caller>,
    ) -> Result<Vec<Address>> {
        // The IPs at which ranks have reached this host work for every rank on it.
        let ip_for = |caller: &Caller| service.peer_info(caller.peer).map(|it| it.local_ip);
        let proven = BTreeSet::from_iter(callers.values().filter_map(|it| ip_for(it).ok()?));
        let proven = Vec::from_iter(proven);
        for caller in callers.values_mut().filter(|it| ip_for(it) == Ok(None)) {
            for address in [&mut caller.address].into_iter().chain(&mut caller.relay) {
                *address = with_proven(self.builder, address, &proven)?;
            }
        }
        let own = with_proven(self.builder, self.own, &proven)?;
        let all =
            Vec::from_iter([own].into_iter().chain(callers.values().map(|it| it.address.clone())));

        let own_relay = service.address()?;
        let others = callers.iter().filter_map(|(&rank, it)| Some((rank, it.relay.as_ref()?)));
        let relays = Vec::from_iter([(0, &own_relay)].into_iter().chain(others));
        for (place, (rank, _)) in relays.iter().enumerate().skip(1) {
            let (parent, children) = tree::neighbours(place, relays.len());
            let text = messages::encode_neighbours(
                parent.into_iter().chain(children).map(|it| relays[it]),
            );
            tell(service, callers[rank].peer, Some(NEIGHBOURS), &text);
        }
        let text = Vec::from_iter(all.iter().map(Address::to_string)).join("\n");
        for caller in callers.values().filter(|it| it.relay.is_none()) {
            tell(service, caller.peer, None, &text);
        }

        let children = Vec::from_iter(tree::neighbours(0, relays.len()).1.map(|it| relays[it].0));
        let peers = children.iter().map(|rank| (*rank, callers[rank].peer)).collect();
        let deadline = self.relay_deadline();
        let links = &mut Relay { endpoint: service, peers, size: self.size, deadline };
        Node { parent: None, children }
            .spread(links, || Ok(all.iter().flat_map(tree::padded).collect()))?;
        Ok(all)
    }
}

fn tell(service: &mut Endpoint, caller: Peer, kind: Option<u64>, text: &str) {
    let options = SendOptions::tagged(ANSWER).timeout(GRACE);
    // A neighbour, or the first barrier, names a rank that has gone since it called.
    let _ = service.send(caller, kind.map_or(options, |kind| options.data(kind)), text.as_bytes());
}
