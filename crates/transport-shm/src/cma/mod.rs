//! Large messages by cross-memory attach (CMA), with both cores copying, or with the receiver
//! taking over from a sender that computes.

mod claim;
#[allow(unsafe_code)]
mod cookie;
mod cursor;
mod invitation;
mod offers;
#[allow(unsafe_code)]
mod process;
mod pulls;
mod takeover;

use std::io;
// The submodules take atomics from here, so that `tests/loom` can give them loom's.
use std::sync::atomic::{self, Ordering::Relaxed};

use tagwire_transport::internal::Takeover;
use tagwire_transport::{LinkError, Offer, PullId, SetupError, Span, SpanMut};

pub(crate) use self::cookie::Cookie;
pub(crate) use self::invitation::Invitation;
use self::offers::Offers;
pub(crate) use self::process::credentials;
use self::process::{Failure, Process};
use self::pulls::Pulls;
use self::takeover::Silence;
use crate::greeting::Hello;
use crate::heuristics::MIN_COPIED_ONCE;
use crate::layout::{Control, Features, TRANSFERS};
use crate::link::Wire;

/// The values of [`Control::cma`] that say something. Any other means "cannot".
const WORKS: u64 = 1;
const REFUSED: u64 = 2;

/// Checks whether this process may use cross-memory attach on other processes of its user.
///
/// Each link finds out for itself, so this is only for diagnostics.
///
/// # Errors
/// Says what forbids it. Large messages are then copied through shared memory.
#[doc(alias("CMA"))]
pub fn check_cross_memory_attach() -> Result<(), SetupError> {
    process::try_on_self(&Cookie::new()?).map_err(|failure| SetupError::new(explain(failure)))?;
    // Yama always lets a process attach to itself, so its setting has to be read.
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let may_trace = rustix::thread::capabilities(None)
        .is_ok_and(|sets| sets.effective.contains(rustix::thread::CapabilitySet::SYS_PTRACE));
    match scope.trim() {
        "" | "0" => Ok(()),
        "1" | "2" if may_trace => Ok(()),
        "1" => Err(SetupError::new(
            "kernel.yama.ptrace_scope is 1, so cross-memory attach works only between processes \
             that have TAGWIRE_ALLOW_PTRACE=1",
        )),
        scope => Err(SetupError::new(format!(
            "cross-memory attach is refused because kernel.yama.ptrace_scope is {scope}; \
             set it to 0 to allow it"
        ))),
    }
}

fn explain(failure: Failure) -> String {
    match failure {
        Failure::Refused(number) => format!(
            "cross-memory attach was refused: {}; see the seccomp profile and \
             kernel.yama.ptrace_scope, whose level 1 TAGWIRE_ALLOW_PTRACE=1 lifts",
            io::Error::from_raw_os_error(number)
        ),
        Failure::Missing => "cross-memory attach cannot find the peer's process, which may be in \
                             another PID namespace"
            .into(),
    }
}

/// The transfer slot of the offer with this serial number.
fn slot_of(serial: u64) -> usize {
    serial as usize % TRANSFERS
}

/// One link's use of cross-memory attach.
#[derive(Debug)]
pub(crate) struct Cma {
    /// `None` if either end has turned it off.
    process: Option<Process>,
    failure: Option<Failure>,
    offers: Offers,
    pulls: Pulls,
    silence: Silence,
    is_allowed: bool,
    /// Whether the peer has a guard page, without which nothing is written to it.
    may_write: bool,
    peer_takes_over: bool,
}

impl Cma {
    /// Tries to reach the process `pid`, and tells the peer through `inbox` how that went.
    pub(crate) fn new(
        is_allowed: bool,
        pid: i32,
        hello: &Hello,
        peer: Features,
        inbox: &Control,
    ) -> Self {
        let (offers, silence) = Default::default();
        let (pulls, may_write) =
            (Pulls::new(peer.has(Features::PROVES_WRITES)), peer.has(Features::GUARD));
        let mut cma = Self {
            process: None,
            failure: None,
            offers,
            pulls,
            silence,
            is_allowed,
            may_write,
            peer_takes_over: peer.has(Features::TAKES_OVER),
        };
        if is_allowed && hello.cookie_address != 0 {
            match Process::verify(pid, hello.cookie_address, hello.cookie) {
                Ok(process) => {
                    cma.process = Some(process);
                    inbox.cma.0.store(WORKS, Relaxed);
                }
                Err(failure) => cma.stop(failure, inbox),
            }
        }
        cma
    }

    #[cold]
    fn stop(&mut self, failure: Failure, inbox: &Control) {
        self.failure = Some(failure);
        if let Failure::Refused(_) = failure {
            inbox.cma.0.store(REFUSED, Relaxed);
        }
    }

    fn usable(&self) -> Option<Process> {
        self.process.filter(|_| self.failure.is_none())
    }

