//! Passing addresses along a tree of ranks, so that neither the launcher nor any rank serves all.
//!
//! The messages go between second endpoints, the *relays*, which close once the job has formed. The
//! job's own endpoint must learn every rank before any calls it.
//!
//! Going up, a message is a list of entries: a rank in four little-endian bytes, and its address.
//! Going down, it is the table: every rank's address, in order. Each address is padded to 64 bytes.

use std::collections::BTreeMap;
use std::time::Instant;

use tagwire::{Address, Endpoint, Error, ErrorKind, Peer, RecvOptions, Result, SendOptions, Tag};

/// Up to this many ranks do without a tree.
pub(super) const LARGEST_FLAT_JOB: usize = 16;
pub(super) const FAN_OUT: usize = 4;
/// "tree" and the version of these messages.
const RELAYED: Tag = Tag(0x7472_6565_0000_0001);
pub(super) const ENTRY_LEN: usize = 4 + Address::MAX_LEN;

/// The parent and the children of one place among `count`. Place 0 is the root.
pub(super) fn neighbours(place: usize, count: usize) -> (Option<usize>, std::ops::Range<usize>) {
    let first = place * FAN_OUT + 1;
    (place.checked_sub(1).map(|it| it / FAN_OUT), first.min(count)..(first + FAN_OUT).min(count))
}

pub(super) fn padded(address: &Address) -> Vec<u8> {
    let mut bytes = address.to_bytes();
    bytes.resize(Address::MAX_LEN, 0);
    bytes
}

pub(super) fn read_table(table: &[u8], size: usize) -> Result<Vec<Address>> {
    if table.len() != size * Address::MAX_LEN {
        return Err(Error::new(ErrorKind::Protocol, "the ranks disagree on the size of the job"));
    }
    let read = |(rank, bytes)| Address::from_bytes(bytes).map_err(|it| super::damaged(rank, it));
    table.chunks(Address::MAX_LEN).enumerate().map(read).collect()
}

/// How a rank talks to its neighbours.
pub(super) trait Links {
    /// Tells where a neighbour's relay is.
    fn introduce(&mut self, rank: usize, relay: &Address) -> Result<()>;
    fn send(&mut self, rank: usize, message: &[u8]) -> Result<()>;
    fn receive(&mut self, rank: usize) -> Result<Vec<u8>>;
}

/// One rank's neighbours.
#[derive(Debug, Default)]
pub(super) struct Node {
    pub(super) parent: Option<usize>,
    pub(super) children: Vec<usize>,
}

impl Node {
    /// Passes up the entries of this rank and of those below it, and returns them.
    pub(super) fn gather(
        &self,
        links: &mut impl Links,
        rank: usize,
        own: &Address,
    ) -> Result<Vec<u8>> {
        let mut entries = [&(rank as u32).to_le_bytes()[..], &padded(own)].concat();
        for &child in &self.children {
            entries.extend(links.receive(child)?);
        }
        self.parent.iter().try_for_each(|&parent| links.send(parent, &entries))?;
        Ok(entries)
    }

    /// Passes the table down, and returns it. A root has to `make` it.
    pub(super) fn spread(
        &self,
        links: &mut impl Links,
        make: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let table = self.parent.map_or_else(make, |parent| links.receive(parent))?;
        self.children.iter().try_for_each(|&child| links.send(child, &table))?;
        Ok(table)
    }
}

pub(super) struct Relay<'a> {
    pub(super) endpoint: &'a mut Endpoint,
    pub(super) peers: BTreeMap<usize, Peer>,
    pub(super) size: usize,
    pub(super) deadline: Instant,
}

impl Links for Relay<'_> {
    fn introduce(&mut self, rank: usize, relay: &Address) -> Result<()> {
        self.peers.insert(rank, self.endpoint.insert(relay)?);
        Ok(())
    }

    fn send(&mut self, rank: usize, message: &[u8]) -> Result<()> {
        let options = SendOptions::tagged(RELAYED).timeout(super::until(self.deadline));
        self.endpoint.send(self.peers[&rank], options, message).map_err(|it| blame(rank, &it))
    }

    fn receive(&mut self, rank: usize) -> Result<Vec<u8>> {
        let wanted = RecvOptions::tagged(RELAYED).source(self.peers[&rank]);
        let wanted = wanted.timeout(super::until(self.deadline));
        let received = self.endpoint.recv_vec(wanted, self.size * ENTRY_LEN);
        received.map(|(_, message)| message).map_err(|it| blame(rank, &it))
    }
}

fn blame(rank: usize, error: &Error) -> Error {
    let cause = super::without_peer(error);
    Error::new(error.kind(), format!("cannot trade the job's addresses with rank {rank}: {cause}"))
}
