//! One link: its rings, its offers and pulls, and the checks that read the peer's block.
//!
//! A check is a get of one [`Cell`]. The peer's adapter answers it whatever the peer is doing, so
//! it also tells a fabric that has failed from a peer that computes.

mod offers;
mod pulls;
mod rings;

use std::mem;
use std::task::Poll;
use std::time::{Duration, Instant};

use tagwire_transport::{
    Frame, Lifeline, LinkError, LinkId, Offer, Pace, PullId, Sent, SetupError, Sink, Span, SpanMut,
    coarse_now,
};
use zerocopy::IntoBytes;

use self::offers::Offers;
use self::pulls::{Pulls, Question};
use self::rings::{Incoming, Outgoing};
use crate::landing::Landing;
use crate::port::{Block, Nla, Port, PortId, Route};
use crate::wire::{BLOCK, CELL, CHECK_AT, CREDITS, Cell, Hello, OUTGOING_AT, PROOF_AT, RING};

/// The peer's adapter answers in microseconds, or never.
const PROOF_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
struct Remote {
    hello: Hello,
    route: Route,
}

#[derive(Clone, Copy, Debug)]
enum Check {
    /// Asked for at this time.
    Proof(Instant),
    /// Whether so many packets have landed: the last one's stamp is read back.
    Landed(u64),
    Offer(Question),
}

#[derive(Debug)]
pub(crate) struct Link {
    id: LinkId,
    hello: Hello,
    block: Block,
    peer: Option<Remote>,
    pub(crate) is_proven: Option<bool>,
    /// There once it has started.
    pub(crate) lifeline: Option<Lifeline>,
    /// How the control socket ended. It is no longer watched then.
    pub(crate) hang_up: Option<LinkError>,
    /// When the control socket was last seen open, by the coarse clock.
    seen_open: i64,
    outgoing: Outgoing,
    /// Where the last packet ends, and how many are known to have landed.
    last_end: usize,
    landed: u64,
    /// Queued frames that have not left, and those that have but are not yet reported.
    gathered: usize,
    departed: usize,
    incoming: Incoming,
    offers: Offers,
    pulls: Pulls,
    check: Option<Check>,
    /// For how long it has waited on the fabric in vain.
    stalled: Duration,
    /// It has just been found stalled.
    wants_check: bool,
    end: Option<LinkError>,
    /// The notification queue has been emptied since the end was known, so no packet is missing.
    is_drained: bool,
    is_reported: bool,
    pub(crate) is_listed: bool,
}

impl Link {
    pub(crate) fn new(id: LinkId, hello: Hello, block: Block) -> Self {
        block.span.skip(PROOF_AT).fill_from(hello.proof().as_bytes().into());
        Self {
            id,
            hello,
            block,
            peer: None,
            is_proven: None,
            lifeline: None,
            hang_up: None,
            seen_open: 0,
            outgoing: Outgoing::new(block.span.skip(OUTGOING_AT).take(RING)),
            last_end: 0,
            landed: 0,
            gathered: 0,
            departed: 0,
            incoming: Incoming::new(block.span.take(RING), hello.nonce),
            offers: Offers::new(block.span, hello.nonce),
            pulls: Pulls::default(),
            check: None,
            stalled: Duration::ZERO,
            wants_check: false,
            end: None,
            is_drained: false,
            is_reported: false,
            is_listed: false,
        }
    }

    pub(crate) fn peer(&self) -> Option<PortId> {
        self.peer.map(|peer| peer.hello.port())
    }

    pub(crate) fn join(&mut self, port: &mut Port, hello: Hello) -> Result<(), SetupError> {
        self.peer = Some(Remote { hello, route: port.route(hello.port())? });
        Ok(())
    }

    /// On another fabric the peer's numbers name a stranger, whom a put would harm and a get does not.
    pub(crate) fn ask_for_proof(&mut self, port: &mut Port) {
        if self.is_proven.is_none() && self.check.is_none() {
            self.ask(port, Check::Proof(Instant::now()), PROOF_AT);
        }
    }

    pub(crate) fn proof(&self) -> Poll<Result<(), SetupError>> {
        match self.check {
            Some(Check::Proof(asked)) if asked.elapsed() < PROOF_TIMEOUT => Poll::Pending,
            _ if self.is_proven == Some(true) => Poll::Ready(Ok(())),
            _ => Poll::Ready(Err(SetupError::new(format_args!(
                "the peer does not answer at EXTOLL {}; check that both hosts are on one fabric, \
                 and that it is configured",
                self.peer().unwrap_or_default()
            )))),
        }
    }

