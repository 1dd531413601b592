//! The transport's descriptor.

use tagwire_transport::{
    Driver, DriverInfo, Format, Locality, Settings, SetupError, Variable, Watcher,
};

use crate::Config;

#[cfg(feature = "verbs")]
type Verbs = crate::Verbs;
/// Never made: it only gives the factory a type.
#[cfg(not(feature = "verbs"))]
type Verbs = tagwire_transport::Loopback;

#[cfg(not(feature = "verbs"))]
const NOT_BUILT: &str = "this build has no verbs; build tagwire with its cargo feature `verbs`";
const BYTE: Format = Format::Number(u8::MAX as u64);

#[rustfmt::skip]
const VARIABLES: [Variable; 4] = [
    Variable { name: "TAGWIRE_VERBS_DEVICE", format: Format::Text, default: "fastest active", meaning: "the verbs device" },
    Variable { name: "TAGWIRE_VERBS_PORT", format: BYTE, default: "fastest active", meaning: "its port" },
    Variable { name: "TAGWIRE_VERBS_GID_INDEX", format: BYTE, default: "RoCE v2 first", meaning: "its GID" },
    Variable { name: "TAGWIRE_VERBS_MTU", format: Format::Number(u32::MAX as u64), default: "the port's", meaning: "its MTU in bytes" },
];

impl Driver for Config {
    type Transport = Verbs;
    const VARIABLES: &'static [Variable] = &VARIABLES;

    fn info(&self) -> DriverInfo {
        DriverInfo { name: "verbs", wire_id: 3, rank: 400, locality: Locality::Fabric }
    }

    fn probe(&self, _settings: &Settings) -> Result<String, SetupError> {
        cfg_select! {
            feature = "verbs" => crate::probe(&self.with(_settings)),
            _ => Err(SetupError::new(NOT_BUILT)),
        }
    }

    fn open(&self, _watcher: Watcher, _settings: &Settings) -> Result<Verbs, SetupError> {
        cfg_select! {
            feature = "verbs" => Verbs::new(_watcher, self.with(_settings)),
            _ => Err(SetupError::new(NOT_BUILT)),
        }
    }
}

impl Config {
    fn with(&self, settings: &Settings) -> Self {
        let [device, port, gid_index, mtu] = &VARIABLES;
        Self {
            device: settings.get(device).or_else(|| self.device.clone()),
            port: settings.get(port).or(self.port),
            gid_index: settings.get(gid_index).or(self.gid_index),
            mtu: settings.get(mtu).or(self.mtu),
            peer_timeout: settings.peer_timeout,
        }
    }
}
