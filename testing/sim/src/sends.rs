//! Posting messages and other operations towards peers.

use tagwire_engine::internal;
use tagwire_engine::{
    Action, Channel, Conduct, ErrorKind, Gather, INJECT_SIZE, Level, Limits, OpId, OpKind,
    Outgoing, Report, Started, Tag, When,
};
use tagwire_transport::Pace;

use crate::coverage::Case;
use crate::memory::{Buffer, noise};
use crate::model::{OUTBOUND, Outbound, signature};
use crate::plan::{chance, pick};
use crate::world::World;

impl World {
    pub(crate) fn channel_and_tag(&mut self) -> (Channel, Tag) {
        use Channel::{Private, Tagged, Untagged};
        match pick(&mut self.rng, &[Tagged, Tagged, Tagged, Tagged, Untagged, Private]) {
            Untagged => (Untagged, Tag(0)),
            channel => (channel, Tag(self.rng.u64(..self.plan.tags).rotate_right(1))),
        }
    }

    pub(crate) fn send(&mut self, node: usize) {
        let to = self.partner(node);
        self.send_to(node, to);
    }

    /// Returns the message, if the engine accepted it.
    pub(crate) fn send_to(&mut self, node: usize, to: usize) -> Option<usize> {
        let ((channel, tag), len) = (self.channel_and_tag(), self.plan.len(&mut self.rng));
        let level = if chance(&mut self.rng, self.plan.acknowledged) {
            pick(&mut self.rng, &[Level::Delivered, Level::Matched])
        } else {
            Level::Reusable
        };
        let with_data = chance(&mut self.rng, 20);
        self.send_message(node, to, Outgoing { channel, tag, data: None, level }, len, with_data)
    }

    /// Adds completion data if asked to, or if nothing else tells the message from an earlier one.
    pub(crate) fn send_message(
        &mut self,
        node: usize,
        to: usize,
        message: Outgoing,
        len: usize,
        with_data: bool,
    ) -> Option<usize> {
        let (Outgoing { channel, tag, level, .. }, index) = (message, self.outbound.len());
        let ambiguous = self.messages.contains_key(&(node, to, signature(channel, tag, len, None)));
        let data = (ambiguous || with_data).then_some(!(index as u64));
        let message = Outgoing { data, ..message };
        let source = if self.has_strides && self.rng.bool() {
            self.net.coverage.count(Case::StridedSend);
            Buffer::strided(noise(index, len), &mut self.rng)
        } else {
            Buffer::of(noise(index, len))
        };
        let mut op = self.draft(node, to, OpKind::Send, len, vec![source]);
        op.message = Some(message);
        op.silent = op.inject && level == Level::Reusable && self.rng.bool();
        self.post(op, Action::Send(message)).then(|| {
            self.messages.insert((node, to, signature(channel, tag, len, data)), index);
            self.nodes[to].incoming.push(index);
            for nth in 0..self.nodes[to].receives.len() {
                let it = self.nodes[to].receives[nth];
                if self.receives[it].habits.only_whole && self.receives[it].life.ended.is_none() {
                    self.expect_landing(it, index);
                }
            }
            index
        })
    }

    /// An operation whose source is the first of `buffers`.
    pub(crate) fn draft(
        &mut self,
        node: usize,
        to: usize,
        kind: OpKind,
        len: usize,
        buffers: Vec<Buffer>,
    ) -> Outbound {
        let inject = buffers[0].len() <= INJECT_SIZE && chance(&mut self.rng, 40);
        let trigger = self.trigger(node);
        Outbound {
            life: self.life(node, buffers, trigger),
            to,
            kind,
            queue: self.nodes[node].queues[pick(&mut self.rng, &[0, 0, 2])],
            len,
            fence: chance(&mut self.rng, self.plan.fenced),
            silent: false,
            inject,
            message: None,
            access: None,
            receipt: None,
            may_be_put_back: false,
            may_be_cut: false,
            may_be_dropped: false,
            awaited_by: None,
        }
    }

