//! The table of lanes, quickest first.

use anyhow::Result;

use super::{Session, examples, features};
use crate::needs::Need;
use crate::shell::{self, cargo};

pub(super) struct Lane {
    pub(super) name: &'static str,
    pub(super) about: &'static str,
    /// Without these the whole lane is skipped. For a part of one, see [`Session::provide`].
    pub(super) needs: &'static [Need],
    pub(super) run: fn(&mut Session) -> Result<()>,
}

pub(super) const LANES: &[Lane] = &[
    Lane {
        name: "format",
        about: "rustfmt would change nothing",
        needs: &[Need::Component { name: "rustfmt", subcommand: "fmt" }],
        run: format,
    },
    Lane {
        name: "tidy",
        about: "crates keep to their layers, and files stay short",
        needs: &[],
        run: |_| crate::tidy::check(),
    },
    Lane {
        name: "clippy",
        about: "no lint fires on any target",
        needs: &[Need::Component { name: "clippy", subcommand: "clippy" }],
        run: |session| session.run(&mut cargo("clippy --workspace --all-targets -- -D warnings")),
    },
    Lane {
        name: "fuzz",
        about: "the fuzz targets compile",
        needs: &[Need::Component { name: "clippy", subcommand: "clippy" }],
        run: |session| {
            let mut clippy = cargo("clippy --manifest-path fuzz/Cargo.toml --target-dir target");
            // Nothing is linked, so this spares the build of libFuzzer and its C++ compiler.
            clippy.env("CUSTOM_LIBFUZZER_PATH", shell::root().join("fuzz/README.md"));
            session.run(clippy.args(["--", "-D", "warnings"]))
        },
    },
    Lane {
        name: "features",
        about: "every feature of every crate builds on its own",
        needs: &[],
        run: features::check,
    },
    Lane { name: "tests", about: "unit and integration tests", needs: &[], run: tests },
    Lane {
        name: "doc-tests",
        about: "the examples in the documentation",
        needs: &[],
        run: |session| session.run(&mut cargo("test --workspace --doc --no-fail-fast")),
    },
    Lane {
        name: "loom",
        about: "the ring under every interleaving",
        needs: &[],
        run: |session| {
            let mut test = cargo("test -p tagwire-ring --test loom --target-dir target/loom");
            session.run(test.env("RUSTFLAGS", "--cfg loom"))
        },
    },
    Lane {
        name: "docs",
        about: "rustdoc has no warning",
        needs: &[],
        run: |session| {
            session.run(cargo("doc --workspace --no-deps").env("RUSTDOCFLAGS", "-D warnings"))
        },
    },
    Lane {
        name: "examples",
        about: "every example that takes no arguments runs",
        needs: &[Need::Program { name: "timeout", debian: "coreutils" }],
        run: examples::run,
    },
];

fn format(session: &mut Session) -> Result<()> {
    // The one subcommand that has no `--locked`.
    let fmt = |arguments| session.run(shell::command("cargo").arg("fmt").args(arguments));
    [["--check", "--all"], ["--check", "--manifest-path=fuzz/Cargo.toml"]]
        .into_iter()
        .try_for_each(fmt)
}

const NAMESPACES: &[Need] = &[
    Need::Root,
    Need::Program { name: "ip", debian: "iproute2" },
    Need::Program { name: "nft", debian: "nftables" },
    Need::Program { name: "unshare", debian: "util-linux" },
];

fn tests(session: &mut Session) -> Result<()> {
    // Without these, the tests concerned skip themselves.
    session.provide("tests in namespaces", NAMESPACES)?;
    session.run(&mut cargo("test --workspace --tests --no-fail-fast"))
}
