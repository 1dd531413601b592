//! One-sided access to peers' memory: regions and their rkeys, reads, writes, lists and atomics.

mod atomic;
mod initiator;
mod piece;
mod ranges;
mod region;
mod target;
mod window;

pub use self::atomic::{AtomicOp, Scalar};
pub(crate) use self::initiator::Accesses;
pub use self::piece::{ListAccess, Local};
pub use self::ranges::{RangePair, Ranges};
pub(crate) use self::region::Regions;
pub use self::region::{Access, RemoteKey, set_origin};
pub(crate) use self::target::Served;
