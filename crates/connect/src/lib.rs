#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod address;
mod config;
mod connector;
mod error;
pub mod handshake;
mod host;
mod interfaces;
#[doc(hidden)]
pub mod internal;
mod kind;
mod listeners;
mod negotiation;
mod registry;
mod secret;
#[cfg(feature = "serde")]
mod serialized;
mod socket;
mod table;
mod wire;

pub use address::{Address, AddressError};
pub use config::Config;
pub use connector::Connector;
pub use error::Error;
pub use host::Host;
pub use interfaces::{Interface, list_interfaces};
pub use kind::{TransportKind, TransportSet};
pub use listeners::Listeners;
pub use secret::Key;
pub use tagwire_types::Reason;
