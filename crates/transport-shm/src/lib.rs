#![doc = include_str!("../README.md")]
// Loom's atomics cannot lie in a mapping; `tests/loom` compiles the modules that it checks.
#![cfg(not(loom))]

mod agenda;
mod bell;
mod cma;
mod config;
mod distance;
mod driver;
mod full_ring;
mod greeting;
mod layout;
mod link;
mod peer;
mod prefetch;
mod reach;
#[allow(unsafe_code)]
mod segment;
mod setup;
mod shm;
#[allow(unsafe_code)]
mod stream;

pub use cma::check_cross_memory_attach;
pub use config::Config;
pub use shm::Shm;