    /// Returns whether the engine accepted it. A list has no use for `action`.
    pub(crate) fn post(&mut self, mut op: Outbound, action: Action) -> bool {
        let (node, index) = (op.life.node, self.outbound.len());
        let peer = self.peer(node, op.to);
        let (at, rng) = (&mut self.nodes[node], &mut self.rng);
        let when =
            if op.silent { When::Failed } else { pick(rng, &[When::Always, When::Deferred]) };
        let conduct = Conduct {
            report: Report { queue: op.queue, context: index as u64, cookie: OUTBOUND, when },
            pace: pick(rng, &[Pace::Now, Pace::Gather]),
            inject: op.inject,
            fence: op.fence,
            trigger: op.life.trigger,
        };
        let (wire, source) = (&mut self.net.port(node), &op.life.buffers[0]);
        let in_turn = chance(rng, 5);
        let started = match action {
            _ if op.list().is_some() => {
                let list = op.list().expect("it was just seen");
                let (to, access) = ((at.endpoint, peer), list.access.clone());
                at.engine.submit_list(wire, to, access, conduct, in_turn).map(Started::Pending)
            }
            Action::Send(message) if !in_turn && source.layout.is_some() => {
                let source = (source.span().view(), &source.layout.expect("it was just seen"));
                at.engine.send_strided(wire, (at.endpoint, peer), message, source, conduct)
            }
            Action::Send(message) if !in_turn && chance(rng, 70) => {
                at.engine.send(wire, at.endpoint, peer, message, source.span().view(), conduct)
            }
            action => {
                let source: Gather = match (source.layout, rng.bool()) {
                    (Some(layout), _) => layout.gather(source.span().view()).expect("it fits"),
                    (None, true) => source.span().view().into(),
                    (None, false) => {
                        source.pieces(rng).into_iter().map(|piece| piece.view()).collect()
                    }
                };
                let id = if in_turn {
                    at.engine.submit_in_turn(wire, (at.endpoint, peer), action, source, conduct)
                } else {
                    at.engine.submit(wire, at.endpoint, peer, action, source, conduct)
                };
                id.map(Started::Pending)
            }
        };
        let has_short_queue = at.limits.send_queue < Limits::default().send_queue && !in_turn;
        self.note(format_args!("operation {index} {op:?}: {started:?}"));
        if let Ok(Started::Pending(id)) = started
            && op.list().is_none()
            && op.life.buffers[0].span().len() <= internal::MAX_LATE_INJECT
            && chance(&mut self.rng, self.plan.late_injects)
            && !self.free_source(&mut op, id)
        {
            return false;
        }
        if op.inject || started.is_err() {
            // The results of a fetch are the last buffer, and are not free yet.
            let fetches = started.is_ok() && op.access.as_ref().is_some_and(|it| it.fetches);
            let free = op.life.buffers.len() - usize::from(fetches);
            for buffer in &mut op.life.buffers[..free] {
                self.net.check_let_go(node, buffer.span());
                buffer.poison();
            }
        }
        match started {
            Ok(Started::Pending(id)) => op.life.id = id,
            Ok(Started::Done) => {}
            Err(error) => {
                let explained = match error.kind() {
                    ErrorKind::TryAgain => has_short_queue,
                    _ => self.explains(node, op.to, &error),
                };
                assert!(explained, "{op:?} was refused: {error:?}");
                return false;
            }
        }
        self.nodes[node].reads += usize::from(op.is_read()) * op.transfers();
        self.nodes[node].outbound.push(index);
        self.outbound.push(op);
        if started == Ok(Started::Done) && when != When::Always {
            self.end_outbound(index, None);
        }
        true
    }

    /// Makes an inject of an operation that has just been posted, as the provider does. Returns
    /// whether it goes on.
    fn free_source(&mut self, op: &mut Outbound, id: OpId) -> bool {
        let (node, engine) = (op.life.node, &mut self.nodes[op.life.node].engine);
        op.inject = true;
        if internal::has_left(engine, id) {
            return true;
        }
        if self.rng.bool() && internal::take_back(engine, id) {
            self.net.coverage.count(Case::TakenBack);
            op.life.buffers.iter().for_each(|buffer| self.net.check_let_go(node, buffer.span()));
            return false;
        }
        internal::release_source(engine, &mut self.net.port(node), id);
        self.net.coverage.count(Case::SourceReleased);
        true
    }
}
