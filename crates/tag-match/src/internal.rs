//! Plumbing for tagwire's other crates, which pin this one's exact version. It may change in any
//! release.

use crate::{Pattern, Posted, PostedKey};

/// The receives that were posted since the last call with this `position`, oldest first. It starts
/// at 0, and the cost is proportional to the number of those receives.
pub fn posted_since<'a, S, T>(
    posted: &'a Posted<S, T>,
    position: &mut u64,
) -> impl Iterator<Item = (PostedKey, &'a Pattern<S>)> + use<'a, S, T> {
    let (list, least) = (&posted.list, std::mem::replace(position, posted.next_sequence));
    let mut before = list.newest;
    while let Some(node) = list.node(before).filter(|node| node.sequence >= least) {
        before = node.older;
    }
    list.iter_from(list.after(before)).map(|(key, pattern, _)| (PostedKey(key), pattern))
}
