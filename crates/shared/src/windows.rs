//! A shared endpoint's windows, and those of its peers.

use std::time::Duration;

use tagwire_worker::{Access, Peer, RemoteWindow, Result, Window, WindowKey, WindowMemory};

use crate::SharedEndpoint;

impl SharedEndpoint {
    /// As [`Worker::allocate_window`](tagwire_worker::Worker::allocate_window).
    ///
    /// ```
    /// # use tagwire::*;
    /// # let endpoint = SharedEndpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// let window = endpoint.allocate_window(64, Access::READ_WRITE)?;
    /// window.write(8, &[5u64])?;
    /// let remote = endpoint.attach_window(peer, window.key(), None)?;
    /// assert_eq!(endpoint.fetch_add(peer, remote.at(8), 1u64)?, 5);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn allocate_window(&self, len: usize, access: Access) -> Result<Window> {
        self.with(|endpoint| endpoint.allocate_window(len, access))
    }

    /// As [`Endpoint::attach_window`](tagwire_worker::Endpoint::attach_window).
    pub fn attach_window(
        &self,
        peer: Peer,
        key: WindowKey,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<RemoteWindow> {
        // So that the call under the lock waits for nothing.
        self.connect(peer, timeout)?;
        self.with(|endpoint| endpoint.attach_window(peer, key, Duration::ZERO))
    }

    /// As [`Endpoint::map_window`](tagwire_worker::Endpoint::map_window).
    pub fn map_window(
        &self,
        peer: Peer,
        key: WindowKey,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<WindowMemory> {
        self.connect(peer, timeout)?;
        self.with(|endpoint| endpoint.map_window(peer, key, Duration::ZERO))
    }
}
