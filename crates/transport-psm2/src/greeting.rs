//! What two ends tell each other, and the route that follows from it.

use tagwire_transport::SetupError;
use tagwire_transport::internal::check_version;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::budget::SHARED_PIECE;
use crate::probe::Devices;
use crate::wire::{CHANNEL_MASK, MAX_WINDOW};

const MAGIC: [u8; 4] = *b"twPS";
const VERSION: u8 = 1;

/// A process, as the library and its peers know it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Process {
    pub(crate) endpoint: u64,
    /// Random. It tells apart processes that get the same endpoint id one after the other.
    pub(crate) run: u64,
    pub(crate) host: [u8; 16],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Hello {
    magic: [u8; 4],
    version: u8,
    pub(crate) truescale: u8,
    devices: u8,
    /// How many packets the sender invites through shared memory.
    pub(crate) window: u8,
    pub(crate) channel: u64,
    pub(crate) process: Process,
}

/// The device that the library chooses for a pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Route {
    SameProcess,
    #[default]
    SharedMemory,
    Adapter,
}

impl Route {
    /// The longest message of bulk data.
    pub(crate) fn piece_len(self) -> usize {
        if self == Self::SharedMemory { SHARED_PIECE } else { 1 << 20 }
    }

    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::SameProcess => "within the process",
            Self::SharedMemory => "on the library's shared-memory path",
            Self::Adapter => "on the adapter",
        }
    }
}

impl Hello {
    pub(crate) fn new(
        process: Process,
        truescale: bool,
        devices: Devices,
        channel: u64,
        window: u8,
    ) -> Self {
        let (truescale, devices) = (truescale.into(), devices.0);
        Self { magic: MAGIC, version: VERSION, truescale, devices, window, channel, process }
    }

    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, SetupError> {
        check_version("psm", bytes, &MAGIC, VERSION)?;
        let hello = Self::read_from_bytes(bytes).ok().filter(|hello| {
            hello.magic == MAGIC
                && (1..=MAX_WINDOW).contains(&hello.window)
                && hello.channel <= CHANNEL_MASK
                && hello.process.endpoint != 0
        });
        hello.ok_or_else(|| SetupError::new("the peer's greeting is not of the psm transport"))
    }

    /// Both ends come to the same answer.
    pub(crate) fn route_to(&self, theirs: &Self) -> Result<Route, SetupError> {
        let (ours, their) = (Devices(self.devices), Devices(theirs.devices));
        let both = |device| ours.has(device) && their.has(device);
        let either = |device| ours.has(device) || their.has(device);
        let same_host = self.process.host == theirs.process.host;
        Err(SetupError::new(if self.process == theirs.process {
            if both(Devices::SELF) {
                return Ok(Route::SameProcess);
            }
            "a link within one process needs `self` in PSM2_DEVICES (PSM_DEVICES for TrueScale)"
        } else if self.truescale != theirs.truescale {
            "one end is on TrueScale and the other on Omni-Path; use another transport"
        } else if same_host && either(Devices::SHM) && self.truescale != 0 {
            "TrueScale's shared-memory path can block for ever; use the shm transport on one host"
        } else if self.process.endpoint == theirs.process.endpoint {
            "both ends have the same endpoint id, so they are on different fabrics or in different \
             PID namespaces; use another transport"
        } else if same_host && both(Devices::SHM) {
            return Ok(Route::SharedMemory);
        } else if both(Devices::ADAPTER) && !(same_host && either(Devices::SHM)) {
            return Ok(Route::Adapter);
        } else {
            "no device reaches the peer; unset PSM2_DEVICES (PSM_DEVICES for TrueScale), or give \
             both ends the same list, with the adapter in it if they are on two hosts"
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hello(endpoint: u64, host: u8, devices: u8) -> Hello {
        Hello::new(Process { endpoint, run: 2, host: [host; 16] }, false, Devices(devices), 3, 4)
    }

    #[test]
    fn golden_bytes_and_junk() {
        let _watchdog = tagwire_testkit::watchdog();
        let golden = b"twPS\x01\0\x07\x04\x03\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0hhhhhhhhhhhhhhhh";
        assert_eq!(hello(1, b'h', 7).as_bytes(), golden);
        assert_eq!(Hello::parse(golden), Ok(hello(1, b'h', 7)));
        assert!((0..golden.len()).all(|len| Hello::parse(&golden[..len]).is_err()));
        for (at, byte) in [(0, 0), (7, 0), (7, 33), (15, 1), (16, 0)] {
            let mut bytes = *golden;
            bytes[at] = byte;
            assert!(Hello::parse(&bytes).is_err(), "byte {at}");
        }
        assert!(Hello::parse(b"twPS\x02").unwrap_err().to_string().contains("version 2"));
    }

    #[test]
    fn routes_follow_hosts_and_devices() {
        let _watchdog = tagwire_testkit::watchdog();
        let truescale = |hello| Hello { truescale: 1, ..hello };
        for (ours, theirs, route) in [
            (hello(1, 0, 7), hello(1, 0, 7), Some(Route::SameProcess)),
            (hello(1, 0, 6), hello(1, 0, 6), None),
            (hello(1, 0, 7), hello(2, 0, 7), Some(Route::SharedMemory)),
            (hello(1, 0, 7), hello(2, 1, 7), Some(Route::Adapter)),
            (hello(1, 0, 5), hello(2, 0, 5), Some(Route::Adapter)),
            (hello(1, 0, 5), hello(2, 0, 7), None),
            (hello(1, 0, 3), hello(2, 1, 7), None),
            (hello(1, 0, 7), hello(1, 1, 7), None),
            (truescale(hello(1, 0, 7)), hello(2, 1, 7), None),
            (truescale(hello(1, 0, 7)), truescale(hello(2, 0, 7)), None),
            (truescale(hello(1, 0, 7)), truescale(hello(2, 1, 7)), Some(Route::Adapter)),
        ] {
            assert_eq!([ours.route_to(&theirs).ok(), theirs.route_to(&ours).ok()], [route; 2]);
        }
    }
}
