//! A started link.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::Instant;

use tagwire_ring::bell::Bit;
use tagwire_ring::spsc::{INLINE_BODY, ReserveError};
use tagwire_transport::{Frame, Header, LinkError, LinkId, Sent, Sink, Sleep};

use crate::attach::{Attach, Invitation};
use crate::layout::SLOTS;
use crate::peer::Peer;
use crate::rest::Rest;
use crate::segment::{self, BellPage, Inbox, Outbox};

/// The most frames that one progress call takes from a link.
const BATCH: usize = 64;
/// A longer body gives the processor's own prefetcher the time to get going.
const MAX_PREFETCHED: usize = 4096;

/// What connects this end of a link to the other.
#[derive(Debug)]
pub(crate) struct Wire {
    pub(crate) inbox: Inbox,
    pub(crate) outbox: Outbox,
    /// The peer's doorbell, and our bit in it.
    pub(crate) bell: BellPage,
    pub(crate) bit: Bit,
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
        if self.outbox.control().parking.notify(self.bell.doorbell(), self.bit) {
            std::hint::cold_path();
            self.peer.wake();
        }
    }

    /// Follows each publication of the read position.
    #[inline]
    fn announce_room(&mut self) {
        self.inbox.touch_probe();
        if self.outbox.control().parking.is_parked() {
            // Pairs with the fence in `Link::arm`.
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
    pub(crate) attach: Attach,
    state: State,
    /// There may be more to do than read the ring.
    pub(crate) has_chores: bool,
    /// Frames received since the last tick or sleep.
    pub(crate) heat: usize,
    /// Whether it is in the list that every progress call polls.
    pub(crate) is_listed: bool,
    /// The shortest body that was refused since there last was room.
    refused: Option<usize>,
    rest: Rest,
}

impl Link {
    pub(crate) fn new(wire: Wire, attach: Attach) -> Self {
        Self {
            wire,
            attach,
            state: State::Open,
            has_chores: false,
            heat: 0,
            is_listed: false,
            refused: None,
            rest: Rest::default(),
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
            ReserveError::Full => self.refused = Some(self.refused.map_or(len, |old| old.min(len))),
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
        if !self.wire.inbox.is_ready() {
            // Leaves a far sender the time to fill a slot that it has fetched.
            if self.wire.outbox.was_far() {
                std::hint::spin_loop();
            }
            return false;
        }
        self.receive_tiny(id, sink);
        true
    }

    /// [`Self::receive`], made for the frame that fits its slot and comes alone.
    #[inline(never)]
    fn receive_tiny<S: Sink>(&mut self, id: LinkId, sink: &mut S) {
        let replies_soon = self.wire.outbox.expect_reply();
        if let Ok(Some(message)) = self.wire.inbox.peek()
            && let header = Header::from_words(message.head())
            && message.len() <= INLINE_BODY
            && header.kind < Header::FIRST_PRIVATE_KIND
        {
            sink.frame(id, header, segment::body(&message), 0);
            if replies_soon {
                self.wire.outbox.expect_reply_soon();
            }
            self.heat += 1;
            if message.release() {
                std::hint::cold_path();
                self.wire.announce_room();
            }
            if !self.wire.inbox.is_ready() {
                return;
            }
            self.receive_run(id, sink);
        }
        self.receive(id, sink, BATCH);
        if replies_soon {
            self.wire.outbox.expect_reply_soon();
        }
    }

    /// Delivers about `most` frames, or all if there are fewer.
    #[inline(never)]
    fn receive<S: Sink>(&mut self, id: LinkId, sink: &mut S, most: usize) {
        let mut left = most;
        while left > 0 {
            let message = match self.wire.inbox.peek() {
                Ok(Some(message)) => message,
                Ok(None) => return,
                Err(corrupt) => return self.fail(LinkError::Protocol(corrupt.to_string())),
            };
            let (header, body) = (Header::from_words(message.head()), segment::body(&message));
            if header.kind < Header::FIRST_PRIVATE_KIND {
                message.prefetch(MAX_PREFETCHED);
                sink.frame(id, header, body, 0);
            } else {
                self.has_chores = true;
                let invited = Invitation::decode(header, body).and_then(|i| self.attach.accept(i));
                if let Err(error) = invited {
                    return self.fail(error);
                }
            }
            self.heat += 1;
            if message.release() {
                self.wire.announce_room();
            }
            if !self.wire.inbox.is_ready() {
                return;
            }
            left = left.saturating_sub(1 + self.receive_run(id, sink));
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
        let copied = self.attach.progress(&self.wire, |pull, done| sink.pulled(id, pull, done));
        self.has_chores = self.attach.is_busy();
        let copied = copied.unwrap_or_else(|error| {
            self.fail(error);
            true
        });
        let arrived = self.wire.inbox.is_ready();
        if arrived {
            self.receive(id, sink, BATCH);
        }
        copied || arrived
    }

    #[cold]
    fn finish<S: Sink>(&mut self, id: LinkId, sink: &mut S) -> bool {
        if !matches!(self.state, State::Ending(_)) {
            return false;
        }
        self.receive(id, sink, 2 * SLOTS);
        self.wire.peer.forget();
        self.attach.end(&self.wire, |pull| sink.pulled(id, pull, false));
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
            self.rest.parked(now);
        }
    }

    /// Does what the peer may be waiting for, and says how soon to call again.
    pub(crate) fn tidy(&mut self, now: Instant) -> Sleep {
        self.heat = 0;
        self.wire.outbox.control().parking.acknowledge();
        if self.wire.inbox.publish() {
            self.wire.announce_room();
        }
        self.rest.trim(&mut self.wire.outbox, now).map_or(Sleep::UntilWoken, Sleep::AtMost)
    }

    pub(crate) fn arm(&mut self, now: Instant) -> Sleep {
        match self.state {
            State::Open => {}
            State::Ending(_) => return Sleep::Never,
            State::Ended => return Sleep::UntilWoken,
        }
        self.park(now);
        let mut sleep = self.tidy(now);
        // Read before the checks below: they see whatever the peer did before it acknowledged.
        if !self.wire.inbox.control().parking.is_acknowledged() {
            sleep = sleep.min(Sleep::AtMost(self.rest.nap(now)));
        }
        if self.refused.is_some() {
            self.wire.outbox.control().wants_room.0.store(1, Relaxed);
            fence(SeqCst);
        }
        let has_work = self.wire.inbox.is_ready() || self.attach.has_work(&self.wire);
        if has_work || self.has_regained_room() { Sleep::Never } else { sleep }
    }

    pub(crate) fn awaits_room(&self) -> bool {
        self.refused.is_some()
    }

    fn has_regained_room(&mut self) -> bool {
        self.refused.is_some_and(|len| self.wire.outbox.has_room(len))
    }

    /// Stops waiting for room if there is some, and tells whether it did.
    pub(crate) fn notice_room(&mut self) -> bool {
        let regained = self.has_regained_room();
        if regained {
            self.refused = None;
            self.wire.outbox.control().wants_room.0.store(0, Relaxed);
        }
        regained
    }

    pub(crate) fn close(&mut self) {
        self.attach.end(&self.wire, |_| ());
        self.wire.peer.forget();
    }
}
