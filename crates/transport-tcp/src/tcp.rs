//! The transport: when each link is written, read and watched.

use std::fmt;
use std::time::{Duration, Instant};

use tagwire_transport::{
    Descriptor, Event, Frame, Greeting, LinkError, LinkId, Pace, Sent, SetupError, Sink, Sleep,
    Transport, Watcher,
};

use crate::agenda::{Agenda, QUIET_TICKS};
use crate::link::Link;
use crate::outbox::Pool;
use crate::reader::{Intake, SCRATCH};
use crate::socket::{Socket, require_tcp};
use crate::wire::{self, MAX_BODY, Wrapping};
use crate::{Config, liveness};

/// Spare buffers are freed about once a second.
const TRIM_TICKS: u64 = 256;
/// Beyond this, staging a frame's own bytes costs more than a write of its own.
const LONGEST_GATHERED_COPY: usize = 32 << 10;

/// Moves frames over TCP connections. A link's lifeline is the connection itself.
///
/// Bodies are at most 1 MiB. A link that has failed counts as settled, as waiting cannot help it.
pub struct Tcp {
    links: Vec<Option<Link>>,
    link_count: usize,
    agenda: Agenda,
    /// The list that is being walked.
    batch: Vec<LinkId>,
    /// Holds bytes only within one call, so all links share it.
    scratch: Vec<u8>,
    pool: Pool,
    progress_calls: u64,
    /// The tick after which the caller last prepared to sleep.
    armed_after: u64,
    next_check: Instant,
    watcher: Watcher,
    config: Config,
}

impl Tcp {
    /// A transport without links, which has allocated nothing.
    pub fn new(watcher: Watcher, config: Config) -> Self {
        Self {
            links: Vec::new(),
            link_count: 0,
            agenda: Agenda::default(),
            batch: Vec::new(),
            scratch: Vec::new(),
            pool: Pool::default(),
            progress_calls: 0,
            armed_after: 0,
            next_check: Instant::now(),
            watcher,
            config,
        }
    }

    fn write_listed(&mut self) {
        self.agenda.to_write.take(&mut self.links, &mut self.batch);
        for id in self.batch.drain(..) {
            if let Some(link) = live(&mut self.links, id) {
                write_queued(link, &mut self.pool, &mut self.agenda, &self.watcher);
            }
        }
    }

    /// Reports on the links that are listed for it.
    fn report_listed(&mut self, sink: &mut impl Sink) {
        self.agenda.to_report.take(&mut self.links, &mut self.batch);
        for index in 0..self.batch.len() {
            let id = self.batch[index];
            let Some(link) = live(&mut self.links, id) else { continue };
            if link.departed > 0 {
                sink.departed(id, std::mem::take(&mut link.departed));
            }
            if std::mem::take(&mut link.readable) || link.failure.is_some() {
                self.read(id, sink);
            }
        }
        self.batch.clear();
    }

    /// Gives a link one turn at reading. Returns whether anything came of it.
    #[inline]
    fn read(&mut self, id: LinkId, sink: &mut impl Sink) -> bool {
        let Some(link) = live(&mut self.links, id) else { return false };
        match link.reader.read(id, &link.socket, &mut self.scratch, sink) {
            Ok(Intake::Nothing) if link.failure.is_none() => return false,
            Ok(Intake::Nothing) => self.end(id, LinkError::Ended, sink),
            Ok(intake) => {
                self.agenda.promote(link);
                self.agenda.to_rest.add(link);
                if intake == Intake::Part || link.failure.is_some() {
                    link.readable = !link.direct;
                    self.agenda.to_report.add(link);
                }
            }
            Err(error) => self.end(id, error, sink),
        }
        true
    }

    #[cold]
    fn end(&mut self, id: LinkId, error: LinkError, sink: &mut impl Sink) {
        let Some(link) = live(&mut self.links, id) else { return };
        // The kernel gives its reason once. If a write got it, the read saw a plain end.
        let error = match (error, link.failure.take()) {
            (LinkError::Ended, Some(failure)) => failure,
            (error, _) => error,
        };
        link.fail(LinkError::Ended);
        link.ended = true;
        link.unwatch(&self.watcher);
        self.agenda.forget(link);
        if link.departed > 0 {
            sink.departed(id, std::mem::take(&mut link.departed));
        }
        sink.ended(id, error);
    }

    fn review_direct_links(&mut self) {
        let ticks = self.agenda.ticks;
        for index in (0..self.agenda.direct.len()).rev() {
            let Some(link) = live(&mut self.links, self.agenda.direct[index]) else { continue };
            if ticks - link.active_after > QUIET_TICKS {
                self.agenda.demote(link);
                watch(link, &mut self.agenda, &self.watcher);
            } else if ticks - self.armed_after > QUIET_TICKS {
                // While the caller only polls, epoll would just add its callback to each arrival.
                link.unwatch(&self.watcher);
            }
        }
    }

