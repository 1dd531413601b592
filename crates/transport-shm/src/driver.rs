//! The transport's descriptor.

use tagwire_transport::{
    Driver, DriverInfo, Format, Locality, Poller, Settings, SetupError, Variable, Watcher,
};

use crate::{CmaMode, Config, Shm};

const CMA: Variable = Variable {
    name: "TAGWIRE_CROSS_MEMORY_ATTACH",
    format: Format::Mode,
    default: "auto",
    meaning: "when shm copies straight between processes: auto, always or never",
};

impl Driver for Config {
    type Transport = Shm;
    const VARIABLES: &'static [Variable] = &[CMA];

    fn info(&self) -> DriverInfo {
        DriverInfo { name: "shm", wire_id: 0, rank: 100, locality: Locality::Host }
    }

    fn probe(&self, settings: &Settings) -> Result<String, SetupError> {
        let poller = Poller::new().map_err(|error| SetupError::system("make a poller", error))?;
        self.open(poller.watcher(0), settings)?;
        Ok("between processes of one user on this host".into())
    }

    fn open(&self, watcher: Watcher, settings: &Settings) -> Result<Shm, SetupError> {
        let config = match settings.get::<String>(&CMA).as_deref() {
            Some("always") => self.clone().cma_mode(CmaMode::Always),
            Some(mode) => self.clone().cross_memory_attach(mode != "never"),
            None => self.clone(),
        };
        Shm::new(watcher, config)
    }
}
