//! `cargo xtask bench`: builds and starts the measurements of `testing/bench` or `testing/peers`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::needs::{self, Need};
use crate::{artifacts, clients, provider, python, shell};

/// Measures scale, cost and speed.
#[derive(Debug, Parser)]
#[command(disable_help_flag = true)]
pub struct Options {
    /// Figures, or `--peers` and its options; `bench --help` and `bench --peers --help` list them.
    #[arg(allow_hyphen_values = true)]
    words: Vec<String>,
}

/// Runs tagwire beside UCX, libfabric, Open MPI, MPICH and PSM2, prints tables, and writes them and
/// a plot to target/peers.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask bench --peers", no_binary_name = true, args_override_self = true)]
struct Comparison {
    /// Transports (shm, tcp, psm2, ucx), groups (basic, apps, collectives, windows) and single rows such
    /// as halo:64K. The default is every row of testing/peers/targets.tsv.
    #[arg(value_name = "TRANSPORT|GROUP|ROW", value_parser = choice)]
    choices: Vec<Choice>,
    /// Install what is missing.
    #[arg(long)]
    install: bool,
    /// Samples of each library.
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Wait for cores that do, or do not, share a cache.
    #[arg(long, value_parser = ["near", "far"])]
    distance: Option<String>,
    /// Also time blocking calls and futures.
    #[arg(long)]
    all_styles: bool,
    /// Leave tagwire's libfabric provider out.
    #[arg(long)]
    no_provider: bool,
    /// Replace docs/speed-up.svg with the latest run of each group.
    #[arg(long)]
    draw: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Choice {
    Transport(String),
    Group(String),
    Row(String),
}

/// One table.
#[derive(Debug, PartialEq, Eq)]
struct Run<'a> {
    transport: &'a str,
    /// `None` for single rows.
    group: Option<&'a str>,
    workloads: Vec<&'a str>,
}

/// The transport, group and workload of each row that has a target.
fn targets() -> impl Iterator<Item = [&'static str; 3]> {
    let lines = include_str!("../../testing/peers/targets.tsv").lines().skip(1);
    lines.filter_map(|line| Vec::from_iter(line.split('\t')).first_chunk().copied())
}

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

/// The figure `nixl` looks for this environment.
const NIXL_NEEDS: &[Need] = &[
    Need::Conda { name: "nixl", packages: &["python=3.12", "pip", "numpy"] },
    Need::Wheel { requirement: "nixl-cu12==1.5.2", environment: "nixl" },
];

/// Runs the chore.
pub fn run(Options { words }: &Options) -> Result<()> {
    if words.iter().any(|word| word == "--peers") {
        let others = words.iter().filter(|word| *word != "--peers");
        return compare(&Comparison::parse_from(others.map(|word| word.to_lowercase())));
    }
    let (install, words): (Vec<_>, Vec<_>) = words.iter().partition(|word| *word == "--install");
    if !install.is_empty() {
        needs::install_all(NIXL_NEEDS)?;
        needs::install_all(python::BENCH_NEEDS)?;
        // The figure `far` is skipped for other users.
        if Need::Root.is_met() {
            needs::install_all(needs::DISTANT_HOSTS)?;
        }
    }
    let is_python = |word: &&String| ["mpi4py", "gloo"].contains(&&*word.trim().to_lowercase());
    if words.is_empty() || words.iter().any(is_python) {
        python::prepare_bench()?;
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
    fn runs(&self) -> Vec<Run<'_>> {
        let (mut transports, mut groups, mut rows) = (Vec::new(), Vec::new(), Vec::new());
        for choice in &self.choices {
            match choice {
                Choice::Transport(name) => transports.push(name.as_str()),
                Choice::Group(name) => groups.push(name.as_str()),
                Choice::Row(name) => rows.push(name.as_str()),
            }
        }
        let is_all = groups.is_empty() && rows.is_empty();
        let listed = targets().filter(|[it, ..]| transports.is_empty() || transports.contains(it));
        let mut runs = Vec::new();
        for table in Vec::from_iter(listed).chunk_by(|a, b| a[..2] == b[..2]) {
            let [transport, group, _] = table[0];
            if is_all || groups.contains(&group) {
                let workloads = table.iter().map(|[.., workload]| *workload).collect();
                runs.push(Run { transport, group: Some(group), workloads });
            }
            let single = Run { transport, group: None, workloads: rows.clone() };
            if !rows.is_empty() && !runs.contains(&single) {
                runs.push(single);
            }
        }
        runs
    }
}

