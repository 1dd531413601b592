//! A tagwire transport over Unix sockets. `docs/transports.md` walks through it.
//!
//! Each end makes a pair of `SOCK_SEQPACKET` sockets, reads one, and passes the other to its peer
//! in the greeting. A frame is one packet, so the kernel does the framing and the flow control.

mod transport;

use tagwire_transport::{
    Driver, DriverInfo, Format, Header, Locality, Settings, SetupError, Variable, Watcher,
};
pub use transport::Unix;

/// The longest body that any peer may send.
const MAX_BODY: usize = 32 << 10;

const FRAME: Variable = Variable {
    name: "TAGWIRE_UNIX_FRAME",
    format: Format::Number(MAX_BODY as u64),
    default: "32K",
    meaning: "the longest frame that unix sends",
};

/// The descriptor of [`Unix`], for `tagwire::Builder::add_transport`.
#[derive(Clone, Copy, Debug)]
pub struct UnixDriver;

impl Driver for UnixDriver {
    type Transport = Unix;
    const VARIABLES: &'static [Variable] = &[FRAME];

    fn info(&self) -> DriverInfo {
        // After shm, and before the networks.
        DriverInfo { name: "unix", wire_id: 0x7578, rank: 150, locality: Locality::Host }
    }

    fn probe(&self, _: &Settings) -> Result<String, SetupError> {
        transport::socket_pair().map(|_| "Unix sockets on this host".into())
    }

    fn open(&self, watcher: Watcher, settings: &Settings) -> Result<Unix, SetupError> {
        let max_body = settings.get(&FRAME).unwrap_or(MAX_BODY);
        if max_body < Header::WHOLE_BODY {
            return Err(SetupError::new(format_args!("set {} to 1K or more", FRAME.name)));
        }
        Ok(Unix::new(watcher, max_body))
    }
}
