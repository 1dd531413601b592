#![doc = include_str!("../README.md")]
// Loom's atomics cannot lie in a mapping; `tests/loom` compiles the modules that it checks.
#![cfg(not(loom))]

mod agenda;
mod attach;
mod bell;
mod config;
mod distance;
mod driver;
mod forecast;
mod greeting;
mod layout;
mod link;
mod patience;
mod peer;
mod reach;
#[allow(unsafe_code)]
mod segment;
mod setup;
mod shm;
#[allow(unsafe_code)]
mod stream;

pub use attach::check_cross_memory_attach;
pub use config::Config;
pub use shm::Shm;
