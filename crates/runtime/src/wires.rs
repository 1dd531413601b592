//! All transports behind one wire. Dispatch is a `match`, so the short path inlines.

use std::task::Poll;

use tagwire_connect::TransportKind;
use tagwire_engine::{Engine, Wire};
use tagwire_transport::{
    Descriptor, Event, Frame, Greeting, Header, LinkId, Loopback, Offer, Pace, Pin, Poller, PullId,
    Sent, SetupError, Sleep, Span, SpanMut, Transport, outlined,
};
use tagwire_transport_psm2::{Api, Psm};
use tagwire_transport_shm::Shm;
use tagwire_transport_tcp::Tcp;

use crate::Config;
use crate::availability::shm_config;

#[cfg(feature = "verbs")]
use tagwire_transport_verbs::Verbs;
/// Never made: it only gives the empty slot a type.
#[cfg(not(feature = "verbs"))]
type Verbs = Loopback;

/// The transports of a runtime, and which of them serves each link.
#[derive(Debug, Default)]
pub struct Wires {
    routes: Vec<Option<TransportKind>>,
    shm: Option<Shm>,
    /// The transports other than shm that have had a link, which progress has to visit.
    beyond_shm: Vec<TransportKind>,
    tcp: Option<Box<Tcp>>,
    loopback: Option<Box<Loopback>>,
    psm2: Option<Box<Psm>>,
    psm: Option<Box<Psm>>,
    verbs: Option<Box<Verbs>>,
}

/// Evaluates `$body` with the transport of `$kind`, if there is one.
macro_rules! with {
    ($wires:expr, $kind:expr, |$transport:ident| $body:expr) => {
        with!(@as_mut $wires, $kind, |$transport| $body)
    };
    (@$borrow:ident $wires:expr, $kind:expr, |$transport:ident| $body:expr) => {
        match $kind {
            Some(TransportKind::Shm) => $wires.shm.$borrow().map(|$transport| $body),
            Some(TransportKind::Tcp) => $wires.tcp.$borrow().map(|$transport| $body),
            Some(TransportKind::Loopback) => $wires.loopback.$borrow().map(|$transport| $body),
            Some(TransportKind::Psm2) => $wires.psm2.$borrow().map(|$transport| $body),
            Some(TransportKind::Psm) => $wires.psm.$borrow().map(|$transport| $body),
            Some(TransportKind::Verbs) => $wires.verbs.$borrow().map(|$transport| $body),
            _ => None,
        }
    };
}

/// In the order of their numbers, which are their owners on the poller.
pub(crate) const KINDS: [TransportKind; 6] = {
    use TransportKind::*;
    [Shm, Psm2, Psm, Verbs, Tcp, Loopback]
};

impl Wires {
    /// Makes the transport of `kind`, unless it is there already.
    pub(crate) fn enable(
        &mut self,
        kind: TransportKind,
        poller: &Poller,
        config: &Config,
    ) -> Result<(), SetupError> {
        if with!(self, Some(kind), |_present| ()).is_some() {
            return Ok(());
        }
        let (watcher, timeout) = (poller.watcher(kind as u8), config.peer_timeout);
        let psm = |api| {
            tagwire_transport_psm2::probe(api)?;
            let config = tagwire_transport_psm2::Config::default().peer_timeout(timeout);
            Psm::new(watcher.clone(), api, config).map(|psm| Some(Box::new(psm)))
        };
        match kind {
            TransportKind::Shm => self.shm = Some(Shm::new(watcher, shm_config(config))?),
            TransportKind::Psm2 => self.psm2 = psm(Api::Psm2)?,
            TransportKind::Psm => self.psm = psm(Api::Psm)?,
            #[cfg(feature = "verbs")]
            TransportKind::Verbs => {
                let config = config.verbs.clone().peer_timeout(timeout);
                self.verbs = Some(Box::new(Verbs::new(watcher, config)?));
            }
            #[cfg(not(feature = "verbs"))]
            TransportKind::Verbs => return Err(crate::availability::no_verbs()),
            _ => {
                let config = tagwire_transport_tcp::Config::default().peer_timeout(timeout);
                self.tcp = Some(Box::new(Tcp::new(watcher, config)));
            }
        }
        Ok(())
    }

    #[inline]
    fn route(&self, link: LinkId) -> Option<TransportKind> {
        *self.routes.get(link.index())?
    }

    fn set_route(&mut self, link: LinkId, kind: TransportKind) {
        if self.routes.len() <= link.index() {
            self.routes.resize(link.index() + 1, None);
        }
        self.routes[link.index()] = Some(kind);
        if kind != TransportKind::Shm && !self.beyond_shm.contains(&kind) {
            self.beyond_shm.push(kind);
        }
    }

    /// Opens a link to this side itself and returns its longest body.
    pub(crate) fn open_loopback(&mut self, link: LinkId) -> usize {
        self.set_route(link, TransportKind::Loopback);
        let loopback = self.loopback.get_or_insert_with(|| Box::new(Loopback::new()));
        loopback.open(link);
        loopback.max_body(link)
    }

