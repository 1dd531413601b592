//! Where a suite runs, and what that place needs.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::suites::{Reach, Suite, Transport};
use super::ucx::UcxPath;
use crate::needs::Need;
use crate::shell;

/// Two hosts that see this checkout at the same path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Pair {
    pub(super) hosts: [String; 2],
    /// Followed by a host and a shell command, as `ssh` is.
    pub(super) remote_shell: String,
}

/// The RDMA devices that have an active port on every host in use.
#[derive(Debug)]
pub(super) struct Adapters(Vec<Vec<String>>);

impl Adapters {
    const LIST: &str = "grep -ls ACTIVE /sys/class/infiniband/*/ports/*/state; \
                        ls /dev/extoll/rma2 2>/dev/null; true";

    pub(super) fn here() -> Result<Self> {
        Ok(Self(vec![devices(&shell::read(shell::command("sh").args(["-c", Self::LIST]))?)]))
    }

    pub(super) fn of(pair: &Pair) -> Result<Self> {
        let root = shell::root().display().to_string();
        let script = format!("cd {} && {{ {}; }}", shell::quote(&root), Self::LIST);
        let list = |host: &String| {
            let mut words = pair.remote_shell.split_whitespace();
            let mut remote = shell::command(words.next().context("the remote shell is empty")?);
            let found = shell::read(remote.args(words).args([host, &script]));
            found.map(|found| devices(&found)).with_context(|| {
                format!("{host} must let you in without a prompt, and see this checkout at {root}")
            })
        };
        pair.hosts.iter().map(list).collect::<Result<_>>().map(Self)
    }

    /// The first host's device for `transport`, if every host has one.
    fn serving(&self, transport: Transport) -> Option<String> {
        let serves = |device: &&String| match transport {
            Transport::Psm2 => device.starts_with("hfi1"),
            Transport::Psm => device.starts_with("hfi1") || device.starts_with("qib"),
            Transport::Extoll => *device == "extoll",
            // These are software, or have no reliable connections of the kind that we use.
            _ => !["rxe", "siw", "efa", "extoll"].iter().any(|stem| device.starts_with(stem)),
        };
        let found: Option<Vec<_>> = self.0.iter().map(|host| host.iter().find(serves)).collect();
        found?.into_iter().next().cloned()
    }
}

fn devices(paths: &str) -> Vec<String> {
    let device = |path: &str| {
        let rest = path.strip_prefix("/sys/class/infiniband/").or(path.strip_prefix("/dev/"));
        rest?.split('/').next().map(str::to_owned)
    };
    paths.lines().filter_map(device).collect()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Place {
    ThisHost,
    Adapter(String),
    SoftRoce,
    PsmSharedMemory,
    /// Beneath this librma, or else beneath a stand-in for it.
    ExtollEmulator(Option<PathBuf>),
    Ucx(UcxPath),
    Pair(Pair, Option<String>),
}

const X86: Need =
    Need::Holds { test: "test $(uname -m) = x86_64", remedy: "use an x86-64 machine" };

pub(crate) const SOFT_ROCE: &[Need] = &[
    X86,
    Need::Program { name: "qemu-system-x86_64", debian: "qemu-system-x86" },
    Need::Program { name: "cpio", debian: "cpio" },
    Need::Debian("busybox-static"),
    Need::Debian("kmod"),
    Need::Debian("iproute2"),
    Need::Debian("ibverbs-providers"),
];

const PSM_SHARED_MEMORY: &[Need] = &[
    X86,
    Need::Holds {
        test: "unshare --mount true || unshare --mount --map-root-user true",
        remedy: "run as root, or allow user namespaces",
    },
    Need::Debian("libpsm2-dev"),
    Need::Debian("libpsm2-2-compat"),
    Need::Debian("libpsm-infinipath1-dev"),
];

impl Place {
    /// The best place for `suite`, or why there is none.
    pub(super) fn choose(
        suite: &Suite,
        adapters: &Adapters,
        pair: Option<&Pair>,
    ) -> Result<Self, &'static str> {
        if let (Reach::On(path), None) = (suite.reach, pair) {
            return Ok(Self::Ucx(path));
        }
        let rig = match suite.transport {
            Transport::Verbs => Some(Self::SoftRoce),
            Transport::Psm2 | Transport::Psm => Some(Self::PsmSharedMemory),
            Transport::Extoll => Some(Self::ExtollEmulator(None)),
            Transport::Shm | Transport::Tcp | Transport::Mix | Transport::Ucx => None,
        };
        let adapter = adapters.serving(suite.transport).filter(|_| rig.is_some());
        match (pair, rig, adapter) {
            (Some(_), ..) if suite.reach != Reach::TwoHosts => Err("it needs one host"),
            (Some(_), Some(_), None) => Err("a host has no active adapter for it"),
            (Some(pair), _, adapter) => Ok(Self::Pair(pair.clone(), adapter)),
            (None, _, Some(adapter)) if suite.reach != Reach::Rig => Ok(Self::Adapter(adapter)),
            (None, rig, _) => Ok(rig.unwrap_or(Self::ThisHost)),
        }
    }

    /// Gives the emulator the user's library.
    pub(super) fn with_librma(self, librma: Option<&Path>) -> Self {
        match self {
            Self::ExtollEmulator(_) => Self::ExtollEmulator(librma.map(Into::into)),
            other => other,
        }
    }

    pub(super) fn describe(&self) -> String {
        match self {
            Self::ThisHost => "this host".into(),
            Self::Adapter(device) => format!("real adapter {device}"),
            Self::SoftRoce => "Soft-RoCE guest".into(),
            Self::PsmSharedMemory => "PSM2 shared-memory path".into(),
            Self::ExtollEmulator(Some(_)) => "emulator, real librma".into(),
            Self::ExtollEmulator(None) => "emulator, librma NOT run".into(),
            Self::Ucx(path) => path.describe().into(),
            Self::Pair(pair, None) => pair.hosts.join(" and "),
            Self::Pair(pair, Some(device)) => format!("{device}, {}", pair.hosts.join(" and ")),
        }
    }

    pub(super) fn needs(&self) -> Vec<Need> {
        match self {
            Self::SoftRoce => SOFT_ROCE.into(),
            Self::PsmSharedMemory => PSM_SHARED_MEMORY.into(),
            Self::Ucx(path) => path.needs(),
            _ => Vec::new(),
        }
    }

    pub(super) fn harness_arguments(&self) -> &'static str {
        match self {
            Self::ThisHost | Self::ExtollEmulator(_) | Self::Ucx(UcxPath::Shm | UcxPath::Tcp) => "",
            // This test's service listens on loopback.
            Self::Pair(..) => "--test-threads=2 --skip a_service_admits_only",
            // Some tests break the network, and adapters have few contexts.
            _ => "--test-threads=1",
        }
    }

    /// A command that runs a shell script here.
    pub(super) fn shell(&self, script: &str) -> Command {
        let mut command = shell::command(match self {
            Self::SoftRoce | Self::Ucx(UcxPath::SoftRoce) => {
                shell::root().join("testing/rigs/softroce-vm")
            }
            Self::PsmSharedMemory => shell::root().join("testing/rigs/psm2-nohw"),
            Self::ExtollEmulator(_) => shell::root().join("testing/rigs/extoll-nohw"),
            _ => "env".into(),
        });
        if let Self::ExtollEmulator(Some(librma)) = self {
            command.arg("--librma").arg(librma);
        }
        command.args(["sh", "-c", script]);
        match self {
            // Each test has a watchdog; this only ends a guest whose kernel hangs.
            Self::SoftRoce => _ = command.env("SOFTROCE_TIMEOUT", "1800"),
            Self::Ucx(path) => path.confine(command.env("SOFTROCE_TIMEOUT", "1800")),
            Self::Pair(pair, _) => {
                command.env("TAGWIRE_TEST_PAIR", pair.hosts.join(","));
                command.env("TAGWIRE_TEST_REMOTE_SHELL", &pair.remote_shell);
            }
            _ => {}
        }
        if matches!(self, Self::Adapter(_) | Self::Pair(_, Some(_))) {
            // Without these the PSM libraries pin the process, so the transports refuse to start.
            let settings = ["HFI_NO_CPUAFFINITY", "IPATH_NO_CPUAFFINITY", "IPATH_NO_BACKTRACE"];
            command.envs(settings.map(|name| (name, "1")));
        }
        command
    }
}

