//! Runs other programs from the workspace's root.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

thread_local! {
    static LABEL: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Marks what this thread's commands print from now on, which comes between another thread's lines.
pub fn label_output(label: &str) {
    LABEL.set(format!("[{label}] "));
}

fn show(line: &str) {
    let _ = LABEL.with_borrow(|label| writeln!(io::stdout(), "{label}{line}"));
}

/// The workspace's root folder.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the workspace")
}

/// A command that starts in the workspace's root and reads no input.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root()).stdin(Stdio::null());
    command
}

/// `cargo --locked`, then the words of `arguments`.
pub fn cargo(arguments: &str) -> Command {
    let mut words = arguments.split_whitespace();
    let mut cargo = command(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // After the subcommand, because an external one such as clippy would not get it otherwise.
    cargo.args(words.next()).arg("--locked").args(words);
    cargo
}

/// Runs `command` and shows its output.
pub fn run(command: &mut Command) -> Result<()> {
    run_watching(command, |_| {})
}

/// Runs `command`, shows its output, and hands each line of it to `watch`.
pub fn run_watching(command: &mut Command, mut watch: impl FnMut(&str)) -> Result<()> {
    let shown = describe(command);
    show(&format!("$ {shown}"));
    let (reader, writer) = io::pipe()?;
    let child = command.stdout(writer.try_clone()?).stderr(writer).spawn();
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = child.with_context(|| format!("cannot start `{shown}`"))?;

    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        let mut lines = BufReader::new(reader).split(b'\n').map_while(Result::ok);
        lines.try_for_each(|line| sender.send(line))
    });
    loop {
        // A process that the command left behind may hold the pipe open for ever.
        let ended = child.try_wait()?.is_some();
        match lines.recv_timeout(Duration::from_secs(1)) {
            Ok(line) => {
                let line = String::from_utf8_lossy(&line);
                show(&line);
                watch(&line);
            }
            Err(RecvTimeoutError::Timeout) if !ended => {}
            Err(_) => break,
        }
    }
    let status = child.wait()?;
    ensure!(status.success(), "`{shown}` failed ({status})");
    Ok(())
}

/// Runs `command` and returns its standard output.
pub fn read(command: &mut Command) -> Result<String> {
    let shown = describe(command);
    let output = command.output().with_context(|| format!("cannot start `{shown}`"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{shown}` failed: {}", complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// `word` as one word of a shell script.
pub fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// The command as a person would type it, with a script of several lines left out.
pub fn describe(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name().unwrap_or_default();
    let settings = command.get_envs().filter_map(|(key, value)| Some((key, value?)));
    let settings = settings.map(|(key, value)| format!("{}={value:?}", key.display()));
    let words = [program].into_iter().chain(command.get_args());
    let words = words.map(|word| word.display().to_string());
    let words = words.map(|word| if word.contains('\n') { "...".into() } else { word });
    Vec::from_iter(settings.chain(words)).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_streams_are_watched_and_a_failure_is_an_error() {
        let _watchdog = tagwire_testkit::watchdog();
        let mut lines = Vec::new();
        let mut script = command("sh");
        script.args(["-c", "echo out; echo err >&2; exit 3"]);
        let error = run_watching(&mut script, |line| lines.push(line.to_owned())).unwrap_err();
        assert_eq!(lines, ["out", "err"]);
        assert!(error.to_string().contains("exit status: 3"), "{error}");
    }

    #[test]
    fn cargo_is_locked_ahead_of_passed_on_arguments() {
        let _watchdog = tagwire_testkit::watchdog();
        assert_eq!(
            describe(&cargo("clippy -- -D warnings")),
            "cargo clippy --locked -- -D warnings"
        );
    }
}
