//! How far the sender walks into the data area before it starts again at the front.
//!
//! A long lap is faster, since the reader's core has let go of a line before it is rewritten. A
//! short one takes less memory. So the lap follows what is in flight, within the link's share.

use tagwire_ring::spsc::{Producer, Reservation, ReserveError};

use crate::layout::DATA_BYTES;

/// With this much in flight, the copies decide the speed, and a link takes all of its share.
pub(crate) const MIN_BULK: usize = 4096;
/// With less, the lap is this many times what is in flight.
const SHORT_LAP: usize = 64;
/// Whatever the share, it is this many times. The body that rewinds then finds room, and leaves
/// some for those that follow it.
const LEAST_LAP: usize = 3;
/// A rewind costs a cache miss, so no lap has fewer bytes.
const MIN_LAP_BYTES: usize = 16 << 10;

#[derive(Debug)]
pub(crate) struct Reach {
    can_rewind: bool,
    /// A body that would end beyond this makes the sender look at the reader's position.
    limit: usize,
    /// The most bytes that were seen in flight in this period.
    in_flight: usize,
    share: usize,
    /// How far the area was written in this period, and in the two before.
    written: [usize; 3],
    /// How far it may have pages, apart from those of this period.
    resident: usize,
}

impl Reach {
    pub(crate) fn new(can_rewind: bool) -> Self {
        Self { can_rewind, limit: 0, in_flight: 0, share: DATA_BYTES, written: [0; 3], resident: 0 }
    }

    /// Whether a body of `len` bytes can go behind the last without more ado.
    #[inline(always)]
    pub(crate) fn has_lap_left(&self, ring: &Producer, len: usize) -> bool {
        ring.data_offset() + len <= self.limit
    }

    /// Finds room in `ring` for a long body.
    #[inline(always)]
    pub(crate) fn reserve<'a>(
        &mut self,
        ring: &'a mut Producer,
        len: usize,
    ) -> Result<Reservation<'a>, ReserveError> {
        let end = ring.data_offset() + len;
        if !self.has_lap_left(ring, len) && self.must_rewind(ring, len)? {
            self.written[0] = self.written[0].max(len);
            return ring.reserve_at_start(len);
        }
        self.written[0] = self.written[0].max(end);
        ring.reserve(len)
    }

    #[cold]
    fn must_rewind(&mut self, ring: &mut Producer, len: usize) -> Result<bool, ReserveError> {
        let offset = ring.data_offset();
        // What is unread of the last lap may be mostly skipped bytes.
        self.expect(ring.unread_data()?.min(offset) + len);
        let wanted =
            if self.in_flight < MIN_BULK { SHORT_LAP * self.in_flight } else { DATA_BYTES };
        let lap = wanted.min(self.share).max(LEAST_LAP * self.in_flight).max(MIN_LAP_BYTES);
        self.limit = if self.can_rewind && lap < DATA_BYTES { lap } else { usize::MAX };
        Ok(offset + len > self.limit)
    }

    /// Notes that `len` bytes are in flight, or about to be.
    pub(crate) fn expect(&mut self, len: usize) {
        self.in_flight = self.in_flight.max(len.min(DATA_BYTES));
    }

    /// Whether the lap ends before the area does.
    #[inline]
    pub(crate) fn is_short(&self) -> bool {
        self.limit < DATA_BYTES
    }

    pub(crate) fn set_share(&mut self, share: usize) {
        if std::mem::replace(&mut self.share, share) != share {
            self.limit = 0;
        }
    }

    /// Forgets the oldest period, and the peak of the last.
    pub(crate) fn begin_period(&mut self) {
        let [last, before, _] = self.written;
        self.resident = self.resident.max(last.min(DATA_BYTES));
        (self.written, self.in_flight, self.limit) = ([0, last, before], 0, 0);
    }

    /// Whether the area was written in a period that is still remembered.
    pub(crate) fn is_in_use(&self) -> bool {
        self.written != [0; 3]
    }

    /// Whether the area has pages from earlier periods.
    pub(crate) fn has_old_pages(&self) -> bool {
        self.resident > 0
    }

    /// If the area has pages that it can do without, says where they begin.
    pub(crate) fn shrink(&mut self, ring: &mut Producer) -> Option<usize> {
        let used = self.written.into_iter().fold(0, usize::max);
        if used >= self.resident {
            return None;
        }
        let unread_end = match ring.unread_data().ok()? {
            0 => 0,
            unread if unread <= ring.data_offset() => ring.data_offset(),
            _ => DATA_BYTES,
        };
        let kept = used.max(unread_end);
        (kept < self.resident).then(|| {
            self.resident = kept;
            kept
        })
    }
}
