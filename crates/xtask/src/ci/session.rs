//! What a lane runs in: it meets needs, runs commands and notes what was skipped.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::needs::Need;
use crate::shell;

pub(super) struct Session {
    install: bool,
    /// Each skipped lane or part of one, with its remedy.
    pub(super) skipped_parts: Vec<String>,
    /// Each test that skipped itself, with its reason.
    pub(super) skipped_tests: Vec<String>,
}

impl Session {
    pub(super) fn new(install: bool) -> Self {
        Self { install, skipped_parts: Vec::new(), skipped_tests: Vec::new() }
    }

    /// Whether `part` can run. Installs what it needs if asked to, and otherwise notes the skip.
    pub(super) fn provide(&mut self, part: &str, needs: &[Need]) -> Result<bool> {
        if self.install {
            return needs.iter().try_for_each(Need::install).map(|()| true);
        }
        let remedies = Vec::from_iter(needs.iter().filter(|it| !it.is_met()).map(Need::remedy));
        if !remedies.is_empty() {
            self.skipped_parts.push(format!("{part}: {}", remedies.join("; ")));
        }
        Ok(remedies.is_empty())
    }

    pub(super) fn run(&mut self, command: &mut Command) -> Result<()> {
        if self.install {
            command.env("TAGWIRE_TEST_NO_SKIP", "1");
        }
        shell::run_watching(command, |line| self.note(line))?;
        ensure!(!self.install || self.skipped_tests.is_empty(), "--install allows no skip");
        Ok(())
    }

    /// Records `line` if it is testkit's report of a skip.
    pub(super) fn note(&mut self, line: &str) {
        self.skipped_tests.extend(line.strip_prefix("SKIPPED ").map(str::to_owned));
    }
}
