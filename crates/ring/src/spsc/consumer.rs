//! The reading side of a message ring.

use std::ptr::NonNull;

use super::layout::{Position, REWIND, Seat, join, split};
use super::region::{Half, Region};
use super::{Corrupt, HALF_BODY, INLINE_BODY, Layout, fills_slot};
use crate::prefetch;
use crate::sync::Ordering;

/// The reading side of a message ring.
#[derive(Debug)]
pub struct Consumer {
    region: Region,
    released: Position,
    published: Position,
}

impl Consumer {
    pub(super) fn new(region: Region) -> Self {
        Self { region, released: Position::default(), published: Position::default() }
    }

    /// Becomes the consumer of a new ring in `memory`, which must have started as zeroes. The
    /// producer may have begun already.
    ///
    /// # Safety
    /// `memory` must stay valid for reads and writes of [`layout.size()`](Layout::size) bytes while
    /// the consumer lives. This process may access it only through this consumer and one
    /// [`Producer`](super::Producer) with the same layout. Other processes may do anything to it.
    ///
    /// # Panics
    /// If `memory` is not aligned to [`Layout::ALIGN`].
    pub unsafe fn attach(memory: NonNull<u8>, layout: Layout) -> Self {
        // SAFETY: the caller's promise covers the region's.
        Self::new(unsafe { Region::borrow(memory, layout) })
    }

    /// The ring's dimensions.
    #[inline]
    pub fn layout(&self) -> Layout {
        self.region.layout
    }

    /// Whether [`peek`](Self::peek) has a message or an error to report. One plain load.
    #[inline]
    pub fn is_ready(&self) -> bool {
        let index = self.released.halves;
        let (lap, _) = split(self.region.half(index).words.control.load(Ordering::Relaxed));
        lap != self.region.layout.previous_lap(index)
    }

    /// The oldest message, if any. It stays in the ring until it is [released](Message::release).
    ///
    /// # Errors
    /// If the producer is faulty.
    #[inline(always)]
    pub fn peek(&mut self) -> Result<Option<Message<'_>>, Corrupt> {
        let layout = self.region.layout;
        let index = self.released.halves;
        let mut half = self.region.half(index);
        let (lap, mut len) = split(half.words.control.load(Ordering::Acquire));
        if lap != layout.lap(index) {
            return if lap == layout.previous_lap(index) { Ok(None) } else { Err(Corrupt::Lap) };
        }
        let seat = Seat::after(index, len as usize);
        if seat.start != index {
            cold_path();
            half = self.region.half(seat.start);
        }
        let head = half.head();
        let (body, data_end) = if len as usize <= INLINE_BODY {
            (self.region.inline_body(seat.start), self.released.data)
        } else if len as usize <= layout.max_body() {
            let placement = layout.place(self.released.data, len);
            (self.region.long_body(placement), placement.end)
        } else {
            cold_path();
            len ^= REWIND;
            if !(INLINE_BODY + 1..=layout.max_body()).contains(&(len as usize)) {
                return Err(Corrupt::Length);
            }
            let placement = layout.place_at_start(self.released.data, len);
            (self.region.long_body(placement), placement.end)
        };
        Ok(Some(Message {
            consumer: self,
            head,
            body,
            len,
            end: Position { halves: seat.end, data: data_end },
        }))
    }

    /// The heads of some of the oldest messages, which stay in the ring. Once it has ended, it
    /// stays ended.
    #[inline(always)]
    pub fn preview(&self) -> impl Iterator<Item = [u64; 2]> {
        self.run().1.fuse().map(|(half, _)| half.head())
    }

    /// How many halves the oldest message takes; and it, with those that lie evenly spaced behind it
    /// in this lap, if their bodies are inline. Even spacing lets their cache misses overlap.
    ///
    /// Stop at the first `None`: what lies behind it may be a body, or still be the producer's.
    #[inline(always)]
    fn run(&self) -> (usize, impl Iterator<Item = (&Half, usize)>) {
        let start = self.released.halves;
        let (lap, mut halves) = (self.region.layout.lap(start), self.region.halves_from(start));
        let (_, first_len) = split(halves[0].words.control.load(Ordering::Relaxed));
        let (width, lens) = if fills_slot(first_len as usize) && start.is_multiple_of(2) {
            (2, HALF_BODY + 1..INLINE_BODY + 1)
        } else {
            (1, 0..HALF_BODY + 1)
        };
        let messages = std::iter::from_fn(move || {
            let half = halves.split_off(..width)?.first()?;
            let (found, len) = split(half.words.control.load(Ordering::Acquire));
            (found == lap && lens.contains(&(len as usize))).then_some((half, len as usize))
        });
        (width, messages)
    }

    /// Works off a backlog faster than [`peek`](Self::peek) can: shows `take` the head, and the
    /// body's address and length, of each message up to the first that it refuses. It may stop
    /// sooner, and always does at a body over [`INLINE_BODY`] bytes. The body is as for
    /// [`Message::as_ptr`], during the call.
    ///
    /// Returns how many messages it removed, and whether that published the consumer's position.
    #[inline(always)]
    pub fn take_inline(
        &mut self,
        mut take: impl FnMut([u64; 2], *const u8, usize) -> bool,
    ) -> (usize, bool) {
        let (region, (width, run), mut taken) = (&self.region, self.run(), 0);
        for (half, len) in run {
            let body = region.body_of(half);
            region.races.read(body.addr() - region.at(0).addr(), len);
            if !take(half.head(), body, len) {
                break;
            }
            taken += 1;
        }
        self.released.halves = self.released.halves.wrapping_add((taken * width) as u32);
        let due = self.owes_slots();
        if due {
            self.store_position();
        }
        (taken, due)
    }

    #[inline(always)]
    fn owes_slots(&self) -> bool {
        let unpublished = self.released.halves.wrapping_sub(self.published.halves);
        unpublished > self.region.layout.half_mask / 4
    }

    /// Tells the producer now of all released messages. Returns whether there was anything to tell.
    ///
    /// Only [`is_drained`](super::Producer::is_drained) needs this; the flow of messages does not.
    #[inline]
    pub fn publish(&mut self) -> bool {
        let behind = self.published.halves != self.released.halves;
        if behind {
            self.store_position();
        }
        behind
    }

    /// Starts to fetch where a next body of `len` bytes will lie, if it is long.
    #[doc(hidden)]
    #[inline]
    pub fn prefetch_body(&self, len: usize) {
        if (INLINE_BODY + 1..=self.region.layout.max_body()).contains(&len) {
            let body =
                self.region.long_body(self.region.layout.place(self.released.data, len as u32));
            prefetch::lines(self.region.at(body), len, prefetch::for_read);
        }
    }

    /// The wrapping counts of data bytes that were released, and published.
    #[doc(hidden)]
    #[inline]
    pub fn data_counts(&self) -> (u32, u32) {
        (self.released.data, self.published.data)
    }

    #[inline]
    fn store_position(&mut self) {
        self.published = self.released;
        let word = join(self.released.halves, self.released.data);
        self.region.position().store(word, Ordering::Release);
    }

    /// Jumps to a position that would take too long to reach by receiving.
    #[cfg(test)]
    pub(super) fn start_at(&mut self, position: Position) {
        (self.released, self.published) = (position, position);
    }
}

