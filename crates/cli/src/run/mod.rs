//! `tagwire run`: starts the ranks of a job on this machine, and sees all their processes end.

mod output;
mod pmi;
#[allow(unsafe_code)]
mod processes;
mod supervisor;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use clap::builder::RangedU64ValueParser;

use self::supervisor::Supervisor;
use crate::values;

const MAX_RANKS: u64 = 4096;

/// Start a job's ranks on this machine.
///
/// Each line of output is labelled with its rank, and rank 0 gets standard input. When a rank fails
/// the others are ended, and the exit status is that of the first failure. No process is left behind.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Across machines, use srun, mpiexec or mpirun instead; the program stays the same.

Examples:
  tagwire run -n 4 target/release/solver --steps 1000
  tagwire run -n 4 tagwire check")]
pub(crate) struct Arguments {
    /// How many ranks to start
    #[arg(
        short = 'n', long, value_name = "N",
        value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_RANKS),
    )]
    ranks: usize,
    /// Let the other ranks run on when one fails
    #[arg(long)]
    keep_going: bool,
    /// Pass output on without the rank in front of each line
    #[arg(long)]
    no_label: bool,
    /// How long ranks get to end by themselves after a failure, and again after a signal
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = values::duration)]
    grace: Duration,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// The command line, with `mpirun`'s `-np 4` among the options of `run` read as `-n 4`.
pub(crate) fn respell(mut words: Vec<OsString>) -> Vec<OsString> {
    let options = Arguments::augment_args(clap::Command::new("run"));
    let takes_value = |word: &str| {
        let mut valued = options.get_arguments().filter(|it| it.get_action().takes_values());
        word == "-n" || valued.any(|it| it.get_long().is_some_and(|it| word == format!("--{it}")))
    };
    let mut at = if words.get(1).is_some_and(|it| it == "run") { 2 } else { words.len() };
    // The first word that is no option is the program, and the rest are its own.
    while let Some(word) = words.get(at).and_then(|it| it.to_str())
        && word.starts_with('-')
        && word != "--"
    {
        let rest = word.strip_prefix("-np").or(word.strip_prefix("--np"));
        let word = rest.map_or(word.into(), |rest| format!("-n{rest}"));
        let step = 1 + usize::from(takes_value(&word));
        words[at] = word.into();
        at += step;
    }
    words
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    Supervisor::new(arguments)?.run().map(ExitCode::from)
}
