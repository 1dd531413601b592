//! Cuts a link's incoming bytes into frames.

use rustix::io::Errno;
use tagwire_transport::internal::{TURN_BYTES, TURN_FRAMES};
use tagwire_transport::{Header, LinkError, LinkId, Sink, View};

use crate::socket::Socket;
use crate::wire::{self, ALIGN, Head, PREFIX};

/// Room in front of each read for the start of a frame that an earlier read brought.
const CARRY_ROOM: usize = (PREFIX + ALIGN + Header::WHOLE_BODY).next_multiple_of(64);
const WIDE_READ: usize = 128 << 10;
/// Enough to begin a frame behind a few small ones, and little to copy if it is large.
const NARROW_READ: usize = 2 << 10;
/// From this size, a read of its own costs a body less than a copy does.
const LARGE_BODY: usize = 24 << 10;
/// A turn's worth of the shortest frames.
const LEAST_WIDE_READ: usize = TURN_FRAMES * PREFIX.next_multiple_of(ALIGN);

/// A sleeper in mid-frame is woken for this much of the rest, and not for each packet.
const LOW_WATER: std::ops::RangeInclusive<usize> = 8 << 10..=64 << 10;

/// The size of the buffer that all links read into.
pub(crate) const SCRATCH: usize = CARRY_ROOM + ALIGN + WIDE_READ;

/// What a turn at reading came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Intake {
    Nothing,
    /// All that there was.
    All,
    /// A full turn's worth; there may be more.
    Part,
}

#[derive(Debug, Default)]
pub(crate) struct Reader {
    /// The start of a frame, too short to deliver.
    carry: Vec<u8>,
    /// What the sink still lacks of the frame that it was last given.
    missing: usize,
    /// The padding still to come behind that frame.
    padding: usize,
    /// The position in the stream, modulo [`ALIGN`]. Reads keep in step with it.
    phase: usize,
    /// The link is carrying large frames, so reading far ahead would only add a copy.
    narrow: bool,
    /// By how much a wide read is cut, so that it brings about a turn's worth of small frames.
    cut: u32,
    /// The poller waits for more than a byte, until the next read that brings any.
    has_low_water: bool,
}

impl Reader {
    #[inline]
    pub(crate) fn read(
        &mut self,
        link: LinkId,
        socket: &Socket,
        scratch: &mut [u8],
        sink: &mut impl Sink,
    ) -> Result<Intake, LinkError> {
        let (mut total, mut frames) = (0, 0);
        // A cut read may fall a little short of a turn, and another would bring twice the share.
        while total < TURN_BYTES && frames < TURN_FRAMES * 3 / 4 {
            let place = if self.missing > 0 { sink.place(link) } else { None };
            let place = place.map(|place| place.take(self.missing)).filter(|it| !it.is_empty());
            let placeable = place.map_or(0, |place| place.len());
            let ahead = match (self.narrow, place) {
                (false, _) => WIDE_READ - self.cut as usize,
                (true, Some(_)) => NARROW_READ,
                (true, None) => WIDE_READ.min(self.missing + NARROW_READ),
            };
            let landing = CARRY_ROOM + (self.phase + placeable) % ALIGN;
            let staging = &mut scratch[landing..][..ahead];
            let count = match place {
                Some(place) => socket.read_two(place, staging),
                None => socket.read(staging),
            };
            let count = match count {
                Ok(0) => return Err(LinkError::Ended),
                Ok(count) => count,
                Err(Errno::AGAIN) if total == 0 => return Ok(Intake::Nothing),
                Err(Errno::AGAIN) => return Ok(Intake::All),
                Err(error) => return Err(LinkError::from_socket(error)),
            };
            if std::mem::take(&mut self.has_low_water) {
                socket.set_low_water(1);
            }
            self.phase = (self.phase + count) % ALIGN;
            let placed = count.min(placeable);
            if placed > 0 {
                self.missing -= placed;
                sink.placed(link, placed);
            }
            let (start, staged) = (landing - self.carry.len(), count - placed);
            if staged == NARROW_READ && self.missing == 0 {
                // Small frames fill the narrow read, unless `deliver` finds a large one in it.
                self.narrow = false;
            }
            View::from(&self.carry[..]).copy_to(&mut scratch[start..]);
            let begun = self.deliver(link, scratch[start..landing + staged].into(), sink)?;
            if begun > TURN_FRAMES || staged == ahead {
                let fair = (count * TURN_FRAMES).div_ceil(begun.max(1));
                self.cut = (WIDE_READ - fair.clamp(LEAST_WIDE_READ, WIDE_READ)) as u32;
            }
            if staged < ahead {
                return Ok(Intake::All);
            }
            (total, frames) = (total + count, frames + begun);
        }
        Ok(Intake::Part)
    }

    /// Returns how many frames began.
    #[inline]
    fn deliver(
        &mut self,
        link: LinkId,
        mut bytes: View<'_>,
        sink: &mut impl Sink,
    ) -> Result<usize, LinkError> {
        let mut begun = 0;
        let more = bytes.take(self.missing);
        if !more.is_empty() {
            self.missing -= more.len();
            bytes = bytes.skip(more.len());
            sink.more(link, more);
        }
        loop {
            let padding = self.padding.min(bytes.len());
            self.padding -= padding;
            bytes = bytes.skip(padding);

            let mut rest = bytes;
            let Some(Head { header, body_len, padding }) = wire::decode(&mut rest)? else { break };
            self.narrow |= body_len >= LARGE_BODY;
            let body = rest.take(body_len);
            if body.len() < body_len.min(Header::WHOLE_BODY) {
                break;
            }
            (self.missing, self.padding) = (body_len - body.len(), padding);
            bytes = rest.skip(body_len);
            sink.frame(link, header, body, self.missing);
            begun += 1;
        }
        self.carry.clear();
        if !bytes.is_empty() {
            self.carry.reserve_exact(CARRY_ROOM);
            bytes.append_to(&mut self.carry);
        }
        Ok(begun)
    }

    /// The caller is about to sleep.
    pub(crate) fn arm(&mut self, socket: &Socket) {
        if self.missing >= *LOW_WATER.start() && !std::mem::replace(&mut self.has_low_water, true) {
            socket.set_low_water(self.missing.min(*LOW_WATER.end()));
        }
    }

    /// Gives back the memory that a quiet link does not need.
    pub(crate) fn rest(&mut self) {
        self.carry.shrink_to_fit();
    }
}
