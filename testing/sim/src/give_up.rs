//! Programs that give up, as timeouts and dropped futures do, at any stage and again and again.

use tagwire_engine::{Error, ErrorKind, Ignore, Report, Wanted};

use crate::coverage::Case;
use crate::model::{OUTBOUND, RECEIVE, Receive, Shape};
use crate::plan::{chance, pick, recent};
use crate::world::World;

fn timed_out() -> Error {
    Error::fixed(ErrorKind::TimedOut, "it was given up")
}

impl World {
    /// Gives up all that reports to one queue.
    pub(crate) fn recall(&mut self, node: usize) {
        let queue = pick(&mut self.rng, &self.nodes[node].queues);
        for index in self.nodes[node].receives.clone() {
            if self.receives[index].queue == queue && self.receives[index].life.ended.is_none() {
                self.receives[index].life.timed_out = true;
                self.expect_put_back(index);
            }
        }
        for &index in &self.nodes[node].outbound {
            let op = &mut self.outbound[index];
            op.life.timed_out |= op.queue == queue && op.life.ended.is_none();
        }
        let at = &mut self.nodes[node];
        at.engine.recall_ops(&mut self.net.port(node), at.endpoint, queue, &timed_out());
    }

    /// Notes what giving up a receive may do to the messages that it could have matched.
    fn expect_put_back(&mut self, index: usize) {
        let (now, node) = (self.tick(), self.receives[index].life.node);
        self.nodes[node].disturbed.push(now);
        self.expect_landings(index);
    }

    pub(crate) fn expect_landings(&mut self, index: usize) {
        for nth in 0..self.nodes[self.receives[index].life.node].incoming.len() {
            self.expect_landing(index, self.nodes[self.receives[index].life.node].incoming[nth]);
        }
    }

    /// The receive may land the message beyond the limits, as far as it fits, and leave it to others.
    pub(crate) fn expect_landing(&mut self, index: usize, message: usize) {
        let (receive, op) = (&self.receives[index], &mut self.outbound[message]);
        let is_taken = op.receipt.is_some_and(|it| it.receive != index);
        if !is_taken && receive.accepts(op) {
            op.may_be_cut |= op.len > receive.capacity();
            if !std::mem::replace(&mut op.may_be_put_back, true) {
                self.nodes[op.to].put_back.bytes += op.len;
                self.nodes[op.to].put_back.envelopes += 1;
            }
        }
    }

    /// Drops a future, or lets a deadline pass. Returns whether the receive was still open.
    pub(crate) fn give_up_receive(&mut self, index: usize) -> bool {
        let node = self.receives[index].life.node;
        self.collect(node);
        let receive = &mut self.receives[index];
        if receive.can_be_retracted() {
            self.retract(index);
        } else if receive.life.ended.is_none() {
            receive.life.timed_out = true;
            self.expect_put_back(index);
            self.time_out(node, RECEIVE, index);
            let receive = &self.receives[index];
            assert!(receive.life.ended.is_some(), "{receive:?} outlives its deadline");
        } else {
            return false;
        }
        true
    }

    /// Retracts or settles a retractable receive.
    pub(crate) fn retract_any(&mut self, node: usize) {
        self.collect(node);
        let mut candidates = self.nodes[node].receives.clone();
        candidates.retain(|&it| self.receives[it].can_be_retracted());
        let Some(index) = recent(&mut self.rng, candidates.len()) else { return };
        if self.receives[candidates[index]].holding.is_some() && self.rng.bool() {
            return self.settle_receive(candidates[index]);
        }
        self.retract(candidates[index]);
    }

    /// The node's queues must be empty.
    fn retract(&mut self, index: usize) {
        self.note(format_args!("retracts {index}"));
        self.expect_put_back(index);
        let (now, receive) = (self.tick(), &mut self.receives[index]);
        let node = receive.life.node;
        receive.life.cancelled.get_or_insert(now);
        self.nodes[node].engine.retract(&mut self.net.port(node), receive.life.id);
        if let Some((message, _)) = receive.holding.take() {
            self.net.coverage.count(Case::GaveUpWhole);
            self.outbound[message].receipt = None;
            receive.life.buffers[0].poison();
        } else {
            self.collect(node);
            let Receive { life, holding, .. } = &self.receives[index];
            assert!(life.ended.is_some() && holding.is_none(), "a retracted receive lives on");
        }
    }

