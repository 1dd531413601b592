#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

pub mod artifacts;
pub mod bench;
pub mod ci;
pub mod clients;
pub mod matrix;
pub mod mpi;
pub mod needs;
pub mod provider;
pub mod python;
pub mod shell;
pub mod soak;
pub mod tidy;
pub mod workspace;
