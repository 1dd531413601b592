//! The real programs, while clients and the server are killed, stopped and restarted.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use rustix::process::{Pid, Signal, kill_process};

/// A client's life moves about 2 MiB, and a link's rings are 4 MiB.
const ALLOWED_GROWTH_KIB: usize = 1536;
const ROUNDS_IN_A_LIFE: usize = 10;

/// A running `kv-store`, which is killed when this is dropped.
struct Program {
    child: Child,
    lines: Receiver<String>,
}

impl Program {
    fn start(transport: &str, arguments: &[&str]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kv-store"));
        command.env("TAGWIRE_KEY", "5f".repeat(32)).env("TAGWIRE_INTERFACES", "127.0.0.1");
        command.env("TAGWIRE_TRANSPORTS", transport).args(arguments);
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let (output, (sender, lines)) = (BufReader::new(child.stdout.take().unwrap()), channel());
        std::thread::spawn(move || output.lines().try_for_each(|it| sender.send(it.ok()?).ok()));
        Self { child, lines }
    }

    /// Waits for `count` more such lines. A client ends if it sees wrong data.
    #[track_caller]
    fn expect(&self, line: &str, count: usize) {
        self.lines.try_iter().for_each(drop);
        let seen = self.lines.iter().filter(|it| it == line).take(count).count();
        assert_eq!(seen, count, "the program has ended");
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Its heap and stacks in KiB, its shared-memory files, and its descriptors.
    fn holdings(&self) -> [usize; 3] {
        let path = |name| format!("/proc/{}/{name}", self.child.id());
        let [status, maps] =
            ["status", "maps"].map(|it| std::fs::read_to_string(path(it)).unwrap());
        let private = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        let private = private.trim().trim_end_matches(" kB").parse().unwrap();
        [private, maps.matches("memfd:").count(), std::fs::read_dir(path("fd")).unwrap().count()]
    }

    /// `busy` passes the time until it has learnt of the last death.
    #[track_caller]
    fn assert_flat(&self, before: [usize; 3], busy: &Program) {
        let is_flat = |now: [usize; 3]| {
            now[0] <= before[0] + ALLOWED_GROWTH_KIB && now[1] <= before[1] && now[2] <= before[2]
        };
        let mut samples = (0..50).map(|_| (busy.expect("ok", 1), self.holdings()).1);
        assert!(samples.any(is_flat), "{before:?} has grown to {:?}", self.holdings());
        println!("KiB, mappings and descriptors: {before:?}, then {:?}", self.holdings());
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn churn(transport: &str) {
    let _watchdog = tagwire_testkit::watchdog();
    let file = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("kv-store-{transport}"));
    std::fs::write(&file, []).unwrap();
    let serve = |address: &str| {
        let server = Program::start(transport, &["serve", file.to_str().unwrap(), address]);
        (server.lines.recv().unwrap(), server)
    };
    let (address, mut server) = serve("127.0.0.1:0");
    let load = |name| Program::start(transport, &["load", &address, name]);
    let steady = load("steady");
    let kill_clients = |count| {
        for life in 0..count {
            let brief = load("brief");
            brief.expect("ok", ROUNDS_IN_A_LIFE);
            if life % 2 == 0 {
                brief.signal(Signal::STOP);
                steady.expect("ok", 3);
            }
            if life % 4 == 0 {
                brief.signal(Signal::CONT);
                brief.expect("ok", 1);
            }
        }
        steady.expect("ok", ROUNDS_IN_A_LIFE);
    };

    kill_clients(4);
    let (server_before, client_before) = (server.holdings(), steady.holdings());
    kill_clients(24);
    server.signal(Signal::STOP);
    steady.expect("TimedOut", 2);
    server.signal(Signal::CONT);
    server.assert_flat(server_before, &steady);

    for life in 0..12 {
        if life % 6 == 0 {
            server.signal(Signal::STOP);
            steady.expect("TimedOut", 1);
        }
        drop(server);
        server = serve(&address).1;
        // Each round reads what earlier servers have stored.
        steady.expect("ok", ROUNDS_IN_A_LIFE);
    }
    steady.assert_flat(client_before, &steady);

    drop(steady);
    let run = |arguments: &[&str]| Vec::from_iter(&Program::start(transport, arguments).lines);
    assert_eq!(run(&["put", &address, "colour", "green"]), [""; 0]);
    assert_eq!(run(&["get", &address, "colour"]), ["green"]);
    assert_eq!(run(&["get", &address, "shape", "colour"]), ["(none)", "green"]);
    std::fs::remove_file(file).unwrap();
}

#[test]
fn both_sides_outlive_churn_on_shared_memory() {
    churn("shm");
}

#[test]
fn both_sides_outlive_churn_on_tcp() {
    churn("tcp");
}
