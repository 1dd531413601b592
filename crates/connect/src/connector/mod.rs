//! The connector: the address table and every connection that is not yet a link.

mod accept;
mod backlog;
mod callback;
mod connection;
mod dial;
mod fallbacks;
mod link;
mod route;

use std::collections::BTreeSet;
use std::hash::Hash;
use std::time::Instant;

use foldhash::HashMap;
use tagwire_transport::{Descriptor, Event, ForkGuard, SetupError, Watcher};

use self::backlog::Backlog;
use self::callback::Callback;
use self::connection::{Connection, Role, Token};
use self::dial::Setup;
use crate::address::Form;
use crate::handshake::{Identity, Profile};
use crate::internal::Resolved;
use crate::table::{Slot, Standing, Table};
use crate::{Address, AddressError, Config, Error, Host, Listeners};

/// Turns addresses and callers into links, for peers that its owner names by `P`.
///
/// Pass it the events of its watcher through [`Connector::ready`], and call
/// [`Connector::expire`] at [`Connector::next_deadline`]. Only [`Connector::insert`] can block,
/// to resolve a name. Calls that name an unknown peer do nothing.
#[derive(Debug)]
pub struct Connector<P> {
    listeners: Listeners,
    config: Config,
    profile: Profile,
    watcher: Watcher,
    key_prefix: u32,
    owner: ForkGuard,
    /// The time that the current call was given.
    now: Instant,
    table: Table<P>,
    connections: HashMap<Token, Connection>,
    last_token: Token,
    /// The peers that are between idle and linked.
    setups: HashMap<Slot, Setup>,
    /// When set-ups need attention.
    alarms: BTreeSet<(Instant, Slot)>,
    /// When unauthenticated callers are dropped.
    strangers: BTreeSet<(Instant, Token)>,
    /// The calling services whose addresses are being checked.
    callbacks: HashMap<Identity, Callback>,
    callback_deadlines: BTreeSet<(Instant, Identity)>,
    backlog: Backlog,
    /// Given up at the descriptor limit, to tell a caller why it is refused.
    spare: Option<Descriptor>,
    /// The listeners are not watched until then.
    paused_until: Option<Instant>,
    fallbacks: Vec<(P, String)>,
}

impl<P: Copy + Eq + Hash> Connector<P> {
    /// Starts to take calls. The key of every event has the low 24 bits of `key_prefix` in its
    /// bits 32 to 55, so that connectors can share a watcher.
    pub fn new(
        listeners: Listeners,
        config: Config,
        watcher: Watcher,
        key_prefix: u32,
    ) -> Result<Self, Error> {
        let mut profile = Profile::new(listeners.secret, config.transports);
        (profile.key, profile.service) = (config.key.clone(), listeners.service);
        let connector = Self {
            listeners,
            config,
            profile,
            watcher,
            key_prefix: key_prefix & 0xff_ffff,
            owner: ForkGuard::new(),
            now: Instant::now(),
            table: Table::new(),
            connections: HashMap::default(),
            last_token: Token::TCP_LISTENER,
            setups: HashMap::default(),
            alarms: BTreeSet::new(),
            strangers: BTreeSet::new(),
            callbacks: HashMap::default(),
            callback_deadlines: BTreeSet::new(),
            backlog: Backlog::default(),
            spare: accept::spare_descriptor(),
            paused_until: None,
            fallbacks: Vec::new(),
        };
        connector.watch_listeners().map_err(|error| SetupError::system("watch a socket", error))?;
        Ok(connector)
    }

    /// See [`Listeners::address`].
    pub fn address(&self) -> Address {
        self.listeners.address()
    }

    /// See [`Listeners::service_address`].
    pub fn service_address(&self) -> Option<Address> {
        self.listeners.service_address()
    }

    /// The peer at `address`, for which `make` gives a handle if it is new. Nothing is dialled.
    ///
    /// A known run is the same peer, even if it called first or is lost. So is a service that called
    /// first, if `address` was found to lead to it. A service address whose peer is lost gives a
    /// new one, as the service may have been restarted.
    pub fn insert(&mut self, address: &Address, make: impl FnOnce() -> P) -> Result<P, Error> {
        self.insert_resolved(Resolved::new(address)?, make)
    }

    /// The part of [`Connector::insert`] that cannot block.
    #[doc(hidden)]
    pub fn insert_resolved(
        &mut self,
        Resolved { address, sockets }: Resolved<'_>,
        make: impl FnOnce() -> P,
    ) -> Result<P, Error> {
        if sockets.iter().any(|socket| socket.port() == 0) {
            return Err(AddressError::PortZero.into());
        }
        let own = self.profile.identity;
        let identity = match address.form() {
            Form::Run(run) => Some(run.secret.identity()),
            _ => sockets.iter().any(|&socket| self.listeners.serves(socket)).then_some(own),
        };
        let known = match identity {
            Some(identity) => self.table.find_identity(identity),
            None => self.table.find_service(&sockets),
        };
        let slot = known.unwrap_or_else(|| self.table.add(make()));
        self.table[slot].address.get_or_insert_with(|| address.clone());
        match identity {
            Some(_) if known.is_some() => {}
            Some(identity) if address.is_service() => self.table.bind_identity(slot, identity),
            Some(identity) => self.table.bind_run_identity(slot, identity),
            None => self.table.bind_sockets(slot, &sockets),
        }
        if identity == Some(own) {
            self.table[slot].standing = Standing::Own;
        }
        Ok(self.table[slot].peer)
    }

