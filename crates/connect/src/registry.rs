//! The transports that this process knows of, and how the handshake names them.
//!
//! A [`TransportKind`] is named, parsed and ranked without an endpoint at hand, so what it stands
//! for is kept for the whole process. Which transports an endpoint uses is not.

use std::sync::OnceLock;

use tagwire_transport::{Driver, DriverInfo, Locality, Transport};

use crate::secret::derive;
use crate::{Error, TransportKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) info: DriverInfo,
    /// Whether the negotiation has a round for [`Transport::prove`].
    pub(crate) proves: bool,
}

impl Entry {
    const fn new(name: &'static str, wire_id: u16, rank: u16, locality: Locality) -> Self {
        Self { info: DriverInfo { name, wire_id, rank, locality }, proves: false }
    }
}

/// The first release's [`TransportKind`]s have a name and an order without a driver, and its
/// [`Connector`](crate::Connector) negotiates them without one. No later transport belongs here.
const RELEASED: [Entry; 6] = [
    Entry::new("shm", 0, 100, Locality::Host),
    Entry::new("psm2", 1, 200, Locality::Fabric),
    Entry::new("psm", 2, 300, Locality::Fabric),
    Entry { proves: true, ..Entry::new("verbs", 3, 400, Locality::Fabric) },
    Entry::new("tcp", 4, 500, Locality::Ip),
    Entry::new("self", 5, u16::MAX, Locality::Host),
];

static ADDED: [OnceLock<Entry>; 10] = [const { OnceLock::new() }; 10];

impl TransportKind {
    /// The kind of the transport that `driver` makes. From here on this process knows its name.
    ///
    /// # Errors
    /// If another transport has its name or wire id, or ten have been added already.
    pub fn register<D: Driver>(driver: &D) -> Result<Self, Error> {
        let new = Entry { info: driver.info(), proves: D::Transport::PROVES };
        let DriverInfo { name, wire_id, .. } = new.info;
        let refuse =
            |why: &str| Err(Error::Setting(format!("cannot add the transport `{name}`: {why}")));
        let is_plain = name.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        if !is_plain || ["", "all", "self"].contains(&name) {
            return refuse(
                "name it with lowercase letters, digits and `-`, and not `all` or `self`",
            );
        }
        let entries = RELEASED.iter().chain(ADDED.iter().map(|slot| slot.get_or_init(|| new)));
        for (kind, entry) in Self::ALL.into_iter().zip(entries) {
            // A proving round suits a transport that needs none, such as the stand-in for verbs.
            if entry.info == new.info && (entry.proves || !new.proves) {
                return Ok(kind);
            } else if entry.info.name == name || entry.info.wire_id == wire_id {
                return refuse(&format!("{kind} has its name or its wire id; choose others"));
            }
        }
        refuse("a process can add only ten")
    }

    /// `None` for a kind that nothing has registered.
    pub(crate) fn entry(self) -> Option<&'static Entry> {
        RELEASED.get(self as usize).or_else(|| ADDED[self as usize - RELEASED.len()].get())
    }

    pub(crate) fn is(self, locality: Locality) -> bool {
        self.entry().is_some_and(|entry| entry.info.locality == locality)
    }

    pub(crate) fn proves(self) -> bool {
        self.entry().is_some_and(|entry| entry.proves)
    }

    /// The wire id, and a digest of what both ends must agree on to keep their negotiation in step.
    pub(crate) fn announcement(self) -> Option<[u8; 6]> {
        let Entry { info, proves } = *self.entry()?;
        let ([low, high], rules) =
            (info.wire_id.to_le_bytes(), [info.locality as u8, proves.into()]);
        let parts = [&info.rank.to_le_bytes()[..], &rules, info.name.as_bytes()];
        let [a, b, c, d] = derive("tagwire transport", &parts);
        Some([low, high, a, b, c, d])
    }
}
