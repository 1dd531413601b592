//! The record of what an endpoint has settled for.

use std::hash::Hash;

use super::Connector;

/// Later ones are only logged, so that callers cannot grow the record.
const MOST_KEPT: usize = 256;

impl<P: Copy + Eq + Hash> Connector<P> {
    /// The first 256 times that this endpoint settled for a worse address or transport, each with
    /// the peer that it concerns, if any. [`Config::strict`](crate::Config::strict) forbids them.
    pub fn fallbacks(&self) -> impl Iterator<Item = (Option<P>, &str)> {
        let own = self.listeners.fallbacks.iter().map(|it| (None, it.as_str()));
        own.chain(self.fallbacks.iter().map(|(peer, it)| (Some(*peer), it.as_str())))
    }

    pub(super) fn fell_back(&mut self, peer: P, fallback: String) {
        tracing::warn!(%fallback, "a link falls back");
        if self.listeners.fallbacks.len() + self.fallbacks.len() < MOST_KEPT {
            self.fallbacks.push((peer, fallback));
        }
    }
}