    fn time_out(&mut self, node: usize, cookie: u32, index: usize) {
        self.note(format_args!("{node} gives up {index} of table {cookie}"));
        let is_it = |it: &Report| (it.cookie, it.context) == (cookie, index as u64);
        let id = if cookie == OUTBOUND {
            self.outbound[index].life.id
        } else {
            self.receives[index].life.id
        };
        let (at, wire) = (&mut self.nodes[node], &mut self.net.port(node));
        if chance(&mut self.rng, 75) {
            at.engine.recall_op(wire, at.endpoint, id, is_it, &timed_out());
        } else {
            at.engine.recall_where(wire, at.endpoint, is_it, &timed_out());
        }
        self.collect(node);
    }

    /// Sends with a deadline. The send must end at once, whatever its peer is doing.
    pub(crate) fn send_impatiently(&mut self, node: usize) {
        let to = self.partner(node);
        for _ in 0..pick(&mut self.rng, &[1, 2, 6]) {
            let Some(index) = self.send_to(node, to) else { return };
            let rounds = pick(&mut self.rng, &[0, 1, 2, 5]);
            self.converse(node, to, rounds);
            self.collect(node);
            let op = &mut self.outbound[index];
            if op.life.ended.is_some() || op.silent || !self.nodes[node].alive {
                return;
            }
            op.life.timed_out = true;
            self.time_out(node, OUTBOUND, index);
            let op = &self.outbound[index];
            assert!(op.life.ended.is_some(), "{op:?} outlives its deadline");
            let to_paused = self.nodes[to].is_paused();
            self.net.coverage.count(if to_paused {
                Case::GaveUpOnPaused
            } else {
                Case::GaveUpSend
            });
        }
    }

    /// Posts and gives up receives for one message, as a `select!` loop with a tick does.
    pub(crate) fn receive_impatiently(&mut self, node: usize) {
        let Some(message) = self.awaited_message(node) else { return };
        let (from, sent) = (self.outbound[message].life.node, self.outbound[message].message);
        let (sent, source) = (sent.expect("it is a message"), Some(self.peer(node, from)));
        let wanted = Wanted { channel: sent.channel, source, tag: sent.tag, ignore: Ignore::NONE };
        let (len, limit) = (self.buffer_len(Some(message)), usize::MAX);
        let futures = [Shape::Retractable, Shape::RetractableSized { limit }];
        let future = pick(&mut self.rng, &futures);
        let shapes = [future, future, Shape::Plain, Shape::Vector, Shape::Sized { limit }];
        let (shape, mut landings) = (pick(&mut self.rng, &shapes), 0);
        for _ in 0..pick(&mut self.rng, &[2, 5, 15]) {
            let index = self.receives.len();
            let receive = self.draft_receive(node, (wanted, Some(from)), shape, len, None);
            self.post_receive(receive);
            let rounds = pick(&mut self.rng, &[0, 1, 1, 3]);
            self.converse(node, from, rounds);
            if self.receives.len() == index
                || !self.nodes[node].alive
                || !self.give_up_receive(index)
            {
                break;
            }
            landings += usize::from(self.receives[index].gave_up_landing);
            self.check_bounds(node);
        }
        if landings > 1 {
            self.net.coverage.count(Case::GaveUpAgain);
        }
    }

    /// A message for `node` that is on its way or waits, or else a new one.
    fn awaited_message(&mut self, node: usize) -> Option<usize> {
        let incoming = &self.nodes[node].incoming;
        let known = recent(&mut self.rng, incoming.len()).map(|index| incoming[index]);
        known
            .filter(|&it| self.outbound[it].receipt.is_none() && chance(&mut self.rng, 70))
            .or_else(|| {
                let from = self.partner(node);
                let message = self.nodes[from].polls().then(|| self.send_to(from, node))?;
                self.take_notices(from);
                message
            })
    }
}
