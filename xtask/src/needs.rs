//! What a chore needs from the machine, and how to get it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, Once};

use anyhow::{Context, Result, bail, ensure};

use crate::shell;

/// Records the packages of a finished environment, so that a partial or stale one is made again.
const CONDA_STAMP: &str = ".xtask-packages";

/// Something that may be missing.
#[derive(Clone, Copy, Debug)]
pub enum Need {
    /// A program on `PATH`.
    Program {
        /// The program's name.
        name: &'static str,
        /// The Debian package that holds it.
        debian: &'static str,
    },
    /// A file, such as a header.
    File {
        /// The absolute path.
        path: &'static str,
        /// The Debian package that holds it.
        debian: &'static str,
    },
    /// A Debian package.
    Debian(&'static str),
    /// A package of another Debian release, unpacked at [`unpacked`] and not installed.
    Unpacked {
        /// The release's code name.
        release: &'static str,
        /// The package.
        package: &'static str,
    },
    /// A conda-forge environment at [`conda_prefix`].
    Conda {
        /// The environment's name.
        name: &'static str,
        /// Its packages, with or without versions.
        packages: &'static [&'static str],
    },
    /// A source distribution from PyPI, unpacked at [`python_source`].
    PythonSource {
        /// The project's name.
        name: &'static str,
        /// Its version.
        version: &'static str,
        /// The conda-forge environment whose pip fetches it, which an earlier need provides.
        environment: &'static str,
    },
    /// A wheel from PyPI, installed without its dependencies.
    Wheel {
        /// The project and its version, as `name==version`.
        requirement: &'static str,
        /// The conda-forge environment that it goes into, which an earlier need provides.
        environment: &'static str,
    },
    /// A part of the Rust toolchain.
    Component {
        /// The name that rustup knows.
        name: &'static str,
        /// The cargo subcommand that it brings.
        subcommand: &'static str,
    },
    /// Something that cannot be installed.
    Holds {
        /// A shell script that succeeds if the machine has it.
        test: &'static str,
        /// What a person does about it.
        remedy: &'static str,
    },
    /// The superuser's privileges, which cannot be installed.
    Root,
}

/// What puts a delay between two test hosts.
pub(crate) const DISTANT_HOSTS: &[Need] = &[
    Need::Root,
    Need::Program { name: "ip", debian: "iproute2" },
    Need::Program { name: "unshare", debian: "util-linux" },
    Need::Program { name: "vde_switch", debian: "vde-switch" },
    Need::Program { name: "wirefilter", debian: "vde-wirefilter" },
    Need::Holds { test: "test -c /dev/net/tun", remedy: "load the kernel's module `tun`" },
];

/// Where the conda-forge environment `name` lives.
pub fn conda_prefix(name: &str) -> PathBuf {
    shell::root().join("target/conda").join(name)
}

/// Installs those of `needs` that the machine lacks.
pub fn install_all(needs: &[Need]) -> Result<()> {
    // A build may ask while another lane runs, and apt does not wait for its lock.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let packages = Vec::from_iter(needs.iter().filter(|it| !it.is_met()).filter_map(Need::debian));
    if !packages.is_empty() {
        install_debian(&packages)?;
    }
    needs.iter().try_for_each(Need::install)
}

/// What a person does to meet all of `needs`; empty if they are met.
pub fn remedies(needs: &[Need]) -> String {
    let (packages, others): (Vec<&Need>, _) =
        needs.iter().filter(|it| !it.is_met()).partition(|it| it.debian().is_some());
    let packages = Vec::from_iter(packages.into_iter().filter_map(Need::debian));
    let install = (!packages.is_empty()).then(|| apt_remedy(&packages));
    Vec::from_iter(others.into_iter().map(Need::remedy).chain(install)).join("; ")
}

fn apt_remedy(packages: &[&str]) -> String {
    format!("{}apt-get install {}", if is_root() { "" } else { "sudo " }, packages.join(" "))
}

/// Where the files of a [`Need::Unpacked`] package are.
pub fn unpacked(package: &str) -> PathBuf {
    shell::root().join("target/debian").join(package)
}

/// Where the files of a [`Need::PythonSource`] are.
pub fn python_source(name: &str, version: &str) -> PathBuf {
    shell::root().join(format!("target/pypi/{name}-{version}"))
}

