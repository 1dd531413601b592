//! Frames in packets, under credits.

use std::collections::VecDeque;

use tagwire_transport::internal::TakeFront;
use tagwire_transport::{Frame, Header, Pace, Sent, Sink, View};
use zerocopy::FromBytes;

use super::Link;
use crate::greeting::Route;
use crate::hub::{Hub, Operation, Packet, Shared};
use crate::wire::{Ask, Kind, MAX_BODY, MAX_WINDOW, PACKET, PREFIX, Tag, take_frame};

#[derive(Debug, Default)]
pub(super) struct Outgoing {
    pub(super) window: u8,
    pub(super) credits: u8,
    sequence: u8,
    /// The next packet, in the form of a batch.
    gathered: Vec<u8>,
    gathered_frames: usize,
    /// Packets that the library still has, with the queued frames in each.
    pub(super) sending: VecDeque<(Operation, usize)>,
    /// Queued frames that have departed, and are not yet reported.
    pub(super) departed: usize,
    /// Whether the last packet asked for all credits back.
    asked_for_credits: bool,
}

#[derive(Debug, Default)]
pub(super) struct Incoming {
    pub(super) window: u8,
    sequence: u8,
    owed: u8,
    owed_at_once: bool,
    /// Packets that came before their turn, or before the link started.
    pub(super) early: Vec<Packet>,
}

impl Outgoing {
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.gathered_frames == 0 && self.sending.is_empty()
    }
}

impl Incoming {
    #[inline]
    pub(super) fn owes_credits(&self) -> bool {
        self.owed >= self.window.div_ceil(2) || self.owed_at_once
    }
}

impl Link {
    #[inline(always)]
    pub(crate) fn send(&mut self, shared: &Shared, frame: Frame<'_>, pace: Pace) -> Sent {
        let len = frame.body_len();
        let has_room = self.outgoing.gathered.len() + len <= MAX_BODY;
        if self.target().is_none() || !has_room && !self.make_room(shared, len) {
            return Sent::Full;
        }
        let gathered = &mut self.outgoing.gathered;
        if gathered.capacity() == 0 {
            gathered.reserve_exact(PACKET);
        }
        gathered.extend_from_slice(&(len as u32).to_le_bytes());
        for word in frame.header.to_words() {
            gathered.extend_from_slice(&word.to_le_bytes());
        }
        View::from(frame.bytes).append_to(gathered);
        frame.lent.append_to(gathered);
        self.outgoing.gathered_frames += 1;
        if pace == Pace::Gather { Sent::Queued } else { self.send_last_gathered(shared) }
    }

    #[inline(never)]
    fn make_room(&mut self, shared: &Shared, len: usize) -> bool {
        assert!(len <= MAX_BODY, "a frame's body is longer than `max_body`");
        self.flush(&mut shared.lock());
        self.outgoing.gathered_frames == 0
    }

    /// Flushes, and says what became of the frame that was gathered last.
    #[inline(never)]
    fn send_last_gathered(&mut self, shared: &Shared) -> Sent {
        let mut hub = shared.lock();
        self.flush(&mut hub);
        if !self.outgoing.sending.is_empty() {
            hub.progress();
            self.reap_packets(&mut hub);
        }
        if !self.outgoing.is_idle() || self.error.is_some() {
            return Sent::Queued;
        }
        self.outgoing.departed -= 1;
        Sent::Gone
    }

    pub(crate) fn lacks_credit(&self) -> bool {
        self.target().is_some() && self.outgoing.credits == 0
    }

    /// Sends the gathered frames, if there is a credit.
    #[inline]
    pub(crate) fn flush(&mut self, hub: &mut Hub) {
        if self.outgoing.gathered_frames > 0 {
            self.send_gathered(hub);
        }
    }

    /// On an adapter, a packet that has left may still need sending again by this process, so
    /// only its credit shows that it arrived.
    pub(crate) fn is_settled(&mut self, hub: &mut Hub) -> bool {
        self.flush(hub);
        self.reap_packets(hub);
        let unconfirmed =
            self.route == Route::Adapter && self.outgoing.credits < self.outgoing.window;
        if unconfirmed && self.outgoing.is_idle() && !self.outgoing.asked_for_credits {
            self.send_gathered(hub);
        }
        self.error.is_some() || self.outgoing.is_idle() && !unconfirmed
    }

