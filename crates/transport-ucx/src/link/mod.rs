//! One link, from its joining to its end.

mod offers;
mod outbox;
mod pulls;
mod route;
mod sequencer;

use std::mem;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use tagwire_transport::{
    Frame, Header, Lifeline, LinkError, LinkId, Offer, Pace, PullId, Sent, SetupError, Sink, Span,
    SpanMut,
};
use zerocopy::FromBytes;

pub(crate) use self::offers::Guards;
use self::offers::Offers;
use self::outbox::{Outbox, TINY_BODY};
use self::pulls::Pulls;
use self::route::Route;
use self::sequencer::Sequencer;
use crate::ucp::{Endpoint, Error, Registration, Worker};
use crate::wire::{Channel, Introduction, Kind, MAX_BODY, Place, private, violation};

/// How long this end polls for the peer's first packet.
const PROOF_TIME: Duration = Duration::from_secs(5);
/// A longer time between two looks was spent on something else, and counts as this.
const LONGEST_GAP: Duration = Duration::from_millis(50);
/// So many polls bring all that had arrived, even if other peers never let the library run dry.
const POLLS_TO_DRAIN: u32 = 4096;
/// No packet holds two frames with longer bodies.
const LONGEST_GATHERED: usize = MAX_BODY / 2;

#[derive(Debug)]
enum State {
    /// It has polled for a proof this long, last at that time.
    SettingUp(Duration, Instant),
    Open,
    /// It sends no more, and delivers for at most so many more polls.
    Draining(LinkError, u32),
    Ended,
}

/// The fields are in the order for closing: the peer hears of it first, and reads are cancelled
/// before they are awaited.
#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) id: LinkId,
    pub(crate) channel: Channel,
    pub(crate) is_listed: bool,
    state: State,
    lifeline: Option<Lifeline>,
    endpoint: Option<Endpoint>,
    pub(crate) remote_worker: Option<u64>,
    route: Route,
    /// From the peer's first packet: where its guards are, if it has any.
    hello: Option<Option<Place>>,
    outbox: Outbox,
    /// The last frame was too long to gather, so the next may be the rest of its message.
    follows_long: bool,
    sequencer: Sequencer,
    offers: Offers,
    pulls: Pulls,
}

impl Link {
    pub(crate) fn new(id: LinkId, channel: Channel) -> Self {
        Self {
            id,
            channel,
            is_listed: false,
            state: State::SettingUp(Duration::ZERO, Instant::now()),
            lifeline: None,
            endpoint: None,
            remote_worker: None,
            route: Route::default(),
            hello: None,
            outbox: Outbox::new(channel),
            follows_long: false,
            sequencer: Sequencer::default(),
            offers: Offers::default(),
            pulls: Pulls::default(),
        }
    }

    pub(crate) fn join(
        &mut self,
        worker: &Rc<Worker>,
        guards: Option<&Guards>,
        theirs: &Introduction,
    ) -> Result<(), Error> {
        let endpoint = self.endpoint.insert(Endpoint::new(worker, &theirs.address, self.channel)?);
        (self.route, self.outbox) = (Route::of(endpoint)?, Outbox::new(theirs.channel));
        self.outbox.tell(endpoint, Kind::Hello, Place::encode(guards.map(Guards::place)))
    }

    /// Whether a packet has come and ours has left, unless the time for that is up.
    pub(crate) fn prove(&mut self) -> Poll<Result<bool, SetupError>> {
        self.transmit();
        match &mut self.state {
            State::Draining(error, _) => Poll::Ready(Err(SetupError::new(error))),
            _ if self.hello.is_some() && self.outbox.is_empty() => Poll::Ready(Ok(true)),
            State::SettingUp(polled, last) if *polled < PROOF_TIME => {
                *polled += mem::replace(last, Instant::now()).elapsed().min(LONGEST_GAP);
                Poll::Pending
            }
            _ => Poll::Ready(Ok(false)),
        }
    }

    pub(crate) fn start(&mut self, lifeline: Lifeline) {
        self.lifeline = Some(lifeline);
        if let State::SettingUp(..) = self.state {
            self.state = State::Open;
        }
    }

    #[inline]
    fn is_open(&self) -> bool {
        matches!(self.state, State::Open)
    }

    /// Whether the caller is to be told what happens.
    #[inline]
    fn reports(&self) -> bool {
        self.is_open() || self.lifeline.is_some() && matches!(self.state, State::Draining(_, 1..))
    }

    #[inline]
    pub(crate) fn send_tiny(&mut self, frame: Frame<'_>) -> bool {
        let may_go =
            self.is_open() && frame.body_len() <= TINY_BODY && !self.offers.has_unpublished();
        may_go && self.endpoint.as_ref().is_some_and(|it| self.outbox.send_tiny(it, frame))
    }

