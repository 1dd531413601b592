//! The endpoints, and the loop that drives them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use fastrand::Rng;
use tagwire_engine::internal::Features;
use tagwire_engine::{
    Counted, CounterId, EndpointId, Engine, ErrorKind, Limits, Notice, OpId, Peer, QueueId, Queues,
    Trigger,
};

use crate::Summary;
use crate::dial::Call;
use crate::memory::{Buffer, new_engine};
use crate::model::{Claim, Life, Outbound, Receive, Region, Room, Signature};
use crate::net::Net;
use crate::plan::{Plan, Step, chance, pick};

pub(crate) const COUNTED: [Counted; 6] = [
    Counted::Send,
    Counted::Recv,
    Counted::Read,
    Counted::Write,
    Counted::RemoteRead,
    Counted::RemoteWrite,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Unlinked,
    Linked,
    Lost,
}

pub(crate) struct Node {
    pub(crate) engine: Engine,
    pub(crate) endpoint: EndpointId,
    pub(crate) limits: Limits,
    /// For sends, for receives, and one that no endpoint is bound to.
    pub(crate) queues: [QueueId; 3],
    /// Indexed like `COUNTED`.
    pub(crate) counters: [CounterId; 6],
    /// Whether they are bound. The short paths do less if not.
    pub(crate) counts: bool,
    /// Only the simulation changes it, so the model knows when its triggers fire.
    pub(crate) manual: CounterId,
    pub(crate) alive: bool,
    pub(crate) crashed: bool,
    /// It makes no call before this step.
    pub(crate) paused_until: Option<usize>,
    /// It lets credit lapse that a peer does not give back.
    pub(crate) lapses: bool,
    pub(crate) has_features: bool,
    pub(crate) closing_endpoint: bool,
    pub(crate) closing_links: Vec<usize>,
    pub(crate) peers: BTreeMap<usize, Peer>,
    pub(crate) names: BTreeMap<Peer, usize>,
    pub(crate) standing: BTreeMap<usize, Standing>,

    pub(crate) outbound: Vec<usize>,
    pub(crate) receives: Vec<usize>,
    pub(crate) regions: Vec<usize>,
    /// The messages that were sent to it.
    pub(crate) incoming: Vec<usize>,
    pub(crate) claims: Vec<Claim>,
    /// Successes and errors that the receive counter should show.
    pub(crate) received: [u64; 2],
    /// When it recalled or retracted, which puts messages back.
    pub(crate) disturbed: Vec<u64>,
    /// What those messages may take.
    pub(crate) put_back: Room,
    pub(crate) reads: usize,
    /// How many messages it has dropped.
    pub(crate) may_lose: usize,
    /// The sum of its counters after the last step, and the engine's count of their changes.
    pub(crate) counted: (u64, u64),
}

pub(crate) struct World {
    pub(crate) rng: Rng,
    pub(crate) plan: Plan,
    /// Whether its regions are windows.
    pub(crate) has_windows: bool,
    pub(crate) net: Net,
    pub(crate) nodes: Vec<Node>,
    pub(crate) calls: Vec<Call>,
    pub(crate) admitted: BTreeSet<(usize, usize)>,
    /// The first has told the second that its own dial wins.
    pub(crate) crossed: BTreeSet<(usize, usize)>,
    clock: u64,
    pub(crate) steps_taken: usize,

    pub(crate) outbound: Vec<Outbound>,
    pub(crate) receives: Vec<Receive>,
    pub(crate) regions: Vec<Region>,
    /// Messages by sender, receiver and signature.
    pub(crate) messages: BTreeMap<(usize, usize, Signature), usize>,
    /// The first has closed, aborted or removed the second.
    pub(crate) dropped: BTreeSet<(usize, usize)>,
    pub(crate) removed: BTreeSet<(usize, usize)>,
    /// A dial from the first to the second has failed.
    pub(crate) unreachable: BTreeSet<(usize, usize)>,
    /// Fences and flushes that succeeded since the queues were last empty.
    pub(crate) barriers: Vec<usize>,
    /// Some messages and receives are strided, as they are for one seed in five.
    pub(crate) has_strides: bool,
    /// Some reads and writes are of lists of ranges, as they are for odd seeds.
    pub(crate) has_lists: bool,
}

