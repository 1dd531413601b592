//! The tests that meet the kernel, again as an ordinary user with the usual limits.
//!
//! Root is exempt from limits on descriptors in flight and on locked memory, and may read any
//! process, so a suite that passes for root can still fail for everybody else.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::Session;
use crate::needs::Need;
use crate::shell::{self, cargo};
use crate::{artifacts, workspace};

pub(super) const NEEDS: &[Need] = &[
    Need::Program { name: "setpriv", debian: "util-linux" },
    Need::Program { name: "tar", debian: "tar" },
];

/// Every test binary of these runs.
const PACKAGES: &[&str] = &[
    "tagwire",
    "tagwire-cli",
    "tagwire-conformance",
    "tagwire-connect",
    "tagwire-job",
    "tagwire-runtime",
    "tagwire-transport",
    "tagwire-transport-shm",
    "tagwire-transport-tcp",
];

/// This one moves gigabytes, and needs nothing that the other tests do not.
const TOO_SLOW: &str = "--skip=lengths_beyond_31_and_32_bits";

/// Prints the user, the capabilities and two limits.
const DESCRIBE: &str =
    r"echo $(id -u) $(sed -n 's/^CapEff:\s*//p' /proc/self/status) $(ulimit -Sn) $(ulimit -Hl)";

pub(super) fn run(session: &mut Session) -> Result<()> {
    let binaries = artifacts::tests(&mut cargo("test --workspace --tests"))?;
    let user = shell::read(rig().args(["sh", "-c", DESCRIBE]))?;
    ensure!(is_ordinary(&user), "the rig left privileges or high limits: {user}");

    let packages = workspace::packages()?;
    let (mut failed, mut left_out) = (Vec::new(), Vec::new());
    for name in PACKAGES {
        let package = packages.iter().find(|it| it.name == *name);
        let package = package.with_context(|| format!("the workspace has no package {name}"))?;
        for binary in binaries.iter().filter(|it| it.folder == package.folder) {
            let mut tests = rig();
            tests.arg(&binary.path).arg(TOO_SLOW).current_dir(&binary.folder);
            // Skips are judged here, so the tests must be free to report them.
            tests.env_remove("TAGWIRE_TEST_NO_SKIP").env("TAGWIRE_TEST_LANES", "shm,tcp");
            let ran = shell::run_watching(&mut tests, |line| match needing_root(line) {
                Some(test) => left_out.push(format!("{name} {test}")),
                None => session.note(line),
            });
            failed.extend(ran.err().map(|_| format!("{} of {name}", binary.target)));
        }
    }
    left_out.sort();
    left_out.dedup();
    println!("Left to the other lanes, since they need root:\n  {}", left_out.join("\n  "));
    ensure!(failed.is_empty(), "these failed for an ordinary user: {}", failed.join(", "));
    session.check_skips()
}

fn rig() -> Command {
    shell::command(shell::root().join("testing/rigs/ordinary-user"))
}

fn is_ordinary(description: &str) -> bool {
    let numbers = description.split_whitespace().map(|word| word.parse::<u64>().ok());
    matches!(Vec::from_iter(numbers)[..], [Some(1..), Some(0), Some(..=1024), Some(..=8192)])
}

/// The test that `line` reports as skipped, if its reason says that it needs root.
fn needing_root(line: &str) -> Option<&str> {
    let (test, reason) = line.strip_prefix("SKIPPED ")?.split_once(": ")?;
    // What follows a further colon is the system's own complaint.
    let words = reason.split(':').next()?.split([' ', ',']);
    words.skip_while(|word| !word.starts_with("need")).any(|word| word == "root").then_some(test)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stated_need_for_root_excuses_a_skip() {
        let _watchdog = tagwire_testkit::watchdog();
        for (reason, is_excused) in [
            ("changing the user needs root", true),
            ("network namespaces need root and iproute2: unshare: refused", true),
            ("it needs `script`, from util-linux", false),
            ("it needs valgrind: owned by root", false),
            ("the root is closed", false),
        ] {
            let line = format!("SKIPPED a::b: {reason}");
            assert_eq!(needing_root(&line), is_excused.then_some("a::b"), "{reason}");
        }
    }

    #[test]
    fn a_privilege_or_a_high_limit_is_not_ordinary() {
        let _watchdog = tagwire_testkit::watchdog();
        assert!(is_ordinary("65534 0000000000000000 1024 8192\n"));
        for user in ["0 00 1024 8192", "9 0200 1024 8192", "9 00 4096 8192", "9 00 1024 unlimited"]
        {
            assert!(!is_ordinary(user), "{user}");
        }
    }
}
