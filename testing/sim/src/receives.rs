//! Posting receives, probing, and settling receives.

use tagwire_engine::internal::{Habits, Sought};
use tagwire_engine::{
    Channel, Error, Ignore, OpId, Probed, QueueId, Report, Scatter, Tag, Target, Trigger, Wanted,
    When,
};

use crate::memory::{BLANK, Buffer, noise};
use crate::model::{Claim, RECEIVE, Receive, Shape, accepts, signature};
use crate::plan::{Step, chance, pick};
use crate::world::World;

impl World {
    fn wanted(&mut self, node: usize) -> (Wanted, Option<usize>) {
        let (channel, tag) = self.channel_and_tag();
        let from = self.rng.bool().then(|| self.partner(node));
        let ignore = Ignore(pick(&mut self.rng, &[0, 0, 1, 1 << 63, u64::MAX]));
        (Wanted { channel, source: from.map(|from| self.peer(node, from)), tag, ignore }, from)
    }

    pub(crate) fn shape(&mut self) -> Shape {
        if self.plan.has(Step::Retract) && self.rng.bool() {
            let sized = Shape::RetractableSized { limit: pick(&mut self.rng, &[1000, usize::MAX]) };
            return pick(&mut self.rng, &[Shape::Retractable, Shape::Retractable, sized]);
        }
        if !chance(&mut self.rng, self.plan.special_receives) {
            return Shape::Plain;
        }
        let min_free = pick(&mut self.rng, &[0, 1, 64, 2000]);
        let limit = pick(&mut self.rng, &[0, 1000, usize::MAX]);
        let (many, sized) = (Shape::Many { min_free }, Shape::Sized { limit });
        pick(&mut self.rng, &[Shape::Vector, Shape::Vector, many, sized, Shape::Discard])
    }

    /// A length for a buffer, which mostly is that of the message that it is meant for.
    pub(crate) fn buffer_len(&mut self, message: Option<usize>) -> usize {
        match message {
            Some(message) if chance(&mut self.rng, 80) => self.outbound[message].len,
            _ => {
                let draws = pick(&mut self.rng, &[1, 6]);
                (0..draws).map(|_| self.plan.len(&mut self.rng)).max().unwrap_or(0)
            }
        }
    }

    pub(crate) fn receive_queue(&mut self, node: usize) -> QueueId {
        self.nodes[node].queues[pick(&mut self.rng, &[1, 1, 2])]
    }

    pub(crate) fn draft_receive(
        &mut self,
        node: usize,
        (wanted, from): (Wanted, Option<usize>),
        shape: Shape,
        len: usize,
        trigger: Option<Trigger>,
    ) -> Receive {
        let len = match shape {
            Shape::Sized { .. } | Shape::RetractableSized { .. } | Shape::Discard => 0,
            _ => len,
        };
        let may_be_strided =
            self.has_strides && matches!(shape, Shape::Vector | Shape::Retractable);
        let buffer = match may_be_strided && self.rng.bool() {
            true => Buffer::strided(&vec![BLANK; len], &mut self.rng),
            false => Buffer::blank(len),
        };
        let life = self.life(node, vec![buffer], trigger);
        let only_whole =
            !matches!(shape, Shape::Many { .. }) && chance(&mut self.rng, self.plan.only_whole);
        let habits = Habits { only_whole, drops_message: false };
        let (queue, parts) = (self.receive_queue(node), Vec::new());
        Receive {
            life,
            wanted,
            from,
            shape,
            habits,
            queue,
            promised: None,
            holding: None,
            parts,
            gave_up_landing: false,
        }
    }

    /// A receive for a message that a peek or a claim has shown.
    fn draft_promised(
        &mut self,
        node: usize,
        wanted: (Wanted, Option<usize>),
        message: usize,
    ) -> Receive {
        let (shape, len) = (self.single_shape(), self.buffer_len(Some(message)));
        let (promised, habits) = (Some(message), Habits::default());
        Receive { promised, habits, ..self.draft_receive(node, wanted, shape, len, None) }
    }

    pub(crate) fn receive(&mut self, node: usize) {
        let (wanted, shape, trigger) = (self.wanted(node), self.shape(), self.trigger(node));
        let len = self.buffer_len(None);
        let receive = self.draft_receive(node, wanted, shape, len, trigger);
        self.post_receive(receive);
    }

    fn target(&mut self, receive: &Receive) -> (Target, Report) {
        let buffer = &receive.life.buffers[0];
        let pieces = |rng: &mut fastrand::Rng| match (buffer.layout, rng.u8(..3)) {
            (Some(layout), _) => layout.scatter(buffer.span()).expect("it fits"),
            (None, 0) => Scatter::from(buffer.span()),
            _ => buffer.pieces(rng).into_iter().collect(),
        };
        let target = match receive.shape {
            Shape::Plain => Target::Memory(buffer.span().into()),
            Shape::Vector => Target::Memory(pieces(&mut self.rng)),
            Shape::Retractable => Target::Retractable(pieces(&mut self.rng)),
            Shape::Many { min_free } => Target::Many { memory: buffer.span(), min_free },
            Shape::Sized { limit } => Target::Sized { limit },
            Shape::RetractableSized { limit } => Target::RetractableSized { limit },
            Shape::Discard => Target::Discard,
        };
        let (queue, context) = (receive.queue, self.receives.len() as u64);
        (target, Report { queue, context, cookie: RECEIVE, when: When::Always })
    }

