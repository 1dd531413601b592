//! Frames that the kernel does not have yet.

use std::collections::VecDeque;

use tagwire_ring::ByteRing;
use tagwire_transport::{Span, View};

use crate::socket::MAX_PARTS;
use crate::wire::Parts;

/// A lent span up to this long is cheaper to copy than to describe to the kernel.
const COPY_LIMIT: usize = 1024;
const LEAST_STAGING: usize = 4 << 10;
/// Staging grows beyond this only for one oversized frame, or for [`Outbox::detach`].
const STAGING: usize = 64 << 10;
/// This many bytes are written at once, and no frame is accepted behind them.
const BACKLOG: usize = 1 << 20;

/// A queue of bytes: copies in the staging ring, with lent spans between them.
#[derive(Debug, Default)]
pub(crate) struct Outbox {
    staging: ByteRing,
    /// Each lent span, after the number of staged bytes that come between it and the one before.
    lent: VecDeque<(usize, Span)>,
    /// The staged bytes behind the last lent span.
    trailing: usize,
    /// Where each frame ends, counted like `pushed` and `written`.
    ends: VecDeque<u64>,
    pushed: u64,
    written: u64,
}

impl Outbox {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.pushed == self.written
    }

    #[inline]
    fn len(&self) -> usize {
        (self.pushed - self.written) as usize
    }

    /// Whether `frame` stays within the limits.
    #[inline]
    pub(crate) fn has_room(&self, frame: Parts<'_>) -> bool {
        let staged = frame.len() - if frame.lent.len() > COPY_LIMIT { frame.lent.len() } else { 0 };
        self.staging.len() + staged <= STAGING && self.len() < BACKLOG
    }

    /// Whether there is enough for one write.
    #[inline]
    pub(crate) fn is_ripe(&self) -> bool {
        self.len() >= BACKLOG || 2 * self.lent.len() + 2 >= MAX_PARTS
    }

    /// Queues a frame, or what is left of one.
    #[inline]
    pub(crate) fn push(&mut self, frame: Parts<'_>) {
        if frame.lent.len() > COPY_LIMIT {
            self.stage(Parts { lent: Span::EMPTY, ..frame });
            self.lent.push_back((self.trailing - frame.padding.len(), frame.lent));
            self.trailing = frame.padding.len();
        } else {
            self.stage(frame);
        }
        self.pushed += frame.len() as u64;
        self.ends.push_back(self.pushed);
    }

    #[inline]
    fn stage(&mut self, parts: Parts<'_>) {
        let (len, [room, _]) = (parts.len(), self.staging.writable());
        if room.len() >= len {
            parts.copy_to(room);
            self.staging.commit(len);
        } else {
            self.stage_slowly(parts);
        }
        self.trailing += len;
    }

    /// Copies across the wrap of the ring, and grows it if need be.
    #[cold]
    fn stage_slowly(&mut self, parts: Parts<'_>) {
        let len = parts.len();
        if self.staging.free() < len {
            let capacity = (self.staging.len() + len).next_power_of_two().max(LEAST_STAGING);
            self.staging = ring_of(capacity, self.staging.readable().map(View::from));
        }
        parts.in_order().into_iter().for_each(|part| append(&mut self.staging, part));
    }

    /// The queued bytes, in order. Some parts are empty.
    pub(crate) fn parts(&self) -> impl Iterator<Item = View<'_>> {
        let [mut front, mut back] = self.staging.readable().map(View::from);
        let runs = self.lent.iter().copied().chain([(self.trailing, Span::EMPTY)]);
        runs.flat_map(move |(staged, lent)| {
            let wrapped = staged.saturating_sub(front.len());
            let parts = [front.take(staged), back.take(wrapped), lent];
            (front, back) = (front.skip(staged), back.skip(wrapped));
            parts
        })
    }

    /// The queued bytes, if they lie together in staging.
    #[inline]
    pub(crate) fn as_slice(&self) -> Option<&[u8]> {
        let [front, _] = self.staging.readable();
        (front.len() == self.len()).then_some(front)
    }

    /// Drops `count` bytes that the kernel has taken, and returns how many frames that finished.
    pub(crate) fn advance(&mut self, mut count: usize) -> usize {
        self.written += count as u64;
        while let Some((staged, lent)) = self.lent.front_mut() {
            let from_staging = self.staging.discard(count.min(*staged));
            let from_lent = (count - from_staging).min(lent.len());
            (*staged, *lent) = (*staged - from_staging, lent.skip(from_lent));
            count -= from_staging + from_lent;
            if !lent.is_empty() {
                break;
            }
            self.lent.pop_front();
        }
        self.trailing -= self.staging.discard(count);
        let finished = self.ends.partition_point(|end| *end <= self.written);
        self.ends.drain(..finished);
        finished
    }

    /// Copies every lent span into staging.
    pub(crate) fn detach(&mut self) {
        if !self.lent.is_empty() {
            self.staging = ring_of(self.len().next_power_of_two(), self.parts());
            self.lent.clear();
            self.trailing = self.len();
        }
    }
}

