//! A started link.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{compiler_fence, fence};
use std::time::Instant;

use tagwire_ring::spsc::{INLINE_BODY, ReserveError};
use tagwire_transport::internal::{TURN_BYTES, TURN_FRAMES, cold_path};
use tagwire_transport::{Frame, Header, LinkError, LinkId, Sent, Sink};

use crate::agenda::Agenda;
use crate::bell::Ringer;
use crate::cma::{Cma, Invitation};
use crate::heuristics::{MAX_IN_RUN, MAX_WATCHED};
use crate::layout::{DATA_BYTES, SLOTS};
use crate::peer::Peer;
use crate::reach::MIN_BULK;
use crate::segment::{self, Inbox, Outbox};

/// What connects this end of a link to the other.
#[derive(Debug)]
pub(crate) struct Wire {
    pub(crate) inbox: Inbox,
    pub(crate) outbox: Outbox,
    pub(crate) bell: Ringer,
    pub(crate) peer: Peer,
}

impl Wire {
    #[inline(always)]
    pub(crate) fn send(&mut self, frame: Frame<'_>) -> Result<(), ReserveError> {
        self.outbox.push(frame)?;
        self.notify();
        Ok(())
    }

    /// Draws the peer's attention to what was just published, unless it polls this link.
    #[inline(always)]
    pub(crate) fn notify(&self) {
        // As in `Parking::notify`, this only makes it rarer that a frame is found by a timeout.
        compiler_fence(SeqCst);
        if self.outbox.control().parking.is_parked() {
            self.ring();
        }
    }

    #[cold]
    fn ring(&self) {
        if self.bell.notify(&self.outbox.control().parking) {
            self.peer.wake();
        }
    }

    /// Follows the reading of the last frame that has come.
    #[inline]
    fn caught_up(&mut self) {
        if self.inbox.publish_data() {
            self.announce_room();
        }
    }

    /// Follows each publication of the read position.
    #[inline]
    fn announce_room(&mut self) {
        self.inbox.touch_probe();
        if self.outbox.control().parking.is_parked() {
            // Pairs with the fence in `Link::tidy`.
            fence(SeqCst);
            if self.inbox.control().wants_room.0.load(Relaxed) != 0 {
                self.notify();
            }
        }
    }
}

#[derive(Debug)]
enum State {
    Open,
    /// The end is yet to be reported.
    Ending(LinkError),
    Ended,
}

#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) wire: Wire,
    pub(crate) cma: Cma,
    state: State,
    /// There may be more to do than read the ring.
    pub(crate) has_chores: bool,
    /// Frames received since the last tick or sleep.
    pub(crate) heat: usize,
    /// Whether it is in the list that every progress call polls.
    pub(crate) is_listed: bool,
    /// The shortest body that was refused since there last was room.
    refused: Option<usize>,
    parked_at: Option<Instant>,
    /// The period in which it was last counted among the links that move long bodies.
    counted_in: Option<Instant>,
}

