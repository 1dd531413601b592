//! The entry point of `cargo xtask`.

#![forbid(unsafe_code)]

use std::process::ExitCode;

use anyhow::{Result, anyhow};

struct Chore {
    name: &'static str,
    about: &'static str,
    run: fn(&[String]) -> Result<()>,
}

const CHORES: &[Chore] = &[
    Chore { name: "bench", about: "measure scale, cost and speed", run: xtask::bench::run },
    Chore { name: "ci", about: "run the checks that CI runs", run: xtask::ci::run },
    Chore { name: "matrix", about: "test every transport", run: xtask::matrix::run },
    Chore { name: "mpi", about: "run MPI jobs on the provider", run: xtask::mpi::run },
    Chore { name: "provider", about: "build the libfabric provider", run: xtask::provider::run },
    Chore { name: "soak", about: "run random faults for a long time", run: xtask::soak::run },
];

fn main() -> ExitCode {
    let arguments: Vec<String> =
        std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let name = arguments.first().map_or("help", String::as_str);
    let outcome = match CHORES.iter().find(|chore| chore.name.eq_ignore_ascii_case(name)) {
        Some(chore) => (chore.run)(&arguments[1..]),
        None if matches!(name, "help" | "--help" | "-h") => {
            println!("{}", usage());
            Ok(())
        }
        None => Err(anyhow!("there is no chore `{name}`\n\n{}", usage())),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn usage() -> String {
    let rows = CHORES.iter().map(|chore| format!("\n  {:<10}{}", chore.name, chore.about));
    format!("usage: cargo xtask CHORE [--help]\n{}", String::from_iter(rows))
}
