//! Builds test binaries and examples once, so that they can be run directly.
//!
//! Cargo compiles a dependency again for each selection of packages that unifies its features
//! differently. One build of the whole workspace avoids that, and its binaries also run in a rig.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::shell;

/// A program that cargo has built.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Artifact {
    /// The folder of its crate, where cargo would run it.
    pub folder: PathBuf,
    /// The name of its target, or `lib` for a library's unit tests.
    pub target: String,
    /// The program.
    pub path: PathBuf,
}

impl Artifact {
    /// Whether this is `target` of the crate whose folder is named `folder`.
    pub fn is(&self, folder: &str, target: &str) -> bool {
        self.folder.ends_with(folder) && self.target == target
    }

    /// A command that runs it as `cargo test` would.
    pub fn command(&self) -> Command {
        let mut command = shell::command(&self.path);
        command.current_dir(&self.folder).env("CARGO_MANIFEST_DIR", &self.folder);
        command
    }
}

/// Runs a `cargo test` command short of the tests, and lists their binaries.
pub fn tests(cargo: &mut Command) -> Result<Vec<Artifact>> {
    tests_among(cargo.arg("--no-run"))
}

/// Runs a `cargo build` command, and lists the test binaries among its products.
pub fn tests_among(cargo: &mut Command) -> Result<Vec<Artifact>> {
    build(cargo, |message| message["profile"]["test"] == true)
}

/// Runs a `cargo build` command, and lists the examples among its products.
pub fn examples(cargo: &mut Command) -> Result<Vec<Artifact>> {
    build(cargo, |message| message["target"]["kind"][0] == "example")
}

/// Runs a `cargo build` command, and lists the programs among its products.
pub fn programs(cargo: &mut Command) -> Result<Vec<Artifact>> {
    build(cargo, |it| it["target"]["kind"][0] == "bin" && it["profile"]["test"] != true)
}

fn build(cargo: &mut Command, wanted: fn(&Value) -> bool) -> Result<Vec<Artifact>> {
    println!("$ {}", shell::describe(cargo));
    cargo.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit());
    parse(&shell::read(cargo)?, wanted)
}

fn parse(messages: &str, wanted: fn(&Value) -> bool) -> Result<Vec<Artifact>> {
    let mut artifacts = Vec::new();
    for line in messages.lines().filter(|line| line.starts_with('{')) {
        let message: Value = serde_json::from_str(line).context("cargo's output is not JSON")?;
        artifacts.extend(artifact(&message).filter(|_| wanted(&message)));
    }
    artifacts.sort_by(|a, b| (&a.folder, &a.target).cmp(&(&b.folder, &b.target)));
    Ok(artifacts)
}

fn artifact(message: &Value) -> Option<Artifact> {
    let target = &message["target"];
    let name = match target["kind"][0].as_str()? {
        "bin" | "test" | "example" | "bench" => target["name"].as_str()?,
        _ => "lib",
    };
    Some(Artifact {
        folder: PathBuf::from(message["manifest_path"].as_str()?).parent()?.into(),
        target: name.into(),
        path: message["executable"].as_str()?.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_wanted_programs_are_listed() {
        let _watchdog = tagwire_testkit::watchdog();
        let message = |kind: &str, test: bool, executable: Option<&str>| {
            let message = serde_json::json!({
                "manifest_path": "/w/crates/a/Cargo.toml",
                "target": {"kind": [kind], "name": "x"},
                "profile": {"test": test},
                "executable": executable,
            });
            format!("{message}\n")
        };
        let messages = message("test", true, Some("/t/x"))
            + &message("cdylib", true, Some("/t/unit"))
            + &message("bin", false, Some("/t/command"))
            + &message("lib", false, None);
        let found = parse(&messages, |message| message["profile"]["test"] == true).unwrap();
        assert!(found.len() == 2 && found[0].is("a", "lib") && found[1].is("a", "x"), "{found:?}");
    }
}
