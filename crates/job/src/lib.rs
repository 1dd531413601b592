#![doc = include_str!("../README.md")]

mod collectives;
mod first_release;
mod job;
mod launcher;
mod messages;

pub use job::Job;
pub use launcher::Launcher;
pub use tagwire;
pub use tagwire_collective as collective;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/collectives.md")]
mod manual {}
