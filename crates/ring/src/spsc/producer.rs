//! The writing side of a message ring.

use std::ops::Range;
use std::ptr::NonNull;

use super::layout::{Position, REWIND, Seat, join, split};
use super::region::Region;
use super::{Corrupt, HALF_BODY, INLINE_BODY, Layout, ReserveError, fills_slot};
use crate::prefetch;
use crate::sync::Ordering;

/// The writing side of a message ring.
#[derive(Debug)]
pub struct Producer {
    region: Region,
    written: Position,
    /// The consumer's position when it was last read.
    released: Position,
    /// The slots before this half have been fetched.
    prefetched: u32,
}

impl Producer {
    pub(super) fn new(region: Region) -> Self {
        Self { region, written: Position::default(), released: Position::default(), prefetched: 0 }
    }

    /// Becomes the producer of a new ring in `memory`, which must have started as zeroes.
    ///
    /// # Safety
    /// `memory` must stay valid for reads and writes of [`layout.size()`](Layout::size) bytes while
    /// the producer lives. This process may access it only through this producer and one
    /// [`Consumer`](super::Consumer) with the same layout. Other processes may do anything to it.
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

    /// Copies a message into the ring and publishes it.
    ///
    /// # Errors
    /// As for [`reserve`](Self::reserve).
    #[inline(always)]
    pub fn push(&mut self, head: [u64; 2], body: &[u8]) -> Result<(), ReserveError> {
        let mut reservation = self.reserve(body.len())?;
        reservation.write(0, body);
        reservation.commit(head);
        Ok(())
    }