    #[inline]
    fn send_gathered(&mut self, hub: &mut Hub) {
        let Some(to) = self.target().filter(|_| self.outgoing.credits > 0) else { return };
        let frames = self.outgoing.gathered_frames;
        let (kind, skip) = if frames == 1 { (Kind::Single, PREFIX) } else { (Kind::Batch, 0) };
        let tag = self.tag(kind);
        let outgoing = &mut self.outgoing;
        match hub.send_packet(to, tag, &mut outgoing.gathered, skip) {
            Ok(None) => outgoing.departed += frames,
            Ok(Some(operation)) => outgoing.sending.push_back((operation, frames)),
            Err(reason) => return self.break_off(reason),
        }
        outgoing.credits -= 1;
        outgoing.sequence = outgoing.sequence.wrapping_add(1);
        (outgoing.gathered_frames, outgoing.asked_for_credits) = (0, frames == 0);
    }

    pub(super) fn reap_packets(&mut self, hub: &mut Hub) {
        while let Some((operation, frames)) =
            self.outgoing.sending.take_front_if(|(operation, _)| hub.is_done(operation))
        {
            self.outgoing.departed += frames;
            if hub.release(operation).is_none() {
                self.break_off("the PSM library failed to send a packet".into());
            }
        }
    }

    pub(super) fn return_credits(&mut self, hub: &mut Hub) {
        if let Some(to) = self.target().filter(|_| self.incoming.owes_credits())
            && let Err(reason) = hub.send_signal(to, self.tag(Kind::Credit), &[])
        {
            self.break_off(reason);
        }
    }

    /// The tag of a packet that is about to be sent. It carries the credits that are owed.
    #[inline]
    pub(super) fn tag(&mut self, kind: Kind) -> u64 {
        self.incoming.owed_at_once = false;
        let credits = std::mem::take(&mut self.incoming.owed);
        Tag { kind, credits, sequence: self.outgoing.sequence, channel: self.their_channel }
            .encode()
    }

    /// Deals with `packet` and any that were waiting for it. Their buffers go to `spent`.
    #[inline]
    pub(crate) fn receive(
        &mut self,
        packet: Packet,
        sink: &mut impl Sink,
        spent: &mut Vec<Vec<u8>>,
    ) {
        let mut next = Some(packet);
        while let Some(packet) = next.take().filter(|_| !self.deaf) {
            let Some(tag) = Tag::decode(packet.tag) else {
                return self.reject("a malformed packet");
            };
            let has_frames = matches!(tag.kind, Kind::Single | Kind::Batch);
            if !self.started || has_frames && tag.sequence != self.incoming.sequence {
                return self.postpone(packet);
            }
            if let Err(what) = self.unpack(tag, &packet.bytes, sink) {
                return self.reject(what);
            }
            spent.push(packet.bytes);
            if !self.incoming.early.is_empty() {
                next = self.next_in_turn();
            }
        }
    }

    #[inline]
    fn unpack(
        &mut self,
        tag: Tag,
        mut bytes: &[u8],
        sink: &mut impl Sink,
    ) -> Result<(), &'static str> {
        if tag.credits > self.outgoing.window - self.outgoing.credits {
            return Err("more credits than it was owed");
        }
        self.outgoing.credits += tag.credits;
        match tag.kind {
            Kind::Credit => return Ok(()),
            Kind::Ask => {
                let ask =
                    Ask::read_from_bytes(bytes).map_err(|_| "a malformed request for data")?;
                return self.offers.note(ask, self.route);
            }
            _ if self.incoming.owed == self.incoming.window => return Err(BEYOND_CREDIT),
            Kind::Single => {
                let (words, body) = <[u64; 2]>::read_from_prefix(bytes).map_err(|_| CUT_FRAME)?;
                sink.frame(self.id, Header::from_words(words), body.into(), 0);
            }
            Kind::Batch => {
                self.incoming.owed_at_once |= bytes.is_empty();
                while !bytes.is_empty() {
                    let (header, body) = take_frame(&mut bytes).ok_or(CUT_FRAME)?;
                    sink.frame(self.id, header, body.into(), 0);
                }
            }
        }
        self.incoming.sequence = self.incoming.sequence.wrapping_add(1);
        self.incoming.owed += 1;
        Ok(())
    }

    #[cold]
    fn postpone(&mut self, packet: Packet) {
        if self.incoming.early.len() >= usize::from(MAX_WINDOW) {
            return self.reject(BEYOND_CREDIT);
        }
        self.incoming.early.push(packet);
    }

    #[cold]
    fn next_in_turn(&mut self) -> Option<Packet> {
        let Incoming { early, sequence, .. } = &mut self.incoming;
        let is_next =
            |packet: &Packet| Tag::decode(packet.tag).is_some_and(|tag| tag.sequence == *sequence);
        early.iter().position(is_next).map(|index| early.swap_remove(index))
    }
}

const BEYOND_CREDIT: &str = "more packets than it had credits for";
const CUT_FRAME: &str = "a frame that is cut short";
