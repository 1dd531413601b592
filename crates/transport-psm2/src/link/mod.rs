//! One link, from its greeting to its end.

mod frames;
mod meeting;
mod offers;
mod pulls;
#[cfg(test)]
mod tests;

use std::mem;
use std::thread;
use std::time::{Duration, Instant};

use tagwire_transport::{Lifeline, LinkError, LinkId, SetupError, Sink};

use crate::epid;
use crate::greeting::{Hello, Process, Route};
use crate::hub::{Hub, Mailbox, Packet, Shared};
use crate::library::Address;
use crate::probe::sees_segment;
use crate::wire::MAX_WINDOW;
use frames::{Incoming, Outgoing};
use meeting::Meeting;
use offers::Offers;
use pulls::Pulls;

/// Connects that may time out although the peer had promised to poll.
const MOST_TIMEOUTS: u8 = 3;
/// Pumps after which a peer's last packets are in, however busy other peers keep the queue.
const LAST_PUMPS: u8 = 64;
/// How long after a peer's death its half-sent piece may still be written to.
const LAST_PACKET: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub(crate) struct Link {
    pub(crate) id: LinkId,
    pub(crate) hello: Hello,
    pub(crate) route: Route,
    /// Known once joined.
    peer: Option<Process>,
    their_channel: u64,
    /// Known once started and connected.
    address: Option<Address>,
    /// Dropped when the peer's end is gone. A peer closes its end only after its transfers.
    lifeline: Option<Lifeline>,
    gone_at: Option<Instant>,
    started: bool,
    meeting: Meeting,
    timeouts: u8,
    outgoing: Outgoing,
    incoming: Incoming,
    offers: Offers,
    pulls: Pulls,
    /// Why the link ends, which is reported after the packets that had arrived.
    error: Option<LinkError>,
    pumps_since_error: u8,
    /// No more packets are delivered.
    deaf: bool,
    end_reported: bool,
    /// Whether it is on its transport's list of links with work.
    pub(crate) listed: bool,
}

impl Link {
    pub(crate) fn new(shared: &Shared, mailbox: &Mailbox, id: LinkId) -> Result<Self, SetupError> {
        let mut hub = shared.lock();
        let channel = hub.open_channel(mailbox, id);
        let channel = channel.ok_or_else(|| SetupError::new("the process has too many links"))?;
        let (site, window) = (&shared.site, hub.budget.take_window());
        let hello = Hello::new(shared.process, site.truescale, site.devices, channel, window);
        Ok(Self { id, hello, ..Self::default() })
    }

    pub(crate) fn join(&mut self, shared: &Shared, theirs: Hello) -> Result<(), SetupError> {
        if self.peer.is_some() {
            return Err(SetupError::new("the link was joined before"));
        }
        let route = self.hello.route_to(&theirs)?;
        if self.hello.truescale == 0 {
            epid::check(self.hello.process.endpoint, theirs.process.endpoint, route)?;
        }
        let known = shared.lock().address(&theirs.process).map_err(SetupError::new)?;
        if route == Route::SharedMemory && known.is_none() && !sees_segment(theirs.process.endpoint)
        {
            return Err(SetupError::new(
                "the peer's PSM2 file is not in this process's /dev/shm; the two must share it and \
                 run as one user, and a forked child must leave by exec or _exit, as exit removes it",
            ));
        }
        #[cfg(test)]
        let route = tests::FORCED_ROUTE.get().unwrap_or(route);
        (self.peer, self.their_channel) = (Some(theirs.process), theirs.channel);
        let (invited, window) = if route == Route::SharedMemory {
            (self.hello.window, theirs.window)
        } else {
            shared.lock().budget.return_window(self.hello.window);
            (MAX_WINDOW, MAX_WINDOW)
        };
        (self.route, self.incoming.window) = (route, invited);
        (self.outgoing.window, self.outgoing.credits) = (window, window);
        Ok(())
    }

    /// Returns the packets that have come already.
    pub(crate) fn start(
        &mut self,
        shared: &Shared,
        lifeline: Lifeline,
    ) -> Result<Vec<Packet>, SetupError> {
        let peer = self.peer.filter(|_| !self.started);
        let peer = peer.ok_or_else(|| SetupError::new("a link starts once, after it is joined"))?;
        let mut hub = shared.lock();
        let address =
            if self.route == Route::SameProcess { hub.connect(&peer) } else { hub.address(&peer) };
        drop(hub);
        self.address = address.map_err(SetupError::new)?;
        (self.lifeline, self.started) = (Some(lifeline), true);
        if self.address.is_none() {
            self.meeting.ask(Instant::now());
            self.speak();
        }
        Ok(mem::take(&mut self.incoming.early))
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.address.is_some()
    }

    /// Where to send, while the link can.
    #[inline]
    fn target(&self) -> Option<(Route, Address)> {
        self.address.filter(|_| self.error.is_none()).map(|address| (self.route, address))
    }

