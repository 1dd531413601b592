//! Plumbing between tagwire's own crates. It may change in any release.

pub use crate::trade::{Enclosed, send_enclosed, within_limits};

/// A link's turn in a progress call ends after about this many frames. Transports agree on it, so
/// that senders get comparable shares whatever carries them.
pub const TURN_FRAMES: usize = 256;
/// It also ends after about this many bytes.
pub const TURN_BYTES: usize = 1 << 20;