    /// Whether offering `source` is likely to beat sending it in frames.
    pub(crate) fn pays(&self, source: Span) -> bool {
        source.len() >= MIN_COPIED_ONCE && self.may_write
    }

    pub(crate) fn offer(&mut self, wire: &Wire, source: Span) -> Option<Offer> {
        self.usable()?;
        // One core alone is slower than frames, so it has to work in both directions.
        if wire.outbox.control().cma.0.load(Relaxed) != WORKS
            || !(1..=claim::MAX_LEN).contains(&source.len())
        {
            return None;
        }
        self.offers.make(wire, source, None)
    }

    pub(crate) fn offer_standby(&mut self, wire: &Wire, source: Span) -> Option<Offer> {
        let can_be_read = self.peer_takes_over
            && self.is_allowed
            && wire.outbox.control().cma.0.load(Relaxed) == WORKS
            && source.len() <= cursor::MAX_LEN;
        can_be_read.then(|| self.offers.make(wire, source, Some(wire.outbox.bodies)))?
    }

    /// As [`Offers::claim`].
    pub(crate) fn claim(
        &self,
        wire: &Wire,
        offer: Offer,
        at: usize,
        count: usize,
    ) -> Result<(), Option<usize>> {
        self.offers.claim(wire, offer.0[0], at, count)
    }

    pub(crate) fn take_over(
        &mut self,
        wire: &Wire,
        offer: Offer,
        at: usize,
        into: SpanMut,
    ) -> Takeover {
        let Some(process) = self.usable() else { return Takeover::Never };
        self.silence.take_over(wire, process, offer, at, into).unwrap_or_else(|failure| {
            if let Failure::Refused(_) = failure {
                self.stop(failure, wire.inbox.control());
            }
            Takeover::Never
        })
    }

    pub(crate) fn revoke(&mut self, wire: &Wire, offer: Offer) {
        self.offers.revoke(wire, offer.0[0]);
    }

    pub(crate) fn accept(&mut self, invitation: Invitation) -> Result<(), LinkError> {
        self.offers.accept(invitation)
    }

    pub(crate) fn pull(
        &mut self,
        wire: &mut Wire,
        id: PullId,
        offer: Offer,
        into: SpanMut,
    ) -> bool {
        self.usable().is_some() && self.pulls.start(wire, id, offer, into)
    }

    pub(crate) fn abandon(&mut self, wire: &Wire, id: PullId) {
        self.pulls.abandon(wire, id);
    }

    /// Ends every offer and pull. Afterwards nothing touches their memory.
    pub(crate) fn end(&mut self, wire: &Wire, abandoned: impl FnMut(PullId)) {
        self.offers.revoke_all(wire);
        self.pulls.abandon_all(wire, abandoned);
    }

    /// Whether a long message is yet to go in frames.
    pub(crate) fn has_standby(&self) -> bool {
        self.offers.has_standby()
    }

    /// Whether a pull or an invitation is outstanding.
    pub(crate) fn is_busy(&self) -> bool {
        self.offers.is_invited() || !self.pulls.is_empty()
    }

    /// Whether a progress call would do more than wait for the peer.
    pub(crate) fn has_work(&self, wire: &Wire) -> bool {
        self.offers.is_invited() || self.pulls.has_work(wire)
    }

    /// Copies at most one chunk, and reports the pulls that have ended.
    pub(crate) fn progress(
        &mut self,
        wire: &Wire,
        pulled: impl FnMut(PullId, bool),
    ) -> Result<bool, LinkError> {
        let read = match self.process {
            Some(process) => self.pulls.read(wire, process)?,
            None => None,
        };
        // In an exchange, each end is better off with what it has to read itself.
        let helped = read.is_none() && self.offers.is_invited();
        let written =
            helped.then(|| self.offers.help(wire, self.usable().filter(|_| self.may_write)));
        for outcome in [written, read] {
            if let Some(Err(refusal @ Failure::Refused(_))) = outcome {
                self.stop(refusal, wire.inbox.control());
            }
        }
        Ok(self.pulls.report(wire, pulled)? || helped || read.is_some())
    }

    pub(crate) fn describe(&self, wire: &Wire) -> String {
        let obstacle = match (self.failure, wire.outbox.control().cma.0.load(Relaxed)) {
            (Some(failure), _) => explain(failure),
            _ if !self.is_allowed => "cross-memory attach is turned off".into(),
            _ if self.process.is_none() => "cross-memory attach is turned off at the peer".into(),
            (_, WORKS) if !self.may_write => {
                "the peer has no guard page for cross-memory attach, which release 0.1.0 lacks"
                    .into()
            }
            (_, WORKS) => return "large messages may use cross-memory attach".into(),
            (_, REFUSED) => "cross-memory attach was refused at the peer".into(),
            _ => "cross-memory attach at the peer cannot find this process".into(),
        };
        format!("large messages are copied through shared memory; {obstacle}")
    }
}
