//! Connections that are not yet links, and the records that list them.
//!
//! Whoever works on a connection takes it out of the records, and either keeps it again in its
//! next role or drops it.

use std::hash::Hash;
use std::net::SocketAddr;
use std::time::Instant;

use rustix::io::Errno;
use tagwire_transport::{Descriptor, Interest, SetupError};

use super::Connector;
use super::callback::Probe;
use crate::handshake::{Callee, Handshake, Identity, Profile, Remote, Verdict};
use crate::negotiation::Negotiation;
use crate::socket::{self, Place};
use crate::table::Slot;
use crate::{Host, secret};

/// The low half of an event's key. It counts up, so that a stale event finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Token(pub(super) u32);

impl Token {
    pub(super) const UNIX_LISTENER: Self = Self(0);
    pub(super) const TCP_LISTENER: Self = Self(1);
}

/// A watched socket.
#[derive(Debug)]
pub(super) struct Socket {
    pub(super) token: Token,
    pub(super) descriptor: Descriptor,
}

impl Socket {
    /// Sends what the handshake has to say, and feeds it what has arrived up to a verdict.
    pub(super) fn converse(&self, handshake: &mut Handshake) -> Result<Option<Verdict>, Errno> {
        let mut room = [0; 128];
        loop {
            self.flush(handshake)?;
            let wanted = handshake.wanted().min(room.len());
            let mut bytes = socket::receive(&self.descriptor, &mut room[..wanted])?;
            if bytes.is_empty() {
                return Ok(None);
            }
            if let Some(verdict) = handshake.receive(&mut bytes) {
                self.flush(handshake)?;
                return Ok(Some(verdict));
            }
        }
    }

    pub(super) fn flush(&self, handshake: &mut Handshake) -> Result<(), Errno> {
        socket::send(&self.descriptor, &handshake.take_output(), &[])
    }
}

#[derive(Debug)]
pub(super) struct Connection {
    pub(super) socket: Socket,
    pub(super) role: Role,
}

#[derive(Debug)]
pub(super) enum Role {
    Stranger(Stranger),
    /// A service's call, which waits while its addresses are checked.
    Held(Caller),
    /// Our call to one of those addresses.
    Probing(Probe),
    Connecting(Attempt),
    Calling(Attempt, Box<Handshake>),
    Choosing(Choosing),
    /// A Unix socket on which no transport worked. It stays open while the initiator dials again
    /// over TCP, so that the acceptor needs no timeout to learn that it has given up.
    Parked {
        slot: Slot,
        we_dialled: bool,
    },
}

/// A caller that has proved nothing yet.
#[derive(Debug)]
pub(super) struct Stranger {
    pub(super) handshake: Box<Handshake>,
    /// `None` on the Unix socket.
    pub(super) source: Option<SocketAddr>,
    pub(super) deadline: Instant,
}

/// A caller that is authenticated, and awaits its answer.
#[derive(Debug)]
pub(super) struct Caller {
    pub(super) handshake: Box<Handshake>,
    pub(super) remote: Remote,
    pub(super) is_unix: bool,
    /// The service addresses that are sure to lead to it.
    pub(super) aliases: Vec<SocketAddr>,
}

/// One of the places that a dial tries.
#[derive(Clone, Copy, Debug)]
pub(super) struct Attempt {
    pub(super) slot: Slot,
    pub(super) place: Place,
    pub(super) started: Instant,
    /// For the kernel's connect only.
    pub(super) deadline: Instant,
}

/// An admitted connection that is choosing its transport.
#[derive(Debug)]
pub(super) struct Choosing {
    pub(super) slot: Slot,
    pub(super) we_dialled: bool,
    pub(super) negotiation: Negotiation,
}

impl Role {
    pub(super) fn is_proving(&self) -> bool {
        matches!(self, Self::Choosing(choosing) if choosing.negotiation.is_proving())
    }

    /// Who has been sent our proof, and has yet to answer.
    pub(super) fn proved_to(&self) -> Option<Identity> {
        if let Self::Calling(_, call) = self { call.proved_to() } else { None }
    }

    pub(super) fn attempt(&self) -> Option<Attempt> {
        if let Self::Connecting(it) | Self::Calling(it, _) = self { Some(*it) } else { None }
    }

