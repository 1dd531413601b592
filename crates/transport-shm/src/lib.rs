#![doc = include_str!("../README.md")]
// Loom's atomics cannot lie in a mapping; `tests/loom` compiles the modules that it checks.
#![cfg(not(loom))]

mod agenda;
mod bell;
mod cma;
mod config;
mod driver;
mod greeting;
mod heuristics;
mod layout;
mod link;
mod peer;
mod reach;
#[allow(unsafe_code)]
mod segment;
mod setup;
mod shm;

pub use cma::check_cross_memory_attach;
pub use config::{CmaMode, Config};
pub use shm::Shm;
