#![doc = include_str!("../README.md")]

mod budget;
mod config;
mod driver;
mod epid;
mod greeting;
#[allow(unsafe_code)]
mod hub;
#[allow(unsafe_code)]
mod legacy;
#[allow(unsafe_code)]
mod library;
mod link;
#[allow(unsafe_code)]
mod lock;
mod probe;
mod transport;
mod wire;

pub use config::{Api, Config};
pub use probe::probe;
pub use transport::Psm;
