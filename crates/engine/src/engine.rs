//! How the folders' parts hang together, and the pump.
//!
//! The structs here only bundle the parts. Each part's fields are private to its folder.

use std::collections::VecDeque;

use tagwire_transport::{LinkId, Pace};

use crate::completion::{Bindings, Counters, QueueTable};
use crate::credit::{Allowance, Budget, Window};
use crate::link::{LinkState, Links, Outbound, Peers};
use crate::matching::{Matching, Receives};
use crate::memory::MakeSpill;
use crate::rendezvous::{Arrivals, Fetchables, Inbound};
use crate::request::Op;
use crate::rma::{Accesses, Regions};
use crate::slab::{InKey, OutKey, Slab};
use crate::window::Attachments;
use crate::wire::{Features, Status};
use crate::{Channel, EndpointId, Error, Limits, Peer, Queues, Wire};

/// Work that needs the wire, which is busy while it delivers frames.
#[derive(Debug)]
pub(crate) enum Deferred {
    Pull(InKey),
    ClearToSend { op: OutKey, wanted: usize },
    Done { op: OutKey, status: Status },
    Withdrawn { peer: Peer, name: u64, status: Status },
    Revisit { endpoint: EndpointId, channel: Channel, source: Peer },
    Feed(EndpointId),
    Fail { peer: Peer, error: Error },
}

/// The protocol state of one worker: its endpoints, peers, operations, queues, counters and regions.
#[derive(Debug)]
pub struct Engine {
    pub(crate) endpoints: Slab<EndpointId, Endpoint>,
    pub(crate) peers: Peers,
    pub(crate) links: Links,
    pub(crate) outbound: Slab<OutKey, Outbound>,
    pub(crate) receives: Receives,
    pub(crate) inbound: Slab<InKey, Inbound>,
    pub(crate) regions: Regions,
    pub(crate) attachments: Attachments,
    pub(crate) queues: QueueTable,
    pub(crate) counters: Counters,
    pub(crate) extensions: Extensions,
    deferred: VecDeque<Deferred>,
}

/// What the engine's owner has turned on.
#[derive(Debug, Default)]
pub(crate) struct Extensions {
    pub(crate) features: Features,
    pub(crate) make_spill: Option<MakeSpill>,
    pub(crate) allows_lapses: bool,
}

#[derive(Debug)]
pub(crate) struct Endpoint {
    pub(crate) matching: Matching,
    pub(crate) budget: Budget,
    pub(crate) fetchable: Fetchables,
    pub(crate) counters: Bindings,
    pub(crate) queues: Queues,
}

/// One connection.
#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) peer: Peer,
    pub(crate) endpoint: EndpointId,
    pub(crate) state: LinkState,
    pub(crate) allowance: Allowance,
    pub(crate) window: Window,
    pub(crate) arrivals: Arrivals,
    pub(crate) accesses: Accesses,
}

/// What the program is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caller {
    /// It may be about to compute, so it copies nothing that the peer could.
    Posts,
    MakesProgress,
}

/// One link, during one call that sends.
pub(crate) struct Sender<'a, W> {
    pub(crate) engine: &'a mut Engine,
    pub(crate) wire: &'a mut W,
    pub(crate) id: LinkId,
    pub(crate) pace: Pace,
    pub(crate) caller: Caller,
    /// The bytes of streams that it has sent.
    pub(crate) streamed: usize,
}

impl Engine {
    /// An empty engine. Handles of engines with different salts are errors to each other.
    ///
    /// # Safety
    /// The engine lends memory of its own as spans, which have no lifetime. Whoever gets one must
    /// keep the contract that comes with it:
    ///
    /// - a [`Wire`] that of [`Transport`](tagwire_transport::Transport). Every call for a link must
    ///   be given the same wire, which must not use a span once the engine is dropped;
    /// - a caller of the engine's [`Sink`](tagwire_transport::Sink) that of the trait. Only the
    ///   transport that serves a link may report on it.
    ///
    /// ```compile_fail,E0133
    /// tagwire_engine::Engine::new(1);
    /// ```
    pub unsafe fn new(salt: u32) -> Self {
        Self {
            endpoints: Slab::new(salt),
            peers: Peers::new(salt),
            links: Links::default(),
            outbound: Slab::new(salt),
            receives: Receives::new(salt),
            inbound: Slab::new(salt),
            regions: Regions::new(salt),
            attachments: Attachments::default(),
            queues: QueueTable::new(salt),
            counters: Counters::new(salt),
            extensions: Extensions::default(),
            deferred: VecDeque::new(),
        }
    }

