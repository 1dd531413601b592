//! The transport's face: each method of the trait.

use std::task::Poll;
use std::time::{Duration, Instant};

use tagwire_transport::internal::{OneSided, Reach, Rights};
use tagwire_transport::{
    Descriptor, Event, ForkGuard, Frame, Greeting, Interest, Lifeline, LinkError, LinkId, Offer,
    Pace, Pin, PullId, Sent, SetupError, Sink, Sleep, Span, SpanMut, Transport, Watcher,
};

use crate::Config;
use crate::adapter::Adapter;
use crate::explain::locking;
use crate::link::{Counters, Link, Links, State};
use crate::offers::Offers;
use crate::outbox::Outbox;
use crate::pins::Pins;
use crate::progress::{FLUSH_TIME, Retired, Sweeps, malformed};
use crate::reader::{Proof, Reader};
use crate::sys::{Batch, Region};
use crate::wire::{Hello, MAX_24_BITS, MAX_BODY, PairId, Remote, Terms};

/// The watcher's keys, beyond those of the lifelines, which are the links' numbers.
const CHANNEL_KEY: u64 = 1 << 32;
const EVENTS_KEY: u64 = CHANNEL_KEY + 1;
/// The poller has only rare events for a caller that is awake.
const POLL_INTERVAL: u32 = 1024;
/// How long `abandon` waits for reads under way before it replaces their queue pair.
const ABANDON_WAIT: Duration = Duration::from_millis(20);
/// How long the first call of `prove` waits: on a sound network, long enough for the answer.
const PROOF_WAIT: Duration = Duration::from_micros(200);

/// Reliable connections over one port of an InfiniBand or RoCE adapter.
///
/// On RoCE, [`join`](Transport::join) has the kernel resolve the peer's address, which blocks for
/// about a second if nobody answers. In a forked child the transport does nothing.
#[derive(Debug)]
pub struct Verbs {
    pub(crate) links: Links,
    pub(crate) retired: Vec<Retired>,
    offers: Offers,
    pins: Pins,
    pub(crate) adapter: Adapter,
    /// Messages that were polled and not yet delivered.
    pub(crate) arrivals: Batch,
    pub(crate) reaped: Batch,
    pub(crate) sweeps: Sweeps,
    /// Why no link can work any more.
    pub(crate) fatal: Option<String>,
    watcher: Watcher,
    peer_timeout: Duration,
    fork: ForkGuard,
}

impl Verbs {
    /// Opens the port that `config` selects and registers the shared buffers. The error names what
    /// is missing: a device, an active port, a GID or locked memory.
    pub fn new(watcher: Watcher, config: Config) -> Result<Self, SetupError> {
        let adapter = Adapter::open(&config)?;
        let offers = Offers::new(&adapter.device, config.register_from)
            .map_err(|error| locking("register memory", error))?;
        let verbs = Self {
            links: Links::default(),
            retired: Vec::new(),
            offers,
            pins: Pins::default(),
            fork: adapter.device.fork,
            adapter,
            arrivals: Batch::default(),
            reaped: Batch::default(),
            sweeps: Sweeps::default(),
            fatal: None,
            watcher,
            peer_timeout: config.peer_timeout,
        };
        let Self { watcher, adapter, .. } = &verbs;
        (watcher.watch(&adapter.channel, CHANNEL_KEY, Interest::Read))
            .and_then(|()| watcher.watch(&adapter.device, EVENTS_KEY, Interest::Read))
            .map_err(|error| SetupError::system("watch the adapter", error))?;
        Ok(verbs)
    }

    /// What this end of `link` has done so far.
    pub fn counters(&self, link: LinkId) -> Option<Counters> {
        self.links.get(link).map(Link::totals)
    }

    fn check_usable(&self) -> Result<(), SetupError> {
        if self.fork.is_inherited() {
            return Err(SetupError::new("a forked child must open a verbs transport of its own"));
        }
        self.fatal.as_ref().map_or(Ok(()), |reason| Err(SetupError::new(reason)))
    }

    fn make_link(&mut self, id: LinkId) -> std::io::Result<(Link, PairId)> {
        let window = self.adapter.window;
        let Adapter { sends, reads, inbox, receives, .. } = &mut self.adapter;
        let outbox = Outbox::new(id, window, sends, inbox, receives)?;
        let (reader, reads) = Reader::new(id, reads)?;
        Ok((Link::new(outbox, reader), reads))
    }

