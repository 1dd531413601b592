//! The transport: its links, and which of them it polls.

use std::collections::BTreeMap;
use std::time::Instant;

use tagwire_ring::bell::Rung;
use tagwire_transport::internal::{Claim, Takeover};
use tagwire_transport::internal::{Reach, cold_path};
use tagwire_transport::{
    Descriptor, Event, ForkGuard, Frame, Greeting, Header, LinkError, LinkId, Offer, Pace, PullId,
    Sent, SetupError, Sink, Sleep, Span, SpanMut, Transport, Watcher,
};

use crate::agenda::Agenda;
use crate::bell::Callers;
use crate::cma::{Cookie, Invitation};
use crate::layout::{Features, MAX_BODY};
use crate::link::Link;
use crate::segment::BellPage;
use crate::setup::{Greeted, Joined};
use crate::{CmaMode, Config};

/// The most links that are polled without ringing.
const MAX_BUSY: usize = 16;
/// A link is busy once it has brought this many frames between two ticks or sleeps.
const BUSY_HEAT: usize = 4;

/// The shared-memory transport. See the [crate documentation](crate) for an example.
#[derive(Debug)]
pub struct Shm {
    links: Vec<Option<Box<Link>>>,
    /// The links that each progress call polls: the busy ones, and parked ones that have work.
    listed: Vec<LinkId>,
    agenda: Agenda,
    bell: BellPage,
    callers: Callers,
    /// The links that may have rung. Empty between calls.
    rung: Vec<LinkId>,
    /// Whether the next progress call has more to do than poll busy links.
    unsettled: bool,
    armed: bool,
    /// A full link has room again, which the next progress call reports.
    regained_room: bool,
    started: usize,
    greeted: BTreeMap<LinkId, Greeted>,
    joined: BTreeMap<LinkId, Joined>,
    bell_file: Descriptor,
    /// `None` if cross-memory attach is turned off.
    cookie: Option<Cookie>,
    watcher: Watcher,
    config: Config,
    origin: ForkGuard,
}

impl Shm {
    /// A transport without links, whose descriptors `watcher` watches.
    ///
    /// # Errors
    /// If the system refuses to make or map a memfd.
    pub fn new(watcher: Watcher, config: Config) -> Result<Self, SetupError> {
        let (bell, bell_file) = BellPage::create()?;
        Ok(Self {
            links: Vec::new(),
            listed: Vec::new(),
            agenda: Agenda::default(),
            bell,
            callers: Callers::default(),
            rung: Vec::new(),
            unsettled: false,
            armed: false,
            regained_room: false,
            started: 0,
            greeted: BTreeMap::new(),
            joined: BTreeMap::new(),
            bell_file,
            cookie: (config.cma != CmaMode::Never).then(Cookie::new).transpose()?,
            watcher,
            config,
            origin: ForkGuard::new(),
        })
    }

    /// [`Transport::send`] in the fewest instructions, for the common frame that fits one cache
    /// line. After `false` nothing has changed; that is also the answer for an unknown link.
    #[inline(always)]
    pub fn send_tiny(&mut self, link: LinkId, frame: Frame<'_>) -> bool {
        let Some(open) = self.open_link(link) else { return false };
        let pushed =
            frame.header.kind < Header::FIRST_PRIVATE_KIND && open.wire.outbox.push_tiny(frame);
        if pushed {
            open.wire.notify();
        }
        pushed
    }

    #[inline(always)]
    fn open_link(&mut self, id: LinkId) -> Option<&mut Link> {
        self.links.get_mut(id.index())?.as_deref_mut().filter(|link| link.is_open())
    }

    /// Has the next progress call poll the link, if it needs that.
    fn list(&mut self, id: LinkId) {
        if let Some(Some(link)) = self.links.get_mut(id.index())
            && !link.is_listed
            && link.needs_polling()
        {
            link.is_listed = true;
            self.listed.push(id);
            self.agenda.recent.add(id);
            self.unsettled = true;
        }
    }

    #[cold]
    fn refuse(&mut self, id: LinkId, len: usize, error: tagwire_ring::spsc::ReserveError) -> Sent {
        let sent = self.open_link(id).map_or(Sent::Full, |link| link.refuse(len, error));
        self.list(id);
        sent
    }

