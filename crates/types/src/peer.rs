//! The handle of a peer.

use std::fmt;
use std::num::NonZeroU64;

/// Another endpoint, as one endpoint knows it. After its removal the handle is an error to use; it
/// never comes to mean another peer.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Peer(#[doc(hidden)] pub NonZeroU64);

impl Peer {
    /// A small number that no other present peer of the worker has, for indexing tables. A removed
    /// peer's number is given out again.
    #[inline]
    pub fn index(self) -> usize {
        self.0.get() as u32 as usize
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Peer({})", self.index())
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "peer {}", self.index())
    }
}
