//! Memory that the peer may read.
//!
//! An rkey is longer than an [`Offer`], so it travels in a private frame. Nothing else stops a read
//! by cross-memory attach, so each offer also has a guard: a word that holds its name until it is
//! revoked. A read that an adapter refuses breaks the link, so the registration lasts until the peer
//! has released the offer.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::{self, Ordering};

use foldhash::HashMap;
use slab::Slab;
use tagwire_transport::{Offer, Span};

use super::outbox::Outbox;
use crate::ucp::{Registration, SharedWords, Worker};
use crate::wire::{GUARDS, Place, private};

/// So that a peer which does not receive leaves guards for the others.
const MOST_FOR_A_LINK: usize = 256;

/// A worker's guards.
#[derive(Debug)]
pub(crate) struct Guards {
    worker: Rc<Worker>,
    table: SharedWords,
    in_use: RefCell<Slab<()>>,
    serial: Cell<u64>,
}

impl Guards {
    /// `None` if they cannot be registered.
    pub(crate) fn new(worker: &Rc<Worker>) -> Option<Rc<Self>> {
        let table = SharedWords::new(worker, GUARDS as usize)?;
        let (in_use, serial) = Default::default();
        Some(Rc::new(Self { worker: Rc::clone(worker), table, in_use, serial }))
    }

    pub(super) fn place(&self) -> &Place {
        &self.table.place
    }
}

#[derive(Debug)]
struct Offered {
    guards: Rc<Guards>,
    slot: usize,
    source: Span,
    registration: Option<Registration>,
    is_revoked: bool,
}

impl Offered {
    fn revoke(&mut self) {
        self.guards.table.words[self.slot].store(0, Ordering::Relaxed);
        // The caller's next writes to the source must not pass that store.
        atomic::fence(Ordering::SeqCst);
        self.is_revoked = true;
    }
}

impl Drop for Offered {
    fn drop(&mut self) {
        self.revoke();
        self.guards.in_use.borrow_mut().remove(self.slot);
    }
}

#[derive(Debug, Default)]
pub(super) struct Offers {
    standing: HashMap<u64, Offered>,
    /// Not yet registered, since a caller revokes an offer for whose frame there is no room.
    unpublished: Vec<u64>,
    /// A registration has failed, as the next would.
    pub(super) cannot_register: bool,
}

impl Offers {
    pub(super) fn make(&mut self, guards: &Rc<Guards>, source: Span) -> Option<Offer> {
        let mut in_use = guards.in_use.borrow_mut();
        let is_full = self.standing.len() >= MOST_FOR_A_LINK || in_use.len() as u64 >= GUARDS;
        if is_full || self.cannot_register {
            return None;
        }
        let slot = in_use.insert(());
        guards.serial.set(guards.serial.get() + 1);
        let name = guards.serial.get() * GUARDS + slot as u64;
        guards.table.words[slot].store(name, Ordering::Release);
        let guards = Rc::clone(guards);
        let offered = Offered { guards, slot, source, registration: None, is_revoked: false };
        self.standing.insert(name, offered);
        self.unpublished.push(name);
        Some(Offer([name, source.len() as u64, 0]))
    }

    pub(super) fn revoke(&mut self, Offer([name, ..]): Offer, outbox: &mut Outbox) {
        self.unpublished.retain(|other| *other != name);
        match self.standing.get_mut(&name).filter(|it| it.registration.is_some()) {
            Some(offered) => {
                offered.revoke();
                outbox.append_private(private::WITHDRAW, name, &[]);
            }
            None => drop(self.standing.remove(&name)),
        }
    }

    pub(super) fn release(&mut self, name: u64) {
        match self.standing.get_mut(&name).filter(|it| !it.is_revoked) {
            Some(offered) => offered.registration = None,
            None => drop(self.standing.remove(&name)),
        }
    }

    /// Revokes every offer, and gives the registrations that the peer may still be reading.
    pub(super) fn revoke_all(&mut self) -> Vec<Registration> {
        self.standing.drain().filter_map(|(_, mut offered)| offered.registration.take()).collect()
    }

    #[inline]
    pub(super) fn has_unpublished(&self) -> bool {
        !self.unpublished.is_empty()
    }

    /// Registers the new offers, and tells the peer where they are.
    pub(super) fn publish(&mut self, outbox: &mut Outbox) {
        for name in self.unpublished.drain(..) {
            let Some(offered) = self.standing.get_mut(&name) else { continue };
            let place;
            (offered.registration, place) =
                Registration::new(&offered.guards.worker, offered.source).unzip();
            self.cannot_register |= place.is_none();
            outbox.append_private(private::PLACE, name, Place::encode(place.as_ref()));
        }
    }
}
