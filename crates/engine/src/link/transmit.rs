//! Turns a link's waiting operations into frames.

use tagwire_transport::internal::Claim;
use tagwire_transport::{Frame, Header, LinkId, Pace, Sent, Span};

use super::outbound::{Job, Outbound, Stage};
use super::state::Phase;
use crate::credit::Credit;
use crate::engine::{Caller, Sender};
use crate::slab::{Handle, OutKey};
use crate::wire::{Transfer, flag, header, kind};
use crate::{Action, Engine, Wire};

/// The most rounds on one link in one call, so that other links and arriving frames get a turn.
const BURST: usize = 256;

/// The same for streams' bytes, which a wire with long frames and a quick reader never refuses.
const BURST_BYTES: usize = 4 << 20;

/// How much a stream sends before the next has its turn. A longer write may be overtaken too.
const TURN: usize = 1 << 20;

/// The longest message with a standby offer that a post copies. Its receiver could not read it in
/// less time, since that takes a system call.
const MAX_SENT_BY_POST: usize = 40 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    Moved,
    /// Nothing to send, or it waits for something other than the wire.
    Idle,
    Full,
}

impl Engine {
    /// Sends what waits on the links that were listed. Returns whether that was anything.
    pub(crate) fn transmit_listed(&mut self, wire: &mut impl Wire, caller: Caller) -> bool {
        let is_polling = caller == Caller::MakesProgress;
        let (pace, mut moved) = (if is_polling { Pace::Gather } else { Pace::Now }, false);
        for _ in 0..self.links.listed.len() {
            let Some(id) = self.links.listed.pop_front() else { break };
            self.links[id].state.listed = false;
            moved |= self.transmit(wire, id, pace, caller);
            if self.take_over(wire, id, is_polling) {
                moved = true;
                // The program may learn of the end of a transfer in this call, so its sender must too.
                if !self.links[id].state.control.is_empty() {
                    self.transmit(wire, id, pace, caller);
                }
            }
        }
        moved
    }

