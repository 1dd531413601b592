//! `tagwire perf`: latency, message rate and bandwidth between two processes.

mod collectives;
mod contents;
#[allow(unsafe_code)]
mod handoff;
mod measure;
mod messages;
mod pair;
mod plot;
mod report;
mod windows;
mod workload;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use tagwire::{Address, Builder, TransportKind};
use tagwire_job::{Job, Launcher};

use self::measure::Measured;
use self::pair::Pair;
use self::workload::{Style, Workload};

/// Measure latency, message rate and bandwidth.
///
/// By itself it starts a second process and measures each transport that works on this machine.
/// Between two hosts, start it with two ranks under a launcher, or with --listen on one host and
/// --connect on the other, with the same TAGWIRE_KEY on both.
#[derive(Debug, clap::Args)]
#[command(after_help = format!(
    "Workloads (N is a size such as 8, 64K or 1MiB, or a count):\n{}\n{EXAMPLES}",
    workload::help()
))]
pub(crate) struct Arguments {
    /// What to measure [default: latency and stream from 8 bytes to 1 MiB]
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<Workload>,
    /// Use only this transport, such as shm or tcp; `tagwire info` lists them
    #[arg(short, long, value_name = "NAME")]
    transport: Option<TransportKind>,
    /// The style of call; blocking suits only ping-pongs, stream and fresh among the messages
    /// [default: the workload's own, which for messages is scope]
    #[arg(long, value_enum, ignore_case = true)]
    style: Option<Style>,
    /// How to print the results
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: report::Format,
    /// Also draw latency and bandwidth against size, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Wait at HOST:PORT for one `tagwire perf --connect`, which chooses the workloads and prints
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ["connect", "workloads", "style", "plot"])]
    listen: Option<Address>,
    /// Measure against a `tagwire perf --listen`
    #[arg(long, value_name = "ADDRESS")]
    connect: Option<Address>,
    /// Be the second process of a run on one host; the first one's address comes on standard input
    #[arg(long, hide = true)]
    follow: bool,
}

impl Arguments {
    fn workloads(&self) -> Result<Vec<Workload>> {
        let all =
            if self.workloads.is_empty() { Workload::defaults() } else { self.workloads.clone() };
        all.into_iter().map(|it| it.in_style(self.style)).collect()
    }
}

const EXAMPLES: &str = "\
Examples:
  tagwire perf --plot speed.svg
  tagwire perf --transport tcp latency:8 stream:1M
  tagwire perf --style owned halo:16K late:8
  srun --mpi=pmi2 -N 2 tagwire perf
  TAGWIRE_KEY=secret tagwire perf --listen :7000
  TAGWIRE_KEY=secret tagwire perf --connect node1:7000";

/// The results on one transport.
#[derive(Debug)]
struct Series {
    transport: TransportKind,
    remark: Option<String>,
    rows: Vec<(Workload, Measured)>,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    ensure!(
        arguments.transport != Some(TransportKind::Loopback),
        "`self` joins an endpoint only to itself; choose a transport that `tagwire info` calls usable"
    );
    let workloads = arguments.workloads()?;
    let lead = |pair| lead(pair, &workloads, arguments.format);
    arguments.plot.iter().try_for_each(|path| plot::check(path, &arguments.workloads))?;
    let builder = arguments.transport.into_iter().fold(Builder::new(), Builder::transports);
    let series = if arguments.follow {
        return follow(Pair::with_parent(&builder)?);
    } else if let Some(address) = &arguments.listen {
        return follow(Pair::by_listening(builder, address)?);
    } else if let Some(address) = &arguments.connect {
        vec![lead(Pair::by_connecting(&builder, address)?)?]
    } else if let Some(job) = launched_job(&builder)? {
        match Pair::in_job(job)? {
            pair if pair.leads => vec![lead(pair)?],
            pair => return follow(pair),
        }
    } else {
        let transports =
            arguments.transport.map_or_else(usable_transports, |only| Ok(vec![only]))?;
        let on = |transport| {
            let series = Pair::with_child(transport).and_then(lead);
            series.with_context(|| format!("measuring {transport}"))
        };
        transports.into_iter().map(on).collect::<Result<_>>()?
    };
    report::print(&series, arguments.format)?;
    arguments.plot.iter().try_for_each(|path| plot::draw(&series, path))
}

/// The job that this process is a rank of, unless it is alone.
fn launched_job(builder: &Builder) -> Result<Option<Job>> {
    if Launcher::detect()? == Launcher::None {
        return Ok(None);
    }
    let job = Job::join_with(builder)?;
    let size = job.size();
    if size > 2 {
        // So that no rank's exit fails another's joining, which would hide this message.
        job.finish()?;
        bail!("perf measures between two ranks, not {size}; `tagwire check` times every pair");
    }
    Ok((size == 2).then_some(job))
}

/// Those that work here and that the environment allows.
fn usable_transports() -> Result<Vec<TransportKind>> {
    // Gives the error of a bad setting, rather than an empty table.
    Builder::new().open()?;
    // The probe leaves out a transport that is used only when it is asked for.
    let works = |&transport: &TransportKind| {
        Builder::new().probe(transport).is_ok()
            && Builder::new().transports(transport).open().is_ok()
    };
    let mut usable: Vec<_> = Builder::new().known_transports().iter().filter(works).collect();
    if usable.contains(&TransportKind::Psm2) {
        usable.retain(|&transport| transport != TransportKind::Psm);
    }
    ensure!(!usable.is_empty(), "no transport is allowed; see `tagwire info`");
    Ok(usable)
}

fn lead(mut pair: Pair, workloads: &[Workload], format: report::Format) -> Result<Series> {
    let percentiles = format != report::Format::Tsv;
    let transport = pair.transport()?;
    let mut rows = Vec::new();
    for (done, workload) in workloads.iter().enumerate() {
        let progress = format!("{transport} {workload} ({} of {})", done + 1, workloads.len());
        show_progress(&progress, format);
        pair.announce(Some(workload))?;
        rows.push((workload.clone(), measure::lead(&mut pair, workload, percentiles)?));
    }
    show_progress("", format);
    let remark = pair.remark()?;
    pair.announce(None)?;
    pair.finish()?;
    Ok(Series { transport, remark, rows })
}

fn follow(mut pair: Pair) -> Result<()> {
    while let Some(workload) = pair.next_workload()? {
        measure::follow(&mut pair, &workload)?;
    }
    pair.finish()
}

/// A terminal gets one line that changes. A launcher's pipe or a log gets a line each time, unless
/// the results are for a program.
fn show_progress(line: &str, format: report::Format) {
    let mut terminal = std::io::stderr();
    if terminal.is_terminal() {
        let _ = write!(terminal, "\r\x1b[K{line}");
    } else if format == report::Format::Text && !line.is_empty() {
        let _ = terminal.write_all(format!("measuring {line}\n").as_bytes());
    }
}
