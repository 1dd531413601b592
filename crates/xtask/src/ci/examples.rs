//! Builds every example, and runs those that take no arguments.

use anyhow::{Context, Result};

use super::{Session, features};
use crate::shell::{self, cargo};
use crate::workspace;

const TIME_LIMIT: &str = "120s";

pub(super) fn run(session: &mut Session) -> Result<()> {
    for package in workspace::packages()? {
        for example in &package.examples {
            let label = format!("example {} of {}", example.name, package.name);
            if !session.provide(&label, &features::needs_of(&example.features))? {
                continue;
            }
            let [mut build, mut run] = ["build", "run"].map(cargo);
            for command in [&mut build, &mut run] {
                command.args(["-p", &package.name, "--example", &example.name]);
                command.args(["--profile", features::profile_of(&example.features)]);
                command.arg(format!("--features={}", example.features.join(",")));
            }
            // Built first, so that the limit covers only the run.
            session.run(&mut build)?;
            if !example.takes_arguments {
                let mut limited = shell::command("timeout");
                limited.args(["--verbose", "--kill-after=5s", TIME_LIMIT]);
                session.run(limited.arg(run.get_program()).args(run.get_args())).with_context(
                    || format!("{label} (if it takes arguments, see crates/xtask/README.md)"),
                )?;
            }
        }
    }
    Ok(())
}