    pub(crate) fn greet(
        &mut self,
        link: LinkId,
        kind: TransportKind,
        lifeline: &Descriptor,
    ) -> Result<Greeting, SetupError> {
        let greeting =
            with!(self, Some(kind), |it| it.greet(link, lifeline)).ok_or_else(not_set_up)??;
        self.set_route(link, kind);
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
    pub(crate) fn start(
        &mut self,
        link: LinkId,
        lifeline: Descriptor,
    ) -> Result<usize, SetupError> {
        with!(self, self.route(link), |it| it.start(link, lifeline).map(|()| it.max_body(link)))
            .ok_or_else(not_set_up)?
    }

    #[inline]
    pub(crate) fn progress(&mut self, engine: &mut Engine) -> bool {
        let moved = self.shm.as_mut().is_some_and(|shm| shm.progress(engine));
        moved | (!self.beyond_shm.is_empty() && self.progress_beyond_shm(engine))
    }

    #[inline(never)]
    fn progress_beyond_shm(&mut self, engine: &mut Engine) -> bool {
        let mut moved = false;
        for &kind in &self.beyond_shm {
            moved |= with!(self, Some(kind), |it| it.progress(engine)).unwrap_or(false);
        }
        moved
    }

    #[inline]
    fn send_beyond_shm(&mut self, link: LinkId, frame: Frame<'_>, pace: Pace) -> Sent {
        with!(self, self.route(link), |it| it.send(link, frame, pace)).unwrap_or(Sent::Full)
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
        with!(@as_ref self, self.route(link), |it| it.would_queue(link)).unwrap_or(false)
    }

    /// Sends what was gathered.
    #[inline]
    pub fn flush(&mut self) {
        for &kind in &self.beyond_shm {
            with!(self, Some(kind), |it| it.flush());
        }
    }

    /// Registers long-lived memory with the adapter, if there is one that gains by it.
    pub fn pin(&mut self, memory: SpanMut) -> Option<Pin> {
        KINDS.into_iter().find_map(|kind| with!(self, Some(kind), |it| it.pin(memory))?)
    }

    pub(crate) fn ready(&mut self, event: Event) {
        with!(self, KINDS.get(usize::from(event.owner)).copied(), |it| it.ready(event));
    }

    pub(crate) fn tick(&mut self) {
        KINDS.into_iter().for_each(|kind| _ = with!(self, Some(kind), |it| it.tick()));
    }

    pub(crate) fn patience(&mut self) -> Option<u32> {
        KINDS.into_iter().filter_map(|kind| with!(self, Some(kind), |it| it.patience())?).min()
    }

    pub(crate) fn arm(&mut self) -> Sleep {
        let answers = KINDS.into_iter().filter_map(|kind| with!(self, Some(kind), |it| it.arm()));
        answers.min().unwrap_or(Sleep::UntilWoken)
    }

    pub(crate) fn is_settled(&mut self, link: LinkId) -> bool {
        with!(self, self.route(link), |it| it.is_settled(link)).unwrap_or(true)
    }

    pub(crate) fn describe(&self, link: LinkId) -> Option<String> {
        with!(@as_ref self, self.route(link), |it| it.describe(link))?
    }
}

impl Wire for Wires {
    #[inline(always)]
    fn send_tiny(&mut self, link: LinkId, frame: Frame<'_>) -> bool {
        if self.shm.as_mut().is_some_and(|shm| shm.send_tiny(link, frame)) {
            return true;
        }
        false
    }

    #[inline(always)]
    fn send(&mut self, link: LinkId, frame: Frame<'_>, pace: Pace) -> Sent {
        match (self.route(link), &mut self.shm) {
            (Some(TransportKind::Shm), Some(shm)) => shm.send(link, frame, pace),
            _ => {
                // As words, the header is read back in the pieces in which it was stored.
                let (words, Frame { bytes, lent, .. }) = (frame.header.to_words(), frame);
                outlined(move || {
                    let frame = Frame { header: Header::from_words(words), bytes, lent };
                    self.send_beyond_shm(link, frame, pace)
                })
            }
        }
    }

    fn detach(&mut self, link: LinkId) {
        with!(self, self.route(link), |it| it.detach(link));
    }

    fn close(&mut self, link: LinkId) {
        let kind = self.routes.get_mut(link.index()).and_then(Option::take);
        with!(self, kind, |it| it.close(link));
    }

    fn offer(&mut self, link: LinkId, source: Span) -> Option<Offer> {
        with!(self, self.route(link), |it| it.offer(link, source))?
    }

    fn revoke(&mut self, link: LinkId, offer: Offer) {
        with!(self, self.route(link), |it| it.revoke(link, offer));
    }

    fn pull(&mut self, link: LinkId, id: PullId, offer: Offer, into: SpanMut) -> bool {
        with!(self, self.route(link), |it| it.pull(link, id, offer, into)).unwrap_or(false)
    }

    fn abandon(&mut self, link: LinkId, id: PullId) {
        with!(self, self.route(link), |it| it.abandon(link, id));
    }
}

fn not_set_up() -> SetupError {
    SetupError::new("this transport is not set up here")
}
