//! Why a handshake fails, and the refusal that tells the initiator.

use std::ops::RangeInclusive;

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
    /// The message that tells an initiator. Its layout is the same in every version.
    pub(crate) fn refusal(&self, profile: &Profile) -> Vec<u8> {
        let code = match self {
            Self::Malformed => return Vec::new(),
            Self::Version { .. } => 1,
            Self::WrongIdentity => 2,
            Self::NoService => 3,
            Self::KeyMissing => 4,
            Self::KeyUnexpected => 5,
            Self::WrongProof => 6,
            Self::NoCommonTransport { .. } => 7,
            Self::OwnIdentity => 8,
            Self::DescriptorLimit => 9,
        };
        let [first, last] = [profile.versions.start(), profile.versions.end()];
        let (bits, added) = profile.transports.encode();
        let body = [&first.to_le_bytes()[..], &last.to_le_bytes(), &[code, bits], &added];
        wire::message(Kind::Refusal, &body.concat())
    }

    pub(super) fn from_refusal(mut fields: Fields<'_>, profile: &Profile) -> Option<Self> {
        let versions = fields.short()?..=fields.short()?;
        let (code, theirs) = (fields.byte()?, TransportSet::decode(fields.byte()?, fields));
        Some(match code {
            1 => Self::Version { ours: profile.versions.clone(), theirs: versions },
            2 => Self::WrongIdentity,
            3 => Self::NoService,
            4 => Self::KeyMissing,
            5 => Self::KeyUnexpected,
            6 => Self::WrongProof,
            7 => Self::NoCommonTransport { ours: profile.transports, theirs },
            8 => Self::OwnIdentity,
            9 => Self::DescriptorLimit,
            _ => return None,
        })
    }
}
