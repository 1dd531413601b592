//! Finding out which service addresses lead to a caller, by calling them.
//!
//! Behind a published port, a tunnel or NAT, the IP address that a call comes from and the port that
//! it announces may well reach somebody else. So the call waits unanswered while a probe says hello
//! there, and hangs up once it has heard who listens.
//!
//! A silent listener may be another process, or the caller while it computes. To tell which, we hang
//! up on the caller. It has polled by the time that it calls again, and so has answered any probe
//! that reached it.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use tagwire_transport::Interest;

use super::connection::{Caller, Connection, Role, Socket, Token};
use super::{Connector, route};
use crate::Host;
use crate::handshake::{Callee, Failure, Handshake, Identity, Verdict};
use crate::socket::{self, Place};

/// How long a call waits for the probes. Two of these leave time to resend a lost SYN.
const HOLD: Duration = Duration::from_millis(600);

/// The check of one caller's addresses.
#[derive(Debug)]
pub(super) struct Callback {
    probes: Vec<Token>,
    /// The caller's calls, oldest first.
    calls: Vec<Token>,
    /// The addresses that are known to lead to the caller.
    confirmed: Vec<SocketAddr>,
    has_hung_up: bool,
    deadline: Instant,
}

#[derive(Debug)]
pub(super) struct Probe {
    caller: Identity,
    /// The addresses that would be dialled as this connection was.
    aliases: Vec<SocketAddr>,
    /// `None` while the kernel connects.
    hello: Option<Box<Handshake>>,
}

impl<P: Copy + Eq + Hash> Connector<P> {
    /// Answers `caller` once it is known which of the `doubtful` addresses lead to it.
    pub(super) fn call_back(
        &mut self,
        socket: Socket,
        caller: Caller,
        doubtful: Vec<SocketAddr>,
        host: &mut impl Host<P>,
    ) {
        let identity = caller.remote.identity;
        let mut callback = match self.take_callback(identity) {
            Some(callback) => callback,
            None => {
                let Some(probes) = self.open_probes(identity, doubtful) else {
                    tracing::warn!(
                        "cannot call a service back at the descriptor limit; raise `ulimit -n`"
                    );
                    self.refuse_at_limit(&socket.descriptor);
                    return self.close(socket);
                };
                let (calls, confirmed) = (Vec::new(), Vec::new());
                Callback { probes, calls, confirmed, has_hung_up: false, deadline: self.now }
            }
        };
        if callback.calls.is_empty() {
            callback.deadline = self.now + HOLD;
        }
        callback.calls.push(socket.token);
        self.keep(socket, Role::Held(caller));
        self.keep_callback(identity, callback);
        self.answer_if_known(identity, host);
    }

    /// `None` at the descriptor limit. Any other failure means that no peer is reached there.
    fn open_probes(&mut self, caller: Identity, doubtful: Vec<SocketAddr>) -> Option<Vec<Token>> {
        let mut places = BTreeMap::<_, Vec<_>>::new();
        for alias in doubtful {
            places.entry(route::to_service(alias, &self.listeners)[0]).or_default().push(alias);
        }
        let mut connecting = Vec::new();
        for (place, aliases) in places {
            match Place::Tcp(place).connect() {
                Ok(descriptor) => connecting.push((descriptor, aliases)),
                Err(Errno::MFILE | Errno::NFILE) => return None,
                Err(error) => tracing::debug!(%place, %error, "cannot call a service back"),
            }
        }
        let probes = connecting.into_iter().filter_map(|(descriptor, aliases)| {
            let socket = self.watch(descriptor, Interest::ReadWrite).ok()?;
            let token = socket.token;
            self.keep(socket, Role::Probing(Probe { caller, aliases, hello: None }));
            Some(token)
        });
        Some(probes.collect())
    }

