//! One mapping of a window: its bytes, and behind them a trailer that describes it.
//!
//! Plain copies go only through mappings that an engine holds. Whoever else uses the window, in this
//! process too, has a mapping of its own, and so is to the engine as another process is.

use std::panic::AssertUnwindSafe;
use std::slice;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use tagwire_transport::{ForkGuard, Pin, SpanMut};

use crate::wire::Status;
use crate::{Access, RemoteKey};

/// The trailer has a pair of cache lines to itself, since every access reads it.
const LINES: usize = 128;
/// The trailer's first word for as long as the window is not freed. It holds the layout's version.
const LIVE: u64 = u64::from_le_bytes(*b"twwin\0\0\x01");

/// What a window is, wherever it is seen from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// The key of its region.
    pub key: RemoteKey,
    /// Its length in bytes, at most [`Terms::MAX_LEN`].
    pub len: usize,
    /// What peers may do.
    pub access: Access,
}

impl Terms {
    /// More than any address space holds.
    pub const MAX_LEN: usize = 1 << 60;

    /// The length of a mapping, with the trailer.
    pub fn mapped_len(&self) -> usize {
        self.len.next_multiple_of(LINES) + LINES
    }

    /// The rights as a number: 1 to read, and 2 to write.
    pub fn rights(&self) -> u8 {
        u8::from(self.access.allows(Access::READ))
            | u8::from(self.access.allows(Access::WRITE)) << 1
    }

    /// Judges an access as the window's region would.
    #[inline(always)]
    pub(super) fn check(&self, offset: usize, len: usize, needs: Access) -> Result<(), Status> {
        if !self.access.allows(needs) {
            Err(Status::Denied)
        } else if offset > self.len || len > self.len - offset {
            Err(Status::OutOfRange)
        } else {
            Ok(())
        }
    }

    fn trailer(&self) -> [u64; 4] {
        [LIVE, self.key.to_bits(), self.len as u64, self.rights().into()]
    }
}

/// A mapping of a window.
#[derive(Debug)]
pub struct Pages {
    start: *mut AtomicU64,
    trailer: *const [AtomicU64; 4],
    terms: Terms,
    /// Set if dropping this frees the window, which it must not in a forked child.
    owner: Option<ForkGuard>,
    _mapping: AssertUnwindSafe<Pin>,
}

// SAFETY: the memory belongs to no thread, and a shared reference gives only atomics.
unsafe impl Send for Pages {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pages {}

impl Pages {
    /// # Safety
    /// `start` must be aligned for words, and lead to [`Terms::mapped_len`] initialised bytes that
    /// last as long as `mapping`. No other thread may reach them at these addresses but through the
    /// result. They must be writable, unless `terms` allow no writes and the result is only attached.
    pub unsafe fn new(start: *mut u8, terms: Terms, mapping: Pin) -> Self {
        let trailer = start.wrapping_add(terms.mapped_len() - LINES).cast();
        Self {
            start: start.cast(),
            trailer,
            terms,
            owner: None,
            _mapping: AssertUnwindSafe(mapping),
        }
    }

    /// Makes these the owner's pages: the window is live until any of its owner's are dropped.
    pub fn own(&mut self) {
        self.owner = Some(ForkGuard::new());
        self.trailer()
            .iter()
            .zip(self.terms.trailer())
            .for_each(|(at, word)| at.store(word, SeqCst));
    }

    /// Whether these are the pages of a live window with the terms that they were made with.
    pub fn is_as_described(&self) -> bool {
        self.trailer().each_ref().map(|word| word.load(Relaxed)) == self.terms.trailer()
    }

    /// Whether the owner has not freed the window.
    #[inline(always)]
    pub fn is_live(&self) -> bool {
        self.trailer()[0].load(Relaxed) == LIVE
    }

    /// The window's terms.
    #[inline(always)]
    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    /// The window. Its last word may reach beyond it.
    #[inline(always)]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the words lie before the trailer, and any bytes are a value.
        unsafe { slice::from_raw_parts(self.start, self.terms.len.div_ceil(8)) }
    }

    /// The window, for the engine that holds these pages.
    #[inline(always)]
    pub(crate) fn span(&mut self) -> SpanMut {
        // SAFETY: the engine shows its pages to no other thread, checks the rights before it
        // writes, and ends the transfers that use them before it drops them.
        unsafe { SpanMut::from_raw(self.start.cast(), self.terms.len) }
    }

    #[inline(always)]
    fn trailer(&self) -> &[AtomicU64; 4] {
        // SAFETY: it lies within the mapping, and any bytes are a value.
        unsafe { &*self.trailer }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        if self.owner.is_some_and(|owner| !owner.is_inherited()) {
            self.trailer()[0].store(0, SeqCst);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn golden_trailer() {
        let _watchdog = tagwire_testkit::watchdog();
        let terms = Terms { key: RemoteKey::from_bits(7), len: 129, access: Access::WRITE };
        assert_eq!(
            (terms.mapped_len(), terms.trailer()),
            (384, [0x0100_006e_6977_7774, 7, 129, 2])
        );
    }
}
