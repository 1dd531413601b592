//! What an endpoint is opened with.

use std::time::Duration;

use tagwire_connect::TransportSet;
use tagwire_engine::Limits;

use crate::VerbsConfig;

/// What an endpoint is opened with. A runtime's endpoints share its transports, each of which is
/// set up by the first endpoint that allows it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The only transports to use, each of which must work here. `None` takes all that do.
    pub transports: Option<TransportSet>,
    /// Listening and connecting. Its transports are replaced.
    pub connect: tagwire_connect::Config,
    /// The memory bounds.
    pub limits: Limits,
    /// How long a host may be silent before its links fail.
    pub peer_timeout: Duration,
    /// Whether shm may copy straight between two processes.
    pub cross_memory_attach: bool,
    /// For tests: it does so for every long message, also where that is slower.
    #[doc(hidden)]
    pub always_attach: bool,
    /// How long a wait may last before the runtime prints its endpoints' reports.
    pub stall_report: Option<Duration>,
    /// The adapter, for verbs.
    pub verbs: VerbsConfig,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            transports: None,
            connect: tagwire_connect::Config::new(),
            limits: Limits::default(),
            peer_timeout: Duration::from_secs(30),
            cross_memory_attach: true,
            always_attach: false,
            stall_report: None,
            verbs: VerbsConfig::new(),
        }
    }
}