    fn can_transfer(&self, id: LinkId) -> bool {
        let is_able = |link: &Link| link.is_running() && !link.reader.is_stopped();
        !self.fork.is_inherited() && self.links.get(id).is_some_and(is_able)
    }

    /// Starts a pull, which has terms, or an access to a window.
    fn transfer(
        &mut self,
        id: LinkId,
        pull: PullId,
        remote: (Remote, Option<Terms>),
        local: OneSided,
    ) -> bool {
        let is_able = self.can_transfer(id);
        let Some(link) = self.links.get_mut(id).filter(|_| is_able) else { return false };
        let (pinned, reads) = (self.pins.covering(local.span()), &mut self.adapter.reads);
        if !link.reader.add(pull, remote, local, pinned, reads) {
            return false;
        }
        link.counters.pulls += 1;
        link.reader.post(reads);
        self.links.review(id);
        true
    }
}

fn out_of_turn() -> SetupError {
    SetupError::new("a verbs link must be greeted, joined and started, in that order")
}

impl Transport for Verbs {
    const PROVES: bool = true;

    fn greet(&mut self, id: LinkId, _lifeline: &Descriptor) -> Result<Greeting, SetupError> {
        self.check_usable()?;
        if id.0 > MAX_24_BITS || self.links.get(id).is_some() {
            return Err(SetupError::new(format!("link number {} is in use or too large", id.0)));
        }
        let (link, reads) = self.make_link(id).map_err(|e| locking("make a queue pair", e))?;
        let hello = Hello {
            address: self.adapter.choice.address,
            link: id,
            window: self.adapter.window,
            reads_served: self.adapter.reads_served(),
            frames: link.outbox.pair.id,
            reads,
            tickets: self.offers.tickets(),
        };
        self.links.insert(id, link);
        Ok(Greeting { bytes: hello.encode(), descriptors: Vec::new() })
    }

    fn join(&mut self, id: LinkId, theirs: Greeting) -> Result<(), SetupError> {
        self.check_usable()?;
        let link = self.links.get_mut(id).filter(|link| link.path.is_none());
        let (link, hello) = (link.ok_or_else(out_of_turn)?, Hello::decode(&theirs.bytes)?);
        let choice = &self.adapter.choice;
        choice.address.check_reaches(&hello.address)?;
        let path = self.adapter.path(hello.address, hello.reads_served);
        link.outbox.open(hello.link, hello.window);
        (link.outbox.pair.connect(&path, hello.frames))
            .and_then(|()| link.reader.join(path, hello.reads, hello.tickets))
            .map_err(|error| {
                SetupError::new(format!(
                    "{choice} cannot reach the peer's {}: {error}; choose a device, port and GID \
                     index on the same network at both ends",
                    hello.address
                ))
            })?;
        (link.path, link.rests) = (Some(path), hello.rests_with(id));
        Ok(())
    }

    fn prove(&mut self, id: LinkId) -> Poll<Result<(), SetupError>> {
        self.check_usable()?;
        let link = self.links.get_mut(id).filter(|link| link.state == State::SettingUp);
        let (peer, link) = link.and_then(|it| Some((it.path?.to, it))).ok_or_else(out_of_turn)?;
        let mut until = Instant::now();
        if link.reader.proof == Proof::Untried {
            let posted = link.reader.begin_proof(&mut self.adapter.reads);
            posted.map_err(|error| SetupError::system("post an RDMA read", error))?;
            until += PROOF_WAIT;
        }
        loop {
            self.reap_reads();
            match self.links.get(id).map(|link| link.reader.proof) {
                Some(Proof::Passed) => return Poll::Ready(Ok(())),
                Some(Proof::Failed) => break,
                _ if Instant::now() >= until => return Poll::Pending,
                _ => {}
            }
        }
        Poll::Ready(Err(SetupError::new(format!(
            "no RDMA packet of {} bytes passes between {} and the peer's {peer}; check that both \
             are on one fabric, the MTU of its switches, and for RoCE that UDP port 4791 is open",
            peer.mtu, self.adapter.choice
        ))))
    }

    fn start(&mut self, id: LinkId, lifeline: Descriptor) -> Result<(), SetupError> {
        self.check_usable()?;
        let is_joined = |link: &&mut Link| link.path.is_some() && link.state == State::SettingUp;
        let link = self.links.get_mut(id).filter(is_joined).ok_or_else(out_of_turn)?;
        let lifeline = Lifeline::new(lifeline, &self.watcher, id.0.into(), self.peer_timeout)?;
        (link.lifeline, link.state) = (Some(lifeline), State::Running);
        if link.rests {
            link.reader.rest(&mut self.adapter.reads);
        }
        if link.garbled {
            self.fail(id, malformed());
        }
        self.links.review(id);
        Ok(())
    }

