//! The wire format. `docs/protocol.md` describes it.

use tagwire_transport::Header;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Error, ErrorKind};

/// The version of the frames. Each side announces it in its first frame.
pub const PROTOCOL_VERSION: u16 = 1;

/// The longest inject. A payload up to this long always travels in its envelope.
pub const INJECT_SIZE: usize = 64;

/// The longest eager message, which is sent before the receiver asks for it, unless the credit
/// came with [`flag::ANY_LENGTH`].
pub(crate) const MAX_EAGER: usize = 1 << 20;

/// An atomic travels in pieces of this many bytes, so that a piece with its comparands is whole.
pub(crate) const ATOMIC_PIECE: usize = 448;
const _: () = assert!(size_of::<Transfer>() + 2 * ATOMIC_PIECE <= Header::WHOLE_BODY);

pub(crate) mod kind {
    // Requests: in order, and each spends an envelope.
    pub(crate) const SHORT: u8 = 1;
    /// Begins an eager message of several frames, or is a rendezvous's request to send (RTS).
    pub(crate) const LONG: u8 = 2;
    pub(crate) const WRITE: u8 = 3;
    pub(crate) const READ: u8 = 4;
    pub(crate) const ATOMIC: u8 = 5;
    // Data that was announced or asked for.
    pub(crate) const REPLY: u8 = 6;
    pub(crate) const DATA: u8 = 7;
    // Control: these overtake whatever waits.
    pub(crate) const RESULT: u8 = 8;
    /// Clear to send (CTS).
    pub(crate) const FETCH: u8 = 9;
    /// An operation's outcome. It ends a rendezvous (FIN).
    pub(crate) const DONE: u8 = 10;
    pub(crate) const CANCEL: u8 = 11;
    pub(crate) const WITHDRAW: u8 = 12;
    pub(crate) const CREDIT: u8 = 13;
    pub(crate) const WANT: u8 = 14;
    pub(crate) const RECALL: u8 = 15;
    pub(crate) const RETURN: u8 = 16;
    pub(crate) const CLOSE: u8 = 17;
    pub(crate) const HELLO: u8 = 18;
    // Requests of `Features::RANGES`: one piece of a list each.
    pub(crate) const WRITE_RANGES: u8 = 19;
    pub(crate) const READ_RANGES: u8 = 20;
    /// The request of `Features::PING`.
    pub(crate) const PING: u8 = 31;
}

pub(crate) mod flag {
    /// Remote completion data is present.
    pub(crate) const DATA: u8 = 1;
    /// A rendezvous: the payload waits at the sender.
    pub(crate) const RENDEZVOUS: u8 = 2;
    /// An `Offer` follows the `Transfer`: an rkey for an RDMA read, or an address for a CMA get.
    pub(crate) const OFFERED: u8 = 4;
    pub(crate) const ACK_ARRIVAL: u8 = 8;
    pub(crate) const ACK_MATCH: u8 = 16;
    /// An atomic returns the old values.
    pub(crate) const FETCHING: u8 = 32;
    /// A standby offer follows the `Transfer`. Only a wire that knows its peer to take them makes one.
    pub(crate) const STANDBY: u8 = 64;
    /// A piece ends its list of ranges.
    pub(crate) const LAST: u8 = 32;
    /// On `CREDIT`: until the next, credit may be spent on messages of any length.
    pub(crate) const ANY_LENGTH: u8 = 32;
}

/// Extensions of the protocol. Each side announces its own in `HELLO`, and a link uses those that
/// both have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features(pub(crate) u64);

impl Features {
    /// Plain version 1.
    pub const NONE: Self = Self(0);
    /// `DONE` may say that the receiver had no memory for a message.
    pub const NO_MEMORY: Self = Self(1);
    /// Reads and writes may be of lists of ranges.
    pub const RANGES: Self = Self(1 << 1);
    /// A side may ask for an answer and for credit, with no other effect.
    pub const PING: Self = Self(1 << 7);
    /// Credit may allow eager messages above 1 MiB.
    pub const LONG_EAGER: Self = Self(1 << 8);
    /// All that this release knows.
    pub const ALL: Self =
        Self(Self::NO_MEMORY.0 | Self::RANGES.0 | Self::PING.0 | Self::LONG_EAGER.0);

    pub(crate) fn has(self, feature: Self) -> bool {
        self.0 & feature.0 == feature.0
    }
}

/// Begins the body of `LONG`, `WRITE`, `READ`, `ATOMIC`, `REPLY` and the pieces of a list.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Transfer {
    /// The sender's name for it.
    pub(crate) id: u64,
    pub(crate) len: usize,
    /// Remote completion data; for an atomic, where this piece starts.
    pub(crate) data: u64,
    /// Into the region.
    pub(crate) offset: usize,
}

/// The outcome in a `DONE` or `WITHDRAW` frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Status {
    #[default]
    Ok = 0,
    Cancelled = 1,
    Withdrawn = 2,
    UnknownKey = 3,
    OutOfRange = 4,
    Denied = 5,
    NoMemory = 6,
}

impl Status {
    pub(crate) fn parse(code: u16, features: Features) -> Option<Self> {
        use Status::*;
        let all = [Ok, Cancelled, Withdrawn, UnknownKey, OutOfRange, Denied, NoMemory];
        all.get(usize::from(code)).copied().filter(|&status| status.known_to(features) == status)
    }

    /// What to tell a peer with these features.
    pub(crate) fn known_to(self, features: Features) -> Self {
        if self == Self::NoMemory && !features.has(Features::NO_MEMORY) { Self::Ok } else { self }
    }

    pub(crate) fn outcome(self) -> Result<(), Error> {
        let (kind, text) = match self {
            Self::Ok => return Ok(()),
            Self::Cancelled => return Err(Error::cancelled()),
            Self::Withdrawn => (
                ErrorKind::Withdrawn,
                "the sender gave up on this message part-way, as after a timeout",
            ),
            Self::UnknownKey => (
                ErrorKind::UnknownKey,
                "no region has this key; it is wrong or was revoked, so ask the target for a new one",
            ),
            Self::OutOfRange => {
                (ErrorKind::OutOfRange, "the offset and length reach beyond the end of the region")
            }
            Self::NoMemory => (ErrorKind::System, "its system had no memory for this message"),
            Self::Denied => (
                ErrorKind::Denied,
                "the region's rights do not allow this access; the target must register it with more",
            ),
        };
        Err(Error::fixed(kind, text))
    }
}

/// What a peer did wrong.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Violation(pub(crate) &'static str);

#[inline]
pub(crate) fn header(kind: u8, word: u64) -> Header {
    Header { kind, word, ..Header::default() }
}

pub(crate) fn status_header(kind: u8, id: u64, status: Status) -> Header {
    Header { short: status as u16, ..header(kind, id) }
}
