//! What the user chooses.

use std::fmt;
use std::time::Duration;

use tagwire_psm2_sys::Family;

/// Which library to use. A process can use only one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Api {
    /// PSM2, for Omni-Path.
    Psm2,
    /// PSM, for TrueScale, or for Omni-Path through PSM2's compatibility library.
    Psm,
}

impl Api {
    pub(crate) fn family(self) -> Family {
        match self {
            Self::Psm2 => Family::Psm2,
            Self::Psm => Family::Psm,
        }
    }
}

impl fmt::Display for Api {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Psm2 => "psm2",
            Self::Psm => "psm",
        })
    }
}

/// Settings of a [`Psm`](crate::Psm).
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use]
pub struct Config {
    /// How long a peer's host may be silent before its link ends. The default is 30 seconds.
    pub peer_timeout: Duration,
    /// Whether to offer and pull user memory, which is the default. Without that the library sees
    /// only the transport's own buffers, and no call waits for a peer to finish a transfer.
    pub direct: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self { peer_timeout: Duration::from_secs(30), direct: true }
    }
}

impl Config {
    /// Sets [`peer_timeout`](field@Self::peer_timeout).
    pub fn peer_timeout(self, peer_timeout: Duration) -> Self {
        Self { peer_timeout, ..self }
    }

    /// Sets [`direct`](field@Self::direct).
    pub fn direct(self, direct: bool) -> Self {
        Self { direct, ..self }
    }
}
