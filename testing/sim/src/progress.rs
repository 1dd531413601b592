//! The check that two nodes that poll always make progress, whatever the others do.

use std::collections::BTreeMap;

use tagwire_engine::{Level, Pending, Wanted};

use crate::coverage::Case;
use crate::lists::PIECE_ENVELOPES;
use crate::model::{Receive, Room};
use crate::world::{Standing, World};

/// The longest message that is sure to leave before it is matched, if it fits.
pub(crate) const MAX_EAGER: usize = 1 << 20;

/// A peer that takes up fewer envelopes may draw on the reserve.
const FLOOR: usize = 8;

/// What waits at a node.
#[derive(Default)]
struct Held {
    total: Room,
    /// The envelopes of each sender.
    envelopes: BTreeMap<usize, usize>,
    /// The senders and lengths of the messages whose payload has not left.
    at_senders: Vec<(usize, usize)>,
}

fn is_landing(receive: &Pending) -> bool {
    receive.waits_for.starts_with("the rest of its message")
}

fn is_at_sender(message: &Pending) -> bool {
    message.waits_for.ends_with("still at the sender")
}

impl World {
    /// With the network quiet, whatever waits must wait for the user or for a paused peer.
    pub(crate) fn check_progress(&mut self) {
        let pending = |node: usize| self.nodes[node].engine.pending(self.nodes[node].endpoint);
        let waits: Vec<_> = self.polling().into_iter().map(|node| (node, pending(node))).collect();
        let stalled = self.stalled_transfers();
        let held: BTreeMap<_, _> = waits
            .iter()
            .map(|(node, all)| (*node, self.held(*node, all, stalled[*node])))
            .collect();
        for (node, all) in waits {
            all.iter().for_each(|pending| self.check_wait(node, pending, &held));
            self.check_budget(node, &held[&node]);
            self.check_posted(node);
        }
    }

    pub(crate) fn other_side(&self, node: usize, pending: &Pending) -> Option<usize> {
        pending.peer.map(|peer| self.nodes[node].names[&peer])
    }

    /// What really waits at a polling node, by the true lengths of what was sent to it. The engine's
    /// own sums play no part, and each message that it lists must be one that is unreceived.
    fn held(&self, node: usize, waits: &[Pending], stalled: usize) -> Held {
        let mut unreceived = BTreeMap::<_, usize>::new();
        for op in self.nodes[node].incoming.iter().map(|&index| &self.outbound[index]) {
            *unreceived.entry((op.life.node, op.len)).or_default() +=
                usize::from(op.receipt.is_none());
        }
        let mut held = Held::default();
        for pending in waits.iter().filter(|it| it.kind.is_none() || is_landing(it)) {
            let from = self.other_side(node, pending).expect("a message has a source");
            let len = pending.len.expect("a message has a length");
            let left = unreceived.get_mut(&(from, len)).filter(|left| **left > 0);
            *left.unwrap_or_else(|| panic!("node {node} keeps what nobody sent: {pending}")) -= 1;
            *held.envelopes.entry(from).or_default() += 1;
            held.total.bytes += len;
            held.at_senders.extend(is_at_sender(pending).then_some((from, len)));
        }
        // The engine does not say where a claimed payload is, but its send ends when it leaves.
        for op in self.nodes[node].claims.iter().map(|claim| &self.outbound[claim.message]) {
            let awaits_match = op.message.is_some_and(|it| it.level == Level::Matched);
            if self.nodes[op.life.node].polls()
                && op.life.ended.is_none()
                && !op.silent
                && !awaits_match
            {
                held.at_senders.push((op.life.node, op.len));
            }
        }
        held.total.bytes -= held.at_senders.iter().map(|&(_, len)| len).sum::<usize>();
        held.total.envelopes = held.envelopes.values().sum::<usize>() + stalled;
        held
    }

    /// For each node, the most transfers besides waiting messages that paused peers keep open there.
    fn stalled_transfers(&self) -> Vec<usize> {
        let mut stalled = vec![0; self.nodes.len()];
        for op in &self.outbound {
            let (from, to, is_read) = (op.life.node, op.to, op.is_read());
            // The rest of a message that is not wanted still takes an envelope.
            let is_unlisted = op.message.is_none() || op.may_be_cut || self.is_unwanted(op);
            // A read ends at its initiator before its target hears of that.
            if self.nodes[from].is_paused() && is_unlisted && (is_read || !op.life.succeeded) {
                stalled[to] += op.transfers() * op.list().map_or(1, |_| PIECE_ENVELOPES);
            }
            stalled[from] +=
                usize::from(is_read && !op.life.succeeded && self.nodes[to].is_paused())
                    * op.transfers();
        }
        stalled
    }