fn choice(word: &str) -> Result<Choice> {
    if let Some((kind, size)) = word.split_once(':') {
        let size = parse_size::Config::new().with_binary().parse_size(size.trim());
        let size = size.ok().context("expected a number after the colon, such as 8 or 64K")?;
        // Each message of these has two stamps of 8 bytes, or one.
        let is_count = ["match", "masked"].contains(&kind);
        ensure!(is_count || size == 8 || size >= 16, "the driver takes sizes of 8, and from 16 up");
        Ok(Choice::Row(format!("{kind}:{size}")))
    } else if targets().any(|[transport, ..]| transport == word) {
        Ok(Choice::Transport(word.into()))
    } else {
        ensure!(targets().any(|[_, group, _]| group == word), "it is no transport, group or row");
        Ok(Choice::Group(word.into()))
    }
}

fn compare(comparison: &Comparison) -> Result<()> {
    let runs = comparison.runs();
    ensure!(!runs.is_empty(), "testing/peers/targets.tsv has no such group on that transport");
    let has_group = runs.iter().any(|run| run.group.is_some());
    ensure!(has_group || !comparison.draw, "--draw shows whole groups; name one");
    if comparison.install {
        needs::install_all(PEERS_NEEDS)?;
    }
    let remedies = needs::remedies(PEERS_NEEDS);
    ensure!(remedies.is_empty(), "the comparison cannot run yet: {remedies}");
    let product = build("--bins --example queue", "tagwire")?;
    let provider = (!comparison.no_provider).then(provider::build).transpose()?;

    let groups = shell::root().join("target/peers");
    let (rows, mut short) = (groups.join("rows"), Vec::new());
    // Neither other rows nor a run that breaks off may leave older results to pass for these.
    let _ = fs::remove_dir_all(&rows);
    for Run { transport, group, workloads } in &runs {
        let name = format!("{transport}-{}", group.unwrap_or("rows"));
        let results = if group.is_some() { &groups } else { &rows }.join(format!("{name}.tsv"));
        let _ = fs::remove_file(&results);
        let mut run = shell::command(shell::root().join("testing/peers/run"));
        run.arg(transport).args(workloads).arg("--results").arg(&results);
        run.arg("--product").arg(&product);
        run.arg("--queue").arg(product.with_file_name("examples/libqueue.a"));
        run.arg(format!("--rounds={}", comparison.rounds));
        run.args(comparison.distance.iter().map(|it| format!("--distance={it}")));
        run.args(comparison.all_styles.then_some("--all-styles"));
        if let Some(provider) = &provider {
            run.arg("--provider").arg(provider);
        }
        if let Err(error) = shell::run(&mut run) {
            if !results.exists() {
                return Err(error);
            }
            short.push(name);
        }
    }
    let reporter = product.with_file_name("tagwire-bench");
    for folder in has_group.then_some(&groups).into_iter().chain(rows.exists().then_some(&rows)) {
        shell::run(shell::command(&reporter).arg("--report").arg(folder))?;
    }
    if comparison.draw {
        let picture = shell::root().join("docs/speed-up.svg");
        fs::copy(groups.join("speed-up.svg"), picture).context("replacing docs/speed-up.svg")?;
    }
    ensure!(short.is_empty(), "rows fell short in {}", short.join(", "));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Comparison, clap::Error> {
        Comparison::try_parse_from(line.split_whitespace())
    }

    fn tables(line: &str) -> Vec<String> {
        let name = |run: Run| {
            format!("{} {}", run.transport, run.group.map_or(run.workloads.join(" "), Into::into))
        };
        parse(line).unwrap().runs().into_iter().map(name).collect()
    }

    #[test]
    fn transports_groups_and_rows_are_told_apart() {
        let _watchdog = tagwire_testkit::watchdog();
        assert_eq!(tables("halo:64k tcp match:9 --rounds=3"), ["tcp halo:65536 match:9"]);
        assert_eq!(tables("apps"), ["shm apps", "tcp apps"]);
        assert_eq!(tables("shm late:8 windows"), ["shm late:8", "shm windows"]);
        assert!(tables("psm2 windows").is_empty());
        let all = parse("").unwrap();
        assert_eq!(all.runs().iter().flat_map(|run| &run.workloads).count(), targets().count());
        for wrong in ["udp", "latency:big", "latency:9", "--rounds", "--rounds=0", "--distance=x"] {
            assert!(parse(wrong).is_err(), "{wrong}");
        }
    }
}
