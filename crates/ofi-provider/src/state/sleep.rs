//! Blocking calls and wait descriptors.
//!
//! A thread that sleeps holds no lock, so another may take the events that would have woken it. A
//! sleeper therefore has a bell, and every call ends by ringing it or arming the worker again.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, epoll, eventfd, poll};
use tagwire::{Count, CounterId, ErrorKind, WaitMode, Worker};

use super::completions::Completions;
use super::{Domain, QueueKey, State};
use crate::abi::*;
use crate::errno::{Errno, Result, require};

/// How long a thread polls a shared domain before it sleeps.
const SPIN: Duration = Duration::from_micros(50);

/// A descriptor that is readable from when it is rung until it is silenced.
#[derive(Debug)]
pub(crate) struct Bell(OwnedFd);

impl Bell {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    pub(crate) fn ring(&self) {
        let _full_means_rung = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub(crate) fn silence(&self) {
        let _empty_means_silent = rustix::io::read(&self.0, &mut [0; 8]);
    }

    /// Returns at the latest when it is rung or the time is up.
    pub(crate) fn wait(&self, timeout: Option<Duration>) {
        wait_until_readable(self.0.as_fd(), timeout);
    }

    pub(crate) fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

fn wait_until_readable(fd: BorrowedFd<'_>, timeout: Option<Duration>) {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    let _callers_look_again = poll(&mut [PollFd::new(&fd, PollFlags::IN)], timeout.as_ref());
}

/// One descriptor that is readable when the worker's is, or when its own bell has been rung.
#[derive(Debug)]
pub(crate) struct WaitObject {
    both: OwnedFd,
    bell: Bell,
}

impl WaitObject {
    pub(crate) fn new(worker: &Worker) -> Result<Arc<Self>> {
        let (both, bell) = (epoll::create(epoll::CreateFlags::CLOEXEC)?, Bell::new()?);
        for fd in [worker.as_fd(), bell.0.as_fd()] {
            epoll::add(&both, fd, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        }
        Ok(Arc::new(Self { both, bell }))
    }

    pub(crate) fn descriptor(&self) -> RawFd {
        self.both.as_raw_fd()
    }
}

/// What a sleeper waits for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Watch {
    Queue(QueueKey),
    /// A change from this count.
    Counter(CounterId, Count),
    /// The end of the domain, for the thread that makes progress.
    Closing,
}

impl Watch {
    #[inline]
    fn is_met(self, worker: &Worker, completions: &Completions, is_closing: bool) -> bool {
        match self {
            Self::Queue(key) => completions.is_ready(worker, key),
            Self::Counter(id, seen) => worker.count(id) != Ok(seen),
            Self::Closing => is_closing,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Sleepers {
    asleep: Vec<(Arc<WaitObject>, Watch)>,
    /// For the next blocking calls.
    spare: Vec<Arc<WaitObject>>,
    is_closing: bool,
}

impl Sleepers {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.asleep.is_empty()
    }
}

impl State {
    /// `fi_trywait` for one object: succeeds if its descriptor will become readable in time.
    pub(crate) fn try_wait(&mut self, object: &Arc<WaitObject>, watch: Watch) -> Result<()> {
        self.enlist(object, watch);
        self.tend_sleepers();
        require(self.sleepers.asleep.iter().any(|(it, _)| Arc::ptr_eq(it, object)), FI_EAGAIN)
    }

    fn enlist(&mut self, object: &Arc<WaitObject>, watch: Watch) {
        self.dismiss(object);
        object.bell.silence();
        self.sleepers.asleep.push((Arc::clone(object), watch));
    }

    pub(crate) fn dismiss(&mut self, object: &Arc<WaitObject>) {
        self.sleepers.asleep.retain(|(other, _)| !Arc::ptr_eq(other, object));
    }

    #[cold]
    pub(super) fn tend_sleepers(&mut self) {
        self.completions.relay(&mut self.worker);
        self.wake_satisfied();
        if !self.sleepers.is_empty() && self.worker.arm() != Ok(true) {
            self.sleepers.asleep.drain(..).for_each(|(object, _)| object.bell.ring());
        }
    }

    #[cold]
    pub(super) fn wake_satisfied(&mut self) {
        let Sleepers { asleep, is_closing, .. } = &mut self.sleepers;
        let is_met = |(_, watch): &mut (_, Watch)| {
            watch.is_met(&self.worker, &self.completions, *is_closing)
        };
        asleep.extract_if(.., is_met).for_each(|(object, _)| object.bell.ring());
    }

    /// Waits as the worker does, which needs the domain to itself, or until that `is_wanted`.
    fn block(
        &mut self,
        watch: Watch,
        timeout: Option<Duration>,
        is_wanted: impl Fn() -> bool,
    ) -> Result<()> {
        let waited = self.worker.wait_until(timeout, |worker| {
            self.completions.relay(worker);
            watch.is_met(worker, &self.completions, false) || is_wanted()
        });
        waited.or_else(|error| require(error.kind() == ErrorKind::TimedOut, Errno::of(&error).0))
    }
}

impl Domain {
    /// Makes progress until `attempt` has an outcome, sleeping on what it names otherwise. Fails
    /// with `FI_ETIMEDOUT`.
    pub(crate) fn wait<T>(
        &self,
        timeout: Option<Duration>,
        mut attempt: impl FnMut(&mut State) -> Result<Result<T>, Watch>,
    ) -> Result<T> {
        let (mut start, mut slept_on) = (None, None);
        loop {
            let mut state = self.enter_for_data();
            if let Some(object) = slept_on.take() {
                state.dismiss(&object);
                state.sleepers.spare.push(object);
            }
            state.progress();
            let watch = match attempt(&mut state) {
                Ok(outcome) => return outcome,
                Err(watch) => watch,
            };
            let waited = start.get_or_insert_with(Instant::now).elapsed();
            let left = timeout.map(|timeout| timeout.saturating_sub(waited));
            require(left != Some(Duration::ZERO), FI_ETIMEDOUT)?;
            if !self.state.is_shared() {
                state.block(watch, left, || self.state.is_wanted())?;
            } else if waited >= SPIN && state.worker.wait_mode() != WaitMode::Poll {
                let spare = state.sleepers.spare.pop();
                let object = spare.map_or_else(|| WaitObject::new(&state.worker), Ok)?;
                state.enlist(&object, watch);
                drop(state);
                wait_until_readable(object.both.as_fd(), left);
                slept_on = Some(object);
            } else {
                drop(state);
                std::thread::yield_now();
            }
        }
    }

    /// The work of the thread that `FI_PROGRESS_AUTO` asks for, until [`Domain::stop_serving`].
    pub(crate) fn serve(&self) -> Result<()> {
        self.wait(None, |state| state.sleepers.is_closing.then_some(Ok(())).ok_or(Watch::Closing))
    }

    pub(crate) fn stop_serving(&self) {
        self.enter().sleepers.is_closing = true;
    }
}
