//! Memory that peers reach while its owner is in no call.

mod key;
mod memory;
mod short;

use std::borrow::BorrowMut;
use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use tagwire_engine::internal::Terms;
use tagwire_runtime::window::{Allocation, Release, Way};

pub use self::key::WindowKey;
pub use self::memory::WindowMemory;
use crate::region::random_key;
use crate::{Access, Endpoint, Peer, RemoteKey, Result, RmaOptions, Worker};

/// Memory that peers read, write and apply atomics to at any time, from
/// [`Worker::allocate_window`]. It has the methods of [`WindowMemory`].
///
/// Dropping it frees it, and so does dropping its worker as far as peers are concerned: their
/// accesses then fail with `UnknownKey`.
#[doc(alias("MPI_Win", "symmetric heap", "one-sided", "passive target"))]
pub struct Window {
    /// First, so that an adapter lets go of the memory before that is unmapped.
    allocation: Allocation,
    memory: WindowMemory,
}

impl Window {
    /// What peers need for [`Endpoint::attach_window`].
    pub fn key(&self) -> WindowKey {
        WindowKey(self.allocation.directions)
    }
}

/// Frees a window but for its memory, which stays shared with those who have mapped it.
pub fn into_memory(window: Window) -> WindowMemory {
    window.memory
}

impl Deref for Window {
    type Target = WindowMemory;

    #[inline]
    fn deref(&self) -> &WindowMemory {
        &self.memory
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").field("len", &self.len()).finish_non_exhaustive()
    }
}

/// How accesses get to a peer's window. On any path, the owner's progress serves an access that
/// carries remote completion data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WindowPath {
    /// Reads, writes, lists of ranges and atomics are this process's loads and stores.
    Mapped,
    /// The adapter reads and writes memory that is in one piece. The owner's progress serves lists
    /// and the rest, atomics too, since an adapter's are not atomic against a processor's.
    Adapter,
    /// The owner's progress serves every access, as for a region.
    Served,
}

/// A peer's window, from [`Endpoint::attach_window`]. Accesses take its [path](Self::path) for as
/// long as this lives.
#[derive(Debug)]
#[must_use = "dropping it detaches the window"]
pub struct RemoteWindow {
    terms: Terms,
    way: Way,
    _release: Release,
}

impl RemoteWindow {
    /// `offset` bytes into the window, for the reads, writes and atomics of every style.
    #[inline]
    pub fn at(&self, offset: usize) -> RmaOptions {
        RmaOptions::new(self.key(), offset)
    }

    /// The key for calls that take one.
    #[inline]
    pub fn key(&self) -> RemoteKey {
        self.terms.key
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.terms.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Which accesses need no call of the owner's.
    pub fn path(&self) -> WindowPath {
        match self.way {
            Way::Mapped => WindowPath::Mapped,
            Way::Adapter => WindowPath::Adapter,
            Way::Served(_) => WindowPath::Served,
        }
    }

    /// Why its path is [`WindowPath::Served`], if it is.
    pub fn remark(&self) -> Option<&str> {
        if let Way::Served(why) = &self.way { Some(why) } else { None }
    }
}

impl Worker {
    /// Allocates `len` zeroed bytes that peers reach without this side's help: by loads and stores
    /// over shared memory, and by the adapter over verbs. Over other transports this worker's
    /// progress serves them. A window keeps one descriptor.
    ///
    /// ```
    /// use std::sync::atomic::Ordering::Acquire;
    /// use tagwire::{Access, Endpoint, WindowKey, WindowPath};
    ///
    /// let mut endpoint = Endpoint::open()?;
    /// let window = endpoint.allocate_window(4096, Access::READ_WRITE)?;
    /// let published = window.key().to_bytes(); // Send this to a peer.
    ///
    /// let peer = endpoint.insert(&endpoint.address()?)?;
    /// let remote = endpoint.attach_window(peer, WindowKey::from_bytes(&published)?, None)?;
    /// assert_eq!(remote.path(), WindowPath::Mapped);
    /// endpoint.write(peer, remote.at(8), &[5u64])?;
    /// assert_eq!(endpoint.fetch_add(peer, remote.at(8), 10u64)?, 5);
    /// assert_eq!(window.words()[1].load(Acquire), 15);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    #[doc(alias("MPI_Win_allocate", "shmem_malloc"))]
    pub fn allocate_window(&mut self, len: usize, access: Access) -> Result<Window> {
        let terms = Terms { key: random_key()?, len, access };
        let (allocation, pages) = self.runtime.allocate_window(terms)?;
        Ok(Window { allocation, memory: WindowMemory(pages) })
    }
}

impl<W: BorrowMut<Worker>> Endpoint<W> {
    /// Finds the best path to a window of `peer`. The peer need make no call for this, unless the
    /// two have yet to [connect](Self::connect), which is what `timeout` is for.
    ///
    /// A wrong key, range or right fails the access, as for a region. An atomic on a window takes
    /// elements of up to 64 bits, at an offset that is a multiple of their size.
    pub fn attach_window(
        &mut self,
        peer: Peer,
        key: WindowKey,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<RemoteWindow> {
        self.connect(peer, timeout)?;
        let to = (self.id, peer);
        let (way, _release) = self.runtime.attach_window(to, &key.0)?;
        Ok(RemoteWindow { terms: key.0.terms, way, _release })
    }

    /// Maps a window of a peer on shared memory, which must allow reads and writes, for use without
    /// the endpoint. Elsewhere it fails with `Unavailable`. The memory stays usable when its owner
    /// frees it or dies, and nothing in it tells of that.
    ///
    /// ```
    /// # use std::sync::atomic::Ordering::SeqCst;
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// let window = endpoint.allocate_window(8, Access::READ_WRITE)?;
    /// endpoint.map_window(peer, window.key(), None)?.words()[0].store(7, SeqCst);
    /// assert_eq!(window.words()[0].load(SeqCst), 7);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("MPI_Win_shared_query", "shmem_ptr"))]
    pub fn map_window(
        &mut self,
        peer: Peer,
        key: WindowKey,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<WindowMemory> {
        self.connect(peer, timeout)?;
        let to = (self.id, peer);
        self.runtime.map_window(to, &key.0).map(WindowMemory)
    }
}