impl Link {
    pub(crate) fn new(wire: Wire, cma: Cma) -> Self {
        Self {
            wire,
            cma,
            state: State::Open,
            has_chores: false,
            heat: 0,
            is_listed: false,
            refused: None,
            parked_at: None,
            counted_in: None,
        }
    }

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        matches!(self.state, State::Open)
    }

    #[inline]
    pub(crate) fn is_parked(&self) -> bool {
        self.wire.inbox.control().parking.is_parked()
    }

    #[cold]
    pub(crate) fn refuse(&mut self, len: usize, error: ReserveError) -> Sent {
        match error {
            ReserveError::Full => {
                self.refused = Some(self.refused.map_or(len, |old| old.min(len)));
                if len > INLINE_BODY {
                    // A short lap may be what ran out.
                    self.wire.outbox.reach.expect(MIN_BULK);
                }
            }
            error => self.fail(LinkError::Protocol(error.to_string())),
        }
        Sent::Full
    }

    #[cold]
    pub(crate) fn fail(&mut self, error: LinkError) {
        if self.is_open() {
            self.state = State::Ending(error);
            self.has_chores = true;
        }
    }

    #[inline(always)]
    pub(crate) fn poll<S: Sink>(&mut self, id: LinkId, sink: &mut S) -> bool {
        if self.has_chores {
            return self.poll_with_chores(id, sink);
        }
        self.wire.inbox.watch_body();
        if !self.wire.inbox.is_ready() {
            // Leaves a far sender the time to fill a slot that it has fetched.
            if self.wire.outbox.was_far() {
                std::hint::spin_loop();
            }
            return false;
        }
        if self.wire.inbox.is_watching() {
            self.receive_one::<MAX_WATCHED, S>(id, sink);
        } else {
            self.receive_one::<INLINE_BODY, S>(id, sink);
        }
        true
    }

    /// [`Self::receive`], made for a frame of up to `MOST` bytes that comes alone.
    #[inline(never)]
    fn receive_one<const MOST: usize, S: Sink>(&mut self, id: LinkId, sink: &mut S) {
        // Behind an answer, a look at the next slot would delay the caller by a cache miss, or find
        // a message whose receive the caller is about to post.
        let is_answer = self.wire.outbox.prefetch.has_sent_one();
        let (reply, heat) = (self.wire.outbox.expect_reply(), self.heat);
        if let Ok(Some(message)) = self.wire.inbox.peek()
            && let header = Header::from_words(message.head())
            && let len = message.len()
            && len <= MOST
            && header.kind < Header::FIRST_PRIVATE_KIND
        {
            sink.frame(id, header, segment::body(&message), 0);
            if let Some(len) = reply {
                self.wire.outbox.prefetch_reply(len);
            }
            self.heat += 1;
            if message.release() {
                cold_path();
                self.wire.announce_room();
            }
            if is_answer || !self.wire.inbox.is_ready() {
                if MOST > INLINE_BODY {
                    self.wire.inbox.await_like(len);
                    self.wire.caught_up();
                }
                return;
            }
            self.wire.outbox.prefetch.saw_backlog();
            self.receive_run(id, sink);
        }
        self.receive(id, sink, self.heat - heat, is_answer);
        if let Some(len) = reply {
            self.wire.outbox.prefetch_reply(len);
        }
    }

    /// Delivers the rest of a turn that has had `frames`, or all if there is less. An answer is a
    /// turn by itself.
    #[inline(never)]
    fn receive<S: Sink>(&mut self, id: LinkId, sink: &mut S, mut frames: usize, is_answer: bool) {
        let (mut bytes, is_open) = (0, self.is_open());
        while frames < TURN_FRAMES && bytes < TURN_BYTES {
            let message = match self.wire.inbox.peek() {
                Ok(Some(message)) => message,
                Ok(None) => return self.wire.caught_up(),
                Err(corrupt) => return self.fail(LinkError::Protocol(corrupt.to_string())),
            };
            // The last frame may have asked for this end's data. If both ends write before they read,
            // neither stands idle, nor seems to be computing.
            if message.len() > MAX_IN_RUN && frames > 0 && is_open && self.cma.has_standby() {
                return;
            }
            let (header, body) = (Header::from_words(message.head()), segment::body(&message));
            if header.kind < Header::FIRST_PRIVATE_KIND {
                sink.frame(id, header, body, 0);
            } else {
                self.has_chores = true;
                let invited = Invitation::decode(header, body).and_then(|i| self.cma.accept(i));
                if let Err(error) = invited {
                    return self.fail(error);
                }
            }
            self.heat += 1;
            let len = message.len();
            bytes += len;
            if message.release() {
                self.wire.announce_room();
            }
            if is_answer || !self.wire.inbox.is_ready() {
                self.wire.inbox.await_like(len);
                return self.wire.caught_up();
            }
            self.wire.outbox.prefetch.saw_backlog();
            frames += 1 + self.receive_run(id, sink);
        }
    }

    /// Returns how many frames the sink took.
    #[inline(never)]
    fn receive_run<S: Sink>(&mut self, id: LinkId, sink: &mut S) -> usize {
        let (taken, published) = self.wire.inbox.offer_run(id, sink);
        if published {
            self.wire.announce_room();
        }
        self.heat += taken;
        taken
    }

    #[inline(never)]
    fn poll_with_chores<S: Sink>(&mut self, id: LinkId, sink: &mut S) -> bool {
        if !self.is_open() {
            return self.finish(id, sink);
        }
        let copied = self.cma.progress(&self.wire, |pull, done| sink.pulled(id, pull, done));
        self.has_chores = self.cma.is_busy();
        let copied = copied.unwrap_or_else(|error| {
            self.fail(error);
            true
        });
        let arrived = self.wire.inbox.is_ready();
        if arrived {
            self.receive(id, sink, 0, false);
        }
        copied || arrived
    }

    #[cold]
    fn finish<S: Sink>(&mut self, id: LinkId, sink: &mut S) -> bool {
        if !matches!(self.state, State::Ending(_)) {
            return false;
        }
        // A full ring takes no more turns than this, and a faulty peer gets no more.
        for _ in 0..(2 * SLOTS).div_ceil(TURN_FRAMES) + DATA_BYTES.div_ceil(TURN_BYTES) {
            self.receive(id, sink, 0, false);
        }
        self.wire.peer.forget();
        self.cma.end(&self.wire, |pull| sink.pulled(id, pull, false));
        if let State::Ending(error) = std::mem::replace(&mut self.state, State::Ended) {
            sink.ended(id, error);
        }
        true
    }

    /// Whether progress has to look at the link even if nobody rings.
    pub(crate) fn needs_polling(&self) -> bool {
        match self.state {
            State::Open => self.has_chores || !self.is_parked() || self.wire.inbox.is_ready(),
            State::Ending(_) => true,
            State::Ended => false,
        }
    }

    pub(crate) fn park(&mut self, now: Instant) {
        if !self.is_parked() {
            self.wire.inbox.control().parking.park();
            self.parked_at = Some(now);
        }
    }

    /// Does what the peer may be waiting for, and has `agenda` bring the open link back when there
    /// may be more. Look at the ring and for room after this.
    pub(crate) fn tidy(&mut self, id: LinkId, agenda: &mut Agenda, now: Instant) {
        self.heat = 0;
        self.wire.outbox.control().parking.acknowledge();
        if self.wire.inbox.publish() {
            self.wire.announce_room();
        }
        self.tidy_memory(id, agenda, now);
        // Whoever looks after this sees whatever the peer did before it acknowledged.
        if let Some(then) = self.parked_at
            && self.is_parked()
            && !self.wire.inbox.control().parking.is_acknowledged()
        {
            agenda.await_acknowledgement(id, then, now);
        }
        if self.refused.is_some() {
            self.wire.outbox.control().wants_room.0.store(1, Relaxed);
            fence(SeqCst);
        }
    }

    fn tidy_memory(&mut self, id: LinkId, agenda: &mut Agenda, now: Instant) {
        let Wire { inbox, outbox, .. } = &mut self.wire;
        if inbox.take_used_data() | outbox.take_used_data() {
            let share = agenda.crowd.join(&mut self.counted_in);
            inbox.set_share(share);
            outbox.set_share(share);
        }
        if outbox.reach.is_in_use() {
            return agenda.start_period(id, now);
        }
        outbox.trim();
        if outbox.reach.has_old_pages() {
            agenda.waiting.add(id);
        }
    }

    pub(crate) fn end_period(&mut self) {
        self.wire.outbox.reach.begin_period();
        self.wire.outbox.trim();
    }

    /// Whether a progress call would do more than wait for the peer.
    pub(crate) fn has_work(&self) -> bool {
        match self.state {
            State::Open => self.wire.inbox.is_ready() || self.cma.has_work(&self.wire),
            State::Ending(_) => true,
            State::Ended => false,
        }
    }

    /// Stops waiting for room if there is some, and tells whether it did.
    pub(crate) fn notice_room(&mut self) -> bool {
        let regained = self.refused.is_some_and(|len| self.wire.outbox.has_room(len));
        if regained {
            self.refused = None;
            self.wire.outbox.control().wants_room.0.store(0, Relaxed);
        }
        regained
    }

    pub(crate) fn close(&mut self) {
        self.cma.end(&self.wire, |_| ());
        self.wire.peer.forget();
    }
}