    /// Credit that a paused peer keeps is lost to the others, unless it may lapse.
    fn is_held_up(&self, node: usize) -> bool {
        !self.nodes[node].lapses && self.has_paused_peer(node)
    }

    fn has_paused_peer(&self, node: usize) -> bool {
        let mut standings = self.nodes[node].standing.iter();
        standings.any(|(&other, &it)| it == Standing::Linked && self.nodes[other].is_paused())
    }

    fn check_wait(&mut self, node: usize, pending: &Pending, held: &BTreeMap<usize, Held>) {
        let why = pending.waits_for;
        let Some(other) = self.other_side(node, pending) else { return };
        if self.nodes[other].is_paused() {
            return;
        }
        let at = &self.nodes[other];
        if why.starts_with("credit") && !self.is_held_up(other) {
            let usage = at.engine.usage(at.endpoint).expect("it is open");
            let ours = held[&other].envelopes.get(&node).copied().unwrap_or(0);
            let (held, limit) =
                (held[&other].total.envelopes.min(usage.envelopes), at.limits.envelopes);
            let reserve = if ours < FLOOR { 0 } else { limit / 8 };
            assert!(
                held >= limit - reserve,
                "node {node} gets no envelope from node {other}{}, which holds {held} of {limit}, \
                 {ours} of them its own: {pending}",
                if self.has_paused_peer(other) { " beside a paused peer" } else { "" }
            );
            self.net.coverage.count(Case::AtEnvelopeLimit);
        } else if !why.starts_with("credit") {
            let is_stuck = why.contains("must make progress") || why.starts_with("the transport");
            assert!(!is_stuck, "node {node} is stuck: {pending}");
        }
    }

    /// A message of eager size waits at a sender that polls only if it does not fit.
    fn check_budget(&mut self, node: usize, held: &Held) {
        let (bytes, budget) = (held.total.bytes, self.nodes[node].limits.budget);
        for &(from, len) in &held.at_senders {
            if len <= MAX_EAGER && self.nodes[from].polls() && !self.is_held_up(node) {
                assert!(
                    bytes + len > budget,
                    "a message of {len} bytes stays at node {from}, though only {bytes} of {budget} \
                     bytes wait at node {node}"
                );
                self.net.coverage.count(Case::AtBudget);
            }
        }
    }

    /// Whether it may have matched a paused peer's message, and so takes no other.
    fn may_be_landing(&self, receive: &Receive) -> bool {
        let mut ops = self.nodes[receive.life.node].incoming.iter().map(|&it| &self.outbound[it]);
        ops.any(|op| {
            self.nodes[op.life.node].is_paused() && op.receipt.is_none() && receive.accepts(op)
        })
    }

    fn check_posted(&mut self, node: usize) {
        if self.has_paused_peer(node) {
            self.net.coverage.count(Case::QuietBesidePaused);
        }
        for receive in self.nodes[node].receives.clone().into_iter().map(|it| &self.receives[it]) {
            if receive.life.ended.is_none() && receive.life.posted.is_some() {
                let source = receive.from.map(|from| self.standing(node, from));
                assert_ne!(source, Some(Standing::Lost), "{receive:?} waits for a lost peer");
                let mut wanted = vec![receive.wanted];
                if receive.habits.only_whole {
                    // It passes over what paused peers have yet to deliver, and nothing else.
                    let senders = self.nodes[node].standing.keys().filter(|&&it| {
                        !self.nodes[it].is_paused() && receive.from.is_none_or(|from| from == it)
                    });
                    let sources = senders.map(|it| Some(self.nodes[node].peers[it]));
                    wanted = sources.map(|source| Wanted { source, ..receive.wanted }).collect();
                } else if self.may_be_landing(receive) {
                    continue;
                }
                let at = &mut self.nodes[node];
                for wanted in wanted {
                    let waiting = at.engine.peek(at.endpoint, wanted).ok().flatten();
                    assert_eq!(waiting, None, "it waits although {receive:?} is posted");
                }
            }
        }
    }
}
