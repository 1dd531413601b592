//! The transport: its links, and the order of work in each call.

use std::mem;
use std::time::Instant;

use tagwire_transport::internal::Naps;
use tagwire_transport::{
    Descriptor, Event, Frame, Greeting, Lifeline, LinkId, Offer, Pace, PullId, Sent, SetupError,
    Sink, Sleep, Span, SpanMut, Transport, Watcher,
};
use zerocopy::IntoBytes;

use crate::greeting::Hello;
use crate::hub::{Glance, Mailbox, Packet, Shared};
use crate::link::Link;
use crate::wire::{CHANNEL_MASK, MAX_BODY};
use crate::{Api, Config};

/// Below this, copying through packets costs less than the round trip of a pull.
const SMALLEST_OFFER: usize = 16 << 10;
/// Control sockets speak only when a link begins or ends. This many polls take about 0.1 ms.
const POLL_INTERVAL: u32 = 1024;
/// A poll takes a cache line from a sender in shared memory, so those for a piece are spaced by
/// about the time that one slot takes to fill.
const PIECE_PAUSES: u32 = 24;

/// Moves frames and bulk data through the PSM2 or PSM library.
///
/// All instances in a process share one library endpoint, behind a lock. The crate's front page
/// lists where that, and the library, depart from the contract of [`Transport`].
#[derive(Debug)]
pub struct Psm {
    api: Api,
    config: Config,
    watcher: Watcher,
    /// Set by the first greeting.
    attached: Option<(&'static Shared, Mailbox)>,
    links: Vec<Option<Box<Link>>>,
    link_count: usize,
    /// Links that may have work.
    listed: Vec<LinkId>,
    /// Links whose lifeline has something to say.
    signalled: Vec<LinkId>,
    arrivals: Vec<Packet>,
    /// Buffers that go back to the hub when it is next locked.
    spent: Vec<Vec<u8>>,
    /// Since the last progress call.
    has_sent: bool,
    naps: Naps,
}

impl Psm {
    /// Makes a transport without links. The library is loaded by the process's first
    /// [`greet`](Transport::greet), which reports any failure; [`probe`](crate::probe) foresees
    /// the usual ones.
    pub fn new(watcher: Watcher, api: Api, config: Config) -> Result<Self, SetupError> {
        Ok(Self {
            api,
            config,
            watcher,
            attached: None,
            links: Vec::new(),
            link_count: 0,
            listed: Vec::new(),
            signalled: Vec::new(),
            arrivals: Vec::new(),
            spent: Vec::new(),
            has_sent: false,
            naps: Naps::default(),
        })
    }

    /// Takes no frame, and returns `false`.
    #[deprecated(note = "this transport has no quicker way than `Transport::send`")]
    pub fn send_tiny(&mut self, _id: LinkId, _frame: Frame<'_>) -> bool {
        false
    }

    #[inline]
    fn shared(&self) -> Option<&'static Shared> {
        self.attached.as_ref().map(|(shared, _)| *shared).filter(|shared| !shared.is_inherited())
    }

