//! Dialling: trying a peer's places until one admits us.

use std::collections::VecDeque;
use std::fmt::Display;
use std::hash::Hash;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use tagwire_transport::{Descriptor, Interest, SetupError};
use tagwire_types::Reason;

use super::connection::{Attempt, Role, Socket, Token};
use super::{Connector, route};
use crate::address::Form;
use crate::handshake::{Admission, Callee, Handshake, Identity, Remote, Verdict};
use crate::negotiation::{self, Reasons};
use crate::socket::{self, Place};
use crate::table::Slot;
use crate::{Address, Host, TransportSet};

/// The head start of each place over the next.
const STAGGER: Duration = Duration::from_millis(250);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How often a transport is asked whether it has proved its link.
const PROOF_PAUSE: Duration = Duration::from_millis(2);
/// A listener that hangs up after this long took us for silent; it is not turning us away.
const PATIENT: Duration = Duration::from_secs(1);
/// Setbacks end a dial once there are this many, and they have lasted for the connect timeout.
const FEWEST_SETBACKS: u32 = 4;
const NOT_THERE: &str = "not there";

/// A peer between idle and linked.
#[derive(Debug)]
pub(super) struct Setup {
    /// This end has asked for the link.
    pub(super) is_wanted: bool,
    pub(super) connections: Vec<Token>,
    pub(super) alarm: Option<Instant>,
    pub(super) untried: VecDeque<Place>,
    /// What went wrong so far.
    pub(super) failures: Vec<String>,
    /// Set once a transport needs a TCP socket, to why the others failed on the Unix socket.
    pub(super) fallback: Option<Reasons>,
    /// Why the peer's Unix socket was of no use, unless it is simply not there.
    pub(super) unix_failure: Option<String>,
    /// Who is calling, if it asked for a separate link.
    pub(super) separate_caller: Option<Identity>,
    /// What the two ends have been found to disagree on.
    pub(super) disagreement: Option<Reason>,
    /// The first choice among the IPs of a run address.
    best_ip: Option<IpAddr>,
    /// What to add to the failures.
    pub(super) advice: Option<&'static str>,
    /// How the connection came to be on a worse IP than that.
    pub(super) detour: Option<String>,
    pub(super) next_start: Instant,
    deadline: Instant,
    has_tried_unix: bool,
    /// When a run of setbacks began, and how many there were.
    setbacks: Option<(Instant, u32)>,
}

impl Setup {
    pub(super) fn new(is_wanted: bool, now: Instant) -> Self {
        Self {
            is_wanted,
            connections: Vec::new(),
            alarm: None,
            untried: VecDeque::new(),
            failures: Vec::new(),
            fallback: None,
            unix_failure: None,
            separate_caller: None,
            disagreement: None,
            best_ip: None,
            advice: None,
            detour: None,
            next_start: now,
            deadline: now,
            has_tried_unix: false,
            setbacks: None,
        }
    }

    /// Says how `place` came to be used, unless it is the first choice.
    fn detour_to(&self, place: Place) -> Option<String> {
        let Place::Tcp(socket) = place else { return None };
        let best = self.best_ip.filter(|&best| best != socket.ip())?;
        let mut failures = self.failures.iter().filter(|it| !it.ends_with(NOT_THERE));
        let why = failures.next().map_or("it did not answer first", String::as_str);
        Some(format!("reached at {} in place of {best}: {why}", socket.ip()))
    }

    /// Counts a setback and puts off the next attempt. Returns whether to go on.
    pub(super) fn back_off(&mut self, now: Instant, timeout: Duration) -> bool {
        let (since, count) = self.setbacks.get_or_insert((now, 0));
        let pause = (FIRST_PAUSE * (1 << (*count).min(8))).min(LONGEST_PAUSE);
        *count += 1;
        let is_worthwhile = *count < FEWEST_SETBACKS || now + pause < *since + timeout;
        self.next_start = if is_worthwhile { now + pause } else { now };
        is_worthwhile
    }
}

