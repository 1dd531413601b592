//! The transport's descriptor.

use tagwire_transport::{Driver, DriverInfo, Locality, Settings, SetupError, Watcher};

use crate::Extoll;
use crate::library::{DEVICE, Library};

/// Registers, probes and opens the transport `extoll`.
///
/// ```
/// use tagwire_transport::{Driver, Settings};
/// use tagwire_transport_extoll::ExtollDriver;
///
/// match ExtollDriver::default().probe(&Settings::default()) {
///     Ok(what) => println!("EXTOLL would use {what}"),
///     Err(why) => println!("no EXTOLL here: {why}"),
/// }
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ExtollDriver;

impl Driver for ExtollDriver {
    type Transport = Extoll;

    fn info(&self) -> DriverInfo {
        DriverInfo { name: "extoll", wire_id: 7, rank: 350, locality: Locality::Fabric }
    }

    fn probe(&self, _: &Settings) -> Result<String, SetupError> {
        Ok(format!("{} through {}", DEVICE.to_string_lossy(), Library::get()?.file))
    }

    fn open(&self, watcher: Watcher, settings: &Settings) -> Result<Extoll, SetupError> {
        Ok(Extoll::new(Library::get()?, watcher, settings.peer_timeout))
    }
}
