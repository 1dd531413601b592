//! Frames on their way out: gathering them into packets, and spending credit.

use std::collections::VecDeque;
use std::mem;
use std::task::Poll;

use tagwire_transport::{Frame, Header, View};
use zerocopy::IntoBytes;

use crate::ucp::{Endpoint, Error, Request};
use crate::wire::{Channel, ENVELOPE, Envelope, Kind, LENGTH, MAX_PACKET, WINDOW, cost};

/// The longest body that every transport of the library sends without a request.
pub(super) const TINY_BODY: usize = 32;

/// A batch with room for its envelope.
#[derive(Debug)]
struct Packet {
    bytes: Vec<u8>,
    frames: usize,
    /// Those of the frames that are the caller's.
    departures: usize,
}

#[derive(Debug)]
pub(super) struct Outbox {
    /// That of the next packet of frames.
    envelope: Envelope,
    credit: u32,
    /// The last one takes more frames.
    backlog: VecDeque<Packet>,
    /// What the library could not send at once, each with the departures that wait for it.
    in_flight: VecDeque<(Request, usize)>,
    /// Buffers to use again: for a packet of frames, and for any other.
    spare: Vec<u8>,
    notice: Vec<u8>,
    /// Not yet reported.
    pub(super) departed: usize,
    /// Frames were sent since the last flush of the endpoint began.
    is_dirty: bool,
    flushing: Option<Request>,
}

impl Outbox {
    pub(super) fn new(channel: Channel) -> Self {
        Self {
            envelope: Envelope { channel, sequence: 0 },
            credit: WINDOW,
            backlog: VecDeque::new(),
            in_flight: VecDeque::new(),
            spare: Vec::new(),
            notice: Vec::new(),
            departed: 0,
            is_dirty: true,
            flushing: None,
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.backlog.len() | self.in_flight.len() == 0
    }

    pub(super) fn awaits_library(&self) -> bool {
        !self.in_flight.is_empty()
    }

    pub(super) fn lacks_credit(&self) -> bool {
        self.credit < cost(MAX_PACKET)
    }

    /// Whether a frame with such a body needs no packet beyond those that wait.
    #[inline]
    pub(super) fn has_room(&self, body: usize) -> bool {
        let needed = LENGTH + size_of::<Header>() + body;
        self.backlog.back().is_none_or(|last| last.bytes.len() + needed <= MAX_PACKET)
    }

    /// Returns whether the peer had that much to return.
    pub(super) fn refund(&mut self, credit: u32) -> bool {
        let is_owed = credit <= WINDOW - self.credit;
        self.credit += if is_owed { credit } else { 0 };
        is_owed
    }

    #[inline]
    pub(super) fn append(&mut self, frame: Frame<'_>) {
        if self.backlog.is_empty() || !self.has_room(frame.body_len()) {
            let mut bytes = mem::take(&mut self.spare);
            bytes.clear();
            bytes.extend_from_slice(&[0; ENVELOPE]);
            self.backlog.push_back(Packet { bytes, frames: 0, departures: 0 });
        }
        let Some(packet) = self.backlog.back_mut() else { return };
        packet.bytes.extend_from_slice(&(frame.body_len() as u32).to_le_bytes());
        packet.bytes.extend_from_slice(frame.header.to_words().as_bytes());
        View::from(frame.bytes).append_to(&mut packet.bytes);
        frame.lent.append_to(&mut packet.bytes);
        packet.frames += 1;
        packet.departures += usize::from(frame.header.kind < Header::FIRST_PRIVATE_KIND);
    }

    /// Adds a private frame, whether or not there is room.
    pub(super) fn append_private(&mut self, kind: u8, name: u64, body: &[u8]) {
        self.append(Frame::new(Header { kind, word: name, ..Header::default() }, body));
    }

    /// Whether more private frames wait than the offers of two correct ends can cause.
    pub(super) fn is_swamped(&self) -> bool {
        self.backlog.len() > WINDOW as usize
    }

    /// Sends a lone frame of up to [`TINY_BODY`] bytes on the spot, or does nothing.
    #[inline]
    pub(super) fn send_tiny(&mut self, endpoint: &Endpoint, frame: Frame<'_>) -> bool {
        const BODY: usize = ENVELOPE + size_of::<Header>();
        let mut packet = [0; BODY + TINY_BODY];
        packet[..ENVELOPE].copy_from_slice(&self.envelope.to_bytes());
        packet[ENVELOPE..BODY].copy_from_slice(frame.header.to_words().as_bytes());
        let mut len = BODY;
        if !frame.bytes.is_empty() {
            len += View::from(frame.bytes).copy_to(&mut packet[BODY..]);
        }
        len += frame.lent.copy_to(&mut packet[len..]);
        let may_go = self.credit > 0 && self.is_empty();
        let is_gone = may_go && endpoint.try_send(Kind::Frame, &packet[..len]);
        if is_gone {
            self.spend(len);
        }
        is_gone
    }

    #[inline]
    fn spend(&mut self, len: usize) {
        self.credit -= cost(len);
        self.envelope.sequence = self.envelope.sequence.wrapping_add(1);
        self.is_dirty = true;
    }

    /// Sends a packet that needs neither credit nor order.
    pub(super) fn tell(
        &mut self,
        endpoint: &Endpoint,
        kind: Kind,
        what: &[u8],
    ) -> Result<(), Error> {
        self.notice.clear();
        self.notice.extend(self.envelope.to_bytes().iter().chain(what));
        let request = endpoint.send(kind, &mut self.notice, 0)?;
        self.in_flight.extend(request.map(|request| (request, 0)));
        Ok(())
    }

    /// Sends what the credit allows, and notes what has departed.
    pub(super) fn transmit(&mut self, endpoint: &Endpoint) -> Result<(), Error> {
        while let Some((request, departures)) = self.in_flight.front()
            && let Poll::Ready(outcome) = request.poll()
        {
            outcome?;
            self.departed += departures;
            self.in_flight.pop_front();
        }
        while let Some(packet) = self.backlog.front_mut() {
            // A lone frame needs no length, so the envelope takes its place.
            let (kind, from) =
                if packet.frames == 1 { (Kind::Frame, LENGTH) } else { (Kind::Batch, 0) };
            let (len, departures) = (packet.bytes.len() - from, packet.departures);
            if cost(len) > self.credit {
                break;
            }
            packet.bytes[from..][..ENVELOPE].copy_from_slice(&self.envelope.to_bytes());
            match (endpoint.send(kind, &mut packet.bytes, from)?, self.in_flight.back_mut()) {
                (Some(request), _) => self.in_flight.push_back((request, departures)),
                (None, Some((_, earlier))) => *earlier += departures,
                (None, None) => self.departed += departures,
            }
            self.spare = mem::take(&mut packet.bytes);
            self.backlog.pop_front();
            self.spend(len);
        }
        Ok(())
    }

    /// Whether every packet has reached the peer's memory.
    pub(super) fn settle(&mut self, endpoint: &Endpoint) -> Result<bool, Error> {
        self.transmit(endpoint)?;
        if self.is_empty() && mem::take(&mut self.is_dirty) {
            self.flushing = endpoint.flush()?;
        }
        let state = self.flushing.as_ref().map_or(Poll::Ready(Ok(())), Request::poll)?;
        Ok(self.is_empty() && state.is_ready())
    }
}
