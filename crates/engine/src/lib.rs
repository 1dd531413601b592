#![doc = include_str!("../README.md")]

mod cancel;
mod completion;
mod credit;
mod eager;
#[allow(unsafe_code)]
mod engine;
mod inspect;
#[doc(hidden)]
pub mod internal;
mod link;
mod matching;
mod memory;
mod message;
mod rendezvous;
mod request;
mod rma;
mod roster;
#[cfg(feature = "serde")]
mod serialized;
#[allow(unsafe_code)]
mod slab;
mod window;
mod wire;

pub use completion::{Completion, Counted, Detail, Entry, OpKind, Queues, Report, Trigger, When};
pub use credit::Limits;
pub use engine::Engine;
pub use inspect::{Pending, Traffic, Usage};
pub use link::{Notice, PeerState};
pub use matching::Probed;
pub use memory::{Gather, Scatter};
pub use request::{Action, Channel, Conduct, Level, OpId, Outgoing, Started, Target, Wanted};
pub use rma::{Access, AtomicOp, RangePair, Ranges, RemoteKey, Scalar};
pub use slab::{ClaimId, CounterId, EndpointId, QueueId, RegionId};
pub use tagwire_tag_match::{Ignore, Tag};
pub use tagwire_types::{Error, ErrorKind, Peer};
pub use wire::{INJECT_SIZE, PROTOCOL_VERSION, Wire};
