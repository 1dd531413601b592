//! The frames, and the way that they take in and out. It has no state.

mod carrier;
mod dispatch;
mod frames;

pub use self::carrier::Wire;
pub(crate) use self::dispatch::Arrived;
pub(crate) use self::frames::{
    ATOMIC_PIECE, MAX_EAGER, Status, Transfer, Violation, flag, header, kind, status_header,
};
pub use self::frames::{Features, INJECT_SIZE, PROTOCOL_VERSION};
