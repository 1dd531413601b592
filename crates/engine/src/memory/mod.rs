//! The memory that operations read and write, the user's and the engine's own.

#[allow(unsafe_code)]
mod block;
mod pool;
mod segments;
mod store;
#[allow(unsafe_code)]
mod strided;

pub(crate) use self::block::Block;
pub(crate) use self::pool::Pool;
pub use self::segments::{Gather, Scatter};
pub(crate) use self::store::Store;
pub use self::store::{MakeSpill, Spill};
pub use self::strided::{LEVELS, Layout, Level};
