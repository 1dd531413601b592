#![doc = include_str!("../README.md")]

#[cfg(not(all(target_os = "linux", target_endian = "little", target_pointer_width = "64")))]
compile_error!("tagwire runs on little-endian 64-bit Linux (x86-64 and AArch64)");

mod backports;
#[allow(unsafe_code)]
mod clock;
#[cfg(feature = "conformance")]
pub mod conformance;
#[allow(unsafe_code)]
mod descriptor;
mod driver;
mod error;
mod frame;
mod inbox;
#[doc(hidden)]
pub mod internal;
mod lifeline;
mod loopback;
#[allow(unsafe_code)]
mod memory;
mod nap;
mod outlined;
mod poller;
mod standalone;
mod standby;
mod trade;
mod transport;
mod window;

pub use clock::coarse_now;
pub use descriptor::{Descriptor, ForkGuard};
pub use driver::{Driver, DriverInfo, Format, Locality, Settings, Variable};
pub use error::{LinkError, SetupError};
pub use frame::{Frame, Header, LinkId, Offer, Pace, PullId, Sent};
pub use inbox::{Delivery, Inbox};
pub use lifeline::Lifeline;
pub use loopback::Loopback;
pub use memory::{Span, SpanMut, View};
pub use outlined::outlined;
pub use poller::{Event, Interest, Poller, Watcher};
pub use standalone::Standalone;
pub use transport::{Greeting, Pin, Run, Sink, Sleep, Transport};
