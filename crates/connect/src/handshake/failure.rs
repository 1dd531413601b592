//! Why a handshake fails, and the refusal that tells the initiator.

use std::mem::discriminant;
use std::ops::RangeInclusive;

use tagwire_types::Reason;

use super::Profile;
use crate::TransportSet;
use crate::wire::{self, Fields, Kind};

/// Why a handshake failed. Both ends of a refusal get the same variant.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// The bytes are not the next message of a handshake.
    #[error("the other end does not speak tagwire's handshake; check the address")]
    Malformed,
    /// No version suits both.
    #[error(
        "this end speaks protocol version {} and the other {}; run the same tagwire on both",
        show(ours),
        show(theirs)
    )]
    Version {
        /// The versions of this end.
        ours: RangeInclusive<u16>,
        /// The versions of the other end.
        theirs: RangeInclusive<u16>,
    },
    /// The acceptor is not the endpoint that was called.
    #[error("another endpoint listens there; a restarted process has a new run address")]
    WrongIdentity,
    /// The acceptor was called by `host:port` but is no service.
    #[error("the listener is no service; connect by its run address")]
    NoService,
    /// The service has a key and the caller has none.
    #[error("the service requires a shared key; give the caller the same one")]
    KeyMissing,
    /// The caller has a key and the service has none.
    #[error("the caller has a shared key and the service has none; give both the same one")]
    KeyUnexpected,
    /// A proof does not hold.
    #[error("authentication failed: wrong key or secret; give both ends the same key")]
    WrongProof,
    /// No transport suits both.
    #[error(
        "no common transport: this end allows {ours} and the other {theirs}; allow one on both"
    )]
    NoCommonTransport {
        /// The transports of this end.
        ours: TransportSet,
        /// The transports of the other end.
        theirs: TransportSet,
    },
    /// The initiator has reached itself.
    #[error("the address leads back to the caller itself")]
    OwnIdentity,
    /// The acceptor has no descriptor for another link.
    #[error(
        "the listener is at its descriptor limit (RLIMIT_NOFILE); raise it there with `ulimit -n`"
    )]
    DescriptorLimit,
}

fn show(versions: &RangeInclusive<u16>) -> String {
    match (versions.start(), versions.end()) {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first} to {last}"),
    }
}

impl Failure {
    /// What the two ends disagree on, if calling again cannot mend it.
    pub(crate) fn reason(&self) -> Option<Reason> {
        match self {
            Self::KeyMissing | Self::KeyUnexpected | Self::WrongProof => Some(Reason::KeyRefused),
            Self::Version { .. } => Some(Reason::NoCommonVersion),
            Self::NoCommonTransport { .. } => Some(Reason::NoCommonTransport),
            _ => None,
        }
    }

    /// The message that tells an initiator. Its layout is the same in every version.
    pub(crate) fn refusal(&self, profile: &Profile) -> Vec<u8> {
        let all = Self::refusals(profile, profile.versions.clone(), profile.transports);
        let code = (1..).zip(all).find(|(_, it)| discriminant(it) == discriminant(self));
        let Some((code, _)) = code else { return Vec::new() };
        let [first, last] = [profile.versions.start(), profile.versions.end()];
        let (bits, added) = profile.transports.encode();
        let body = [&first.to_le_bytes()[..], &last.to_le_bytes(), &[code, bits], &added];
        wire::message(Kind::REFUSAL, &body.concat())
    }

    pub(super) fn from_refusal(mut fields: Fields<'_>, profile: &Profile) -> Option<Self> {
        let versions = fields.short()?..=fields.short()?;
        let (code, theirs) = (fields.byte()?, TransportSet::decode(fields.byte()?, fields));
        Self::refusals(profile, versions, theirs).into_iter().nth(code.checked_sub(1)?.into())
    }

    /// In the order of their codes, from 1.
    fn refusals(own: &Profile, versions: RangeInclusive<u16>, theirs: TransportSet) -> [Self; 9] {
        [
            Self::Version { ours: own.versions.clone(), theirs: versions },
            Self::WrongIdentity,
            Self::NoService,
            Self::KeyMissing,
            Self::KeyUnexpected,
            Self::WrongProof,
            Self::NoCommonTransport { ours: own.transports, theirs },
            Self::OwnIdentity,
            Self::DescriptorLimit,
        ]
    }
}
