//! The transport: its links by number, and the order of work in each call.

use std::mem;
use std::task::Poll;
use std::time::{Duration, Instant};

use tagwire_transport::internal::Naps;
use tagwire_transport::{
    Descriptor, Event, ForkGuard, Frame, Greeting, Lifeline, LinkId, Offer, Pace, PullId, Sent,
    SetupError, Sink, Sleep, Span, SpanMut, Transport, Watcher,
};
use zerocopy::IntoBytes;

use crate::adapter::{Adapter, Seat};
use crate::landing::Landing;
use crate::library::Library;
use crate::link::Link;
use crate::port::Port;
use crate::wire::{Hello, MAX_BODY, RING};

/// What fits the ring costs less than a registration and the three round trips of a pull.
const SMALLEST_OFFER: usize = RING;
/// Control sockets speak only when a link ends.
const POLL_INTERVAL: u32 = 1024;
/// How often links look at what they wait for. No more than the longest step counts each time,
/// since the fabric is not to blame while this process computes or is stopped.
const SHORTEST_STEP: Duration = Duration::from_millis(20);
const LONGEST_STEP: Duration = Duration::from_millis(200);

/// Moves frames and bulk data through one port of an EXTOLL adapter, which its first link opens.
///
/// [`ExtollDriver`](crate::ExtollDriver) makes it. The crate's front page lists where it departs
/// from the contract of [`Transport`].
#[derive(Debug)]
pub struct Extoll {
    library: &'static Library,
    watcher: Watcher,
    peer_timeout: Duration,
    owner: ForkGuard,
    adapter: Option<Adapter>,
    links: Vec<Option<Seat>>,
    link_count: usize,
    naps: Naps,
    last_step: Instant,
}

impl Extoll {
    pub(crate) fn new(library: &'static Library, watcher: Watcher, peer_timeout: Duration) -> Self {
        Self {
            library,
            watcher,
            peer_timeout,
            owner: ForkGuard::new(),
            adapter: None,
            links: Vec::new(),
            link_count: 0,
            naps: Naps::default(),
            last_step: Instant::now(),
        }
    }

    /// A forked child has none of the blocks, and must leave the port to its parent.
    fn adapter(&mut self) -> Option<&mut Adapter> {
        self.adapter.as_mut().filter(|_| !self.owner.is_inherited())
    }

    fn seat(&self, id: LinkId) -> Option<Seat> {
        *self.links.get(id.index())?
    }

    fn with_link<R>(
        &mut self,
        id: LinkId,
        act: impl FnOnce(&mut Link, &mut Port, &mut Landing) -> R,
    ) -> Option<R> {
        let seat = self.seat(id)?;
        self.adapter()?.with_link(seat, act)
    }
}

fn not_greeted() -> SetupError {
    SetupError::new("the link was not greeted in this process")
}

impl Transport for Extoll {
    const PROVES: bool = true;

    fn greet(&mut self, id: LinkId, _: &Descriptor) -> Result<Greeting, SetupError> {
        self.close(id);
        if self.adapter.is_none() && !self.owner.is_inherited() {
            self.adapter = Some(Adapter::new(Port::open(self.library)?, self.peer_timeout));
        }
        let forked = || SetupError::new("the transport is the parent process's; open another");
        let (seat, hello) = self.adapter().ok_or_else(forked)?.seat(id)?;
        self.links.resize(self.links.len().max(id.index() + 1), None);
        self.links[id.index()] = Some(seat);
        self.link_count += 1;
        Ok(Greeting { bytes: hello.as_bytes().to_vec(), descriptors: Vec::new() })
    }

    fn join(&mut self, id: LinkId, theirs: Greeting) -> Result<(), SetupError> {
        let theirs = Hello::parse(&theirs.bytes)?;
        self.with_link(id, |link, port, _| link.join(port, theirs)).ok_or_else(not_greeted)?
    }

    fn prove(&mut self, id: LinkId) -> Poll<Result<(), SetupError>> {
        self.with_link(id, |link, port, _| link.ask_for_proof(port));
        self.adapter().map(Adapter::poll);
        self.with_link(id, |link, _, _| link.proof()).ok_or_else(not_greeted)?
    }

