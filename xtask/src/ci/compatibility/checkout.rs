//! A released commit's files as a workspace under `target`, on its own crates or on today's.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use toml_edit::{DocumentMut, InlineTable, value};

use crate::shell;
use crate::workspace::{self, Package};

pub(super) struct Checkout {
    pub(super) folder: PathBuf,
    /// The release's crates, under the names that it gave them.
    pub(super) packages: Vec<Package>,
    manifest: DocumentMut,
}

impl Checkout {
    /// Unpacks `commit` afresh. Files get the commit's time, so cargo keeps what it built before.
    pub(super) fn new(commit: &str, name: &str) -> Result<Self> {
        let folder = home(commit).join(name);
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir_all(&folder)?;
        let archive = folder.with_extension("tar");
        shell::read(shell::command("git").args(["archive", commit, "--output"]).arg(&archive))?;
        shell::read(shell::command("tar").arg("-xf").arg(&archive).arg("-C").arg(&folder))?;
        fs::remove_file(archive)?;

        let packages = workspace::packages_in(&folder)?;
        let mut manifest = read_manifest(&folder)?;
        // Cargo tells members apart by name, version and relative path. With today's, it would
        // take the builds of one workspace for those of another.
        let version = &mut manifest["workspace"]["package"]["version"];
        let released = version.as_str().context("the release's workspace has no version")?;
        *version = value(format!("{released}+{name}.{}", &commit[..7]));
        Ok(Self { folder, packages, manifest })
    }

    /// Makes the release's crates depend on today's `package`.
    pub(super) fn depend_on(&mut self, package: &Package) {
        self.manifest["workspace"]["dependencies"][&package.name] = value(path_to(package));
    }

    /// Adds a copy of today's `package` as a member.
    pub(super) fn adopt(&mut self, package: &Package) -> Result<()> {
        let mut copy = shell::command("cp");
        shell::read(copy.arg("-pR").arg(&package.folder).arg(self.folder.join(&package.name)))?;
        let members = self.manifest["workspace"]["members"].as_array_mut();
        members.context("the release's workspace has no members")?.push(&package.name);
        Ok(())
    }

    /// Writes the changes to the workspace's manifest.
    pub(super) fn save(&self) -> Result<()> {
        write_manifest(&self.folder, &self.manifest)
    }

    pub(super) fn cargo(&self, arguments: &str) -> Command {
        cargo_in(&self.folder, arguments)
    }
}

/// Leaves of a released library only its tests and examples, which then use the workspace's
/// dependency of the same name.
pub(super) fn hollow_out(library: &Package) -> Result<()> {
    let sources = library.folder.join("src");
    let written = fs::metadata(sources.join("lib.rs"))?.modified()?;
    fs::remove_dir_all(&sources)?;
    fs::create_dir(&sources)?;
    let mut empty = fs::File::create(sources.join("lib.rs"))?;
    empty.write_all(b"//! Its tests and examples use today's library.\n")?;
    empty.set_modified(written)?;

    let mut manifest = read_manifest(&library.folder)?;
    manifest["package"]["name"] = value(format!("released-{}", library.name));
    manifest["lib"]["test"] = value(false);
    manifest["dependencies"][&library.name]["workspace"] = value(true);
    write_manifest(&library.folder, &manifest)
}

/// Renames a released program's library: the file of a shared object has no hash in its name, and
/// would replace today's.
pub(super) fn rename_library(program: &Package) -> Result<()> {
    let Some(library) = &program.library else { return Ok(()) };
    let mut manifest = read_manifest(&program.folder)?;
    manifest["lib"]["name"] = value(format!("released_{library}"));
    write_manifest(&program.folder, &manifest)
}

/// Gives a workspace today's versions of outside crates, which are built already.
pub(super) fn lock_as_today(folder: &Path) -> Result<()> {
    fs::copy(shell::root().join("Cargo.lock"), folder.join("Cargo.lock"))?;
    Ok(())
}

/// Where everything that is made for `commit` lies.
fn home(commit: &str) -> PathBuf {
    shell::root().join("target/compatibility").join(&commit[..7])
}

/// `package` as a dependency.
pub(super) fn path_to(package: &Package) -> InlineTable {
    InlineTable::from_iter([("path", &*package.folder.to_string_lossy())])
}

/// Cargo in the workspace at `folder`, whose lock file it may change. Products stay in that folder,
/// while the builds of outside crates are shared with the other lanes.
pub(super) fn cargo_in(folder: &Path, arguments: &str) -> Command {
    let mut cargo = shell::command(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args(arguments.split_whitespace()).current_dir(folder);
    cargo.env("CARGO_TARGET_DIR", folder.join("target"));
    cargo.env("CARGO_BUILD_BUILD_DIR", shell::root().join("target"));
    cargo
}

pub(super) fn read_manifest(folder: &Path) -> Result<DocumentMut> {
    let path = folder.join("Cargo.toml");
    let text = fs::read_to_string(&path).with_context(|| format!("read {}", path.display()))?;
    text.parse().with_context(|| format!("parse {}", path.display()))
}

pub(super) fn write_manifest(folder: &Path, manifest: &DocumentMut) -> Result<()> {
    Ok(fs::write(folder.join("Cargo.toml"), manifest.to_string())?)
}