    #[inline]
    pub(crate) fn send(&mut self, frame: Frame<'_>, pace: Pace) -> Sent {
        if !self.outbox.has_room(frame.body_len()) {
            self.transmit();
        }
        if !self.is_open() || !self.outbox.has_room(frame.body_len()) {
            return Sent::Full;
        }
        // A long message gains nothing by gathering, and its sender may go on to compute.
        let (is_long, is_offer) =
            (frame.body_len() > LONGEST_GATHERED, self.offers.has_unpublished());
        let is_bulk = mem::replace(&mut self.follows_long, is_long) || is_long || is_offer;
        if is_offer {
            self.offers.publish(&mut self.outbox);
        }
        self.outbox.append(frame);
        if pace == Pace::Now || is_bulk {
            self.transmit();
            if self.outbox.is_empty() {
                self.outbox.departed -= 1;
                return Sent::Gone;
            }
        }
        Sent::Queued
    }

    pub(crate) fn lacks_credit(&self) -> bool {
        self.outbox.lacks_credit()
    }

    /// Runs `act` unless the link has failed, as it does if `act` fails.
    fn with_outbox<R>(
        &mut self,
        act: impl FnOnce(&mut Outbox, &Endpoint) -> Result<R, Error>,
    ) -> Option<R> {
        let is_live = matches!(self.state, State::SettingUp(..) | State::Open);
        let endpoint = self.endpoint.as_ref().filter(|_| is_live)?;
        act(&mut self.outbox, endpoint).map_err(|error| self.fail_in_library(error)).ok()
    }

    fn transmit(&mut self) {
        self.with_outbox(Outbox::transmit);
    }

    pub(crate) fn flush(&mut self) {
        if self.offers.has_unpublished() {
            self.offers.publish(&mut self.outbox);
        }
        if self.outbox.is_swamped() {
            self.fail(violation("offers, and no credit for the answers"));
        }
        if self.sequencer.owes_credit() {
            let credit = self.sequencer.repay().to_le_bytes();
            self.with_outbox(|outbox, endpoint| outbox.tell(endpoint, Kind::Credit, &credit));
        }
        self.transmit();
    }

    pub(crate) fn is_settled(&mut self) -> bool {
        self.with_outbox(Outbox::settle).unwrap_or(matches!(self.state, State::Ended))
    }

    pub(crate) fn note_hello(&mut self, place: &[u8]) {
        self.hello.get_or_insert_with(|| Place::decode(place));
    }

    #[inline]
    pub(crate) fn receive(&mut self, packet: (Kind, u8, &[u8]), sink: &mut impl Sink) {
        let outcome = match packet {
            (Kind::Frame | Kind::Batch, ..) => {
                let reports = self.reports();
                let bulk = (&mut self.offers, &mut self.pulls, &mut self.outbox);
                self.sequencer.take(packet, reports, &mut deliver(self.id, bulk, sink))
            }
            (Kind::Credit, _, credit) => match u32::read_from_bytes(credit) {
                Ok(credit) if self.outbox.refund(credit) => Ok(()),
                _ => Err(violation("credit that it did not owe")),
            },
            (Kind::Hello, _, place) => return self.note_hello(place),
        };
        if let Err(error) = outcome {
            self.fail(error);
        }
    }

    /// The first failure stands, but a violation stops deliveries at once.
    #[cold]
    fn fail(&mut self, error: LinkError) {
        let polls = if matches!(error, LinkError::Protocol(_)) { 0 } else { POLLS_TO_DRAIN };
        match &mut self.state {
            State::SettingUp(..) | State::Open => self.state = State::Draining(error, polls),
            State::Draining(_, left) => *left = polls.min(*left),
            State::Ended => {}
        }
    }

    #[cold]
    pub(crate) fn fail_in_library(&mut self, error: Error) {
        self.hear_lifeline();
        self.fail(match error.is_reset() {
            true => LinkError::Ended,
            false => LinkError::Broken(format!(
                "UCX failed on {}: {error}; check that host and the network",
                self.route
            )),
        });
    }

    pub(crate) fn hear_lifeline(&mut self) {
        if let Some(Err(error)) = self.lifeline.as_ref().map(Lifeline::drain) {
            self.fail(error);
        }
    }

