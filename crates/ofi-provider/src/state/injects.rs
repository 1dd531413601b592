//! The `inject` calls. They have no completion, so the application may never make progress again:
//! an inject leaves in its call, or is refused with `FI_EAGAIN`.
//!
//! MPI libraries repeat a refused inject inside `MPI_Isend`, so a refusal must end once the peer
//! makes progress, whether or not it receives anything. When the peer's budget is full, an inject
//! therefore waits here as a copy. Only the peer's answer tells a full budget from a peer that
//! has yet to grant more.

use std::time::Duration;

use foldhash::HashMap;
use tagwire::diagnostics::Setting;
use tagwire::{
    EndpointId, Error, ErrorKind, OpId, Peer, PeerState, QueueId, RecvOptions, Result as Posted,
    Worker, internal,
};

use super::{Domain, State};
use crate::abi::*;
use crate::errno::{Errno, Result};

/// How long an inject that has begun to leave waits for the transport to take the rest.
const ROOM_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the first inject beyond the credit waits to be fetched, in case there is room by now.
const FETCH_TIMEOUT: Duration = Duration::from_millis(1);
/// How long a close that waits for injects holds the domain, and then leaves it to other threads.
const CLOSE_SLICE: Duration = Duration::from_millis(1);
/// A peer's grant may follow its answer, but comes before its next one.
const PINGS: u8 = 2;

type Route = (EndpointId, Peer);

/// Why a peer's injects cannot leave.
#[derive(Debug)]
enum Stall {
    /// A flush waits for the link, and so learns whether the dial fails.
    Dialling,
    /// It did fail, and the next inject is to report that.
    Unreachable(Error),
    /// A ping is under way.
    Pinging { answers: u8, sent: u64 },
    /// The peer has answered this often since the link had carried `sent` bytes.
    Answered { answers: u8, sent: u64 },
    /// It has no credit to give, as of `sent` bytes.
    Full { sent: u64 },
}

#[derive(Debug)]
pub(super) struct Stalls {
    /// Gets the completions of the flushes and pings.
    queue: QueueId,
    peers: HashMap<Peer, (EndpointId, Stall)>,
    /// The injects that were accepted without leaving. Some may have left since.
    waiting: Vec<(EndpointId, OpId)>,
}

impl Stalls {
    pub(super) fn new(queue: QueueId) -> Self {
        Self { queue, peers: HashMap::default(), waiting: Vec::new() }
    }
}

impl State {
    /// Refuses an inject that could begin but not finish. `kind` is the flags of its completion.
    #[inline(never)]
    pub(super) fn admit_inject(&mut self, route: Route, kind: u64, len: usize) -> Result<()> {
        let peer = route.1;
        let is_long = len > tagwire::INJECT_SIZE;
        // What waits ahead may take the credit.
        let is_blocked = |it: &mut Self| {
            internal::would_queue(&mut it.worker, peer) || is_long && it.worker.backlog(peer) > 0
        };
        if is_blocked(self) {
            self.progress();
            // While a link connects, nothing can begin.
            if is_blocked(self) && !self.is_connecting(route) {
                return Err(Errno(FI_EAGAIN));
            }
        }
        // A write lands in its region, and takes none of the budget.
        let needs_credit = is_long && kind & FI_RMA == 0;
        if needs_credit
            && internal::lacks_credit(&self.worker, peer, len, kind & FI_ATOMIC != 0)
            && !self.is_full(route, len)
        {
            self.progress();
            return Err(Errno(FI_EAGAIN));
        }
        Ok(())
    }

    /// Deals with an inject that did not finish on the spot. The inner error is for its queue.
    #[inline(never)]
    pub(super) fn settle_inject(&mut self, route: Route, op: OpId) -> Result<Posted<()>> {
        if internal::has_left(&self.worker, op) {
            return Ok(Ok(()));
        }
        if internal::take_back(&mut self.worker, op) {
            if let Some(error) = self.failed_dial(route) {
                return Ok(Err(error));
            }
            self.progress();
            return Err(Errno(FI_EAGAIN));
        }
        internal::release_source(&mut self.worker, op)?;
        let waiting = &mut self.stalls.waiting;
        if waiting.len() == waiting.capacity() {
            waiting.retain(|&(_, op)| !internal::has_left(&self.worker, op));
            waiting.reserve(waiting.len());
        }
        waiting.push((route.0, op));
        let sent = internal::bytes_sent(&self.worker, route.1);
        let _then_it_waits_for_progress =
            self.worker.wait_until(ROOM_TIMEOUT, |worker| !internal::is_congested(worker, route.1));
        let timeout = match self.stalls.peers.get_mut(&route.1) {
            _ if internal::is_congested(&self.worker, route.1) => None,
            Some((_, stall @ (Stall::Answered { answers: PINGS, .. } | Stall::Full { .. }))) => {
                let was = std::mem::replace(stall, Stall::Full { sent });
                matches!(was, Stall::Answered { .. }).then_some(FETCH_TIMEOUT)
            }
            _ => Some(ROOM_TIMEOUT),
        };
        if let Some(timeout) = timeout {
            let _then_it_waits_for_progress =
                self.worker.wait_until(timeout, |worker| internal::has_left(worker, op));
        }
        Ok(Ok(()))
    }

