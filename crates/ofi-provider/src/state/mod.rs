//! A domain: one worker, and what libfabric's objects add to the worker's own.

mod completions;
mod counters;
mod endpoints;
mod injects;
mod posting;
mod sleep;
mod vectors;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;
use tagwire::{CounterId, QueueId, Waker, Worker};

pub(crate) use completions::{Entry, QueueKey};
pub(crate) use endpoints::{Direction, EndpointKey, Role, Setup};
pub(crate) use posting::Call;
pub(crate) use sleep::{Bell, WaitObject, Watch};
pub(crate) use vectors::VectorKey;

use crate::errno::{Errno, Result};
use crate::events::Events;
use crate::lock::{DomainLock, Guard};
use crate::names::Format;

/// MPI libraries poll without pause, so a peer on the same core would get one turn in each time
/// slice. This many polls in vain take far longer than a peer on another core takes to answer.
const POLLS_PER_YIELD: u32 = 512;

pub(crate) struct Domain {
    state: DomainLock<State>,
    pub(crate) format: Format,
    pub(crate) api_version: u32,
    waker: Waker,
}

pub(crate) struct State {
    pub(crate) worker: Worker,
    endpoints: Slab<endpoints::Endpoint>,
    ports: Slab<vectors::Port>,
    vectors: Slab<vectors::Vector>,
    sources: vectors::Sources,
    completions: completions::Completions,
    counters: HashMap<CounterId, counters::Counter>,
    sleepers: sleep::Sleepers,
    stalls: injects::Stalls,
    /// An operation with `FI_MORE` may wait for the next one.
    has_gathered: bool,
    idle_polls: u32,
    /// The queue of endpoints that have not been given one.
    nowhere: QueueId,
    /// Gets the domain's events, and those of registrations if the flag is set.
    pub(crate) events: Option<(Arc<Events>, bool)>,
}

impl Domain {
    pub(crate) fn new(
        format: Format,
        api_version: u32,
        protect: impl FnOnce(State) -> DomainLock<State>,
    ) -> Result<Self> {
        let mut worker = Worker::new().map_err(Errno::announced)?;
        let (waker, nowhere) = (worker.waker().map_err(Errno::announced)?, worker.open_queue());
        let state = State {
            stalls: injects::Stalls::new(worker.open_queue()),
            has_gathered: false,
            worker,
            endpoints: Slab::new(),
            ports: Slab::new(),
            vectors: Slab::new(),
            sources: Default::default(),
            completions: Default::default(),
            counters: HashMap::default(),
            sleepers: Default::default(),
            idle_polls: 0,
            nowhere,
            events: None,
        };
        Ok(Self { state: protect(state), format, api_version, waker })
    }

    /// For a control call, which any thread may make at any time.
    pub(crate) fn enter(&self) -> Visit<'_> {
        Visit(self.state.lock(|| self.wake()))
    }

    /// For a call that transfers data or reads completions, which the threading model governs.
    #[inline(always)]
    pub(crate) fn enter_for_data(&self) -> Visit<'_> {
        Visit(self.state.lock_for_data())
    }

    /// Makes everything that sleeps on the domain look at its condition again. It takes no lock.
    pub(crate) fn wake(&self) {
        self.waker.wake();
    }
}

/// One call's access to a domain.
pub(crate) struct Visit<'a>(Guard<'a, State>);

impl Drop for Visit<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.sleepers.is_empty() {
            self.tend_sleepers();
        }
    }
}

impl Deref for Visit<'_> {
    type Target = State;

    #[inline(always)]
    fn deref(&self) -> &State {
        &self.0
    }
}

impl DerefMut for Visit<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut State {
        &mut self.0
    }
}

impl State {
    #[inline(always)]
    pub(crate) fn progress(&mut self) {
        self.idle_polls = if self.worker.progress() { 0 } else { self.idle_polls + 1 };
        if self.idle_polls == POLLS_PER_YIELD {
            self.idle_polls = 0;
            std::thread::yield_now();
        }
        self.completions.relay(&mut self.worker);
        if !self.sleepers.is_empty() {
            self.wake_satisfied();
        }
    }
}
