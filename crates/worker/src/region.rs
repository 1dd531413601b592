//! Memory that peers may read and write.

use tagwire_transport::{Pin, SpanMut};

use crate::operation::invalid;
use crate::{
    Access, Buffer, CounterId, Error, ErrorKind, Plain, RegionId, Rejected, RemoteKey, Result,
    Worker,
};

/// Smaller regions are never moved by an adapter, so registering them with one gains nothing.
const WORTH_PINNING: usize = 32 << 10;

#[derive(Debug, Default)]
pub(crate) struct Exposed {
    /// First, so that it is dropped before the memory.
    pub(crate) pin: Option<Pin>,
    /// `None` for memory that came as a pointer.
    pub(crate) buffer: Option<Buffer>,
}

impl Worker {
    /// Opens a buffer to every peer that presents the region's key, which cannot be guessed.
    /// Peers' accesses happen while this worker makes progress.
    ///
    /// ```
    /// use tagwire::{Access, Endpoint};
    ///
    /// let mut endpoint = Endpoint::open()?;
    /// let region = endpoint.register(vec![0u64; 4], Access::READ_WRITE)?;
    /// let key = endpoint.key(region)?; // Send `key.to_bytes()` to a peer.
    ///
    /// let peer = endpoint.insert(&endpoint.address()?)?;
    /// endpoint.write(peer, (key, 8), &[5u64, 6])?;
    /// assert_eq!(endpoint.fetch_add(peer, (key, 8), 10u64)?, 5);
    /// assert_eq!(endpoint.region::<u64>(region)?, [0, 15, 6, 0]);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    #[doc(alias("memory region", "one-sided"))]
    pub fn register(
        &mut self,
        buffer: impl Into<Buffer>,
        access: Access,
    ) -> Result<RegionId, Rejected> {
        self.expose(buffer.into(), access, random_key())
    }

    /// Like [`Worker::register`], with a key that the caller chooses and no other region has.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// let key = RemoteKey::from_bits(42);
    /// let region = endpoint.register_with_key(vec![0u8; 8], Access::READ, key)?;
    /// assert_eq!(RemoteKey::from_bytes(&endpoint.key(region)?.to_bytes())?, key);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn register_with_key(
        &mut self,
        buffer: impl Into<Buffer>,
        access: Access,
        key: RemoteKey,
    ) -> Result<RegionId, Rejected> {
        self.expose(buffer.into(), access, Ok(key))
    }

    pub(crate) fn register_span(
        &mut self,
        memory: SpanMut,
        access: Access,
        key: RemoteKey,
    ) -> Result<RegionId> {
        let (engine, wire) = self.runtime.parts()?;
        let region = engine.register(memory, access, key)?;
        let pin = (memory.len() >= WORTH_PINNING).then(|| wire.pin(memory)).flatten();
        self.regions.insert(region, Exposed { pin, buffer: None });
        Ok(region)
    }

    /// The remote key (rkey) that peers need for a region.
    #[doc(alias = "rkey")]
    pub fn key(&self, region: RegionId) -> Result<RemoteKey> {
        self.runtime.engine().region_key(region)
    }

    /// Counts the writes and changing atomics that reach a region.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// # let region = endpoint.register(vec![0u64; 4], Access::READ_WRITE)?;
    /// # let key = endpoint.key(region)?;
    /// let writes = endpoint.open_counter();
    /// endpoint.bind_region_counter(region, writes)?;
    /// endpoint.inject_write(peer, key, &[5u64])?;
    /// endpoint.wait_counter(writes, 1, None)?;
    /// assert_eq!(endpoint.region::<u64>(region)?[0], 5);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn bind_region_counter(&mut self, region: RegionId, counter: CounterId) -> Result<()> {
        self.runtime.engine_mut().bind_region_counter(region, counter)
    }

    /// A region's contents. No peer writes to it while it is borrowed; a write that has not
    /// completed may show in part.
    pub fn region<T: Plain>(&mut self, region: RegionId) -> Result<&[T]> {
        self.quiet_buffer(region)?.as_slice()
    }

    /// Like [`Worker::region`], for changing them. A peer's read that is under way may see old
    /// and new bytes.
    pub fn region_mut<T: Plain>(&mut self, region: RegionId) -> Result<&mut [T]> {
        self.quiet_buffer(region)?.as_mut_slice()
    }

    fn quiet_buffer(&mut self, region: RegionId) -> Result<&mut Buffer> {
        let (engine, wire) = self.runtime.parts()?;
        engine.quiesce(wire, region)?;
        let buffer = self.regions.get_mut(&region).and_then(|exposed| exposed.buffer.as_mut());
        buffer.ok_or_else(|| invalid("this region was registered by pointer; read it through that"))
    }

    /// Revokes a region's key and gives its buffer back (an empty one, if it came as a pointer).
    /// Accesses that are under way fail, and nothing touches the memory afterwards.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// # let region = endpoint.register(vec![0u64; 4], Access::READ_WRITE)?;
    /// # let key = endpoint.key(region)?;
    /// endpoint.region_mut::<u64>(region)?[0] = 5;
    /// assert_eq!(endpoint.deregister(region)?.as_slice::<u64>()?, [5, 0, 0, 0]);
    /// assert_eq!(endpoint.write(peer, key, &[6u64]).unwrap_err().kind(), ErrorKind::UnknownKey);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn deregister(&mut self, region: RegionId) -> Result<Buffer> {
        let (engine, wire) = self.runtime.parts()?;
        engine.deregister(wire, region)?;
        let buffer = self.regions.remove(&region).and_then(|exposed| exposed.buffer);
        Ok(buffer.unwrap_or_else(|| Vec::<u8>::new().into()))
    }
}

pub(crate) fn random_key() -> Result<RemoteKey> {
    getrandom::u64().map(RemoteKey::from_bits).map_err(|error| {
        Error::new(ErrorKind::System, format!("the system gives no random numbers: {error}"))
    })
}
