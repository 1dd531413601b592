#![doc = include_str!("../README.md")]

#[allow(unsafe_code)]
mod allocator;
mod headers;
mod hosts;
mod in_flight;
#[doc(hidden)]
pub mod internal;
#[allow(unsafe_code)]
mod orphan;
mod pattern;
mod ranks;
mod skip;
mod usage;
mod watchdog;

pub use allocator::{CountingAllocator, count_allocations};
pub use hosts::TestHosts;
pub use in_flight::InFlight;
pub use pattern::{check, fill, pattern};
pub use ranks::{Rank, Ranks, ranks, replaying};
pub use skip::skip;
pub use usage::{open_descriptors, resident_bytes};
pub use watchdog::{Watchdog, watchdog, watchdog_for};

/// The harness names each test's thread after the test.
fn test_name() -> String {
    std::thread::current().name().unwrap_or("a test").to_owned()
}
