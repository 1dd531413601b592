//! The engine's tables, its endpoints, and the pump.

use std::collections::VecDeque;

use foldhash::HashMap;
use tagwire_tag_match::Posted;
use tagwire_transport::Pace;

use crate::block::Block;
use crate::budget::Budget;
use crate::completion::QueueTable;
use crate::counter::{Bindings, Counters};
use crate::directed::Directed;
use crate::early_fetch::Fetchables;
use crate::frames::{Features, Status};
use crate::inbound::Inbound;
use crate::leftovers::Leftovers;
use crate::link::Links;
use crate::outbound::Outbound;
use crate::peer::PeerSlot;
use crate::receive::{PostedRecv, Receive};
use crate::region::Regions;
use crate::request::Op;
use crate::roster::Roster;
use crate::slab::{InKey, OutKey, RecvKey, SizedKey, Slab};
use crate::store::MakeSpill;
use crate::unexpected::{UnexpectedQueue, Waiting};
use crate::{Channel, ClaimId, EndpointId, Error, Limits, Peer, Queues, Traffic, Wire};

/// Something that the engine's owner must do or know.
#[derive(Debug)]
pub enum Notice {
    /// Connect to the peer, then call [`Engine::link_up`] or [`Engine::fail_peer`].
    Dial {
        /// The endpoint that wants the link.
        endpoint: EndpointId,
        /// Its other end.
        peer: Peer,
    },
    /// A link is gone and its operations have failed. Unless the error is `Unreachable`, that is
    /// final for the peer.
    Ended {
        /// The endpoint that had the link.
        endpoint: EndpointId,
        /// Its other end.
        peer: Peer,
        /// Why.
        error: Error,
        /// What the link carried.
        traffic: Traffic,
    },
}

/// Work that needs the wire, which is busy while it delivers frames.
#[derive(Debug)]
pub(crate) enum Chore {
    Pull(InKey),
    Fetched { op: OutKey, wanted: usize },
    Done { op: OutKey, status: Status },
    Withdrawn { peer: Peer, name: u64, status: Status },
    Revisit { endpoint: EndpointId, channel: Channel, source: Peer },
    Feed(EndpointId),
    Fail { peer: Peer, error: Error },
}

#[derive(Debug)]
pub(crate) struct Matching {
    pub(crate) posted: Posted<Peer, PostedRecv>,
    pub(crate) unexpected: UnexpectedQueue,
    pub(crate) directed: Directed,
    /// The posted receives that take only whole messages.
    pub(crate) only_whole: Roster<RecvKey>,
}

#[derive(Debug)]
pub(crate) struct Endpoint {
    /// Indexed by [`Channel`](crate::Channel).
    pub(crate) channels: [Matching; 3],
    pub(crate) budget: Budget,
    pub(crate) counters: Bindings,
    pub(crate) queues: Queues,
    pub(crate) fetchable: Fetchables,
    /// Receives that were given up, and wait to drop their messages.
    pub(crate) droppers: Roster<RecvKey>,
    pub(crate) leftovers: Leftovers,
}

/// The protocol state of one worker: its endpoints, peers, operations, queues, counters and regions.
#[derive(Debug)]
pub struct Engine {
    pub(crate) endpoints: Slab<EndpointId, Endpoint>,
    pub(crate) peers: Slab<Peer, PeerSlot>,
    /// Why each lost peer is lost; apart from `peers`, to keep those small.
    pub(crate) losses: HashMap<Peer, Error>,
    pub(crate) links: Links,
    pub(crate) queues: QueueTable,
    pub(crate) counters: Counters,
    /// Some endpoint counts its sends, so the short path has to look.
    pub(crate) counts_sends: bool,
    pub(crate) regions: Regions,

    pub(crate) outbound: Slab<OutKey, Outbound>,
    pub(crate) inbound: Slab<InKey, Inbound>,
    pub(crate) receives: Slab<RecvKey, Receive>,
    pub(crate) claims: Slab<ClaimId, Waiting>,
    pub(crate) sized: Slab<SizedKey, (Block, usize)>,

