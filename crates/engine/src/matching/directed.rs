//! Finding the receives that name one peer, when that peer is lost.

use foldhash::HashMap;
use tagwire_tag_match::{Posted, PostedKey};

use super::receive::PostedRecv;
use crate::Peer;
use crate::roster::Roster;

/// An index of a posted queue by source. It is brought up to date only when it is asked, so posting
/// pays nothing for it and each receive is looked at once.
#[derive(Debug, Default)]
pub(super) struct Directed {
    by_source: HashMap<Peer, Roster<PostedKey>>,
    /// Receives from this position on are not in the index.
    unseen: u64,
}

impl Directed {
    /// Forgets `source`, and returns its receives in the order posted.
    pub(super) fn take(
        &mut self,
        posted: &Posted<Peer, PostedRecv>,
        source: Peer,
    ) -> Vec<PostedKey> {
        let is_posted = |key| posted.get(key).is_some();
        for (key, pattern) in tagwire_tag_match::internal::posted_since(posted, &mut self.unseen) {
            if let Some(source) = pattern.source {
                self.by_source.entry(source).or_default().add(key, is_posted);
            }
        }
        self.by_source.remove(&source).map_or(Vec::new(), |mut keys| keys.live(is_posted))
    }
}
