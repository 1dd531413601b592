//! The `tagwire` command.

mod format;
mod perf;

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
    Perf(perf::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Perf(arguments) => perf::run(&arguments),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("tagwire: {error:#}");
            ExitCode::FAILURE
        }
    }
}
