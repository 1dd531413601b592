//! The transport's settings.

use std::time::Duration;

/// Settings for [`Tcp`](crate::Tcp).
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) peer_timeout: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self { peer_timeout: Duration::from_secs(30) }
    }
}

impl Config {
    /// How long a peer's host may stay silent before its link is broken: 30 s by default, and
    /// taken as 4 s if it is less, or as 9 hours if it is more.
    ///
    /// The host's kernel answers for a peer that only computes, so such a peer never times out.
    #[must_use]
    pub fn peer_timeout(mut self, timeout: Duration) -> Self {
        self.peer_timeout = timeout.clamp(Duration::from_secs(4), Duration::from_secs(9 * 3600));
        self
    }
}