    fn free_spare_memory(&mut self) {
        self.pool.trim();
        self.agenda.to_rest.take(&mut self.links, &mut self.batch);
        for id in self.batch.drain(..) {
            match live(&mut self.links, id) {
                Some(link) if self.agenda.ticks - link.active_after > QUIET_TICKS => {
                    link.reader.rest();
                }
                Some(link) => self.agenda.to_rest.add(link),
                None => {}
            }
        }
    }

    fn check_hosts(&mut self) {
        let (now, timeout) = (Instant::now(), self.config.peer_timeout);
        if now < self.next_check {
            return;
        }
        self.next_check = now + liveness::interval(timeout);
        self.agenda.to_check.take(&mut self.links, &mut self.batch);
        for id in self.batch.drain(..) {
            let Some(link) = live(&mut self.links, id) else { continue };
            if link.socket.is_acknowledged() {
                continue;
            }
            match link.socket.pulse() {
                Some(pulse) if link.suspicion.confirms(pulse, now, timeout) => {
                    link.fail(LinkError::Broken(format!(
                        "its host has not answered for {:.0?}; check that host and the network, \
                         or raise the peer timeout of {timeout:?}",
                        pulse.silence
                    )));
                    self.agenda.to_report.add(link);
                }
                _ => self.agenda.to_check.add(link),
            }
        }
    }
}

#[inline]
fn live(links: &mut [Option<Link>], id: LinkId) -> Option<&mut Link> {
    links.get_mut(id.index())?.as_mut().filter(|link| !link.ended)
}

fn watch(link: &mut Link, agenda: &mut Agenda, watcher: &Watcher) {
    link.watch(watcher);
    if link.failure.is_some() {
        agenda.to_report.add(link);
    }
}

fn write_queued(link: &mut Link, pool: &mut Pool, agenda: &mut Agenda, watcher: &Watcher) {
    if link.write_queued(pool) {
        link.active_after = agenda.ticks;
        agenda.to_report.add(link);
    }
    after_write(link, agenda, watcher);
}

/// Arranges for whatever a write has left to do.
#[inline]
fn after_write(link: &mut Link, agenda: &mut Agenda, watcher: &Watcher) {
    agenda.to_check.add(link);
    if link.failure.is_some() {
        agenda.to_report.add(link);
    } else if !link.direct {
        watch(link, agenda, watcher);
    } else if link.blocked {
        agenda.to_write.add(link);
    }
}

impl Transport for Tcp {
    fn greet(&mut self, _link: LinkId, lifeline: &Descriptor) -> Result<Greeting, SetupError> {
        require_tcp(lifeline).map(|()| wire::greeting())
    }

    fn join(&mut self, _link: LinkId, theirs: Greeting) -> Result<(), SetupError> {
        wire::check_greeting(&theirs)
    }

    fn start(&mut self, id: LinkId, lifeline: Descriptor) -> Result<(), SetupError> {
        self.close(id);
        let mut link = Link::new(id, Socket::new(lifeline, self.config.peer_timeout)?);
        link.watch(&self.watcher);
        if let Some(failure) = link.failure {
            return Err(SetupError::new(failure));
        }
        if self.scratch.is_empty() {
            self.scratch = vec![0; SCRATCH];
        }
        if self.links.len() <= id.index() {
            self.links.resize_with(id.index() + 1, || None);
        }
        // The peer may have sent already.
        link.readable = true;
        self.agenda.to_report.add(&mut link);
        self.links[id.index()] = Some(link);
        self.link_count += 1;
        Ok(())
    }

    #[inline]
    fn max_body(&self, _link: LinkId) -> usize {
        MAX_BODY
    }