    #[inline]
    fn max_body(&self, _link: LinkId) -> usize {
        MAX_BODY
    }

    #[inline]
    fn send(&mut self, id: LinkId, frame: Frame<'_>, pace: Pace) -> Sent {
        let Some(link) = self.links.get_mut(id) else { return Sent::Full };
        if !link.is_running() || self.fork.is_inherited() {
            return Sent::Full;
        }
        if frame.body_len() > MAX_BODY {
            self.fail(id, LinkError::Broken("a frame was longer than `max_body` allows".into()));
            return Sent::Full;
        }
        let sent = link.send(&frame, pace, &mut self.adapter).unwrap_or_else(|error| {
            self.post_failed(id, &error);
            Sent::Full
        });
        if sent == Sent::Full {
            self.links.note_refusal(id, frame.body_len());
        }
        self.links.review(id);
        sent
    }

    fn would_queue(&self, id: LinkId) -> bool {
        self.links.get(id).is_some_and(|link| link.is_running() && !link.outbox.has_credit())
    }

    #[inline]
    fn flush(&mut self) {
        if !self.fork.is_inherited() {
            for at in 0..self.links.listed.len() {
                self.post(self.links.listed[at]);
            }
        }
    }

    #[inline]
    fn progress<S: Sink>(&mut self, sink: &mut S) -> bool {
        if self.fork.is_inherited() {
            return false;
        }
        self.flush();
        let mut busy = self.receive(sink) | self.reap_sends() | self.reap_reads();
        busy |= !self.adapter.reads.finished.is_empty();
        for (link, id, complete) in self.adapter.reads.finished.drain(..) {
            sink.pulled(link, id, complete);
        }
        self.attend(sink) | busy
    }

    fn ready(&mut self, event: Event) {
        match event.key {
            _ if self.fork.is_inherited() => {}
            CHANNEL_KEY => self.adapter.channel.take_notification(),
            EVENTS_KEY => self.take_events(),
            key => {
                let id = LinkId(key as u32);
                let lifeline = self.links.get(id).and_then(|link| link.lifeline.as_ref());
                if let Some(Err(error)) = lifeline.map(Lifeline::drain) {
                    self.fail(id, error);
                }
            }
        }
    }

    #[inline]
    fn patience(&self) -> Option<u32> {
        (self.links.count > 0).then_some(POLL_INTERVAL)
    }

    fn tick(&mut self) {
        if !self.retired.is_empty() && !self.fork.is_inherited() {
            self.bury();
        }
    }

    fn arm(&mut self) -> Sleep {
        if self.fork.is_inherited() {
            return Sleep::UntilWoken;
        }
        let Adapter { receives, sends, reads, .. } = &self.adapter;
        let queues = [receives, &sends.completions, &reads.completions];
        let is_armed = queues.iter().all(|queue| queue.arm().is_ok());
        // Arming says nothing of what the queues held before.
        if self.arrivals.entries().is_empty() {
            receives.poll(&mut self.arrivals);
        }
        self.reap_sends();
        self.reap_reads();
        self.flush();
        let has_news = |&id| self.links.get(id).is_some_and(Link::has_news);
        if !self.arrivals.entries().is_empty()
            || !self.adapter.reads.finished.is_empty()
            || self.adapter.reads.orphaned > 0
            || self.links.listed.iter().any(has_news)
            || self.links.take_room_news(&self.adapter)
        {
            Sleep::Never
        } else if !is_armed {
            Sleep::AtMost(Duration::from_millis(1))
        } else if !self.retired.is_empty() {
            Sleep::AtMost(FLUSH_TIME)
        } else {
            Sleep::UntilWoken
        }
    }

    /// A link that has failed counts as settled, since waiting would not help it.
    fn is_settled(&mut self, id: LinkId) -> bool {
        if self.fork.is_inherited() {
            return true;
        }
        self.reap_sends();
        self.post(id);
        let link = self.links.get_mut(id).filter(|link| link.is_running());
        let settled = link.is_none_or(|link| link.outbox.settle());
        self.post(id);
        self.links.review(id);
        settled
    }

