//! Kills, stops and restarts real processes at random while they all exchange checked traffic.
//!
//! It fails on a hang, on a wrong, lost or repeated byte, on a link that fails between two live
//! processes, and if descriptors or memory do not return to their baseline. `cargo xtask soak` runs
//! it. The seed decides the faults and the traffic, but not the kernel's timing.

#![forbid(unsafe_code)]

mod crew;
mod link;
mod member;
mod supervisor;
mod talk;

use std::time::Duration;

use anyhow::{Context, Result, bail};

const USAGE: &str = "usage: tagwire-soak SECONDS SEED";

fn main() -> Result<()> {
    let arguments: Vec<_> =
        std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    match &arguments[..] {
        [role, posting] if role == "member" => member::run(&serde_json::from_str(posting)?),
        [seconds, seed] => {
            let time = Duration::from_secs(seconds.parse::<u32>().context(USAGE)?.into());
            let seed = seed.parse().context(USAGE)?;
            supervisor::run(time, seed).with_context(|| format!("the soak failed with seed {seed}"))
        }
        _ => bail!(USAGE),
    }
}
