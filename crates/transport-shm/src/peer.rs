//! The other process, as the kernel shows it: its end of the lifeline, and its pidfd.

use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use tagwire_transport::{Descriptor, Interest, SetupError, Watcher};

#[derive(Debug)]
pub(crate) struct Peer {
    lifeline: Descriptor,
    /// Reports death even if a child of the peer keeps the lifeline open.
    pidfd: Option<Descriptor>,
}

impl Peer {
    pub(crate) fn watch(
        lifeline: Descriptor,
        pidfd: Option<Descriptor>,
        watcher: &Watcher,
        key: u64,
    ) -> Result<Self, SetupError> {
        let watched = watcher.watch(&lifeline, key, Interest::Read);
        watched.map_err(|error| SetupError::system("watch the lifeline", error))?;
        let pidfd = pidfd.filter(|pidfd| watcher.watch(pidfd, key, Interest::Read).is_ok());
        Ok(Self { lifeline, pidfd })
    }

    pub(crate) fn forget(&self, watcher: &Watcher) {
        watcher.forget(&self.lifeline);
        if let Some(pidfd) = &self.pidfd {
            watcher.forget(pidfd);
        }
    }

    #[cold]
    pub(crate) fn wake(&self) {
        // A full socket wakes the peer already, and a closed one is reported as an event.
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        while send(&self.lifeline, &[0], flags) == Err(Errno::INTR) {}
    }

    /// Handles an event: consumes wake-ups, and tells whether the peer is still there.
    pub(crate) fn answer(&self) -> bool {
        match recv(&self.lifeline, &mut [0; 256], RecvFlags::DONTWAIT) {
            Ok((count, _)) => count > 0,
            Err(Errno::AGAIN | Errno::INTR) => !self.is_gone(),
            Err(_) => false,
        }
    }

    /// Whether the peer has died or hung up. Either way it has no copy under way.
    pub(crate) fn is_gone(&self) -> bool {
        self.goes_within(Duration::ZERO)
    }

    /// `patience` is less than a second.
    pub(crate) fn goes_within(&self, patience: Duration) -> bool {
        let hang_up = PollFd::new(&self.lifeline, PollFlags::RDHUP);
        let death = self.pidfd.as_ref().map(|pidfd| PollFd::new(pidfd, PollFlags::IN));
        let mut signs = [death.unwrap_or_else(|| hang_up.clone()), hang_up];
        let timeout = Timespec { tv_sec: 0, tv_nsec: patience.subsec_nanos().into() };
        loop {
            match poll(&mut signs, Some(&timeout)) {
                Err(Errno::INTR) if patience.is_zero() => {}
                outcome => return outcome.is_ok_and(|count| count > 0),
            }
        }
    }
}
