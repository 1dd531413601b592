//! Memory that peers may read and write.

use std::fmt;
use std::ops::BitOr;

use foldhash::HashMap;
use tagwire_transport::SpanMut;

use crate::rendezvous::Inbound;
use crate::roster::Roster;
use crate::slab::{InKey, OutKey, Slab};
use crate::window::Pages;
use crate::wire::Status;
use crate::{CounterId, Engine, Error, ErrorKind, RegionId, Wire};

/// What peers may do to a region. Combine with `|`. An atomic needs `WRITE`, and `READ` if it fetches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access(u8);

impl Access {
    /// Nothing.
    pub const NONE: Self = Self(0);
    /// Read it.
    pub const READ: Self = Self(1);
    /// Write it.
    pub const WRITE: Self = Self(2);
    /// Both.
    pub const READ_WRITE: Self = Self(3);

    /// Whether this includes all of `other`.
    pub fn allows(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The permission to access a region.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RemoteKey(u64);

impl RemoteKey {
    /// The length of the binary form.
    pub const LEN: usize = 9;
    const FORMAT: u8 = 1;

    /// The key with this number, for interfaces that pass keys as numbers.
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// The key's number.
    pub const fn to_bits(self) -> u64 {
        self.0
    }

    /// The binary form, to send or store: a format version, then the number in little-endian order.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let mut bytes = [Self::FORMAT; Self::LEN];
        bytes[1..].copy_from_slice(&self.0.to_le_bytes());
        bytes
    }

    /// Reads the binary form.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        if let [Self::FORMAT, number @ ..] = bytes
            && let Ok(number) = number.try_into()
        {
            return Ok(Self(u64::from_le_bytes(number)));
        }
        let fault = match bytes {
            [format, ..] if bytes.len() == Self::LEN => format!(
                "a remote key has format {format}, but this release reads {}; upgrade tagwire",
                Self::FORMAT
            ),
            _ => format!(
                "a remote key has {} bytes, not {}; pass exactly what `to_bytes` gave",
                Self::LEN,
                bytes.len()
            ),
        };
        Err(Error::new(ErrorKind::InvalidInput, fault))
    }
}

/// Keys are secrets, so logs do not show them.
impl fmt::Debug for RemoteKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RemoteKey(..)")
    }
}

#[derive(Debug)]
pub(super) struct Region {
    memory: SpanMut,
    key: RemoteKey,
    /// The offset at which peers find the first byte.
    pub(super) origin: usize,
    access: Access,
    pub(super) counter: Option<CounterId>,
    /// A pull into it may be under way.
    pub(super) pulled_into: bool,
    /// Peers' accesses that may be under way.
    pub(super) writes: Roster<InKey>,
    pub(super) reads: Roster<OutKey>,
    /// Holds `memory`, if the region serves a window.
    pub(super) window: Option<Pages>,
}

#[derive(Debug)]
pub(crate) struct Regions {
    pub(super) table: Slab<RegionId, Region>,
    by_key: HashMap<u64, RegionId>,
    /// Where a piece of an atomic is put together.
    pub(super) piece: Vec<u8>,
}

impl Regions {
    pub(crate) fn new(salt: u32) -> Self {
        Self { table: Slab::new(salt), by_key: HashMap::default(), piece: Vec::new() }
    }

    /// The memory that a peer asks for, if it may have it.
    pub(crate) fn locate(
        &self,
        key: u64,
        offset: usize,
        len: usize,
        access: Access,
    ) -> Result<(RegionId, SpanMut), Status> {
        let &id = self.by_key.get(&key).ok_or(Status::UnknownKey)?;
        let region = &self.table[id];
        if region.window.as_ref().is_some_and(|window| !window.is_live()) {
            return Err(Status::UnknownKey);
        }
        if !region.access.allows(access) {
            return Err(Status::Denied);
        }
        let offset = offset.checked_sub(region.origin).ok_or(Status::OutOfRange)?;
        if offset.checked_add(len).is_none_or(|end| end > region.memory.len()) {
            return Err(Status::OutOfRange);
        }
        Ok((id, region.memory.skip(offset).take(len)))
    }
}

impl Engine {
    /// Opens `memory` to every peer of every endpoint that presents `key`.
    pub fn register(
        &mut self,
        memory: SpanMut,
        access: Access,
        key: RemoteKey,
    ) -> Result<RegionId, Error> {
        if self.regions.by_key.contains_key(&key.0) {
            let text = "a region has this key already; choose another";
            return Err(Error::fixed(ErrorKind::Busy, text));
        }
        let (origin, counter, pulled_into, writes, reads, window) = Default::default();
        let region =
            Region { memory, key, origin, access, counter, pulled_into, writes, reads, window };
        let id = self.regions.table.insert(region);
        self.regions.by_key.insert(key.0, id);
        Ok(id)
    }

    /// A region's key.
    pub fn region_key(&self, region: RegionId) -> Result<RemoteKey, Error> {
        Ok(self.regions.table.get(region).ok_or_else(unknown_region)?.key)
    }

    /// Counts the writes and changing atomics that reach a region.
    pub fn bind_region_counter(
        &mut self,
        region: RegionId,
        counter: CounterId,
    ) -> Result<(), Error> {
        self.counters.check(counter)?;
        self.regions.table.get_mut(region).ok_or_else(unknown_region)?.counter = Some(counter);
        Ok(())
    }

    /// Makes sure that nothing writes to a region before the next call to the engine. Pulls into it
    /// go on in frames.
    pub fn quiesce(&mut self, wire: &mut impl Wire, region: RegionId) -> Result<(), Error> {
        let state = self.regions.table.get_mut(region).ok_or_else(unknown_region)?;
        if std::mem::take(&mut state.pulled_into) {
            for key in state.writes.live(|key| self.inbound.get(key).is_some_and(Inbound::is_write))
            {
                self.stop_pull(wire, key);
                self.proceed(key);
            }
        }
        Ok(())
    }

    /// Revokes a region's key. Accesses under way fail, and nothing touches the memory afterwards.
    pub fn deregister(&mut self, wire: &mut impl Wire, region: RegionId) -> Result<(), Error> {
        let mut state = self.regions.table.remove(region).ok_or_else(unknown_region)?;
        self.regions.by_key.remove(&state.key.0);
        for key in state.writes.live(|key| self.inbound.get(key).is_some_and(Inbound::is_write)) {
            self.discard_inbound(wire, key, Status::UnknownKey);
        }
        for key in state.reads.live(|key| self.outbound.get(key).is_some()) {
            // If all of it is with the wire, the read succeeds.
            match self.outbound[key].is_sent() {
                true => self.retire(wire, key, Ok(())),
                false => self.withdraw(wire, key, Status::UnknownKey, Error::cancelled()),
            }
        }
        self.answer_now(wire);
        Ok(())
    }
}

fn unknown_region() -> Error {
    Error::invalid("this region was deregistered, or belongs to another worker")
}

/// Makes `origin` the offset at which peers find the region's first byte.
pub fn set_origin(engine: &mut Engine, region: RegionId, origin: usize) {
    if let Some(region) = engine.regions.table.get_mut(region) {
        region.origin = origin;
    }
}
