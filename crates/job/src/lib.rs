#![doc = include_str!("../README.md")]

mod collectives;
mod job;
mod launcher;
mod step;

pub use job::Job;
pub use launcher::Launcher;
pub use tagwire;
