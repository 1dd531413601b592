//! The table of lanes.

use std::process::Command;

use anyhow::{Result, ensure};

use super::{
    Session, compatibility, examples, features, launchers, libfabric, packaging, portability,
    sanitizer, unprivileged,
};
use crate::needs::Need;
use crate::shell::{self, cargo};
use crate::{artifacts, matrix};

#[derive(Debug)]
pub(super) struct Lane {
    pub(super) name: &'static str,
    pub(super) about: &'static str,
    /// Without these the whole lane is skipped. For a part of one, see [`Session::provide`].
    pub(super) needs: &'static [Need],
    /// Goes ahead of the runs, and may get no processor time for minutes. So it does nothing with a
    /// time limit, and replaces no file that another lane runs.
    pub(super) build: fn(&mut Session) -> Result<()>,
    /// Follows the build and the previous lane's run. It may compile too.
    pub(super) run: fn(&mut Session) -> Result<()>,
}

/// In the order in which they are built and run. Those with the most to build and the least to run
/// come last, so that there is something to compile beside every test.
pub(super) const LANES: &[Lane] = &[
    Lane {
        name: "format",
        about: "rustfmt would change nothing",
        needs: &[Need::Component { name: "rustfmt", subcommand: "fmt" }],
        build: nothing,
        run: format,
    },
    Lane {
        name: "tidy",
        about: "layers hold, files and the facade stay short, and links resolve",
        needs: &[],
        build: nothing,
        run: |_| crate::tidy::check(),
    },
    Lane {
        name: "tests",
        about: "the tests that the matrix does not run",
        needs: &[],
        build: |session| session.run(&mut cargo("test --workspace --tests --no-run")),
        run: tests,
    },
    Lane {
        name: "doc-tests",
        about: "the examples in the documentation",
        needs: &[],
        build: nothing,
        run: |session| {
            let rustdoc = shell::root().join("testing/rigs/rustdoc-with-error-codes");
            session.run(cargo("test --workspace --doc --no-fail-fast").env("RUSTDOC", rustdoc))
        },
    },
    Lane {
        name: "examples",
        about: "every example that takes no arguments runs",
        needs: &[Need::Program { name: "timeout", debian: "coreutils" }],
        build: nothing,
        run: examples::run,
    },
    Lane {
        name: "launchers",
        about: "`tagwire check` and the job examples under real launchers",
        needs: launchers::NEEDS,
        build: nothing,
        run: launchers::run,
    },
    Lane {
        name: "python",
        about: "ruff and mypy find nothing, and the wheel passes its tests",
        needs: crate::python::NEEDS,
        build: nothing,
        run: crate::python::lane,
    },
    Lane {
        name: "compatibility",
        about: "each release's API, programs and endpoints work with today's",
        needs: compatibility::NEEDS,
        build: nothing,
        run: compatibility::run,
    },
    Lane {
        name: "matrix",
        about: "the conformance suites on every transport",
        needs: &[],
        build: nothing,
        run: matrix::lane,
    },
    Lane {
        name: "outside",
        about: "a transport from outside the workspace passes the transport and messaging suites",
        needs: &[Need::Component { name: "clippy", subcommand: "clippy" }],
        build: nothing,
        run: outside,
    },
    Lane {
        name: "unprivileged",
        about: "the suites as an ordinary user, with the usual limits",
        needs: unprivileged::NEEDS,
        build: nothing,
        run: unprivileged::run,
    },
    Lane {
        name: "pair",
        about: "the matrix's form for two hosts, between network namespaces",
        needs: NAMESPACES,
        build: nothing,
        run: |session| {
            let mut rig = shell::command(shell::root().join("testing/rigs/two-hosts"));
            rig.args(["cargo", "xtask", "matrix", "tcp"]);
            session.run(rig.args([
                "--hosts=left,right",
                "--remote-shell=on-host",
                "--filter=sizes::",
            ]))
        },
    },
    Lane {
        name: "packaging",
        about: "the crates package, install and serve new projects",
        needs: packaging::NEEDS,
        build: packaging::build,
        run: packaging::run,
    },
    Lane {
        name: "loom",
        about: "the interleavings of the ring, and of the claims on chunks",
        needs: &[],
        build: |session| session.run(loom().arg("--no-run")),
        run: |session| session.run(&mut loom()),
    },
    Lane {
        name: "libfabric",
        about: "fi_pingpong and a test of each capability, on libfabric 1 and 2",
        needs: libfabric::NEEDS,
        build: |session| session.run(&mut cargo("build --release -p tagwire-ofi-provider")),
        run: libfabric::run,
    },
    Lane {
        name: "mpi",
        about: "MPICH, Open MPI and mpi4py's tests on the libfabric provider",
        needs: crate::mpi::NEEDS,
        build: nothing,
        run: crate::mpi::lane,
    },
    Lane {
        name: "sanitizer",
        about: "the messaging suite under AddressSanitizer",
        needs: sanitizer::NEEDS,
        build: sanitizer::build,
        run: sanitizer::run,
    },
    Lane {
        name: "aarch64",
        about: "the crates build for AArch64, and the leaves, the engine and messaging pass under emulation",
        needs: portability::AARCH64_NEEDS,
        build: portability::build_aarch64,
        run: portability::run_aarch64,
    },
    Lane {
        name: "features",
        about: "each crate builds alone, with none of its features, each one, and all",
        needs: &[],
        build: |session| features::count_builds(session).map(drop),
        run: nothing,
    },
    Lane {
        name: "fuzz",
        about: "the fuzz targets compile",
        needs: &[Need::Component { name: "clippy", subcommand: "clippy" }],
        build: |session| {
            let mut clippy =
                cargo("clippy --manifest-path testing/fuzz/Cargo.toml --target-dir target");
            // Nothing is linked, so this spares the build of libFuzzer and its C++ compiler.
            clippy.env("CUSTOM_LIBFUZZER_PATH", shell::root().join("testing/fuzz/README.md"));
            session.run(clippy.args(["--", "-D", "warnings"]))
        },
        run: nothing,
    },
    Lane {
        name: "docs",
        about: "rustdoc has no warning",
        needs: &[],
        build: |session| {
            session.run(cargo("doc --workspace --no-deps").env("RUSTDOCFLAGS", "-D warnings"))
        },
        run: nothing,
    },
    Lane {
        name: "msrv",
        about: "every crate and feature builds with the oldest Rust that it allows",
        needs: portability::MSRV_NEEDS,
        build: portability::check_msrv,
        run: nothing,
    },
    Lane {
        name: "clippy",
        about: "no lint fires on any target",
        needs: &[Need::Component { name: "clippy", subcommand: "clippy" }],
        build: |session| {
            session.run(&mut cargo("clippy --workspace --all-targets -- -D warnings"))?;
            features::lint_verbs(session)
        },
        run: nothing,
    },
];

