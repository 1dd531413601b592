#![doc = include_str!("../README.md")]

mod adapter;
mod driver;
mod landing;
#[allow(unsafe_code)]
mod library;
mod link;
#[allow(unsafe_code)]
mod port;
mod transport;
mod wire;

pub use driver::ExtollDriver;
pub use transport::Extoll;
