#![doc = include_str!("../README.md")]

mod builder;
#[cfg(feature = "complex")]
pub mod complex;
pub mod diagnostics;
#[doc(hidden)]
pub mod internal;
mod settings;

pub use builder::Builder;
#[cfg(feature = "half")]
pub use half;
pub use tagwire_connect::Error as SettingError;
pub use tagwire_connect::{Address, AddressError, Key, Reason, TransportKind, TransportSet};
pub use tagwire_shared::{CallbackId, MultiRecv, Reactor, SharedEndpoint};
pub use tagwire_transport_shm::CmaMode;
pub use tagwire_worker::*;
pub use zerocopy;
