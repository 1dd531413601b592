#![doc = include_str!("../README.md")]

#[allow(unsafe_code)]
mod blocking;
#[allow(unsafe_code)]
mod borrowed;
#[allow(unsafe_code)]
mod buffer;
mod call;
mod completion;
mod counter;
mod diagnostics;
mod endpoint;
mod foreign;
#[doc(hidden)]
#[allow(unsafe_code)]
pub mod internal;
mod lent;
#[allow(unsafe_code)]
mod loans;
mod operation;
mod options;
mod owned;
#[cfg(feature = "serde")]
mod packed;
mod probe;
mod queue;
#[allow(unsafe_code)]
mod ranges;
#[allow(unsafe_code)]
pub mod raw;
mod region;
mod returned;
#[allow(unsafe_code)]
mod scope;
#[allow(unsafe_code)]
mod strided;
mod values;
#[allow(unsafe_code)]
mod waiting;
mod window;
#[allow(unsafe_code)]
mod worker;

pub use buffer::Buffer;
pub use completion::{Completion, Rejected, Status};
pub use counter::Count;
pub use endpoint::Endpoint;
pub use options::{RecvOptions, RmaOptions, SendOptions, Untagged};
#[cfg(feature = "serde")]
pub use packed::Packed;
pub use probe::Claim;
pub use scope::{Faces, Scope, Ticket};
pub use strided::Strided;
pub use tagwire_connect::{Address, TransportKind};
pub use tagwire_engine::{
    Access, AtomicOp, Counted, CounterId, EndpointId, Error, ErrorKind, INJECT_SIZE, Ignore, Level,
    OpId, OpKind, Peer, PeerState, QueueId, RangePair, Ranges, RegionId, RemoteKey, Scalar, Tag,
};
pub use tagwire_runtime::{PeerEvent, WaitMode, Waker};
pub use values::{Atomic, Plain, io_slice, io_slice_mut};
pub use window::{RemoteWindow, Window, WindowKey, WindowMemory, WindowPath};
pub use worker::Worker;

/// The result of every call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;
