#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod error;
mod peer;

pub use error::{Error, ErrorKind};
pub use peer::Peer;
