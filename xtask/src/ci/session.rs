//! What a lane runs in: it meets needs, runs commands and notes what was skipped.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::needs::{self, Need};
use crate::shell;

pub(crate) struct Session {
    install: bool,
    /// Each skipped lane or part of one, with its remedy.
    pub(crate) skipped_parts: Vec<String>,
    /// Each test that skipped itself, with its reason.
    pub(crate) skipped_tests: Vec<String>,
    /// To be shown with the summary.
    pub(crate) tables: Vec<String>,
}

impl Session {
    pub(crate) fn new(install: bool) -> Self {
        Self { install, skipped_parts: Vec::new(), skipped_tests: Vec::new(), tables: Vec::new() }
    }

    /// Whether `part` can run. Installs what it needs if asked to, and otherwise notes the skip.
    pub(crate) fn provide(&mut self, part: &str, needs: &[Need]) -> Result<bool> {
        if self.install {
            return needs::install_all(needs).map(|()| true);
        }
        let remedies = needs::remedies(needs);
        if !remedies.is_empty() {
            self.skipped_parts.push(format!("{part}: {remedies}"));
        }
        Ok(remedies.is_empty())
    }

    /// Notes that `part` cannot run for a reason that no installation mends, or fails if asked to
    /// allow no skip.
    pub(crate) fn skip(&mut self, part: &str, remedy: &str) -> Result<()> {
        ensure!(!self.install, "{part} cannot run, and --install allows no skip: {remedy}");
        self.skipped_parts.push(format!("{part}: {remedy}"));
        Ok(())
    }

    pub(crate) fn run(&mut self, command: &mut Command) -> Result<()> {
        self.run_watching(command, |_| {})?;
        self.check_skips()
    }

    /// Also hands each line of the output to `watch`, and leaves skips for the caller to judge.
    pub(crate) fn run_watching(
        &mut self,
        command: &mut Command,
        mut watch: impl FnMut(&str),
    ) -> Result<()> {
        if self.install {
            command.env("TAGWIRE_TEST_NO_SKIP", "1");
        }
        shell::run_watching(command, |line| {
            self.note(line);
            watch(line);
        })
    }

    pub(crate) fn check_skips(&self) -> Result<()> {
        ensure!(!self.install || self.skipped_tests.is_empty(), "--install allows no skip");
        Ok(())
    }

    /// Records `line` if it is testkit's report of a skip.
    pub(crate) fn note(&mut self, line: &str) {
        self.skipped_tests.extend(line.strip_prefix("SKIPPED ").map(str::to_owned));
    }
}
