//! The other process, as the kernel shows it: its end of the lifeline, and its pidfd.

use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use tagwire_transport::{Descriptor, Interest, Lifeline, LinkError, SetupError, Watcher};

#[derive(Debug)]
pub(crate) struct Peer {
    lifeline: Lifeline,
    /// Reports death even if a child of the peer keeps the lifeline open.
    pidfd: Option<Descriptor>,
    watcher: Watcher,
    /// Its number in this PID namespace, or 0.
    pub(crate) pid: i32,
}

impl Peer {
    pub(crate) fn watch(
        socket: Descriptor,
        (pid, pidfd): (i32, Option<Descriptor>),
        watcher: &Watcher,
        key: u64,
    ) -> Result<Self, SetupError> {
        // The timeout is for TCP lifelines only.
        let lifeline = Lifeline::new(socket, watcher, key, Duration::MAX)?;
        let pidfd = pidfd.filter(|pidfd| watcher.watch(pidfd, key, Interest::Read).is_ok());
        Ok(Self { lifeline, pidfd, watcher: watcher.clone(), pid })
    }

    pub(crate) fn forget(&self) {
        self.watcher.forget(&self.lifeline);
        if let Some(pidfd) = &self.pidfd {
            self.watcher.forget(pidfd);
        }
    }

    #[cold]
    pub(crate) fn wake(&self) {
        self.lifeline.wake();
    }

    /// Handles an event: consumes wake-ups, and fails if the peer is gone.
    pub(crate) fn answer(&self) -> Result<(), LinkError> {
        if self.lifeline.drain()? || !self.is_gone() { Ok(()) } else { Err(LinkError::Ended) }
    }

    /// Whether the peer has died or hung up. Either way it has no copy under way.
    pub(crate) fn is_gone(&self) -> bool {
        self.goes_within(Duration::ZERO)
    }

    /// `limit` is less than a second.
    pub(crate) fn goes_within(&self, limit: Duration) -> bool {
        let hang_up = PollFd::new(&self.lifeline, PollFlags::RDHUP);
        let death = self.pidfd.as_ref().map(|pidfd| PollFd::new(pidfd, PollFlags::IN));
        let mut signs = [death.unwrap_or_else(|| hang_up.clone()), hang_up];
        let timeout = Timespec { tv_sec: 0, tv_nsec: limit.subsec_nanos().into() };
        loop {
            match poll(&mut signs, Some(&timeout)) {
                Err(Errno::INTR) if limit.is_zero() => {}
                outcome => return outcome.is_ok_and(|count| count > 0),
            }
        }
    }
}