impl<P: Copy + Eq + Hash> Connector<P> {
    /// Lists the places to try.
    pub(super) fn plan(&mut self, slot: Slot) {
        let Some(setup) = self.setups.get_mut(&slot) else { return };
        let allows_unix = !self.config.transports.local().is_empty() && setup.fallback.is_none();
        (setup.deadline, setup.has_tried_unix) =
            (self.now + self.config.connect_timeout, !allows_unix);
        setup.untried.clear();
        let sockets = match self.table[slot].address.as_ref().map(Address::form) {
            None => {
                let reason = "it called us and has gone; insert its address to dial it";
                return setup.failures.push(reason.into());
            }
            Some(Form::Run(run)) => {
                setup.untried.extend(allows_unix.then(|| Place::Unix(run.secret.identity())));
                setup.has_tried_unix = true;
                let ours = self.config.transports;
                if run.port == 0 {
                    let local = TransportSet::registered().local().to_string().replace(',', " or ");
                    return setup.failures.push(format!(
                        "the peer allows no transport but {local}, which needs both ends on one \
                         host, and this end allows {ours}"
                    ));
                }
                let mut sockets = route::to_run(&run, &self.listeners);
                (setup.best_ip, setup.advice) =
                    (sockets.first().map(|it| it.ip()), route::advice(&run));
                let is_best = |socket: &SocketAddr| Some(socket.ip()) == setup.best_ip;
                if self.config.is_strict && !sockets.iter().all(is_best) {
                    sockets.retain(is_best);
                    setup.advice = Some("TAGWIRE_STRICT forbids falling back on its other IPs");
                }
                sockets
            }
            Some(_) => {
                let sockets = self.table.sockets(slot).into_iter();
                sockets.flat_map(|socket| route::to_service(socket, &self.listeners)).collect()
            }
        };
        for place in sockets.into_iter().map(Place::Tcp) {
            if !setup.untried.contains(&place) {
                setup.untried.push_back(place);
            }
        }
    }

    /// Starts the attempts that are due and sets the alarm, or gives up if nothing is left.
    pub(super) fn pursue(&mut self, slot: Slot, host: &mut impl Host<P>) {
        loop {
            // A connected TCP socket may be a silent stranger's, so it holds nothing back.
            let is_held = self.roles(slot).any(|(_, role)| match role {
                Role::Calling(attempt, _) if attempt.place.is_unix() => true,
                Role::Choosing(_) | Role::Parked { we_dialled: false, .. } => true,
                _ => role.proved_to().is_some(),
            });
            let is_trying = self.roles(slot).any(|(_, role)| !matches!(role, Role::Parked { .. }));
            let timeouts = self.roles(slot).filter_map(|(_, role)| match role {
                Role::Connecting(attempt) => Some(attempt.deadline),
                role => role.is_proving().then(|| self.now + PROOF_PAUSE),
            });
            let timeout = timeouts.min();
            let Some(setup) = self.setups.get_mut(&slot) else { return };
            let next_start = (!is_held && !setup.untried.is_empty()).then_some(setup.next_start);
            if next_start.is_some_and(|at| at <= self.now)
                && let Some(place) = setup.untried.pop_front()
            {
                self.attempt(slot, place);
            } else if is_held || is_trying || next_start.is_some() {
                return self.set_alarm(slot, next_start.into_iter().chain(timeout).min());
            } else {
                return self.give_up(slot, host);
            }
        }
    }

    fn give_up(&mut self, slot: Slot, host: &mut impl Host<P>) {
        let Some(setup) = self.setups.get_mut(&slot) else { return };
        let earlier = setup.fallback.iter().map(|it| negotiation::list(it, self.config.transports));
        let disagreement = setup.disagreement;
        let advice = setup.advice.filter(|_| disagreement.is_none()).map(String::from);
        let reason =
            Vec::from_iter(earlier.chain(setup.failures.drain(..)).chain(advice)).join("; ");
        tracing::debug!(%reason, "a peer is unreachable");
        self.end_setup(slot, host);
        if !self.table[slot].is_service() {
            // The port that this run announced may pass to another.
            self.table.release_sockets(slot);
        }
        match disagreement {
            Some(disagreement) => host.refused(self.table[slot].peer, disagreement, reason),
            None => host.unreachable(self.table[slot].peer, reason),
        }
    }

