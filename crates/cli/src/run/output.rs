//! Passes a rank's output on in whole lines, so that those of different ranks do not mix. A line
//! that stays unfinished, such as a prompt or a progress bar, is shown as far as it has come.

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use crate::format::Blocking;

/// A longer line is passed on in pieces, so that binary output needs no more memory than this.
const LONGEST_LINE: usize = 1 << 20;
/// How long the start of a line waits for its end.
const HOLD: Duration = Duration::from_millis(200);
/// C's stdio writes to a pipe in such blocks, which end anywhere in a line.
const BLOCK: usize = 4096;
/// So output that stops at a block's end is hardly meant to be seen yet.
const HOLD_AT_BLOCK: Duration = Duration::from_secs(30);

/// Standard output or standard error.
#[derive(Clone)]
pub(super) struct Destination {
    file: BorrowedFd<'static>,
    /// The stream whose line is unfinished there.
    unfinished: Arc<Mutex<Option<Stream>>>,
}

/// One of a rank's two outputs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stream {
    pub(super) rank: usize,
    pub(super) is_error: bool,
}

impl Destination {
    /// Standard output and standard error, which are often one file.
    pub(super) fn both() -> [Self; 2] {
        let files = [rustix::stdio::stdout(), rustix::stdio::stderr()];
        let [out, error] = files.map(|it| rustix::fs::fstat(it).map(|it| (it.st_dev, it.st_ino)));
        let first = Arc::default();
        let second = if out == error { Arc::clone(&first) } else { Arc::default() };
        [Self { file: files[0], unfinished: first }, Self { file: files[1], unfinished: second }]
    }

    /// Writes `text` with `label` at the start of each line, and wherever a line is drawn again.
    fn show(&self, stream: Stream, label: &str, text: &[u8]) -> io::Result<()> {
        let mut unfinished = self.unfinished.lock().unwrap_or_else(PoisonError::into_inner);
        if label.is_empty() {
            return Blocking(self.file).write_all(text);
        }
        let mut shown = Vec::with_capacity(text.len() * 2);
        let mut is_at_start = *unfinished != Some(stream);
        shown.extend((is_at_start && unfinished.is_some()).then_some(b'\n'));
        let mut is_returned = false;
        for part in text.split_inclusive(|byte| b"\r\n".contains(byte)) {
            // Neither the end of a CR LF nor a carriage return alone starts anything.
            let is_bare = part == b"\r" || is_returned && part == b"\n";
            if is_at_start && !is_bare {
                shown.extend(label.as_bytes());
            }
            shown.extend(part);
            (is_at_start, is_returned) = (true, part.ends_with(b"\r"));
        }
        *unfinished = (!text.ends_with(b"\n")).then_some(stream);
        Blocking(self.file).write_all(&shown)
    }

    fn finish_line(&self, stream: Stream) -> io::Result<()> {
        let mut unfinished = self.unfinished.lock().unwrap_or_else(PoisonError::into_inner);
        let was_open = unfinished.take_if(|it| *it == stream).is_some();
        Blocking(self.file).write_all(if was_open { b"\n" } else { b"" })
    }
}

/// Copies until `from` ends. If `to` fails, `from` is closed, so the rank meets the failure too.
pub(super) fn forward(
    from: impl AsFd,
    stream: Stream,
    to: &Destination,
    label: &str,
) -> io::Result<()> {
    let (mut held, mut held_since, mut total) = (Vec::new(), Instant::now(), 0);
    let mut chunk = vec![0; 2 * BLOCK];
    loop {
        let hold = if total % BLOCK == 0 { HOLD_AT_BLOCK } else { HOLD };
        let left = hold.saturating_sub(held_since.elapsed());
        // A last carriage return waits for what follows, since the label goes between them.
        let mut ready = held.len() - usize::from(held.ends_with(b"\r"));
        let limit = left.try_into().ok().filter(|_| ready > 0);
        let mut asked = [PollFd::new(&from, PollFlags::IN)];
        if retry_on_intr(|| poll(&mut asked, limit.as_ref()))? > 0 {
            let len = retry_on_intr(|| rustix::io::read(&from, &mut chunk[..]))?;
            if len == 0 {
                break;
            }
            if held.is_empty() {
                held_since = Instant::now();
            }
            total += len;
            held.extend(&chunk[..len]);
            ready = match chunk[..len].iter().rposition(|&byte| byte == b'\n') {
                Some(end) => held.len() - len + end + 1,
                None if held.len() >= LONGEST_LINE => held.len(),
                None => continue,
            };
        }
        to.show(stream, label, &held[..ready])?;
        held.drain(..ready);
        held_since = Instant::now();
    }
    if !held.is_empty() {
        to.show(stream, label, &held)?;
    }
    to.finish_line(stream)
}