fn ring_of<'a>(capacity: usize, parts: impl IntoIterator<Item = View<'a>>) -> ByteRing {
    let mut ring = ByteRing::new(capacity);
    parts.into_iter().for_each(|part| append(&mut ring, part));
    ring
}

fn append(ring: &mut ByteRing, bytes: View<'_>) {
    let [front, back] = ring.writable();
    let count = bytes.copy_to(front);
    bytes.skip(count).copy_to(back);
    ring.commit(bytes.len());
}

/// Empty outboxes. A link holds one only while it has frames queued.
#[derive(Debug, Default)]
pub(crate) struct Pool {
    #[allow(clippy::vec_box, reason = "links hold the boxes, to stay small")]
    spare: Vec<Box<Outbox>>,
    /// How many have lain unused since the last trim.
    unused: usize,
}

impl Pool {
    #[inline]
    pub(crate) fn take(&mut self) -> Box<Outbox> {
        let outbox = self.spare.pop().unwrap_or_default();
        self.unused = self.unused.min(self.spare.len());
        outbox
    }

    #[inline]
    pub(crate) fn give(&mut self, outbox: Box<Outbox>) {
        debug_assert!(outbox.is_empty());
        self.spare.push(outbox);
    }

    /// Frees the oversized, and all but one of those that nothing has needed since the last call.
    pub(crate) fn trim(&mut self) {
        self.spare.drain(..self.unused.saturating_sub(1));
        self.spare.retain(|outbox| outbox.staging.capacity() <= STAGING);
        self.unused = self.spare.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn behaves_like_a_plain_queue_of_bytes() {
        let _watchdog = tagwire_testkit::watchdog();
        let noise: &[u8] = tagwire_testkit::pattern(1 << 16, 1).leak();
        let mut dice = noise.chunks(2).map(|pair| usize::from(pair[0]) << 8 | usize::from(pair[1]));
        let mut roll = |limit: usize| dice.next().unwrap() % limit;
        let (mut outbox, mut model, mut ends) = (Outbox::default(), Vec::new(), Vec::new());
        for _ in 0..2500 {
            match roll(40) {
                0 => outbox.detach(),
                1..14 => {
                    let count = roll(12_000).min(model.len());
                    let finished = ends.iter().filter(|end| **end <= count).count();
                    assert_eq!(outbox.advance(count), finished);
                    model.drain(..count);
                    ends = ends[finished..].iter().map(|end| end - count).collect();
                }
                _ => {
                    let lens = [1 + roll(35), roll(900), roll(3000), roll(16)];
                    let parts = lens.map(|len| &noise[roll(999)..][..len]);
                    let ([head, bytes, lent, padding], whole) =
                        (parts.map(View::from), parts.concat());
                    let written = roll(2) * roll(whole.len());
                    outbox.push(Parts { head, bytes, lent, padding }.skip(written));
                    model.extend(&whole[written..]);
                    ends.push(model.len());
                }
            }
            let mut queued = Vec::new();
            outbox.parts().for_each(|part| part.append_to(&mut queued));
            assert!(queued == model && outbox.as_slice().is_none_or(|slice| slice == model));
            assert_eq!(outbox.is_empty(), model.is_empty());
        }
    }
}
