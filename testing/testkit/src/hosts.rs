//! Several hosts on one machine: network namespaces joined by a bridge in one more.
//!
//! Each namespace is nameless and lasts as long as a holder process, so none can be left behind,
//! and no interface is ever made in the machine's own namespace.

use std::ffi::OsStr;
use std::io::Read;
use std::net::Ipv4Addr;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::{Ranks, replaying, skip};

/// Tells a rank the process ids of the holders.
const VARIABLE: &str = "TAGWIRE_TEST_HOSTS";
/// A fresh `/sys` makes `/sys/class/net` describe the namespace.
const HOLD: &str = "mount -t sysfs sysfs /sys && ip link set lo up && echo && exec cat";

/// Hosts that each have loopback and one veth interface on a common `/24`, and no other route.
///
/// Make them before starting ranks. Commands work in the supervisor and inside a rank's closure;
/// they do nothing while a rank is [`replaying`], so set-up happens once.
#[derive(Debug)]
pub struct TestHosts {
    count: usize,
    /// The holder of each host, then that of the bridge.
    pids: Vec<String>,
    holders: Vec<Child>,
}

impl TestHosts {
    /// The name of each host's interface.
    pub const INTERFACE: &str = "veth0";

    /// Makes `count` hosts, or calls [`skip`] and returns `None` without privileges or `ip`.
    #[track_caller]
    pub fn new(count: usize) -> Option<Self> {
        assert!((1..=254).contains(&count), "a /24 has room for 1 to 254 hosts");
        let mut hosts = Self { count, pids: Vec::new(), holders: Vec::new() };
        if replaying() {
            let pids = std::env::var(VARIABLE).unwrap_or_default();
            hosts.pids = pids.split_whitespace().map(str::to_owned).collect();
        } else if let Err(cause) = hosts.build() {
            skip(format_args!("network namespaces need root and iproute2: {cause}"));
            return None;
        }
        Some(hosts)
    }

    /// The address of `host` on the common network.
    pub fn address(&self, host: usize) -> Ipv4Addr {
        Ipv4Addr::new(10, 77, 0, self.checked(host) as u8 + 1)
    }

    /// Plans one rank on each host, rank `i` on host `i`.
    pub fn ranks(&self) -> Ranks {
        self.place(&Vec::from_iter(0..self.count))
    }

    /// Plans one rank for each entry of `hosts`, on the host that the entry names.
    pub fn place(&self, hosts: &[usize]) -> Ranks {
        let ranks = Ranks::new(hosts.len());
        if replaying() {
            return ranks;
        }
        let ranks = ranks.env_all(VARIABLE, self.pids.join(" "));
        let on_host = |ranks: Ranks, (rank, host): (usize, &usize)| {
            ranks.wrap(rank, &self.entry(self.checked(*host)))
        };
        hosts.iter().enumerate().fold(ranks, on_host)
    }

    /// Runs a command such as `ip`, `tc` or `nft` on `host` and returns what it prints.
    /// Panics if it fails.
    #[track_caller]
    pub fn run(&self, host: usize, command: &[&str]) -> String {
        self.must_run(self.checked(host), command)
    }

    /// A command that runs `program` on `host`.
    #[track_caller]
    pub fn command(&self, host: usize, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.enter(self.checked(host));
        command.arg(program);
        command
    }

    /// Adds `round_trip`, in whole milliseconds, to all traffic between `host` and the others. It
    /// calls [`skip`] and returns `None` without `vde_switch` and `wirefilter`, which stand in for
    /// netem as not every kernel has that. [`mend`](Self::mend) ends the delay.
    #[track_caller]
    pub fn delayed(mut self, host: usize, round_trip: Duration) -> Option<Self> {
        if !replaying()
            && let Err(cause) = self.insert_delay(host, round_trip.as_millis())
        {
            skip(format_args!("a delay needs vde-switch and vde-wirefilter: {cause}"));
            return None;
        }
        Some(self)
    }

    /// Silently drops all traffic to and from `host`, whose own interface stays up.
    #[track_caller]
    pub fn cut(&self, host: usize) {
        self.must_run(self.count, &["ip", "link", "set", &self.port(host), "nomaster"]);
    }

    /// Undoes [`cut`](Self::cut).
    #[track_caller]
    pub fn mend(&self, host: usize) {
        self.must_run(self.count, &["ip", "link", "set", &self.port(host), "master", "switch"]);
    }

