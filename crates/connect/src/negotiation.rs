//! Choosing a transport on an admitted connection.
//!
//! For each common transport, best first, both ends send a greeting or decline. If both greeted,
//! both join and say whether that worked. If the transport proves its links, both then try the
//! network and say whether that worked too. Both thus reach the same choice.

use std::task::Poll;

use rustix::io::Errno;
use tagwire_transport::internal::{Enclosed, within_limits};
use tagwire_transport::{Descriptor, Greeting, Locality, SetupError};

use crate::socket;
use crate::wire::{self, Kind, Reader};
use crate::{Host, TransportKind, TransportSet};

/// Why each of some transports is not used.
pub(crate) type Reasons = Vec<PassedOver>;

#[derive(Debug)]
pub(crate) struct PassedOver {
    pub(crate) kind: TransportKind,
    pub(crate) why: String,
    /// This end offers the transport, and it could reach as far as the peer is.
    pub(crate) is_fall: bool,
}

impl PassedOver {
    pub(crate) fn describe_fall(&self, to: TransportKind) -> String {
        format!("{to} in place of {}: {}", self.kind, self.why)
    }
}

/// What a connection goes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Span {
    Unix,
    /// TCP within this host.
    Loopback,
    Network,
}

const MAX_BODY: usize = Greeting::MAX_BYTES;
const OUT_OF_TURN: &str = "it broke the protocol while choosing a transport";

#[derive(Debug)]
pub(crate) enum Outcome {
    Pending,
    Chosen(TransportKind),
    /// The next transport needs a TCP socket, and this is a Unix one.
    NeedsTcp,
    Exhausted,
    BrokenOff(String),
}

/// `Ok(None)` means that there is more to do at once, and an error is why the peer broke off.
type Step = Result<Option<Outcome>, String>;

/// Whom a negotiation is with, and who holds its links.
pub(crate) struct Party<'a, P> {
    pub(crate) socket: &'a Descriptor,
    pub(crate) peer: P,
    pub(crate) host: &'a mut dyn Host<P>,
}

/// The transport being tried.
#[derive(Debug)]
struct Trial {
    kind: TransportKind,
    /// `Ok` while the host holds a link, which has to be started or abandoned.
    ours: Result<(), SetupError>,
    round: Round,
    unsent: Option<Unsent>,
}

/// Our greeting, while the kernel cannot take it.
#[derive(Debug)]
struct Unsent {
    greeting: Greeting,
    /// The peer's greeting has come, and the host has joined.
    has_joined: bool,
    /// Another refusal by the kernel ends the trial.
    is_last_try: bool,
}

/// In each round, each end sends one message and reads one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Round {
    Greeting,
    Joining,
    /// Our message waits for the host's answer; the peer's may have come.
    Proving {
        peer_has_proved: bool,
    },
    Proved,
}

#[derive(Debug)]
pub(crate) struct Negotiation {
    ours: TransportSet,
    theirs: TransportSet,
    span: Span,
    is_strict: bool,
    untried: TransportSet,
    trial: Option<Trial>,
    reader: Reader,
    enclosed: Enclosed,
    pub(crate) reasons: Reasons,
}

impl Negotiation {
    /// `earlier` holds the reasons from a Unix socket that this connection replaces.
    pub(crate) fn new(
        ours: TransportSet,
        theirs: TransportSet,
        span: Span,
        earlier: Reasons,
        is_strict: bool,
    ) -> Self {
        Self {
            ours,
            theirs,
            span,
            is_strict,
            untried: TransportSet::registered(),
            trial: None,
            reader: Reader::default(),
            enclosed: Enclosed::default(),
            reasons: earlier,
        }
    }

    /// Goes as far as the bytes that have arrived allow.
    pub(crate) fn advance<P: Copy>(&mut self, party: &mut Party<P>) -> Outcome {
        loop {
            let step = match self.trial {
                None => self.try_next(party),
                Some(Trial { unsent: Some(_), .. }) => self.send_greeting(party),
                Some(Trial { round: Round::Proving { .. }, .. }) => self.prove(party),
                Some(_) => self.listen(party),
            };
            match step {
                Ok(None) => {}
                Ok(Some(outcome)) => return outcome,
                Err(reason) => {
                    self.abandon(party.peer, party.host);
                    return Outcome::BrokenOff(reason);
                }
            }
        }
    }

    /// Whether [`Negotiation::advance`] is due again although nothing arrives.
    pub(crate) fn is_proving(&self) -> bool {
        matches!(self.trial, Some(Trial { round: Round::Proving { .. }, .. }))
    }

    /// Whether our greeting waits for the kernel, so that [`Negotiation::advance`] is due again.
    pub(crate) fn is_backlogged(&self) -> bool {
        matches!(self.trial, Some(Trial { unsent: Some(_), .. }))
    }

