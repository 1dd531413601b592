#![doc = include_str!("../README.md")]

pub mod bell;
mod byte_ring;
#[allow(unsafe_code)]
mod prefetch;
pub mod spsc;
mod sync;

pub use byte_ring::ByteRing;