impl Node {
    fn new(rng: &mut Rng, limits: Limits, plan: &Plan) -> Self {
        let mut engine = new_engine(pick(rng, &[0, 77, u32::MAX - 1]));
        let (counts, lapses) = (chance(rng, 60), chance(rng, 85));
        let has_features = pick(rng, &[true, true, false]) || plan.distant;
        engine.offer_features(if has_features { Features::ALL } else { Features::NONE });
        if lapses {
            engine.allow_lapses();
        }
        let queues = [(); 3].map(|()| engine.open_queue());
        let bound = Queues { send: queues[0], recv: queues[1] };
        let endpoint = engine.open_endpoint(limits, bound).expect("the limits are valid");
        let counters = COUNTED.map(|counted| {
            let counter = engine.open_counter();
            if counts {
                engine.bind_counter(endpoint, counted, counter).expect("both are open");
            }
            counter
        });
        Self {
            manual: engine.open_counter(),
            engine,
            endpoint,
            limits,
            queues,
            counters,
            counts,
            alive: true,
            crashed: false,
            paused_until: None,
            lapses,
            has_features,
            closing_endpoint: false,
            closing_links: Vec::new(),
            peers: BTreeMap::new(),
            names: BTreeMap::new(),
            standing: BTreeMap::new(),
            outbound: Vec::new(),
            receives: Vec::new(),
            regions: Vec::new(),
            incoming: Vec::new(),
            claims: Vec::new(),
            received: [0; 2],
            disturbed: Vec::new(),
            put_back: Room::default(),
            reads: 0,
            may_lose: 0,
            counted: (0, 0),
        }
    }

    pub(crate) fn polls(&self) -> bool {
        self.alive && !self.is_paused()
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.paused_until.is_some()
    }

    pub(crate) fn counter(&self, counter: CounterId) -> (u64, u64) {
        self.engine.counter(counter).expect("the counter is open")
    }
}

impl World {
    pub(crate) fn new(seed: u64, traced: bool) -> Self {
        let mut rng = Rng::with_seed(Rng::with_seed(seed).u64(..));
        let plan = Plan::new(&mut rng);
        let nodes = (0..plan.endpoints).map(|_| {
            let limits = plan.limits(&mut rng);
            Node::new(&mut rng, limits, &plan)
        });
        Self {
            nodes: nodes.collect(),
            net: Net::new(rng.fork(), plan.endpoints, traced),
            rng,
            plan,
            has_windows: seed % 4 == 3,
            calls: Vec::new(),
            admitted: BTreeSet::new(),
            crossed: BTreeSet::new(),
            clock: 0,
            steps_taken: 0,
            outbound: Vec::new(),
            receives: Vec::new(),
            regions: Vec::new(),
            messages: BTreeMap::new(),
            dropped: BTreeSet::new(),
            removed: BTreeSet::new(),
            unreachable: BTreeSet::new(),
            barriers: Vec::new(),
            has_strides: seed % 5 == 1,
            has_lists: seed % 2 == 1,
        }
    }

    pub(crate) fn run(mut self) -> Summary {
        self.note(format_args!("{:?}", self.plan));
        for (node, at) in self.nodes.iter().enumerate() {
            self.note(format_args!("{node} has {:?}", at.limits));
        }
        for _ in 0..self.plan.steps {
            let (node, step) = (self.rng.usize(..self.nodes.len()), self.plan.step(&mut self.rng));
            // A crowd has so many steps that it would do little else.
            let skipped = step == Step::Settle && self.rng.usize(..self.nodes.len()) > 6;
            self.steps_taken += 1;
            self.wake_if_due(node);
            if self.nodes[node].polls() && !skipped {
                self.note(format_args!("{node}: {step:?}"));
                self.step(node, step);
                self.after_step(node);
            }
        }
        self.finish();
        let operations = self.outbound.len() + self.receives.len();
        let Net { frames, coverage, .. } = self.net;
        Summary { endpoints: self.nodes.len(), operations, frames, coverage }
    }

