//! What a user gets from outside the checkout: packages, an installed command, and new projects.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Session;
use crate::needs::Need;
use crate::shell::{self, cargo};

pub(super) const NEEDS: &[Need] =
    &[Need::Program { name: "git", debian: "git" }, Need::Program { name: "tar", debian: "tar" }];

const METADATA: [&str; 7] =
    ["description", "license", "readme", "rust_version", "keywords", "categories", "documentation"];
const LICENCES: [&str; 2] = ["LICENSE-APACHE", "LICENSE-MIT"];
const FROM_PACKAGES: &str = "from-packages";
const FROM_GIT: &str = "from-git";
const LEAVES: &str = "leaves";

/// A folder outside the checkout, which lasts from the lane's build to the end of its run.
struct Outside {
    folder: PathBuf,
}

pub(super) fn build(session: &mut Session) -> Result<()> {
    let outside = Outside::of_this_process();
    fs::create_dir(&outside.folder)
        .with_context(|| format!("make {}", outside.folder.display()))?;
    outside.build(session).inspect_err(|_| outside.remove())
}

pub(super) fn run(session: &mut Session) -> Result<()> {
    let outside = Outside::of_this_process();
    let ran = outside.run(session);
    outside.remove();
    ran
}

/// The names and versions of the crates to publish, once their metadata has proved complete.
fn published(metadata: &Value) -> Result<Vec<(&str, &str)>> {
    let packages = metadata["packages"].as_array().context("cargo metadata lists no packages")?;
    let mut all = Vec::new();
    for package in packages.iter().filter(|package| package["publish"].is_null()) {
        let [name, version] =
            ["name", "version"].map(|it| package[it].as_str().unwrap_or_default());
        for field in METADATA {
            let value = &package[field];
            ensure!(
                !value.is_null() && value.as_array().is_none_or(|it| !it.is_empty()),
                "{name} has no {field}"
            );
        }
        all.push((name, version));
    }
    Ok(all)
}

/// The first block of Rust in a Markdown file, with the lines that rustdoc would hide.
fn first_example(file: &str) -> Result<String> {
    let text =
        fs::read_to_string(shell::root().join(file)).with_context(|| format!("read {file}"))?;
    let lines = text.lines().skip_while(|line| !line.starts_with("```rust")).skip(1);
    let lines = lines.take_while(|line| !line.starts_with("```"));
    let code = Vec::from_iter(lines.map(|line| line.strip_prefix("# ").unwrap_or(line))).join("\n");
    ensure!(!code.is_empty(), "{file} has no example");
    Ok(code)
}

impl Outside {
    fn of_this_process() -> Self {
        Self {
            folder: std::env::temp_dir().join(format!("tagwire-packaging-{}", std::process::id())),
        }
    }

    fn remove(&self) {
        let _ = fs::remove_dir_all(&self.folder);
    }

    fn build(&self, session: &mut Session) -> Result<()> {
        let packaged = self.package(session)?;
        let url = self.snapshot()?;
        let install = ["install", "--git", &url, "tagwire-cli", "--debug", "--root", "."];
        session.run(&mut self.cargo(&self.folder, &install))?;

        let example = first_example("README.md")?;
        let from_git = format!("tagwire-job = {{ git = \"{url}\" }}");
        self.project(session, FROM_GIT, &from_git, &example)?;
        let from_packages = format!("tagwire-job = \"*\"\n\n[patch.crates-io]\n{packaged}");
        self.project(session, FROM_PACKAGES, &from_packages, &example)?;
        self.leaves(session, &packaged)
    }

    fn run(&self, session: &mut Session) -> Result<()> {
        let (tagwire, programs) =
            (self.folder.join("bin/tagwire"), self.folder.join("target/debug"));
        session.run(shell::command(&tagwire).args(["run", "-n", "2", "tagwire", "check"]))?;
        for name in [FROM_GIT, FROM_PACKAGES] {
            let mut job = shell::command(&tagwire);
            let output = shell::read(job.args(["run", "-n", "2"]).arg(programs.join(name)))?;
            print!("{output}");
            ensure!(output.contains("[0] ") && output.contains("[1] "), "a rank printed nothing");
        }
        session.run(&mut shell::command(programs.join(LEAVES)))
    }

