//! The transport's descriptor.

use tagwire_transport::{Driver, DriverInfo, Locality, Settings, SetupError, Watcher};

use crate::{Config, Tcp};

impl Driver for Config {
    type Transport = Tcp;

    fn info(&self) -> DriverInfo {
        DriverInfo { name: "tcp", wire_id: 4, rank: 500, locality: Locality::Ip }
    }

    fn probe(&self, _: &Settings) -> Result<String, SetupError> {
        Ok("IPv4 and IPv6 sockets".into())
    }

    fn open(&self, watcher: Watcher, settings: &Settings) -> Result<Tcp, SetupError> {
        Ok(Tcp::new(watcher, self.clone().peer_timeout(settings.peer_timeout)))
    }
}
