//! The transport table. Dispatch to shm, tcp and loopback is a `match`, so the short path inlines.

use std::any::Any;
use std::task::Poll;
use std::time::Duration;

use tagwire_connect::TransportKind;
use tagwire_engine::{Engine, Wire};
use tagwire_transport::internal::{Claim, Takeover, cold_path};
use tagwire_transport::internal::{OneSided, Reach, Rights};
use tagwire_transport::{
    Descriptor, Event, Frame, Greeting, Header, LinkId, Loopback, Offer, Pace, Pin, Poller, PullId,
    Sent, SetupError, Sleep, Span, SpanMut, Transport, outlined,
};
use tagwire_transport_shm::Shm;
use tagwire_transport_tcp::Tcp;

use crate::Config;
use crate::drivers::AnyTransport;

/// The transports of a runtime, and which of them serves each link.
#[derive(Debug, Default)]
#[doc(alias = "transport table", alias = "TransportTable")]
pub struct Wires {
    routes: Vec<Option<Slot>>,
    shm: Option<Shm>,
    /// The transports other than shm that have had a link, which progress has to visit.
    beyond_shm: Vec<Slot>,
    tcp: Option<Box<Tcp>>,
    loopback: Option<Box<Loopback>>,
    others: Vec<AnyTransport>,
    /// Every transport that was made. Its place here is its owner on the poller.
    owners: Vec<(TransportKind, Slot)>,
}

/// Where a transport is in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Slot {
    Shm,
    Tcp,
    Loopback,
    Other(u8),
}

/// Evaluates `$body` with the transport in `$slot`, if there is one.
macro_rules! with {
    ($wires:expr, $slot:expr, |$transport:ident| $body:expr) => {
        with!(@as_mut get_mut $wires, $slot, |$transport| $body)
    };
    (@$borrow:ident $get:ident $wires:expr, $slot:expr, |$transport:ident| $body:expr) => {
        match $slot {
            Some(Slot::Shm) => $wires.shm.$borrow().map(|$transport| $body),
            Some(Slot::Tcp) => $wires.tcp.$borrow().map(|$transport| $body),
            Some(Slot::Loopback) => $wires.loopback.$borrow().map(|$transport| $body),
            Some(Slot::Other(at)) => $wires.others.$get(usize::from(at)).map(|$transport| $body),
            None => None,
        }
    };
}

/// Iterates over the values of `$body` with each transport.
macro_rules! each {
    ($wires:expr, |$transport:ident| $body:expr) => {
        $wires.owners.iter().filter_map(|&(_, slot)| with!($wires, Some(slot), |$transport| $body))
    };
}

impl Wires {
    /// Makes the transport of `kind`, unless it is there already.
    pub(crate) fn enable(
        &mut self,
        kind: TransportKind,
        poller: &Poller,
        config: &Config,
    ) -> Result<(), SetupError> {
        let (driver, settings) = config.driver(kind)?;
        if self.slot_of(kind).is_some() {
            return Ok(());
        }
        let made = driver.factory.open(poller.watcher(self.owners.len() as u8), &settings)?;
        let slot = if self.shm.is_none() && (&*made as &dyn Any).is::<Shm>() {
            self.shm = (made as Box<dyn Any>).downcast().ok().map(|shm| *shm);
            Slot::Shm
        } else if self.tcp.is_none() && (&*made as &dyn Any).is::<Tcp>() {
            self.tcp = (made as Box<dyn Any>).downcast().ok();
            Slot::Tcp
        } else {
            self.others.push(made);
            Slot::Other(self.others.len() as u8 - 1)
        };
        self.owners.push((kind, slot));
        Ok(())
    }

    fn slot_of(&self, kind: TransportKind) -> Option<Slot> {
        self.owners.iter().find(|(other, _)| *other == kind).map(|&(_, slot)| slot)
    }

    #[inline]
    fn route(&self, link: LinkId) -> Option<Slot> {
        *self.routes.get(link.index())?
    }

    fn set_route(&mut self, link: LinkId, slot: Slot) {
        if self.routes.len() <= link.index() {
            self.routes.resize(link.index() + 1, None);
        }
        self.routes[link.index()] = Some(slot);
        if slot != Slot::Shm && !self.beyond_shm.contains(&slot) {
            self.beyond_shm.push(slot);
        }
    }