    #[inline]
    fn send(&mut self, id: LinkId, frame: Frame<'_>, pace: Pace) -> Sent {
        debug_assert!(frame.body_len() <= MAX_BODY);
        let Self { links, agenda, pool, watcher, .. } = self;
        let Some(link) = live(links, id) else { return Sent::Full };
        let wrapping = Wrapping::new(&frame);
        let parts = wrapping.around(&frame);
        let is_full = |link: &Link| link.outbox.as_ref().is_some_and(|it| !it.has_room(parts));
        if is_full(link) {
            if !link.blocked || pace == Pace::Now {
                write_queued(link, pool, agenda, watcher);
            }
            if is_full(link) {
                return Sent::Full;
            }
        }
        if link.failure.is_some() {
            return Sent::Full;
        }

        let prompt = pace == Pace::Now || link.prompt_after != self.progress_calls;
        link.prompt_after = self.progress_calls;
        if link.outbox.is_none() && (prompt || frame.bytes.len() > LONGEST_GATHERED_COPY) {
            let gone = link.write_alone(parts, &mut self.scratch, pool);
            let accepted = link.failure.is_none();
            agenda.promote(link);
            after_write(link, agenda, watcher);
            return match (gone, accepted) {
                (true, _) => Sent::Gone,
                (false, true) => Sent::Queued,
                (false, false) => Sent::Full,
            };
        }

        let outbox = link.outbox.get_or_insert_with(|| pool.take());
        outbox.push(parts);
        if pace == Pace::Now || (!link.blocked && outbox.is_ripe()) {
            write_queued(link, pool, agenda, watcher);
            if link.outbox.is_none() && link.failure.is_none() {
                // The answer reports this frame; the sink hears of the earlier ones.
                link.departed -= 1;
                return Sent::Gone;
            }
        } else if !link.blocked {
            agenda.to_write.add(link);
        }
        Sent::Queued
    }

    fn round_trip(&self, id: LinkId) -> Option<Duration> {
        self.links.get(id.index())?.as_ref()?.socket.round_trip()
    }

    #[inline]
    fn flush(&mut self) {
        if !self.agenda.to_write.is_empty() {
            self.write_listed();
        }
    }

    #[inline]
    fn progress<S: Sink>(&mut self, sink: &mut S) -> bool {
        self.progress_calls += 1;
        self.flush();
        // Links that the report promotes join at the end, and have had their turn.
        let direct = self.agenda.direct.len();
        let mut busy = !self.agenda.to_report.is_empty();
        if busy {
            self.report_listed(sink);
        }
        for index in (0..direct).rev() {
            if let Some(&id) = self.agenda.direct.get(index) {
                busy |= self.read(id, sink);
            }
        }
        busy
    }

    fn ready(&mut self, event: Event) {
        let Ok(id) = u32::try_from(event.key).map(LinkId) else { return };
        let Some(link) = live(&mut self.links, id).filter(|link| !link.direct) else { return };
        if event.writable {
            self.agenda.to_write.add(link);
        }
        if event.readable {
            link.readable = true;
            self.agenda.to_report.add(link);
        }
    }

    #[inline]
    fn patience(&self) -> Option<u32> {
        match (self.link_count, self.agenda.direct.len()) {
            (0, _) => None,
            _ if self.agenda.is_crowded() => Some(1),
            (_, 0) => Some(1024),
            _ => Some(32),
        }
    }

    fn tick(&mut self) {
        self.agenda.ticks += 1;
        self.review_direct_links();
        if self.agenda.ticks.is_multiple_of(TRIM_TICKS) {
            self.free_spare_memory();
        }
        if !self.agenda.to_check.is_empty() {
            self.check_hosts();
        }
    }

    fn arm(&mut self) -> Sleep {
        self.flush();
        self.armed_after = self.agenda.ticks;
        for index in 0..self.agenda.direct.len() {
            if let Some(link) = live(&mut self.links, self.agenda.direct[index]) {
                link.reader.arm(&link.socket);
                watch(link, &mut self.agenda, &self.watcher);
            }
        }
        if !self.agenda.to_report.is_empty() {
            Sleep::Never
        } else if self.agenda.to_check.is_empty() {
            Sleep::UntilWoken
        } else {
            Sleep::AtMost(self.next_check.saturating_duration_since(Instant::now()))
        }
    }

    fn detach(&mut self, id: LinkId) {
        if let Some(outbox) = live(&mut self.links, id).and_then(|link| link.outbox.as_mut()) {
            outbox.detach();
        }
    }

    fn is_settled(&mut self, id: LinkId) -> bool {
        live(&mut self.links, id).is_none_or(|link| {
            link.failure.is_some() || (link.outbox.is_none() && link.socket.is_acknowledged())
        })
    }

    fn close(&mut self, id: LinkId) {
        if let Some(mut link) = self.links.get_mut(id.index()).and_then(Option::take) {
            link.unwatch(&self.watcher);
            self.agenda.forget(&mut link);
            self.link_count -= 1;
        }
    }

    fn describe(&self, id: LinkId) -> Option<String> {
        let peer = self.links.get(id.index())?.as_ref()?.socket.peer()?;
        Some(format!("connected to {peer}"))
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        self.links.iter_mut().flatten().for_each(|link| link.unwatch(&self.watcher));
    }
}

impl fmt::Debug for Tcp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tcp")
            .field("links", &self.link_count)
            .field("config", &self.config)
            .finish_non_exhaustive()
    }
}
