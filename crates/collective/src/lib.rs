#![doc = include_str!("../README.md")]

// For the model, which the simulation shares with the tests.
#[cfg(test)]
extern crate self as tagwire_collective;

mod agreement;
mod call;
#[allow(unsafe_code)]
mod driver;
mod element;
mod group;
#[allow(unsafe_code)]
mod host;
#[doc(hidden)]
#[allow(unsafe_code)]
pub mod internal;
mod membership;
#[allow(unsafe_code)]
mod memory;
mod operation;
#[allow(unsafe_code)]
mod placement;
#[allow(unsafe_code)]
mod reduction;
#[allow(unsafe_code)]
mod request;
mod schedule;
mod shared;
#[cfg(test)]
#[allow(unsafe_code)]
mod sim;

pub use agreement::Agreement;
pub use element::Element;
pub use group::Group;
pub use half::{bf16, f16};
pub use membership::Ranks;
pub use memory::{Source, Target};
pub use operation::{
    Collective, all_gather, all_reduce, all_to_all, barrier, broadcast, exclusive_scan, gather,
    reduce, reduce_scatter, scan, scatter,
};
pub use reduction::{Op, Reduction};
pub use request::{Failed, Request, SharedRequest};
pub use shared::SharedGroup;

/// Folds `word` into `hash`. It is the same in every build, and any changed bit changes all.
#[inline]
fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word ^ 0x2d35_8dcc_aa6c_78a5) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

fn invalid(text: impl std::fmt::Display) -> tagwire::Error {
    tagwire::Error::new(tagwire::ErrorKind::InvalidInput, text)
}
