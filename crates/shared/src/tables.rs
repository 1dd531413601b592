//! A shared endpoint's peers, regions and counters.

use tagwire_engine::{Pending, Traffic, Usage};
use tagwire_runtime::{Fallback, PeerInfo};
use tagwire_worker::internal::{Resolved, insert, invalid, one, rejected};
use tagwire_worker::{
    Access, Address, Buffer, Count, Counted, CounterId, Error, Peer, PeerState, Plain, RegionId,
    Rejected, RemoteKey, Result, TransportKind,
};
#[cfg(doc)]
use tagwire_worker::{Endpoint, Worker};

use crate::SharedEndpoint;

macro_rules! forward {
    ($($owner:ident::$name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[doc = concat!("As [`", stringify!($owner), "::", stringify!($name), "`].")]
        pub fn $name(&self, $($argument: $type),*) -> Result<$output> {
            self.with(|endpoint| endpoint.$name($($argument),*))
        }
    )*};
}

impl SharedEndpoint {
    forward! {
        Endpoint::address() -> Address;
        Endpoint::service_address() -> Option<Address>;
        Endpoint::peer_state(peer: Peer) -> PeerState;
        Endpoint::peer_info(peer: Peer) -> PeerInfo;
        Endpoint::abort(peer: Peer) -> ();
        Endpoint::discard_from(peer: Peer) -> usize;
        Endpoint::traffic() -> Vec<(TransportKind, Traffic)>;
        Endpoint::fallbacks() -> Vec<Fallback>;
        Endpoint::usage() -> Usage;
        Endpoint::report() -> String;
        Worker::key(region: RegionId) -> RemoteKey;
        Worker::deregister(region: RegionId) -> Buffer;
        Endpoint::bind_counter(counted: Counted, counter: CounterId) -> ();
        Worker::close_counter(counter: CounterId) -> ();
        Worker::add_to_counter_errors(counter: CounterId, amount: u64) -> ();
        Worker::count(counter: CounterId) -> Count;
        Worker::add_to_counter(counter: CounterId, amount: u64) -> ();
        Worker::set_counter(counter: CounterId, new: u64) -> ();
        Worker::set_counter_errors(counter: CounterId, new: u64) -> ();
        Worker::bind_region_counter(region: RegionId, counter: CounterId) -> ();
    }

    /// As [`Endpoint::insert`]. Only this call waits while a host name is looked up.
    pub fn insert(&self, address: &Address) -> Result<Peer> {
        let address = Resolved::new(address)?;
        self.with(|endpoint| insert(endpoint, address))
    }

    /// As [`Endpoint::peers`]; empty once it is closed.
    pub fn peers(&self) -> Vec<Peer> {
        self.with(|endpoint| Ok(endpoint.peers())).unwrap_or_default()
    }

    /// As [`Endpoint::pending`]; empty once it is closed.
    pub fn pending(&self) -> Vec<Pending> {
        self.with(|endpoint| Ok(endpoint.pending())).unwrap_or_default()
    }

    /// As [`Worker::open_counter`]. It fails only in a forked child.
    pub fn open_counter(&self) -> Result<CounterId> {
        self.with(|endpoint| Ok(endpoint.open_counter()))
    }

    /// As [`Worker::register_with_key`].
    pub fn register_with_key(
        &self,
        buffer: impl Into<Buffer>,
        access: Access,
        key: RemoteKey,
    ) -> Result<RegionId, Rejected> {
        let mut buffers = one(buffer);
        self.with(|endpoint| {
            Ok(endpoint.register_with_key(buffers.pop().expect("it has one"), access, key))
        })
        .unwrap_or_else(|error| Err(rejected(error, buffers)))
    }

    /// As [`Worker::register`]. Peers' accesses need no call of this side's.
    pub fn register(
        &self,
        buffer: impl Into<Buffer>,
        access: Access,
    ) -> Result<RegionId, Rejected> {
        let mut buffers = one(buffer);
        self.with(|endpoint| Ok(endpoint.register(buffers.pop().expect("there is one"), access)))
            .unwrap_or_else(|error| Err(rejected(error, buffers)))
    }

    /// Fills `into` from one of this side's regions, starting `offset` bytes in. No peer writes
    /// during the copy; a write that has not completed may show in part.
    pub fn read_region<T: Plain>(
        &self,
        region: RegionId,
        offset: usize,
        into: &mut [T],
    ) -> Result<()> {
        let into = zerocopy::IntoBytes::as_mut_bytes(into);
        self.with(|endpoint| {
            let from = endpoint.region(region)?.get(offset..).and_then(|it| it.get(..into.len()));
            into.copy_from_slice(from.ok_or_else(beyond_region)?);
            Ok(())
        })
    }

    /// Copies `data` into one of this side's regions, starting `offset` bytes in.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let endpoint = SharedEndpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// # let region = endpoint.register(vec![0u64; 4], Access::READ_WRITE)?;
    /// # let key = endpoint.key(region)?;
    /// endpoint.write_region(region, 8, &[5u64])?;
    /// assert_eq!(endpoint.fetch_add(peer, (key, 8), 1u64)?, 5);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn write_region<T: Plain>(
        &self,
        region: RegionId,
        offset: usize,
        data: &[T],
    ) -> Result<()> {
        let data = zerocopy::IntoBytes::as_bytes(data);
        self.with(|endpoint| {
            let rest = endpoint.region_mut(region)?.get_mut(offset..);
            let into = rest.and_then(|it| it.get_mut(..data.len()));
            into.ok_or_else(beyond_region)?.copy_from_slice(data);
            Ok(())
        })
    }
}

fn beyond_region() -> Error {
    invalid("the range reaches beyond the region; its offset is in bytes")
}
