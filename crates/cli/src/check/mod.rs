//! `tagwire check`: proves that every pair of a job's ranks can talk, and tells how.

mod exchange;
mod summary;

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tagwire::{RecvOptions, SendOptions, Tag};
use tagwire_job::{Job, Launcher};

use self::exchange::Findings;
use self::summary::Summary;
use crate::format::{self, Format};
use crate::values;

const FINDINGS: Tag = Tag(0);
const MAX_FINDINGS: usize = 256 << 20;
const MAX_SIZE: usize = 1 << 30;

/// Check that every pair of ranks can talk, under any launcher.
///
/// Each pair trades messages of several sizes, checks every byte and times some round trips. Rank 0
/// then shows which transport joined which ranks and the slowest pairs, and ends with `ok: N ranks`.
/// Any fault gives an exit status other than 0.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  tagwire run -n 4 tagwire check
  tagwire run -n 4 --no-label tagwire check --format json
  srun --mpi=pmi2 -N 16 tagwire check
  mpiexec -n 8 tagwire check --size 16M")]
pub(crate) struct Arguments {
    /// The largest message [default: 2 MiB, and less from 9 ranks on]
    #[arg(long, value_name = "BYTES", value_parser = values::size)]
    size: Option<usize>,
    /// How long to wait for one rank, once all have joined
    #[arg(long, value_name = "TIME", default_value = "2min", value_parser = values::duration)]
    timeout: Duration,
    /// How to print the results
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: Format,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    ensure!(arguments.size.is_none_or(|it| it <= MAX_SIZE), "--size can be at most 1GiB");
    ensure!(!arguments.timeout.is_zero(), "--timeout must be above 0");
    let mut job = Job::join().context("cannot join the job")?;
    let (rank, ranks) = (job.rank(), job.size());
    // The pairs grow with the square of the ranks, so each gets less.
    let share = ((128 << 20) / (ranks * ranks)).clamp(32 << 10, 2 << 20);
    let largest = arguments.size.unwrap_or(1 << share.ilog2());

    let all = exchange::with_all(&mut job, largest, arguments.timeout)
        .and_then(|own| collect(&mut job, own, arguments.timeout))
        .and_then(|all| Ok(job.finish().map(|()| all)?))
        .with_context(|| format!("rank {rank}"))?;
    if rank == 0 {
        let summary = Summary::new(Launcher::detect()?, largest, all);
        let text = match arguments.format {
            Format::Text => summary.to_string(),
            Format::Json => serde_json::to_string_pretty(&summary)?,
        };
        writeln!(format::output(), "{text}")?;
    }
    Ok(())
}

/// Brings every rank's findings to rank 0.
fn collect(job: &mut Job, own: Findings, timeout: Duration) -> Result<Vec<Findings>> {
    if job.rank() != 0 {
        let (first, options) = (job.peer(0)?, SendOptions::tagged(FINDINGS).timeout(timeout));
        job.send(first, options, &serde_json::to_vec(&own)?).context("reporting to rank 0")?;
        return Ok(Vec::new());
    }
    let mut all = vec![own];
    for rank in 1..job.size() {
        let wanted = RecvOptions::tagged(FINDINGS).source(job.peer(rank)?).timeout(timeout);
        let report = || format!("no report from rank {rank}");
        let (_, bytes) = job.recv_vec(wanted, MAX_FINDINGS).with_context(report)?;
        all.push(serde_json::from_slice(&bytes).with_context(report)?);
    }
    Ok(all)
}
