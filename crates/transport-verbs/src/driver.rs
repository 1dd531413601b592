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
const VARIABLES: [Variable; 9] = [
    Variable { name: "TAGWIRE_VERBS_DEVICE", format: Format::Text, default: "nearest of the fastest", meaning: "the verbs device, or a comma list to choose from" },
    Variable { name: "TAGWIRE_VERBS_PORT", format: BYTE, default: "fastest active", meaning: "its port" },
    Variable { name: "TAGWIRE_VERBS_GID_INDEX", format: BYTE, default: "RoCE v2 first", meaning: "its GID" },
    Variable { name: "TAGWIRE_VERBS_MTU", format: Format::Number(u32::MAX as u64), default: "the port's", meaning: "its MTU in bytes" },
    Variable { name: "TAGWIRE_VERBS_PKEY", format: Format::Number(u16::MAX as u64), default: "first full member", meaning: "its partition, such as 0x8001" },
    Variable { name: "TAGWIRE_VERBS_SERVICE_LEVEL", format: Format::Number(15), default: "0", meaning: "the service level of verbs traffic" },
    Variable { name: "TAGWIRE_VERBS_TRAFFIC_CLASS", format: BYTE, default: "the port's", meaning: "its traffic class, such as 106 for DSCP 26" },
    Variable { name: "TAGWIRE_VERBS_RELAXED_ORDERING", format: Format::Switch, default: "on", meaning: "let PCIe reorder the adapter's accesses within a message" },
    Variable { name: "TAGWIRE_VERBS_REGISTER_FROM", format: Format::Number(u64::MAX), default: "4MiB", meaning: "the size from which verbs registers memory that is not pinned, instead of copying it" },
];

impl Driver for Config {
    type Transport = Verbs;
    const VARIABLES: &'static [Variable] = &VARIABLES;

    fn info(&self) -> DriverInfo {
        DriverInfo { name: "verbs", wire_id: 3, rank: 400, locality: Locality::Fabric }
    }

    fn probe(&self, _settings: &Settings) -> Result<String, SetupError> {
        #[cfg(feature = "verbs")]
        return crate::probe(&self.with(_settings));
        #[cfg(not(feature = "verbs"))]
        Err(SetupError::new(NOT_BUILT))
    }

    fn open(&self, _watcher: Watcher, _settings: &Settings) -> Result<Verbs, SetupError> {
        #[cfg(feature = "verbs")]
        return Verbs::new(_watcher, self.with(_settings));
        #[cfg(not(feature = "verbs"))]
        Err(SetupError::new(NOT_BUILT))
    }
}

impl Config {
    fn with(&self, settings: &Settings) -> Self {
        let [device, port, gid_index, mtu, partition, level, class, relaxed, register] = &VARIABLES;
        Self {
            device: settings.get(device).or_else(|| self.device.clone()),
            port: settings.get(port).or(self.port),
            gid_index: settings.get(gid_index).or(self.gid_index),
            mtu: settings.get(mtu).or(self.mtu),
            partition: settings.get(partition).or(self.partition),
            service_level: settings.get(level).unwrap_or(self.service_level),
            traffic_class: settings.get(class).or(self.traffic_class),
            relaxed_ordering: settings.get(relaxed).unwrap_or(self.relaxed_ordering),
            register_from: settings.get(register).unwrap_or(self.register_from),
            peer_timeout: settings.peer_timeout,
        }
    }
}