    /// Disarms, and brings the list up to date. Returns whether a full link has room again.
    #[inline(never)]
    fn settle(&mut self, rung: Rung) -> bool {
        if std::mem::take(&mut self.armed) {
            self.bell.doorbell().disarm();
        }
        for bit in rung {
            self.callers.of(&self.bell, bit, self.links.len(), |id| self.rung.push(id));
        }
        while let Some(id) = self.rung.pop() {
            self.look_at(id);
        }
        let has_vacancy = self.listed.len() <= MAX_BUSY;
        self.unsettled = false;
        self.listed.retain(|id| {
            let Some(link) = &mut self.links[id.index()] else { return false };
            if has_vacancy && link.heat >= BUSY_HEAT {
                link.wire.inbox.control().parking.unpark();
            }
            link.is_listed = link.needs_polling();
            self.unsettled |= link.is_listed && link.is_parked();
            link.is_listed
        });
        std::mem::take(&mut self.regained_room)
    }

    /// Leaves to the next progress call any frame or room that the link has.
    fn look_at(&mut self, id: LinkId) {
        if self.open_link(id).is_some_and(Link::notice_room) {
            (self.regained_room, self.unsettled) = (true, true);
        }
        self.list(id);
    }

    /// Tidies the links on the agenda, and parks those that `parks` chooses. Returns whether any of
    /// them has work for a progress call.
    fn tidy(&mut self, now: Instant, parks: impl Fn(&Link) -> bool) -> bool {
        self.agenda.gather(now, |id| {
            if let Some(Some(link)) = self.links.get_mut(id.index()) {
                link.end_period();
            }
        });
        let mut has_work = false;
        for _ in 0..self.agenda.recent.len() {
            let Some(id) = self.agenda.recent.pop() else { break };
            let Some(Some(link)) = self.links.get_mut(id.index()) else { continue };
            if link.is_open() {
                if parks(link) {
                    link.park(now);
                    self.unsettled = true;
                }
                link.tidy(id, &mut self.agenda, now);
                self.agenda.all.add(id);
            }
            if link.is_listed {
                self.agenda.recent.add(id);
            }
            has_work |= link.has_work();
            // Finds a frame whose sender had not yet seen the parking.
            self.look_at(id);
        }
        has_work
    }
}

fn out_of_order(step: &str, link: LinkId) -> SetupError {
    SetupError::new(format!("cannot {step} link {}: call greet, join and start in turn", link.0))
}

impl Transport for Shm {
    #[inline(always)]
    fn send_tiny(&mut self, link: LinkId, frame: Frame<'_>) -> bool {
        Shm::send_tiny(self, link, frame)
    }

    fn greet(&mut self, link: LinkId, lifeline: &Descriptor) -> Result<Greeting, SetupError> {
        if matches!(self.links.get(link.index()), Some(Some(_))) {
            return Err(out_of_order("greet on", link));
        }
        let (greeted, greeting) =
            Greeted::new(link, lifeline, &self.bell_file, self.cookie.as_ref())?;
        self.joined.remove(&link);
        self.greeted.insert(link, greeted);
        Ok(greeting)
    }

    fn join(&mut self, link: LinkId, theirs: Greeting) -> Result<(), SetupError> {
        let greeted = self.greeted.remove(&link).ok_or_else(|| out_of_order("join", link))?;
        self.joined.insert(link, greeted.join(theirs)?);
        Ok(())
    }

    fn start(&mut self, link: LinkId, lifeline: Descriptor) -> Result<(), SetupError> {
        let joined = self.joined.remove(&link).ok_or_else(|| out_of_order("start", link))?;
        let started = joined.start(link, lifeline, &self.watcher)?;
        if !Features::of_peer(started.wire.outbox.control()).has(Features::MARKS) {
            self.callers.add_unmarked(link);
        }
        if self.links.len() <= link.index() {
            self.links.resize_with(link.index() + 1, || None);
        }
        self.links[link.index()] = Some(Box::new(started));
        self.started += 1;
        self.agenda.admit(link);
        // The peer may have rung before there was a link to look at.
        self.list(link);
        Ok(())
    }

    #[inline]
    fn max_body(&self, _link: LinkId) -> usize {
        MAX_BODY
    }

    #[inline(always)]
    fn send(&mut self, link: LinkId, mut frame: Frame<'_>, _pace: Pace) -> Sent {
        let Some(open) = self.open_link(link) else { return Sent::Full };
        if frame.header.kind >= Header::FIRST_PRIVATE_KIND {
            cold_path();
            frame.header = Invitation::void(frame.header);
        }
        let outcome = open.wire.send(frame);
        self.agenda.recent.add(link);
        match outcome {
            Ok(()) => Sent::Gone,
            Err(error) => self.refuse(link, frame.body_len(), error),
        }
    }

    #[inline(always)]
    fn progress<S: Sink>(&mut self, sink: &mut S) -> bool {
        let rung = self.bell.doorbell().take();
        let mut moved = (self.unsettled || !rung.is_empty()) && self.settle(rung);
        for &id in &self.listed {
            if let Some(Some(link)) = self.links.get_mut(id.index()) {
                moved |= link.poll(id, sink);
            }
        }
        moved
    }

