#![doc = include_str!("../README.md")]

#[allow(unsafe_code)]
mod blocking;
mod borrowed;
#[allow(unsafe_code)]
mod buffer;
mod builder;
mod completion;
mod counter;
pub mod diagnostics;
mod endpoint;
mod foreign;
#[doc(hidden)]
#[allow(unsafe_code)]
pub mod internal;
#[allow(unsafe_code)]
mod loans;
mod options;
mod owned;
#[cfg(feature = "serde")]
mod packed;
mod post;
mod probe;
mod queue;
#[allow(unsafe_code)]
pub mod raw;
mod region;
#[allow(unsafe_code)]
mod scope;
mod settings;
mod shared;
mod values;
#[allow(unsafe_code)]
mod worker;

pub use buffer::Buffer;
pub use builder::Builder;
pub use completion::{Completion, Rejected, Status};
pub use counter::Count;
pub use endpoint::Endpoint;
pub use options::{RecvOptions, RmaOptions, SendOptions, Untagged};
#[cfg(feature = "serde")]
pub use packed::Packed;
pub use probe::Claim;
pub use scope::{Scope, Ticket};
pub use shared::{CallbackId, SharedEndpoint};
pub use tagwire_connect::Error as SettingError;
pub use tagwire_connect::{Address, AddressError, Key, TransportKind, TransportSet};
pub use tagwire_engine::{
    Access, AtomicOp, Counted, CounterId, EndpointId, Error, ErrorKind, INJECT_SIZE, Ignore, Level,
    OpId, OpKind, Peer, PeerState, QueueId, RegionId, RemoteKey, Scalar, Tag,
};
pub use tagwire_runtime::{PeerEvent, WaitMode, Waker};
pub use values::{Atomic, Plain};
pub use worker::Worker;

/// The result of every call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;
