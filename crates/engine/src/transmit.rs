//! Turns a link's waiting operations into frames.

use tagwire_transport::{Frame, Header, LinkId, Offer, Pace, Sent, Span};
use zerocopy::IntoBytes;

use crate::budget::Credit;
use crate::frames::{ATOMIC_PIECE, MAX_PUSH, Transfer, flag, header, kind};
use crate::link::Phase;
use crate::outbound::{Job, Stage};
use crate::slab::{Handle, OutKey};
use crate::{Action, Engine, Gather, Level, Outgoing, Wire};

/// The most rounds on one link in one call, so that other links and arriving frames get a turn.
const BURST: usize = 256;

/// How much a stream sends before the next has its turn. A longer write may be overtaken too.
const TURN: usize = 1 << 20;

/// Segments shorter than this are packed with their neighbours, up to `MAX_PACKED` at a time.
const PACK_BELOW: usize = 2048;
const MAX_PACKED: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Moved,
    /// Nothing to send, or it waits for something other than the wire.
    Idle,
    Full,
}

/// One link, during one call.
struct Sender<'a, W> {
    engine: &'a mut Engine,
    wire: &'a mut W,
    id: LinkId,
    pace: Pace,
}

impl Engine {
    /// Sends what the link has room and credit for. Returns whether that was anything.
    pub(crate) fn transmit(&mut self, wire: &mut impl Wire, id: LinkId, pace: Pace) -> bool {
        if self.links.get(id).is_none_or(|link| link.max_body == 0) {
            return false;
        }
        let mut sender = Sender { engine: self, wire, id, pace };
        let mut moved = false;
        for _ in 0..BURST {
            match sender.round(&mut moved) {
                Step::Moved => {}
                Step::Idle => return moved,
                Step::Full => break,
            }
        }
        self.links.list(id);
        moved
    }
}

