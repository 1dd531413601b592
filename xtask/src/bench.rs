//! `cargo xtask bench`: builds and starts the measurements of `testing/bench` or `testing/peers`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::needs::{self, Need};
use crate::{artifacts, clients, provider, shell};

/// Measures scale, cost and speed.
#[derive(Debug, Parser)]
#[command(disable_help_flag = true)]
pub struct Options {
    /// Figures, or `--peers` and its options; `bench --help` and `bench --peers --help` list them.
    #[arg(allow_hyphen_values = true)]
    words: Vec<String>,
}

/// Runs tagwire beside UCX, libfabric, Open MPI, MPICH and PSM2, and writes a table and a plot to
/// target/peers.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask bench --peers", no_binary_name = true, args_override_self = true)]
struct Comparison {
    /// Transports (shm, tcp, psm2), and workloads such as latency:8. The default is every row of
    /// testing/peers/targets.tsv.
    #[arg(value_name = "TRANSPORT|WORKLOAD", value_parser = choice)]
    choices: Vec<String>,
    /// Install what is missing.
    #[arg(long)]
    install: bool,
    /// Samples of each library; 5 by default.
    #[arg(long, value_name = "N")]
    rounds: Option<u32>,
    /// Wait for cores that do, or do not, share a cache.
    #[arg(long, value_name = "near|far")]
    distance: Option<String>,
    /// Leave tagwire's libfabric provider out.
    #[arg(long)]
    no_provider: bool,
}

const TRANSPORTS: [&str; 3] = ["shm", "tcp", "psm2"];

const PEERS_NEEDS: &[Need] = &[
    Need::Root,
    Need::Program { name: "cc", debian: "gcc" },
    Need::Program { name: "ip", debian: "iproute2" },
    Need::Program { name: "python3", debian: "python3" },
    Need::Program { name: "unshare", debian: "util-linux" },
    Need::File { path: "/usr/include/psm2.h", debian: "libpsm2-dev" },
    Need::File { path: "/usr/include/rdma/fabric.h", debian: "libfabric-dev" },
    // Each brings UCX.
    clients::MPICH.need(),
    clients::OPEN_MPI.need(),
];

/// Runs the chore.
pub fn run(Options { words }: &Options) -> Result<()> {
    if words.iter().any(|word| word == "--peers") {
        let others = words.iter().filter(|word| *word != "--peers");
        return compare(&Comparison::parse_from(others.map(|word| word.to_lowercase())));
    }
    let bench = build("--bin tagwire-bench", "tagwire-bench")?;
    let status = shell::command(bench).args(words).status()?;
    ensure!(status.success(), "the benchmark did not pass");
    Ok(())
}

/// Always selects both packages, so that their dependencies are compiled once.
fn build(selection: &str, program: &str) -> Result<PathBuf> {
    let build = format!("build --release -p tagwire-bench -p tagwire-cli {selection}");
    let built = artifacts::programs(&mut shell::cargo(&build))?;
    let found = built.into_iter().find(|it| it.target == program);
    Ok(found.with_context(|| format!("cargo built no {program}"))?.path)
}

impl Comparison {
    fn transports(&self) -> Vec<&str> {
        let chosen = self.choices.iter().map(String::as_str).filter(|it| !is_workload(it));
        Some(Vec::from_iter(chosen)).filter(|it| !it.is_empty()).unwrap_or(TRANSPORTS.into())
    }

    /// Workloads and options for `testing/peers/run`.
    fn passed_on(&self) -> Vec<String> {
        let workloads = self.choices.iter().filter(|it| is_workload(it)).cloned();
        let rounds = self.rounds.map(|it| ["--rounds".into(), it.to_string()]);
        let distance = self.distance.clone().map(|it| ["--distance".into(), it]);
        workloads.chain(rounds.into_iter().chain(distance).flatten()).collect()
    }
}

fn choice(word: &str) -> Result<String> {
    ensure!(TRANSPORTS.contains(&word) || is_workload(word), "it is no transport or workload");
    Ok(word.into())
}

fn is_workload(word: &str) -> bool {
    word.split_once(':').is_some_and(|(kind, size)| {
        ["latency", "touched", "stream", "match", "masked"].contains(&kind)
            && size.parse::<usize>().is_ok()
    })
}

fn compare(comparison: &Comparison) -> Result<()> {
    if comparison.install {
        needs::install_all(PEERS_NEEDS)?;
    }
    let remedies = needs::remedies(PEERS_NEEDS);
    ensure!(remedies.is_empty(), "the comparison cannot run yet: {remedies}");
    let product = build("--bins", "tagwire")?;
    let provider = (!comparison.no_provider).then(provider::build).transpose()?;

    let (folder, mut short) = (shell::root().join("target/peers"), Vec::new());
    for transport in comparison.transports() {
        // A run that breaks off must not leave older results to pass for its own.
        let results = folder.join(format!("{transport}.tsv"));
        let _ = std::fs::remove_file(&results);
        let mut run = shell::command(shell::root().join("testing/peers/run"));
        run.arg(transport).args(comparison.passed_on()).arg("--product").arg(&product);
        if let Some(provider) = &provider {
            run.arg("--provider").arg(provider);
        }
        if let Err(error) = shell::run(&mut run) {
            if !results.exists() {
                return Err(error);
            }
            short.push(transport);
        }
    }
    let reporter = product.with_file_name("tagwire-bench");
    shell::run(shell::command(reporter).arg("--report").arg(folder))?;
    ensure!(short.is_empty(), "rows fell short on {}", short.join(", "));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Comparison, clap::Error> {
        Comparison::try_parse_from(line.split_whitespace())
    }

    #[test]
    fn transports_workloads_and_options_are_told_apart() {
        let _watchdog = tagwire_testkit::watchdog();
        let chosen = parse("latency:8 tcp --rounds=3").unwrap();
        assert_eq!(chosen.transports(), ["tcp"]);
        assert_eq!(chosen.passed_on(), ["latency:8", "--rounds", "3"]);
        assert_eq!(parse("").unwrap().transports(), TRANSPORTS);
        for wrong in ["udp", "latency:big", "--rounds"] {
            assert!(parse(wrong).is_err(), "{wrong}");
        }
    }
}
