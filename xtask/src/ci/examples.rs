//! Builds every example, and runs those that take no arguments.

use anyhow::{Context, Result};

use super::{Session, features};
use crate::shell::{self, cargo};
use crate::{artifacts, workspace};

const TIME_LIMIT: &str = "120s";

pub(super) fn run(session: &mut Session) -> Result<()> {
    let plain = artifacts::examples(&mut cargo("build --workspace --examples"))?;
    for package in workspace::packages()? {
        for example in package.examples.iter().filter(|example| !example.takes_arguments) {
            let label = format!("example {} of {}", example.name, package.name);
            if !session.provide(&label, features::needs_of(&example.features))? {
                continue;
            }
            let mut built = plain.clone();
            if !example.features.is_empty() {
                let mut build = cargo("build");
                build.args(["-p", &package.name, "--example", &example.name]);
                build.args(["--profile", features::profile_of(&example.features)]);
                build.arg(format!("--features={}", example.features.join(",")));
                built = artifacts::examples(&mut build)?;
            }
            let program = built.iter().find(|it| it.target == example.name);
            let mut limited = shell::command("timeout");
            limited.args(["--verbose", "--kill-after=5s", TIME_LIMIT]);
            limited.arg(&program.with_context(|| format!("{label} was not built"))?.path);
            session
                .run(&mut limited)
                .with_context(|| format!("{label} (if it takes arguments, see xtask/README.md)"))?;
        }
    }
    Ok(())
}
