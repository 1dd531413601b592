//! The `tagwire` command.

mod check;
mod format;
mod info;
mod perf;
mod run;
mod values;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Measure, launch and check tagwire jobs.
#[derive(Debug, Parser)]
#[command(name = "tagwire", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Run(run::Arguments),
    Info(info::Arguments),
    Check(check::Arguments),
    Perf(perf::Arguments),
}

fn main() -> ExitCode {
    let succeeded = |()| ExitCode::SUCCESS;
    // Makes the name of every transport parse.
    let _ = tagwire::Builder::new().known_transports();
    let outcome = match Cli::parse_from(run::respell(std::env::args_os().collect())).command {
        Command::Run(arguments) => run::run(&arguments),
        Command::Info(arguments) => info::run(&arguments).map(succeeded),
        Command::Check(arguments) => check::run(&arguments).map(succeeded),
        Command::Perf(arguments) => perf::run(&arguments).map(succeeded),
    };
    match outcome {
        Ok(code) => code,
        // As with `| head`: the reader has all that it wants.
        Err(error) if is_broken_pipe(&error) => ExitCode::from(128 + libc::SIGPIPE as u8),
        Err(error) => {
            format::complain(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.chain().len() == 1
        && error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|it| it.kind() == std::io::ErrorKind::BrokenPipe)
}
