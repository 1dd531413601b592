//! Other machines: the oldest compiler that the crates allow, and AArch64 under emulation.

use std::process::Command;

use anyhow::{Result, ensure};

use super::{Session, features};
use crate::artifacts;
use crate::clients::OLDEST_RUST;
use crate::needs::Need;
use crate::shell;

pub(super) const MSRV_NEEDS: &[Need] = &[OLDEST_RUST.need()];

pub(super) const AARCH64_NEEDS: &[Need] = &[
    OLDEST_RUST.need(),
    Need::Program { name: LINKER, debian: "gcc-aarch64-linux-gnu" },
    Need::File { path: "/usr/aarch64-linux-gnu/lib/libc.so", debian: "libc6-dev-arm64-cross" },
    Need::Program { name: EMULATOR, debian: "qemu-user" },
];

const LINKER: &str = "aarch64-linux-gnu-gcc";
const EMULATOR: &str = "qemu-aarch64";

/// The leaves, the engine, and the messaging suite on shm, which has all the processor-specific code.
const TESTS: &str = "-p tagwire-ring -p tagwire-tag-match -p tagwire-cq -p tagwire-types \
    -p tagwire-psm2-sys -p tagwire-engine -p tagwire-transport-shm -p tagwire-conformance \
    --lib --test models --test shared --test model --test peer --test messaging";

/// The oldest cargo, with its compiler.
fn cargo(arguments: &str) -> Command {
    let mut cargo = OLDEST_RUST.command("cargo");
    cargo.args(arguments.split_whitespace()).args(["--locked", "--target-dir=target/oldest"]);
    cargo.env("RUSTC", OLDEST_RUST.program("rustc"));
    cargo
}

fn cross(arguments: &str) -> Command {
    let mut cargo = cargo(arguments);
    cargo.arg("--target=aarch64-unknown-linux-gnu");
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", LINKER);
    cargo
}

pub(super) fn check_msrv(session: &mut Session) -> Result<()> {
    let with_verbs = session.provide("the oldest Rust with verbs", features::VERBS)?;
    session.run(cargo("check --workspace").args(with_verbs.then_some("--all-features")))
}

pub(super) fn build_aarch64(session: &mut Session) -> Result<()> {
    session.run(&mut cross("check --workspace --exclude xtask"))?;
    session.run(&mut cross(&format!("test --no-run {TESTS}")))
}

pub(super) fn run_aarch64(session: &mut Session) -> Result<()> {
    let mut failed = Vec::new();
    for binary in artifacts::tests(&mut cross(&format!("test {TESTS}")))? {
        let mut tests = shell::command(EMULATOR);
        tests.arg(&binary.path).current_dir(&binary.folder);
        tests.env("QEMU_LD_PREFIX", "/usr/aarch64-linux-gnu");
        // The default processor has SVE, which is slow to emulate.
        tests.env("QEMU_CPU", "neoverse-n1");
        tests.env("TAGWIRE_TEST_RUNNER", EMULATOR).env("TAGWIRE_TEST_LANES", "shm");
        if session.run_watching(&mut tests, |_| {}).is_err() {
            let folder = binary.folder.file_name().unwrap_or_default();
            failed.push(format!("{} of {}", binary.target, folder.display()));
        }
    }
    ensure!(failed.is_empty(), "these failed on AArch64: {}", failed.join(", "));
    session.check_skips()
}
