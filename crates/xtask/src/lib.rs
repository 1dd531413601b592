#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

pub mod ci;
pub mod needs;
pub mod shell;
pub mod tidy;
pub mod workspace;
