//! Ranks on other hosts, reached through a remote shell such as ssh.
//!
//! The shell's standard input and output carry the control messages, and its standard error
//! everything that the rank prints.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

const HOSTS: &str = "TAGWIRE_TEST_PAIR";
const SHELL: &str = "TAGWIRE_TEST_REMOTE_SHELL";
const IS_REMOTE: &str = "TAGWIRE_TEST_IS_REMOTE";
/// The stems of the variables that a remote rank inherits.
const INHERITED: [&str; 6] = ["TAGWIRE_", "PSM", "HFI_", "IPATH_", "RUST_", "LD_LIBRARY_PATH"];

/// A host that sees the test binary at the same path as this one.
#[derive(Clone, Debug)]
pub(super) struct Host(String);

impl Host {
    /// Those that the environment names.
    pub(super) fn chosen() -> Vec<Self> {
        let names = std::env::var(HOSTS).unwrap_or_default();
        names.split(',').filter(|name| !name.is_empty()).map(|name| Self(name.into())).collect()
    }

    fn shell(&self, script: &str) -> Command {
        let shell = std::env::var(SHELL).unwrap_or("ssh".into());
        let mut words = shell.split_whitespace();
        let mut command = Command::new(words.next().unwrap_or("ssh"));
        command.args(words).args([&self.0, script]);
        command
    }

    /// A command that runs `local` on this host, with the way back as descriptor 3.
    pub(super) fn command(&self, local: &Command) -> Command {
        // Anybody can read a command line, so the user's key stays here.
        let is_inherited = |name: &str| {
            name != "TAGWIRE_KEY" && INHERITED.iter().any(|stem| name.starts_with(stem))
        };
        let inherited =
            std::env::vars_os().filter(|(name, _)| is_inherited(&name.to_string_lossy()));
        let own = local.get_envs().filter_map(|(name, value)| Some((name.into(), value?.into())));
        let settings =
            inherited.chain(own).map(|(name, value)| format!("{}={}", quote(&name), quote(&value)));
        let words = [local.get_program()].into_iter().chain(local.get_args()).map(quote);
        let folder = quote(std::env::current_dir().unwrap_or_default().as_os_str());
        let line = Vec::from_iter(settings.chain(words)).join(" ");
        self.shell(&format!("cd {folder} && exec env {IS_REMOTE}=1 {line} 3>&1 >&2"))
    }

    pub(super) fn signal(&self, pid: usize, signal: i32) {
        let _ = self.shell(&format!("kill -{signal} {pid}")).stdin(Stdio::null()).output();
    }

    /// Whether no thread of the process can run.
    pub(super) fn is_still(&self, pid: usize) -> bool {
        let mut running =
            self.shell(&format!("grep -sL '^State:.[TtZX]' /proc/{pid}/task/*/status"));
        running.stdin(Stdio::null()).output().is_ok_and(|output| output.stdout.is_empty())
    }
}

fn quote(word: &OsStr) -> String {
    format!("'{}'", word.to_string_lossy().replace('\'', r"'\''"))
}

/// In a remote rank, a control socket that is joined to the shell's streams. Processes do the
/// copying, so that the rank has the same threads as a local one.
pub(super) fn control_socket() -> Option<io::Result<OwnedFd>> {
    std::env::var_os(IS_REMOTE)?;
    let join = || {
        let (ours, theirs) = UnixStream::pair()?;
        let (mut inward, mut outward) = (Command::new("sh"), Command::new("sh"));
        // The input ends when the supervisor does.
        inward.args(["-c", "exec 3>&- 2>&-; cat; kill -KILL $PPID"]);
        inward.stdout(OwnedFd::from(theirs.try_clone()?));
        crate::orphan::die_with_this_thread(&mut inward).spawn()?;
        outward.args(["-c", "exec cat >&3"]).stdin(OwnedFd::from(theirs)).spawn()?;
        Ok(ours.into())
    };
    Some(join())
}
