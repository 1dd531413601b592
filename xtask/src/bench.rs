//! `cargo xtask bench`: builds and starts the measurements of `testing/bench` or `testing/peers`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use crate::needs::{self, Need};
use crate::{artifacts, clients, provider, shell};

const PEERS_USAGE: &str = "usage: cargo xtask bench --peers [shm|tcp|psm2]... [WORKLOAD...] [OPTIONS]\n\n\
    Runs tagwire beside UCX, libfabric, Open MPI, MPICH and PSM2, and writes a table and a plot to\n\
    target/peers. A WORKLOAD is such as latency:8; the default is every row of testing/peers/targets.tsv.\n\n  \
    --install            install what is missing\n  \
    --rounds N           samples of each library (default 5)\n  \
    --distance near|far  wait for cores that do, or do not, share a cache\n  \
    --no-provider        leave tagwire's libfabric provider out";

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
pub fn run(arguments: &[String]) -> Result<()> {
    if !arguments.iter().any(|word| word == "--peers") {
        let bench = build("--bin tagwire-bench", "tagwire-bench")?;
        let status = shell::command(bench).args(arguments).status()?;
        ensure!(status.success(), "the benchmark did not pass");
    } else if arguments.iter().any(|word| word == "--help" || word == "-h") {
        println!("{PEERS_USAGE}");
    } else {
        compare(&Comparison::parse(arguments)?)?;
    }
    Ok(())
}

/// Always selects both packages, so that their dependencies are compiled once.
fn build(selection: &str, program: &str) -> Result<PathBuf> {
    let build = format!("build --release -p tagwire-bench -p tagwire-cli {selection}");
    let built = artifacts::programs(&mut shell::cargo(&build))?;
    let found = built.into_iter().find(|it| it.target == program);
    Ok(found.with_context(|| format!("cargo built no {program}"))?.path)
}

#[derive(Debug, Default)]
struct Comparison {
    transports: Vec<String>,
    /// Workloads and options for `testing/peers/run`.
    passed_on: Vec<String>,
    installs: bool,
    skips_provider: bool,
}

impl Comparison {
    fn parse(arguments: &[String]) -> Result<Self> {
        let mut it = Self::default();
        let mut words = arguments.iter().flat_map(|word| word.split('=')).map(str::to_lowercase);
        while let Some(word) = words.next() {
            match word.as_str() {
                "--peers" => {}
                "--install" => it.installs = true,
                "--no-provider" => it.skips_provider = true,
                "--rounds" | "--distance" => {
                    let value = words.next().with_context(|| format!("{word} needs a value"))?;
                    it.passed_on.extend([word, value]);
                }
                name if TRANSPORTS.contains(&name) => it.transports.push(word),
                name if is_workload(name) => it.passed_on.push(word),
                _ => bail!("`{word}` is no transport, workload or option\n\n{PEERS_USAGE}"),
            }
        }
        if it.transports.is_empty() {
            it.transports.extend(TRANSPORTS.map(String::from));
        }
        Ok(it)
    }
}

fn is_workload(word: &str) -> bool {
    word.split_once(':').is_some_and(|(kind, size)| {
        ["latency", "touched", "stream", "match", "masked"].contains(&kind)
            && size.parse::<usize>().is_ok()
    })
}

fn compare(comparison: &Comparison) -> Result<()> {
    if comparison.installs {
        needs::install_all(PEERS_NEEDS)?;
    }
    let remedies = needs::remedies(PEERS_NEEDS);
    ensure!(remedies.is_empty(), "the comparison cannot run yet: {remedies}");
    let product = build("--bins", "tagwire")?;
    let provider = (!comparison.skips_provider).then(provider::build).transpose()?;

    let (folder, mut short) = (shell::root().join("target/peers"), Vec::new());
    for transport in &comparison.transports {
        // A run that breaks off must not leave older results to pass for its own.
        let results = folder.join(format!("{transport}.tsv"));
        let _ = std::fs::remove_file(&results);
        let mut run = shell::command(shell::root().join("testing/peers/run"));
        run.arg(transport).args(&comparison.passed_on).arg("--product").arg(&product);
        if let Some(provider) = &provider {
            run.arg("--provider").arg(provider);
        }
        if let Err(error) = shell::run(&mut run) {
            if !results.exists() {
                return Err(error);
            }
            short.push(transport.as_str());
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

    fn parse(line: &str) -> Result<Comparison> {
        Comparison::parse(&Vec::from_iter(line.split(' ').map(String::from)))
    }

    #[test]
    fn transports_workloads_and_options_are_told_apart() {
        let _watchdog = tagwire_testkit::watchdog();
        let chosen = parse("--peers latency:8 TCP --rounds=3").unwrap();
        assert_eq!(chosen.transports, ["tcp"]);
        assert_eq!(chosen.passed_on, ["latency:8", "--rounds", "3"]);
        assert_eq!(parse("--peers").unwrap().transports, TRANSPORTS);
        for wrong in ["--peers udp", "--peers latency:big", "--peers --rounds"] {
            assert!(parse(wrong).is_err(), "{wrong}");
        }
    }
}
