//! Starts the sender's cache misses early. Writing a slot means taking its line from the
//! receiver's core, which costs as much as all the rest of a short send.

use tagwire_ring::spsc::Producer;
use tagwire_transport::internal::cold_path;

/// A stream fetches after every few frames, and this many slots ahead. The receiver's own
/// prefetcher takes back slots that are fetched much earlier.
const STRIDE: u32 = 4;
const AHEAD: u32 = 6;

/// So many frames in strict turns make a dialogue. Where frames cross, as in an exchange, fetching a
/// reply's slot takes it from a reader that has yet to read the last one.
const MIN_TURNS: u8 = 64;

/// Guesses from the order of frames whether a link carries a stream or a dialogue.
#[derive(Debug, Default)]
pub(crate) struct PrefetchPolicy {
    /// Short frames sent since one was received, or a long one sent.
    run: u32,
    /// The frames that were sent before that run, since one was received.
    earlier: u16,
    /// The length of the last watched body among all those, or 0.
    body: u16,
    /// How often in a row one frame has gone and one come back.
    turns: u8,
}

impl PrefetchPolicy {
    #[inline(always)]
    pub(crate) fn sent_short(&mut self, ring: &mut Producer) {
        self.run = self.run.wrapping_add(1);
        if self.run.is_multiple_of(STRIDE) {
            cold_path();
            ring.prefetch_slots(AHEAD);
        }
    }

    /// A short frame whose body of `len` bytes lies in the data area.
    #[inline(always)]
    pub(crate) fn sent_watched(&mut self, ring: &mut Producer, len: usize) {
        self.body = len as u16;
        self.sent_short(ring);
    }

    #[inline]
    pub(crate) fn sent_long(&mut self) {
        self.earlier = self.earlier.wrapping_add(self.run as u16).wrapping_add(1);
        self.run = 0;
    }

    /// A frame has arrived. If a short one is likely to follow it back, returns how much of the
    /// data area the last one took.
    #[inline(always)]
    pub(crate) fn expected_reply(&mut self) -> Option<usize> {
        self.turns = if self.run == 1 { self.turns.saturating_add(1) } else { 0 };
        let len = self.body.into();
        (self.run, self.earlier, self.body) = (0, 0, 0);
        (self.turns >= MIN_TURNS).then_some(len)
    }

    /// Whether just one frame has gone since one came.
    #[inline(always)]
    pub(crate) fn has_sent_one(&self) -> bool {
        self.run.wrapping_add(self.earlier.into()) == 1
    }

    /// Two frames have come together.
    #[inline(always)]
    pub(crate) fn saw_backlog(&mut self) {
        self.turns = 0;
    }

    /// Whether the next frame is the first since one came.
    #[inline(always)]
    pub(crate) fn is_answering(&self) -> bool {
        self.run == 0
    }
}

#[cfg(test)]
mod tests {
    use tagwire_ring::spsc::{self, Layout};

    use super::*;

    #[test]
    fn a_dialogue_expects_a_reply_like_the_last() {
        let _watchdog = tagwire_testkit::watchdog();
        let (mut ring, _reader) = spsc::channel(Layout::new(8, 1024).unwrap());
        let mut policy = PrefetchPolicy::default();
        let mut after = |bodies: &[usize]| {
            bodies.iter().for_each(|&len| match len {
                0 => policy.sent_short(&mut ring),
                _ => policy.sent_watched(&mut ring, len),
            });
            policy.expected_reply()
        };
        assert!((1..MIN_TURNS).all(|_| after(&[64]).is_none()));
        assert_eq!([after(&[64]), after(&[0]), after(&[512])], [Some(64), Some(0), Some(512)]);
        assert_eq!([after(&[64, 64]), after(&[64])], [None, None]);
    }
}
