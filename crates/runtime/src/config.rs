//! What an endpoint is opened with.

use std::collections::BTreeMap;
use std::time::Duration;

use tagwire_connect::{TransportKind, TransportSet};
use tagwire_engine::Limits;
use tagwire_transport::{Settings, SetupError};
use tagwire_transport_psm2::Api;

use crate::{AnyDriver, VerbsConfig};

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
    #[doc(alias("CMA"))]
    pub cross_memory_attach: bool,
    /// For tests: it does so for every long message, also where that is slower.
    #[doc(hidden)]
    pub always_attach: bool,
    /// How long a wait may last before the runtime prints its endpoints' reports.
    pub stall_report: Option<Duration>,
    /// The adapter, for verbs.
    pub verbs: VerbsConfig,
    /// The transports to choose from. `None` stands for those of the first release, made with the
    /// fields above.
    #[doc(hidden)]
    pub drivers: Option<Vec<AnyDriver>>,
    /// The values of their variables.
    #[doc(hidden)]
    pub values: BTreeMap<String, String>,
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
            drivers: None,
            values: BTreeMap::new(),
        }
    }
}

impl Config {
    pub(crate) fn drivers(&self) -> Vec<AnyDriver> {
        self.drivers.clone().unwrap_or_else(|| {
            let shm = tagwire_transport_shm::Config::default()
                .cross_memory_attach(self.cross_memory_attach);
            let released = [
                AnyDriver::new(if self.always_attach { shm.always_offer() } else { shm }),
                AnyDriver::new(Api::Psm2),
                AnyDriver::new(Api::Psm),
                AnyDriver::new(self.verbs.clone()),
                AnyDriver::new(tagwire_transport_tcp::Config::default()),
            ];
            released.into_iter().flatten().collect()
        })
    }

    /// The driver of `kind`, and what it is given.
    pub(crate) fn driver(&self, kind: TransportKind) -> Result<(AnyDriver, Settings), SetupError> {
        let driver = self.drivers().into_iter().find(|driver| driver.kind == kind);
        let missing = || SetupError::new("it was not added; pass it to `Builder::add_transport`");
        let mut settings = Settings::default();
        (settings.peer_timeout, settings.values) = (self.peer_timeout, self.values.clone());
        settings.is_requested = self.transports.is_some_and(|named| named.contains(kind));
        Ok((driver.ok_or_else(missing)?, settings))
    }
}

/// Describes what `kind` would use here, or says what is missing and how to fix it.
pub fn probe(kind: TransportKind, config: &Config) -> Result<String, SetupError> {
    if kind == TransportKind::Loopback {
        return Ok("from an endpoint to itself".into());
    }
    config.driver(kind).and_then(|(driver, settings)| driver.factory.probe(&settings))
}