    fn cargo(&self, folder: &Path, arguments: &[&str]) -> Command {
        let mut command =
            shell::command(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        command.args(arguments).current_dir(folder);
        // One for all the projects, but not the checkout's: `cargo install --git` would take that
        // one's stale builds of the same crates for its own.
        command.env("CARGO_TARGET_DIR", self.folder.join("target"));
        command.env("CARGO_PROFILE_DEV_DEBUG", "0");
        command
    }

    /// Packages and unpacks the crates, and returns the manifest lines that name their folders.
    fn package(&self, session: &mut Session) -> Result<String> {
        let metadata = shell::read(&mut cargo("metadata --no-deps --format-version 1"))?;
        let metadata: Value =
            serde_json::from_str(&metadata).context("cargo metadata is not JSON")?;
        let target =
            metadata["target_directory"].as_str().context("cargo names no target folder")?;
        let crates = published(&metadata)?;
        // Cargo would verify each alone, compiling the same dependencies with many sets of features.
        // They are all built once instead, as members of the project that uses them.
        let selection = crates.iter().flat_map(|(name, _)| ["-p", name]);
        session.run(cargo("package --allow-dirty --no-verify").args(selection))?;
        let project = self.folder.join(FROM_PACKAGES);
        fs::create_dir(&project)?;
        let mut lines = String::new();
        for (name, version) in crates {
            let archive = Path::new(target).join(format!("package/{name}-{version}.crate"));
            let mut tar = shell::command("tar");
            shell::read(tar.arg("-xf").arg(archive).arg("-C").arg(&project))?;
            let folder = project.join(format!("{name}-{version}"));
            for licence in LICENCES {
                let is_there = fs::read(folder.join(licence)).ok()
                    == Some(fs::read(shell::root().join(licence))?);
                ensure!(is_there, "{name} lacks {licence}: link it from the crate's folder");
            }
            lines += &format!("{name} = {{ path = {folder:?} }}\n");
        }
        Ok(lines)
    }

    /// Commits the files as they are now to a new repository, and returns its URL.
    fn snapshot(&self) -> Result<String> {
        let repository = self.folder.join("tagwire.git");
        shell::read(shell::command("git").args(["init", "--bare"]).arg(&repository))?;
        for arguments in [&["add", "--all"][..], &["commit", "--no-verify", "--message=Snapshot"]] {
            let mut git = shell::command("git");
            git.arg("--git-dir").arg(&repository).arg("--work-tree").arg(shell::root());
            git.args(["-c", "user.name=xtask", "-c", "user.email=", "-c", "commit.gpgSign=false"]);
            shell::read(git.args(arguments))?;
        }
        Ok(format!("file://{}", repository.display()))
    }

    /// Builds a new project.
    fn project(
        &self,
        session: &mut Session,
        name: &str,
        dependencies: &str,
        main: &str,
    ) -> Result<()> {
        let folder = self.folder.join(name);
        fs::create_dir_all(folder.join("src"))?;
        let package = format!("[package]\nname = \"{name}\"\nedition = \"2024\"\n\n[workspace]\n");
        let members = if name == FROM_PACKAGES { "members = [\"tagwire*\"]\n" } else { "" };
        fs::write(
            folder.join("Cargo.toml"),
            format!("{package}{members}\n[dependencies]\n{dependencies}"),
        )?;
        fs::write(folder.join("src/main.rs"), main)?;
        session.run(&mut self.cargo(&folder, &["build", "--workspace"]))
    }

    /// Builds the first examples of two leaves in a project that has nothing else of tagwire.
    fn leaves(&self, session: &mut Session, packaged: &str) -> Result<()> {
        let is_leaf = |line: &&str| {
            ["tagwire-ring ", "tagwire-tag-match "].iter().any(|it| line.starts_with(it))
        };
        let dependencies = Vec::from_iter(packaged.lines().filter(is_leaf)).join("\n");
        let matching = first_example("crates/tag-match/README.md")?;
        let ring = first_example("crates/ring/README.md")?;
        let main = format!(
            "fn main() -> Result<(), Box<dyn std::error::Error>> {{\n{matching}\n{ring}\n}}"
        );
        self.project(session, LEAVES, &dependencies, &main)?;
        let lock = fs::read_to_string(self.folder.join(LEAVES).join("Cargo.lock"))?;
        ensure!(
            lock.matches("name = \"tagwire").count() == 2,
            "the leaves pull in more of tagwire"
        );
        Ok(())
    }
}