    pub(super) fn hear_probe(&mut self, socket: Socket, mut probe: Probe, host: &mut impl Host<P>) {
        let Some(is_caller) = self.advance_probe(&socket, &mut probe) else {
            return self.keep(socket, Role::Probing(probe));
        };
        if let Some(callback) = self.callbacks.get_mut(&probe.caller) {
            callback.probes.retain(|&token| token != socket.token);
            callback.confirmed.extend(probe.aliases.into_iter().filter(|_| is_caller));
        }
        self.close(socket);
        self.answer_if_known(probe.caller, host);
    }

    /// Whether the listener is the caller, once that is known.
    fn advance_probe(&self, socket: &Socket, probe: &mut Probe) -> Option<bool> {
        let hello = match &mut probe.hello {
            Some(hello) => hello,
            None if socket::is_connected(&socket.descriptor) == Ok(false) => return None,
            None => {
                let (own, callee) = (self.profile.clone(), Callee::Service(Some(probe.caller)));
                let Ok(hello) = self.begin_call(socket, own, callee) else { return Some(false) };
                probe.hello.insert(hello)
            }
        };
        match socket.converse(hello) {
            Ok(None) => None,
            // A listener looks at keys only after it has found that it is the one wanted.
            Ok(Some(
                Verdict::Challenged(_)
                | Verdict::Failed(Failure::KeyMissing | Failure::KeyUnexpected),
            )) => Some(true),
            Ok(Some(_)) | Err(_) => Some(false),
        }
    }

    /// A caller that awaits its answer sends nothing, so an event means that it has hung up.
    pub(super) fn drop_held_call(&mut self, socket: Socket, caller: Identity) {
        if let Some(mut callback) = self.take_callback(caller) {
            callback.calls.retain(|&token| token != socket.token);
            if callback.calls.is_empty() {
                self.close_each(callback.probes);
            } else {
                self.keep_callback(caller, callback);
            }
        }
        self.close(socket);
    }

    pub(super) fn expire_callbacks(&mut self, host: &mut impl Host<P>) {
        while let Some(&due @ (deadline, caller)) = self.callback_deadlines.first()
            && deadline <= self.now
        {
            // The delay may have been ours.
            for probe in self.callbacks[&caller].probes.clone() {
                self.serve(probe, host);
            }
            if !self.callback_deadlines.contains(&due) {
                continue;
            }
            let Some(mut callback) = self.take_callback(caller) else { continue };
            if callback.has_hung_up || callback.calls.is_empty() {
                self.end_callback(callback, host);
                continue;
            }
            self.close_each(std::mem::take(&mut callback.calls));
            callback.has_hung_up = true;
            callback.deadline = self.now + self.config.unauthenticated_timeout.max(HOLD);
            self.keep_callback(caller, callback);
        }
    }

    /// Without a call, what the probes found is kept for the next.
    fn answer_if_known(&mut self, caller: Identity, host: &mut impl Host<P>) {
        let is_ready = |it: &Callback| it.probes.is_empty() && !it.calls.is_empty();
        if self.callbacks.get(&caller).is_some_and(is_ready)
            && let Some(callback) = self.take_callback(caller)
        {
            self.end_callback(callback, host);
        }
    }

    fn end_callback(&mut self, callback: Callback, host: &mut impl Host<P>) {
        self.close_each(callback.probes);
        for token in callback.calls {
            if let Some(Connection { socket, role: Role::Held(caller) }) = self.take(token) {
                self.answer(socket, caller, &callback.confirmed, host);
            }
        }
    }

    pub(super) fn close_each(&mut self, tokens: impl IntoIterator<Item = Token>) {
        for token in tokens {
            if let Some(connection) = self.take(token) {
                self.close(connection.socket);
            }
        }
    }

    fn keep_callback(&mut self, caller: Identity, callback: Callback) {
        self.callback_deadlines.insert((callback.deadline, caller));
        self.callbacks.insert(caller, callback);
    }

    fn take_callback(&mut self, caller: Identity) -> Option<Callback> {
        let callback = self.callbacks.remove(&caller)?;
        self.callback_deadlines.remove(&(callback.deadline, caller));
        Some(callback)
    }
}