    /// Makes the next try at such a greeting the last, if another transport is left.
    pub(crate) fn stop_waiting(&mut self) {
        let left = self.untried.intersection(self.ours).intersection(self.theirs);
        if let Some(Trial { unsent: Some(unsent), .. }) = &mut self.trial {
            unsent.is_last_try = !left.is_empty();
        }
    }

    pub(crate) fn abandon<P>(&mut self, peer: P, host: &mut dyn Host<P>) {
        if let Some(Trial { kind, ours: Ok(()), .. }) = self.trial.take() {
            host.abandon(peer, kind);
        }
    }

    /// Why no transport works, for [`Outcome::Exhausted`].
    pub(crate) fn explain(&self) -> String {
        let (ours, theirs) = (self.ours, self.theirs);
        let failed = list(&self.reasons, ours.intersection(theirs));
        format!("no transport works: this end allows {ours} and the other {theirs}; {failed}")
    }

    fn pass_over(&mut self, kind: TransportKind, why: impl ToString, is_fall: bool) {
        if self.reasons.iter().all(|earlier| earlier.kind != kind) {
            self.reasons.push(PassedOver { kind, why: why.to_string(), is_fall });
        }
    }

    fn try_next<P: Copy>(&mut self, party: &mut Party<P>) -> Step {
        let Some(kind) = self.untried.iter().next() else { return Ok(Some(Outcome::Exhausted)) };
        self.untried = self.untried.without(kind);
        let is_unix = self.span == Span::Unix;
        if !self.ours.contains(kind) {
            self.pass_over(kind, "not enabled at this end", false);
        } else if !self.theirs.contains(kind) {
            let could_reach = !kind.is(Locality::Host) || self.span != Span::Network;
            self.pass_over(kind, "not enabled at the peer", could_reach);
        } else if kind.is(Locality::Host) && !is_unix {
            self.pass_over(
                kind,
                "the peer is on another host or in another network namespace",
                false,
            );
        } else if kind.is(Locality::Ip) && is_unix {
            return Ok(Some(Outcome::NeedsTcp));
        } else {
            // Declining, unlike hanging up, tells the peer why.
            let greeting = match self.reasons.iter().find(|it| it.is_fall && self.is_strict) {
                Some(fall) => Err(SetupError::new(format_args!(
                    "TAGWIRE_STRICT forbids {}",
                    fall.describe_fall(kind)
                ))),
                None => party.host.greet(party.peer, kind, party.socket),
            };
            let greeting = greeting.and_then(|greeting| {
                within_limits(greeting, is_unix)
                    .inspect_err(|_| party.host.abandon(party.peer, kind))
            });
            let ours = greeting.as_ref().map(drop).map_err(SetupError::clone);
            let declined = ours.as_ref().err().map(decline).unwrap_or_default();
            let unsent = |greeting| Unsent { greeting, has_joined: false, is_last_try: false };
            let unsent = greeting.ok().map(unsent);
            self.trial = Some(Trial { kind, ours, round: Round::Greeting, unsent });
            socket::send(party.socket, &declined, &[]).map_err(broken)?;
        }
        Ok(None)
    }

    fn send_greeting<P: Copy>(&mut self, party: &mut Party<P>) -> Step {
        let Some(trial) = &mut self.trial else { return Ok(None) };
        let Some(unsent) = trial.unsent.take() else { return Ok(None) };
        let message = wire::message(Kind::GREETING, &unsent.greeting.bytes);
        match socket::send(party.socket, &message, &unsent.greeting.descriptors) {
            Ok(()) if unsent.has_joined => {
                trial.round = Round::Joining;
                trial.report(Ok(()), party).map(|()| None)
            }
            Ok(()) => Ok(None),
            Err(Errno::TOOMANYREFS | Errno::NOBUFS | Errno::NOMEM | Errno::AGAIN | Errno::INTR)
                if !unsent.is_last_try =>
            {
                trial.unsent = Some(unsent);
                // This takes the peer's descriptors out of flight.
                self.listen(party)
            }
            Err(error) => {
                let error = SetupError::system("send a greeting", error);
                trial.report(Err(error), party)?;
                Ok(if unsent.has_joined { self.conclude(None, party) } else { None })
            }
        }
    }

    fn prove<P: Copy>(&mut self, party: &mut Party<P>) -> Step {
        let Some(trial) = &mut self.trial else { return Ok(None) };
        let Poll::Ready(proof) = party.host.prove(party.peer, trial.kind) else {
            return self.listen(party);
        };
        let peer_has_proved = trial.round == Round::Proving { peer_has_proved: true };
        trial.round = Round::Proved;
        trial.report(proof, party)?;
        Ok(if peer_has_proved { self.conclude(None, party) } else { None })
    }