    fn close(&mut self, id: LinkId) {
        let Some(link) = self.links.remove(id).filter(|_| !self.fork.is_inherited()) else {
            return;
        };
        let Link { mut outbox, mut reader, path, .. } = *link;
        reader.stop(&mut self.adapter.reads);
        self.adapter.reads.finished.retain(|&(link, ..)| link != id);
        self.offers.revoke_all(id);
        if path.is_some() {
            outbox.halt(&mut self.adapter.sends);
            self.retired.push(Retired { outbox, since: Instant::now(), horizon: None });
        }
    }

    fn offer(&mut self, id: LinkId, source: Span) -> Option<Offer> {
        if !self.can_transfer(id) {
            return None;
        }
        let made = self.offers.make(id, source, self.pins.covering(source), &self.adapter);
        let link = self.links.get_mut(id)?;
        let (terms, registered) = made.map_err(|error| link.reader.complain(error)).ok()??;
        link.counters.offers += 1;
        if registered {
            link.counters.registrations += 1;
        } else {
            // One bind now, and one to revoke.
            link.counters.work_requests += 2;
            link.counters.doorbells += 2;
        }
        Some(terms.encode())
    }

    fn revoke(&mut self, id: LinkId, offer: Offer) {
        if let Some(terms) = Terms::decode(offer).filter(|_| !self.fork.is_inherited()) {
            self.offers.revoke(id, terms);
        }
    }

    fn pull(&mut self, id: LinkId, pull: PullId, offer: Offer, into: SpanMut) -> bool {
        let terms = Terms::decode(offer).filter(|terms| into.len() as u64 <= terms.len);
        terms.is_some_and(|it| self.transfer(id, pull, (it.source, Some(it)), OneSided::Read(into)))
    }

    fn abandon(&mut self, id: LinkId, pull: PullId) {
        let Some(link) = self.links.get_mut(id).filter(|_| !self.fork.is_inherited()) else {
            return;
        };
        link.reader.abandon(pull, &mut self.adapter.reads);
        let began = Instant::now();
        while let Some(link) = self.links.get_mut(id).filter(|link| link.reader.is_pulling(pull)) {
            if began.elapsed() < ABANDON_WAIT {
                self.reap_reads();
            } else {
                link.reader.renew(false, &mut self.adapter.reads);
            }
        }
        self.adapter.reads.finished.retain(|&(link, other, _)| (link, other) != (id, pull));
        self.links.review(id);
    }

    fn pin(&mut self, memory: SpanMut) -> Option<Pin> {
        if memory.is_empty() || self.fork.is_inherited() {
            return None;
        }
        self.pins.add(&self.adapter.device, memory)
    }

    fn reach(&self, id: LinkId) -> Reach {
        if self.can_transfer(id) { Reach::Adapter } else { Reach::None }
    }

    fn expose(&mut self, window: SpanMut, rights: Rights) -> Option<(Pin, Offer)> {
        self.check_usable().ok().filter(|()| !window.is_empty())?;
        let (region, remote) = Region::window(&self.adapter.device, window, rights).ok()?;
        Some((Box::new(region), remote.encode_window()))
    }

    fn access(&mut self, id: LinkId, pull: PullId, at: (Offer, usize), local: OneSided) -> bool {
        let window = Remote::decode_window(at.0);
        window.is_some_and(|window| self.transfer(id, pull, (window.past(at.1), None), local))
    }

    fn describe(&self, id: LinkId) -> Option<String> {
        let link = self.links.get(id)?;
        let (choice, peer) = (&self.adapter.choice, link.path?.to);
        let Counters { frames_sent, work_requests, doorbells, offers, pulls, registrations } =
            link.totals();
        let mut text = format!(
            "{choice} to {peer}, path MTU {}: {frames_sent} frames sent, {work_requests} work \
             requests in {doorbells} posts, {offers} offers, {pulls} pulls, {registrations} \
             registrations",
            peer.mtu
        );
        if link.is_running() && link.reader.is_stopped() {
            text += "; no queue pair for reads, so large messages are copied";
        }
        if let Some(complaint) = &link.reader.complaint {
            text += &format!("; a large message was copied: {complaint}");
        }
        Some(text)
    }
}

impl Drop for Verbs {
    fn drop(&mut self) {
        // A forked child may hold these open, and then closing them would not end the watch.
        if !self.fork.is_inherited() {
            self.watcher.forget(&self.adapter.channel);
            self.watcher.forget(&self.adapter.device);
        }
    }
}
