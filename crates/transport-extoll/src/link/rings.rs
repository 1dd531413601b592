//! Packets of frames in a ring, and the credit for it. Nothing here touches the adapter.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use tagwire_transport::{Frame, Header, SpanMut, View};
use zerocopy::IntoBytes;

use crate::wire::{
    CREDITS, FRAME_HEAD, HEAD, Head, LONGEST_PACKET, RING, STAMP, in_ring, next_start, packet_len,
};

/// Credit goes back by itself once this share of either limit is owed.
const SHARE: usize = 4;

/// Our copy of the peer's ring. Credit for a packet also shows that the adapter has read it.
#[derive(Debug)]
pub(super) struct Outgoing {
    ring: SpanMut,
    /// Where each packet begins that is not known to be consumed.
    unconsumed: VecDeque<u64>,
    pub(super) sent: u64,
    /// Where the open packet begins, and the bytes of its frames.
    start: u64,
    frame_bytes: usize,
}

impl Outgoing {
    pub(super) fn new(ring: SpanMut) -> Self {
        Self {
            ring,
            unconsumed: VecDeque::with_capacity(CREDITS),
            sent: 0,
            start: 0,
            frame_bytes: 0,
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.frame_bytes > 0
    }

    pub(super) fn consumed(&self) -> u64 {
        self.sent - self.unconsumed.len() as u64
    }

    /// Adds a frame to the open packet, if that and the peer's ring have room.
    pub(super) fn append(&mut self, frame: Frame<'_>) -> bool {
        let len = packet_len(self.frame_bytes + FRAME_HEAD + frame.body_len());
        let taken = self.unconsumed.front().map_or(0, |oldest| (self.start - oldest) as usize);
        if len > LONGEST_PACKET || taken + len > RING || self.unconsumed.len() == CREDITS {
            return false;
        }
        let body_len = frame.body_len() as u32;
        let parts = [body_len.as_bytes(), frame.header.as_bytes(), frame.bytes].map(View::from);
        for part in parts.into_iter().chain([frame.lent]) {
            let place = self.ring.skip(in_ring(self.start) + HEAD + self.frame_bytes);
            self.frame_bytes += place.fill_from(part);
        }
        true
    }

    /// Ends the open packet, and returns its place in both rings.
    pub(super) fn seal(&mut self, nonce: u64, consumed: u32) -> Range<usize> {
        let frame_bytes = mem::take(&mut self.frame_bytes);
        let (at, len) = (in_ring(self.start), packet_len(frame_bytes));
        let head = Head { frame_bytes: frame_bytes as u32, consumed };
        self.ring.skip(at).fill_from(head.as_bytes().into());
        self.ring.skip(at + len - STAMP).fill_from(nonce.wrapping_add(self.sent).as_bytes().into());
        self.unconsumed.push_back(self.start);
        (self.start, self.sent) = (next_start(self.start + len as u64), self.sent + 1);
        at..at + len
    }

    /// A packet's credit may be older than a word's that was noted before it.
    pub(super) fn credit(&mut self, consumed: u32) -> Result<(), &'static str> {
        let count = (consumed.wrapping_sub(self.consumed() as u32) as i32).max(0) as usize;
        if count > self.unconsumed.len() {
            return Err("it returned credit for packets that were never sent");
        }
        self.unconsumed.drain(..count);
        Ok(())
    }
}

/// The ring that the peer puts into.
#[derive(Debug)]
pub(super) struct Incoming {
    ring: SpanMut,
    nonce: u64,
    /// How many packets have landed and are not consumed.
    pub(super) waiting: usize,
    consumed: u64,
    start: u64,
    /// `consumed` and `start` when credit last went back.
    returned: (u64, u64),
}

impl Incoming {
    pub(super) fn new(ring: SpanMut, nonce: u64) -> Self {
        Self { ring, nonce, waiting: 0, consumed: 0, start: 0, returned: (0, 0) }
    }

