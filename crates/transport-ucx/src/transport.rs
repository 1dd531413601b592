//! The transport, which starts the library for its first link.

use std::mem;
use std::task::Poll;

use tagwire_transport::{
    Descriptor, Event, ForkGuard, Frame, Greeting, Lifeline, LinkId, Offer, Pace, PullId, Sent,
    SetupError, Sink, Sleep, Span, SpanMut, Transport, Watcher,
};

use crate::Config;
use crate::link::Link;
use crate::network::{Network, check_descriptors, not_greeted};
use crate::ucp::{Confined, Library};
use crate::wire::{Introduction, MAX_BODY};

/// Control sockets speak only when a link ends.
const POLL_INTERVAL: u32 = 1024;

/// Moves frames and bulk data through UCX, with a context and a worker of its own.
///
/// The crate's front page lists where the library departs from the contract of [`Transport`].
#[derive(Debug)]
pub struct Ucx {
    library: &'static Library,
    config: Config,
    watcher: Watcher,
    fork: ForkGuard,
    network: Option<Confined>,
    /// Since the last progress call. The first frame after one is likely a reply, and alone, so it
    /// is not gathered.
    has_sent: bool,
}

impl Ucx {
    /// Loads the library. The first [`greet`](Transport::greet) starts it, and reports any failure
    /// of that.
    pub fn new(watcher: Watcher, config: Config) -> Result<Self, SetupError> {
        let (library, fork) = (Library::get(&config.library)?, ForkGuard::new());
        Ok(Self { library, config, watcher, fork, network: None, has_sent: false })
    }

    #[inline]
    fn network(&mut self) -> Option<&mut Network> {
        self.network.as_mut().filter(|_| !self.fork.is_inherited()).map(|it| &mut *it.0)
    }

    fn link(&self, id: LinkId) -> Option<&Link> {
        self.network.as_ref()?.0.link(id)
    }

    #[inline(always)]
    fn with_link<R>(&mut self, id: LinkId, act: impl FnOnce(&mut Link) -> R) -> Option<R> {
        self.network()?.with_link(id, act)
    }
}

impl Transport for Ucx {
    const PROVES: bool = true;

    fn greet(&mut self, id: LinkId, _control: &Descriptor) -> Result<Greeting, SetupError> {
        if self.network.is_none() && !self.fork.is_inherited() {
            let network = Network::new(self.library, &self.config, self.watcher.clone())?;
            self.network = Some(Confined(Box::new(network)));
        }
        self.network().ok_or_else(not_greeted)?.greet(id)
    }

    fn join(&mut self, id: LinkId, theirs: Greeting) -> Result<(), SetupError> {
        self.network().ok_or_else(not_greeted)?.join(id, &Introduction::decode(&theirs.bytes)?)
    }

    fn prove(&mut self, id: LinkId) -> Poll<Result<(), SetupError>> {
        let has_passed = std::task::ready!(self.network().ok_or_else(not_greeted)?.prove(id))?;
        if !has_passed {
            check_descriptors()?;
        }
        // Silence may be a peer that computes, so it does not overrule a demand for this transport.
        Poll::Ready(if has_passed || self.config.is_requested {
            Ok(())
        } else {
            Err(SetupError::new(
                "no packet came through UCX; check the fabric with `ucx_perftest`, or choose other \
                 devices in UCX_NET_DEVICES",
            ))
        })
    }

    fn start(&mut self, id: LinkId, control: Descriptor) -> Result<(), SetupError> {
        let lifeline =
            Lifeline::new(control, &self.watcher, id.0.into(), self.config.peer_timeout)?;
        self.with_link(id, |link| link.start(lifeline)).ok_or_else(not_greeted)
    }

    fn max_body(&self, _link: LinkId) -> usize {
        MAX_BODY
    }

    #[inline]
    fn send(&mut self, id: LinkId, frame: Frame<'_>, pace: Pace) -> Sent {
        let pace = if mem::replace(&mut self.has_sent, true) { pace } else { Pace::Now };
        self.with_link(id, |link| link.send(frame, pace)).unwrap_or(Sent::Full)
    }

    #[inline]
    fn send_tiny(&mut self, id: LinkId, frame: Frame<'_>) -> bool {
        if self.has_sent {
            return false;
        }
        let link = self.network().and_then(|network| network.link_mut(id));
        self.has_sent = link.is_some_and(|link| link.send_tiny(frame));
        self.has_sent
    }

    fn would_queue(&self, id: LinkId) -> bool {
        self.link(id).is_some_and(Link::lacks_credit)
    }

    #[inline]
    fn flush(&mut self) {
        self.network().into_iter().for_each(Network::flush);
    }

    #[inline]
    fn progress<S: Sink>(&mut self, sink: &mut S) -> bool {
        self.has_sent = false;
        self.network().is_some_and(|network| network.progress(sink))
    }

    fn ready(&mut self, event: Event) {
        self.network().into_iter().for_each(|network| network.ready(event.key));
    }

    #[inline]
    fn patience(&self) -> Option<u32> {
        self.network.as_ref()?.0.has_links().then_some(POLL_INTERVAL)
    }

    fn tick(&mut self) {
        self.network().into_iter().for_each(Network::tick);
    }

    fn arm(&mut self) -> Sleep {
        self.network().map_or(Sleep::UntilWoken, Network::arm)
    }

    fn is_settled(&mut self, id: LinkId) -> bool {
        self.with_link(id, Link::is_settled).unwrap_or(true)
    }

    fn close(&mut self, id: LinkId) {
        self.network().into_iter().for_each(|network| network.close(id));
    }

    fn offer(&mut self, id: LinkId, source: Span) -> Option<Offer> {
        let guards = self.network()?.guards.clone()?;
        self.with_link(id, |link| link.offer(&guards, source))?
    }

    fn revoke(&mut self, id: LinkId, offer: Offer) {
        self.with_link(id, |link| link.revoke(offer));
    }

    fn pull(&mut self, id: LinkId, pull: PullId, offer: Offer, into: SpanMut) -> bool {
        self.with_link(id, |link| link.pull(pull, offer, into)) == Some(true)
    }

    fn abandon(&mut self, id: LinkId, pull: PullId) {
        self.with_link(id, |link| link.abandon(pull));
    }

    fn describe(&self, id: LinkId) -> Option<String> {
        Some(format!("{} over {}", self.library, self.link(id)?.describe()))
    }
}

impl Drop for Ucx {
    fn drop(&mut self) {
        if self.fork.is_inherited() {
            // The connections are the parent's.
            mem::forget(self.network.take());
        }
    }
}
