//! The authenticated handshake, free of I/O, clocks and randomness.
//!
//! | From | Message | Holds |
//! |---|---|---|
//! | initiator | hello | versions, transports, identity, nonce, kind of credential, whom it wants, its service; from a service over TCP, both ends of the connection as it sees them |
//! | acceptor | challenge | version, transports, identity, nonce |
//! | initiator | proof | whether it wants a separate link, a MAC |
//! | acceptor | answer | the [`Admission`], a MAC |
//!
//! Each MAC is HMAC-SHA-256 of everything before it, keyed by the acceptor's run secret or by the
//! shared key. The initiator proves first, so a caller learns nothing that helps it to guess
//! either. In place of its messages the acceptor may send a refusal.
//!
//! The transports of the first release are bits of one byte. Any other is announced at the end of
//! the hello, challenge or refusal by its wire id and a digest of its name, rank and locality. A
//! peer passes over one that it does not know.
//!
//! ```
//! use tagwire_connect::TransportSet;
//! use tagwire_connect::handshake::{Admission, Callee, Handshake, Profile, Secret, Verdict};
//!
//! let [a, b] = [[1; 16], [2; 16]].map(Secret::from);
//! let profile = |secret| Profile::new(secret, TransportSet::all());
//! let mut caller = Handshake::initiator(profile(a), Callee::Run(b), [3; 16]);
//! let mut callee = Handshake::acceptor(profile(b), [4; 16]);
//! let pass = |from: &mut Handshake, to: &mut Handshake| to.receive(&mut &from.take_output()[..]);
//!
//! assert_eq!(pass(&mut caller, &mut callee), None);
//! assert!(matches!(pass(&mut callee, &mut caller), Some(Verdict::Challenged(_))));
//! caller.prove(false);
//! assert!(matches!(pass(&mut caller, &mut callee), Some(Verdict::Authenticated(_))));
//! callee.answer(Admission::Admitted);
//! let verdict = pass(&mut callee, &mut caller);
//! assert!(matches!(verdict, Some(Verdict::Answered(_, Admission::Admitted))));
//! ```

mod crossing;
mod failure;
mod machine;

use std::net::SocketAddr;
use std::ops::RangeInclusive;

pub use crossing::{Admission, Stage};
pub use failure::Failure;
pub use machine::Handshake;

pub use crate::secret::{Identity, Secret};
use crate::{Key, TransportSet};

/// The protocol versions that this build speaks.
pub const VERSIONS: RangeInclusive<u16> = 1..=1;

/// This end of a handshake.
#[derive(Clone, Debug)]
#[must_use]
pub struct Profile {
    secret: Secret,
    pub(crate) identity: Identity,
    pub(crate) transports: TransportSet,
    pub(crate) key: Option<Key>,
    pub(crate) service: Option<SocketAddr>,
    /// The acceptor's end and ours, of the TCP connection that an initiator uses.
    pub(crate) ends: Option<[SocketAddr; 2]>,
    versions: RangeInclusive<u16>,
}

impl Profile {
    /// An endpoint that is no service, and so admits only callers that hold `secret`.
    pub fn new(secret: Secret, transports: TransportSet) -> Self {
        let identity = secret.identity();
        let (key, service, ends) = (None, None, None);
        Self { secret, identity, transports, key, service, ends, versions: VERSIONS }
    }

    /// The key for calling services, and for callers if this is one.
    pub fn key(self, key: Key) -> Self {
        Self { key: Some(key), ..self }
    }

    /// Makes this a service bound to `socket`. Without a key it admits anybody.
    pub fn service(self, socket: SocketAddr) -> Self {
        Self { service: Some(socket), ..self }
    }

    /// Claims other versions than [`VERSIONS`], to see how a peer takes it.
    pub fn versions(self, versions: RangeInclusive<u16>) -> Self {
        Self { versions, ..self }
    }
}

/// Whom an initiator calls.
#[derive(Clone, Copy, Debug)]
pub enum Callee {
    /// The endpoint with this run secret.
    Run(Secret),
    /// A service: a particular run of it, or whichever answers.
    Service(Option<Identity>),
}

/// What the other end says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Remote {
    /// Who it is. Whoever holds the credential is trusted on this.
    pub identity: Identity,
    /// The transports that it allows.
    pub transports: TransportSet,
    /// The version that both speak.
    pub version: u16,
    /// Where it is bound, if it is an initiator and a service.
    pub service: Option<SocketAddr>,
    /// The initiator holds the acceptor under two handles, and this link is for the second.
    pub separate: bool,
    /// Our end of the connection and its own, as a calling service sees them. It need not say.
    pub(crate) ends: Option<[SocketAddr; 2]>,
}

/// A point at which a handshake needs a decision, or ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// To the initiator: somebody claims to be this. Call [`Handshake::prove`] or hang up.
    Challenged(Remote),
    /// To the acceptor: the caller holds the credential. Call [`Handshake::answer`].
    Authenticated(Remote),
    /// To the initiator: the acceptor holds the credential too, and has decided.
    Answered(Remote, Admission),
    /// Send the remaining output and hang up.
    Failed(Failure),
}