    /// Shows `each` the frames of the oldest packet that waits, and returns the credit in it.
    pub(super) fn consume(
        &mut self,
        mut each: impl FnMut(Header, View<'_>),
    ) -> Result<u32, &'static str> {
        const DAMAGED: &str =
            "a packet is damaged or out of order; check that routing is not adaptive";
        let mut packet = self.ring.view().skip(in_ring(self.start)).take(LONGEST_PACKET);
        let head: Head = packet.read().ok_or(DAMAGED)?;
        let len = packet_len(head.frame_bytes as usize);
        if packet.skip(len - HEAD - STAMP).read() != Some(self.nonce.wrapping_add(self.consumed)) {
            return Err(DAMAGED);
        }
        let mut frames = packet.take(head.frame_bytes as usize);
        while !frames.is_empty() {
            let (body_len, header) = frames.read::<u32>().zip(frames.read()).ok_or(DAMAGED)?;
            let body = Some(frames.take(body_len as usize));
            each(header, body.filter(|body| body.len() == body_len as usize).ok_or(DAMAGED)?);
            frames = frames.skip(body_len as usize);
        }
        (self.waiting, self.consumed) = (self.waiting - 1, self.consumed + 1);
        self.start = next_start(self.start + len as u64);
        Ok(head.consumed)
    }

    /// While it does not, a sender whose packets are all consumed has room for the longest.
    pub(super) fn owes_credit(&self) -> bool {
        self.consumed - self.returned.0 >= (CREDITS / SHARE) as u64
            || self.start - self.returned.1 >= (RING / SHARE) as u64
    }

    pub(super) fn return_credit(&mut self) -> u32 {
        self.returned = (self.consumed, self.start);
        self.consumed as u32
    }
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use super::*;
    use crate::wire::MAX_BODY;

    /// Both ends on one ring, so that sealing a packet is its put.
    fn ends() -> (Outgoing, Incoming, SpanMut) {
        // SAFETY: the memory is never freed, and only this thread has it.
        let ring = unsafe { SpanMut::from_raw(vec![0u8; RING].leak().as_mut_ptr(), RING) };
        (Outgoing::new(ring), Incoming::new(ring, 7), ring)
    }

    #[test]
    fn no_packet_is_overwritten_and_no_sender_is_left_without_room() {
        let _watchdog = tagwire_testkit::watchdog();
        let ((mut outgoing, mut incoming, _), mut sent) = (ends(), VecDeque::new());
        let noise = tagwire_testkit::pattern(60_000, 1);
        for (step, dice) in noise.chunks(3).enumerate() {
            let scale = [1, 8, 65][usize::from(dice[1] % 3)];
            let body = &noise[step..][..(usize::from(dice[0]) * scale).min(MAX_BODY)];
            let header = Header::from_words([0, step as u64]);
            while !outgoing.append(Frame::new(header, body)) {
                if outgoing.is_open() {
                    outgoing.seal(7, 0);
                    incoming.waiting += 1;
                    continue;
                }
                assert!(incoming.waiting > 0, "no room, and no credit is coming");
                let check = |header, body: View<'_>| {
                    assert_eq!(sent.pop_front(), Some((header, body.to_vec())));
                };
                incoming.consume(check).unwrap();
                if incoming.owes_credit() {
                    outgoing.credit(incoming.return_credit()).unwrap();
                }
            }
            sent.push_back((header, body.to_vec()));
            if dice[2] < 200 {
                outgoing.seal(7, 0);
                incoming.waiting += 1;
            }
        }
    }

    #[test]
    fn a_packet_keeps_its_bytes_and_damage_to_its_framing_is_an_error() {
        let _watchdog = tagwire_testkit::watchdog();
        for damaged in (0..4).chain(8..12).chain(32..40) {
            let (mut outgoing, mut incoming, ring) = ends();
            assert!(outgoing.append(Frame::new(Header::from_words([1, 2]), b"abc")));
            let packet = ring.view().take(outgoing.seal(7, 5).end).to_vec();
            let golden = b"\x17\0\0\0\x05\0\0\0\x03\0\0\0\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\
                           abc\0\x07\0\0\0\0\0\0\0";
            assert_eq!(packet, golden);
            ring.skip(damaged).fill_from([0xf0][..].into());
            incoming.waiting = 1;
            assert!(incoming.consume(|_, _| panic!("delivered")).is_err(), "byte {damaged}");
            assert!(outgoing.credit(2).is_err() && outgoing.credit(1).is_ok());
            assert!(outgoing.credit(0).is_ok() && outgoing.consumed() == 1);
        }
    }
}
