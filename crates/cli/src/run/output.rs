//! Passes a rank's output on in whole lines, so that those of different ranks do not mix.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Mutex;

/// A longer line is passed on in pieces, so that binary output needs no more memory than this.
const LONGEST_LINE: u64 = 1 << 20;

/// Standard output and standard error are often one file.
static WRITING: Mutex<()> = Mutex::new(());

/// Copies until `from` ends. If `to` fails, `from` is closed, so the rank meets the failure too.
pub(super) fn forward(from: impl Read, mut to: impl Write, label: &str) -> io::Result<()> {
    let mut from = BufReader::new(from);
    let mut lines = Vec::new();
    loop {
        lines.extend(label.as_bytes());
        if (&mut from).take(LONGEST_LINE).read_until(b'\n', &mut lines)? == 0 {
            return Ok(());
        }
        if !label.is_empty() && !lines.ends_with(b"\n") {
            lines.push(b'\n');
        }
        // Lines that have come together leave together.
        if !from.buffer().contains(&b'\n') {
            let _alone = WRITING.lock();
            to.write_all(&lines)?;
            to.flush()?;
            lines.clear();
        }
    }
}
