//! What the device and the preloaded library share: a port's pages, and the requests on its socket.

#![allow(dead_code, reason = "each of the two programs uses its half")]

use std::fs::File;
use std::io::{self, Read};
use std::sync::atomic::AtomicU64;

use memmap2::MmapRaw;

/// Names the device's socket.
pub(crate) const SOCKET_VARIABLE: &str = "EXTOLL_EMULATOR_SOCKET";
/// Names the real library, if there is one.
pub(crate) const LIBRARY_VARIABLE: &str = "EXTOLL_EMULATOR_LIBRMA";

pub(crate) const PAGE: usize = 4096;
/// A port's file begins with a request page for each combination of connection options.
pub(crate) const REQUEST_PAGES: usize = 32;
/// The page whose low byte counts the commands that the device has accepted.
pub(crate) const STATE_AT: usize = REQUEST_PAGES * PAGE;
/// The notification queue, which follows a page for its read pointer.
pub(crate) const QUEUE_AT: usize = STATE_AT + 2 * PAGE;
pub(crate) const QUEUE_BYTES: usize = 256 << 10;
pub(crate) const FILE_BYTES: usize = QUEUE_AT + QUEUE_BYTES;

/// The first word of a request.
pub(crate) mod request {
    /// With the port's descriptor and its [`Quirks`](super::Quirks). Gives `node << 16 | vpid`.
    pub(crate) const OPEN: u64 = 0;
    /// With an address and a length. Gives the network address.
    pub(crate) const REGISTER: u64 = 1;
    /// With a network address.
    pub(crate) const UNREGISTER: u64 = 2;
    /// With the three words of a command. It has no answer.
    pub(crate) const POST: u64 = 3;
    /// Answered once the commands before it have been accepted.
    pub(crate) const COMMIT: u64 = 4;
    pub(crate) const CLOSE: u64 = 5;
}

pub(crate) type Request = [u64; 8];
pub(crate) const REFUSED: u64 = u64::MAX;

/// The names in `EXTOLL_EMULATOR`, which the README explains. Each is 0 unless it is given.
pub(crate) const QUIRKS: [&str; 6] = ["node", "fabric", "delay", "errors", "cut", "pages"];
pub(crate) type Quirks = [u64; QUIRKS.len()];

pub(crate) fn read_words<const N: usize>(from: &mut impl Read) -> io::Result<[u64; N]> {
    let mut words = [[0; 8]; N];
    from.read_exact(words.as_flattened_mut())?;
    Ok(words.map(u64::from_le_bytes))
}

/// A port's file, mapped.
#[derive(Debug)]
pub(crate) struct Pages(MmapRaw);

impl Pages {
    pub(crate) fn map(file: &File) -> io::Result<Self> {
        MmapRaw::map_raw(file).map(Self)
    }

    pub(crate) fn word(&self, at: usize) -> &AtomicU64 {
        assert!(at.is_multiple_of(8) && at < self.0.len());
        // SAFETY: the word is aligned, and within a mapping that lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.0.as_mut_ptr().add(at).cast()) }
    }
}