    fn listen<P: Copy>(&mut self, party: &mut Party<P>) -> Step {
        let mut room = [0; MAX_BODY];
        let room = &mut room[..self.reader.wanted().min(MAX_BODY)];
        let count = self.enclosed.receive(party.socket, room);
        let mut bytes = socket::filled(room, count).map_err(broken)?;
        if bytes.is_empty() {
            return Ok(Some(Outcome::Pending));
        }
        if self.enclosed.is_overfull() {
            return Err(OUT_OF_TURN.into());
        }
        let message = self.reader.read(&mut bytes, MAX_BODY).map_err(|_| OUT_OF_TURN)?;
        let (Some((message, body)), Some(trial)) = (message, &mut self.trial) else {
            return Ok(None);
        };
        let enclosed = std::mem::take(&mut self.enclosed);
        let join = |body| {
            enclosed.into_greeting(body).and_then(|it| party.host.join(party.peer, trial.kind, it))
        };
        if let Some(unsent) = &mut trial.unsent {
            let joined = match message {
                Kind::GREETING if !unsent.has_joined => join(body),
                Kind::DECLINED if !unsent.has_joined => Err(SetupError::new(at_the_peer(&body))),
                _ => return Err(OUT_OF_TURN.into()),
            };
            unsent.has_joined = joined.is_ok();
            if unsent.has_joined {
                return Ok(None);
            }
            // The refusal takes the place of our greeting.
            trial.report(joined, party)?;
            return Ok(self.conclude(None, party));
        }
        match (message, trial.round, &trial.ours) {
            (Kind::GREETING, Round::Greeting, Ok(())) => {
                trial.round = Round::Joining;
                trial.report(join(body), party)?;
            }
            (Kind::JOINED, Round::Joining, Ok(())) if trial.kind.proves() => {
                trial.round = Round::Proving { peer_has_proved: false };
            }
            (Kind::JOINED, Round::Proving { peer_has_proved: false }, _) => {
                trial.round = Round::Proving { peer_has_proved: true };
            }
            (Kind::DECLINED, Round::Proving { peer_has_proved: false }, _) => {
                // The peer still reads one message of this round.
                trial.report(Err(SetupError::new(at_the_peer(&body))), party)?;
                return Ok(self.conclude(None, party));
            }
            (_, Round::Proving { .. }, _) => return Err(OUT_OF_TURN.into()),
            (Kind::DECLINED, ..) => return Ok(self.conclude(Some(&body), party)),
            (Kind::GREETING, Round::Greeting, Err(_))
            | (Kind::JOINED, Round::Joining | Round::Proved, _) => {
                return Ok(self.conclude(None, party));
            }
            _ => return Err(OUT_OF_TURN.into()),
        }
        Ok(None)
    }

    /// Ends a trial whose last round is over. `refusal` is the peer's reason, if it declined.
    fn conclude<P: Copy>(
        &mut self,
        refusal: Option<&[u8]>,
        party: &mut Party<P>,
    ) -> Option<Outcome> {
        let Trial { kind, ours, .. } = self.trial.take()?;
        let reason = match (ours, refusal) {
            (Ok(()), None) => {
                self.reasons.retain(|other| other.kind < kind);
                return Some(Outcome::Chosen(kind));
            }
            (Ok(()), Some(refusal)) => {
                party.host.abandon(party.peer, kind);
                at_the_peer(refusal)
            }
            (Err(error), _) => error.to_string(),
        };
        tracing::debug!(transport = %kind, %reason, "passing over a transport");
        self.pass_over(kind, reason, true);
        None
    }
}

impl Trial {
    /// Tells the peer how our step went, and lets go of the link if it failed.
    fn report<P: Copy>(
        &mut self,
        outcome: Result<(), SetupError>,
        party: &mut Party<P>,
    ) -> Result<(), String> {
        let reply = match &outcome {
            Ok(()) => wire::message(Kind::JOINED, &[]),
            Err(error) => {
                party.host.abandon(party.peer, self.kind);
                decline(error)
            }
        };
        self.ours = outcome;
        socket::send(party.socket, &reply, &[]).map_err(broken)
    }
}

fn at_the_peer(refusal: &[u8]) -> String {
    format!("at the peer: {}", String::from_utf8_lossy(refusal).replace(char::is_control, " "))
}

/// The reasons that concern the transports `among`, as one line.
pub(crate) fn list(reasons: &Reasons, among: TransportSet) -> String {
    let chosen = reasons.iter().filter(|it| among.contains(it.kind));
    chosen.map(|it| format!("{}: {}", it.kind, it.why)).collect::<Vec<_>>().join("; ")
}

fn decline(error: &SetupError) -> Vec<u8> {
    let reason = error.to_string();
    let end = (0..=MAX_BODY.min(reason.len())).rfind(|&end| reason.is_char_boundary(end));
    wire::message(Kind::DECLINED, &reason.as_bytes()[..end.unwrap_or(0)])
}

fn broken(error: Errno) -> String {
    match error {
        Errno::CONNRESET => "it hung up while choosing a transport; check that it runs".into(),
        _ => SetupError::system("agree on a transport", error).to_string(),
    }
}
