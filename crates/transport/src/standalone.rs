//! A transport with an event loop of its own.

use std::io;
use std::os::fd::OwnedFd;
use std::task::Poll;
use std::time::{Duration, Instant};

use crate::trade::trade;
use crate::{Descriptor, Greeting, LinkId, Poller, SetupError, Sink, Sleep, Transport, Watcher};

const TICK: Duration = Duration::from_millis(4);

/// A transport and its poller: all that it takes to move frames without the rest of tagwire.
///
/// It does not authenticate the peer.
#[derive(Debug)]
pub struct Standalone<T> {
    transport: T,
    poller: Poller,
    calls_since_look: u32,
    last_tick: Instant,
}

impl<T: Transport> Standalone<T> {
    /// Makes a poller, and has `make` build the transport on its watcher.
    pub fn new(make: impl FnOnce(Watcher) -> Result<T, SetupError>) -> Result<Self, SetupError> {
        let poller = Poller::new().map_err(|error| SetupError::system("make a poller", error))?;
        let transport = make(poller.watcher(0))?;
        Ok(Self { transport, poller, calls_since_look: 0, last_tick: Instant::now() })
    }

    /// The transport, for sending and everything else but progress.
    #[inline]
    pub fn transport(&mut self) -> &mut T {
        &mut self.transport
    }

    /// Sets `link` up over a connected stream socket. Blocks until the other end has done the
    /// same, or has closed the socket.
    pub fn connect(&mut self, link: LinkId, socket: impl Into<OwnedFd>) -> Result<(), SetupError> {
        let control = Descriptor::new(socket);
        rustix::io::ioctl_fionbio(&control, true)
            .map_err(|error| SetupError::system("make the socket non-blocking", error))?;
        self.set_up(link, control).inspect_err(|_| self.transport.close(link))
    }

    fn set_up(&mut self, link: LinkId, control: Descriptor) -> Result<(), SetupError> {
        let theirs = trade(&control, self.transport.greet(link, &control))?;
        trade(&control, self.transport.join(link, theirs).map(|()| Greeting::default()))?;
        if T::PROVES {
            let proof = loop {
                match self.transport.prove(link) {
                    Poll::Ready(proof) => break proof,
                    Poll::Pending => std::thread::sleep(Duration::from_millis(1)),
                }
            };
            trade(&control, proof.map(|()| Greeting::default()))?;
        }
        self.transport.start(link, control)
    }

    /// Makes progress without blocking. Returns whether anything was reported or moved.
    #[inline]
    pub fn progress(&mut self, sink: &mut impl Sink) -> io::Result<bool> {
        self.calls_since_look = self.calls_since_look.saturating_add(1);
        if self.transport.patience().is_some_and(|interval| self.calls_since_look >= interval) {
            self.look(Some(Duration::ZERO))?;
        }
        Ok(self.transport.progress(sink))
    }

    /// Sleeps until a progress call may have something to do, or for `timeout` at most.
    pub fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let sleep = self.transport.arm().min(timeout.map_or(Sleep::UntilWoken, Sleep::AtMost));
        let ticked = self.look(match sleep {
            Sleep::Never => Some(Duration::ZERO),
            Sleep::AtMost(limit) => Some(limit),
            Sleep::UntilWoken => None,
        })?;
        if !ticked && matches!(sleep, Sleep::AtMost(_)) {
            self.transport.tick();
        }
        Ok(())
    }

    /// Makes progress until everything sent on `link` is sure to arrive, or for `timeout` at most,
    /// and closes it. Returns whether it settled.
    pub fn finish(
        &mut self,
        link: LinkId,
        sink: &mut impl Sink,
        timeout: Duration,
    ) -> io::Result<bool> {
        let settled = self.settle(link, sink, timeout);
        self.transport.close(link);
        settled
    }

    fn settle(&mut self, link: LinkId, sink: &mut impl Sink, limit: Duration) -> io::Result<bool> {
        let start = Instant::now();
        while !self.transport.is_settled(link) {
            if start.elapsed() >= limit {
                return Ok(false);
            }
            if !self.progress(sink)? {
                // Nothing wakes the poller when a link settles.
                self.wait(Some(Duration::from_millis(1)))?;
            }
        }
        Ok(true)
    }

    /// Passes on the poller's events. Returns whether a tick was due.
    fn look(&mut self, timeout: Option<Duration>) -> io::Result<bool> {
        self.calls_since_look = 0;
        self.poller.wait(timeout, |event| self.transport.ready(event))?;
        let now = Instant::now();
        let due = now - self.last_tick >= TICK;
        if due {
            self.last_tick = now;
            self.transport.tick();
        }
        Ok(due)
    }
}
