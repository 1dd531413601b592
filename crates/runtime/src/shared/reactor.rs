//! An outside event loop in the place of the progress thread.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use tagwire_engine::Error;
use tagwire_transport::{Interest, Poller};

use super::background::{NAP, Posture};
use super::{Driven, Shared};
use crate::sleep::Alarm;
use crate::{Waker, system_error};

/// One descriptor for all that would end the thread's rest: the runtime, the bell and a nap's end.
#[derive(Debug)]
pub(super) struct Reactor {
    poller: Poller,
    nap: Mutex<Alarm>,
}

impl<T: Driven> Shared<T> {
    /// Starts no thread: the caller must [`Shared::drive`] whenever [`Shared::descriptor`] is
    /// readable.
    #[doc(hidden)]
    pub fn without_thread(value: T) -> Result<Arc<Self>, Error> {
        let mut shared = Self::new(value)?;
        let make = || {
            let poller = Poller::new()?;
            for fd in [&shared.poller, &*shared.bell.0] {
                poller.watcher(0).watch(fd, 0, Interest::Read)?;
            }
            std::io::Result::Ok(Reactor { nap: Mutex::new(Alarm::new(&poller)?), poller })
        };
        shared.reactor = Some(make().map_err(|error| system_error("make a reactor", error))?);
        shared.bell.wake();
        Ok(Arc::new(shared))
    }

    /// `None` if there is a thread.
    #[doc(hidden)]
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.reactor.as_ref().map(|reactor| reactor.poller.as_fd())
    }

    /// Does a round of the thread's work, and returns whether there will be more.
    ///
    /// It is edge-safe: it arms only after the poller was found empty, and else has the bell or the
    /// timer raise a new edge.
    #[doc(hidden)]
    pub fn drive(&self) -> bool {
        let Some(reactor) = self.reactor.as_ref().filter(|_| !self.origin.is_inherited()) else {
            return false;
        };
        let mut inner = self.lock();
        if inner.is_stopped {
            return false;
        }
        let mut nap = reactor.nap.lock().unwrap_or_else(PoisonError::into_inner);
        nap.silence_if_due();
        inner.value.runtime().look_soon();
        let comes_back = match inner.round() {
            Posture::Running => true,
            Posture::Napping => nap.ring_at(Instant::now() + NAP).is_err(),
            Posture::Asleep => false,
        };
        drop(nap);
        if !comes_back {
            // Under the lock, so that whoever rings for the new posture does so after this.
            self.bell.drain();
        }
        self.unlock(inner, comes_back);
        true
    }

    /// A blocked thread's sleep. It drives too, since it may be the event loop's own thread.
    pub(super) fn sleep_and_drive(&self, own: &Waker, limit: Option<Duration>) {
        let Some(reactor) = self.descriptor() else { return };
        let mut watched =
            [own.0.as_fd(), reactor].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        // An interrupted wait is only an early one.
        let _ = poll(&mut watched, limit.and_then(|limit| limit.try_into().ok()).as_ref());
        if !watched[1].revents().is_empty() {
            self.drive();
        }
        own.drain();
    }
}