    /// Opens a link to this side itself and returns its longest body.
    pub(crate) fn open_loopback(&mut self, link: LinkId) -> usize {
        if self.loopback.is_none() {
            self.owners.push((TransportKind::Loopback, Slot::Loopback));
        }
        self.set_route(link, Slot::Loopback);
        let loopback = self.loopback.get_or_insert_default();
        loopback.open(link);
        loopback.max_body(link)
    }

    pub(crate) fn greet(
        &mut self,
        link: LinkId,
        kind: TransportKind,
        control: &Descriptor,
    ) -> Result<Greeting, SetupError> {
        let slot = self.slot_of(kind).ok_or_else(not_set_up)?;
        let greeting =
            with!(self, Some(slot), |it| it.greet(link, control)).ok_or_else(not_set_up)??;
        self.set_route(link, slot);
        Ok(greeting)
    }

    pub(crate) fn join(&mut self, link: LinkId, theirs: Greeting) -> Result<(), SetupError> {
        with!(self, self.route(link), |it| it.join(link, theirs)).ok_or_else(not_set_up)?
    }

    pub(crate) fn prove(&mut self, link: LinkId) -> Poll<Result<(), SetupError>> {
        with!(self, self.route(link), |it| it.prove(link))
            .unwrap_or_else(|| Poll::Ready(Err(not_set_up())))
    }

    /// Starts a link and returns its longest body.
    pub(crate) fn start(&mut self, link: LinkId, control: Descriptor) -> Result<usize, SetupError> {
        with!(self, self.route(link), |it| it.start(link, control).map(|()| it.max_body(link)))
            .ok_or_else(not_set_up)?
    }

    #[inline(always)]
    pub(crate) fn progress(&mut self, engine: &mut Engine) -> bool {
        let moved = if let Some(shm) = &mut self.shm { shm.progress(engine) } else { false };
        moved | (!self.beyond_shm.is_empty() && self.progress_beyond_shm(engine))
    }

    #[inline(always)]
    fn progress_beyond_shm(&mut self, engine: &mut Engine) -> bool {
        let mut moved = false;
        for &slot in &self.beyond_shm {
            moved |= match slot {
                Slot::Other(at) => self.others[usize::from(at)].progress(engine),
                Slot::Tcp => self.tcp.as_deref_mut().is_some_and(|it| progress_apart(it, engine)),
                Slot::Loopback => {
                    self.loopback.as_deref_mut().is_some_and(|it| progress_apart(it, engine))
                }
                Slot::Shm => false,
            };
        }
        moved
    }

    /// Whether a link is on a transport that can hold frames back, as shm does not.
    #[doc(hidden)]
    #[inline(always)]
    pub fn may_queue(&self) -> bool {
        !self.beyond_shm.is_empty()
    }

    /// Whether the link's next frame would be held back until the peer makes progress.
    #[doc(hidden)]
    pub fn would_queue(&self, link: LinkId) -> bool {
        with!(@as_ref get self, self.route(link), |it| it.would_queue(link)).unwrap_or(false)
    }

    /// Sends what was gathered.
    #[inline]
    pub fn flush(&mut self) {
        for &slot in &self.beyond_shm {
            with!(self, Some(slot), |it| it.flush());
        }
    }

    /// Registers long-lived memory with each adapter that gains by it.
    pub fn pin(&mut self, memory: SpanMut) -> Option<Pin> {
        let pins = Vec::from_iter(each!(self, |it| it.pin(memory)).flatten());
        (!pins.is_empty()).then(|| Box::new(pins) as Pin)
    }

    /// Registers a window with the adapter, if there is one.
    pub(crate) fn expose(&mut self, window: SpanMut, rights: Rights) -> Option<(Pin, Offer)> {
        each!(self, |it| it.expose(window, rights)).flatten().next()
    }

    pub(crate) fn round_trip(&self, link: LinkId) -> Option<Duration> {
        with!(@as_ref get self, self.route(link), |it| it.round_trip(link))?
    }

    pub(crate) fn reach(&self, link: LinkId) -> Reach {
        with!(@as_ref get self, self.route(link), |it| it.reach(link)).unwrap_or_default()
    }

    pub(crate) fn ready(&mut self, event: Event) {
        let slot = self.owners.get(usize::from(event.owner)).map(|&(_, slot)| slot);
        with!(self, slot, |it| it.ready(event));
    }

    pub(crate) fn tick(&mut self) {
        each!(self, |it| it.tick()).for_each(drop);
    }