    fn attempt(&mut self, slot: Slot, place: Place) {
        let Some(setup) = self.setups.get_mut(&slot) else { return };
        let timeout = self.config.connect_timeout;
        // Every place starts within the first half of the timeout. One that starts later, because
        // we were busy or turned away, still gets a fair chance.
        let deadline = setup.deadline.max(self.now + timeout / 2);
        let stagger = STAGGER.min(timeout / 16);
        setup.next_start = self.now + stagger;
        let attempt = Attempt { slot, place, started: self.now, deadline };
        match place.connect() {
            Ok(descriptor) => self.await_connect(descriptor, attempt),
            // The peer lives, but is too busy to take calls.
            Err(Errno::AGAIN) if place.is_unix() => setup.untried.push_front(place),
            Err(error @ (Errno::NOBUFS | Errno::NOMEM)) => {
                self.retry(attempt, &connect_failure(place, error).to_string());
            }
            Err(error) => self.fail(attempt, connect_failure(place, error)),
        }
    }

    fn await_connect(&mut self, descriptor: Descriptor, attempt: Attempt) {
        match self.watch(descriptor, Interest::ReadWrite) {
            Ok(socket) => self.finish_connect(socket, attempt),
            Err(error) => self.fail(attempt, error),
        }
    }

    pub(super) fn finish_connect(&mut self, socket: Socket, attempt: Attempt) {
        let call = match socket::is_connected(&socket.descriptor) {
            Ok(false) => return self.keep(socket, Role::Connecting(attempt)),
            Ok(true) => self.say_hello(&socket, attempt),
            Err(error) => Err(connect_failure(attempt.place, error)),
        };
        match call {
            Ok(call) => self.keep(socket, Role::Calling(attempt, call)),
            Err(error) => {
                self.close(socket);
                self.fail(attempt, error);
            }
        }
    }

    fn say_hello(&self, socket: &Socket, attempt: Attempt) -> Result<Box<Handshake>, SetupError> {
        let Attempt { slot, place, .. } = attempt;
        let callee = match (self.table[slot].address.as_ref().map(Address::form), place) {
            (Some(Form::Run(run)), _) => Callee::Run(run.secret),
            (_, Place::Unix(identity)) => Callee::Service(Some(identity)),
            (_, Place::Tcp(_)) => Callee::Service(None),
        };
        let mut profile = self.profile.clone();
        if self.setups.get(&slot).is_some_and(|setup| setup.fallback.is_some()) {
            profile.transports = profile.transports.after_unix();
        }
        if !place.is_unix() {
            profile.ends = socket::ends(&socket.descriptor).map(|[own, other]| [other, own]);
            socket::tune(&socket.descriptor, self.config.connect_timeout);
        }
        let mut call = self.begin_call(socket, profile, callee)?;
        socket.flush(&mut call).map_err(|error| SetupError::system("send", error))?;
        Ok(call)
    }

    /// Ends the attempts whose connect has taken too long.
    pub(super) fn time_out(&mut self, slot: Slot) {
        let (now, timeout) = (self.now, self.config.connect_timeout);
        let is_late = |role: &Role| matches!(role, Role::Connecting(it) if it.deadline <= now);
        // The kernel may have finished while we were not looking.
        for (socket, attempt) in self.take_attempts(slot, is_late) {
            self.finish_connect(socket, attempt);
        }
        for (socket, attempt) in self.take_attempts(slot, is_late) {
            self.close(socket);
            let reason = format!(
                "no answer within the connect timeout of {timeout:?} \
                 (check the route, firewalls and the addresses that the peer advertises)"
            );
            self.fail(attempt, reason);
        }
    }

    fn take_attempts(
        &mut self,
        slot: Slot,
        pick: impl Fn(&Role) -> bool,
    ) -> Vec<(Socket, Attempt)> {
        let picked = self.roles(slot).filter(|(_, role)| pick(role));
        let picked = Vec::from_iter(picked.filter_map(|(token, it)| Some((token, it.attempt()?))));
        picked.into_iter().filter_map(|(token, it)| Some((self.take(token)?.socket, it))).collect()
    }