    /// Finds room for a message with a body of `len` bytes, to be filled in place.
    ///
    /// # Errors
    /// If the ring is full, `len` exceeds [`Layout::max_body`], or the consumer is faulty.
    #[inline(always)]
    pub fn reserve(&mut self, len: usize) -> Result<Reservation<'_>, ReserveError> {
        let start = Seat::after(self.written.halves, len).start;
        let (body, data_end) = if len <= INLINE_BODY {
            if !self.has_slot(start) {
                self.make_room(start, self.written.data)?;
            }
            (self.region.inline_body(start), self.written.data)
        } else {
            if len > self.region.layout.max_body() {
                return Err(ReserveError::TooLong);
            }
            let placement = self.region.layout.place(self.written.data, len as u32);
            if !self.has_room(start, placement.end) {
                self.make_room(start, placement.end)?;
            }
            (self.region.long_body(placement), placement.end)
        };
        Ok(Reservation { producer: self, body, len: len as u32, flags: 0, data_end })
    }

    /// As [`reserve`](Self::reserve), but a long body goes to the start of the data area. Until the
    /// consumer gets to it, the rest of the area is out of use. A consumer that does not know this
    /// extension of the format takes it for corruption.
    #[doc(hidden)]
    pub fn reserve_at_start(&mut self, len: usize) -> Result<Reservation<'_>, ReserveError> {
        if !(INLINE_BODY + 1..=self.region.layout.max_body()).contains(&len) {
            return self.reserve(len);
        }
        let placement = self.region.layout.place_at_start(self.written.data, len as u32);
        if !self.has_room(self.written.halves, placement.end) {
            self.make_room(self.written.halves, placement.end)?;
        }
        let (body, data_end) = (self.region.long_body(placement), placement.end);
        Ok(Reservation { producer: self, body, len: len as u32, flags: REWIND, data_end })
    }

    /// Where in the data area the last long body ends; 0 if that is the end of the area.
    #[doc(hidden)]
    #[inline]
    pub fn data_offset(&self) -> usize {
        (self.written.data & self.region.layout.data_bytes.wrapping_sub(1)) as usize
    }

    /// How many bytes before [`data_offset`](Self::data_offset), counted round the end of the area,
    /// the consumer may still read.
    #[doc(hidden)]
    pub fn unread_data(&mut self) -> Result<usize, Corrupt> {
        self.refresh()?;
        Ok(self.written.data.wrapping_sub(self.released.data) as usize)
    }

    /// Sends a message with a body of at most [`INLINE_BODY`] bytes, if a slot is known to be free.
    /// `fill` gets the body as [`Reservation::as_mut_ptr`] gives it. After `false`, which changes
    /// nothing, use [`reserve`](Self::reserve). If `fill` panics, no later message arrives.
    #[inline(always)]
    pub fn push_inline(&mut self, head: [u64; 2], len: usize, fill: impl FnOnce(*mut u8)) -> bool {
        // Twice, so that each copy is compiled for its range of lengths.
        if len <= HALF_BODY {
            return self.push_seated(head, len, fill);
        }
        len <= INLINE_BODY && self.push_seated(head, len, fill)
    }

    #[inline(always)]
    fn push_seated(&mut self, head: [u64; 2], len: usize, fill: impl FnOnce(*mut u8)) -> bool {
        let seat = Seat::after(self.written.halves, len);
        if !self.has_slot(seat.start) {
            return false;
        }
        let used = std::mem::replace(&mut self.written.halves, seat.end);
        self.region.races.write(self.region.inline_body(seat.start), len);
        publish(&self.region, used, head, len, fill);
        true
    }

    /// Starts to fetch the next slot, for a message that is about to be sent.
    #[inline(always)]
    pub fn prefetch_slot(&self) {
        prefetch::for_write(std::ptr::from_ref(self.region.half(self.written.halves)).cast());
    }

    /// Starts to fetch the free slots among the next `count`. This speeds a stream up, but slows a
    /// consumer that comes to poll one of them.
    pub fn prefetch_slots(&mut self, count: u32) {
        let done = self.prefetched.wrapping_sub(self.written.halves & !1) / 2;
        self.fetch_slots(if done <= count { done } else { 1 }..count);
    }

    /// As [`prefetch_slots`](Self::prefetch_slots), but also those that were fetched before,
    /// which the consumer may have taken back.
    pub fn prefetch_slots_again(&mut self, count: u32) {
        self.fetch_slots(0..count);
    }

    fn fetch_slots(&mut self, ahead: Range<u32>) {
        if self.free_slots() < ahead.end {
            // The next reservation that lacks room reports a fault.
            let _ = self.refresh();
        } else if self.free_slots() / 2 < ahead.end {
            prefetch::for_read(std::ptr::from_ref(self.region.position()).cast());
        }
        let (next, end) = (self.written.halves & !1, ahead.end.min(self.free_slots()));
        for ahead in ahead.start..end {
            let slot = self.region.half(next.wrapping_add(2 * ahead));
            prefetch::for_write(std::ptr::from_ref(slot).cast());
        }
        self.prefetched = next.wrapping_add(2 * end);
    }

    /// Starts to fetch where a next body of `len` bytes will lie, if it is long and that is free.
    #[inline]
    pub fn prefetch_body(&self, len: usize) {
        if (INLINE_BODY + 1..=self.region.layout.max_body()).contains(&len)
            && let placement = self.region.layout.place(self.written.data, len as u32)
            && self.has_room(self.written.halves, placement.end)
        {
            let body = self.region.at(self.region.long_body(placement));
            prefetch::lines(body, len, prefetch::for_write);
        }
    }

    /// Whether the consumer has released every message, and published that. A consumer publishes
    /// lazily, so this may stay false until it calls [`publish`](super::Consumer::publish).
    ///
    /// # Errors
    /// If the consumer is faulty.
    #[inline]
    pub fn is_drained(&mut self) -> Result<bool, Corrupt> {
        if self.released != self.written {
            self.refresh()?;
        }
        Ok(self.released == self.written)
    }

    /// Counting the one that is half written.
    #[inline]
    fn free_slots(&self) -> u32 {
        let taken = (self.written.halves | 1).wrapping_sub(self.released.halves);
        (self.region.layout.half_mask + 2 - taken) / 2
    }

    /// Whether the consumer has left all of the slot that half number `index` is in.
    #[inline]
    fn has_slot(&self, index: u32) -> bool {
        (index | 1).wrapping_sub(self.released.halves) <= self.region.layout.half_mask
    }

    #[inline]
    fn has_room(&self, index: u32, data_end: u32) -> bool {
        self.has_slot(index)
            && data_end.wrapping_sub(self.released.data) <= self.region.layout.data_bytes
    }

    #[cold]
    fn make_room(&mut self, index: u32, data_end: u32) -> Result<(), ReserveError> {
        self.refresh()?;
        if self.has_room(index, data_end) { Ok(()) } else { Err(ReserveError::Full) }
    }

    fn refresh(&mut self) -> Result<(), Corrupt> {
        let (halves, data) = split(self.region.position().load(Ordering::Acquire));
        let between = |old: u32, new: u32, end: u32| new.wrapping_sub(old) <= end.wrapping_sub(old);
        if !between(self.released.halves, halves, self.written.halves)
            || !between(self.released.data, data, self.written.data)
        {
            return Err(Corrupt::Position);
        }
        self.released = Position { halves, data };
        Ok(())
    }

    /// Jumps to a position that would take too long to reach by sending.
    #[cfg(test)]
    pub(super) fn start_at(&mut self, position: Position) {
        (self.written, self.released) = (position, position);
        self.region.position().store(join(position.halves, position.data), Ordering::Relaxed);
        let layout = self.region.layout;
        for index in (0..=layout.half_mask).map(|i| position.halves.wrapping_add(i)) {
            let control = &self.region.half(index).words.control;
            control.store(layout.previous_lap(index).into(), Ordering::Relaxed);
        }
    }
}

