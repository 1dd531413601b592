//! The provider under libfabric's own programs and under the tests of its capabilities, on Debian's
//! libfabric and on conda-forge's.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::{Session, features};
use crate::clients::LIBFABRIC;
use crate::matrix::place::SOFT_ROCE;
use crate::needs::Need;
use crate::{mpi, provider, shell};

pub(super) const NEEDS: &[Need] = &[
    Need::Root,
    Need::Program { name: "cc", debian: "gcc" },
    Need::Program { name: "ip", debian: "iproute2" },
    Need::Program { name: "unshare", debian: "util-linux" },
    Need::Program { name: "fi_pingpong", debian: "libfabric-bin" },
    Need::File { path: "/usr/include/rdma/fabric.h", debian: "libfabric-dev" },
    LIBFABRIC.need(),
];

const TRANSPORTS: [&str; 2] = ["shm", "tcp"];

/// Parts of the names of the tests that verbs adds something to: it pins regions, and queues frames.
const ON_VERBS: [&str; 5] = [
    "follows_its_pages",
    "basic_registration",
    "without_another_call",
    "computing_peer",
    "budget_of",
];

/// The client does not retry, so it starts once the server listens.
const PING_PONG: &str = r#"fi_pingpong "$@" >/dev/null & server=$!
until ss -Hltn | grep -q :47592; do kill -0 $server; sleep 0.02; done
fi_pingpong "$@" 127.0.0.1 || { kill $server; exit 1; }
wait $server"#;

struct Installation {
    provider: PathBuf,
    /// Where its libfabric is, unless it is the system's.
    libraries: Option<PathBuf>,
    /// How its version starts.
    version: &'static str,
}

pub(super) fn run(session: &mut Session) -> Result<()> {
    let (provider, capabilities) = (provider::build()?, compile_capabilities()?);
    let conda = LIBFABRIC.prefix().join("lib");
    for (libraries, version) in [(None, ""), (Some(conda), "2.6")] {
        let libfabric = Installation { provider: provider.clone(), libraries, version };
        libfabric.lists_tagwire()?;
        for transport in TRANSPORTS {
            ["msg", "tagged"].into_iter().try_for_each(|it| libfabric.ping_pong(transport, it))?;
        }
        for target in ["sockets", "tagwire:shm", "tagwire:tcp"] {
            // It makes its own namespaces, and checks which transport carried each test.
            session.run(libfabric.command(&capabilities).arg(target))?;
        }
    }
    run_on_verbs(session, &capabilities)
}

fn run_on_verbs(session: &mut Session, capabilities: &Path) -> Result<()> {
    let needs = [SOFT_ROCE, features::VERBS, mpi::guest::NEEDS].concat();
    if !session.provide("the provider on verbs", &needs)? {
        return Ok(());
    }
    let program = shell::quote(&capabilities.to_string_lossy());
    let tests = format!("{program} tagwire:verbs {}", ON_VERBS.join(" "));
    mpi::guest::run_after(session, &provider::build_for_rig()?, &tests)
}

fn compile_capabilities() -> Result<PathBuf> {
    let mut cc = shell::command("cc");
    cc.args("-std=gnu11 -D_GNU_SOURCE -Og -g -Wall -Wextra -Werror -pthread".split(' '));
    let folder = Path::new("crates/ofi-provider/tests/capabilities");
    for file in fs::read_dir(shell::root().join(folder))? {
        let path = folder.join(file?.file_name());
        cc.args(path.extension().is_some_and(|it| it == "c").then_some(path));
    }
    let program = shell::root().join("target/capabilities");
    shell::run(cc.arg("-lfabric").arg("-o").arg(&program))?;
    Ok(program)
}

impl Installation {
    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = shell::command(program);
        command.env("FI_PROVIDER_PATH", &self.provider);
        command.envs(self.libraries.iter().map(|folder| ("LD_LIBRARY_PATH", folder)));
        // Debian's libfabric loads PSM, which would answer a signal with a file in this folder.
        command.env("IPATH_NO_BACKTRACE", "1");
        command
    }

    /// Runs `script` where loopback is the only interface.
    fn isolated(&self, script: &str) -> Command {
        let mut command = self.command("timeout");
        command.args(["--verbose", "60s", "unshare", "--net", "sh", "-ec"]);
        command.arg(format!("ip link set lo up\n{script}")).arg("sh");
        command
    }

    fn lists_tagwire(&self) -> Result<()> {
        let text = shell::read(&mut self.isolated("fi_info --version; fi_info -p tagwire"))?;
        print!("{text}");
        let version = format!("libfabric: {}", self.version);
        ensure!(text.contains(&version), "fi_info did not load {version}");
        let mut listed = text.lines().filter_map(|line| line.strip_prefix("provider: ")).peekable();
        ensure!(listed.peek().is_some(), "fi_info does not list tagwire");
        ensure!(listed.all(|name| name == "tagwire"), "libfabric layers others on tagwire");
        Ok(())
    }

    fn ping_pong(&self, transport: &str, mode: &str) -> Result<()> {
        let mut pair = self.isolated(&format!("exec 2>&1\n{PING_PONG}"));
        pair.args(["-p", "tagwire", "-e", "rdm", "-c", "-I", "3", "-m", mode]);
        let output =
            pair.env("TAGWIRE_TRANSPORTS", transport).env("TAGWIRE_STATS", "1").output()?;
        let text = String::from_utf8_lossy(&output.stdout);
        let carried = Vec::from_iter(text.lines().filter_map(|line| bytes_sent(line, transport)));
        println!("fi_pingpong -m {mode} over {transport}: the two ends sent {carried:?} bytes");
        ensure!(output.status.success(), "fi_pingpong failed ({}):\n{text}", output.status);
        let both = carried.len() == 2 && carried.iter().all(|&bytes| bytes > 1 << 20);
        ensure!(both, "{transport} did not carry the traffic:\n{text}");
        Ok(())
    }
}

/// Reads a line that `TAGWIRE_STATS` printed.
fn bytes_sent(line: &str, transport: &str) -> Option<u64> {
    let counts = line.strip_prefix(&format!("tagwire: {transport} sent "))?;
    counts.split(' ').nth(2)?.parse().ok()
}
