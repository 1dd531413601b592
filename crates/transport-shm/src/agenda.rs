//! Which links a tick or a sleep has to look at, so that neither walks the quiet ones.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tagwire_transport::internal::TakeFront;
use tagwire_transport::{LinkId, Sleep};

use crate::layout::DATA_BYTES;

/// Pages go back to the system two to three of these after their last use.
const PERIOD: Duration = Duration::from_millis(500);
/// Periods that end this close together share a wake-up.
const PERIOD_SLACK: Duration = Duration::from_millis(50);
const FIRST_NAP: Duration = Duration::from_millis(1);
const LONGEST_NAP: Duration = Duration::from_secs(1);
/// The bytes of data area that an endpoint's busy links share, in each direction.
const SHARED_BYTES: usize = 2 * DATA_BYTES;
/// How many links of a round one call looks at.
const STEP: usize = 2;
/// A longer round waits this long between steps, because each of its links is out of the cache.
const STEP_INTERVAL: Duration = Duration::from_millis(20);

/// Links in the order of their coming, each at most once. A closed link stays until its turn, and
/// looking at a later link of that number does no harm.
#[derive(Debug)]
pub(crate) struct Queue<T = ()> {
    order: VecDeque<(LinkId, T)>,
    is_member: Vec<bool>,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { order: VecDeque::new(), is_member: Vec::new() }
    }
}

impl<T> Queue<T> {
    #[inline]
    fn push(&mut self, link: LinkId, value: T) {
        if self.is_member.get(link.index()) != Some(&true) {
            self.insert(link, value);
        }
    }

    #[cold]
    fn insert(&mut self, link: LinkId, value: T) {
        self.make_room(link);
        self.is_member[link.index()] = true;
        self.order.push_back((link, value));
    }

    fn make_room(&mut self, link: LinkId) {
        self.is_member.resize(self.is_member.len().max(link.index() + 1), false);
        self.order.reserve(self.is_member.len() - self.order.len());
    }

    fn pop_if(&mut self, is_due: impl FnOnce(&T) -> bool) -> Option<LinkId> {
        let (link, _) = self.order.take_front_if(|(_, value)| is_due(value))?;
        self.is_member[link.index()] = false;
        Some(link)
    }
}

impl Queue {
    #[inline]
    pub(crate) fn add(&mut self, link: LinkId) {
        self.push(link, ());
    }

    pub(crate) fn pop(&mut self) -> Option<LinkId> {
        self.pop_if(|()| true)
    }

    pub(crate) fn len(&self) -> usize {
        self.order.len()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Agenda {
    /// Links that are polled, or were used since the last call. The next call looks at them all.
    pub(crate) recent: Queue,
    /// A round of the links that wait for their peer: to acknowledge a parking, or to read what
    /// keeps pages resident. A peer that sleeps or computes may take any time.
    pub(crate) waiting: Queue,
    /// A round of all links, because a peer parks a link without telling.
    pub(crate) all: Queue,
    last_step: Option<Instant>,
    /// Links that were just parked, and when to look for a frame that crossed the parking.
    parked: Queue<Instant>,
    last_parking: Option<Instant>,
    /// Links whose data area is in use, and when their period ends.
    periods: Queue<Instant>,
    pub(crate) crowd: Crowd,
}

impl Agenda {
    /// Takes a new link in. Its places are made now, so that no later call allocates.
    pub(crate) fn admit(&mut self, link: LinkId) {
        [&mut self.recent, &mut self.waiting].into_iter().for_each(|it| it.make_room(link));
        [&mut self.parked, &mut self.periods].into_iter().for_each(|it| it.make_room(link));
        self.all.add(link);
    }

    /// Makes recent the links whose turn has come. Those whose period has ended are shown to `end`.
    pub(crate) fn gather(&mut self, now: Instant, mut end: impl FnMut(LinkId)) {
        self.crowd.advance(now);
        while let Some(link) = self.parked.pop_if(|&due| due <= now) {
            self.recent.add(link);
        }
        while let Some(link) = self.periods.pop_if(|&due| due <= now) {
            end(link);
            self.recent.add(link);
        }
        let is_due = self.last_step.is_none_or(|then| now - then >= STEP_INTERVAL);
        if is_due {
            self.last_step = Some(now);
        }
        for round in [&mut self.waiting, &mut self.all] {
            let step = if is_due || round.len() <= STEP { STEP } else { 0 };
            std::iter::from_fn(|| round.pop()).take(step).for_each(|link| self.recent.add(link));
        }
    }

    /// The peer has not yet acknowledged that `link` was parked at `then`.
    pub(crate) fn await_acknowledgement(&mut self, link: LinkId, then: Instant, now: Instant) {
        self.last_parking = self.last_parking.max(Some(then));
        if now - then < FIRST_NAP {
            self.parked.push(link, now + FIRST_NAP);
        } else {
            self.waiting.add(link);
        }
    }

    /// Starts a period for `link`, unless one is running.
    pub(crate) fn start_period(&mut self, link: LinkId, now: Instant) {
        self.periods.push(link, now + PERIOD);
    }

    /// How soon to call again.
    pub(crate) fn sleep(&self, now: Instant) -> Sleep {
        // Only a frame sent at the very moment of parking can go unannounced, so the naps double.
        let nap = (!self.parked.order.is_empty() || !self.waiting.order.is_empty()).then(|| {
            self.last_parking.map_or(LONGEST_NAP, |then| now - then).clamp(FIRST_NAP, LONGEST_NAP)
        });
        let period = self.periods.order.front().map(|&(_, due)| (due - now).max(PERIOD_SLACK));
        nap.into_iter().chain(period).min().map_or(Sleep::UntilWoken, Sleep::AtMost)
    }
}

/// Counts the links that have lately moved long bodies.
#[derive(Debug, Default)]
pub(crate) struct Crowd {
    began: Option<Instant>,
    /// In this period, and in the last.
    counts: [usize; 2],
}

impl Crowd {
    fn advance(&mut self, now: Instant) {
        let age = self.began.map_or(Duration::MAX, |began| now - began);
        if age >= PERIOD {
            self.counts = [0, if age < 2 * PERIOD { self.counts[0] } else { 0 }];
            self.began = Some(now);
        }
    }

    /// Counts a link, unless `counted_in` shows that this period has it. Returns its share.
    pub(crate) fn join(&mut self, counted_in: &mut Option<Instant>) -> usize {
        self.counts[0] += usize::from(std::mem::replace(counted_in, self.began) != self.began);
        SHARED_BYTES / self.counts[0].max(self.counts[1]).max(1)
    }
}