impl Need {
    fn debian(&self) -> Option<&'static str> {
        match *self {
            Self::Program { debian, .. } | Self::File { debian, .. } | Self::Debian(debian) => {
                Some(debian)
            }
            _ => None,
        }
    }

    /// Whether the machine has it now.
    pub fn is_met(&self) -> bool {
        match *self {
            Self::Program { name, .. } => is_on_path(name),
            Self::File { path, .. } => Path::new(path).exists(),
            Self::Debian(package) => {
                let query = ["--show", "--showformat=${db:Status-Status}\n", package];
                let status = shell::read(shell::command("dpkg-query").args(query));
                status.is_ok_and(|status| status.lines().any(|line| line == "installed"))
            }
            Self::PythonSource { name, version, .. } => python_source(name, version).exists(),
            Self::Wheel { requirement, environment } => {
                let installed = shell::read(pip(environment).args(["list", "--format=freeze"]));
                installed.is_ok_and(|list| list.lines().any(|line| line == requirement))
            }
            Self::Unpacked { package, .. } => unpacked(package).exists(),
            Self::Conda { name, packages } => {
                let stamp = std::fs::read_to_string(conda_prefix(name).join(CONDA_STAMP));
                stamp.is_ok_and(|stamp| stamp == packages.join(" "))
            }
            Self::Component { subcommand, .. } => {
                shell::read(shell::command("cargo").args([subcommand, "--version"])).is_ok()
            }
            Self::Holds { test, .. } => {
                shell::read(shell::command("sh").args(["-c", test])).is_ok()
            }
            Self::Root => is_root(),
        }
    }

    /// What a person does to meet it: a command, where there is one.
    pub fn remedy(&self) -> String {
        match *self {
            Self::Program { debian, .. } | Self::File { debian, .. } | Self::Debian(debian) => {
                apt_remedy(&[debian])
            }
            Self::Unpacked { release, package } => {
                format!("rerun with --install (apt-get downloads {package} of Debian {release})")
            }
            Self::PythonSource { name, version, .. } => {
                format!("rerun with --install (pip downloads the source of {name} {version})")
            }
            Self::Wheel { requirement, .. } => {
                format!("rerun with --install (pip installs {requirement})")
            }
            Self::Conda { packages, .. } => {
                format!("rerun with --install (micromamba fetches {})", packages.join(" "))
            }
            Self::Component { name, .. } => format!("rustup component add {name}"),
            Self::Holds { remedy, .. } => remedy.to_owned(),
            Self::Root => "run as root".to_owned(),
        }
    }

    /// Installs it unless the machine has it.
    pub fn install(&self) -> Result<()> {
        if self.is_met() {
            return Ok(());
        }
        match *self {
            Self::Program { debian, .. } | Self::File { debian, .. } | Self::Debian(debian) => {
                install_debian(&[debian])?;
            }
            Self::Unpacked { release, package } => unpack_debian(release, package)?,
            Self::PythonSource { name, version, environment } => {
                unpack_python(name, version, environment)?
            }
            Self::Wheel { requirement, environment } => {
                shell::run(pip(environment).args(["install", "--no-deps", requirement]))?;
            }
            Self::Conda { name, packages } => install_conda(name, packages)?,
            Self::Component { name, .. } => {
                shell::run(shell::command("rustup").args(["component", "add", name]))?;
            }
            Self::Holds { remedy, .. } => bail!("this cannot be installed: {remedy}"),
            Self::Root => bail!("this needs root: run it as root, or without --install"),
        }
        ensure!(self.is_met(), "{self:?} is still missing after its installation; check PATH");
        Ok(())
    }
}

fn install_debian(packages: &[&str]) -> Result<()> {
    static UPDATE: Once = Once::new();
    UPDATE.call_once(|| {
        // One unreachable source fails the update, yet the package may come from another.
        if let Err(error) = shell::run(apt_get().arg("update")) {
            eprintln!("warning: {error:#}");
        }
    });
    shell::run(apt_get().args(["install", "--yes", "--no-install-recommends"]).args(packages))
}

fn apt_get() -> Command {
    let mut command = shell::command(if is_root() { "env" } else { "sudo" });
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet"]);
    command
}

