//! Runs several suites in one shell script, so that a guest boots only once.

use std::fmt::Write;
use std::time::{Duration, Instant};

use super::place::Place;
use super::suites::Suite;
use crate::artifacts::Artifact;
use crate::ci::Session;
use crate::shell::quote;

const BEGIN: &str = "matrix begins ";
const END: &str = "matrix ends with status ";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Passed { tests: usize, skipped: usize },
    Failed(String),
    Skipped(String),
}

/// Runs those tests of each suite whose names contain `filter`.
pub(super) fn run(
    session: &mut Session,
    place: &Place,
    jobs: &[(&Suite, &Artifact)],
    filter: Option<&str>,
) -> Vec<(Outcome, Duration)> {
    let mut script = String::new();
    for (suite, binary) in jobs {
        let (lane, name) = (suite.transport.name(), suite.name);
        let [folder, program] =
            [&binary.folder, &binary.path].map(|it| quote(&it.to_string_lossy()));
        let filter = filter.map(quote).unwrap_or_default();
        let arguments = format!("{} {} {filter}", suite.arguments, place.harness_arguments());
        let _ = write!(
            script,
            "echo '{BEGIN}{lane}: {name}'\n\
             cd {folder} && TAGWIRE_TEST_LANES={lane} {program} {arguments} 2>&1\n\
             printf '\\n{END}%s\\n' $?\n"
        );
    }
    let mut tally = Tally::new();
    let ran = session.run_watching(&mut place.shell(&script), |line| tally.note(line));
    if ran.is_err() && matches!(place, Place::ExtollEmulator(_)) {
        // It reports a misuse of the device only at the end, and any suite may be to blame.
        tally.finished.clear();
    }
    let cause =
        ran.err().map_or("it gave no result".into(), |_| format!("{} broke off", place.describe()));
    tally.finished.resize(jobs.len(), (Outcome::Failed(cause), Duration::ZERO));
    tally.finished
}

/// Reads the script's output.
struct Tally {
    finished: Vec<(Outcome, Duration)>,
    began: Instant,
    /// The harness's last summary: tests passed and failed.
    counts: Option<(usize, usize)>,
    skipped: usize,
    /// Fault scenarios that passed only because they are not meant for this transport.
    unfit: usize,
}

impl Tally {
    fn new() -> Self {
        Self { finished: Vec::new(), began: Instant::now(), counts: None, skipped: 0, unfit: 0 }
    }

    fn note(&mut self, line: &str) {
        if line.starts_with(BEGIN) {
            *self = Self { finished: std::mem::take(&mut self.finished), ..Self::new() };
        } else if line.contains("does not fit [") {
            self.unfit += 1;
        } else if line.starts_with("SKIPPED ") {
            self.skipped += 1;
        } else if let Some(summary) = line.strip_prefix("test result: ") {
            let mut numbers = summary.split(' ').filter_map(|word| word.parse().ok());
            self.counts = numbers.next().zip(numbers.next());
        } else if let Some(status) = line.strip_prefix(END) {
            let outcome = match (status, self.counts) {
                ("0", Some((passed, _))) if passed > self.unfit => Outcome::Passed {
                    tests: passed.saturating_sub(self.skipped + self.unfit),
                    skipped: self.skipped,
                },
                ("0", _) => Outcome::Failed("no test ran".into()),
                (_, Some((passed, failed @ 1..))) => {
                    Outcome::Failed(format!("{failed} of {} tests", passed + failed))
                }
                _ => Outcome::Failed(format!("it ended with status {status}")),
            };
            self.finished.push((outcome, self.began.elapsed()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clean_exit_after_some_tests_passes() {
        let _watchdog = tagwire_testkit::watchdog();
        let failed = |why: &str| Outcome::Failed(why.into());
        let mut tally = Tally::new();
        for (output, status, expected) in [
            (
                "test result: ok. 3 passed; 0 failed; 1 ignored",
                0,
                Outcome::Passed { tests: 3, skipped: 0 },
            ),
            (
                "SKIPPED a: b\ntest result: ok. 3 passed; 0 failed",
                0,
                Outcome::Passed { tests: 2, skipped: 1 },
            ),
            ("test result: ok. 0 passed; 0 failed; 9 ignored", 0, failed("no test ran")),
            ("test result: FAILED. 3 passed; 2 failed", 101, failed("2 of 5 tests")),
            ("watchdog: a still runs", 134, failed("it ended with status 134")),
            ("does not fit [Psm]\ntest result: ok. 1 passed; 0 failed", 0, failed("no test ran")),
            ("", 0, failed("no test ran")),
        ] {
            format!("{BEGIN}x\n{output}\n{END}{status}").lines().for_each(|line| tally.note(line));
            assert_eq!(tally.finished.pop().unwrap().0, expected);
        }
    }
}
