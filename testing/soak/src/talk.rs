//! What the supervisor and its members tell each other, as lines of JSON.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Anything that waits for this long has hung, even on a crowded machine.
pub(crate) const HANG: Duration = Duration::from_secs(120);

/// Names one process among all that the soak has started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Life(pub(crate) u32);

/// What a member starts with.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Posting {
    pub(crate) life: Life,
    pub(crate) seed: u64,
    pub(crate) transports: String,
    pub(crate) own: SocketAddr,
    pub(crate) others: Vec<SocketAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Order {
    /// Connect to everybody and exchange traffic.
    Work,
    /// Reach everybody, finish every operation, and report [`Report::Drained`].
    Drain,
    /// Remove every peer, and report [`Report::Resting`].
    Rest,
    /// Close and exit.
    Leave,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    /// What was checked since the last such report.
    Checked(Tally),
    Lost {
        life: Life,
        cause: String,
    },
    Drained,
    Resting(Footprint),
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) messages: u64,
    pub(crate) accesses: u64,
    pub(crate) bytes: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Footprint {
    pub(crate) descriptors: usize,
    pub(crate) resident: usize,
}
