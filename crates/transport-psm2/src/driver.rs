//! The transport's descriptor.

use tagwire_transport::{Driver, DriverInfo, Locality, Settings, SetupError, Watcher};

use crate::{Api, Config, Psm};

impl Driver for Api {
    type Transport = Psm;

    fn info(&self) -> DriverInfo {
        let locality = Locality::Fabric;
        match self {
            Self::Psm2 => DriverInfo { name: "psm2", wire_id: 1, rank: 200, locality },
            Self::Psm => DriverInfo { name: "psm", wire_id: 2, rank: 300, locality },
        }
    }

    fn probe(&self, _: &Settings) -> Result<String, SetupError> {
        crate::probe(*self)
    }

    fn open(&self, watcher: Watcher, settings: &Settings) -> Result<Psm, SetupError> {
        crate::probe(*self)?;
        Psm::new(watcher, *self, Config::default().peer_timeout(settings.peer_timeout))
    }
}
