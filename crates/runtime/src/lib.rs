#![doc = include_str!("../README.md")]

mod close;
mod config;
mod drivers;
mod endpoint;
mod host;
mod kernel;
mod report;
#[allow(unsafe_code)]
mod runtime;
mod shared;
mod sleep;
mod spill;
mod spin;
mod starvation;
mod waker;
#[doc(hidden)]
pub mod window;
mod wires;

pub use config::{Config, probe};
#[doc(hidden)]
pub use drivers::AnyDriver;
pub use endpoint::{Bound, Fallback, PeerEvent, PeerInfo};
#[doc(hidden)]
pub use kernel::pins_survive_forks;
pub use runtime::Runtime;
pub use shared::{Driven, Patience, Shared, Wakeups};
pub use sleep::{WaitMode, Waiter};
pub use tagwire_transport_shm::check_cross_memory_attach;
pub use tagwire_transport_verbs::Config as VerbsConfig;
pub use waker::Waker;
pub use wires::Wires;

use tagwire_engine::{Error, ErrorKind};

fn system_error(action: &str, error: impl Into<std::io::Error>) -> Error {
    Error::new(ErrorKind::System, tagwire_transport::SetupError::system(action, error))
}

#[inline]
fn check_origin(origin: &tagwire_transport::ForkGuard) -> Result<(), Error> {
    if origin.is_inherited() {
        let text = "this endpoint belongs to the parent process; open a new one after a fork";
        return Err(Error::fixed(ErrorKind::InvalidInput, text));
    }
    Ok(())
}
