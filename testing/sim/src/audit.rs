//! The checks that span operations: bounds, order, loss and counts.

use std::collections::BTreeMap;

use tagwire_engine::{Channel, Counted, Level, OpKind};

use crate::coverage::Case;
use crate::model::{Change, Outbound, Receipt, Shape};
use crate::world::{COUNTED, Node, World};

/// Added to every counter at the end, to fire all triggers.
const BOOST: u64 = 1 << 32;

impl World {
    pub(crate) fn living(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&node| self.nodes[node].alive).collect()
    }

    pub(crate) fn polling(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&node| self.nodes[node].polls()).collect()
    }

    /// A node's own reads may take it beyond its limits, and so may the messages that it puts
    /// back, each only once. Peers may not, except with credit that has lapsed.
    pub(crate) fn check_bounds(&self, node: usize) {
        let at = &self.nodes[node];
        if at.alive {
            let usage = at.engine.usage(at.endpoint).expect("it is open");
            let lapsed = at.engine.lapsed(at.endpoint);
            assert!(at.lapses || (lapsed.bytes, lapsed.envelopes) == (0, 0), "credit has lapsed");
            let bytes = at.limits.budget + at.put_back.bytes + lapsed.bytes;
            let envelopes =
                at.limits.envelopes + at.reads + at.put_back.envelopes + lapsed.envelopes;
            let within = usage.bytes <= bytes && usage.envelopes <= envelopes;
            assert!(within, "{usage:?} exceeds {:?} at node {node}", at.limits);
        }
    }

    /// Whoever waits for a counter is woken by this number.
    pub(crate) fn check_counter_changes(&mut self, node: usize) {
        let at = &mut self.nodes[node];
        if at.alive {
            let sum = at.counters.iter().map(|&it| at.counter(it)).map(|it| it.0 + it.1).sum();
            let now = (sum, at.engine.counter_changes());
            let before = std::mem::replace(&mut at.counted, now);
            assert!(now.0 == before.0 || now.1 != before.1, "a counter changed unnoticed");
        }
    }

    fn receive_all(&mut self) {
        self.settle();
        while self.polling().into_iter().fold(false, |any, node| self.drain(node) | any) {
            self.settle();
        }
    }

    /// Receives everything, cancels the receives that are left, and checks the whole record.
    pub(crate) fn finish(&mut self) {
        if self.nodes.iter().any(Node::is_paused) {
            // The others get all of their work done first.
            self.receive_all();
            self.end_pauses();
        }
        self.settle();
        for node in self.living() {
            self.count(node, BOOST);
            let at = &mut self.nodes[node];
            for counter in at.counters {
                at.engine.change_counter(counter, |value, _| *value += BOOST).expect("it is open");
            }
        }
        self.receive_all();
        for node in self.living() {
            self.check_baseline(node);
        }
        self.check_outcomes();
        self.check_order();
        self.living().into_iter().for_each(|node| self.check_counters(node));
        self.check_regions();
        self.living().into_iter().for_each(|node| self.close_endpoint(node));
        let lives = self.outbound.iter().map(|op| &op.life);
        for life in lives.chain(self.receives.iter().map(|it| &it.life)) {
            life.buffers.iter().for_each(|buffer| buffer.check_poison());
        }
    }

    fn check_baseline(&mut self, node: usize) {
        let now = self.tick();
        for index in self.nodes[node].receives.clone() {
            self.settle_receive(index);
            let life = &mut self.receives[index].life;
            if life.ended.is_none() {
                life.cancelled.get_or_insert(now);
                self.nodes[node].engine.cancel(&mut self.net.port(node), life.id);
            }
        }
        self.collect(node);
        let at = &self.nodes[node];
        if at.engine.lapsed(at.endpoint).envelopes > 0 {
            self.net.coverage.count(Case::Revived);
        }
        let mut pending = at.engine.pending(at.endpoint);
        pending.retain(|it| !it.waits_for.starts_with("a matching message to drop"));
        assert_eq!(pending, [], "node {node} is stuck");
        assert_eq!(at.engine.find_ops(at.endpoint, |_| true), [], "node {node} keeps operations");
        let usage = at.engine.usage(at.endpoint).expect("it is open");
        assert_eq!((usage.bytes, usage.envelopes), (0, 0), "node {node} keeps memory");
        assert!(at.closing_links.is_empty(), "node {node} never finishes closing a link");
        assert!(!self.net.has_offers(node), "node {node} keeps an offer");
    }

    fn check_outcomes(&mut self) {
        let mut lost = vec![0; self.nodes.len()];
        for receive in self.receives.iter().filter(|it| !self.nodes[it.life.node].crashed) {
            assert!(receive.life.ended.is_some(), "{receive:?} never completed");
        }
        for op in &self.outbound {
            let (from, to) = (&self.nodes[op.life.node], &self.nodes[op.to]);
            assert!(op.life.ended.is_some() || op.silent || from.crashed, "{op:?} never completed");
            assert!(!op.life.void || op.receipt.is_none(), "the cancelled {op:?} was received");
            if !succeeded(op) || !to.alive {
                continue;
            }
            let seen = op.access.as_ref().is_none_or(|it| it.seen_by_target == it.with_data);
            assert!(seen || self.is_interrupted_read(op), "the target was not told of {op:?}");
            let Some(message) = op.message else { continue };
            let cut_off = from.crashed || self.dropped.contains(&(op.to, op.life.node));
            let may_be_lost = message.level == Level::Reusable && (cut_off || to.closing_endpoint);
            if op.receipt.is_none() && self.is_unwanted(op) {
                self.net.coverage.count(Case::ReplyDropped);
            } else if op.receipt.is_none() && !may_be_lost {
                lost[op.to] += 1;
                assert!(op.may_be_dropped && lost[op.to] <= to.may_lose, "{op:?} was lost");
            }
            if let (Level::Matched, Some(receipt), []) = (message.level, op.receipt, &*to.disturbed)
            {
                let receive = &self.receives[receipt.receive];
                assert!(
                    Some(receive.life.created) < op.life.ended,
                    "{op:?} did not wait for a match"
                );
            }
        }
    }

    /// Whether a node put messages back between two times, which excuses it from their order.
    fn was_disturbed(&self, node: usize, from: u64, to: u64) -> bool {
        self.nodes[node].disturbed.iter().any(|at| (from..to).contains(at))
    }

    fn check_order(&self) {
        let mut streams = BTreeMap::<_, Vec<(u64, &Outbound, Receipt)>>::new();
        for op in &self.outbound {
            if let (Some(posted), Some(receipt)) = (op.life.posted, op.receipt) {
                streams.entry((op.life.node, op.to)).or_default().push((posted, op, receipt));
                self.check_first_receive_won(op, receipt);
            }
        }
        for stream in streams.values_mut() {
            stream.sort_by_key(|&(posted, ..)| posted);
            for (index, &(_, later, receipt)) in stream.iter().enumerate() {
                let receive = &self.receives[receipt.receive];
                for &(posted, earlier, its) in
                    stream[..index].iter().filter(|it| receive.accepts(it.1))
                {
                    let other = &self.receives[its.receive];
                    let in_order = match other.life.posted.zip(receive.life.posted) {
                        // It leaves what it passes over to later receives, but takes nothing
                        // from behind a message that still waits.
                        _ if receive.habits.only_whole => other.life.posted < Some(receipt.at),
                        Some((first, second)) => (first, its.offset) <= (second, receipt.offset),
                        None => true,
                    };
                    assert!(
                        in_order || self.was_disturbed(later.to, posted, its.at),
                        "{later:?} overtook {earlier:?}: they went to {receive:?} and {other:?}"
                    );
                }
            }
        }
    }

    /// No receive that was posted earlier and accepts `op` was still unmatched when `op` matched.
    fn check_first_receive_won(&self, op: &Outbound, receipt: Receipt) {
        let winner = &self.receives[receipt.receive];
        for &index in &self.nodes[op.to].receives {
            let it = &self.receives[index];
            let earlier = it.life.posted.zip(winner.life.posted).is_some_and(|(a, b)| a < b);
            let unmatched = it.life.void && it.life.cancelled > Some(receipt.at);
            let single = !matches!(it.shape, Shape::Many { .. }) && it.promised.is_none();
            if earlier && unmatched && single && !it.habits.only_whole && it.accepts(op) {
                let excused = self.was_disturbed(op.to, receipt.at, u64::MAX);
                assert!(excused, "{winner:?} overtook {it:?} for {op:?}");
            }
        }
    }

    fn check_regions(&mut self) {
        for index in 0..self.regions.len() {
            let region = &mut self.regions[index];
            for range in region.unknown.clone() {
                let actual = region.contents()[range.clone()].to_vec();
                region.expected[range].copy_from_slice(&actual);
            }
            assert!(region.contents() == region.expected, "region {index} has stray bytes");
            region.memory.check_poison();
            let at = &self.nodes[region.node];
            if at.alive {
                let count = at.counter(region.counter).0;
                self.check_count(count, |op| {
                    op.access
                        .as_ref()
                        .is_some_and(|it| it.region == index && it.change != Change::None)
                });
            }
            if !at.crashed && self.regions[index].last.is_none() {
                self.deregister(index);
            }
        }
    }

    /// A target learns that a read's data was taken some time after its initiator, or never.
    fn is_interrupted_read(&self, op: &Outbound) -> bool {
        let (from, to) = (op.life.node, op.to);
        let revoked = op.access.as_ref().is_some_and(|it| self.regions[it.region].last.is_some());
        let dropped = self.dropped.contains(&(from, to)) || self.dropped.contains(&(to, from));
        op.is_read() && (revoked || dropped || !self.nodes[from].alive)
    }

    /// A target counts every access that succeeded, and perhaps some whose initiator gave up.
    fn check_count(&self, count: u64, counts: impl Fn(&Outbound) -> bool) {
        let allowed = |op: &&Outbound| op.access.as_ref().is_some_and(|it| it.refusal.is_none());
        let ops = || self.outbound.iter().filter(|op| counts(op)).filter(allowed);
        // An access to a window may never come to its notice.
        let is_seen = |op: &Outbound| !self.has_windows && !self.is_interrupted_read(op);
        let least = ops().filter(|op| op.life.succeeded && is_seen(op)).count() as u64;
        let most = ops().filter(|op| !op.life.void).count() as u64;
        assert!((least..=most).contains(&count), "a target counted {count}, not {least} to {most}");
    }

    fn check_counters(&self, node: usize) {
        let at = &self.nodes[node];
        for (counted, counter) in COUNTED.into_iter().zip(at.counters) {
            let (value, errors) = at.counter(counter);
            let value = value - BOOST;
            let remote = |kind| move |op: &Outbound| op.to == node && counter_of(op) == Some(kind);
            match counted {
                _ if !at.counts => assert_eq!([value, errors], [0, 0], "an unbound counter moved"),
                Counted::Recv => assert_eq!([value, errors], at.received, "receives at {node}"),
                Counted::RemoteRead => self.check_count(value, remote(Counted::Read)),
                Counted::RemoteWrite => self.check_count(value, remote(Counted::Write)),
                _ => {
                    let mut expected = [0; 2];
                    for op in at.outbound.iter().map(|&index| &self.outbound[index]) {
                        expected[usize::from(!succeeded(op))] +=
                            u64::from(counter_of(op) == Some(counted));
                    }
                    assert_eq!([value, errors], expected, "{counted:?} at {node}");
                }
            }
        }
    }
}

fn succeeded(op: &Outbound) -> bool {
    op.life.succeeded || op.silent && op.life.ended.is_none()
}

fn counter_of(op: &Outbound) -> Option<Counted> {
    match op.kind {
        OpKind::Send => {
            op.message.filter(|it| it.channel != Channel::Private).map(|_| Counted::Send)
        }
        OpKind::Write | OpKind::WriteRanges | OpKind::Atomic => Some(Counted::Write),
        OpKind::Read | OpKind::ReadRanges | OpKind::FetchAtomic => Some(Counted::Read),
        _ => None,
    }
}
