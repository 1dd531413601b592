//! One turn of the event loop.

use std::time::{Duration, Instant};

use tagwire_engine::internal::Features;
use tagwire_engine::{Engine, Error, ErrorKind};
use tagwire_transport::coarse_now;
use tagwire_transport::{Event, ForkGuard, Poller};

use crate::endpoint::EndpointState;
use crate::report::Stalls;
use crate::sleep::Alarm;
use crate::spin::SpinBudget;
use crate::window::Windows;
use crate::{Waker, Wires, check_origin, system_error};

// Owners on the poller, beside the transports.
pub(crate) const CONNECTORS: u8 = 0x80;
pub(crate) const ALARM: u8 = 0x81;
pub(crate) const WAKER: u8 = 0x82;

/// Progress calls between looks at the poller while a handshake is under way.
const HANDSHAKE_POLL_INTERVAL: u32 = 16;

/// After an outside loop's sleep, the frame that ended it is more urgent than the wake-up itself,
/// which takes three system calls to clear away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NextLook {
    InTurn,
    /// It is put off once if the transports have something without it.
    AfterFrames,
    /// It was put off, and must come before another sleep.
    Owed,
}

/// An engine, its transports and its endpoints' connectors, driven by one thread.
#[derive(Debug)]
pub struct Runtime {
    /// First, so that it lets go of the engine's memory before that is freed.
    pub(crate) wires: Wires,
    pub(crate) engine: Engine,
    /// In the order of their numbers.
    pub(crate) states: Vec<EndpointState>,
    pub(crate) poller: Poller,
    pub(crate) owner: ForkGuard,
    /// Progress calls until the next look at the poller.
    countdown: u32,
    pub(crate) last_tick: i64,
    pub(crate) next_look: NextLook,
    pub(crate) spin: SpinBudget,
    /// Made at the start, so that an outside loop can still wait at the descriptor limit.
    pub(crate) alarm: Alarm,
    pub(crate) waker: Option<Waker>,
    pub(crate) stalls: Stalls,
    pub(crate) starvation_due: Option<Instant>,
    pub(crate) windows: Windows,
    events: Vec<Event>,
}

impl Runtime {
    /// A runtime without endpoints.
    ///
    /// # Safety
    /// The engine and the wires that it lends out hold each other's memory. Neither may be
    /// replaced, nor used with any other engine or wire, and the engine's
    /// [`Sink`](tagwire_transport::Sink) methods must be left to the runtime.
    ///
    /// ```compile_fail,E0133
    /// tagwire_runtime::Runtime::new();
    /// ```
    pub unsafe fn new() -> Result<Self, Error> {
        let salt = getrandom::u32().map_err(|error| {
            Error::new(ErrorKind::System, format!("the system gives no random numbers: {error}"))
        })?;
        let poller = Poller::new().map_err(|error| system_error("make a poller", error))?;
        let alarm = Alarm::new(&poller).map_err(|error| system_error("make a timer", error))?;
        // SAFETY: `wires` is its only wire and the only caller of its sink, and is dropped first.
        let mut engine = unsafe { Engine::new(salt) };
        engine.offer_features(Features::ALL);
        engine.allow_spills(crate::spill::make);
        engine.allow_lapses();
        Ok(Self {
            wires: Wires::default(),
            engine,
            states: Vec::new(),
            poller,
            owner: ForkGuard::new(),
            countdown: 0,
            last_tick: 0,
            next_look: NextLook::InTurn,
            spin: SpinBudget::default(),
            alarm,
            waker: None,
            stalls: Stalls::default(),
            starvation_due: None,
            windows: Windows::default(),
            events: Vec::with_capacity(64),
        })
    }

    /// The engine.
    #[inline]
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The engine, for calls that send nothing.
    #[inline]
    pub fn engine_mut(&mut self) -> &mut Engine {
        &mut self.engine
    }

    /// The engine and its wire. Fails in a forked child, which must leave its parent's links alone.
    #[inline]
    pub fn parts(&mut self) -> Result<(&mut Engine, &mut Wires), Error> {
        check_origin(&self.owner)?;
        Ok((&mut self.engine, &mut self.wires))
    }