    pub(crate) fn poll_interval(&mut self) -> Option<u32> {
        each!(self, |it| it.patience()).flatten().min()
    }

    pub(crate) fn arm(&mut self) -> Sleep {
        each!(self, |it| it.arm()).min().unwrap_or(Sleep::UntilWoken)
    }

    /// The frame comes in pieces, which travel in registers.
    #[inline(never)]
    fn send_tiny_by_other(&mut self, link: LinkId, first: u64, second: u64, lent: Span) -> bool {
        let Some(Slot::Other(at)) = self.route(link) else { return false };
        let frame = Frame { header: Header::from_words([first, second]), bytes: &[], lent };
        self.others[usize::from(at)].send_tiny(link, frame)
    }

    pub(crate) fn is_settled(&mut self, link: LinkId) -> bool {
        with!(self, self.route(link), |it| it.is_settled(link)).unwrap_or(true)
    }

    pub(crate) fn describe(&self, link: LinkId) -> Option<String> {
        with!(@as_ref get self, self.route(link), |it| it.describe(link))?
    }
}

impl Wire for Wires {
    #[inline(always)]
    fn send_tiny(&mut self, link: LinkId, frame: Frame<'_>) -> bool {
        if self.shm.as_mut().is_some_and(|shm| shm.send_tiny(link, frame)) {
            return true;
        }
        cold_path();
        let [first, second] = frame.header.to_words();
        let may_go = frame.bytes.is_empty() && !self.others.is_empty();
        may_go && self.send_tiny_by_other(link, first, second, frame.lent)
    }

    #[inline(always)]
    fn send(&mut self, link: LinkId, frame: Frame<'_>, pace: Pace) -> Sent {
        match (self.route(link), &mut self.shm) {
            (Some(Slot::Shm), Some(shm)) => shm.send(link, frame, pace),
            _ => {
                // As words, the header is read back in the pieces in which it was stored.
                let (words, Frame { bytes, lent, .. }) = (frame.header.to_words(), frame);
                outlined(move || {
                    let frame = Frame { header: Header::from_words(words), bytes, lent };
                    let sent = with!(self, self.route(link), |it| it.send(link, frame, pace));
                    sent.unwrap_or(Sent::Full)
                })
            }
        }
    }

    fn detach(&mut self, link: LinkId) {
        with!(self, self.route(link), |it| it.detach(link));
    }

    fn close(&mut self, link: LinkId) {
        let slot = self.routes.get_mut(link.index()).and_then(Option::take);
        with!(self, slot, |it| it.close(link));
    }

    fn offer(&mut self, link: LinkId, source: Span) -> Option<Offer> {
        with!(self, self.route(link), |it| it.offer(link, source))?
    }

    fn offer_standby(&mut self, link: LinkId, source: Span) -> Option<Offer> {
        with!(self, self.route(link), |it| it.offer_standby(link, source))?
    }

    fn claim(&mut self, link: LinkId, offer: Offer, at: usize, count: usize) -> Claim {
        with!(self, self.route(link), |it| it.claim(link, offer, at, count)).unwrap_or(Claim::Full)
    }

    fn take_over(&mut self, link: LinkId, offer: Offer, at: usize, into: SpanMut) -> Takeover {
        with!(self, self.route(link), |it| it.take_over(link, offer, at, into))
            .unwrap_or(Takeover::Never)
    }

    fn revoke(&mut self, link: LinkId, offer: Offer) {
        with!(self, self.route(link), |it| it.revoke(link, offer));
    }

    fn pull(&mut self, link: LinkId, id: PullId, offer: Offer, into: SpanMut) -> bool {
        with!(self, self.route(link), |it| it.pull(link, id, offer, into)).unwrap_or(false)
    }

    fn access(&mut self, link: LinkId, id: PullId, at: (Offer, usize), local: OneSided) -> bool {
        with!(self, self.route(link), |it| it.access(link, id, at, local)).unwrap_or(false)
    }

    fn abandon(&mut self, link: LinkId, id: PullId) {
        with!(self, self.route(link), |it| it.abandon(link, id));
    }
}

/// A function to itself, so that no other transport's poll pays for its stack frame.
#[inline(never)]
fn progress_apart(transport: &mut impl Transport, engine: &mut Engine) -> bool {
    transport.progress(engine)
}

fn not_set_up() -> SetupError {
    SetupError::new("this transport is not set up here")
}