#[cfg(test)]
mod tests {
    use super::super::suites::SUITES;
    use super::*;

    /// Where a suite runs, given the active devices of one host or two.
    fn place(transport: Transport, name: &str, hosts: &[&[&str]]) -> String {
        let suite = SUITES.iter().find(|it| (it.transport, it.name) == (transport, name)).unwrap();
        let path = |device: &&str| format!("/sys/class/infiniband/{device}/ports/1/state\n");
        let list = |host: &&[&str]| devices(&String::from_iter(host.iter().map(path)));
        let pair = Pair { hosts: ["a".into(), "b".into()], remote_shell: "ssh".into() };
        let adapters = Adapters(hosts.iter().map(list).collect());
        let place = Place::choose(suite, &adapters, (hosts.len() == 2).then_some(&pair));
        place.map_or_else(str::to_owned, |place| place.describe())
    }

    #[test]
    fn a_real_adapter_is_preferred_to_a_rig() {
        use Transport::*;
        let _watchdog = tagwire_testkit::watchdog();
        assert_eq!(place(Verbs, "messaging", &[&["rxe0", "mlx5_0"]]), "real adapter mlx5_0");
        assert_eq!(place(Verbs, "messaging", &[&["rxe0"]]), "Soft-RoCE guest");
        assert_eq!(place(Verbs, "bad network", &[&["mlx5_0"]]), "Soft-RoCE guest");
        assert_eq!(place(Psm, "transport", &[&["qib0"]]), "real adapter qib0");
        assert_eq!(place(Psm2, "transport", &[&["qib0"]]), "PSM2 shared-memory path");
        assert_eq!(place(Extoll, "transport", &[&["extoll"]]), "real adapter extoll");
        assert_eq!(place(Extoll, "transport", &[&["mlx5_0"]]), "emulator, librma NOT run");
        assert_eq!(place(Verbs, "messaging", &[&["extoll"]]), "Soft-RoCE guest");
        assert_eq!(place(Shm, "transport", &[&["mlx5_0"]]), "this host");
    }

    #[test]
    fn a_pair_needs_the_adapter_at_both_ends() {
        use Transport::*;
        let _watchdog = tagwire_testkit::watchdog();
        assert_eq!(place(Psm2, "messaging", &[&["hfi1_0"], &["hfi1_1"]]), "hfi1_0, a and b");
        assert!(place(Psm2, "messaging", &[&["hfi1_0"], &[]]).contains("no active adapter"));
        assert_eq!(place(Tcp, "messaging", &[&["hfi1_0"], &[]]), "a and b");
        assert!(place(Shm, "messaging", &[&[], &[]]).contains("one host"));
    }
}
