//! Plumbing between tagwire's own crates. It may change in any release.

use zerocopy::FromBytes;

use crate::Header;
pub use crate::backports::{TakeFront, cold_path};
pub use crate::nap::Naps;
pub use crate::standby::{Claim, Takeover};
pub use crate::trade::{Enclosed, check_version, send_enclosed, within_limits};
pub use crate::window::{OneSided, Reach, Rights};

/// A link's turn in a progress call ends after about this many frames. Transports agree on it, so
/// that senders get comparable shares whatever carries them.
pub const TURN_FRAMES: usize = 256;
/// It also ends after about this many bytes.
pub const TURN_BYTES: usize = 1 << 20;

/// Takes the first frame off a batch, unless it is cut short: a 32-bit length, a header, the body.
#[inline]
pub fn take_frame<'a>(batch: &mut &'a [u8]) -> Option<(Header, &'a [u8])> {
    let (len, rest) = u32::read_from_prefix(batch).ok()?;
    let (header, rest) = Header::read_from_prefix(rest).ok()?;
    let (body, rest) = rest.split_at_checked(len as usize)?;
    *batch = rest;
    Some((header, body))
}
