#![doc = include_str!("../README.md")]

mod attach;
mod config;
mod distance;
mod greeting;
mod layout;
mod link;
mod peer;
mod rest;
mod route;
#[allow(unsafe_code)]
mod segment;
mod setup;
mod shm;
#[allow(unsafe_code)]
mod stream;

pub use attach::check_cross_memory_attach;
pub use config::Config;
pub use shm::Shm;
