#![doc = include_str!("../README.md")]

mod builder;
pub mod diagnostics;
#[doc(hidden)]
pub mod internal;
mod settings;

pub use builder::Builder;
pub use tagwire_connect::Error as SettingError;
pub use tagwire_connect::{Address, AddressError, Key, TransportKind, TransportSet};
pub use tagwire_engine::{
    Access, AtomicOp, Counted, CounterId, EndpointId, Error, ErrorKind, INJECT_SIZE, Ignore, Level,
    OpId, OpKind, Peer, PeerState, QueueId, RegionId, RemoteKey, Scalar, Tag,
};
pub use tagwire_runtime::{PeerEvent, WaitMode, Waker};
pub use tagwire_shared::{CallbackId, SharedEndpoint};
#[cfg(feature = "serde")]
pub use tagwire_worker::Packed;
pub use tagwire_worker::{
    Atomic, Buffer, Claim, Completion, Count, Endpoint, Plain, RecvOptions, Rejected, Result,
    RmaOptions, Scope, SendOptions, Status, Ticket, Untagged, Worker, raw,
};
