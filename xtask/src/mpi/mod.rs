//! `cargo xtask mpi`: unmodified MPI libraries and mpi4py's own tests on the libfabric provider.

pub(crate) mod guest;
mod job;
mod verdict;

use std::ffi::OsString;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::ci::Session;
use crate::clients::{self, MPICH, OPEN_MPI};
use crate::needs::Need;
use crate::{provider, shell};
use job::{Job, Mpi};
use verdict::Tally;

/// Runs MPI jobs on the libfabric provider, as the `mpi` lane does.
#[derive(Debug, Parser)]
pub struct Options {
    /// Install the MPI libraries and mpi4py's tests.
    #[arg(long)]
    install: bool,
    /// Also the jobs that take too long for CI.
    #[arg(long)]
    long: bool,
    /// Only the jobs that have every such word, such as `mpich tcp rma`.
    #[arg(value_name = "WORD")]
    words: Vec<String>,
}

pub(crate) const NEEDS: &[Need] = &[
    Need::Root,
    Need::Program { name: "ip", debian: "iproute2" },
    Need::Program { name: "unshare", debian: "util-linux" },
    Need::Program { name: "hostname", debian: "hostname" },
    Need::Program { name: "timeout", debian: "coreutils" },
    Need::Debian("openmpi-bin"),
    Need::Debian("libopenmpi-dev"),
    MPICH.need(),
    OPEN_MPI.need(),
    clients::MPI4PY_SOURCE,
];

#[derive(Clone, Copy, Debug)]
enum Program {
    /// The modules of mpi4py's tests with these prefixes, and how many tests they have.
    Mpi4py { name: &'static str, modules: &'static [&'static str], tests: u64 },
    /// The provider's `tests/mpi.c`.
    C,
}

const P2P: Program = Program::Mpi4py { name: "p2p", modules: &["test_p2p"], tests: 177 };
const COLLECTIVES: Program =
    Program::Mpi4py { name: "collectives", modules: &["test_cco"], tests: 526 };
const RMA: Program =
    Program::Mpi4py { name: "rma", modules: &["test_rma", "test_win"], tests: 150 };
const SPAWN: Program = Program::Mpi4py { name: "spawn", modules: &["test_spawn"], tests: 44 };
const DYNAMIC: Program = Program::Mpi4py { name: "dynproc", modules: &["test_dynproc"], tests: 4 };

/// Each library and number of ranks, with the transports and the programs to run on it.
type Plan = &'static [(Mpi, usize, &'static [&'static str], &'static [Program])];

const ALWAYS: Plan = &[
    (Mpi::OpenMpi4, 2, &["shm", "tcp"], &[Program::C]),
    (Mpi::Mpich, 2, &["shm", "tcp"], &[P2P, COLLECTIVES, RMA]),
    (Mpi::OpenMpi5, 2, &["shm"], &[P2P, COLLECTIVES, SPAWN, DYNAMIC]),
    (Mpi::OpenMpi5, 2, &["tcp"], &[DYNAMIC]),
];
const LONG: Plan =
    &[(Mpi::Mpich, 4, &["shm"], &[P2P, COLLECTIVES]), (Mpi::OpenMpi5, 2, &["tcp"], &[SPAWN])];

/// Runs the chore.
pub fn run(Options { install, long, words }: &Options) -> Result<()> {
    let mut checks = checks(*long);
    checks.retain(|check| words.iter().all(|word| title(check).contains(&word.to_lowercase())));
    ensure!(!checks.is_empty(), "no job has `{}` in its title; see --help", words.join(" "));
    let mut session = Session::new(*install);
    ensure!(session.provide("mpi", NEEDS)?, "{}", session.skipped_parts.concat());
    let outcome = run_checks(&mut session, &checks);
    println!("\n{}", session.tables.concat());
    outcome
}

/// The lane of `cargo xtask ci`.
pub(crate) fn lane(session: &mut Session) -> Result<()> {
    run_checks(session, &checks(false))
}

fn checks(is_long: bool) -> Vec<(Job, Program)> {
    let mut checks = Vec::new();
    for &(mpi, ranks, transports, programs) in ALWAYS.iter().chain(LONG.iter().filter(|_| is_long))
    {
        for &transport in transports {
            checks.extend(programs.iter().map(|&program| (Job { mpi, ranks, transport }, program)));
        }
    }
    checks
}

fn title((Job { mpi, ranks, transport }, program): &(Job, Program)) -> String {
    let program = if let Program::Mpi4py { name, .. } = program { name } else { "mpi.c" };
    format!("{:<10}{ranks}-ranks  {transport:<5}{program:<13}", format!("{mpi:?}").to_lowercase())
}

fn run_checks(session: &mut Session, checks: &[(Job, Program)]) -> Result<()> {
    let provider = provider::build()?;
    let (mut rows, mut failures) = (Vec::new(), 0);
    for check in checks {
        let start = Instant::now();
        let outcome = run_check(&provider, check).unwrap_or_else(|error| {
            failures += 1;
            format!("FAILED: {error:#}")
        });
        let row = format!("{}{:>6.1} s  {outcome}", title(check), start.elapsed().as_secs_f64());
        println!("{row}");
        rows.push(row);
    }
    session.tables.push(rows.join("\n"));
    ensure!(failures == 0, "{failures} of {} MPI jobs failed", checks.len());
    Ok(())
}

fn run_check(provider: &Path, &(job, program): &(Job, Program)) -> Result<String> {
    let (outputs, ended) = job.run(provider, &command_line(job.mpi, program)?)?;
    let judged = judge(job, program, &outputs).and_then(|summary| ended.map(|()| summary));
    judged.inspect_err(|_| outputs.iter().for_each(|it| println!("--- a rank printed:\n{it}")))
}

fn command_line(mpi: Mpi, program: Program) -> Result<Vec<OsString>> {
    let Program::Mpi4py { modules, .. } = program else {
        let built = shell::root().join("target/provider/mpi-check");
        let mut compile = shell::command("mpicc.openmpi");
        compile.args(["-O1", "-Wall", "-Werror", "crates/ofi-provider/tests/mpi.c", "-o"]);
        return shell::run(compile.arg(&built)).map(|()| vec![built.into()]);
    };
    let python = if mpi == Mpi::Mpich { MPICH } else { OPEN_MPI }.program("python");
    let main = clients::mpi4py_source().join("test/main.py");
    let mut words = vec![python.into(), main.into(), "--no-builddir".into()];
    words.extend(modules.iter().flat_map(|&prefix| ["-i".into(), prefix.into()]));
    Ok(words)
}

fn judge(job: Job, program: Program, outputs: &[String]) -> Result<String> {
    ensure!(outputs.len() == job.ranks, "{} ranks started", outputs.len());
    let mut messages = 0;
    for output in outputs {
        if let Program::Mpi4py { tests, .. } = program {
            let (tally, whole) = (verdict::tally(output)?, Tally { ran: tests, skipped: 0 });
            ensure!(tally == whole, "a rank has {tally:?} in place of {whole:?}");
        } else {
            output.find("all checks hold").context("a rank did not finish")?;
        }
        messages += verdict::messages_sent(output, job.transport)?;
    }
    let passed = match program {
        Program::Mpi4py { tests, .. } => format!("{tests} tests passed, none skipped"),
        Program::C => "passed".into(),
    };
    Ok(format!("{passed}; tagwire carried {messages} messages"))
}
