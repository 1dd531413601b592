//! The state machine of both ends.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use hmac::{Hmac, Mac};
use sha2::Sha256;

use super::{Admission, Callee, Failure, Identity, Profile, Remote, Verdict};
use crate::TransportSet;
use crate::address::canonical;
use crate::wire::{self, Fields, Kind, Reader};

/// Leaves the hellos of later versions room to grow, so that they can be refused politely.
const MAX_BODY: usize = 256;
const ANYBODY: Identity = Identity([0; 16]);
const NOWHERE: SocketAddr = SocketAddr::new(IpAddr::V6(Ipv6Addr::UNSPECIFIED), 0);

const BY_SECRET: u8 = 0;
const BY_KEY: u8 = 1;
const BY_NOTHING: u8 = 2;

/// The running MAC of everything said so far.
#[derive(Debug)]
struct Transcript(Hmac<Sha256>);

impl Transcript {
    fn new(key: &[u8]) -> Self {
        Self(Hmac::new_from_slice(key).expect("HMAC takes a key of any length"))
    }

    /// The kind is part of the record, so one side's MAC cannot pass for the other's.
    fn record(&mut self, kind: Kind, body: &[u8]) {
        self.0.update(&wire::message(kind, body));
    }

    fn sign(&mut self, kind: Kind, choice: u8) -> Vec<u8> {
        self.record(kind, &[choice]);
        let mac = self.0.clone().finalize().into_bytes();
        wire::message(kind, &[&[choice], &mac[..]].concat())
    }

    fn verify(&mut self, kind: Kind, body: &[u8]) -> Result<u8, Failure> {
        let (&choice, mac) = body.split_first().ok_or(Failure::Malformed)?;
        self.record(kind, &[choice]);
        self.0.clone().verify_slice(mac).map_err(|_| Failure::WrongProof)?;
        Ok(choice)
    }
}

#[derive(Clone, Copy, Debug)]
enum State {
    AwaitHello { nonce: [u8; 16] },
    AwaitProof(Remote),
    MustAnswer,
    AwaitChallenge { expected: Identity },
    MustProve(Remote),
    AwaitAnswer(Remote),
    Ended,
}

/// One end of a handshake. After every call, send what [`Handshake::take_output`] gives.
#[derive(Debug)]
pub struct Handshake {
    profile: Profile,
    state: State,
    reader: Reader,
    transcript: Transcript,
    output: Vec<u8>,
}

impl Handshake {
    /// The end that dialled. `nonce` must be fresh and unpredictable.
    pub fn initiator(profile: Profile, callee: Callee, nonce: [u8; 16]) -> Self {
        let (credential, key, expected) = match (&callee, &profile.key) {
            (Callee::Run(secret), _) => (BY_SECRET, &secret.0[..], Some(secret.identity())),
            (Callee::Service(run), Some(key)) => (BY_KEY, &key.0[..], *run),
            (Callee::Service(run), None) => (BY_NOTHING, &[][..], *run),
        };
        let (transcript, expected) = (Transcript::new(key), expected.unwrap_or(ANYBODY));
        let service = profile.service.unwrap_or(NOWHERE);
        // Last, where an acceptor that does not know of them ignores them.
        let (bits, added) = profile.transports.encode();
        let padding = (!added.is_empty()).then_some([NOWHERE; 2]);
        let ends = profile.service.and(profile.ends).or(padding).into_iter().flatten();
        let hello = [
            &profile.versions.start().to_le_bytes()[..],
            &profile.versions.end().to_le_bytes(),
            &[bits],
            &profile.identity.0,
            &nonce,
            &[credential],
            &expected.0,
            &write_socket(service),
            &Vec::from_iter(ends.flat_map(write_socket)),
            &added,
        ]
        .concat();
        let mut this = Self::new(profile, State::AwaitChallenge { expected }, transcript);
        this.say(Kind::HELLO, &hello);
        this
    }

    /// The end that listened. `nonce` must be fresh and unpredictable.
    pub fn acceptor(profile: Profile, nonce: [u8; 16]) -> Self {
        let transcript = Transcript::new(&profile.secret.0);
        Self::new(profile, State::AwaitHello { nonce }, transcript)
    }

