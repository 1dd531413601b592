//! Messages that a program drops on purpose: a peer's leftovers, and replies that come too late.

use tagwire_engine::{Channel, Ignore, Level, Outgoing, Pending, Tag, Wanted};

use crate::coverage::Case;
use crate::model::{Outbound, Receive};
use crate::plan::{chance, pick};
use crate::world::{Standing, World};

impl World {
    /// Drops one peer's waiting messages, or does what a runtime's timer does about a lockout.
    pub(crate) fn discard(&mut self, node: usize) {
        if self.nodes.len() > 2
            && self.nodes[node].limits.envelopes < 10
            && chance(&mut self.rng, 20)
        {
            self.invite_lockout(node);
        }
        let at = &mut self.nodes[node];
        if !at.alive {
            return;
        }
        if at.engine.has_lockout() {
            let at = &self.nodes[node];
            let doomed = self.droppable(node, |other| {
                self.removed.contains(&(node, other)) && at.engine.holds_from(at.peers[&other])
            });
            let engine = &mut self.nodes[node].engine;
            let dropped =
                (0..pick(&mut self.rng, &[3, 11, 11])).map(|_| engine.relieve_lockouts()).sum();
            if dropped > 0 {
                self.net.coverage.count(Case::LockoutEnded);
                self.expect_dropped(node, &doomed, dropped);
            }
            return;
        }
        let other = self.partner(node);
        let (peer, doomed) = (self.peer(node, other), self.droppable(node, |it| it == other));
        let at = &mut self.nodes[node];
        let dropped = at.engine.discard_from(&mut self.net.port(node), at.endpoint, peer);
        self.expect_dropped(node, &doomed, dropped.expect("the peer is this endpoint's"));
        assert_eq!(self.droppable(node, |it| it == other), [], "a discard left messages");
    }

    /// One client leaves messages behind and is removed, and then another sends.
    fn invite_lockout(&mut self, node: usize) {
        for (messages, leaves) in [(10, true), (1, false)] {
            let client = self.partner(node);
            if client == node || !self.nodes[client].polls() {
                return;
            }
            for _ in 0..messages {
                self.send_to(client, node);
            }
            self.converse(client, node, 20);
            if leaves && self.nodes[node].alive {
                self.remove(node, client);
                self.take_notices(node);
            }
        }
    }

    /// The unmatched messages of some senders. Private ones stay until their sender is removed.
    fn droppable(&self, node: usize, is_sender: impl Fn(usize) -> bool) -> Vec<Pending> {
        let at = &self.nodes[node];
        let mut all = at.engine.pending(at.endpoint);
        all.retain(|it| {
            let is_unmatched = it.kind.is_none() && it.waits_for.starts_with("a matching receive");
            let from = self.other_side(node, it).filter(|&from| is_unmatched && is_sender(from));
            from.is_some_and(|from| !it.is_private || self.removed.contains(&(node, from)))
        });
        all
    }

    fn expect_dropped(&mut self, node: usize, doomed: &[Pending], count: usize) {
        self.note(format_args!("{node} drops {doomed:?}"));
        assert_eq!(count, doomed.len(), "node {node} dropped other messages than {doomed:?}");
        self.nodes[node].may_lose += count;
        for pending in doomed {
            self.net.coverage.count(Case::Discarded);
            let from = self.other_side(node, pending);
            for &index in &self.nodes[node].incoming {
                let op = &mut self.outbound[index];
                op.may_be_dropped |= (Some(op.life.node), Some(op.len)) == (from, pending.len);
            }
        }
    }

    /// Awaits a reply with a tag of its own, which is to be dropped if the receive is given up.
    pub(crate) fn await_reply(&mut self, node: usize) {
        let (server, len) = (self.partner(node), self.plan.len(&mut self.rng));
        let (channel, tag) = (Channel::Tagged, self.new_tag());
        let from = self.rng.bool().then_some(server);
        let source = from.map(|from| self.peer(node, from));
        let wanted = (Wanted { channel, source, tag, ignore: Ignore::NONE }, from);
        let (shape, room) = (self.single_shape(), pick(&mut self.rng, &[len, len, len / 2]));
        let mut receive = self.draft_receive(node, wanted, shape, room, None);
        (receive.habits.drops_message, receive.habits.only_whole) =
            (true, chance(&mut self.rng, 25));
        let index = self.receives.len();
        self.post_receive(receive);
        if self.receives.len() == index {
            return;
        }
        let is_late = chance(&mut self.rng, 30);
        if is_late {
            self.give_up_receive(index);
        }
        if self.nodes[server].polls() {
            let level = pick(&mut self.rng, &[Level::Reusable, Level::Reusable, Level::Matched]);
            let reply = Outgoing { channel, tag, data: None, level };
            if let Some(reply) = self.send_message(server, node, reply, len, false) {
                self.outbound[reply].awaited_by = Some(index);
            }
            self.take_notices(server);
        }
        let rounds = pick(&mut self.rng, &[0, 1, 2, 5]);
        self.converse(node, server, rounds);
        if !is_late && self.nodes[node].alive && chance(&mut self.rng, 70) {
            self.give_up_receive(index);
        }
    }

    /// A tag that nothing else has, with its lowest byte free.
    pub(crate) fn new_tag(&mut self) -> Tag {
        Tag(self.tick() << 8)
    }

    /// Whether the receive that awaited `op` was given up, and so drops it.
    pub(crate) fn is_unwanted(&self, op: &Outbound) -> bool {
        op.awaited_by.is_some_and(|index| self.receives[index].life.was_given_up())
    }

    /// A reply goes to no receive that was posted after its own, even if that one was given up.
    pub(crate) fn check_reply(&self, op: &Outbound, winner: &Receive) {
        let Some(own) = op.awaited_by.map(|index| &self.receives[index]) else { return };
        let pair = (op.to, op.life.node);
        let may_have_failed =
            self.unreachable.contains(&pair) || self.standing(pair.0, pair.1) == Standing::Lost;
        let excused = own.habits.only_whole || own.from.is_some() && may_have_failed;
        assert!(
            excused || winner.life.posted <= own.life.posted,
            "{winner:?} got the reply {op:?}"
        );
    }
}
