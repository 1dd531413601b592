//! Taking calls: keeping strangers within bounds, and finding the peer that a caller is.

use std::hash::Hash;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use tagwire_transport::{Descriptor, Interest, SetupError};

use super::connection::{Caller, Role, Socket, Stranger, Token};
use super::{Connector, route};
use crate::handshake::{Admission, Failure, Handshake, Identity, Remote, Stage, Verdict};
use crate::table::{Slot, Standing};
use crate::{Host, Listeners, secret, socket};

/// The most calls taken for one event, so that a flood leaves time for everything else.
const BATCH: usize = 32;
const PAUSE: Duration = Duration::from_millis(50);
/// At the descriptor limit, a stranger has this long before it makes way for the next caller.
const GRACE: Duration = Duration::from_secs(1);

pub(super) fn spare_descriptor() -> Option<Descriptor> {
    eventfd(0, EventfdFlags::CLOEXEC).ok().map(Descriptor::new)
}

impl<P: Copy + Eq + Hash> Connector<P> {
    fn listener(&self, token: Token) -> Option<&Descriptor> {
        let Listeners { unix, tcp, .. } = &self.listeners;
        if token == Token::UNIX_LISTENER { unix.as_ref() } else { tcp.as_ref() }
    }

    pub(super) fn watch_listeners(&self) -> io::Result<()> {
        for token in [Token::UNIX_LISTENER, Token::TCP_LISTENER] {
            if let Some(listener) = self.listener(token) {
                self.watcher.watch(listener, self.key(token), Interest::Read)?;
            }
        }
        Ok(())
    }

    /// A call that cannot be taken keeps the listener readable, so stop looking for a while.
    fn pause(&mut self) {
        for listener in [&self.listeners.unix, &self.listeners.tcp].into_iter().flatten() {
            self.watcher.forget(listener);
        }
        self.paused_until = Some(self.now + PAUSE);
    }

    pub(super) fn expire_callers(&mut self, host: &mut impl Host<P>) {
        if self.paused_until.take_if(|until| *until <= self.now).is_some()
            && self.watch_listeners().is_err()
        {
            self.pause();
        }
        while self.strangers.first().is_some_and(|&(deadline, _)| deadline <= self.now) {
            self.evict_oldest(host);
        }
    }

    pub(super) fn accept(&mut self, token: Token, host: &mut impl Host<P>) {
        if self.spare.is_none() {
            self.spare = spare_descriptor();
        }
        // Less than the limit, so that a caller is not pushed out by its own batch.
        for taken in 0..BATCH.min(self.config.max_unauthenticated.div_ceil(2)) {
            let Some(listener) = self.listener(token) else { return };
            match socket::accept(listener) {
                Ok((descriptor, source)) => self.take_call(descriptor, source, host),
                Err(Errno::AGAIN) => return,
                Err(Errno::CONNABORTED | Errno::INTR) => {}
                // The kernel says this even if nobody waits, so let the next event tell.
                Err(Errno::MFILE | Errno::NFILE) if taken > 0 => return,
                Err(error) => return self.cope(token, error, host),
            }
        }
    }

    fn cope(&mut self, token: Token, error: Errno, host: &mut impl Host<P>) {
        let is_at_limit = matches!(error, Errno::MFILE | Errno::NFILE);
        if is_at_limit && let Some(&(deadline, _)) = self.strangers.first() {
            let has_had_grace = deadline + GRACE <= self.now + self.config.unauthenticated_timeout;
            return if has_had_grace { self.evict_oldest(host) } else { self.pause() };
        }
        tracing::warn!("{}", SetupError::system("take a call", error));
        if !is_at_limit || self.spare.take().is_none() {
            return self.pause();
        }
        match self.listener(token).map(socket::accept) {
            Some(Ok((caller, _))) => self.refuse_at_limit(&caller),
            _ => self.pause(),
        }
        self.spare = spare_descriptor();
    }

    pub(super) fn refuse_at_limit(&self, caller: &Descriptor) {
        let refusal = Failure::DescriptorLimit.refusal(&self.profile);
        let _hanging_up_anyway = socket::send(caller, &refusal, &[]);
    }

    fn take_call(
        &mut self,
        descriptor: Descriptor,
        source: Option<SocketAddr>,
        host: &mut impl Host<P>,
    ) {
        if source.is_some() {
            socket::tune(&descriptor, self.config.connect_timeout);
        }
        while self.strangers.len() >= self.config.max_unauthenticated {
            self.evict_oldest(host);
        }
        match secret::random()
            .and_then(|nonce| Ok((nonce, self.watch(descriptor, Interest::Read)?)))
        {
            Ok((nonce, socket)) => {
                let handshake = Box::new(Handshake::acceptor(self.profile.clone(), nonce));
                let deadline = self.now + self.config.unauthenticated_timeout;
                self.hear_caller(socket, Stranger { handshake, source, deadline }, host);
            }
            Err(error) => tracing::warn!(?source, %error, "dropped a caller"),
        }
    }

    /// Hears the oldest stranger out first, as the delay may have been ours.
    fn evict_oldest(&mut self, host: &mut impl Host<P>) {
        let Some(&oldest @ (_, token)) = self.strangers.first() else { return };
        self.serve(token, host);
        if self.strangers.contains(&oldest) {
            tracing::debug!("dropped a caller that had not authenticated in time");
            self.close_each([token]);
        }
    }

