//! The entry point of `cargo xtask`.

#![forbid(unsafe_code)]

use std::process::ExitCode;

use clap::Parser;
use xtask::{bench, ci, matrix, mpi, provider, soak};

/// Developer chores for the tagwire workspace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask", args_override_self = true)]
enum Chore {
    Bench(bench::Options),
    Ci(ci::Options),
    Matrix(matrix::Options),
    Mpi(mpi::Options),
    Provider(provider::Options),
    Soak(soak::Options),
}

fn main() -> ExitCode {
    let outcome = match Chore::parse_from(words()) {
        Chore::Bench(options) => bench::run(&options),
        Chore::Ci(options) => ci::run(&options),
        Chore::Matrix(options) => matrix::run(options),
        Chore::Mpi(options) => mpi::run(&options),
        Chore::Provider(options) => provider::run(&options),
        Chore::Soak(options) => soak::run(&options),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// The command line. Chores and options may be typed in any case, and the default chore is `help`.
fn words() -> Vec<String> {
    let mut words = Vec::from_iter(std::env::args_os().map(|word| word.display().to_string()));
    if words.len() == 1 {
        words.push("help".into());
    }
    for (index, word) in words.iter_mut().enumerate() {
        if index == 1 || word.starts_with('-') {
            let name = word.find('=').unwrap_or(word.len());
            word[..name].make_ascii_lowercase();
        }
    }
    words
}