impl<W: Wire> Sender<'_, W> {
    /// Control first; then fetched data and new operations take turns.
    fn round(&mut self, moved: &mut bool) -> Step {
        let link = &self.engine.links[self.id];
        if matches!(link.phase, Phase::Closed | Phase::Failing) {
            return Step::Idle;
        }
        let step = if !link.control.is_empty() {
            self.control()
        } else if link.window.due {
            // Only with no control frame waiting: a peer that does not read gets no more credit.
            self.engine.grant(self.id);
            return Step::Moved;
        } else {
            self.take_turns()
        };
        *moved |= step == Step::Moved;
        step
    }

    /// Whichever had room last goes second, so that neither starves the other on a full wire.
    fn take_turns(&mut self) -> Step {
        let streams_first = self.engine.links[self.id].is_streams_turn;
        for is_stream in [streams_first, !streams_first] {
            match if is_stream { self.stream() } else { self.ordered() } {
                Step::Idle => {}
                Step::Full => return Step::Full,
                Step::Moved => {
                    self.engine.links[self.id].is_streams_turn = !is_stream;
                    return Step::Moved;
                }
            }
        }
        self.when_idle()
    }

    fn control(&mut self) -> Step {
        let link = &mut self.engine.links[self.id];
        let Some(control) = link.control.pop_front() else { return Step::Idle };
        let frame = Frame::new(control.header, &control.body);
        if link.send(self.wire, self.id, frame, self.pace) == Sent::Full {
            link.control.push_front(control);
            return Step::Full;
        }
        match (control.header.kind, link.phase) {
            (kind::HELLO, Phase::Connecting) => link.phase = Phase::Open,
            (kind::CLOSE, _) => link.phase = Phase::Closed,
            _ => {}
        }
        Step::Moved
    }

    fn when_idle(&mut self) -> Step {
        let link = &self.engine.links[self.id];
        if link.recalled {
            self.engine.return_credit(self.id);
        } else if link.phase == Phase::Closing && link.unfinished == 0 {
            self.engine.links.tell(self.id, header(kind::CLOSE, 0), &[]);
        } else {
            return Step::Idle;
        }
        Step::Moved
    }

    fn stream(&mut self) -> Step {
        let Some(&key) = self.engine.links[self.id].streams.front() else { return Step::Idle };
        let unsent = |engine: &Engine| engine.outbound.get(key).map_or(0, |op| op.unsent);
        let before = unsent(self.engine);
        let step = match self.engine.outbound.get(key).map(|op| (op.stage, &op.job)) {
            Some((Stage::Queued, &Job::Reply { to })) => {
                self.announce(key, header(kind::REPLY, to), Transfer::default(), Credit::NONE, true)
            }
            Some(_) => self.data(key),
            None => Step::Moved,
        };
        let (goes_on, sent) = (self.has_frames(key), before - unsent(self.engine));
        let link = &mut self.engine.links[self.id];
        link.turn_bytes += sent;
        if !goes_on || link.turn_bytes >= TURN {
            link.turn_bytes = 0;
            link.streams.pop_front();
            link.streams.extend(goes_on.then_some(key));
        }
        step
    }

    fn ordered(&mut self) -> Step {
        let Some(&key) = self.engine.links[self.id].ordered.front() else { return Step::Idle };
        let step = match self.engine.outbound.get(key).map(|op| (op.stage, op.action())) {
            Some((Stage::Pushing, Some(Action::Atomic { .. })) | (Stage::Queued, _)) => {
                self.request(key)
            }
            Some(_) => self.data(key),
            None => Step::Moved,
        };
        let has_frames = self.has_frames(key);
        let (op, link) = (self.engine.outbound.get_mut(key), &mut self.engine.links[self.id]);
        let is_bulk = op.as_ref().is_some_and(|op| {
            op.has_begun() && op.unsent > TURN && matches!(op.action(), Some(Action::Write { .. }))
        });
        if !has_frames || is_bulk {
            link.ordered.pop_front();
            link.streams.extend(has_frames.then_some(key));
            link.in_order -= usize::from(op.is_some_and(|op| std::mem::take(&mut op.is_in_order)));
        }
        step
    }

    fn has_frames(&self, key: OutKey) -> bool {
        let op = self.engine.outbound.get(key);
        op.is_some_and(|op| matches!(op.stage, Stage::Queued | Stage::Pushing))
    }

    /// Sends the first frame of the oldest operation, or the next piece of an atomic.
    fn request(&mut self, key: OutKey) -> Step {
        let (op, link) = (&self.engine.outbound[key], &mut self.engine.links[self.id]);
        let Job::User { action, fence, .. } = &op.job else { return Step::Idle };
        if *fence && !op.has_begun() && link.begun > 0 {
            return Step::Idle;
        }
        if !matches!(action, Action::Flush) && link.credit.envelopes == 0 {
            if std::mem::replace(&mut link.asked_for_credit, true) {
                return Step::Idle;
            }
            self.engine.links.tell(self.id, header(kind::WANT, 0), &[]);
            return Step::Moved;
        }
        match *action {
            Action::Send(message) => self.message(key, message),
            Action::Write { key: region, offset, data } => {
                let flags = flag::ACK_ARRIVAL | if data.is_some() { flag::DATA } else { 0 };
                let header = Header { flags, ..header(kind::WRITE, region.0) };
                let transfer = Transfer { offset, data: data.unwrap_or(0), ..Transfer::default() };
                self.announce(key, header, transfer, Credit::ENVELOPE, true)
            }
            Action::Read { key: region, offset, .. } => self.read(key, region.0, offset),
            Action::Atomic { .. } => self.atomic(key),
            Action::Flush if link.begun_rma > 0 => Step::Idle,
            Action::Flush => {
                self.engine.finish_outbound(key, Ok(()));
                Step::Moved
            }
        }
    }

    fn message(&mut self, key: OutKey, message: Outgoing) -> Step {
        let (op, link) = (&self.engine.outbound[key], &self.engine.links[self.id]);
        let (len, cost) = (op.len, Credit::for_message(op.len));
        let may_push = len <= MAX_PUSH && link.credit.covers(cost);
        let mut header = message.short_header();
        let data = message.data.unwrap_or(0);
        if may_push
            && message.level == Level::Reusable
            && fits(&op.source, message.prefix_len(), link.max_body)
        {
            if !self.emit(key, header, &data.as_bytes()[..message.prefix_len()], len) {
                return Step::Full;
            }
            self.begin(key, cost);
            self.engine.all_sent(self.id, key);
            return Step::Moved;
        }
        header.kind = kind::LONG;
        header.flags |= match message.level {
            Level::Reusable => 0,
            Level::Delivered => flag::ACK_ARRIVAL,
            Level::Matched => flag::ACK_MATCH,
        };
        self.announce(key, header, Transfer { data, ..Transfer::default() }, cost, may_push)
    }

    /// Starts a transfer. Its data is offered if the wire prefers that, else pushed if it may be,
    /// else held until the peer asks.
    fn announce(
        &mut self,
        key: OutKey,
        mut header: Header,
        transfer: Transfer,
        cost_of_push: Credit,
        may_push: bool,
    ) -> Step {
        let (op, max_body) = (&self.engine.outbound[key], self.engine.links[self.id].max_body);
        let transfer = Transfer { id: key.bits(), len: op.len, ..transfer };
        let long = op.source.contiguous().filter(|span| span.len() > max_body);
        let offer = long.and_then(|span| self.wire.offer(self.id, span));
        let push = may_push && offer.is_none();
        let whole = push && fits(&op.source, size_of::<Transfer>(), max_body);
        header.flags |= if push { 0 } else { flag::HELD };
        header.flags |= if offer.is_some() { flag::OFFERED } else { 0 };

        let mut prefix = [0; size_of::<Transfer>() + size_of::<Offer>()];
        let (front, back) = prefix.split_at_mut(size_of::<Transfer>());
        front.copy_from_slice(transfer.as_bytes());
        back.copy_from_slice(offer.unwrap_or_default().as_bytes());
        let prefix = if offer.is_some() { &prefix[..] } else { &prefix[..size_of::<Transfer>()] };
        if !self.emit(key, header, prefix, if whole { transfer.len } else { 0 }) {
            if let Some(offer) = offer {
                self.wire.revoke(self.id, offer);
            }
            return Step::Full;
        }
        self.begin(key, if push { cost_of_push } else { Credit { bytes: 0, ..cost_of_push } });
        let op = &mut self.engine.outbound[key];
        op.named = true;
        op.awaits_answer = header.flags & (flag::ACK_ARRIVAL | flag::ACK_MATCH) != 0;
        if !push {
            op.stage = Stage::Held(offer);
        } else if whole {
            self.engine.all_sent(self.id, key);
        }
        Step::Moved
    }

    fn read(&mut self, key: OutKey, region: u64, offset: usize) -> Step {
        let len = self.engine.outbound[key].len;
        let transfer = Transfer { id: key.bits(), len, data: 0, offset };
        if !self.emit(key, header(kind::READ, region), transfer.as_bytes(), 0) {
            return Step::Full;
        }
        self.begin(key, Credit::ENVELOPE);
        self.engine.outbound[key].awaits_answer = true;
        self.engine.all_sent(self.id, key);
        Step::Moved
    }

    fn atomic(&mut self, key: OutKey) -> Step {
        let Engine { outbound, links, scratch, .. } = &mut *self.engine;
        let (op, link) = (&mut outbound[key], &mut links[self.id]);
        let Job::User {
            action: Action::Atomic { key: region, offset, op: operation, scalar, compare, fetch },
            ..
        } = &mut op.job
        else {
            return Step::Idle;
        };
        let piece = op.unsent.min(ATOMIC_PIECE);
        let position = (op.len - op.unsent) as u64;
        let transfer = Transfer { id: key.bits(), len: op.len, data: position, offset: *offset };
        let header = Header {
            flags: if fetch.is_some() { flag::FETCHING } else { 0 },
            short: u16::from_le_bytes([*operation as u8, *scalar as u8]),
            ..header(kind::ATOMIC, region.0)
        };
        scratch.clear();
        scratch.extend_from_slice(transfer.as_bytes());
        op.source.pack(piece, scratch);
        compare.pack(piece, scratch);
        if link.send(self.wire, self.id, Frame::new(header, scratch), self.pace) == Sent::Full {
            return Step::Full;
        }
        op.source.advance(piece);
        compare.advance(piece);
        op.unsent -= piece;
        op.awaits_answer = true;
        let finished = op.unsent == 0;
        self.begin(key, Credit::ENVELOPE);
        if finished {
            self.engine.all_sent(self.id, key);
        }
        Step::Moved
    }

    fn data(&mut self, key: OutKey) -> Step {
        let (op, max_body) = (&self.engine.outbound[key], self.engine.links[self.id].max_body);
        let front = op.source.front().len();
        let count = if front >= PACK_BELOW.min(op.unsent) { front } else { MAX_PACKED };
        let count = count.min(op.unsent).min(max_body);
        if !self.emit(key, header(kind::DATA, key.bits()), &[], count) {
            return Step::Full;
        }
        if self.engine.outbound[key].unsent == 0 {
            self.engine.all_sent(self.id, key);
        }
        Step::Moved
    }

    /// Sends `prefix` and the operation's next `count` bytes: lent if they lie in one piece, else
    /// packed. Returns whether the wire took the frame.
    fn emit(&mut self, key: OutKey, header: Header, prefix: &[u8], count: usize) -> bool {
        let Engine { outbound, links, scratch, .. } = &mut *self.engine;
        let (op, link) = (&mut outbound[key], &mut links[self.id]);
        let frame = if op.source.front().len() >= count {
            Frame { header, bytes: prefix, lent: op.source.front().take(count) }
        } else {
            scratch.clear();
            scratch.extend_from_slice(prefix);
            op.source.pack(count, scratch);
            Frame { header, bytes: scratch, lent: Span::EMPTY }
        };
        // An announcement travels with the data behind it.
        let alone = count > 0 || header.flags & flag::HELD != 0 || op.source.len() == 0;
        match link.send(self.wire, self.id, frame, if alone { self.pace } else { Pace::Gather }) {
            Sent::Full => return false,
            Sent::Queued => op.departs_at = link.queued,
            Sent::Gone => op.departs_at = 0,
        }
        op.source.advance(count);
        op.unsent -= count;
        true
    }

    /// Accounts for a request that has left.
    fn begin(&mut self, key: OutKey, cost: Credit) {
        let (outbound, link) = (&mut self.engine.outbound, &mut self.engine.links[self.id]);
        link.credit -= cost;
        if !outbound[key].has_begun() {
            link.awaiting.add(key, |key| outbound.get(key).is_some());
        }
        let op = &mut outbound[key];
        if let Some(action) = op.action().filter(|_| !op.has_begun()) {
            link.begun += 1;
            link.begun_rma += usize::from(action.is_rma());
            link.traffic.count_sent(op.len);
        }
        op.stage = Stage::Pushing;
    }
}

/// Whether all of `source` can go in one frame behind `prefix` bytes.
fn fits(source: &Gather, prefix: usize, max_body: usize) -> bool {
    let packable = source.len() <= MAX_PACKED || source.contiguous().is_some();
    packable && source.len().saturating_add(prefix) <= max_body
}
