//! Address vectors, and each endpoint's peers for their entries.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use tagwire::{Address, EndpointId, Peer, PeerState, Worker};

use super::State;
use crate::abi::*;
use crate::errno::{Errno, Result, require};
use crate::events::Events;
use crate::names::{context_of, socket_of};

/// The usual limit on descriptors leaves room for links to so many.
const FEW_PEERS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct VectorKey(usize);

/// Maps and tables are the same: an `fi_addr_t` is an index, below a receive context's number.
#[derive(Debug)]
pub(super) struct Vector {
    addresses: Vec<Option<Address>>,
    free: BTreeSet<usize>,
    context_bits: u32,
    events: Option<Arc<Events>>,
}

impl Vector {
    /// The index and the receive context in an `fi_addr_t`.
    fn split(&self, addr: u64) -> (usize, usize) {
        let context = addr.unbounded_shr(u64::BITS - self.context_bits);
        ((addr & u64::MAX >> self.context_bits) as usize, context as usize)
    }

    fn get(&self, index: usize) -> Result<&Address> {
        self.addresses.get(index).and_then(Option::as_ref).ok_or(Errno(FI_EINVAL))
    }
}

/// One of the worker's endpoints. A scalable endpoint has one for each receive context.
#[derive(Debug)]
pub(super) struct Port {
    pub(super) id: EndpointId,
    pub(super) vector: Option<VectorKey>,
    /// By index in the vector.
    peers: Vec<Option<Peer>>,
    /// Peers' further receive contexts, by index in the vector and context.
    contexts: HashMap<usize, HashMap<usize, Peer>>,
    /// Peers that have left the vector. Their links stay up, since they may go on sending.
    retired: Vec<Peer>,
    sweep_at: usize,
}

impl Port {
    pub(super) fn new(id: EndpointId) -> Self {
        let (peers, contexts, retired) = Default::default();
        Self { id, vector: None, peers, contexts, retired, sweep_at: 1 }
    }

    /// The peer at an `fi_addr_t` that names no further context.
    #[inline(always)]
    pub(super) fn peer(&self, addr: u64) -> Option<Peer> {
        *self.peers.get(addr as usize)?
    }

    fn learn(&mut self, worker: &mut Worker, sources: &mut Sources, index: usize, at: &Address) {
        let peer = worker.endpoint(self.id).and_then(|mut it| it.insert(at)).ok();
        self.peers.resize(self.peers.len().max(index + 1), None);
        self.peers[index] = peer;
        peer.into_iter().for_each(|peer| sources.add(peer, index));
    }

    fn forget(&mut self, worker: &mut Worker, sources: &mut Sources, index: usize) {
        let Some(peer) = self.peers.get_mut(index).and_then(Option::take) else { return };
        sources.remove(peer, || self.peers.iter().position(|&other| other == Some(peer)));
        self.retired.push(peer);
        self.retired
            .extend(self.contexts.remove(&index).into_iter().flat_map(|it| it.into_values()));
        if self.retired.len() >= self.sweep_at {
            self.sweep(worker, sources);
            self.sweep_at = 2 * self.retired.len();
        }
    }

    /// Frees the retired peers that have no link.
    fn sweep(&mut self, worker: &mut Worker, sources: &Sources) {
        let Ok(mut endpoint) = worker.endpoint(self.id) else { return };
        let contexts = self.contexts.values().flat_map(|it| it.values());
        let in_use: BTreeSet<_> = contexts.copied().collect();
        self.retired.retain(|&peer| match endpoint.peer_state(peer) {
            _ if sources.find(peer).is_some() || in_use.contains(&peer) => false,
            Ok(PeerState::Idle | PeerState::Lost(_)) => endpoint.remove(peer).is_err(),
            state => state.is_ok(),
        });
    }
}

#[derive(Clone, Copy, Debug)]
struct Source {
    peer: Peer,
    index: usize,
    /// How often the vector holds the peer's address.
    entries: usize,
}

/// Each peer's place in its endpoint's vector, by [`Peer::index`].
#[derive(Debug, Default)]
pub(super) struct Sources(Vec<Option<Source>>);

impl Sources {
    #[inline]
    fn find(&self, peer: Peer) -> Option<Source> {
        self.0.get(peer.index())?.filter(|source| source.peer == peer)
    }

    fn add(&mut self, peer: Peer, index: usize) {
        let known = self.find(peer).unwrap_or(Source { peer, index, entries: 0 });
        self.0.resize(self.0.len().max(peer.index() + 1), None);
        self.0[peer.index()] = Some(Source { entries: known.entries + 1, ..known });
    }

    fn remove(&mut self, peer: Peer, other_entry: impl FnOnce() -> Option<usize>) {
        let Some(Source { entries, .. }) = self.find(peer) else { return };
        let index = (entries > 1).then(other_entry).flatten();
        self.0[peer.index()] = index.map(|index| Source { peer, index, entries: entries - 1 });
    }
}