    fn ready(&mut self, event: Event) {
        let id = LinkId(event.key as u32);
        if let Some(link) = self.open_link(id)
            && let Err(error) = link.wire.peer.answer()
        {
            link.fail(error);
        }
        self.list(id);
    }

    #[inline]
    fn patience(&self) -> Option<u32> {
        (self.started > 0).then_some(1024)
    }

    fn tick(&mut self) {
        if self.started == 0 {
            return;
        }
        let is_contested = self.listed.len() > 1;
        self.tidy(Instant::now(), |link| is_contested && link.heat == 0 && link.is_listed);
    }

    fn arm(&mut self) -> Sleep {
        let now = Instant::now();
        (self.armed, self.unsettled) = (true, true);
        if self.tidy(now, |_| true) || self.regained_room || !self.bell.doorbell().arm() {
            return Sleep::Never;
        }
        self.agenda.sleep(now)
    }

    fn is_settled(&mut self, _link: LinkId) -> bool {
        // The peer's mapping keeps the ring alive.
        true
    }

    fn close(&mut self, link: LinkId) {
        self.greeted.remove(&link);
        self.joined.remove(&link);
        let Some(mut closed) = self.links.get_mut(link.index()).and_then(Option::take) else {
            return;
        };
        self.started -= 1;
        self.callers.remove(link);
        self.listed.retain(|&id| id != link);
        if !self.origin.is_inherited() {
            closed.close();
        }
    }

    fn offer(&mut self, link: LinkId, source: Span) -> Option<Offer> {
        let always = self.config.cma == CmaMode::Always;
        let link = self.open_link(link)?;
        if !always && !link.cma.pays(source) {
            // It goes in frames, for which the lap can widen at once.
            link.wire.outbox.reach.expect(source.len());
            return None;
        }
        link.cma.offer(&link.wire, source)
    }

    fn offer_standby(&mut self, link: LinkId, source: Span) -> Option<Offer> {
        let link = self.open_link(link)?;
        link.cma.offer_standby(&link.wire, source)
    }

    fn claim(&mut self, link: LinkId, offer: Offer, at: usize, count: usize) -> Claim {
        let Some(open) = self.open_link(link) else { return Claim::Full };
        // What is claimed must not wait for room, since the peer could no longer take it over.
        if let Err(error) = open.wire.outbox.find_room(count) {
            self.agenda.recent.add(link);
            let _full = self.refuse(link, count, error);
            return Claim::Full;
        }
        match open.cma.claim(&open.wire, offer, at, count) {
            Ok(()) => Claim::Granted,
            Err(Some(end)) => Claim::TakenUpTo(end),
            Err(None) => {
                open.fail(LinkError::Protocol("the peer corrupted the cursor of an offer".into()));
                self.list(link);
                Claim::Full
            }
        }
    }

    fn take_over(&mut self, link: LinkId, offer: Offer, at: usize, into: SpanMut) -> Takeover {
        let link = self.open_link(link);
        link.map_or(Takeover::Never, |link| link.cma.take_over(&link.wire, offer, at, into))
    }

    fn revoke(&mut self, link: LinkId, offer: Offer) {
        if !self.origin.is_inherited()
            && let Some(Some(link)) = self.links.get_mut(link.index())
        {
            link.cma.revoke(&link.wire, offer);
        }
    }

    fn pull(&mut self, link: LinkId, id: PullId, offer: Offer, into: SpanMut) -> bool {
        let Some(open) = self.open_link(link) else { return false };
        let started = open.cma.pull(&mut open.wire, id, offer, into);
        open.has_chores |= started;
        self.list(link);
        started
    }

    fn abandon(&mut self, link: LinkId, id: PullId) {
        if !self.origin.is_inherited()
            && let Some(Some(link)) = self.links.get_mut(link.index())
        {
            link.cma.abandon(&link.wire, id);
        }
    }

    fn reach(&self, link: LinkId) -> Reach {
        let link = self.links.get(link.index()).and_then(Option::as_ref);
        link.map_or(Reach::None, |link| Reach::Process(link.wire.peer.pid))
    }

    fn describe(&self, link: LinkId) -> Option<String> {
        let link = self.links.get(link.index())?.as_ref()?;
        Some(link.cma.describe(&link.wire))
    }
}

impl Drop for Shm {
    fn drop(&mut self) {
        if !self.origin.is_inherited() {
            self.links.iter_mut().flatten().for_each(|link| link.close());
        }
    }
}