    fn start(&mut self, id: LinkId, control: Descriptor) -> Result<(), SetupError> {
        let key = self.seat(id).ok_or_else(not_greeted)?.0 as u64;
        let lifeline = Lifeline::new(control, &self.watcher, key, self.peer_timeout)?;
        self.with_link(id, |link, _, _| link.lifeline = Some(lifeline)).ok_or_else(not_greeted)
    }

    fn max_body(&self, _: LinkId) -> usize {
        MAX_BODY
    }

    fn send(&mut self, id: LinkId, frame: Frame<'_>, pace: Pace) -> Sent {
        self.naps.start_over();
        self.with_link(id, |link, port, _| link.send(port, frame, pace)).unwrap_or(Sent::Full)
    }

    fn flush(&mut self) {
        self.adapter().map(|adapter| adapter.each_listed(|link, port, _| link.flush(port)));
    }

    fn progress<S: Sink>(&mut self, sink: &mut S) -> bool {
        let moved = self.adapter().is_some_and(|adapter| adapter.progress(sink));
        if moved {
            self.naps.start_over();
        }
        moved
    }

    fn ready(&mut self, event: Event) {
        if let Some(adapter) = self.adapter() {
            adapter.listen(Seat(event.key as usize));
        }
    }

    fn patience(&self) -> Option<u32> {
        (self.link_count > 0).then_some(POLL_INTERVAL)
    }

    fn tick(&mut self) {
        let passed = self.last_step.elapsed();
        if passed >= SHORTEST_STEP {
            self.last_step += passed;
            if let Some(adapter) = self.adapter() {
                adapter.age(passed.min(LONGEST_STEP));
            }
        }
    }

    fn arm(&mut self) -> Sleep {
        let has_links = self.link_count > 0;
        let Some(adapter) = self.adapter().filter(|_| has_links) else { return Sleep::UntilWoken };
        let is_busy = adapter.poll()
            | adapter.each_listed(|link, port, landing| {
                link.work(port, landing) || link.has_news() || link.expects_data()
            });
        if is_busy {
            return Sleep::Never;
        }
        self.naps.after(Instant::now())
    }

    fn is_settled(&mut self, id: LinkId) -> bool {
        self.with_link(id, |link, port, _| link.is_settled(port)).unwrap_or(true)
    }

    fn close(&mut self, id: LinkId) {
        let Some(seat) = self.links.get_mut(id.index()).and_then(Option::take) else { return };
        self.link_count -= 1;
        if let Some(adapter) = self.adapter() {
            adapter.close(seat);
        }
    }

    fn offer(&mut self, id: LinkId, source: Span) -> Option<Offer> {
        (source.len() >= SMALLEST_OFFER).then_some(())?;
        self.with_link(id, |link, port, _| link.offer(port, source))?
    }

    fn revoke(&mut self, id: LinkId, offer: Offer) {
        self.with_link(id, |link, port, _| link.revoke(port, offer));
    }

    fn pull(&mut self, id: LinkId, pull: PullId, offer: Offer, into: SpanMut) -> bool {
        self.naps.start_over();
        let start = |link: &mut Link, port: &mut Port, landing: &mut Landing| {
            landing.prepare(port) && link.pull(pull, offer, into)
        };
        self.with_link(id, start) == Some(true)
    }

    fn abandon(&mut self, id: LinkId, pull: PullId) {
        self.with_link(id, |link, _, landing| link.abandon(landing, pull));
    }

    fn describe(&self, id: LinkId) -> Option<String> {
        let adapter = self.adapter.as_ref()?;
        Some(format!("{} to {}", adapter.port.id, adapter.link(self.seat(id)?)?.peer()?))
    }
}

impl Drop for Extoll {
    fn drop(&mut self) {
        (0..self.links.len()).for_each(|index| self.close(LinkId(index as u32)));
        match self.adapter.take() {
            Some(adapter) if !self.owner.is_inherited() => adapter.shut_down(),
            // The blocks' addresses may have come to hold memory of the child's own.
            inherited => mem::forget(inherited),
        }
    }
}