    fn ask(&mut self, port: &mut Port, check: Check, at: usize) {
        let Some(Remote { hello, route }) = self.peer else { return };
        port.get(route, Nla(hello.block).plus(at), self.block.nla.plus(CHECK_AT), CELL);
        (self.check, self.wants_check) = (Some(check), false);
    }

    pub(crate) fn checks_landing(&self) -> bool {
        matches!(self.check, Some(Check::Landed(_)))
    }

    /// A get into the block has ended at the offset `end`.
    pub(crate) fn note_get(&mut self, from: PortId, end: usize, is_whole: bool) {
        let Some(peer) = self.peer.filter(|it| it.hello.port() == from && end == CHECK_AT + CELL)
        else {
            return;
        };
        let cell: Option<Cell> = self.block.span.view().skip(CHECK_AT).read().filter(|_| is_whole);
        let is_news = match self.check.take() {
            Some(Check::Proof(_)) => *self.is_proven.insert(cell == Some(peer.hello.proof())),
            Some(Check::Landed(count)) => {
                let stamp = peer.hello.nonce.wrapping_add(count - 1);
                let has_landed = cell.is_some_and(|cell| cell[3] == stamp);
                self.landed = if has_landed { count } else { self.landed };
                has_landed
            }
            Some(Check::Offer(question)) => self.pulls.answer(question, cell.unwrap_or_default()),
            None => false,
        };
        if is_news {
            self.stalled = Duration::ZERO;
        }
    }

    /// A put into the block has ended at the offset `end`.
    pub(crate) fn note_put(&mut self, from: PortId, end: usize) {
        if self.peer().is_none() || end > BLOCK {
            // The block is not in use yet, or the put was beyond it.
        } else if self.peer() != Some(from) {
            self.break_off(LinkError::Broken(format!(
                "EXTOLL {from}, which is not the peer, wrote to its ring; look for a process there \
                 that was stopped while it sent"
            )));
        } else if end > RING || self.incoming.waiting == CREDITS {
            self.break_off(LinkError::Protocol("it put a packet without credit for it".into()));
        } else if !self.is_drained {
            self.incoming.waiting += 1;
        }
    }

    pub(crate) fn note_word(&mut self, from: PortId, word: u64) {
        if self.peer() == Some(from) && word == self.hello.credit(word as u32) {
            self.take_credit(Ok(word as u32));
        }
    }

    fn take_credit(&mut self, consumed: Result<u32, &str>) {
        let before = self.outgoing.consumed();
        match consumed.and_then(|consumed| self.outgoing.credit(consumed)) {
            Ok(()) if self.outgoing.consumed() > before => self.stalled = Duration::ZERO,
            Ok(()) => {}
            Err(why) => self.break_off(LinkError::Protocol(why.into())),
        }
    }

    /// Ends the link without delivering what waits in its ring, which cannot be trusted.
    fn break_off(&mut self, error: LinkError) {
        (self.incoming.waiting, self.is_drained, self.end) = (0, true, Some(error));
    }

    /// Reads the control socket.
    pub(crate) fn listen(&mut self) {
        let open = self.lifeline.as_ref().filter(|_| self.hang_up.is_none());
        if let Some(Err(error)) = open.map(Lifeline::drain) {
            self.end.get_or_insert(self.hang_up.insert(error).clone());
        }
    }

    pub(crate) fn send(&mut self, port: &mut Port, frame: Frame<'_>, pace: Pace) -> Sent {
        if self.end.is_some() || self.lifeline.is_none() {
            return Sent::Full;
        }
        let fits = self.outgoing.append(frame) || (self.flush(port) && self.outgoing.append(frame));
        if !fits {
            return Sent::Full;
        }
        if pace == Pace::Gather {
            self.gathered += 1;
            return Sent::Queued;
        }
        if self.flush(port) { Sent::Gone } else { Sent::Full }
    }

    /// Puts the open packet, and returns whether there was one and it left.
    pub(crate) fn flush(&mut self, port: &mut Port) -> bool {
        let Some(peer) = self.peer.filter(|_| self.outgoing.is_open()) else { return false };
        // The port of a peer that has been gone for 100 ms may be another process's.
        let now = coarse_now();
        if mem::replace(&mut self.seen_open, now) != now {
            self.listen();
        }
        if self.end.is_some() {
            return false;
        }
        let place = self.outgoing.seal(peer.hello.nonce, self.incoming.return_credit());
        let from = self.block.nla.plus(OUTGOING_AT + place.start);
        port.put(peer.route, from, Nla(peer.hello.block).plus(place.start), place.len());
        self.last_end = place.end;
        self.departed += mem::take(&mut self.gathered);
        true
    }

    fn has_all_landed(&self) -> bool {
        self.landed.max(self.outgoing.consumed()) == self.outgoing.sent
    }