pub(super) fn nothing(_: &mut Session) -> Result<()> {
    Ok(())
}

fn loom() -> Command {
    let mut test = cargo("test -p tagwire-ring -p tagwire-transport-shm --test loom");
    test.args(["--target-dir", "target/loom"]).env("RUSTFLAGS", "--cfg loom");
    test
}

fn format(session: &mut Session) -> Result<()> {
    // The one subcommand that has no `--locked`.
    let fmt = |arguments| session.run(shell::command("cargo").arg("fmt").args(arguments));
    [["--check", "--all"], ["--check", "--manifest-path=testing/fuzz/Cargo.toml"]]
        .into_iter()
        .try_for_each(fmt)
}

fn outside(session: &mut Session) -> Result<()> {
    let example = "--manifest-path=examples/unix-transport/Cargo.toml --target-dir=target";
    session.run(&mut cargo(&format!("clippy {example} --all-targets -- -D warnings")))?;
    session.run(&mut cargo(&format!("test {example} --test conformance")))?;
    let mut messaging = cargo("test --workspace --test messaging");
    session.run(messaging.env("TAGWIRE_TEST_LANES", "unix"))
}

const NAMESPACES: &[Need] = &[
    Need::Root,
    Need::Program { name: "ip", debian: "iproute2" },
    Need::Program { name: "nft", debian: "nftables" },
    Need::Program { name: "unshare", debian: "util-linux" },
];

/// conda-forge's libfabric 2 has no headers, so those of version 2 are Debian 13's.
const LIBFABRIC_HEADERS: &[Need] = &[
    Need::File { path: "/usr/include/rdma/fabric.h", debian: "libfabric-dev" },
    Need::Unpacked { release: "trixie", package: "libfabric-dev" },
];

fn tests(session: &mut Session) -> Result<()> {
    // Without these, the tests concerned skip themselves.
    session.provide("tests in namespaces", NAMESPACES)?;
    session.provide("tests between distant hosts", crate::needs::DISTANT_HOSTS)?;
    session.provide("the provider's ABI tests", LIBFABRIC_HEADERS)?;
    session.provide(
        "the test under valgrind",
        &[Need::Program { name: "valgrind", debian: "valgrind" }],
    )?;
    let mut failed = Vec::new();
    for binary in artifacts::tests(&mut cargo("test --workspace --tests"))? {
        if !matrix::covers(&binary) && session.run_watching(&mut binary.command(), |_| {}).is_err()
        {
            let folder = binary.folder.file_name().unwrap_or_default();
            failed.push(format!("{} of {}", binary.target, folder.display()));
        }
    }
    ensure!(failed.is_empty(), "these test binaries failed: {}", failed.join(", "));
    session.check_skips()
}