    pub(super) fn hear_callee(
        &mut self,
        socket: Socket,
        attempt: Attempt,
        mut call: Box<Handshake>,
        host: &mut impl Host<P>,
    ) {
        let slot = attempt.slot;
        match socket.converse(&mut call) {
            Ok(None) => return self.keep(socket, Role::Calling(attempt, call)),
            Ok(Some(Verdict::Challenged(remote))) => {
                self.withdraw_attempts(slot);
                if !self.switch_to_unix(attempt, remote) {
                    let holder = self.table.find_live(remote.identity);
                    call.prove(holder.is_some_and(|holder| holder != slot));
                    return self.hear_callee(socket, attempt, call, host);
                }
            }
            Ok(Some(Verdict::Answered(remote, Admission::Admitted))) => {
                if self.table.find_live(remote.identity).is_none() {
                    self.table.bind_identity(slot, remote.identity);
                }
                let detour = self.setups.get(&slot).and_then(|it| it.detour_to(attempt.place));
                let choosing = self.admit(slot, remote, true, &socket, host);
                self.setups.entry(slot).and_modify(|setup| setup.detour = detour);
                return self.choose(socket, choosing, host);
            }
            Ok(Some(Verdict::Answered(_, Admission::Crossed))) => {
                self.retry(attempt, "it is dialling us, but its call does not arrive");
            }
            Ok(Some(Verdict::Answered(_, Admission::Duplicate))) => {
                self.retry(attempt, "it still holds an earlier link with this endpoint");
            }
            Ok(Some(Verdict::Failed(failure))) => {
                if let Some(setup) = self.setups.get_mut(&slot) {
                    setup.disagreement = setup.disagreement.or(failure.reason());
                }
                self.fail(attempt, failure);
            }
            Ok(Some(Verdict::Authenticated(_))) => unreachable!("only an acceptor is told this"),
            Err(Errno::CONNRESET) => {
                if self.now >= attempt.started + PATIENT
                    && let Some(setup) = self.setups.get_mut(&slot)
                {
                    setup.setbacks = None;
                }
                self.retry(attempt, "it keeps hanging up (check that it is tagwire)");
            }
            Err(error) => self.fail(attempt, SetupError::system("finish the handshake", error)),
        }
        self.close(socket);
    }

    /// Only one connection may send a proof. The others' places remain in case it fails.
    fn withdraw_attempts(&mut self, slot: Slot) {
        for (socket, attempt) in self.take_attempts(slot, |_| true) {
            self.close(socket);
            self.setups.entry(slot).and_modify(|setup| setup.untried.push_back(attempt.place));
        }
    }

    /// A service has said who it is. If its Unix name exists here, local transports go that way.
    fn switch_to_unix(&mut self, tcp: Attempt, remote: Remote) -> bool {
        let Some(setup) = self.setups.get_mut(&tcp.slot) else { return false };
        let common = remote.transports.intersection(self.config.transports);
        if setup.has_tried_unix || common.local().is_empty() {
            return false;
        }
        let place = Place::Unix(remote.identity);
        let connected = place.connect();
        // A shortage says nothing of whether it is there, and may end when the TCP socket closes.
        let shortages = [Errno::AGAIN, Errno::MFILE, Errno::NFILE, Errno::NOBUFS, Errno::NOMEM];
        if connected.as_ref().is_err_and(|error| !shortages.contains(error)) {
            return false;
        }
        (setup.has_tried_unix, setup.next_start) = (true, self.now);
        setup.untried.push_front(tcp.place);
        match connected {
            Ok(descriptor) => self.await_connect(descriptor, Attempt { place, ..tcp }),
            Err(_) => setup.untried.push_front(place),
        }
        true
    }

    fn retry(&mut self, attempt: Attempt, reason: &str) {
        let Some(setup) = self.setups.get_mut(&attempt.slot) else { return };
        if !setup.back_off(self.now, self.config.connect_timeout) {
            self.fail(attempt, reason);
        } else if attempt.place.is_unix() {
            setup.untried.push_front(attempt.place);
        } else {
            setup.untried.push_back(attempt.place);
        }
    }

    fn fail(&mut self, attempt: Attempt, reason: impl Display) {
        if let Some(setup) = self.setups.get_mut(&attempt.slot) {
            let failure = format!("{}: {reason}", attempt.place);
            if attempt.place.is_unix() && !failure.ends_with(NOT_THERE) {
                setup.unix_failure = Some(failure.clone());
            }
            setup.failures.push(failure);
            setup.next_start = self.now;
        }
    }
}

fn connect_failure(place: Place, error: Errno) -> SetupError {
    match error {
        Errno::CONNREFUSED if place.is_unix() => SetupError::new(NOT_THERE),
        Errno::CONNREFUSED => SetupError::new(
            "connection refused (check that the peer is running and that its address is current)",
        ),
        _ => SetupError::system("connect", error),
    }
}
