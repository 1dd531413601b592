//! The messaging suite under AddressSanitizer.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::Session;
use crate::artifacts;
use crate::needs::Need;
use crate::shell::{self, cargo};

pub(super) const NEEDS: &[Need] = &[Need::Holds {
    test: r#"ls "$(rustc --print target-libdir)"/librustc*_rt.asan.a"#,
    remedy: "use a toolchain from rustup, which has AddressSanitizer's runtime",
}];

fn compile() -> Command {
    // Naming the target keeps the flag from build scripts and macros.
    let mut build = cargo("test -p tagwire-conformance --test messaging --target host-tuple");
    build.arg("--target-dir=target/sanitizer").env("RUSTC_BOOTSTRAP", "1");
    build.env("RUSTFLAGS", "-Zsanitizer=address");
    build
}

pub(super) fn build(session: &mut Session) -> Result<()> {
    session.run(compile().arg("--no-run"))
}

pub(super) fn run(session: &mut Session) -> Result<()> {
    let binary = artifacts::tests(&mut compile())?.pop();
    let mut suite = binary.context("cargo built no test")?.command();

    // In files, since a test may expect a rank to die and then shows nothing that it printed.
    let reports = shell::root().join("target/sanitizer/reports");
    let _ = fs::remove_dir_all(&reports);
    fs::create_dir_all(&reports)?;
    suite.env("ASAN_OPTIONS", format!("detect_leaks=0:log_path='{}/asan'", reports.display()));
    let passed = session.run(suite.env("TAGWIRE_TEST_LANES", "shm,tcp"));
    let reports = fs::read_dir(&reports)?.map(|report| fs::read_to_string(report?.path()));
    let mut reports = reports.collect::<Result<Vec<_>, _>>()?;
    reports.retain(|report| report.contains("ERROR: AddressSanitizer"));
    reports.iter().take(3).for_each(|report| println!("{report}"));
    ensure!(reports.is_empty(), "AddressSanitizer found faults; see target/sanitizer/reports");
    passed
}