    /// Whether `peer` is this endpoint itself, which is never dialled.
    pub fn is_own(&self, peer: P) -> bool {
        self.table.find(peer).is_some_and(|slot| self.table[slot].standing == Standing::Own)
    }

    /// Whether [`Connector::insert`] has returned `peer`.
    pub fn is_inserted(&self, peer: P) -> bool {
        self.table.find(peer).is_some_and(|slot| self.table[slot].address.is_some())
    }

    /// The address by which `peer` was first inserted.
    pub fn address_of(&self, peer: P) -> Option<Address> {
        self.table[self.table.find(peer)?].address.clone()
    }

    /// Forgets `peer` and drops its set-up, if any. Only this frees a peer's entry, that of a
    /// lost caller too.
    pub fn remove(&mut self, peer: P, host: &mut impl Host<P>) {
        if let Some(slot) = self.table.find(peer) {
            self.end_setup(slot, host);
            self.table.remove(slot);
        }
    }

    /// Asks for a link to `peer`. [`Host::start`] or [`Host::unreachable`] follows, perhaps within
    /// this call, unless the peer is linked, lost or this endpoint itself.
    pub fn dial(&mut self, peer: P, now: Instant, host: &mut impl Host<P>) {
        self.now = now;
        let Some(slot) = self.table.find(peer) else { return };
        if self.table[slot].standing != Standing::Unlinked {
            return;
        }
        if let Some(setup) = self.setups.get_mut(&slot) {
            setup.is_wanted = true;
            return;
        }
        self.setups.insert(slot, Setup::new(true, now));
        self.plan(slot);
        self.pursue(slot, host);
    }

    /// The link to `peer` has ended, or is given up at any stage. That is final for this handle:
    /// if the same endpoint calls later, it is a new peer.
    pub fn lost(&mut self, peer: P, host: &mut impl Host<P>) {
        let Some(slot) = self.table.find(peer) else { return };
        if self.table[slot].standing != Standing::Own {
            self.end_setup(slot, host);
            self.table.release_sockets(slot);
            self.table[slot].standing = Standing::Lost;
        }
    }

    /// Handles an event of this connector's watcher.
    pub fn ready(&mut self, event: Event, now: Instant, host: &mut impl Host<P>) {
        self.now = now;
        if event.key >> 32 != u64::from(self.key_prefix) {
            return;
        }
        match Token(event.key as u32) {
            listener @ (Token::UNIX_LISTENER | Token::TCP_LISTENER) => {
                self.accept(listener, host);
            }
            token => self.serve(token, host),
        }
    }

    /// Does what is due at `now`.
    pub fn expire(&mut self, now: Instant, host: &mut impl Host<P>) {
        self.now = now;
        self.expire_callers(host);
        self.expire_callbacks(host);
        self.retry_greetings(host);
        let due = self.alarms.iter().take_while(|(at, _)| *at <= now);
        for slot in due.map(|&(_, slot)| slot).collect::<Vec<_>>() {
            self.time_out(slot);
            let proving = self.roles(slot).find(|(_, role)| role.is_proving());
            if let Some((token, _)) = proving {
                self.serve(token, host);
            }
            self.pursue(slot, host);
        }
    }

    /// When [`Connector::expire`] next has something to do.
    pub fn next_deadline(&self) -> Option<Instant> {
        let alarm = self.alarms.first().map(|&(at, _)| at);
        let eviction = self.strangers.first().map(|&(at, _)| at);
        let callback = self.callback_deadlines.first().map(|&(at, _)| at);
        let timers = [alarm, eviction, callback, self.backlog.retry_at, self.paused_until];
        timers.into_iter().flatten().min()
    }

    /// Whether any connection is on its way to becoming a link.
    pub fn is_handshaking(&self) -> bool {
        !self.setups.is_empty() || !self.strangers.is_empty() || !self.callbacks.is_empty()
    }

    /// Moves a connection on as far as it can go.
    fn serve(&mut self, token: Token, host: &mut impl Host<P>) {
        let Some(Connection { socket, role }) = self.take(token) else { return };
        let slot = role.slot();
        match role {
            Role::Stranger(stranger) => self.hear_caller(socket, stranger, host),
            Role::Held(caller) => self.drop_held_call(socket, caller.remote.identity),
            Role::Probing(probe) => self.hear_probe(socket, probe, host),
            Role::Connecting(attempt) => self.finish_connect(socket, attempt),
            Role::Calling(attempt, call) => self.hear_callee(socket, attempt, call, host),
            Role::Choosing(choosing) => self.choose(socket, choosing, host),
            Role::Parked { slot, we_dialled } => self.unpark(socket, slot, we_dialled),
        }
        if let Some(slot) = slot {
            self.pursue(slot, host);
        }
    }
}
