//! One-sided access to peers' memory: regions and their rkeys, reads, writes and atomics.

mod atomic;
mod initiator;
mod region;
mod target;

pub use self::atomic::{AtomicOp, Scalar};
pub(crate) use self::initiator::Accesses;
pub(crate) use self::region::Regions;
pub use self::region::{Access, RemoteKey, set_origin};
pub use self::target::PING_KEY;
