#![doc = include_str!("../README.md")]

mod agenda;
mod config;
mod driver;
mod link;
mod liveness;
mod outbox;
mod reader;
#[allow(unsafe_code)]
mod socket;
mod tcp;
mod wire;

pub use config::Config;
pub use tcp::Tcp;