    fn step(&mut self, node: usize, step: Step) {
        match step {
            Step::Progress => drop(self.net.progress(node, &mut self.nodes[node].engine)),
            Step::Pump => drop(self.pump(node)),
            Step::Relieve => self.nodes[node].engine.relieve(),
            Step::Dial => (0..self.rng.usize(1..12)).for_each(|_| self.step_call()),
            Step::Collect => drop(self.collect(node)),
            Step::Settle => self.settle(),
            Step::Send => self.send(node),
            Step::Burst => (0..40).for_each(|_| self.send(node)),
            Step::Stream => self.stream(node),
            Step::Access => self.access(node),
            Step::Receive => self.receive(node),
            Step::Probe => self.probe(node),
            Step::Cancel => self.cancel(node),
            Step::Recall => self.recall(node),
            Step::Retract => self.retract_any(node),
            Step::SendImpatiently => self.send_impatiently(node),
            Step::ReceiveImpatiently => self.receive_impatiently(node),
            Step::Pause => self.pause(node),
            Step::Expire => self.nodes[node].engine.expire_recalls(),
            Step::AwaitReply => self.await_reply(node),
            Step::Discard => self.discard(node),
            Step::RaiseLimit => self.raise_limit(node),
            Step::Count => self.count(node, 1),
            Step::Quiesce => self.quiesce(node),
            Step::Deregister => self.deregister_any(node),
            Step::CloseLink => self.close_link(node),
            Step::Abort => self.abort(node),
            Step::CloseEndpoint => self.begin_closing_endpoint(node),
            Step::Crash => self.crash(node),
        }
    }

    fn raise_limit(&mut self, node: usize) {
        let (at, least) = (&mut self.nodes[node], self.rng.usize(..20));
        at.engine.raise_envelopes(at.endpoint, least).expect("it is open");
        at.limits.envelopes = at.limits.envelopes.max(least);
    }

    pub(crate) fn after_step(&mut self, node: usize) {
        self.take_notices(node);
        self.go_on_closing(node);
        self.check_bounds(node);
        self.check_counter_changes(node);
        if !self.plan.lazy {
            self.collect(node);
        }
    }

    pub(crate) fn pump(&mut self, node: usize) -> bool {
        let engine = &mut self.nodes[node].engine;
        engine.needs_pump() && engine.pump(&mut self.net.port(node))
    }

    /// Lets two nodes make some progress, if they poll.
    pub(crate) fn converse(&mut self, first: usize, second: usize, rounds: usize) {
        for node in [first, second].into_iter().cycle().take(2 * rounds) {
            if self.nodes[node].polls() {
                self.take_notices(node);
                (0..2).for_each(|_| self.step_call());
                self.net.progress(node, &mut self.nodes[node].engine);
                self.pump(node);
                self.after_step(node);
            }
        }
    }

    /// Lets all who poll make progress until nothing moves, then checks what still waits.
    pub(crate) fn settle(&mut self) {
        self.net.calm = true;
        for round in 0.. {
            assert!(round < 200_000, "the network never falls quiet");
            let mut busy = self.calls.iter().any(|call| !self.is_stalled(call));
            (0..4 * self.calls.len()).for_each(|_| self.step_call());
            for node in 0..self.nodes.len() {
                if self.nodes[node].polls() {
                    busy |= self.net.progress(node, &mut self.nodes[node].engine);
                    self.nodes[node].engine.relieve();
                    busy |= self.pump(node) | self.take_notices(node) | self.go_on_closing(node);
                    self.check_bounds(node);
                    busy |= self.collect(node);
                }
            }
            if !busy && !self.expire_recalls() {
                break;
            }
        }
        self.net.calm = false;
        // A crowd falls quiet thousands of times while a node with low limits receives its flood.
        if self.rng.usize(..self.nodes.len()) < 64 {
            self.check_progress();
        }
    }

    /// Does what a runtime's timer does for recalls. Returns whether any node waited for that.
    fn expire_recalls(&mut self) -> bool {
        let waiting = self.nodes.iter_mut().filter(|at| at.polls() && at.engine.awaits_recalls());
        waiting.map(|at| at.engine.expire_recalls()).count() > 0
    }