    /// Runs `act` on a link, and lists the link if that leaves it with work.
    #[inline(always)]
    fn with_link<R>(
        &mut self,
        id: LinkId,
        act: impl FnOnce(&mut Link, &'static Shared) -> R,
    ) -> Option<R> {
        let shared = self.shared()?;
        let link = self.links.get_mut(id.index())?.as_deref_mut()?;
        let result = act(link, shared);
        list(&mut self.listed, id, link);
        Some(result)
    }

    /// Runs `act` on each listed link, and drops from the list those that have no work left.
    #[inline]
    fn each_listed(&mut self, mut act: impl FnMut(&mut Link)) {
        self.listed.retain(|id| {
            self.links[id.index()].as_deref_mut().is_some_and(|link| {
                act(link);
                link.listed = link.has_work();
                link.listed
            })
        });
    }

    fn is_direct(&self, id: LinkId) -> bool {
        let link = self.links.get(id.index()).and_then(Option::as_ref);
        link.is_some_and(|link| self.config.is_direct(link.route))
    }

    fn signal(&mut self, id: LinkId) {
        if !self.signalled.contains(&id) {
            self.signalled.push(id);
        }
    }

    /// Reads the lifelines that have spoken, and polls for as long as a connect needs it.
    #[cold]
    fn meet(&mut self, shared: &Shared) {
        let mut ids = mem::take(&mut self.signalled);
        ids.retain(|id| self.with_link(*id, Link::meet) == Some(true));
        if ids.is_empty() {
            return;
        }
        // Other new peers are answered meanwhile, or a ring of ends would wait for each other.
        let waiting = self.links.iter().flatten().filter(|link| !link.is_connected());
        ids.extend(waiting.map(|link| link.id));
        ids.sort_unstable();
        ids.dedup();
        let mut holds = true;
        while mem::take(&mut holds) {
            shared.lock().progress();
            std::thread::yield_now();
            ids.iter().for_each(|id| holds |= self.with_link(*id, Link::meet) == Some(true));
        }
    }

    /// Polls, and fetches this transport's packets. Returns whether the library has no more.
    #[inline]
    fn fetch(&mut self, shared: &Shared) -> bool {
        let Some((_, mailbox)) = &self.attached else { return true };
        let mut hub = shared.lock();
        hub.recycle_all(&mut self.spent);
        hub.progress_into(Some((mailbox, &mut self.arrivals)))
    }

    /// The progress call of a transport that only waits.
    #[inline(always)]
    fn glance(&mut self, shared: &Shared, sink: &mut impl Sink) -> bool {
        let Some((_, mailbox)) = &self.attached else { return false };
        let mut hub = shared.lock();
        hub.recycle_all(&mut self.spent);
        let glance = hub.glance(mailbox, &mut self.arrivals);
        drop(hub);
        match glance {
            Glance::Nothing => false,
            Glance::Packet => self.dispatch(shared, sink, false),
            Glance::More => self.work(shared, sink),
        }
    }

    #[inline(never)]
    fn work(&mut self, shared: &Shared, sink: &mut impl Sink) -> bool {
        let has_met = !self.signalled.is_empty();
        if has_met {
            self.meet(shared);
        }
        let drained = self.fetch(shared);
        self.dispatch(shared, sink, drained) | has_met
    }

    /// Delivers what was fetched, and does the links' work.
    #[inline(never)]
    fn dispatch(&mut self, shared: &Shared, sink: &mut impl Sink, drained: bool) -> bool {
        let mut moved = false;
        if !self.arrivals.is_empty() {
            moved = true;
            // The sink runs without the lock, so it may use another instance.
            self.deliver(sink);
        }
        if !self.listed.is_empty() {
            let mut hub = shared.lock();
            self.each_listed(|link| moved |= link.work(&mut hub));
            drop(hub);
            let mut awaits_piece = false;
            self.each_listed(|link| {
                moved |= link.report(sink, drained);
                awaits_piece |= link.awaits_shared_piece();
            });
            if awaits_piece && !moved {
                (0..PIECE_PAUSES).for_each(|_| std::hint::spin_loop());
            }
        }
        moved
    }

    #[inline]
    fn deliver(&mut self, sink: &mut impl Sink) {
        for packet in self.arrivals.drain(..) {
            let id = packet.link;
            if let Some(Some(link)) = self.links.get_mut(id.index())
                && link.hello.channel == packet.tag & CHANNEL_MASK
            {
                link.receive(packet, sink, &mut self.spent);
                list(&mut self.listed, id, link);
            }
        }
    }
}

#[inline]
fn list(listed: &mut Vec<LinkId>, id: LinkId, link: &mut Link) {
    if !link.listed && link.has_work() {
        link.listed = true;
        listed.push(id);
    }
}

fn not_greeted() -> SetupError {
    SetupError::new("the link was not greeted in this process")
}

impl Transport for Psm {
    fn greet(&mut self, id: LinkId, _lifeline: &Descriptor) -> Result<Greeting, SetupError> {
        let shared = Shared::get(self.api)?;
        self.close(id);
        let (_, mailbox) =
            self.attached.get_or_insert_with(|| (shared, shared.lock().open_mailbox()));
        let link = Link::new(shared, mailbox, id)?;
        let bytes = link.hello.as_bytes().to_vec();
        self.links.resize_with(self.links.len().max(id.index() + 1), || None);
        self.links[id.index()] = Some(Box::new(link));
        self.link_count += 1;
        Ok(Greeting { bytes, descriptors: Vec::new() })
    }

    fn join(&mut self, id: LinkId, theirs: Greeting) -> Result<(), SetupError> {
        let theirs = Hello::parse(&theirs.bytes)?;
        self.with_link(id, |link, shared| link.join(shared, theirs)).ok_or_else(not_greeted)?
    }

    fn start(&mut self, id: LinkId, lifeline: Descriptor) -> Result<(), SetupError> {
        let lifeline =
            Lifeline::new(lifeline, &self.watcher, id.0.into(), self.config.peer_timeout)?;
        let early = self.with_link(id, |link, shared| link.start(shared, lifeline));
        self.arrivals.extend(early.ok_or_else(not_greeted)??);
        self.signal(id);
        Ok(())
    }

