#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod in_order;
mod index;
#[doc(hidden)]
pub mod internal;
mod list;
mod matcher;
mod pattern;
mod posted;
mod unexpected;

pub use in_order::InOrder;
pub use matcher::{Match, Matcher, Outcome};
pub use pattern::{Envelope, Ignore, Pattern, Tag};
pub use posted::{Posted, PostedKey};
pub use unexpected::{Arrival, Unexpected, UnexpectedKey};
