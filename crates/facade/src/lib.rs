#![doc = include_str!("../README.md")]

mod builder;
pub mod diagnostics;
#[doc(hidden)]
pub mod internal;
mod settings;

pub use builder::Builder;
pub use tagwire_connect::Error as SettingError;
pub use tagwire_connect::{Address, AddressError, Key, TransportKind, TransportSet};
pub use tagwire_shared::{CallbackId, MultiRecv, Reactor, SharedEndpoint};
pub use tagwire_worker::*;
