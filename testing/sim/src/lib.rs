#![doc = include_str!("../README.md")]

mod audit;
mod completions;
mod coverage;
mod dial;
mod drops;
mod faults;
mod faulty;
mod give_up;
mod lists;
#[allow(unsafe_code)]
mod memory;
mod model;
mod net;
mod pauses;
mod plan;
mod progress;
mod receives;
mod regions;
mod sends;
mod streams;
mod windows;
mod world;

use std::{fmt, panic};

pub use coverage::Coverage;
pub use faulty::faulty_peer;

/// What one seed did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// How many endpoints took part.
    pub endpoints: usize,
    /// How many operations were accepted.
    pub operations: usize,
    /// How many frames arrived.
    pub frames: usize,
    /// What it reached.
    pub coverage: Coverage,
}

/// A seed that broke the contract.
#[derive(Debug)]
pub struct Failure {
    seed: u64,
    what: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, what } = self;
        writeln!(f, "seed {seed} failed: {what}")?;
        write!(f, "replay it with `cargo run -p tagwire-sim -- --seeds {seed} --trace`")
    }
}

impl std::error::Error for Failure {}

/// Runs one seed.
pub fn run(seed: u64) -> Result<Summary, Failure> {
    simulate(seed, false)
}

/// Like [`run`], and prints every step to standard error.
pub fn trace(seed: u64) -> Result<Summary, Failure> {
    simulate(seed, true)
}

fn simulate(seed: u64, traced: bool) -> Result<Summary, Failure> {
    panic::catch_unwind(|| world::World::new(seed, traced).run()).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let what = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Failure { seed, what: what.into() }
    })
}
