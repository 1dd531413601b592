#![doc = include_str!("../README.md")]

mod config;
mod link;
mod network;
mod transport;
#[allow(unsafe_code)]
mod ucp;
mod wire;

pub use config::Config;
pub use transport::Ucx;