/// The oldest message of a ring. Dropping it leaves it there, to be seen again.
#[derive(Debug)]
pub struct Message<'a> {
    consumer: &'a mut Consumer,
    head: [u64; 2],
    body: usize,
    len: u32,
    end: Position,
}

impl Message<'_> {
    /// The head: a private copy, which the producer cannot change.
    #[inline]
    pub fn head(&self) -> [u64; 2] {
        self.head
    }

    /// The length of the body; at most [`Layout::max_body`].
    #[inline]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// Whether the body has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The body, aligned to 8 and readable for [`len`](Self::len) bytes while the message lives. A
    /// faulty producer can change it at any time, so copy from it and make no reference.
    #[inline]
    pub fn as_ptr(&self) -> *const u8 {
        self.consumer.region.at(self.body)
    }

    /// Starts to fetch all the lines of the body at once, unless it is longer than `most`.
    #[inline]
    pub fn prefetch(&self, most: usize) {
        if self.len() <= most {
            prefetch::lines(self.as_ptr(), self.len(), prefetch::for_read);
        }
    }

    /// Copies the body from `offset` on into `out`. Returns how many bytes, which is less than
    /// `out.len()` if the body ends first.
    #[inline(always)]
    pub fn copy_to(&self, offset: usize, out: &mut [u8]) -> usize {
        let offset = offset.min(self.len());
        let count = out.len().min(self.len() - offset);
        // SAFETY: the range is within the body, which `peek` found published and inside the region.
        unsafe { self.consumer.region.read(self.body + offset, &mut out[..count]) };
        count
    }

    /// Removes the message. Returns whether that published the consumer's position, which is the
    /// moment to wake a producer that waits for room.
    #[inline(always)]
    pub fn release(self) -> bool {
        let consumer = self.consumer;
        let layout = consumer.region.layout;
        consumer.released.halves = self.end.halves;
        let mut due = consumer.owes_slots();
        if self.len as usize > INLINE_BODY {
            consumer.released.data = self.end.data;
            due |= self.end.data.wrapping_sub(consumer.published.data) >= layout.data_bytes / 4;
        }
        if due {
            consumer.store_position();
        }
        due
    }
}

/// Marks its branch as rare, as `std::hint::cold_path` does from Rust 1.95.
#[cold]
#[inline(always)]
fn cold_path() {}