    #[inline]
    fn max_body(&self, _link: LinkId) -> usize {
        MAX_BODY
    }

    #[inline(always)]
    fn send(&mut self, id: LinkId, frame: Frame<'_>, pace: Pace) -> Sent {
        self.naps.start_over();
        // The first frame after a progress call is likely a reply, and alone.
        let pace = if mem::replace(&mut self.has_sent, true) { pace } else { Pace::Now };
        let sent = self.with_link(
            id,
            #[inline(always)]
            |link, shared| link.send(shared, frame, pace),
        );
        sent.unwrap_or(Sent::Full)
    }

    fn would_queue(&self, id: LinkId) -> bool {
        self.links.get(id.index()).and_then(Option::as_ref).is_some_and(|link| link.lacks_credit())
    }

    #[inline]
    fn flush(&mut self) {
        if let Some(shared) = self.shared().filter(|_| !self.listed.is_empty()) {
            let mut hub = shared.lock();
            self.each_listed(|link| link.flush(&mut hub));
        }
    }

    #[inline]
    fn progress<S: Sink>(&mut self, sink: &mut S) -> bool {
        let Some(shared) = self.shared().filter(|_| self.link_count > 0) else { return false };
        self.has_sent = false;
        let is_idle = self.listed.len() | self.signalled.len() | self.arrivals.len() == 0;
        let moved = if is_idle { self.glance(shared, sink) } else { self.work(shared, sink) };
        if moved {
            self.naps.start_over();
        }
        moved
    }

    fn ready(&mut self, event: Event) {
        if let Ok(id) = u32::try_from(event.key) {
            self.signal(LinkId(id));
        }
    }

    #[inline]
    fn patience(&self) -> Option<u32> {
        (self.link_count > 0).then_some(POLL_INTERVAL)
    }

    fn tick(&mut self) {
        if let Some(shared) = self.shared() {
            shared.lock().discard_strays();
        }
    }

    fn arm(&mut self) -> Sleep {
        let Some(shared) = self.shared().filter(|_| self.link_count > 0) else {
            return Sleep::UntilWoken;
        };
        let mut has_news = !self.fetch(shared) || !self.arrivals.is_empty();
        let mut hub = shared.lock();
        self.each_listed(|link| has_news |= link.work(&mut hub) || link.has_news());
        drop(hub);
        if has_news || !self.signalled.is_empty() {
            return Sleep::Never;
        }
        self.naps.after(Instant::now())
    }

    fn is_settled(&mut self, id: LinkId) -> bool {
        self.with_link(id, |link, shared| link.is_settled(&mut shared.lock())).unwrap_or(true)
    }

    fn close(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(id.index()).and_then(Option::take) else { return };
        self.link_count -= 1;
        self.listed.retain(|listed| *listed != id);
        match self.shared() {
            Some(shared) => link.close(shared),
            None => drop(link),
        }
    }

    fn offer(&mut self, id: LinkId, source: Span) -> Option<Offer> {
        if source.len() < SMALLEST_OFFER || !self.is_direct(id) {
            return None;
        }
        self.with_link(id, |link, _| link.offer(source))
    }

    fn revoke(&mut self, id: LinkId, offer: Offer) {
        self.with_link(id, |link, shared| link.revoke(shared, offer));
    }

    fn pull(&mut self, id: LinkId, pull: PullId, offer: Offer, into: SpanMut) -> bool {
        self.naps.start_over();
        self.is_direct(id)
            && self.with_link(id, |link, shared| link.pull(&mut shared.lock(), pull, offer, into))
                == Some(true)
    }

    fn abandon(&mut self, id: LinkId, pull: PullId) {
        self.with_link(id, |link, shared| link.abandon(shared, pull));
    }

    fn describe(&self, id: LinkId) -> Option<String> {
        let (shared, link) = (self.shared()?, self.links.get(id.index())?.as_ref()?);
        let state = if link.is_connected() { "" } else { ", waiting for the peer to poll" };
        Some(format!("{}, {}{state}", shared.site.describe(), link.route.describe()))
    }
}

impl Drop for Psm {
    fn drop(&mut self) {
        (0..self.links.len()).for_each(|index| self.close(LinkId(index as u32)));
        if let Some(shared) = self.shared()
            && let Some((_, mailbox)) = self.attached.take()
        {
            shared.lock().close_mailbox(mailbox);
        }
    }
}
