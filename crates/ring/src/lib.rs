#![doc = include_str!("../README.md")]

pub mod bell;
mod byte_ring;
pub mod spsc;
mod sync;

pub use byte_ring::ByteRing;
