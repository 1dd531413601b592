//! The program behind `cargo xtask bench`. README.md has each figure's method.

mod cores;
mod figures;
// The command's own probe, so that both report the same hand-off time.
#[allow(unsafe_code)]
#[path = "../../../crates/cli/src/perf/handoff.rs"]
mod handoff;
mod link;
mod partner;
mod peers;
mod row;
mod sampler;
mod serve;

use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use figures::{FIGURES, Figure};

#[global_allocator]
static ALLOCATOR: tagwire_testkit::CountingAllocator = tagwire_testkit::CountingAllocator;

/// A figure that takes longer has hung.
const PATIENCE: Duration = Duration::from_secs(120);

fn main() -> ExitCode {
    let words = Vec::from_iter(std::env::args_os().skip(1).map(|it| it.display().to_string()));
    let outcome = match Vec::from_iter(words.iter().map(String::as_str))[..] {
        ["--help" | "-h"] => {
            println!("{}", usage());
            Ok(true)
        }
        ["--report", folder] => peers::report(folder.as_ref()).map(|()| true),
        ["--serve"] => serve::run().map(|()| true),
        ["--crowd"] => figures::crowd::follow().map(|()| true),
        ["--messages", transport, count] => {
            figures::cost::messages(transport, count).map(|()| true)
        }
        ["--measure", name] => measure(name),
        ref names => measure_each(names),
    };
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

/// Each figure has a fresh process, so that none inherits another's heap or cores.
fn measure_each(names: &[&str]) -> Result<bool> {
    let mut chosen = Vec::new();
    for name in names {
        let matching = Vec::from_iter(FIGURES.iter().filter(|figure| figure.answers_to(name)));
        if matching.is_empty() {
            bail!("there is no figure `{name}`\n\n{}", usage());
        }
        chosen.extend(matching);
    }
    if names.is_empty() {
        chosen.extend(FIGURES);
    }
    let descriptors = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors })?;

    println!("{}", row::header());
    let mut short = Vec::new();
    for figure in chosen {
        let status = own_program()?.args(["--measure", figure.name]).status()?;
        if !status.success() {
            short.push(figure.name);
        }
    }
    if !short.is_empty() {
        eprintln!("missed a limit or failed: {}", short.join(" "));
    }
    Ok(short.is_empty())
}

fn measure(name: &str) -> Result<bool> {
    let figure: &Figure = FIGURES.iter().find(|it| it.name == name).context("no such figure")?;
    std::thread::spawn(move || {
        std::thread::sleep(PATIENCE);
        eprintln!("error: {} gave no result in {PATIENCE:?}", figure.name);
        std::process::exit(2);
    });
    let rows = (figure.measure)().context(figure.name)?;
    rows.iter().for_each(|row| println!("{}", row.line(figure.name)));
    Ok(!rows.iter().any(row::Row::is_missed))
}

/// This program again, with tagwire's default settings whatever the environment says.
fn own_program() -> Result<Command> {
    Ok(with_defaults(Command::new(std::env::current_exe()?)))
}

fn with_defaults(mut command: Command) -> Command {
    for setting in tagwire::diagnostics::settings() {
        command.env_remove(setting.name);
    }
    command
}

fn usage() -> String {
    let mut text = String::from(
        "usage: cargo xtask bench [--install] [NAME...]\n       cargo xtask bench --peers --help\n\n\
         A NAME is a figure, or the part of one before or after the colon. The default is all.\n\
         --install fetches the libraries that figures are compared with.\n",
    );
    for family in FIGURES.chunk_by(|a, b| a.about == b.about) {
        let names = Vec::from_iter(family.iter().map(|it| it.name)).join(" ");
        text += &format!("\n  {names:<26}{}", family[0].about);
    }
    text
}
