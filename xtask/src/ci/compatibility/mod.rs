//! What was released keeps working: its API, its programs and tests, and its endpoints as peers.

mod api;
mod checkout;
mod flags;

use anyhow::{Context, Result, bail, ensure};

use super::Session;
use crate::artifacts::{self, Artifact};
use crate::needs::Need;
use crate::shell;
use crate::workspace::{self, Package};
use checkout::Checkout;

struct Release {
    commit: &'static str,
    /// Its tests to run on today's crates: the package, the test target, the harness's arguments.
    /// The others are only built.
    tests: &'static [(&'static str, &'static str, &'static str)],
}

const RELEASES: &[Release] = &[Release {
    commit: "5501b89aaec6211c337a29b81372e2eabd20ea52",
    tests: &[
        ("tagwire-engine", "peer", ""),
        // It expects a host name of 61 bytes to be refused. Today's test has its other cases.
        ("tagwire-connect", "address", "--skip errors_name_the_fault"),
        ("tagwire-connect", "handshake", ""),
        ("tagwire-ring", "shared", ""),
        ("tagwire-transport-tcp", "wire", ""),
        ("tagwire-transport-shm", "setup", "--skip valgrind --skip user"),
        ("tagwire-sim", "quick", ""),
        ("tagwire-conformance", "messaging", ""),
        ("tagwire-job", "job", "collectives::"),
    ],
}];

pub(super) const NEEDS: &[Need] =
    &[Need::Program { name: "git", debian: "git" }, Need::Program { name: "tar", debian: "tar" }];

/// The package whose tests run between two releases, and the one that starts their processes.
const MIXED: &str = "tagwire-compat";
const TESTKIT: &str = "tagwire-testkit";
/// Tells those tests where their build on the release is.
const OTHER_BUILD: &str = "TAGWIRE_TEST_RELEASED";

pub(super) fn run(session: &mut Session) -> Result<()> {
    // Without these, the test concerned skips itself.
    session.provide("releases on distant hosts", crate::needs::DISTANT_HOSTS)?;
    let today = workspace::packages()?;
    let mut faults = Vec::new();
    for release in RELEASES {
        let name = &release.commit[..7];
        if !is_in_history(release.commit) {
            let remedy = "this checkout's history lacks it; clone the repository in full, or run \
                          `git fetch --unshallow`";
            session.skip(&format!("compatibility with {name}"), remedy)?;
            continue;
        }
        let found = check(session, release, &today).unwrap_or_else(|error| vec![error]);
        faults.extend(found.iter().map(|fault| format!("{name}: {fault:#}")));
    }
    ensure!(faults.is_empty(), "see docs/compatibility.md\n    {}", faults.join("\n    "));
    session.check_skips()
}

fn is_in_history(commit: &str) -> bool {
    shell::read(shell::command("git").args(["cat-file", "-e", &format!("{commit}^{{tree}}")]))
        .is_ok()
}

/// Goes on after a fault where it can, and returns them all.
fn check(
    session: &mut Session,
    release: &Release,
    today: &[Package],
) -> Result<Vec<anyhow::Error>> {
    let mut faults = Vec::new();
    let released = on_its_own_crates(release.commit, today)?;
    faults.extend(api::check(session, &released, today).err());

    let ported = on_todays_crates(release.commit, today)?;
    let build =
        || ported.cargo("build --workspace --exclude xtask --lib --bins --examples --tests");
    let binaries = match artifacts::tests_among(&mut build()) {
        Ok(binaries) => binaries,
        Err(error) => {
            faults.push(error.context("its programs and tests do not build on today's crates"));
            return Ok(faults);
        }
    };
    let programs = artifacts::programs(&mut build())?;
    for &(package, target, arguments) in release.tests {
        let folder = &named(&ported.packages, package)?.folder;
        let binary = binaries.iter().find(|it| it.folder == *folder && it.target == target);
        let binary = binary.with_context(|| format!("{package} has no test `{target}`"))?;
        let ran = run_tests(session, binary.command().args(arguments.split_whitespace()));
        faults.extend(ran.with_context(|| format!("its test `{target}` of {package}")).err());
    }

    // With the whole workspace and a test, outside crates get the features with which other lanes
    // have built them.
    let old = artifacts::tests(&mut released.cargo("test --workspace --test mixed"))?;
    let (old, new) = (mixed_tests(&old)?, mixed_tests(&binaries)?);
    let ran = run_tests(session, new.command().arg("--ignored").env(OTHER_BUILD, &old.path));
    faults.extend(ran.context("its endpoints with today's").err());

    let commands =
        artifacts::programs(&mut shell::cargo("build --workspace --bin tagwire --test mixed"))?;
    let [old, new] = [&programs, &commands].map(|it| it.iter().find(|it| it.target == "tagwire"));
    let (old, new) = old.zip(new).context("cargo built no `tagwire` command")?;
    faults.extend(flags::check(&old.path, &new.path).err());
    Ok(faults)
}

fn mixed_tests(binaries: &[Artifact]) -> Result<&Artifact> {
    let binary = binaries.iter().find(|it| it.is(MIXED, "mixed"));
    binary.with_context(|| format!("cargo built no test of {MIXED}"))
}

/// The release as it was, with today's tests between releases added.
fn on_its_own_crates(commit: &str, today: &[Package]) -> Result<Checkout> {
    let mut checkout = Checkout::new(commit, "released")?;
    // Both processes of such a test must understand its supervisor.
    checkout.depend_on(named(today, TESTKIT)?);
    checkout.adopt(named(today, MIXED)?)?;
    checkout.save()?;
    Ok(checkout)
}

/// The release's programs, examples and tests, with today's libraries in place of its own.
fn on_todays_crates(commit: &str, today: &[Package]) -> Result<Checkout> {
    let mut checkout = Checkout::new(commit, "ported")?;
    let mut libraries = Vec::new();
    for package in checkout.packages.iter().filter(|it| it.is_published) {
        if package.is_program {
            checkout::rename_library(package)?;
        } else {
            checkout::hollow_out(package)?;
            libraries.push(named(today, &package.name)?);
        }
    }
    libraries.into_iter().for_each(|library| checkout.depend_on(library));
    checkout.adopt(named(today, MIXED)?)?;
    checkout::lock_as_today(&checkout.folder)?;
    checkout.save()?;
    Ok(checkout)
}

fn named<'a>(packages: &'a [Package], name: &str) -> Result<&'a Package> {
    let package = packages.iter().find(|it| it.name == name);
    package.with_context(|| format!("the workspace has no package {name}"))
}

/// Runs a test binary on shm and tcp. It fails if no test ran.
fn run_tests(session: &mut Session, tests: &mut std::process::Command) -> Result<()> {
    let (mut failed, mut is_empty) = (Vec::new(), false);
    let ran = session.run_watching(tests.env("TAGWIRE_TEST_LANES", "shm,tcp"), |line| {
        let test = line.strip_prefix("test ").and_then(|it| it.strip_suffix(" ... FAILED"));
        failed.extend(test.map(str::to_owned));
        is_empty |= line.starts_with("test result: ok. 0 passed");
    });
    match failed.len() {
        0 => ran?,
        1..=3 => bail!("failed in {}", failed.join(", ")),
        count => bail!("failed in {} and {} more", failed[..3].join(", "), count - 3),
    }
    ensure!(!is_empty, "no test ran");
    Ok(())
}
