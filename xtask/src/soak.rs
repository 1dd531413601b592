//! `cargo xtask soak`: the simulation, and real processes under faults, for as long as asked.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::shell::{self, cargo};

/// Runs random faults for a long time.
///
/// Runs the simulation and, beside it, real processes that are killed and stopped at random under
/// checked traffic.
#[derive(Debug, Parser)]
pub struct Options {
    /// Seconds, or a time such as 90s or 2h.
    #[arg(default_value = "10min")]
    duration: Vec<String>,
    /// The first seed; a random one by default.
    #[arg(long, value_name = "N", value_parser = |text: &str| text.trim().parse::<u64>())]
    seed: Option<u64>,
}

/// Runs the chore.
pub fn run(options: &Options) -> Result<()> {
    let seconds = seconds(&options.duration)?;
    let seed = options.seed.unwrap_or_else(|| RandomState::new().hash_one(0) >> 32);
    let run = |program: &str, arguments: String| {
        shell::run(&mut cargo(&format!("run --quiet --release -p {program} -- {arguments}")))
    };
    // One by one and as they are run, so that both then start at once.
    shell::run(&mut cargo("build --release -p tagwire-sim"))?;
    shell::run(&mut cargo("build --release -p tagwire-soak"))?;
    std::thread::scope(|scope| {
        let simulation =
            scope.spawn(|| run("tagwire-sim", format!("--seeds {seed}.. --seconds {seconds}")));
        let processes = run("tagwire-soak", format!("{seconds} {seed}"));
        simulation.join().expect("running a program does not panic").and(processes)
    })
}

fn seconds(words: &[String]) -> Result<u32> {
    let text = words.join(" ").trim().to_lowercase();
    let time = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(&text));
    let seconds = time.ok().and_then(|time| u32::try_from(time.as_secs()).ok());
    let seconds = seconds.with_context(|| format!("`{text}` is not a duration"))?;
    ensure!(seconds > 0, "a soak takes at least a second");
    Ok(seconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_type_them() {
        let _watchdog = tagwire_testkit::watchdog();
        let parse = |line: &str| {
            let options =
                Options::try_parse_from(format!("soak {line}").split_whitespace()).ok()?;
            Some((seconds(&options.duration).ok()?, options.seed))
        };
        for line in ["", "600", "10m", "10 MIN", "9min 60s"] {
            assert_eq!(parse(line), Some((600, None)), "{line}");
        }
        assert_eq!(parse("--seed=7 2h"), Some((7200, Some(7))));
        for line in ["0", "-5", "soon", "--seed", "--seed x", "--quick", "1000y"] {
            assert_eq!(parse(line), None, "{line}");
        }
    }
}