/// Uses this machine's Debian mirror, with package lists of its own that leave the system's alone.
fn unpack_debian(release: &str, package: &str) -> Result<()> {
    let query = ["indextargets", "--no-release-info", "--format", "$(REPO_URI)"];
    let sources = shell::read(shell::command("apt-get").args(query))?;
    let mirror = sources.lines().find(|source| source.ends_with("/debian/"));
    let mirror = mirror.context("apt's sources name no Debian mirror")?;
    let work = unpacked(&format!("{package}.partial"));
    if work.exists() {
        std::fs::remove_dir_all(&work)?;
    }
    std::fs::create_dir_all(work.join("lists/partial"))?;
    let keys = "signed-by=/usr/share/keyrings/debian-archive-keyring.gpg";
    let source = format!("deb [{keys} target=Packages] {mirror} {release} main\n");
    std::fs::write(work.join("sources.list"), source)?;
    for action in [&["update"][..], &["download", &format!("{package}/{release}")]] {
        let mut apt = shell::command("apt-get");
        apt.current_dir(&work).args(["--quiet", "-oDir::Etc::SourceParts=-"]);
        for (option, path) in
            [("Etc::SourceList", "sources.list"), ("State::Lists", "lists"), ("Cache", ".")]
        {
            apt.arg(format!("-oDir::{option}={}", work.join(path).display()));
        }
        shell::run(apt.args(action))?;
    }
    let mut files = std::fs::read_dir(&work)?.flatten().map(|entry| entry.path());
    let archive = files.find(|path| path.extension().is_some_and(|it| it == "deb"));
    let mut unpack = shell::command("dpkg-deb");
    unpack.arg("--extract").arg(archive.context("apt-get downloaded nothing")?);
    shell::run(unpack.arg(work.join("files")))?;
    std::fs::rename(work.join("files"), unpacked(package))?;
    Ok(std::fs::remove_dir_all(work)?)
}

fn pip(environment: &str) -> Command {
    let mut python = shell::command(conda_prefix(environment).join("bin/python"));
    python.args(["-m", "pip"]);
    python
}

fn unpack_python(name: &str, version: &str, environment: &str) -> Result<()> {
    let (work, stem) = (python_source(name, "partial"), format!("{name}-{version}"));
    let mut pip = pip(environment);
    pip.args(["download", "--no-deps", "--no-binary", name]);
    shell::run(pip.arg(format!("{name}=={version}")).arg("--dest").arg(&work))?;
    shell::run(shell::command("tar").current_dir(&work).arg("-xf").arg(format!("{stem}.tar.gz")))?;
    std::fs::rename(work.join(stem), python_source(name, version))?;
    Ok(std::fs::remove_dir_all(work)?)
}

fn install_conda(name: &str, packages: &[&str]) -> Result<()> {
    ensure!(is_on_path("micromamba"), "`{name}` comes from conda-forge: put micromamba on PATH");
    let prefix = conda_prefix(name);
    if prefix.exists() {
        std::fs::remove_dir_all(&prefix)?;
    }
    let mut create = shell::command("micromamba");
    create.args(["create", "--yes", "--override-channels", "--channel", "conda-forge"]);
    shell::run(create.arg("--prefix").arg(&prefix).args(packages))?;
    Ok(std::fs::write(prefix.join(CONDA_STAMP), packages.join(" "))?)
}

fn is_on_path(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut files = std::env::split_paths(&path).flat_map(|dir| dir.join(program).metadata());
    files.any(|file| file.is_file() && file.mode() & 0o111 != 0)
}

fn is_root() -> bool {
    std::fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn present_and_absent_things_are_told_apart() {
        let _watchdog = tagwire_testkit::watchdog();
        assert!(Need::Program { name: "sh", debian: "dash" }.is_met());
        assert!(Need::File { path: "/proc/self", debian: "" }.is_met());
        for absent in [
            Need::Program { name: "tagwire-absent", debian: "" },
            Need::File { path: "/tagwire-absent", debian: "" },
            Need::Debian("tagwire-absent"),
            Need::Unpacked { release: "", package: "tagwire-absent" },
            Need::Wheel { requirement: "tagwire-absent==1", environment: "tagwire-absent" },
            Need::Conda { name: "tagwire-absent", packages: &[] },
        ] {
            assert!(!absent.is_met(), "{absent:?}");
        }
    }
}
