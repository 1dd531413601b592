#![doc = include_str!("../README.md")]

#[allow(unsafe_code)]
mod abi;
#[allow(unsafe_code)]
mod calls;
mod errno;
mod events;
#[allow(unsafe_code)]
mod lock;
mod names;
mod offer;
mod state;
