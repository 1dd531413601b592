//! Whether long bodies travel through the caches or through main memory, and how each is best read.

use std::sync::atomic::Ordering::Relaxed;

use tagwire_transport::{Header, LinkId, Sink, View};

use crate::distance::{Distance, LONG};
use crate::layout::{Control, MAX_BODY};

/// The longest copy for which glibc's `memmove` does not use `rep movsb`.
const PIECE: usize = 2048;
/// Up to this length, the sink's bookkeeping for pieces costs more than they save.
pub(crate) const MAX_WHOLE: usize = 8 << 10;
/// The destination of a message this long is taken to be in no cache.
const HUGE: usize = 8 << 20;

/// The sender's side.
#[derive(Debug, Default)]
pub(crate) struct Route {
    distance: Distance,
    /// The bytes of huge messages that have yet to be sent.
    huge_left: usize,
    /// What [`Control::uncached`] says.
    uncached: bool,
}

impl Route {
    /// Notes a coming message of `len` bytes, and tells whether the reader's core is far.
    pub(crate) fn expect(&mut self, control: &Control, len: usize) -> bool {
        if len >= HUGE {
            self.huge_left = self.huge_left.saturating_add(len).min(len.saturating_mul(16));
        }
        self.distance.is_far(&control.probe.0, len / MAX_BODY * LONG)
    }

    /// Tells, before a short frame, whether the reader's core is far.
    #[inline(always)]
    pub(crate) fn is_far_for_short(&mut self, control: &Control) -> bool {
        self.distance.is_far(&control.probe.0, 1)
    }

    #[inline(always)]
    pub(crate) fn was_far(&self) -> bool {
        self.distance.was_far()
    }

    /// Whether to write the next body, of `len` bytes, past the caches.
    #[inline]
    pub(crate) fn streams(&mut self, control: &Control, len: usize) -> bool {
        let far = self.distance.is_far(&control.probe.0, LONG);
        let uncached = far || self.huge_left > 0;
        self.huge_left = self.huge_left.saturating_sub(len);
        if std::mem::replace(&mut self.uncached, uncached) != uncached {
            control.uncached.0.store(uncached.into(), Relaxed);
        }
        far
    }
}

/// Delivers a body longer than [`MAX_WHOLE`], in pieces of [`PIECE`] bytes if that is faster.
///
/// `rep movsb` is the faster copy to or from main memory, and vector loads the faster one out of
/// a near core's cache. The size of the pieces decides which of them the sink's `memmove` uses.
#[inline(never)]
pub(crate) fn deliver<S: Sink>(
    id: LinkId,
    header: Header,
    body: View<'_>,
    control: &Control,
    sink: &mut S,
) {
    let whole = control.uncached.0.load(Relaxed) != 0;
    let piece = if whole { body.len() } else { PIECE };
    let mut rest = body.skip(piece);
    sink.frame(id, header, body.take(piece), rest.len());
    while !rest.is_empty() {
        sink.more(id, rest.take(piece));
        rest = rest.skip(piece);
    }
}