    /// Sends what the link has room and credit for. Returns whether that was anything.
    pub(crate) fn transmit(
        &mut self,
        wire: &mut impl Wire,
        id: LinkId,
        pace: Pace,
        caller: Caller,
    ) -> bool {
        if self.links.get(id).is_none_or(|link| link.state.max_body == 0) {
            return false;
        }
        let mut sender = Sender { engine: self, wire, id, pace, caller, streamed: 0 };
        let mut moved = false;
        for _ in 0..BURST {
            match sender.round(&mut moved) {
                Step::Moved if sender.streamed >= BURST_BYTES => break,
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
        if link.is_over() {
            return Step::Idle;
        }
        let step = if !link.state.control.is_empty() {
            self.control()
        } else if link.window.is_due() {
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
        let streams_first = self.engine.links[self.id].state.is_streams_turn;
        for is_stream in [streams_first, !streams_first] {
            match if is_stream { self.stream() } else { self.requests() } {
                Step::Idle => {}
                Step::Full => return Step::Full,
                Step::Moved => {
                    self.engine.links[self.id].state.is_streams_turn = !is_stream;
                    return Step::Moved;
                }
            }
        }
        self.when_idle()
    }

    /// Lists and the ordered operations take turns, so that neither gets all of the credit.
    fn requests(&mut self) -> Step {
        let state = &self.engine.links[self.id].state;
        if state.lists.is_empty() {
            return self.ordered();
        }
        for is_list in [state.is_lists_turn, !state.is_lists_turn] {
            let envelopes = self.engine.links[self.id].allowance.envelopes();
            let step = if is_list { self.list() } else { self.ordered() };
            let link = &mut self.engine.links[self.id];
            if link.allowance.envelopes() < envelopes {
                link.state.is_lists_turn = !is_list;
            }
            if step != Step::Idle {
                return step;
            }
        }
        Step::Idle
    }

    fn control(&mut self) -> Step {
        let link = &mut self.engine.links[self.id];
        let Some(control) = link.state.control.pop_front() else { return Step::Idle };
        let frame = Frame::new(control.header, &control.body);
        if link.send(self.wire, self.id, frame, self.pace) == Sent::Full {
            link.state.control.push_front(control);
            return Step::Full;
        }
        match (control.header.kind, link.state.phase) {
            (kind::HELLO, Phase::Connecting) => link.state.phase = Phase::Open,
            (kind::CLOSE, _) => link.state.phase = Phase::Closed,
            _ => {}
        }
        Step::Moved
    }

    fn when_idle(&mut self) -> Step {
        if self.engine.return_credit(self.id) {
            return Step::Moved;
        }
        let state = &self.engine.links[self.id].state;
        if state.phase != Phase::Closing || state.unfinished > 0 {
            return Step::Idle;
        }
        self.engine.links.tell(self.id, header(kind::CLOSE, 0), &[]);
        Step::Moved
    }

    fn stream(&mut self) -> Step {
        let Some(&key) = self.engine.links[self.id].state.streams.front() else {
            return Step::Idle;
        };
        let can_wait = |op: &Outbound| op.standby.is_some() && op.len > MAX_SENT_BY_POST;
        if self.caller == Caller::Posts && self.engine.outbound.get(key).is_some_and(can_wait) {
            self.engine.links.list(self.id);
            return Step::Idle;
        }
        let unsent = |engine: &Engine| engine.outbound.get(key).map_or(0, |op| op.unsent);
        let before = unsent(self.engine);
        let step = match self.engine.outbound.get(key).map(|op| (op.stage, &op.job)) {
            Some((Stage::Queued, &Job::Reply { to, .. })) => {
                self.announce(key, header(kind::REPLY, to), Transfer::default(), Credit::NONE, true)
            }
            Some(_) => self.data(key),
            None => Step::Moved,
        };
        let (goes_on, sent) = (self.has_frames(key), before - unsent(self.engine));
        let link = &mut self.engine.links[self.id];
        link.state.turn_bytes += sent;
        self.streamed += sent;
        if !goes_on || link.state.turn_bytes >= TURN {
            link.state.turn_bytes = 0;
            link.state.streams.pop_front();
            link.state.streams.extend(goes_on.then_some(key));
        }
        step
    }

    fn ordered(&mut self) -> Step {
        let Some(&key) = self.engine.links[self.id].state.ordered.front() else {
            return Step::Idle;
        };
        let step = match self.engine.outbound.get(key).map(|op| (op.stage, op.action())) {
            Some((Stage::Streaming, Some(Action::Atomic { .. })) | (Stage::Queued, _)) => {
                self.request(key)
            }
            Some(_) => self.data(key),
            None => Step::Moved,
        };
        let has_frames = self.has_frames(key);
        if !has_frames || self.may_be_overtaken(&self.engine.outbound[key]) {
            let (op, link) = (self.engine.outbound.get_mut(key), &mut self.engine.links[self.id]);
            link.state.ordered.pop_front();
            link.state.streams.extend(has_frames.then_some(key));
            link.state.in_order -=
                usize::from(op.is_some_and(|op| std::mem::take(&mut op.is_in_order)));
        }
        step
    }

    /// Whether the rest of the oldest operation becomes a stream. Long messages otherwise stay in
    /// line, since a receiver that takes them one at a time would have to copy those that mingle.
    fn may_be_overtaken(&self, op: &Outbound) -> bool {
        let state = &self.engine.links[self.id].state;
        let holds_up_short_one = || {
            let next = state.ordered.get(1).and_then(|&key| self.engine.outbound.get(key));
            state.streams.is_empty() && next.is_some_and(|next| next.len <= TURN)
        };
        let is_bulk = op.has_begun() && op.unsent > TURN;
        let is_message = matches!(op.action(), Some(Action::Send(_)));
        op.standby.is_some() || is_bulk && (op.is_write() || is_message && holds_up_short_one())
    }

    fn has_frames(&self, key: OutKey) -> bool {
        let op = self.engine.outbound.get(key);
        op.is_some_and(|op| matches!(op.stage, Stage::Queued | Stage::Streaming))
    }

    /// Sends the first frame of the oldest operation, or the next piece of an atomic.
    fn request(&mut self, key: OutKey) -> Step {
        let (op, link) = (&self.engine.outbound[key], &self.engine.links[self.id]);
        if let Job::Ping { lacks, .. } = op.job {
            return self.ping(key, lacks);
        }
        if !matches!(op.job, Job::User { .. }) || op.is_before_its_fence() && link.state.begun > 0 {
            return Step::Idle;
        }
        if let Some(step) = self.direct(key) {
            return step;
        }
        let (op, link) = (&self.engine.outbound[key], &self.engine.links[self.id]);
        let Some(action) = op.action() else { return Step::Idle };
        if !matches!(action, Action::Flush) && !link.allowance.covers(Credit::ENVELOPE) {
            return if self.engine.ask_for_credit(self.id) { Step::Moved } else { Step::Idle };
        }
        match *action {
            Action::Send(message) => self.message(key, message),
            _ if op.list.is_some() => self.begin_list(key),
            Action::Write { key: region, offset, data } => self.write(key, region, offset, data),
            Action::Read { key: region, offset, .. } => self.read(key, region, offset),
            Action::Atomic { .. } => self.atomic(key),
            Action::Flush if link.state.begun_rma > 0 => Step::Idle,
            Action::Flush => {
                self.engine.finish_outbound(key, Ok(()));
                Step::Moved
            }
        }
    }

    fn data(&mut self, key: OutKey) -> Step {
        let (op, max_body) =
            (&self.engine.outbound[key], self.engine.links[self.id].state.max_body);
        let count = op.source.next_frame(op.unsent, max_body);
        let at = op.len - op.source.len();
        let claim = op.standby.map_or(Claim::Granted, |it| self.wire.claim(self.id, it, at, count));
        match claim {
            Claim::Granted if self.emit(key, header(kind::DATA, key.bits()), &[], count) => {}
            Claim::Granted | Claim::Full => return Step::Full,
            Claim::TakenUpTo(end) => {
                let op = &mut self.engine.outbound[key];
                op.advance((end - at).min(op.unsent));
                // A receiver that has taken the last bytes says so.
                op.awaits_answer |= op.unsent == 0;
            }
        }
        let op = &mut self.engine.outbound[key];
        if op.unsent == 0 {
            op.standby.take().into_iter().for_each(|offer| self.wire.revoke(self.id, offer));
            self.engine.all_sent(self.id, key);
        }
        Step::Moved
    }

    /// Sends `prefix` and the operation's next `count` bytes: lent if they lie in one piece, else
    /// packed. Returns whether the wire took the frame.
    pub(crate) fn emit(
        &mut self,
        key: OutKey,
        header: Header,
        prefix: &[u8],
        count: usize,
    ) -> bool {
        let Engine { outbound, links, .. } = &mut *self.engine;
        let mut scratch = std::mem::take(&mut links.scratch);
        let (op, link) = (&mut outbound[key], &mut links[self.id]);
        let front = op.source.front();
        let frame = if front.len() >= count {
            Frame { header, bytes: prefix, lent: front.take(count) }
        } else {
            op.source.pack_frame(prefix, count, &mut scratch);
            Frame { header, bytes: &scratch, lent: Span::EMPTY }
        };
        // An announcement travels with the data behind it.
        let alone = count > 0 || header.flags & flag::RENDEZVOUS != 0 || op.source.len() == 0;
        let sent =
            link.send(self.wire, self.id, frame, if alone { self.pace } else { Pace::Gather });
        let departs_at = if sent == Sent::Queued { link.state.queued } else { 0 };
        if sent == Sent::Full && front.len() < count {
            op.source.keep_frame(prefix, &mut scratch);
        }
        links.scratch = scratch;
        if sent == Sent::Full {
            return false;
        }
        op.departs_at = departs_at;
        op.advance(count);
        true
    }

    /// Accounts for a request that has left.
    pub(crate) fn begin(&mut self, key: OutKey, cost: Credit, awaits_answer: bool) {
        let (outbound, link) = (&mut self.engine.outbound, &mut self.engine.links[self.id]);
        link.allowance.spend(cost);
        if !outbound[key].has_begun() {
            link.state.awaiting.add(key, |key| outbound.get(key).is_some());
        }
        let op = &mut outbound[key];
        if let Some(action) = op.action().filter(|_| !op.has_begun()) {
            link.state.begun += 1;
            link.state.begun_rma += usize::from(action.is_rma());
            if let Job::User { .. } = op.job {
                link.state.traffic.count_sent(op.len);
            }
        }
        (op.stage, op.awaits_answer) = (Stage::Streaming, awaits_answer);
    }
}

impl Outbound {
    /// Whether all of its source can go in one frame behind `prefix` bytes.
    pub(crate) fn fits(&self, prefix: usize, max_body: usize) -> bool {
        let source = &self.source;
        let packable = source.len() <= source.max_packed() || source.contiguous().is_some();
        packable && source.len().saturating_add(prefix) <= max_body
    }
}