    /// Moves what can move without waiting. Returns whether anything did.
    pub fn progress(&mut self) -> bool {
        if self.owner.is_inherited() {
            return false;
        }
        // Before the transports, so that the clock is not read between a frame and its reader.
        let mut moved = false;
        if self.countdown == 0 || coarse_now() != self.last_tick {
            moved = self.look_unless_frames_wait();
        } else {
            self.countdown -= 1;
        }
        // What a post has left goes first, or its peer would stand idle while this side reads.
        if self.engine.needs_pump() {
            moved |= self.pump();
        }
        moved |= self.wires.progress(&mut self.engine);
        if self.engine.needs_pump() | self.engine.has_notices() {
            moved |= self.pump();
        }
        moved
    }

    /// Does the engine's part of a progress call.
    #[inline(never)]
    #[doc(alias("progress", "deferred work"))]
    pub fn pump(&mut self) -> bool {
        if self.owner.is_inherited() {
            return false;
        }
        let mut moved = self.engine.pump(&mut self.wires);
        while self.engine.has_notices() {
            self.act_on_notices();
            self.engine.pump(&mut self.wires);
            moved = true;
        }
        self.wires.flush();
        moved
    }

    pub(crate) fn look_soon(&mut self) {
        self.countdown = 0;
    }

    /// The descriptor is about to be waited on, or has been.
    pub(crate) fn look_after_frames(&mut self) {
        self.countdown = 0;
        if self.next_look == NextLook::InTurn {
            self.next_look = NextLook::AfterFrames;
        }
    }

    #[inline(never)]
    fn look_unless_frames_wait(&mut self) -> bool {
        if self.next_look == NextLook::AfterFrames && self.wires.progress(&mut self.engine) {
            self.next_look = NextLook::Owed;
            return true;
        }
        self.look(Some(Duration::ZERO))
    }

    /// Waits on the poller, hands its events out and does what is due. Returns whether there were any.
    #[inline(never)]
    pub(crate) fn look(&mut self, timeout: Option<Duration>) -> bool {
        if self.engine.has_notices() {
            self.act_on_notices();
        }
        self.next_look = NextLook::InTurn;
        let mut events = std::mem::take(&mut self.events);
        if let Err(error) = self.poller.wait(timeout, |event| events.push(event)) {
            tracing::error!(%error, "the poller failed");
        }
        let any = !events.is_empty();
        events.drain(..).for_each(|event| self.dispatch(event));
        self.events = events;

        let now = coarse_now();
        if std::mem::replace(&mut self.last_tick, now) != now {
            self.tick();
        }
        self.engine.relieve();
        let handshaking = self.states.iter().any(|state| state.connector.is_handshaking());
        let interval = self.wires.poll_interval().unwrap_or(1);
        let interval = if handshaking { interval.min(HANDSHAKE_POLL_INTERVAL) } else { interval };
        self.countdown = interval.saturating_sub(1);
        any
    }

    fn dispatch(&mut self, event: Event) {
        match event.owner {
            CONNECTORS => {
                let number = (event.key >> 32) as u32;
                if let Some(index) = self.states.iter().position(|it| it.number == number) {
                    let (connector, mut linker) = self.linker(index);
                    connector.ready(event, Instant::now(), &mut linker);
                    self.act_on_notices();
                }
            }
            ALARM => {
                self.alarm.silence();
                self.tick();
            }
            WAKER => self.waker.iter().for_each(Waker::drain),
            _ => self.wires.ready(event),
        }
    }

    pub(crate) fn tick(&mut self) {
        self.wires.tick();
        self.reap_windows();
        self.relieve_starvation();
        for index in 0..self.states.len() {
            if let Some(deadline) = self.states[index].connector.next_deadline()
                && let now = Instant::now()
                && deadline <= now
            {
                let (connector, mut linker) = self.linker(index);
                connector.expire(now, &mut linker);
                self.act_on_notices();
            }
        }
    }
}
