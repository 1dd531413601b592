#![doc = include_str!("../README.md")]

mod arrival;
mod atomic;
#[allow(unsafe_code)]
mod block;
mod budget;
mod cancel;
mod completion;
mod counter;
mod credit;
mod directed;
mod early_fetch;
#[allow(unsafe_code)]
mod engine;
mod error;
mod frames;
mod give_up;
mod inbound;
mod inject;
mod inspect;
#[doc(hidden)]
pub mod internal;
mod leftovers;
mod link;
mod origin;
mod outbound;
mod peer;
mod pool;
mod probe;
mod recall;
mod receive;
mod region;
mod request;
mod roster;
mod segments;
mod send;
mod short;
#[allow(unsafe_code)]
mod slab;
mod store;
mod target;
mod teardown;
mod transmit;
mod unexpected;
mod waiting;
mod whole;
mod wire;

pub use atomic::{AtomicOp, Scalar};
pub use budget::Limits;
pub use completion::{Completion, Detail, Entry, OpKind, Queues, Report, When};
pub use counter::{Counted, Trigger};
pub use engine::{Engine, Notice};
pub use error::{Error, ErrorKind};
pub use frames::{INJECT_SIZE, PROTOCOL_VERSION};
pub use inspect::{Pending, Traffic, Usage};
pub use peer::PeerState;
pub use probe::Probed;
pub use region::{Access, RemoteKey};
pub use request::{Action, Channel, Conduct, Level, OpId, Outgoing, Started, Target, Wanted};
pub use segments::{Gather, Scatter};
pub use slab::{ClaimId, CounterId, EndpointId, Peer, QueueId, RegionId};
pub use tagwire_tag_match::{Ignore, Tag};
pub use wire::Wire;
