//! Who is in a group, and how groups come about. Written once for both kinds of endpoint.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tagwire::internal::raise_envelopes;
use tagwire::{Address, EndpointId, Error, ErrorKind, Peer, RecvOptions, Result, SendOptions};

use crate::driver::{Handle, INVITATION};
use crate::host::Host;
use crate::schedule::Placement;
use crate::{Agreement, all_gather, broadcast, invalid, mix, placement};

/// With this many, the endpoint's reserve has eight for each rank, so a few early messages cannot
/// keep those of a collective out.
const ENVELOPES_PER_RANK: usize = 64;
const LONGEST_INVITATION: usize = Address::MAX_LEN << 20;

/// The ranks of a group, and their peers at this rank's endpoint.
///
/// ```
/// # use tagwire_collective::*;
/// # let mut endpoint = tagwire::Endpoint::open()?;
/// # let own = endpoint.address()?;
/// # let group = Group::new(&mut endpoint, &[own], None)?;
/// let next = group.peer((group.rank() + 1) % group.size())?;
/// assert_eq!(group.rank_of(next), Some(0));
/// # Ok::<(), tagwire::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Ranks {
    pub(crate) rank: usize,
    peers: Arc<[Peer]>,
    by_peer: Arc<HashMap<Peer, usize>>,
}

impl Ranks {
    pub(crate) fn new(rank: usize, peers: Vec<Peer>) -> Self {
        Self {
            rank,
            by_peer: Arc::new(peers.iter().copied().zip(0..).collect()),
            peers: peers.into(),
        }
    }

    /// This rank's number, from 0 to one less than [`Ranks::size`].
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.peers.len()
    }

    /// The handle for sending to `rank`, which may be this one.
    pub fn peer(&self, rank: usize) -> Result<Peer> {
        let absent =
            || invalid(format!("there is no rank {rank}; the last is {}", self.size() - 1));
        self.peers.get(rank).copied().ok_or_else(absent)
    }

    /// Every rank's handle, in order.
    #[inline]
    pub fn peers(&self) -> &[Peer] {
        &self.peers
    }

    /// The rank of a peer, such as a message's source; `None` for one outside the group.
    pub fn rank_of(&self, peer: Peer) -> Option<usize> {
        self.by_peer.get(&peer).copied()
    }

    /// The rank that an error is about. For a failed operation that is the one that died, left,
    /// disagreed, aborted the group or was waited for when the time ran out.
    pub fn culprit(&self, error: &Error) -> Option<usize> {
        self.rank_of(error.peer()?)
    }
}

/// Why one group's id differs from another's that has the same parent.
#[derive(Clone, Copy)]
enum Origin {
    Split = 1,
    Shrink,
    Admit,
}

fn derive(parent: u64, origin: Origin, word: u64) -> u64 {
    mix(mix(parent, origin as u64), word)
}

pub(crate) fn hash(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |hash, &byte| mix(hash, byte.into()))
}

fn pack(addresses: &[Address]) -> Vec<u8> {
    let padded = |address: &Address| {
        address.to_bytes().into_iter().chain(std::iter::repeat(0)).take(Address::MAX_LEN)
    };
    addresses.iter().flat_map(padded).collect()
}

fn unpack(bytes: &[u8]) -> Result<Vec<Address>> {
    bytes.chunks(Address::MAX_LEN).map(|bytes| Ok(Address::from_bytes(bytes)?)).collect()
}

/// The calls are documented on [`Group`](crate::Group).
pub(crate) fn form(
    host: &mut impl Host,
    endpoint: EndpointId,
    addresses: &[Address],
    timeout: Option<Duration>,
) -> Result<Arc<Handle>> {
    let (ranks, list) = (insert(host, endpoint, addresses)?, hash(&pack(addresses)));
    let epoch = host.visit(|driver, _| {
        *driver.formed.entry((endpoint, list)).and_modify(|count| *count += 1).or_insert(0)
    })?;
    meet(host, (endpoint, mix(list, epoch)), ranks, timeout)
}

fn insert(host: &mut impl Host, id: EndpointId, addresses: &[Address]) -> Result<Ranks> {
    host.visit(|_, port| {
        raise_envelopes(port.worker(), id, ENVELOPES_PER_RANK * addresses.len())?;
        let mut endpoint = port.worker().endpoint(id)?;
        let peers = addresses.iter().map(|it| endpoint.insert(it)).collect::<Result<Vec<_>>>()?;
        let own = endpoint.insert(&endpoint.address()?)?;
        let rank = peers.iter().position(|&peer| peer == own).ok_or_else(|| {
            invalid("this endpoint's address is not in the list; every rank gives the whole list")
        })?;
        let ranks = Ranks::new(rank, peers);
        match (0..ranks.size()).find(|&rank| ranks.by_peer[&ranks.peers[rank]] != rank) {
            Some(rank) => Err(invalid(format!("the endpoint of rank {rank} is in the list twice"))),
            None => Ok(ranks),
        }
    })?
}

/// Opens a group, and finds out where its ranks run.
fn meet(
    host: &mut impl Host,
    name: (EndpointId, u64),
    ranks: Ranks,
    timeout: Option<Duration>,
) -> Result<Arc<Handle>> {
    let group = host.visit(|driver, port| driver.open(port, name, ranks, Placement::default()))?;
    placement::survey(host, &group, timeout)?;
    placement::share_cells(host, &group, timeout)?;
    Ok(group)
}

