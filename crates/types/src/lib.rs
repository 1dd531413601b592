#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod error;
mod peer;

pub use error::{Error, ErrorKind, Reason};
pub use peer::Peer;
