#![doc = include_str!("../README.md")]
// Without the feature, the modules that need no library are compiled for their tests alone.
#![cfg_attr(not(feature = "verbs"), allow(dead_code))]

mod config;
mod driver;
mod mapping;
mod nearness;
mod partition;
mod port;
mod wire;

#[cfg(feature = "verbs")]
mod adapter;
#[cfg(feature = "verbs")]
mod explain;
#[cfg(feature = "verbs")]
mod landing;
#[cfg(feature = "verbs")]
mod link;
#[cfg(feature = "verbs")]
mod memlock;
#[cfg(feature = "verbs")]
mod offers;
#[cfg(feature = "verbs")]
mod outbox;
#[cfg(feature = "verbs")]
mod pins;
#[cfg(feature = "verbs")]
mod progress;
#[cfg(feature = "verbs")]
mod reader;
#[cfg(feature = "verbs")]
#[allow(unsafe_code)]
mod sys;
#[cfg(feature = "verbs")]
mod transport;

#[cfg(feature = "verbs")]
pub use adapter::probe;
pub use config::Config;
#[cfg(feature = "verbs")]
pub use link::Counters;
#[cfg(feature = "verbs")]
pub use transport::Verbs;