    /// Whether it belongs on the list of links that progress visits.
    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        match self.state {
            State::Open => {
                !(self.outbox.is_empty() && self.pulls.is_empty())
                    || self.sequencer.owes_credit()
                    || self.offers.has_unpublished()
                    || self.outbox.departed > 0
                    || self.sequencer.can_catch_up()
            }
            State::Draining(..) => self.lifeline.is_some(),
            State::SettingUp(..) | State::Ended => false,
        }
    }

    /// Whether [`Link::work`] would report or start anything.
    pub(crate) fn has_news(&self) -> bool {
        let is_ending = matches!(self.state, State::Draining(..));
        is_ending
            || self.outbox.departed > 0
            || self.sequencer.can_catch_up()
            || self.pulls.can_advance()
    }

    /// Whether it waits for something whose end need not wake the poller.
    pub(crate) fn awaits_library(&self) -> bool {
        self.outbox.awaits_library() || !self.pulls.is_empty()
    }

    /// Returns whether it reported or moved anything. `is_dry` says that the last poll found nothing.
    pub(crate) fn work(&mut self, sink: &mut impl Sink, is_dry: bool) -> bool {
        let (id, mut reported) = (self.id, self.reports() && self.sequencer.can_catch_up());
        if reported {
            let bulk = (&mut self.offers, &mut self.pulls, &mut self.outbox);
            let outcome = self.sequencer.catch_up(&mut deliver(id, bulk, sink));
            outcome.unwrap_or_else(|error| self.fail(error));
        }
        // Only a poll that follows the failure can show that nothing is left.
        let had_failed = matches!(self.state, State::Draining(_, ..POLLS_TO_DRAIN));
        self.flush();
        if self.outbox.departed > 0 {
            sink.departed(id, mem::take(&mut self.outbox.departed));
            reported = true;
        }
        match (&mut self.state, &self.endpoint) {
            (State::Open, Some(endpoint)) if !self.pulls.is_empty() => {
                let is_by_processor = self.route.reads_by_processor();
                let ended = self.pulls.advance(endpoint, is_by_processor, &mut self.outbox);
                ended
                    .into_iter()
                    .for_each(|(pull, is_complete)| sink.pulled(id, pull, is_complete));
                reported |= is_by_processor || ended.is_some();
            }
            (State::Draining(_, left @ 1..), _) if !(had_failed && is_dry) => *left -= 1,
            (State::Draining(error, _), _) => {
                sink.ended(id, error.clone());
                (self.state, reported) = (State::Ended, true);
            }
            _ => {}
        }
        reported
    }

    pub(crate) fn offer(&mut self, guards: &Rc<Guards>, source: Span) -> Option<Offer> {
        let pays = self.is_open() && source.len() >= self.route.smallest_offer()?;
        pays.then(|| self.offers.make(guards, source))?
    }

    pub(crate) fn revoke(&mut self, offer: Offer) {
        self.offers.revoke(offer, &mut self.outbox);
    }

    pub(crate) fn pull(&mut self, id: PullId, offer: Offer, into: SpanMut) -> bool {
        let (Some(endpoint), Some(Some(guards))) = (&self.endpoint, &self.hello) else {
            return false;
        };
        let can_read = self.is_open() && self.route.smallest_offer().is_some();
        can_read && self.pulls.start((endpoint, guards), id, offer, into)
    }

    pub(crate) fn abandon(&mut self, id: PullId) {
        self.pulls.abandon(id, &mut self.outbox);
    }

    /// Takes the endpoint away, if closing it also breaks the one that the library paired it with.
    /// So would a read of memory that is no longer registered, so the registrations go with it.
    pub(crate) fn take_paired_endpoint(&mut self) -> Option<(Endpoint, Vec<Registration>)> {
        let endpoint = self.endpoint.take_if(|_| self.route.is_paired())?;
        Some((endpoint, self.offers.revoke_all()))
    }

    pub(crate) fn describe(&self) -> String {
        let remark = match self.pulls.failure {
            Some(error) => format!("; large messages are copied, since a read failed: {error}"),
            None if self.offers.cannot_register => {
                "; large messages are copied, since a registration failed: raise `ulimit -l`".into()
            }
            None => String::new(),
        };
        format!("{}{remark}", self.route)
    }
}

#[inline(always)]
fn deliver(
    id: LinkId,
    (offers, pulls, outbox): (&mut Offers, &mut Pulls, &mut Outbox),
    sink: &mut impl Sink,
) -> impl FnMut(Header, &[u8]) {
    move |header, body| match header.kind {
        ..Header::FIRST_PRIVATE_KIND => sink.frame(id, header, body.into(), 0),
        private::PLACE => pulls.learn(header.word, body),
        private::WITHDRAW => pulls.withdraw(header.word, outbox),
        private::RELEASE => offers.release(header.word),
        _ => {}
    }
}
