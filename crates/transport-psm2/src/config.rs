//! What the user chooses.

use std::fmt;
use std::time::Duration;

use tagwire_psm2_sys::Family;
use tagwire_transport::Driver;

use crate::greeting::Route;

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
        formatter.pad(self.info().name)
    }
}

/// Settings of a [`Psm`](crate::Psm).
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use]
pub struct Config {
    /// How long a peer's host may be silent before its link ends. The default is 30 seconds.
    pub peer_timeout: Duration,
    /// Whether to offer and pull user memory within a host, which is the default. Without that the
    /// library sees only the transport's own buffers, and no call waits for a peer to finish a
    /// transfer. On an adapter it takes [`Config::direct`](method@Self::direct) as well.
    pub direct: bool,
    direct_on_adapter: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self { peer_timeout: Duration::from_secs(30), direct: true, direct_on_adapter: false }
    }
}

impl Config {
    /// Sets [`peer_timeout`](field@Self::peer_timeout).
    pub fn peer_timeout(self, peer_timeout: Duration) -> Self {
        Self { peer_timeout, ..self }
    }

    /// Sets [`direct`](field@Self::direct), for links on an adapter too, which by default copy.
    ///
    /// The library cannot take back a transfer that has begun on an adapter. So with `true`, a link
    /// that fails in mid-transfer may read or write a buffer after it was given back.
    pub fn direct(self, direct: bool) -> Self {
        Self { direct, direct_on_adapter: direct, ..self }
    }

    /// Whether the library may be given user memory on `route`.
    pub(crate) fn is_direct(&self, route: Route) -> bool {
        self.direct && (route != Route::Adapter || self.direct_on_adapter)
    }
}