/// Publishes the message that follows `used` halves, once `fill` has had its inline body.
#[inline(always)]
fn publish(region: &Region, used: u32, head: [u64; 2], len: usize, fill: impl FnOnce(*mut u8)) {
    let (layout, start) = (region.layout, Seat::after(used, len).start);
    let (half, second) = (region.half(start), region.half(start | 1));
    if !fills_slot(len) {
        // The second half may hold the rest of an old body.
        second.words.control.store(layout.previous_lap(start).into(), Ordering::Relaxed);
    }
    fill(region.body_of(half));
    half.words.head[0].store(head[0], Ordering::Relaxed);
    half.words.head[1].store(head[1], Ordering::Relaxed);
    half.words.control.store(join(layout.lap(start), len as u32), Ordering::Release);
    if start != used {
        let skipped = &region.half(used).words.control;
        skipped.store(join(layout.lap(used), len as u32), Ordering::Release);
    }
}

/// Room for one message. Dropping it sends nothing.
///
/// Bytes of the body that are left unwritten hold whatever the ring held before.
#[derive(Debug)]
#[must_use = "nothing is sent until `commit`"]
pub struct Reservation<'a> {
    producer: &'a mut Producer,
    body: usize,
    len: u32,
    /// Published with the length.
    flags: u32,
    data_end: u32,
}

impl Reservation<'_> {
    /// The length of the body.
    #[inline]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// Whether the body has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The body, aligned to 8 and writable with [`len`](Self::len) initialised bytes while the
    /// reservation lives. If another process shares the ring, make no reference from it.
    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.producer.region.at(self.body)
    }

    /// Copies `bytes` into the body at `offset`.
    ///
    /// # Panics
    /// If they would pass the end of the body.
    #[inline(always)]
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        assert!(
            offset <= self.len() && bytes.len() <= self.len() - offset,
            "wrote past the end of the reserved body"
        );
        // SAFETY: the range is within the body, which `reserve` found free and inside the region.
        unsafe { self.producer.region.write(self.body + offset, bytes) }
    }

    /// Publishes the message.
    #[inline(always)]
    pub fn commit(self, head: [u64; 2]) {
        let Producer { region, written, .. } = self.producer;
        let len = (self.len | self.flags) as usize;
        publish(region, written.halves, head, len, |_| ());
        *written = Position { halves: Seat::after(written.halves, len).end, data: self.data_end };
    }
}
