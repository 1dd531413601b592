//! Runs the body of an ordinary `#[test]` in several processes.

mod process;
mod rank;
mod remote;
mod role;
mod supervisor;
mod wire;

use std::cell::Cell;
use std::ffi::{OsStr, OsString};
use std::process::Command;
use std::time::Duration;

pub use rank::Rank;
use role::Role;
pub use role::replaying;

/// Shorter than the watchdog's limit, so that a hang is reported with each rank's output.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(100);
const CLEAN_UP_TIME: Duration = Duration::from_secs(20);

/// Names the emulator through which a test binary for another processor starts.
const RUNNER: &str = "TAGWIRE_TEST_RUNNER";

thread_local! {
    static CALLS: Cell<usize> = const { Cell::new(0) };
}

/// Runs `body` in `size` processes. See [`Ranks`] for the rules and for options.
#[track_caller]
pub fn ranks(size: usize, body: impl FnOnce(&mut Rank)) {
    Ranks::new(size).run(body);
}

/// A set of processes that each run the current test again, as far as one closure.
///
/// Every rank repeats the code before the call, passes over earlier calls, and exits at the end of
/// its closure. So the test must make the same calls in the same order every time, from its own
/// thread. Values that differ from run to run travel through [`env_all`](Self::env_all).
#[derive(Clone, Debug)]
#[must_use = "nothing starts until `run` is called"]
pub struct Ranks {
    launches: Vec<Launch>,
    timeout: Duration,
}

#[derive(Clone, Debug, Default)]
struct Launch {
    env: Vec<(OsString, OsString)>,
    wrapper: Vec<OsString>,
    may_die: bool,
    host: Option<remote::Host>,
}

impl Ranks {
    /// Plans `size` processes.
    pub fn new(size: usize) -> Self {
        assert!(size > 0, "a test needs at least one rank");
        Self { launches: vec![Launch::default(); size], timeout: DEFAULT_TIMEOUT }
    }

    /// Sets an environment variable for one rank.
    pub fn env(mut self, rank: usize, key: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.launches[rank].env.push((key.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Sets an environment variable for every rank.
    pub fn env_all(self, key: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        (0..self.launches.len()).fold(self, |ranks, rank| ranks.env(rank, &key, &value))
    }

    /// Starts `rank` through a command such as `unshare --pid --fork`, which must pass on standard
    /// input and last as long as the rank. Of several wrappers, the first is the outermost.
    pub fn wrap(mut self, rank: usize, command: &[impl AsRef<OsStr>]) -> Self {
        self.launches[rank].wrapper.extend(command.iter().map(|word| word.as_ref().into()));
        self
    }

    /// Lets `rank` exit or be ended by a signal inside the closure. A panic still fails the test.
    pub fn may_die(mut self, rank: usize) -> Self {
        self.launches[rank].may_die = true;
        self
    }

    /// Puts the ranks on the hosts of `TAGWIRE_TEST_PAIR` in turn, if that is set. They are reached
    /// by `TAGWIRE_TEST_REMOTE_SHELL`, or `ssh`. Such ranks cannot use [`Rank::stream_to`].
    pub fn spread(mut self) -> Self {
        for (launch, host) in self.launches.iter_mut().zip(remote::Host::chosen().iter().cycle()) {
            launch.host = Some(host.clone());
        }
        self
    }

    /// Fails the test after `timeout` instead of 100 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Runs `body` in every rank. As soon as one fails, ends the rest and panics with their output.
    #[track_caller]
    pub fn run(self, body: impl FnOnce(&mut Rank)) {
        assert!(!role::in_closure(), "a rank cannot start ranks of its own");
        let call = CALLS.replace(CALLS.get() + 1);
        match Role::current() {
            Some(role) if role.call == call => rank::play(&role, body),
            Some(_) => return,
            None => {}
        }
        let thread = std::thread::current();
        let test = thread.name().filter(|name| *name != "main");
        let test = test.expect("ranks must be started from the thread of a #[test]");

        let _watchdog = crate::watchdog_for(self.timeout + CLEAN_UP_TIME);
        let size = self.launches.len();
        let commands = self.launches.iter().enumerate().map(|(index, launch)| {
            (launch.command(&Role { index, size, call, test: test.to_owned() }), launch)
        });
        if let Err(report) = supervisor::supervise(commands.collect(), self.timeout) {
            panic!("{report}");
        }
    }
}

impl Launch {
    fn command(&self, role: &Role) -> Command {
        let mut words = self.wrapper.clone();
        words.extend(std::env::var_os(RUNNER));
        words.push(std::env::current_exe().expect("find the test binary").into());
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).arg(&role.test);
        command.args([
            "--exact",
            "--include-ignored",
            "--nocapture",
            "--quiet",
            "--test-threads=1",
        ]);
        command.envs(self.env.iter().cloned()).env(role::VARIABLE, role.encode());
        match &self.host {
            Some(host) => host.command(&command),
            None => command,
        }
    }
}
