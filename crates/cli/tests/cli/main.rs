//! The command, as a user runs it.

mod check;
mod info;
mod perf;
mod run;

use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

const TAGWIRE: &str = env!("CARGO_BIN_EXE_tagwire");

/// The command with these words as arguments, kept to loopback.
fn tagwire(words: &str) -> Command {
    let mut command = Command::new(TAGWIRE);
    command.args(words.split_whitespace()).env("TAGWIRE_INTERFACES", "127.0.0.1");
    command.env("TAGWIRE", TAGWIRE).stdin(Stdio::null());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// `tagwire run` with these options, for a shell script that finds the command in `$TAGWIRE`.
fn script(options: &str, text: &str) -> Command {
    let mut command = tagwire(&format!("run {options} sh -c"));
    command.arg(text);
    command
}

#[derive(Debug)]
struct Outcome {
    code: Option<i32>,
    out: String,
    err: String,
}

impl Outcome {
    fn of(command: &mut Command) -> Self {
        Self::of_child(command.spawn().unwrap())
    }

    fn of_child(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into());
        Self { code: output.status.code(), out, err }
    }

    #[track_caller]
    fn exits(self, code: i32) -> Self {
        assert!(self.code == Some(code) && !self.err.contains("panicked"), "{self:#?}");
        self
    }

    #[track_caller]
    fn prints(self, part: &str) -> Self {
        assert!(self.out.contains(part), "no {part:?} in {self:#?}");
        self
    }

    #[track_caller]
    fn complains(self, part: &str) -> Self {
        assert!(self.err.contains(part), "no {part:?} in {self:#?}");
        self
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|fault| panic!("{fault}: {self:#?}"))
    }
}

/// Reads one line and nothing beyond it.
fn line(from: &mut Option<impl Read>) -> String {
    let mut line = String::new();
    BufReader::with_capacity(1, from.as_mut().unwrap()).read_line(&mut line).unwrap();
    line.trim().into()
}

fn scratch(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("{}-{name}", std::process::id()))
}

#[test]
fn every_command_has_help() {
    let _watchdog = tagwire_testkit::watchdog();
    for (name, option) in
        [("run", "--ranks"), ("info", "--format"), ("check", "--format"), ("perf", "--plot")]
    {
        Outcome::of(&mut tagwire("--help")).exits(0).prints(&format!("\n  {name} "));
        Outcome::of(&mut tagwire(&format!("{name} --help"))).exits(0).prints(option);
    }
}

#[test]
fn bad_arguments_are_named() {
    let _watchdog = tagwire_testkit::watchdog();
    for (words, code, complaint) in [
        ("", 2, "Usage"),
        ("chek", 2, "check"),
        ("run true", 2, "--ranks"),
        ("run -n 2", 2, "PROGRAM"),
        ("run -n 0 true", 2, "1..=4096"),
        ("run -n 99999999999999999999 true", 2, "--ranks"),
        ("run -n 2 --keep-goin true", 2, "--keep-going"),
        ("run -n 2 --grace soon true", 2, "500ms"),
        ("run -n 2 tagwire-absent", 127, "`tagwire-absent`"),
        ("run -n 2 /", 126, "executable"),
        ("info --format xml", 2, "json"),
        ("check --size big", 2, "64K"),
        ("check --size 2G", 1, "at most"),
        ("check --timeout 0", 1, "above 0"),
        ("check --timeout nan", 2, "seconds"),
        ("perf latency", 2, "KIND:N"),
        ("perf latency:0", 2, "from 1 byte"),
        ("perf --style eager", 2, "blocking"),
        ("perf latency:8 halo:8 --style blocking", 1, "its styles are scope, owned, async"),
        ("perf jitter:8", 2, "the kinds are"),
        ("perf -t pigeon", 2, "shm"),
        ("perf -t self", 1, "only to itself"),
        ("perf --connect nowhere", 2, "host:port"),
        ("perf --listen :0", 1, "TAGWIRE_KEY"),
        ("perf --listen :0 --connect localhost:1", 2, "cannot be used with"),
        ("perf match:4 --plot unused.svg", 1, "latency and stream"),
        ("perf latency:8 --plot /absent/speed.svg", 1, "/absent/speed.svg"),
        ("perf latency:8 --plot speed.png", 1, ".svg"),
    ] {
        let outcome = Outcome::of(&mut tagwire(words)).exits(code).complains(complaint);
        assert_eq!(outcome.out, "", "{words}: it should fail before it does any work");
    }
}

#[test]
fn bad_settings_are_named_by_every_command() {
    let _watchdog = tagwire_testkit::watchdog();
    for words in ["info", "check", "perf latency:8", "run -n 2 tagwire check"] {
        for (name, value, remedy) in [
            ("TAGWIRE_BUDGET", "lots", "64K"),
            ("TAGWIRE_TRANSPORTS", "shm,pigeon", "tcp"),
            ("TAGWIRE_JOB_TIMEOUT", "-1", "30s"),
            ("TAGWIRE_INTERFACES", "absent0", "lo"),
        ] {
            Outcome::of(tagwire(words).env(name, value))
                .exits(1)
                .complains(remedy)
                .complains(value.rsplit(',').next().unwrap());
        }
    }
}

#[test]
fn a_closed_or_full_output_is_no_panic() {
    let _watchdog = tagwire_testkit::watchdog();
    for words in ["info", "check", "run -n 2 yes"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        Outcome::of(tagwire(words).stdout(writer)).exits(141);
    }
    for words in ["info", "check", "run -n 2 echo"] {
        let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
        Outcome::of(tagwire(words).stdout(full)).exits(1).complains("No space");
    }
}