    fn is_connecting(&mut self, (id, peer): Route) -> bool {
        let state = self.worker.endpoint(id).and_then(|it| it.peer_state(peer));
        matches!(state, Ok(PeerState::Connecting))
    }

    /// Whether the peer has made progress since the credit ran out. If not, it asks the peer to.
    #[cold]
    fn is_full(&mut self, route: Route, len: usize) -> bool {
        self.read_answers();
        let sent = internal::bytes_sent(&self.worker, route.1);
        let answers = match self.stalls.peers.get(&route.1) {
            Some((_, Stall::Pinging { .. })) => return false,
            Some(&(_, Stall::Full { sent: then })) if then == sent => PINGS,
            Some(&(_, Stall::Answered { answers, sent: then })) if then == sent => answers,
            _ => 0,
        };
        // If the link refuses the ping, it will refuse the inject with the same error.
        if answers == PINGS
            || internal::ping(&mut self.worker, route, len, self.stalls.queue).is_err()
        {
            return true;
        }
        self.note_stall(route, Stall::Pinging { answers, sent });
        false
    }

    /// Why the dial failed that an earlier inject began. It has the present one watched.
    #[cold]
    fn failed_dial(&mut self, route @ (id, peer): Route) -> Option<Error> {
        if !self.is_connecting(route) {
            return None;
        }
        self.read_answers();
        match self.stalls.peers.remove(&peer) {
            Some((_, Stall::Unreachable(error))) => return Some(error),
            Some((_, Stall::Dialling)) => {}
            _ => {
                let endpoint = self.worker.endpoint(id).ok()?;
                endpoint.reporting_to(self.stalls.queue).ok()?.post_flush(peer, 0).ok()?;
            }
        }
        self.note_stall(route, Stall::Dialling);
        None
    }

    fn note_stall(&mut self, (id, peer): Route, stall: Stall) {
        let Self { worker, stalls: Stalls { peers, .. }, .. } = self;
        if peers.len() == peers.capacity() {
            peers.retain(|&peer, (id, _)| {
                let state = worker.endpoint(*id).and_then(|it| it.peer_state(peer));
                !matches!(state, Ok(PeerState::Lost(_)) | Err(_))
            });
            peers.reserve(peers.len());
        }
        peers.insert(peer, (id, stall));
    }

    fn read_answers(&mut self) {
        while let Some(done) = self.worker.pop(self.stalls.queue) {
            let entry = done.peer().and_then(|peer| self.stalls.peers.remove_entry(&peer));
            let Some((peer, (id, stall))) = entry else { continue };
            let next = match (stall, done.error()) {
                (_, Some(error)) if error.kind() == ErrorKind::Aborted => continue,
                (Stall::Dialling, Some(error)) => Stall::Unreachable(error.clone()),
                (Stall::Pinging { answers, sent }, _) => {
                    Stall::Answered { answers: answers + 1, sent }
                }
                _ => continue,
            };
            self.stalls.peers.insert(peer, (id, next));
        }
    }

    pub(super) fn has_waiting_injects(&self, id: EndpointId) -> bool {
        self.stalls
            .waiting
            .iter()
            .any(|&(of, op)| of == id && !internal::has_left(&self.worker, op))
    }

    /// Ends a port's flushes and pings, which its close would wait for.
    pub(super) fn forget_stalls(&mut self, id: EndpointId) {
        let queue = self.stalls.queue;
        let _a_forked_child_waits_for_nothing =
            self.worker.endpoint(id).and_then(|mut it| it.abort_reporting_to(queue));
        self.read_answers();
    }
}

impl Domain {
    /// Waits until the injects of closing ports have left or failed. The application takes them for
    /// sent, so only a close timeout that the user has set cuts this short.
    pub(super) fn deliver_injects(&self, ports: &[usize]) {
        let mut state = self.enter();
        let ids = Vec::from_iter(ports.iter().map(|&port| state.ports[port].id));
        let mut left =
            Vec::from_iter(state.stalls.waiting.extract_if(.., |it| ids.contains(&it.0)));
        let is_set = |it: &Setting| it.name == "TAGWIRE_CLOSE_TIMEOUT" && it.value.is_some();
        if left.is_empty() || tagwire::diagnostics::settings().iter().any(is_set) {
            return;
        }
        let mut have_left = |worker: &mut Worker| {
            // A peer that closes too may be waiting for room here.
            for &id in &ids {
                let Ok(mut port) = worker.endpoint(id) else { continue };
                for wanted in [RecvOptions::any_tag(), RecvOptions::untagged()] {
                    while let Ok(Some(_)) = port.discard(wanted) {}
                }
            }
            while left.pop_if(|&mut (_, op)| internal::has_left(worker, op)).is_some() {}
            left.is_empty()
        };
        // Any other error is that of a forked child, which waits for nothing.
        let is_timeout = |error: Error| error.kind() == ErrorKind::TimedOut;
        while state.worker.wait_until(CLOSE_SLICE, &mut have_left).is_err_and(is_timeout) {
            // The room may depend on another thread's call. The lock is not fair, hence the pause.
            drop(state);
            std::thread::sleep(CLOSE_SLICE);
            state = self.enter();
        }
    }
}