    fn new(profile: Profile, state: State, transcript: Transcript) -> Self {
        Self { profile, state, reader: Reader::default(), transcript, output: Vec::new() }
    }

    /// How many bytes can be read without reaching past the handshake. It is 0 while a decision
    /// is due, and after the end.
    pub fn wanted(&self) -> usize {
        match self.state {
            State::MustAnswer | State::MustProve(_) | State::Ended => 0,
            _ => self.reader.wanted(),
        }
    }

    /// Takes bytes off the front of `input` until there is a verdict, and leaves the rest.
    pub fn receive(&mut self, input: &mut &[u8]) -> Option<Verdict> {
        while self.wanted() > 0 {
            let outcome = match self.reader.read(input, MAX_BODY) {
                Ok(None) => break,
                Ok(Some((kind, body))) => self.step(kind, &body),
                Err(wire::Junk) => Err(Failure::Malformed),
            };
            match outcome {
                Ok(None) => {}
                Ok(verdict) => return verdict,
                Err(failure) => {
                    if matches!(self.state, State::AwaitHello { .. } | State::AwaitProof(_)) {
                        self.output.extend(failure.refusal(&self.profile));
                    }
                    self.state = State::Ended;
                    return Some(Verdict::Failed(failure));
                }
            }
        }
        None
    }

    /// Goes on after [`Verdict::Challenged`]; at other times it does nothing. See
    /// [`Remote::separate`].
    pub fn prove(&mut self, separate: bool) {
        if let State::MustProve(remote) = self.state {
            self.output.extend(self.transcript.sign(Kind::PROOF, separate.into()));
            self.state = State::AwaitAnswer(Remote { separate, ..remote });
        }
    }

    /// Ends the handshake after [`Verdict::Authenticated`]; at other times it does nothing.
    pub fn answer(&mut self, admission: Admission) {
        if let State::MustAnswer = self.state {
            self.output.extend(self.transcript.sign(Kind::ANSWER, admission as u8));
            self.state = State::Ended;
        }
    }