    pub(super) fn slot(&self) -> Option<Slot> {
        match self {
            Self::Choosing(Choosing { slot, .. }) | Self::Parked { slot, .. } => Some(*slot),
            _ => self.attempt().map(|attempt| attempt.slot),
        }
    }
}

impl<P: Copy + Eq + Hash> Connector<P> {
    pub(super) fn key(&self, token: Token) -> u64 {
        u64::from(self.key_prefix) << 32 | u64::from(token.0)
    }

    pub(super) fn watch(
        &mut self,
        descriptor: Descriptor,
        interest: Interest,
    ) -> Result<Socket, SetupError> {
        let token = loop {
            self.last_token.0 = self.last_token.0.wrapping_add(1);
            let token = self.last_token;
            if token > Token::TCP_LISTENER && !self.connections.contains_key(&token) {
                break token;
            }
        };
        let watched = self.watcher.watch(&descriptor, self.key(token), interest);
        watched.map_err(|error| SetupError::system("watch a socket", error))?;
        Ok(Socket { token, descriptor })
    }

    /// Begins the handshake on a socket that has connected.
    pub(super) fn begin_call(
        &self,
        on: &Socket,
        own: Profile,
        callee: Callee,
    ) -> Result<Box<Handshake>, SetupError> {
        let watched = self.watcher.change(&on.descriptor, self.key(on.token), Interest::Read);
        watched.map_err(|error| SetupError::system("watch a socket", error))?;
        Ok(Box::new(Handshake::initiator(own, callee, secret::random()?)))
    }

    pub(super) fn keep(&mut self, socket: Socket, role: Role) {
        if let Role::Stranger(stranger) = &role {
            self.strangers.insert((stranger.deadline, socket.token));
        } else if let Some(setup) = role.slot().and_then(|slot| self.setups.get_mut(&slot)) {
            setup.connections.push(socket.token);
        }
        if matches!(&role, Role::Choosing(choosing) if choosing.negotiation.is_backlogged()) {
            self.backlog.add(socket.token, self.now);
        }
        self.connections.insert(socket.token, Connection { socket, role });
    }

    pub(super) fn take(&mut self, token: Token) -> Option<Connection> {
        let connection = self.connections.remove(&token)?;
        self.backlog.connections.remove(&token);
        if let Role::Stranger(stranger) = &connection.role {
            self.strangers.remove(&(stranger.deadline, token));
        } else if let Some(slot) = connection.role.slot()
            && let Some(setup) = self.setups.get_mut(&slot)
        {
            setup.connections.retain(|&other| other != token);
        }
        Some(connection)
    }

    /// Stops watching. Closing alone would not, while a process being spawned holds a copy.
    pub(super) fn release(&self, socket: Socket) -> Descriptor {
        if !self.owner.is_inherited() {
            self.watcher.forget(&socket.descriptor);
        }
        socket.descriptor
    }

    pub(super) fn close(&self, socket: Socket) {
        drop(self.release(socket));
    }

    /// The connections of a set-up.
    pub(super) fn roles(&self, slot: Slot) -> impl Iterator<Item = (Token, &Role)> {
        let tokens = self.setups.get(&slot).into_iter().flat_map(|setup| &setup.connections);
        tokens.filter_map(|token| Some((*token, &self.connections.get(token)?.role)))
    }

    pub(super) fn close_all(&mut self, slot: Slot, host: &mut impl Host<P>) {
        for token in Vec::from_iter(self.roles(slot).map(|(token, _)| token)) {
            let Some(Connection { socket, role }) = self.take(token) else { continue };
            if let Role::Choosing(mut choosing) = role {
                choosing.negotiation.abandon(self.table[slot].peer, host);
            }
            self.close(socket);
        }
    }

    pub(super) fn end_setup(&mut self, slot: Slot, host: &mut impl Host<P>) {
        self.close_all(slot, host);
        self.set_alarm(slot, None);
        self.setups.remove(&slot);
    }

    pub(super) fn set_alarm(&mut self, slot: Slot, at: Option<Instant>) {
        let Some(setup) = self.setups.get_mut(&slot) else { return };
        if let Some(former) = std::mem::replace(&mut setup.alarm, at) {
            self.alarms.remove(&(former, slot));
        }
        self.alarms.extend(at.map(|at| (at, slot)));
    }
}
