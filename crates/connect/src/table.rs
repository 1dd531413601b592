//! The address table: every known peer, found by handle, identity or service socket.

use std::collections::hash_map;
use std::hash::{BuildHasher, Hash};
use std::net::SocketAddr;
use std::ops::{Index, IndexMut};

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::Address;
use crate::address::Form;
use crate::secret::Identity;

/// A peer's position in the table. It is reused after the peer is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Slot(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// Idle, or being set up.
    Unlinked,
    Linked,
    Lost,
    Own,
}

#[derive(Debug)]
pub(crate) struct Entry<P> {
    pub(crate) peer: P,
    /// `None` for a caller that was never inserted.
    pub(crate) address: Option<Address>,
    pub(crate) standing: Standing,
    /// A hash of its identity, if it has one. Bytes, so that it needs no padding.
    print: Option<[u8; 4]>,
}

impl<P> Entry<P> {
    pub(crate) fn is_service(&self) -> bool {
        self.address.as_ref().is_some_and(Address::is_service)
    }

    fn literal_socket(&self) -> Option<SocketAddr> {
        match self.address.as_ref().filter(|address| address.is_service())?.form() {
            Form::Socket(socket) => Some(socket),
            _ => None,
        }
    }
}

/// The indexes of handles and identities hold only slots, which keeps an idle peer small.
#[derive(Debug)]
pub(crate) struct Table<P> {
    entries: Vec<Entry<P>>,
    free: Vec<Slot>,
    hasher: RandomState,
    by_peer: HashTable<Slot>,
    by_identity: HashTable<Slot>,
    /// The identities that do not follow from their peers' addresses.
    identities: HashMap<Slot, Identity>,
    by_socket: HashMap<SocketAddr, Slot>,
    /// Where a service is, if its address does not say: resolved, or announced when it called.
    sockets: HashMap<Slot, Vec<SocketAddr>>,
}

impl<P: Copy + Eq + Hash> Table<P> {
    pub(crate) fn new() -> Self {
        Self {
            entries: Vec::new(),
            free: Vec::new(),
            hasher: RandomState::default(),
            by_peer: HashTable::new(),
            by_identity: HashTable::new(),
            identities: HashMap::default(),
            by_socket: HashMap::default(),
            sockets: HashMap::default(),
        }
    }

    pub(crate) fn add(&mut self, peer: P) -> Slot {
        let entry = Entry { peer, address: None, standing: Standing::Unlinked, print: None };
        let slot = self.free.pop().unwrap_or(Slot(self.entries.len() as u32));
        if let Some(vacant) = self.entries.get_mut(slot.0 as usize) {
            *vacant = entry;
        } else {
            // Doubling would double the cost of a peer.
            if self.entries.len() == self.entries.capacity() {
                self.entries.reserve_exact(self.entries.len() / 16 + 4);
            }
            self.entries.push(entry);
        }
        let hash = |slot: &Slot| self.hasher.hash_one(self.entries[slot.0 as usize].peer);
        self.by_peer.insert_unique(hash(&slot), slot, hash);
        slot
    }

    pub(crate) fn remove(&mut self, slot: Slot) {
        self.release_identity(slot);
        self.release_sockets(slot);
        let hash = self.hasher.hash_one(self[slot].peer);
        if let Ok(found) = self.by_peer.find_entry(hash, |&other| other == slot) {
            found.remove();
        }
        self[slot].address = None;
        self.free.push(slot);
    }

    pub(crate) fn find(&self, peer: P) -> Option<Slot> {
        self.by_peer.find(self.hasher.hash_one(peer), |&slot| self[slot].peer == peer).copied()
    }

    pub(crate) fn find_identity(&self, identity: Identity) -> Option<Slot> {
        let print = Some(self.print_of(identity));
        let has_it =
            |&slot: &Slot| self[slot].print == print && self.identity(slot) == Some(identity);
        self.by_identity.find(self.hasher.hash_one(print), has_it).copied()
    }

    fn print_of(&self, identity: Identity) -> [u8; 4] {
        (self.hasher.hash_one(identity) as u32).to_ne_bytes()
    }

    fn identity(&self, slot: Slot) -> Option<Identity> {
        self.identities.get(&slot).copied().or_else(|| match self[slot].address.as_ref()?.form() {
            Form::Run(run) => Some(run.secret.identity()),
            _ => None,
        })
    }

    /// The peer with this identity, unless it is lost.
    pub(crate) fn find_live(&self, identity: Identity) -> Option<Slot> {
        self.find_identity(identity).filter(|&slot| self[slot].standing != Standing::Lost)
    }

    pub(crate) fn find_service(&self, sockets: &[SocketAddr]) -> Option<Slot> {
        sockets.iter().find_map(|socket| self.by_socket.get(socket)).copied()
    }

    /// Makes `identity` mean `slot`, in place of whatever either was bound to.
    pub(crate) fn bind_identity(&mut self, slot: Slot, identity: Identity) {
        self.bind_run_identity(slot, identity);
        self.identities.insert(slot, identity);
    }

    /// Like [`Table::bind_identity`], for that of the run address which `slot` holds. It is derived
    /// again when needed rather than stored.
    pub(crate) fn bind_run_identity(&mut self, slot: Slot, identity: Identity) {
        if let Some(former) = self.find_identity(identity) {
            self.release_identity(former);
        }
        self.release_identity(slot);
        self[slot].print = Some(self.print_of(identity));
        let hash = |slot: &Slot| self.hasher.hash_one(self.entries[slot.0 as usize].print);
        self.by_identity.insert_unique(hash(&slot), slot, hash);
    }

    fn release_identity(&mut self, slot: Slot) {
        let Some(print) = self[slot].print.take() else { return };
        self.identities.remove(&slot);
        let hash = self.hasher.hash_one(Some(print));
        if let Ok(found) = self.by_identity.find_entry(hash, |&other| other == slot) {
            found.remove();
        }
    }

    /// Makes those of `sockets` that mean no other peer mean `slot`.
    pub(crate) fn bind_sockets(&mut self, slot: Slot, sockets: &[SocketAddr]) {
        let literal = self[slot].literal_socket();
        for &socket in sockets {
            if let hash_map::Entry::Vacant(vacant) = self.by_socket.entry(socket) {
                vacant.insert(slot);
                if literal != Some(socket) {
                    self.sockets.entry(slot).or_default().push(socket);
                }
            }
        }
    }

    pub(crate) fn release_sockets(&mut self, slot: Slot) {
        let literal = self[slot].literal_socket();
        for socket in self.sockets.remove(&slot).into_iter().flatten().chain(literal) {
            if self.by_socket.get(&socket) == Some(&slot) {
                self.by_socket.remove(&socket);
            }
        }
    }

    /// Where to dial a service.
    pub(crate) fn sockets(&self, slot: Slot) -> Vec<SocketAddr> {
        let literal = self[slot].literal_socket().map(|socket| vec![socket]);
        literal.or_else(|| self.sockets.get(&slot).cloned()).unwrap_or_default()
    }
}

impl<P> Index<Slot> for Table<P> {
    type Output = Entry<P>;

    fn index(&self, slot: Slot) -> &Entry<P> {
        &self.entries[slot.0 as usize]
    }
}

impl<P> IndexMut<Slot> for Table<P> {
    fn index_mut(&mut self, slot: Slot) -> &mut Entry<P> {
        &mut self.entries[slot.0 as usize]
    }
}

const _: () = assert!(size_of::<Entry<u64>>() <= 80);
