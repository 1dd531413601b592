//! Watchdogs and child processes for tagwire's own tests.

mod watchdog;

pub use watchdog::{Watchdog, watchdog, watchdog_for};
