//! Runs a range of seeds, or as many as fit in a time.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::process::ExitCode;
use std::time::{Duration, Instant};

const USAGE: &str =
    "usage: tagwire-sim [--seeds SEED | FIRST.. | FIRST..END] [--seconds N] [--trace] [--keep-going]
Runs seeds 0..1000 by default; with --seconds alone it starts at a random seed.";

struct Options {
    seeds: Range<u64>,
    limit: Duration,
    traced: bool,
    keeps_going: bool,
}

fn main() -> ExitCode {
    let arguments: Vec<_> =
        std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    if arguments.iter().any(|word| word == "--help" || word == "-h") {
        println!("{USAGE}");
        return ExitCode::SUCCESS;
    }
    match parse(&arguments) {
        Ok(options) => simulate(options),
        Err(fault) => {
            eprintln!("{fault}\n{USAGE}");
            ExitCode::from(2)
        }
    }
}

fn simulate(Options { seeds, limit, traced, keeps_going }: Options) -> ExitCode {
    let (started, first) = (Instant::now(), seeds.start);
    let (mut passed, mut operations, mut frames, mut most) = (0, 0, 0, 0);
    let (mut coverage, mut failed) = (tagwire_sim::Coverage::default(), 0);
    for seed in seeds.take_while(|_| started.elapsed() < limit) {
        match if traced { tagwire_sim::trace(seed) } else { tagwire_sim::run(seed) } {
            Ok(summary) => {
                passed += 1;
                operations += summary.operations;
                frames += summary.frames;
                coverage += summary.coverage;
                most = summary.endpoints.max(most);
            }
            Err(failure) => {
                eprintln!("{failure}");
                failed += 1;
                if !keeps_going {
                    return ExitCode::FAILURE;
                }
            }
        }
    }
    print!("{coverage}");
    println!(
        "{passed} seeds from {first} passed in {:.1?}: {operations} operations, {frames} frames, \
         up to {most} endpoints",
        started.elapsed()
    );
    if failed > 0 {
        eprintln!("{failed} seeds failed");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn parse(arguments: &[String]) -> Result<Options, String> {
    let (mut seeds, mut limit, mut traced, mut keeps_going) = (None, None, false, false);
    let mut words = arguments.iter().flat_map(|word| word.splitn(2, '='));
    while let Some(word) = words.next() {
        let mut value = || words.next().ok_or(format!("{word} needs a value"));
        match word {
            "--seeds" => seeds = Some(parse_seeds(value()?)?),
            "--seconds" => limit = Some(Duration::from_secs(parse_number(value()?)?)),
            "--keep-going" => keeps_going = true,
            "--trace" => traced = true,
            _ => return Err(format!("`{word}` is not an option")),
        }
    }
    let random = || RandomState::new().hash_one(0) >> 16..u64::MAX;
    let seeds = seeds.unwrap_or_else(|| if limit.is_some() { random() } else { 0..1000 });
    Ok(Options { seeds, limit: limit.unwrap_or(Duration::MAX), traced, keeps_going })
}

fn parse_seeds(text: &str) -> Result<Range<u64>, String> {
    let seeds = match text.split_once("..") {
        Some((first, "")) => parse_number(first)?..u64::MAX,
        Some((first, end)) => parse_number(first)?..parse_number(end)?,
        None => parse_number(text).map(|seed| seed..seed.saturating_add(1))?,
    };
    if seeds.is_empty() { Err(format!("`{text}` holds no seeds")) } else { Ok(seeds) }
}

fn parse_number(text: &str) -> Result<u64, String> {
    text.trim().replace(['_', ','], "").parse().or(Err(format!("`{text}` is not a whole number")))
}
