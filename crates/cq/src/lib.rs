#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod batch;
mod channel;
mod entry;
mod fifo;
mod queue;

pub use batch::Batch;
pub use channel::{Feeder, Reader, channel};
pub use entry::{Completion, Failure};
pub use queue::CompletionQueue;
