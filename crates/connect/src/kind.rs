//! The names of the transports, and sets of them.

use std::fmt;
use std::str::FromStr;

use crate::Error;

/// A transport. Those that join two endpoints come in order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum TransportKind {
    // The numbers are sent in the handshake.
    /// Shared memory.
    Shm = 0,
    /// Omni-Path's PSM2.
    Psm2 = 1,
    /// TrueScale's PSM.
    Psm = 2,
    /// InfiniBand and RoCE.
    Verbs = 3,
    /// An IP socket.
    Tcp = 4,
    /// From an endpoint to its own address. Shown as `self`.
    Loopback = 5,
}

impl TransportKind {
    const ALL: [Self; 6] =
        [Self::Shm, Self::Psm2, Self::Psm, Self::Verbs, Self::Tcp, Self::Loopback];

    /// The name in settings and reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Shm => "shm",
            Self::Psm2 => "psm2",
            Self::Psm => "psm",
            Self::Verbs => "verbs",
            Self::Tcp => "tcp",
            Self::Loopback => "self",
        }
    }
}

impl fmt::Display for TransportKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for TransportKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let known = Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(text));
        known.ok_or_else(|| Error::UnknownTransport(text.into()))
    }
}

/// Transports that may join two endpoints. An endpoint always reaches itself, so
/// [`TransportKind::Loopback`] is accepted but never a member. The default is all of them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TransportSet(u8);

impl TransportSet {
    /// Every transport.
    pub const fn all() -> Self {
        Self((1 << TransportKind::Loopback as u8) - 1)
    }

    /// No transport.
    pub const fn empty() -> Self {
        Self(0)
    }

    /// This set and `kind`.
    #[must_use]
    pub const fn with(self, kind: TransportKind) -> Self {
        Self::from_bits(self.0 | 1 << kind as u8)
    }

    /// This set less `kind`.
    #[must_use]
    pub const fn without(self, kind: TransportKind) -> Self {
        Self(self.0 & !(1 << kind as u8))
    }

    /// The members of both sets.
    #[must_use]
    pub const fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// Whether `kind` is a member.
    pub const fn contains(self, kind: TransportKind) -> bool {
        self.0 >> kind as u8 & 1 == 1
    }

    /// Whether there are no members.
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The members, best first.
    pub fn iter(self) -> impl Iterator<Item = TransportKind> {
        TransportKind::ALL.into_iter().filter(move |&kind| self.contains(kind))
    }

    pub(crate) const fn bits(self) -> u8 {
        self.0
    }

    /// Ignores the transports of later versions.
    pub(crate) const fn from_bits(bits: u8) -> Self {
        Self(bits & Self::all().0)
    }
}

impl Default for TransportSet {
    fn default() -> Self {
        Self::all()
    }
}

impl From<TransportKind> for TransportSet {
    fn from(kind: TransportKind) -> Self {
        Self::empty().with(kind)
    }
}

impl<const N: usize> From<[TransportKind; N]> for TransportSet {
    fn from(kinds: [TransportKind; N]) -> Self {
        kinds.into_iter().collect()
    }
}

impl FromIterator<TransportKind> for TransportSet {
    fn from_iter<I: IntoIterator<Item = TransportKind>>(kinds: I) -> Self {
        kinds.into_iter().fold(Self::empty(), Self::with)
    }
}

impl FromStr for TransportSet {
    type Err = Error;

    /// Parses a comma list, or `all`.
    fn from_str(text: &str) -> Result<Self, Error> {
        if text.trim().eq_ignore_ascii_case("all") {
            return Ok(Self::all());
        }
        let mut names = text.split([',', ' ']).filter(|name| !name.trim().is_empty()).peekable();
        if names.peek().is_none() {
            return Err(Error::UnknownTransport(text.trim().into()));
        }
        names.map(str::parse::<TransportKind>).collect()
    }
}

impl fmt::Display for TransportSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return TransportKind::Loopback.fmt(f);
        }
        f.pad(&self.iter().map(TransportKind::name).collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for TransportSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}