impl State {
    pub(crate) fn open_vector(&mut self, context_bits: u32) -> VectorKey {
        let (addresses, free) = Default::default();
        VectorKey(self.vectors.insert(Vector { addresses, free, context_bits, events: None }))
    }

    pub(crate) fn close_vector(&mut self, key: VectorKey) -> Result<()> {
        require(!self.ports.iter().any(|(_, port)| port.vector == Some(key)), FI_EBUSY)?;
        self.vectors.remove(key.0);
        Ok(())
    }

    pub(crate) fn vector_events(&mut self, key: VectorKey) -> &mut Option<Arc<Events>> {
        &mut self.vectors[key.0].events
    }

    /// Puts `address` at the lowest free index.
    pub(crate) fn insert_address(&mut self, key: VectorKey, address: Address) -> Result<u64> {
        require(socket_of(&address).is_none_or(|socket| socket.port() != 0), FI_EADDRNOTAVAIL)?;
        let vector = &mut self.vectors[key.0];
        let index = vector.free.pop_first().unwrap_or(vector.addresses.len());
        for (_, port) in self.ports.iter_mut().filter(|(_, port)| port.vector == Some(key)) {
            port.learn(&mut self.worker, &mut self.sources, index, &address);
        }
        vector.addresses.resize(vector.addresses.len().max(index + 1), None);
        vector.addresses[index] = Some(address);
        make_room_for_links(index);
        Ok(index as u64)
    }

    pub(crate) fn remove_address(&mut self, key: VectorKey, addr: u64) -> Result<()> {
        let vector = &mut self.vectors[key.0];
        let (index, _) = vector.split(addr);
        vector.get(index)?;
        vector.addresses[index] = None;
        vector.free.insert(index);
        for (_, port) in self.ports.iter_mut().filter(|(_, port)| port.vector == Some(key)) {
            port.forget(&mut self.worker, &mut self.sources, index);
        }
        Ok(())
    }

    pub(crate) fn look_up(&self, key: VectorKey, addr: u64) -> Result<&Address> {
        let vector = &self.vectors[key.0];
        vector.get(vector.split(addr).0)
    }

    /// Where the receiver's vector has `sender`.
    #[inline]
    pub(crate) fn source_of(&self, sender: Option<Peer>) -> u64 {
        let source = sender.and_then(|peer| self.sources.find(peer));
        source.map_or(FI_ADDR_NOTAVAIL, |source| source.index as u64)
    }

    pub(super) fn attach(&mut self, port: usize, key: VectorKey) {
        let port = &mut self.ports[port];
        port.vector = Some(key);
        for (index, address) in self.vectors[key.0].addresses.iter().enumerate() {
            if let Some(address) = address {
                port.learn(&mut self.worker, &mut self.sources, index, address);
            }
        }
    }

    /// The peer that sends what comes from `addr`: all of its contexts send as the first.
    #[cold]
    pub(super) fn sender_at(&self, port: usize, addr: u64) -> Result<Peer> {
        let port = &self.ports[port];
        let (index, _) = self.vectors[port.vector.ok_or(Errno(FI_ENOAV))?.0].split(addr);
        port.peer(index as u64).ok_or(Errno(FI_EINVAL))
    }

    /// The peer that receives what goes to `addr`, which may name a receive context.
    #[inline(never)]
    pub(super) fn receiver_at(&mut self, port: usize, addr: u64) -> Result<Peer> {
        let port = &mut self.ports[port];
        let vector = &self.vectors[port.vector.ok_or(Errno(FI_ENOAV))?.0];
        let (index, context) = vector.split(addr);
        if let Some(&peer) = port.contexts.get(&index).and_then(|it| it.get(&context)) {
            return Ok(peer);
        }
        let address = context_of(vector.get(index)?, context).ok_or(Errno(FI_EINVAL))?;
        let peer = self.worker.endpoint(port.id)?.insert(&address)?;
        port.contexts.entry(index).or_default().insert(context, peer);
        Ok(peer)
    }
}

/// Keeps the limit on descriptors ahead of a vector that has grown to `index`.
fn make_room_for_links(index: usize) {
    if index >= FEW_PEERS && index.is_power_of_two() {
        // Most programs link only some pairs, and a link that finds no descriptor names the limit.
        let _ = tagwire::internal::raise_descriptor_limit(2 * index);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn soft_limit() -> u64 {
        let limits = std::fs::read_to_string("/proc/self/limits").unwrap();
        let line = limits.lines().find_map(|line| line.strip_prefix("Max open files"));
        line.unwrap().split_whitespace().next().unwrap().parse().unwrap()
    }

    #[test]
    fn a_growing_vector_raises_the_descriptor_limit() {
        let _watchdog = tagwire_testkit::watchdog();
        let limited = ["sh", "-c", r#"ulimit -Sn 256 && exec "$@""#, "sh"];
        tagwire_testkit::Ranks::new(1).wrap(0, &limited).run(|_| {
            (0..100).for_each(make_room_for_links);
            assert_eq!(soft_limit(), 256);
            (100..400).for_each(make_room_for_links);
            assert!(soft_limit() > 2 * 400);
        });
    }
}
