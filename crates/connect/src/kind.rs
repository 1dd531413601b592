//! The names of the transports, and sets of them.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use tagwire_transport::Locality;

use crate::Error;
use crate::wire::Fields;

macro_rules! kinds {
    ($($(#[$doc:meta])* $name:ident = $number:literal,)* ; $($spare:ident)*) => {
        /// A transport: one of the first release, or one that [`TransportKind::register`] gave.
        /// They are ordered by rank, best first.
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum TransportKind {
            $($(#[$doc])* $name = $number,)*
            $(#[doc(hidden)] $spare,)*
        }

        impl TransportKind {
            pub(crate) const ALL: [Self; 16] = [$(Self::$name,)* $(Self::$spare,)*];
        }

        impl fmt::Debug for TransportKind {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str([$(stringify!($name)),*].get(*self as usize).unwrap_or(&self.name()))
            }
        }
    };
}

// The numbers are places in this process's registry, and mean nothing to a peer.
kinds! {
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
    ; Added0 Added1 Added2 Added3 Added4 Added5 Added6 Added7 Added8 Added9
}

impl TransportKind {
    /// The name in settings and reports.
    pub fn name(self) -> &'static str {
        self.entry().map_or("unregistered", |entry| entry.info.name)
    }
}

impl Ord for TransportKind {
    fn cmp(&self, other: &Self) -> Ordering {
        let key = |it: &Self| (it.entry().map(|it| (it.info.rank, it.info.wire_id)), *it as u8);
        key(self).cmp(&key(other))
    }
}

impl PartialOrd for TransportKind {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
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
        let mut known = TransportSet::registered().iter().chain([Self::Loopback]);
        known
            .find(|kind| kind.name().eq_ignore_ascii_case(text))
            .ok_or_else(|| Error::UnknownTransport(text.into()))
    }
}

/// Transports that may join two endpoints. An endpoint always reaches itself, so
/// [`TransportKind::Loopback`] is accepted but never a member. The default is
/// [`TransportSet::all`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TransportSet(u16);

impl TransportSet {
    /// Every transport of the first release.
    pub const fn all() -> Self {
        Self((1 << TransportKind::Loopback as u8) - 1)
    }

    /// Those, and all that this process has [registered](TransportKind::register).
    pub fn registered() -> Self {
        TransportKind::ALL.into_iter().filter(|kind| kind.entry().is_some()).collect()
    }

    /// No transport.
    pub const fn empty() -> Self {
        Self(0)
    }

    /// This set and `kind`.
    #[must_use]
    pub const fn with(self, kind: TransportKind) -> Self {
        Self(self.0 | 1 << kind as u8).without(TransportKind::Loopback)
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
        let mut members =
            Vec::from_iter(TransportKind::ALL.into_iter().filter(|&it| self.contains(it)));
        members.sort();
        members.into_iter()
    }

    /// The members that reach only this host, and so need a Unix socket.
    pub(crate) fn local(self) -> Self {
        self.iter().filter(|kind| kind.is(Locality::Host)).collect()
    }

    /// What is left to try on a TCP socket once a Unix one has given way to it.
    pub(crate) fn after_unix(self) -> Self {
        let left = self.iter().skip_while(|kind| !kind.is(Locality::Ip));
        left.filter(|kind| !kind.is(Locality::Host)).collect()
    }

    /// The set in a handshake: a bit for each released member, and an announcement of each other.
    /// The announcements go last in a message, where a peer of the first release ignores them.
    pub(crate) fn encode(self) -> (u8, Vec<u8>) {
        let added = Self(self.0 & !Self::all().0).iter().filter_map(TransportKind::announcement);
        (self.intersection(Self::all()).0 as u8, added.flatten().collect())
    }

    /// Leaves out what this process does not know, or knows differently.
    pub(crate) fn decode(bits: u8, Fields(rest): Fields<'_>) -> Self {
        let announced = |kind: &TransportKind| {
            !rest.is_empty()
                && kind.announcement().is_some_and(|it| rest.as_chunks().0.contains(&it))
        };
        let released = Self(bits.into()).intersection(Self::all());
        TransportKind::ALL.into_iter().filter(announced).fold(released, Self::with)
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
            return Ok(Self::registered());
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