    /// The bytes to send.
    pub fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.output)
    }

    pub(crate) fn has_challenged(&self) -> bool {
        matches!(self.state, State::AwaitProof(_))
    }

    /// Who the acceptor claims to be, while an initiator's proof awaits its answer.
    pub(crate) fn proved_to(&self) -> Option<Identity> {
        match self.state {
            State::AwaitAnswer(remote) => Some(remote.identity),
            _ => None,
        }
    }

    fn say(&mut self, kind: Kind, body: &[u8]) {
        self.transcript.record(kind, body);
        self.output.extend(wire::message(kind, body));
    }

    fn step(&mut self, kind: Kind, body: &[u8]) -> Result<Option<Verdict>, Failure> {
        match (self.state, kind) {
            (State::AwaitHello { nonce }, Kind::HELLO) => {
                self.state = State::AwaitProof(self.take_hello(body, nonce)?);
                Ok(None)
            }
            (State::AwaitChallenge { expected }, Kind::CHALLENGE) => {
                let remote = self.take_challenge(body, expected)?;
                self.state = State::MustProve(remote);
                Ok(Some(Verdict::Challenged(remote)))
            }
            (State::AwaitProof(remote), Kind::PROOF) => {
                let separate = self.transcript.verify(kind, body)? != 0;
                self.state = State::MustAnswer;
                Ok(Some(Verdict::Authenticated(Remote { separate, ..remote })))
            }
            (State::AwaitAnswer(remote), Kind::ANSWER) => {
                let choice = self.transcript.verify(kind, body)?;
                let known = [Admission::Admitted, Admission::Crossed, Admission::Duplicate];
                let admission = known.into_iter().find(|&known| known as u8 == choice);
                self.state = State::Ended;
                Ok(Some(Verdict::Answered(remote, admission.ok_or(Failure::Malformed)?)))
            }
            (State::AwaitChallenge { .. } | State::AwaitAnswer(_), Kind::REFUSAL) => {
                Err(Failure::from_refusal(Fields(body), &self.profile)
                    .unwrap_or(Failure::Malformed))
            }
            _ => Err(Failure::Malformed),
        }
    }

    fn take_hello(&mut self, body: &[u8], nonce: [u8; 16]) -> Result<Remote, Failure> {
        let (profile, mut fields) = (&self.profile, Fields(body));
        let (first, last) = fields.short().zip(fields.short()).ok_or(Failure::Malformed)?;
        let version = last.min(*profile.versions.end());
        if version < first.max(*profile.versions.start()) {
            return Err(Failure::Version { ours: profile.versions.clone(), theirs: first..=last });
        }
        let (remote, credential, expected) =
            read_hello(fields, version).ok_or(Failure::Malformed)?;
        check_identities(remote.identity, profile.identity, expected)?;
        self.transcript = Transcript::new(match (credential, &profile.key) {
            (BY_SECRET, _) => &profile.secret.0,
            (BY_KEY | BY_NOTHING, _) if profile.service.is_none() => {
                return Err(Failure::NoService);
            }
            (BY_KEY, Some(key)) => &key.0,
            (BY_KEY, None) => return Err(Failure::KeyUnexpected),
            (BY_NOTHING, Some(_)) => return Err(Failure::KeyMissing),
            (BY_NOTHING, None) => &[],
            _ => return Err(Failure::Malformed),
        });
        let (ours, theirs) = (profile.transports, remote.transports);
        if ours.intersection(theirs).is_empty() {
            return Err(Failure::NoCommonTransport { ours, theirs });
        }
        let (bits, added) = ours.encode();
        let challenge =
            [&version.to_le_bytes()[..], &[bits], &profile.identity.0, &nonce, &added].concat();
        self.transcript.record(Kind::HELLO, body);
        self.say(Kind::CHALLENGE, &challenge);
        Ok(remote)
    }

    fn take_challenge(&mut self, body: &[u8], expected: Identity) -> Result<Remote, Failure> {
        let mut fields = Fields(body);
        let version = fields.short().ok_or(Failure::Malformed)?;
        if !self.profile.versions.contains(&version) {
            let ours = self.profile.versions.clone();
            return Err(Failure::Version { ours, theirs: version..=version });
        }
        let (bits, identity) = read_sender(&mut fields).ok_or(Failure::Malformed)?;
        let remote = remote(identity, TransportSet::decode(bits, fields), version);
        check_identities(self.profile.identity, remote.identity, expected)?;
        self.transcript.record(Kind::CHALLENGE, body);
        Ok(remote)
    }
}

fn check_identities(caller: Identity, callee: Identity, expected: Identity) -> Result<(), Failure> {
    if expected != ANYBODY && expected != callee {
        return Err(Failure::WrongIdentity);
    }
    if caller == callee { Err(Failure::OwnIdentity) } else { Ok(()) }
}

/// The bits of its transports, and its identity.
fn read_sender(fields: &mut Fields<'_>) -> Option<(u8, Identity)> {
    let sender = (fields.byte()?, Identity(fields.array()?));
    // The nonce does its work in the transcript.
    fields.array::<16>().and(Some(sender))
}

fn remote(identity: Identity, transports: TransportSet, version: u16) -> Remote {
    Remote { identity, transports, version, service: None, separate: false, ends: None }
}

/// The caller, its kind of credential, and whom it wants.
fn read_hello(mut fields: Fields<'_>, version: u16) -> Option<(Remote, u8, Identity)> {
    let (bits, identity) = read_sender(&mut fields)?;
    let (credential, expected) = (fields.byte()?, Identity(fields.array()?));
    let service = Some(read_socket(&mut fields)?).filter(|service| service.port() != 0);
    let ends = read_socket(&mut fields).zip(read_socket(&mut fields)).map(Into::into);
    let ends = ends.filter(|ends| *ends != [NOWHERE; 2]);
    let remote = remote(identity, TransportSet::decode(bits, fields), version);
    Some((Remote { service, ends, ..remote }, credential, expected))
}

fn write_socket(socket: SocketAddr) -> Vec<u8> {
    let ip = match socket.ip() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    };
    [&ip.octets()[..], &socket.port().to_le_bytes()].concat()
}

fn read_socket(fields: &mut Fields<'_>) -> Option<SocketAddr> {
    Some(canonical((Ipv6Addr::from(fields.array::<16>()?), fields.short()?).into()))
}