    pub(crate) fn post_receive(&mut self, receive: Receive) {
        let (target, report) = self.target(&receive);
        let (life, wanted) = (&receive.life, receive.wanted);
        let (at, wire) = (&mut self.nodes[life.node], &mut self.net.port(life.node));
        let id = if receive.habits != Habits::default() {
            let sought = Sought::Matching(wanted, life.trigger);
            at.engine.recv_with(wire, at.endpoint, sought, (target, receive.habits), report)
        } else if receive.shape == Shape::Plain && life.trigger.is_none() {
            at.engine.recv(wire, at.endpoint, wanted, life.buffers[0].span(), report)
        } else {
            at.engine.recv_into(wire, at.endpoint, wanted, target, report, life.trigger)
        };
        self.record_receive(receive, id);
    }

    fn record_receive(&mut self, mut receive: Receive, id: Result<OpId, Error>) {
        let (node, index) = (receive.life.node, self.receives.len());
        self.note(format_args!("receive {index} {receive:?}: {id:?}"));
        match id {
            Ok(id) => {
                receive.life.id = id;
                self.nodes[node].receives.push(index);
                self.receives.push(receive);
                if self.receives[index].habits.only_whole {
                    self.expect_landings(index);
                }
            }
            Err(error) => {
                let explained = receive.from.is_some_and(|from| self.explains(node, from, &error));
                assert!(explained && receive.promised.is_none(), "{receive:?}: {error:?}");
            }
        }
    }

    pub(crate) fn probe(&mut self, node: usize) {
        if self.rng.bool() && !self.nodes[node].claims.is_empty() {
            let index = self.rng.usize(..self.nodes[node].claims.len());
            let claim = self.nodes[node].claims.swap_remove(index);
            return self.receive_claimed(node, claim);
        }
        let (wanted, from) = self.wanted(node);
        let at = &mut self.nodes[node];
        let probed = match at.engine.peek(at.endpoint, wanted) {
            Ok(Some(probed)) => probed,
            Ok(None) => return,
            Err(error) => {
                return assert!(from.is_some_and(|from| self.explains(node, from, &error)));
            }
        };
        let message = self.identify(node, wanted.channel, probed);
        assert!(accepts(&wanted, from, &self.outbound[message]), "a peek showed {probed:?}");
        if self.rng.bool() {
            return self.receive_peeked(node, (wanted, from), message);
        }
        let (now, at) = (self.tick(), &mut self.nodes[node]);
        let claimed = at.engine.claim(at.endpoint, wanted).ok().flatten();
        let (id, shown) = claimed.expect("what a peek shows can be claimed");
        assert_eq!(shown, probed, "a claim took another message than the peek showed");
        at.claims.push(Claim { id, wanted, from, message, at: now });
    }

    fn identify(&self, node: usize, channel: Channel, probed: Probed) -> usize {
        let signature = signature(channel, probed.tag, probed.len, probed.data);
        let key = (self.nodes[node].names[&probed.source], node, signature);
        *self.messages.get(&key).unwrap_or_else(|| panic!("nobody sent {probed:?}"))
    }

    pub(crate) fn single_shape(&mut self) -> Shape {
        match self.shape() {
            Shape::Many { .. } => Shape::Vector,
            shape => shape,
        }
    }

    fn receive_peeked(&mut self, node: usize, wanted: (Wanted, Option<usize>), message: usize) {
        let receive = self.draft_promised(node, wanted, message);
        self.post_receive(receive);
    }

    fn receive_claimed(&mut self, node: usize, claim: Claim) {
        let mut receive = self.draft_promised(node, (claim.wanted, claim.from), claim.message);
        receive.life.posted = Some(claim.at);
        let (target, report) = self.target(&receive);
        let (at, wire) = (&mut self.nodes[node], &mut self.net.port(node));
        let id = if self.rng.bool() {
            at.engine.recv_claimed(wire, at.endpoint, claim.id, target, report)
        } else {
            let target = (target, receive.habits);
            at.engine.recv_with(wire, at.endpoint, Sought::Claimed(claim.id), target, report)
        };
        self.record_receive(receive, id);
    }

    /// Receives everything that waits at a node. Returns whether there was anything.
    pub(crate) fn drain(&mut self, node: usize) -> bool {
        let before = self.receives.len();
        for claim in std::mem::take(&mut self.nodes[node].claims) {
            self.receive_claimed(node, claim);
        }
        for channel in [Channel::Untagged, Channel::Tagged, Channel::Private] {
            let wanted = Wanted { channel, source: None, tag: Tag(0), ignore: Ignore(u64::MAX) };
            while let at = &mut self.nodes[node]
                && let Some(probed) = at.engine.peek(at.endpoint, wanted).expect("it is open")
            {
                let message = self.identify(node, channel, probed);
                self.receive_peeked(node, (wanted, None), message);
            }
        }
        self.receives.len() > before
    }

    pub(crate) fn settle_receive(&mut self, index: usize) {
        let receive = &mut self.receives[index];
        let Some((message, whole)) = receive.holding.take() else { return };
        let at = &mut self.nodes[receive.life.node];
        let made = at.engine.settle(receive.life.id);
        if let Shape::RetractableSized { .. } = receive.shape {
            let kept = receive.parts[0].len();
            assert!(made.as_deref() == Some(noise(message, kept)), "{receive:?} has wrong bytes");
        }
        receive.life.buffers[0].poison();
        if receive.wanted.channel != Channel::Private && at.alive {
            at.received[usize::from(!whole)] += 1;
        }
    }
}