/// Opens a group of some of the ranks of another, this one among them.
fn select(
    host: &mut impl Host,
    parent: &Handle,
    id: u64,
    chosen: &[usize],
    timeout: Option<Duration>,
) -> Result<Arc<Handle>> {
    let rank = chosen.iter().position(|&rank| rank == parent.ranks.rank()).ok_or_else(|| {
        let text = "the other ranks have taken this one for dead, and gone on without it";
        Error::new(ErrorKind::Aborted, text)
    })?;
    let ranks = Ranks::new(rank, chosen.iter().map(|&rank| parent.ranks.peers[rank]).collect());
    let group = host.visit(|driver, port| {
        let Placement { ref hosts, has_cores, .. } = driver.member(parent)?.placement;
        let hosts = chosen.iter().filter_map(|&rank| hosts.get(rank).copied()).collect();
        let placement = Placement { hosts, has_cores, has_cells: false };
        Ok::<_, Error>(driver.open(port, (parent.endpoint, id), ranks, placement))
    })??;
    // Every rank must get the group, if only to shrink it.
    let _its_first_call_fails_too = placement::share_cells(host, &group, timeout);
    Ok(group)
}

fn signature(host: &mut impl Host, group: &Handle) -> Result<u64> {
    host.visit(|driver, _| driver.member(group).map(|member| member.signature()))?
}

pub(crate) fn split(
    host: &mut impl Host,
    group: &Handle,
    (color, key): (u64, i64),
    timeout: Option<Duration>,
) -> Result<Arc<Handle>> {
    let id = derive(signature(host, group)?, Origin::Split, color);
    let mut wishes = vec![[color, key as u64]; group.ranks.size()];
    host.run(group, &mut all_gather(&mut wishes).timeout(timeout))?;
    let mut chosen = Vec::from_iter((0..wishes.len()).filter(|&rank| wishes[rank][0] == color));
    chosen.sort_by_key(|&rank| wishes[rank][1] as i64);
    select(host, group, id, &chosen, timeout)
}

/// The agreement and its number.
pub(crate) fn agree(
    host: &mut impl Host,
    group: &Handle,
    yes: bool,
    timeout: Option<Duration>,
) -> Result<(u64, Agreement)> {
    host.visit(|driver, port| driver.begin_agreement(port, group, yes))??;
    host.wait(timeout, |driver, port| driver.claim_decision(port, group))
}

pub(crate) fn shrink(
    host: &mut impl Host,
    group: &Handle,
    timeout: Option<Duration>,
) -> Result<Arc<Handle>> {
    let (number, Agreement { failed, .. }) = agree(host, group, true, timeout)?;
    let lives = |rank: &usize| failed.binary_search(rank).is_err();
    let survivors = Vec::from_iter((0..group.ranks.size()).filter(lives));
    select(host, group, derive(group.id, Origin::Shrink, number), &survivors, timeout)
}

pub(crate) fn admit(
    host: &mut impl Host,
    group: &Handle,
    newcomers: &[Address],
    timeout: Option<Duration>,
) -> Result<Arc<Handle>> {
    let (endpoint, is_first) = (group.endpoint, group.ranks.rank() == 0);
    let id = derive(signature(host, group)?, Origin::Admit, 0);
    let mut list = Vec::new();
    if is_first {
        let members = host.visit(|_, port| {
            let endpoint = port.worker().endpoint(endpoint)?;
            let address_of = |&peer| Ok(endpoint.peer_info(peer)?.address);
            group.ranks.peers.iter().map(address_of).collect::<Result<Vec<_>>>()
        })??;
        list =
            pack(&Vec::from_iter(members.into_iter().flatten().chain(newcomers.iter().cloned())));
    }
    let mut len = [list.len().min(LONGEST_INVITATION) as u64];
    host.run(group, &mut broadcast(0, &mut len).timeout(timeout))?;
    list.resize(LONGEST_INVITATION.min(len[0] as usize), 0);
    host.run(group, &mut broadcast(0, &mut list).timeout(timeout))?;
    let ranks = insert(host, endpoint, &unpack(&list)?)?;
    let invitation = [&id.to_le_bytes()[..], &list].concat();
    for &peer in ranks.peers.iter().skip(group.ranks.size()).filter(|_| is_first) {
        let options = SendOptions::private(INVITATION).timeout(timeout);
        let _meeting_it_fails_on_every_rank = host.send((endpoint, peer), options, &invitation);
    }
    meet(host, (endpoint, id), ranks, timeout)
}

pub(crate) fn enter(
    host: &mut impl Host,
    endpoint: EndpointId,
    timeout: Option<Duration>,
) -> Result<Arc<Handle>> {
    let wanted = RecvOptions::private(INVITATION).timeout(timeout);
    let invitation = host.recv_vec(endpoint, wanted, size_of::<u64>() + LONGEST_INVITATION)?;
    let (id, list) = invitation
        .split_first_chunk()
        .ok_or_else(|| Error::new(ErrorKind::Protocol, "the invitation to a group is cut short"))?;
    let ranks = insert(host, endpoint, &unpack(list)?)?;
    meet(host, (endpoint, u64::from_le_bytes(*id)), ranks, timeout)
}
