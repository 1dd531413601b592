#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod channel;
mod entry;
mod queue;

pub use channel::{Feeder, Reader, channel};
pub use entry::{Completion, Failure};
pub use queue::CompletionQueue;