    /// The end of the control socket could overtake a packet, so each must be known to have landed.
    pub(crate) fn is_settled(&mut self, port: &mut Port) -> bool {
        self.flush(port);
        if !self.has_all_landed() && self.check.is_none() && self.end.is_none() {
            self.ask(port, Check::Landed(self.outgoing.sent), self.last_end - CELL);
        }
        self.has_all_landed() || self.end.is_some()
    }

    /// Does all that needs no sink. Returns whether data moved.
    pub(crate) fn work(&mut self, port: &mut Port, landing: &mut Landing) -> bool {
        let Some(peer) = self.peer.filter(|_| self.end.is_none()) else { return false };
        let has_put = self.flush(port);
        let has_got = self.pulls.advance(port, landing, peer);
        if has_got {
            (self.stalled, self.wants_check) = (Duration::ZERO, false);
        }
        if self.check.is_none() {
            if let Some((question, at)) = self.pulls.question(self.wants_check) {
                self.ask(port, Check::Offer(question), at);
            } else if mem::take(&mut self.wants_check) {
                self.is_settled(port);
            }
        }
        has_put || has_got
    }

    /// Follows a drain of the notification queue. Returns whether anything moved or was reported.
    pub(crate) fn progress(
        &mut self,
        port: &mut Port,
        landing: &mut Landing,
        sink: &mut impl Sink,
    ) -> bool {
        let Some(peer) = self.peer.filter(|_| self.is_live()) else { return false };
        let (id, moved) = (self.id, self.has_news());
        self.is_drained = self.end.is_some();
        while self.incoming.waiting > 0 {
            let credit = self.incoming.consume(|header, body| sink.frame(id, header, body, 0));
            self.take_credit(credit);
        }
        if let Some((pull, complete)) = self.pulls.take_ended(landing) {
            sink.pulled(id, pull, complete);
        }
        let moved = self.work(port, landing) || moved;
        if self.incoming.owes_credit() && self.end.is_none() {
            port.tell(peer.route, peer.hello.credit(self.incoming.return_credit()));
        }
        if self.departed > 0 {
            sink.departed(id, mem::take(&mut self.departed));
        }
        if let Some(error) = self.end.clone().filter(|_| self.is_drained) {
            self.pulls.abandon_all(landing);
            self.is_reported = true;
            sink.ended(id, error);
        }
        moved
    }

    fn is_live(&self) -> bool {
        self.lifeline.is_some() && !self.is_reported
    }

    /// Whether a progress call would report something.
    pub(crate) fn has_news(&self) -> bool {
        let has_frames = self.incoming.waiting + self.departed > 0;
        self.is_live() && (has_frames || self.pulls.has_ended() || self.end.is_some())
    }

    pub(crate) fn has_work(&self) -> bool {
        let is_busy = self.outgoing.is_open() || !self.pulls.is_empty() || self.wants_check;
        self.has_news() || (self.is_live() && is_busy)
    }

    /// Whether a get is about to land, which takes far less than a sleep.
    pub(crate) fn expects_data(&self) -> bool {
        self.awaits_get() && !self.pulls.is_empty() && self.stalled.is_zero()
    }

    fn awaits_get(&self) -> bool {
        self.check.is_some() || self.pulls.awaits_piece()
    }

    /// Lets time pass. A link that waits on the fabric checks, and ends after `timeout` in vain.
    pub(crate) fn age(&mut self, passed: Duration, timeout: Duration) {
        if !self.is_live() || self.end.is_some() || (self.has_all_landed() && !self.awaits_get()) {
            (self.stalled, self.wants_check) = (Duration::ZERO, false);
        } else if self.stalled < timeout {
            (self.stalled, self.wants_check) = (self.stalled + passed, self.check.is_none());
        } else {
            self.end = Some(LinkError::Broken(
                "its EXTOLL adapter stopped answering; check the fabric's links and routes".into(),
            ));
        }
    }

    pub(crate) fn offer(&mut self, port: &mut Port, source: Span) -> Option<Offer> {
        self.offers.make(port, source)
    }

    pub(crate) fn revoke(&mut self, port: &mut Port, offer: Offer) {
        self.offers.revoke(port, offer);
    }

    pub(crate) fn pull(&mut self, id: PullId, offer: Offer, into: SpanMut) -> bool {
        self.is_live() && self.pulls.push(id, offer, into)
    }

    pub(crate) fn abandon(&mut self, landing: &mut Landing, id: PullId) {
        self.pulls.abandon(landing, id);
    }

    /// Afterwards nothing touches memory that was lent for the link.
    pub(crate) fn let_go(&mut self, port: &mut Port, landing: &mut Landing) {
        self.offers.revoke_all(port);
        self.pulls.abandon_all(landing);
    }
}