    /// Reads the lifeline, and connects if the peer is ready for that. Returns whether the caller
    /// must poll the library and call again before it returns to its own caller.
    pub(crate) fn meet(&mut self, shared: &Shared) -> bool {
        self.listen();
        if self.error.is_some() {
            return false;
        }
        let connects = self.meeting.step(Instant::now());
        self.speak();
        if let Some(peer) = self.peer.filter(|_| connects) {
            let connected = shared.lock().connect(&peer);
            match connected {
                Ok(None) if self.timeouts + 1 < MOST_TIMEOUTS => {
                    self.timeouts += 1;
                    self.meeting.ask_again(Instant::now());
                }
                Ok(None) => self.break_off(
                    "the peer is alive, but the PSM library gets no answer from it; check that \
                     both are on one fabric and partition, or choose another transport"
                        .into(),
                ),
                Ok(address) => {
                    self.address = address;
                    self.meeting.finish();
                }
                Err(reason) => self.break_off(reason),
            }
            self.speak();
        }
        self.meeting.holds(Instant::now())
    }

    /// A socket that fails to take these few bytes reports that to [`Link::listen`].
    fn speak(&mut self) {
        let bytes = mem::take(&mut self.meeting.outgoing);
        if let Some(lifeline) = self.lifeline.as_ref().filter(|_| !bytes.is_empty()) {
            lifeline.say(&bytes);
        }
    }

    fn listen(&mut self) {
        let (Some(lifeline), mut is_known) = (&self.lifeline, true) else { return };
        let heard = lifeline.hear(|byte| is_known &= self.meeting.hear(byte));
        if !is_known {
            self.reject("unknown bytes on the lifeline");
        }
        if let Err(error) = heard {
            self.error.get_or_insert(error);
            (self.lifeline, self.gone_at) = (None, Some(Instant::now()));
        }
    }

    #[cold]
    fn break_off(&mut self, reason: String) {
        self.error.get_or_insert(LinkError::Broken(reason));
    }

    #[cold]
    fn reject(&mut self, what: &str) {
        self.error = Some(LinkError::Protocol(format!("the peer sent {what}")));
        self.deaf = true;
    }

    /// Whether [`Link::work`] or [`Link::report`] has anything to do, now or later.
    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        let is_idle = self.outgoing.is_idle() && self.offers.is_idle() && self.pulls.is_idle();
        (!is_idle || self.incoming.owes_credits() || self.has_news()) && !self.end_reported
    }

    #[inline]
    pub(crate) fn has_news(&self) -> bool {
        let ends = self.error.is_some() && self.started && !self.end_reported;
        self.outgoing.departed > 0 || !self.pulls.finished.is_empty() || ends
    }

    /// Does all that needs the library. Returns whether bulk data moved.
    pub(crate) fn work(&mut self, hub: &mut Hub) -> bool {
        self.flush(hub);
        self.reap_packets(hub);
        let pulled = self.advance_pulls(hub);
        self.return_credits(hub);
        self.serve(hub) || pulled
    }

    /// `drained` says that this progress call has delivered every packet in the library.
    pub(crate) fn report(&mut self, sink: &mut impl Sink, drained: bool) -> bool {
        if !self.has_news() || self.end_reported {
            return false;
        }
        if self.outgoing.departed > 0 {
            sink.departed(self.id, mem::take(&mut self.outgoing.departed));
        }
        for (id, complete) in self.pulls.finished.drain(..) {
            sink.pulled(self.id, id, complete);
        }
        if let Some(error) = &self.error {
            self.pumps_since_error += 1;
            if drained || self.deaf || self.pumps_since_error >= LAST_PUMPS {
                (self.deaf, self.end_reported) = (true, true);
                sink.ended(self.id, error.clone());
            }
        }
        true
    }

    /// Polls until `done`, or until the peer has been gone for so long that nothing of its can
    /// still be on the way.
    fn wait_until(&mut self, shared: &Shared, done: impl Fn(&Self, &Hub) -> bool) {
        if done(self, &shared.lock()) {
            return;
        }
        let start = Instant::now();
        loop {
            let is_over = self.gone_at.is_some_and(|gone_at| gone_at.elapsed() > LAST_PACKET);
            let mut hub = shared.lock();
            // This also polls, however many completions are waiting.
            hub.discard_strays();
            hub.progress();
            if is_over || done(self, &hub) {
                return;
            }
            drop(hub);
            self.listen();
            if start.elapsed() < Duration::from_millis(2) {
                thread::yield_now();
            } else {
                thread::sleep(Duration::from_micros(100));
            }
        }
    }

    /// Ends every use of lent memory, and only then lets the peer know.
    pub(crate) fn close(mut self, shared: &Shared) {
        let mut hub = shared.lock();
        for piece in mem::take(&mut self.pulls.pieces) {
            if hub.cancel(&piece.operation) {
                hub.release(piece.operation);
            } else {
                self.pulls.pieces.push_back(piece);
            }
        }
        drop(hub);
        self.wait_until(shared, |link, hub| {
            link.pulls.pieces.iter().all(|piece| hub.is_done(&piece.operation))
                && link.offers.sending.iter().all(|(operation, _)| hub.is_done(operation))
        });

        let mut hub = shared.lock();
        let received = self.pulls.pieces.into_iter().map(|piece| piece.operation);
        let offered = self.offers.sending.into_iter().map(|(operation, _)| operation);
        let packets = self.outgoing.sending.into_iter().map(|(operation, _)| operation);
        for operation in received.chain(offered).chain(packets) {
            hub.release(operation);
        }
        hub.budget.return_asks(self.pulls.permits);
        if self.route == Route::SharedMemory {
            hub.budget.return_window(self.hello.window);
        }
        hub.close_channel(self.hello.channel);
    }
}
