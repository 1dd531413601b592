//! Says, where it can be seen, that a test did not run.

use std::fmt::Display;
use std::io::Write;

const MARK: &str = "SKIPPED ";

/// Prints `SKIPPED test: reason` past the harness's capture; the test should then return.
///
/// Panics instead when `TAGWIRE_TEST_NO_SKIP=1`. For lack of privileges, say that something "needs
/// root": CI allows only that reason when it runs the tests as an ordinary user.
#[track_caller]
pub fn skip(reason: impl Display) {
    if crate::replaying() {
        return;
    }
    let test = crate::test_name();
    let forbidden = std::env::var("TAGWIRE_TEST_NO_SKIP").is_ok_and(|value| value.trim() == "1");
    assert!(!forbidden, "{test} cannot run, and TAGWIRE_TEST_NO_SKIP=1 forbids a skip: {reason}");
    forward(&format!("{MARK}{test}: {reason}"));
}

/// Prints `line` uncaptured if it reports a skip, and tells whether it did.
pub(crate) fn forward(line: &str) -> bool {
    let is_skip = line.starts_with(MARK);
    if is_skip {
        // One write, and on a line of its own: the harness may have left a line open.
        let _ = std::io::stderr().write_all(format!("\n{line}\n").as_bytes());
    }
    is_skip
}
