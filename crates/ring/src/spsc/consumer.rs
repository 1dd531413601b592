//! The reading side of a message ring.

use std::ptr::NonNull;

use super::layout::{LINE, Position, join, split};
use super::region::Region;
use super::{Corrupt, INLINE_BODY, Layout};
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
        let index = self.released.messages;
        let (lap, _) = split(self.region.slot(index).control.load(Ordering::Relaxed));
        lap != self.region.layout.previous_lap(index)
    }

    /// The oldest message, if any. It stays in the ring until it is [released](Message::release).
    ///
    /// # Errors
    /// If the producer is faulty.
    #[inline(always)]
    pub fn peek(&mut self) -> Result<Option<Message<'_>>, Corrupt> {
        let layout = self.region.layout;
        let index = self.released.messages;
        let slot = self.region.slot(index);
        let (lap, len) = split(slot.control.load(Ordering::Acquire));
        if lap != layout.lap(index) {
            return if lap == layout.previous_lap(index) { Ok(None) } else { Err(Corrupt::Lap) };
        }
        let head = [slot.head[0].load(Ordering::Relaxed), slot.head[1].load(Ordering::Relaxed)];
        let (body, data_end) = if len as usize <= INLINE_BODY {
            (self.region.inline_body(index), self.released.data)
        } else if len as usize <= layout.max_body() {
            let placement = layout.place(self.released.data, len);
            (self.region.long_body(placement), placement.end)
        } else {
            return Err(Corrupt::Length);
        };
        Ok(Some(Message { consumer: self, head, body, len, data_end }))
    }

    /// The heads of some of the oldest messages, which stay in the ring.
    #[inline(always)]
    pub fn preview(&self) -> impl Iterator<Item = [u64; 2]> {
        let lap = self.region.layout.lap(self.released.messages);
        let slots = self.region.slots_from(self.released.messages).iter().map(|slot| &slot.words);
        slots
            .take_while(move |words| split(words.control.load(Ordering::Acquire)).0 == lap)
            .map(|words| words.head.each_ref().map(|word| word.load(Ordering::Relaxed)))
    }

    /// Works off a backlog faster than [`peek`](Self::peek) can: shows `take` the head, and the
    /// body's address and length, of each message up to the first that it refuses or whose body
    /// exceeds [`INLINE_BODY`]. The body is as for [`Message::as_ptr`], during the call.
    ///
    /// Returns how many messages it removed, and whether that published the consumer's position.
    #[inline(always)]
    pub fn take_inline(
        &mut self,
        mut take: impl FnMut([u64; 2], *const u8, usize) -> bool,
    ) -> (usize, bool) {
        let (layout, start) = (self.region.layout, self.released.messages);
        // The slots up to the end of the lap lie side by side.
        let (lap, slots) = (layout.lap(start), self.region.slots_from(start));
        let mut taken = 0;
        for slot in slots {
            let (found, len) = split(slot.words.control.load(Ordering::Acquire));
            if found != lap || len as usize > INLINE_BODY {
                break;
            }
            let head = slot.words.head.each_ref().map(|word| word.load(Ordering::Relaxed));
            self.region.races.read(self.region.inline_body(start.wrapping_add(taken)), INLINE_BODY);
            if !take(head, slot.body.get().cast(), len as usize) {
                break;
            }
            taken += 1;
        }
        self.released.messages = start.wrapping_add(taken);
        let due = self.owes_slots();
        if due {
            self.store_position();
        }
        (taken as usize, due)
    }

    #[inline(always)]
    fn owes_slots(&self) -> bool {
        let unpublished = self.released.messages.wrapping_sub(self.published.messages);
        unpublished > self.region.layout.slot_mask / 4
    }

    /// Tells the producer now of all released messages. Returns whether there was anything to tell.
    ///
    /// Only [`is_drained`](super::Producer::is_drained) needs this; the flow of messages does not.
    #[inline]
    pub fn publish(&mut self) -> bool {
        let behind = self.published.messages != self.released.messages;
        if behind {
            self.store_position();
        }
        behind
    }

    #[inline]
    fn store_position(&mut self) {
        self.published = self.released;
        let word = join(self.released.messages, self.released.data);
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
    data_end: u32,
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
            (0..self.len())
                .step_by(LINE)
                .for_each(|at| prefetch::for_read(self.as_ptr().wrapping_add(at)));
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
        consumer.released.messages = consumer.released.messages.wrapping_add(1);
        let mut due = consumer.owes_slots();
        if self.len as usize > INLINE_BODY {
            consumer.released.data = self.data_end;
            due |= self.data_end.wrapping_sub(consumer.published.data) >= layout.data_bytes / 4;
        }
        if due {
            consumer.store_position();
        }
        due
    }
}
