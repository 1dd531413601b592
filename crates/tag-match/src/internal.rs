//! Plumbing for tagwire's other crates, which pin this one's exact version. It may change in any
//! release.

use crate::{Pattern, Posted, PostedKey};

/// The receives that were posted since the last call with this `position`, oldest first. It starts
/// at 0, and the cost is proportional to the number of those receives.
pub fn posted_since<'a, S, T>(
    posted: &'a Posted<S, T>,
    position: &mut u64,
) -> impl Iterator<Item = (PostedKey, &'a Pattern<S>)> + use<'a, S, T> {
    posted.since(position)
}
