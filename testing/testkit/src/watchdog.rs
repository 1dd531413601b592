//! Turns a hung test into a failed one.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// Ends the process unless it is dropped in time.
#[derive(Debug)]
#[must_use = "the watchdog stops watching when it is dropped"]
pub struct Watchdog {
    _alive: mpsc::Sender<()>,
}

/// Watches the current test for two minutes.
pub fn watchdog() -> Watchdog {
    watchdog_for(Duration::from_secs(120))
}

/// Watches the current test for `limit`.
pub fn watchdog_for(limit: Duration) -> Watchdog {
    let (alive, dropped) = mpsc::channel();
    if crate::replaying() {
        // The supervisor watches a rank, so the rank needs no extra thread.
        return Watchdog { _alive: alive };
    }
    let test = crate::test_name();
    std::thread::spawn(move || {
        if dropped.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
            // `eprintln!` would be captured by the harness and lost with the process.
            let _ = writeln!(std::io::stderr(), "watchdog: {test} still runs after {limit:?}");
            std::process::abort();
        }
    });
    Watchdog { _alive: alive }
}
