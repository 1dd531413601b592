//! Waiting: poll briefly, then sleep on the one descriptor.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tagwire_engine::Error;
use tagwire_transport::{Descriptor, Interest, Poller, Sleep};

use crate::runtime::{ALARM, NextLook};
use crate::{Runtime, system_error};

/// Turns between readings of the clock.
const TURNS_PER_READING: u32 = 16;
const LONGEST_TIMER: Duration = Duration::from_secs(3600);

/// How a blocking call waits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitMode {
    /// Polls for some tens of microseconds while that pays, then sleeps until something happens.
    #[default]
    Sleep,
    /// Polls all the time, which takes a whole core.
    Poll,
}

/// The state of one wait.
#[derive(Debug, Default)]
pub struct Waiter {
    mode: WaitMode,
    timeout: Option<Duration>,
    /// Set at the first reading of the clock, so that a short wait needs none.
    started: Option<Instant>,
    idle_since: Option<Instant>,
    turns: u32,
    moved: bool,
    pub(crate) longest_sleep: Option<Duration>,
}

impl Waiter {
    /// A wait of at most `timeout`.
    #[inline]
    pub fn new(mode: WaitMode, timeout: Option<Duration>) -> Self {
        Self { mode, timeout, ..Self::default() }
    }
}

impl Runtime {
    /// Makes progress, after a sleep if nothing has moved for a while. Returns `false`, having done
    /// nothing, once the time is up; the first turn always happens.
    #[inline]
    pub fn turn(&mut self, waiter: &mut Waiter) -> Result<bool, Error> {
        let is_brief = waiter.timeout.is_some_and(|timeout| timeout < Duration::from_micros(100));
        let reads_clock =
            waiter.turns.is_multiple_of(TURNS_PER_READING) || is_brief || self.spin.is_spent();
        if waiter.turns > 0 && reads_clock && !self.pause(waiter)? {
            return Ok(false);
        }
        waiter.turns = waiter.turns.wrapping_add(1).max(1);
        waiter.moved = self.progress();
        if waiter.moved && waiter.idle_since.take().is_some() {
            self.spin.paid_off();
        }
        Ok(true)
    }

    fn pause(&mut self, waiter: &mut Waiter) -> Result<bool, Error> {
        self.parts()?;
        let now = Instant::now();
        let waited = now - *waiter.started.get_or_insert(now);
        let left = waiter.timeout.map(|timeout| timeout.saturating_sub(waited));
        if left.is_some_and(|left| left.is_zero()) {
            return Ok(false);
        }
        if waiter.mode == WaitMode::Poll
            || waiter.moved
            || now - *waiter.idle_since.get_or_insert(now) < self.spin.get()
        {
            return Ok(true);
        }
        let needed = match self.prepare_to_sleep() {
            // Work that came while preparing shows that polling pays. Otherwise a peer that always
            // answers so soon would leave a spent budget spent, and every wait preparing.
            Sleep::Never => return Ok(true),
            Sleep::AtMost(limit) => Some(limit),
            Sleep::UntilWoken => None,
        };
        waiter.idle_since = None;
        self.spin.was_in_vain();
        let stall = self.report_stall(now - waited, waited);
        if !self.look([needed, left, waiter.longest_sleep, stall].into_iter().flatten().min()) {
            self.tick();
        }
        // The sleep may have used the time up.
        waiter.turns = TURNS_PER_READING - 1;
        Ok(true)
    }

    fn prepare_to_sleep(&mut self) -> Sleep {
        self.spin.is_needless = self.engine.has_only_far_links();
        self.engine.relieve();
        if self.pump() {
            return Sleep::Never;
        }
        let starvation = self.starvation_deadline();
        let handshakes = self.states.iter().filter_map(|it| it.connector.next_deadline());
        let deadline = handshakes.chain(starvation).min();
        let until_deadline = deadline.map(|at| at.saturating_duration_since(Instant::now()));
        self.wires.arm().min(until_deadline.map_or(Sleep::UntilWoken, Sleep::AtMost))
    }

    /// Ends any sleep after `limit` at the latest, unless an earlier timer does and is forgotten.
    #[doc(hidden)]
    pub fn wake_within(&mut self, limit: Duration) {
        if let Err(error) = self.ring_at(Instant::now() + limit.min(LONGEST_TIMER)) {
            tracing::warn!(%error, "cannot set a timer");
        }
    }

    /// Prepares for an outside event loop to wait on the descriptor. If this returns `false`, make
    /// progress instead.
    pub fn arm(&mut self) -> Result<bool, Error> {
        self.parts()?;
        // A loop that watches by edge would not be told of these events again.
        if self.next_look == NextLook::Owed && self.look(Some(Duration::ZERO)) {
            return Ok(false);
        }
        let sleep = self.prepare_to_sleep();
        self.look_after_frames();
        if let Sleep::AtMost(limit) = sleep {
            self.ring_at(Instant::now() + limit.min(LONGEST_TIMER))?;
        }
        Ok(sleep != Sleep::Never)
    }

    /// Makes the descriptor readable at `due`, unless it will be sooner.
    pub(crate) fn ring_at(&mut self, due: Instant) -> Result<(), Error> {
        self.alarm.ring_at(due).map_err(|error| system_error("set a timer", error))
    }
}

impl AsFd for Runtime {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}

/// Makes the descriptor readable at a deadline, since an outside loop knows none of ours.
#[derive(Debug)]
pub(crate) struct Alarm {
    timer: Descriptor,
    due: Option<Instant>,
}

impl Alarm {
    pub(crate) fn new(poller: &Poller) -> std::io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = Descriptor::new(timerfd_create(TimerfdClockId::Monotonic, flags)?);
        poller.watcher(ALARM).watch(&timer, 0, Interest::Read)?;
        Ok(Self { timer, due: None })
    }

    pub(crate) fn ring_at(&mut self, due: Instant) -> std::io::Result<()> {
        if self.due.is_none_or(|earlier| due < earlier) {
            // Zero would switch the timer off.
            let limit = (due - Instant::now()).clamp(Duration::from_nanos(1), LONGEST_TIMER);
            let it_value = Timespec::try_from(limit).map_err(std::io::Error::other)?;
            let once = Itimerspec { it_value, it_interval: Timespec::default() };
            timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
            self.due = Some(due);
        }
        Ok(())
    }

    pub(crate) fn silence_if_due(&mut self) {
        if self.due.is_some() && rustix::io::read(&self.timer, &mut [0; 8]).is_ok() {
            self.due = None;
        }
    }

    pub(crate) fn silence(&mut self) {
        let _ = rustix::io::read(&self.timer, &mut [0; 8]);
        self.due = None;
    }
}
