//! Every choice that rests on how one kind of processor behaves. None changes what is delivered, and
//! none looks at a payload. The README has the benchmark that justifies each.

mod distance;
mod prefetch;
#[allow(unsafe_code)]
pub(crate) mod stream;

use std::time::Duration;

pub(crate) use distance::{Distance, LONG};
pub(crate) use prefetch::PrefetchPolicy;

/// The shortest body that is written past the caches when the reader is far.
pub(crate) const MIN_STREAMED: usize = 2048;

/// The longest body that is fetched together with its slot, by a sender in a dialogue and by a reader
/// that waits for another like the last. One miss after the other would take half as long again.
pub(crate) const MAX_WATCHED: usize = 512;

/// The longest body in a run of frames. For a longer one, the look-ups that a run saves hardly count.
pub(crate) const MAX_IN_RUN: usize = 4096;

/// A sender that has written no long body for this long is taken to be computing. One that polls
/// begins a message, or answers the request for one, well within it.
pub(crate) const SILENCE: Duration = Duration::from_nanos(1500);

/// The least and the most that a receiver takes over at once. It is wasted if the sender comes back
/// meanwhile, so it starts at the size where the system call is a fifth of the cost, and doubles.
pub(crate) const TAKEN_AT_ONCE: [usize; 2] = [64 << 10, 512 << 10];

/// The shortest message that is better copied once, half by each core, than twice through the ring.
///
/// The kernel pins each page that it copies, and is slow on lines that another core has just
/// written. Beyond the last cache that about equals the second copy, and huge pages cost far less.
pub(crate) const MIN_COPIED_ONCE: usize = 32 << 20;