    pub(crate) chores: VecDeque<Chore>,
    pub(crate) notices: VecDeque<Notice>,
    /// Why links that were closing ended with operations left.
    pub(crate) undelivered: Vec<Error>,
    /// Where a frame's copied bytes are put together.
    pub(crate) scratch: Vec<u8>,

    pub(crate) features: Features,
    pub(crate) make_spill: Option<MakeSpill>,
    pub(crate) allows_lapses: bool,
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
            peers: Slab::new(salt),
            losses: HashMap::default(),
            links: Links::default(),
            queues: QueueTable(Slab::new(salt)),
            counters: Counters::new(salt),
            counts_sends: false,
            regions: Regions::new(salt),
            outbound: Slab::new(salt),
            inbound: Slab::new(salt),
            receives: Slab::new(salt),
            claims: Slab::new(salt),
            sized: Slab::new(salt),
            chores: VecDeque::new(),
            notices: VecDeque::new(),
            undelivered: Vec::new(),
            scratch: Vec::new(),
            features: Features::NONE,
            make_spill: None,
            allows_lapses: false,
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
        let endpoint = self.endpoints.next_handle();
        let matching = |channel| Matching {
            posted: Posted::new(),
            unexpected: UnexpectedQueue::new(endpoint, channel),
            directed: Directed::default(),
            only_whole: Roster::default(),
        };
        Ok(self.endpoints.insert(Endpoint {
            channels: Channel::ALL.map(matching),
            budget: Budget::new(limits),
            counters: Bindings::default(),
            queues,
            fetchable: Fetchables::default(),
            droppers: Roster::default(),
            leftovers: Leftovers::default(),
        }))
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

    /// Takes the oldest notice.
    #[inline]
    pub fn next_notice(&mut self) -> Option<Notice> {
        self.notices.pop_front()
    }

    /// Whether [`Engine::next_notice`] has something.
    #[inline]
    pub fn has_notices(&self) -> bool {
        !self.notices.is_empty()
    }

    /// Whether [`Engine::pump`] has anything to try.
    #[inline]
    pub fn needs_pump(&self) -> bool {
        self.chores.len() | self.links.listed.len() | self.counters.fired.len() != 0
    }

    /// Acts on what has arrived and sends what waits, as gathered frames: flush the wire
    /// afterwards. Returns whether it did anything; if not, only the wire can bring more work.
    pub fn pump(&mut self, wire: &mut impl Wire) -> bool {
        self.pump_at(wire, Pace::Gather)
    }

    pub(crate) fn pump_at(&mut self, wire: &mut impl Wire, pace: Pace) -> bool {
        let mut worked = self.do_chores(wire);
        for _ in 0..self.links.listed.len() {
            let Some(id) = self.links.listed.pop_front() else { break };
            self.links[id].listed = false;
            worked |= self.transmit(wire, id, pace);
        }
        self.do_chores(wire) || worked
    }

    /// Housekeeping that can wait: fetches unmatched messages of eager size while the budget has
    /// room, and calls idle credit back. Call it when idle, and every few milliseconds when busy.
    pub fn relieve(&mut self) {
        for nth in 0..self.endpoints.len() {
            let endpoint = self.endpoints.nth(nth);
            self.fetch_unmatched(endpoint);
            self.recall_idle_bytes(endpoint);
        }
    }

    pub(crate) fn do_chores(&mut self, wire: &mut impl Wire) -> bool {
        let mut worked = false;
        loop {
            if let Some(chore) = self.chores.pop_front() {
                self.do_chore(wire, chore);
            } else if let Some(op) = self.counters.fired.pop_front() {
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

    fn do_chore(&mut self, wire: &mut impl Wire, chore: Chore) {
        match chore {
            Chore::Pull(key) => self.start_pull(wire, key),
            Chore::Fetched { op, wanted } => self.start_stream(wire, op, wanted),
            Chore::Done { op, status } => self.retire(wire, op, status.outcome()),
            Chore::Withdrawn { peer, name, status } => self.withdrawn(wire, peer, name, status),
            Chore::Revisit { endpoint, channel, source } => self.revisit(endpoint, channel, source),
            Chore::Feed(endpoint) => self.feed(endpoint),
            Chore::Fail { peer, error } => self.fail_peer(wire, peer, error),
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