    pub(crate) fn take_notices(&mut self, node: usize) -> bool {
        let any = self.nodes[node].engine.has_notices();
        while let Some(notice) = self.nodes[node].engine.next_notice() {
            self.note(format_args!("{node} is told {notice:?}"));
            let at = &mut self.nodes[node];
            match notice {
                Notice::Dial { peer, .. } => {
                    let other = at.names[&peer];
                    self.dial(node, other);
                }
                Notice::Ended { peer, error, .. } => {
                    let other = at.names[&peer];
                    at.closing_links.retain(|&closing| closing != other);
                    if error.kind() != ErrorKind::Unreachable {
                        let before = at.standing.insert(other, Standing::Lost);
                        assert_ne!(before, Some(Standing::Lost), "a peer was lost twice");
                    }
                    assert!(self.explains(node, other, &error), "a link ended with {error:?}");
                    self.hang_up(node, other);
                }
            }
        }
        any
    }

    pub(crate) fn standing(&self, node: usize, other: usize) -> Standing {
        self.nodes[node].standing.get(&other).copied().unwrap_or(Standing::Unlinked)
    }

    /// `node`'s handle for `other`.
    pub(crate) fn peer(&mut self, node: usize, other: usize) -> Peer {
        let at = &mut self.nodes[node];
        *at.peers.entry(other).or_insert_with(|| {
            let peer = at.engine.add_peer(at.endpoint).expect("the endpoint is open");
            assert!(at.names.insert(peer, other).is_none(), "a handle came to mean another peer");
            peer
        })
    }

    /// Somebody to talk to. In a crowd that is a neighbour, or node 0, which everybody floods.
    pub(crate) fn partner(&mut self, node: usize) -> usize {
        let count = self.nodes.len();
        match self.rng.u8(..10) {
            0 => node,
            1..5 if count > 2 && node != 0 => 0,
            _ if count < 7 || node == 0 => (node + self.rng.usize(1..count)) % count,
            5..8 => (node + 1) % count,
            _ => (node + count - 1) % count,
        }
    }

    pub(crate) fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    pub(crate) fn trigger(&mut self, node: usize) -> Option<Trigger> {
        (self.plan.has(Step::Count) && chance(&mut self.rng, 25)).then(|| {
            let at = &self.nodes[node];
            let counter =
                if self.rng.bool() { at.manual } else { pick(&mut self.rng, &at.counters) };
            Trigger { counter, threshold: at.counter(counter).0 + self.rng.u64(..4) }
        })
    }

    pub(crate) fn life(
        &mut self,
        node: usize,
        buffers: Vec<Buffer>,
        trigger: Option<Trigger>,
    ) -> Life {
        let (now, at) = (self.tick(), &self.nodes[node]);
        let waits = trigger.is_some_and(|it| it.threshold > at.counter(it.counter).0);
        Life {
            node,
            id: OpId::FINISHED,
            buffers,
            created: now,
            posted: (!waits).then_some(now),
            trigger,
            cancelled: None,
            timed_out: false,
            ended: None,
            succeeded: false,
            void: false,
        }
    }

    /// Adds to the manual counter. What it triggers is posted in the order of the thresholds.
    pub(crate) fn count(&mut self, node: usize, amount: u64) {
        let at = &mut self.nodes[node];
        at.engine.change_counter(at.manual, |value, _| *value += amount).expect("it is open");
        let (manual, value) = (at.manual, at.counter(at.manual).0);
        let sends = self.outbound.iter_mut().map(|op| &mut op.life);
        let mut fired: Vec<_> = (sends.chain(self.receives.iter_mut().map(|it| &mut it.life)))
            .filter(|life| life.node == node && life.posted.is_none())
            .filter(|life| {
                life.trigger.is_some_and(|it| it.counter == manual && it.threshold <= value)
            })
            .collect();
        fired.sort_by_key(|life| (life.trigger.map(|it| it.threshold), life.created));
        for life in fired {
            self.clock += 1;
            life.posted = Some(self.clock);
        }
        self.pump(node);
    }

    pub(crate) fn note(&self, what: fmt::Arguments<'_>) {
        if self.net.traced {
            eprintln!("{:5} {what}", self.clock);
        }
    }
}
