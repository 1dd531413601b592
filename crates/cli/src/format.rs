//! How a command prints its results.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};

/// How a command prints its results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    /// For people.
    #[default]
    Text,
    /// One JSON document.
    Json,
}

/// Waits for room in a file that another program has left non-blocking.
pub(crate) struct Blocking<F>(pub(crate) F);

impl<F: AsFd> Write for Blocking<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match rustix::io::write(&self.0, bytes) {
                Err(Errno::AGAIN) => {}
                written => return Ok(written?),
            }
            retry_on_intr(|| poll(&mut [PollFd::new(&self.0, PollFlags::OUT)], None))?;
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Standard output, a line at a time.
pub(crate) fn output() -> impl Write {
    io::LineWriter::new(Blocking(io::stdout()))
}

/// Writes to standard error in one piece, so that the lines of several ranks do not mix.
pub(crate) fn complain(text: impl Display) {
    let _ = Blocking(io::stderr()).write_all(format!("tagwire: {text}\n").as_bytes());
}

/// Such as "1 rank" or "4 ranks".
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn size(bytes: usize) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let unit = units.into_iter().find(|(shift, _)| bytes > 0 && bytes.is_multiple_of(1 << shift));
    let (shift, unit) = unit.unwrap_or((0, "B"));
    format!("{} {unit}", bytes >> shift)
}

pub(crate) fn time(nanos: f64) -> String {
    scaled(nanos, &["ns", "µs", "ms", "s"])
}

pub(crate) fn bandwidth(bytes_per_second: f64) -> String {
    scaled(bytes_per_second, &["B/s", "kB/s", "MB/s", "GB/s"])
}

/// Three significant digits, in the largest of `units` (each 1000 of the last) that keeps it at 1 or more.
pub(crate) fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut step = 0;
    while value >= 999.5 && step + 1 < units.len() {
        (value, step) = (value / 1000.0, step + 1);
    }
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {}", units[step]).trim_end().into()
}
