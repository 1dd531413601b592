//! `cargo xtask soak`: the simulation, and real processes under faults, for as long as asked.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::shell::{self, cargo};

const USAGE: &str = "usage: cargo xtask soak [DURATION] [--seed N]\n\n\
    Runs the simulation and, beside it, real processes that are killed and stopped at random\n\
    under checked traffic.\n\n  \
    DURATION   seconds, or a time such as 90s or 2h; 10min by default\n  \
    --seed N   the first seed; a random one by default";

/// Runs the chore.
pub fn run(arguments: &[String]) -> Result<()> {
    if arguments.iter().any(|word| word == "--help" || word == "-h") {
        println!("{USAGE}");
        return Ok(());
    }
    let (seconds, seed) =
        parse(arguments).map_err(|error| anyhow::anyhow!("{error}\n\n{USAGE}"))?;
    let seed = seed.unwrap_or_else(|| RandomState::new().hash_one(0) >> 32);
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

/// The seconds and the seed.
fn parse(arguments: &[String]) -> Result<(u32, Option<u64>)> {
    let (mut time, mut seed) = (Vec::new(), None);
    let mut words = arguments.iter().flat_map(|word| word.splitn(2, '='));
    while let Some(word) = words.next() {
        if word == "--seed" {
            let number = words.next().and_then(|number| number.trim().parse().ok());
            seed = Some(number.context("--seed needs a whole number")?);
        } else {
            time.push(word.trim());
        }
    }
    let text = if time.is_empty() { "10min".into() } else { time.join(" ").to_lowercase() };
    let time = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(&text));
    let seconds = time.ok().and_then(|time| u32::try_from(time.as_secs()).ok());
    let seconds = seconds.with_context(|| format!("`{text}` is not a duration"))?;
    ensure!(seconds > 0, "a soak takes at least a second");
    Ok((seconds, seed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_type_them() {
        let _watchdog = tagwire_testkit::watchdog();
        let parse =
            |line: &str| parse(&Vec::from_iter(line.split_whitespace().map(String::from))).ok();
        for line in ["", "600", "10m", "10 MIN", "9min 60s"] {
            assert_eq!(parse(line), Some((600, None)), "{line}");
        }
        assert_eq!(parse("--seed=7 2h"), Some((7200, Some(7))));
        for line in ["0", "-5", "soon", "--seed", "--seed x", "--quick", "1000y"] {
            assert_eq!(parse(line), None, "{line}");
        }
    }
}