    fn build(&mut self) -> Result<(), String> {
        for _ in 0..=self.count {
            self.hold_namespace()?;
        }
        let (switch, interface) = (self.count, Self::INTERFACE);
        let ip = |namespace, arguments: String| {
            self.try_run(namespace, &Vec::from_iter(["ip"].into_iter().chain(arguments.split(' '))))
        };
        ip(switch, "link add switch up type bridge".to_owned())?;
        for host in 0..self.count {
            let (port, pid) = (self.port(host), &self.pids[host]);
            ip(switch, format!("link add {port} type veth peer name {interface} netns {pid}"))?;
            ip(switch, format!("link set {port} master switch up"))?;
            ip(host, format!("address add {}/24 dev {interface}", self.address(host)))?;
            ip(host, format!("link set {interface} up"))?;
        }
        // The kernel notes a carrier in the background; until then the interface is not running.
        for host in 0..self.count {
            while !ip(host, format!("link show {interface}"))?.contains("state UP")
                || !ip(switch, format!("link show {}", self.port(host)))?.contains("state UP")
            {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        Ok(())
    }

    /// Puts the host behind a bridge of its own, and a filter between that and the common one.
    fn insert_delay(&mut self, host: usize, millis: u128) -> Result<(), String> {
        let (port, there, back) = (self.port(host), millis / 2, millis.div_ceil(2));
        let bridges = format!(
            "command -v vde_switch && command -v wirefilter && mount -t tmpfs tmpfs /run &&
             ip link add own{host} up type bridge && ip link set {port} master own{host} &&
             ip tuntap add inner{host} mode tap && ip link set inner{host} master own{host} up &&
             ip tuntap add outer{host} mode tap && ip link set outer{host} master switch up"
        );
        self.try_run(self.count, &["sh", "-c", &bridges])?;
        for (tap, program) in [
            ("inner", format!("vde_switch --hub --tap inner{host} --sock /run/hub")),
            ("outer", format!("wirefilter -v /run/hub:tap://outer{host} -d LR{there} -d RL{back}")),
        ] {
            // Like a holder, each ends when its input closes.
            let mut command = self.enter(self.count);
            command.args(program.split(' ')).stdin(Stdio::piped());
            let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
            let mut child = child.map_err(|error| format!("nsenter: {error}"))?;
            let is_ready = format!(
                "test -S /run/hub/ctl && bridge link show dev {tap}{host} | grep forwarding"
            );
            while self.try_run(self.count, &["sh", "-c", &is_ready]).is_err() {
                if !matches!(child.try_wait(), Ok(None)) {
                    return Err(format!("`{program}` has ended"));
                }
                std::thread::sleep(Duration::from_millis(10));
            }
            self.holders.push(child);
        }
        Ok(())
    }

    fn hold_namespace(&mut self) -> Result<(), String> {
        // `cat` ends when its input closes, however this process ends.
        let mut holder = Command::new("unshare")
            .args(["--net", "--mount", "--propagation", "private", "sh", "-c", HOLD])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| format!("unshare: {error}"))?;
        if holder.stdout.take().is_none_or(|mut ready| ready.read_exact(&mut [0]).is_err()) {
            let output = holder.wait_with_output().map_err(|error| error.to_string())?;
            return Err(String::from_utf8_lossy(&output.stderr).trim().to_owned());
        }
        self.pids.push(holder.id().to_string());
        self.holders.push(holder);
        Ok(())
    }

    #[track_caller]
    fn checked(&self, host: usize) -> usize {
        assert!(host < self.count, "there is no host {host} among {}", self.count);
        host
    }

    fn port(&self, host: usize) -> String {
        format!("port{}", self.checked(host))
    }

    fn entry(&self, namespace: usize) -> [&str; 7] {
        let pid = self.pids.get(namespace).expect("ranks started through these TestHosts");
        ["nsenter", "--target", pid, "--net", "--mount", "--wd", "--"]
    }

    fn enter(&self, namespace: usize) -> Command {
        let [nsenter, arguments @ ..] = self.entry(namespace);
        let mut command = Command::new(nsenter);
        command.args(arguments);
        command
    }

    #[track_caller]
    fn must_run(&self, namespace: usize, command: &[&str]) -> String {
        if replaying() {
            return String::new();
        }
        match self.try_run(namespace, command) {
            Ok(output) => output,
            Err(cause) => panic!("{cause}"),
        }
    }

    fn try_run(&self, namespace: usize, command: &[&str]) -> Result<String, String> {
        let output = self.enter(namespace).args(command).output();
        let output = output.map_err(|error| format!("nsenter: {error}"))?;
        if !output.status.success() {
            let cause = String::from_utf8_lossy(&output.stderr);
            return Err(format!("`{}` failed: {}", command.join(" "), cause.trim()));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

impl Drop for TestHosts {
    fn drop(&mut self) {
        for holder in &mut self.holders {
            let _ = holder.kill();
            let _ = holder.wait();
        }
    }
}