    pub(super) fn hear_caller(
        &mut self,
        socket: Socket,
        mut stranger: Stranger,
        host: &mut impl Host<P>,
    ) {
        let (source, had_challenged) = (stranger.source, stranger.handshake.has_challenged());
        match socket.converse(&mut stranger.handshake) {
            Ok(None) => {
                if stranger.handshake.has_challenged() != had_challenged {
                    stranger.deadline = self.now + self.config.unauthenticated_timeout;
                }
                return self.keep(socket, Role::Stranger(stranger));
            }
            Ok(Some(Verdict::Authenticated(remote))) => {
                return self.identify(socket, stranger, remote, host);
            }
            // Routine, where hosts share an address.
            Ok(Some(Verdict::Failed(failure @ Failure::WrongIdentity))) => {
                tracing::debug!(?source, %failure, "refused a caller");
            }
            Ok(Some(Verdict::Failed(failure))) => {
                tracing::warn!(?source, %failure, "refused a caller");
            }
            Ok(Some(_)) => unreachable!("only an initiator is told this"),
            Err(error) => tracing::debug!(?source, %error, "a caller left"),
        }
        self.close(socket);
    }

    /// Answers a caller, once it is known which service addresses lead to it.
    fn identify(
        &mut self,
        socket: Socket,
        Stranger { handshake, source, .. }: Stranger,
        remote: Remote,
        host: &mut impl Host<P>,
    ) {
        let mut caller =
            Caller { handshake, remote, is_unix: source.is_none(), aliases: Vec::new() };
        let mut doubtful = Vec::new();
        if let Some(bound) = remote.service.filter(|_| !remote.separate) {
            let is_direct = remote.ends.map(|ends| socket::ends(&socket.descriptor) == Some(ends));
            for alias in route::aliases(bound, source, &self.listeners) {
                // A Unix socket joins only processes that share their ports.
                let is_its_host =
                    source.is_none_or(|source| route::share_host(source, alias, &self.listeners));
                if caller.is_unix || is_its_host && is_direct == Some(true) {
                    caller.aliases.push(alias);
                    continue;
                }
                let is_worth_a_call = match self.table.find_service(&[alias]) {
                    Some(slot) => {
                        self.stage(slot) != Stage::Admitted
                            && self.table.find_live(remote.identity) != Some(slot)
                    }
                    // It may be inserted later. But an address behind a translation is unlikely to
                    // be, and an open service does not call third hosts at anybody's word.
                    None => is_its_host || is_direct != Some(false) && !self.is_open(),
                };
                doubtful.extend(is_worth_a_call.then_some(alias));
            }
        }
        if doubtful.is_empty() {
            self.answer(socket, caller, &[], host);
        } else {
            self.call_back(socket, caller, doubtful, host);
        }
    }

    /// Whether callers need no credential.
    fn is_open(&self) -> bool {
        self.listeners.service.is_some() && self.config.key.is_none()
    }

    /// `confirmed` are further service addresses that lead to the caller.
    pub(super) fn answer(
        &mut self,
        socket: Socket,
        Caller { mut handshake, remote, mut aliases, .. }: Caller,
        confirmed: &[SocketAddr],
        host: &mut impl Host<P>,
    ) {
        aliases.extend(confirmed);
        let known = self.recognise(remote, &aliases);
        let stage = known.map_or(Stage::Unproved, |slot| self.stage(slot));
        let admission = Admission::decide(self.profile.identity, remote.identity, stage);
        handshake.answer(admission);
        if socket.flush(&mut handshake).is_err() || admission != Admission::Admitted {
            tracing::debug!(caller = %remote.identity, ?admission, "turned a caller away");
            return self.close(socket);
        }
        let slot = known.unwrap_or_else(|| self.table.add(host.new_peer()));
        if !remote.separate {
            self.table.bind_identity(slot, remote.identity);
            self.table.bind_sockets(slot, &aliases);
        }
        let choosing = self.admit(slot, remote, false, &socket, host);
        self.choose(socket, choosing, host);
        self.pursue(slot, host);
    }

    /// The peer that a caller is: by its identity, or else as a service that was inserted and is
    /// not taken by another run.
    fn recognise(&self, remote: Remote, aliases: &[SocketAddr]) -> Option<Slot> {
        if remote.separate {
            return self.parked_separately(remote.identity);
        }
        self.table.find_live(remote.identity).or_else(|| {
            let mut services =
                aliases.iter().filter_map(|&alias| self.table.find_service(&[alias]));
            services.find(|&slot| {
                let mut proved_to = self.roles(slot).filter_map(|(_, role)| role.proved_to());
                let is_free = self.table[slot].is_service() && self.stage(slot) != Stage::Admitted;
                is_free && proved_to.all(|callee| callee == remote.identity)
            })
        })
    }

    /// A separate link is not found by identity, yet its second call, over TCP, must find it.
    fn parked_separately(&self, caller: Identity) -> Option<Slot> {
        let waiting = self.setups.iter().filter(|(_, setup)| setup.separate_caller == Some(caller));
        waiting.map(|(&slot, _)| slot).find(|&slot| self.stage(slot) != Stage::Admitted)
    }

    fn stage(&self, slot: Slot) -> Stage {
        if self.table[slot].standing != Standing::Unlinked {
            return Stage::Admitted;
        }
        let stages = self.roles(slot).map(|(_, role)| match role {
            Role::Choosing(_) => Stage::Admitted,
            _ if role.proved_to().is_some() => Stage::Proved,
            _ => Stage::Unproved,
        });
        stages.max().unwrap_or(Stage::Unproved)
    }
}