    /// Opens an endpoint without peers.
    pub fn open_endpoint(&mut self, limits: Limits, queues: Queues) -> Result<EndpointId, Error> {
        self.queue(queues.send)?;
        self.queue(queues.recv)?;
        if !(1..=u32::MAX as usize / 2).contains(&limits.envelopes) || limits.send_queue == 0 {
            let text = "the envelope limit must be 1 to 2^31 - 1, and the send queue at least 1";
            return Err(Error::invalid(text));
        }
        let (matching, budget) = (Matching::new(self.endpoints.next_handle()), Budget::new(limits));
        let (fetchable, counters) = Default::default();
        Ok(self.endpoints.insert(Endpoint { matching, budget, fetchable, counters, queues }))
    }

    /// The queues that an endpoint is bound to.
    #[inline]
    pub fn queues_of(&self, endpoint: EndpointId) -> Result<Queues, Error> {
        Ok(self.endpoints.get(endpoint).ok_or_else(unknown_endpoint)?.queues)
    }

    /// Binds an endpoint to other queues. Operations that are under way keep theirs.
    pub fn bind_queues(&mut self, endpoint: EndpointId, queues: Queues) -> Result<(), Error> {
        self.queue(queues.send)?;
        self.queue(queues.recv)?;
        self.endpoint_mut(endpoint)?.queues = queues;
        Ok(())
    }

    /// Whether [`Engine::pump`] has anything to try.
    #[inline]
    pub fn needs_pump(&self) -> bool {
        self.deferred.len() | self.links.listed() | self.counters.fired() != 0
    }

    /// Acts on what has arrived and sends what waits, as gathered frames: flush the wire
    /// afterwards. Returns whether it did anything; if not, only the wire can bring more work.
    #[doc(alias = "progress")]
    pub fn pump(&mut self, wire: &mut impl Wire) -> bool {
        self.pump_for(wire, Caller::MakesProgress)
    }

    fn pump_for(&mut self, wire: &mut impl Wire, caller: Caller) -> bool {
        let mut worked = self.do_deferred(wire);
        worked |= self.transmit_listed(wire, caller);
        self.do_deferred(wire) || worked
    }

    /// Housekeeping that can wait: fetches unmatched messages of eager size while the budget has
    /// room, and calls idle credit back. Call it when idle, and every few milliseconds when busy.
    pub fn relieve(&mut self) {
        for nth in 0..self.endpoints.len() {
            let endpoint = self.endpoints.nth(nth);
            self.fetch_unmatched(endpoint);
            self.recall_bytes(endpoint);
        }
    }

    /// A sender may be waiting for this match, and the caller may compute before it polls again.
    #[inline]
    pub(crate) fn answer_now(&mut self, wire: &mut impl Wire) {
        if self.needs_pump() {
            self.pump_for(wire, Caller::Posts);
        }
    }

    #[inline]
    pub(crate) fn defer(&mut self, work: Deferred) {
        self.deferred.push_back(work);
    }

    pub(crate) fn do_deferred(&mut self, wire: &mut impl Wire) -> bool {
        let mut worked = false;
        loop {
            if let Some(work) = self.deferred.pop_front() {
                match work {
                    Deferred::Pull(key) => self.start_pull(wire, key),
                    Deferred::ClearToSend { op, wanted } => self.start_stream(wire, op, wanted),
                    Deferred::Done { op, status } => self.retire(wire, op, status.outcome()),
                    Deferred::Withdrawn { peer, name, status } => {
                        self.withdrawn(wire, peer, name, status)
                    }
                    Deferred::Revisit { endpoint, channel, source } => {
                        self.revisit(endpoint, channel, source)
                    }
                    Deferred::Feed(endpoint) => self.feed(endpoint),
                    Deferred::Fail { peer, error } => self.fail_peer(wire, peer, error),
                }
            } else if let Some(op) = self.counters.next_fired() {
                match op {
                    Op::Outbound(key) => self.fire_outbound(key),
                    Op::Receive(key) => self.fire_receive(key),
                    Op::Finished | Op::Posted(..) => {}
                }
            } else {
                return worked;
            }
            worked = true;
        }
    }

    #[inline]
    pub(crate) fn endpoint_mut(&mut self, endpoint: EndpointId) -> Result<&mut Endpoint, Error> {
        self.endpoints.get_mut(endpoint).ok_or_else(unknown_endpoint)
    }
}

pub(crate) fn unknown_endpoint() -> Error {
    Error::invalid("this endpoint is closed, or belongs to another worker")
}
