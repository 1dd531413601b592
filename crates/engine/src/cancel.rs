//! Taking operations back.

use tagwire_tag_match::{Pattern, PostedKey};

use crate::frames::{Status, header, kind};
use crate::inbound::{Flow, Purpose};
use crate::outbound::Stage;
use crate::probe::{Body, Waiting};
use crate::receive::{Message, Origin, PostedRecv, RecvStage};
use crate::request::Op;
use crate::slab::{Handle, InKey, RecvKey};
use crate::{
    Action, Channel, EndpointId, Engine, Error, OpId, Peer, QueueId, Report, Scatter, Target,
    Wanted, Wire,
};

impl Engine {
    /// Cancels a receive that has not matched, an operation that has not left, or a send that is
    /// unmatched and whose data still waits here. The last needs the peer's answer. The
    /// operation's completion tells whether it was cancelled.
    pub fn cancel(&mut self, wire: &mut impl Wire, op: OpId) {
        match op.0 {
            Op::Finished => {}
            Op::Posted(endpoint, channel, key) => {
                self.end_posted(endpoint, channel, key, Error::cancelled());
            }
            Op::Receive(key) => drop(self.end_receive(key, Err(Error::cancelled()))),
            Op::Outbound(key) => match self.outbound.get(key) {
                Some(op) if !op.has_begun() => self.finish_outbound(key, Err(Error::cancelled())),
                Some(op) => {
                    if let (Some(id), Stage::Held(_), Some(Action::Send(_))) =
                        (op.link, op.stage, op.action())
                    {
                        self.links.tell(id, header(kind::CANCEL, key.bits()), &[]);
                    }
                }
                None => {}
            },
        }
        self.answer_now(wire);
    }

    /// The endpoint's operations that could still be cancelled and whose report passes `test`,
    /// receives first. It looks at every operation.
    pub fn find_ops(
        &self,
        endpoint: EndpointId,
        mut test: impl FnMut(&Report) -> bool,
    ) -> Vec<OpId> {
        let mut found = Vec::new();
        for (channel, key, _, recv) in self.posted(endpoint) {
            if matches!(recv, PostedRecv::Plain { report, .. } if test(&report)) {
                found.push(OpId(Op::Posted(endpoint, channel, key)));
            }
        }
        let receives = self.receives.select(|it| it.endpoint == endpoint && test(&it.report));
        found.extend(receives.into_iter().map(|key| OpId(Op::Receive(key))));
        let ops = self
            .outbound
            .select(|it| it.endpoint == endpoint && it.report().is_some_and(&mut test));
        found.extend(ops.into_iter().map(|key| OpId(Op::Outbound(key))));
        found
    }

    /// Ends, at once and with `error`, every operation of the endpoint that reports to `queue`.
    /// A message that was landing waits for another receive; one that was leaving arrives whole
    /// or not at all.
    pub fn recall_ops(
        &mut self,
        wire: &mut impl Wire,
        endpoint: EndpointId,
        queue: QueueId,
        error: &Error,
    ) {
        self.recall_where(wire, endpoint, |report| report.queue == queue, error);
    }

    /// Like [`Engine::recall_ops`], for the operations whose report passes `test`.
    pub fn recall_where(
        &mut self,
        wire: &mut impl Wire,
        endpoint: EndpointId,
        test: impl Fn(&Report) -> bool,
        error: &Error,
    ) {
        for op in self.find_ops(endpoint, &test) {
            match op.0 {
                Op::Finished => {}
                Op::Posted(_, channel, key) => {
                    self.end_posted(endpoint, channel, key, error.clone())
                }
                Op::Receive(key) => drop(self.end_receive(key, Err(error.clone()))),
                Op::Outbound(key) => self.withdraw(wire, key, Status::Withdrawn, error.clone()),
            }
        }
        let mut landing: Vec<_> = (self.inbound.iter())
            .filter_map(|(key, inbound)| match &inbound.purpose {
                Purpose::Matched(message, receiver) if test(&receiver.report) => {
                    (inbound.endpoint == endpoint).then_some((message.arrival, key))
                }
                _ => None,
            })
            .collect();
        landing.sort_unstable();
        for (_, key) in landing {
            self.unmatch(wire, key, error.clone());
        }
        self.answer_now(wire);
    }

    /// Accepts the message of a completed [`Target::Retractable`] receive, and counts it. Returns
    /// the buffer of a [`Target::RetractableSized`] one.
    pub fn settle(&mut self, op: OpId) -> Option<Vec<u8>> {
        let Op::Receive(key) = op.0 else { return None };
        let RecvStage::Finished { message, available } = self.receives.get(key)?.stage else {
            return None;
        };
        let block = self.receives.remove(key)?.block;
        self.count_receive(message.endpoint, message.channel, available == message.len);
        Some(block?.into_vec(available))
    }

    /// Takes a [`Target::Retractable`] receive back at any stage; its memory must be as the engine
    /// left it. Its message, if it has one, waits for another receive. If it had not completed,
    /// it completes now as cancelled.
    pub fn retract(&mut self, wire: &mut impl Wire, op: OpId) {
        let Op::Receive(key) = op.0 else { return };
        let Some(receive) = self.receives.get(key) else { return };
        match receive.stage {
            RecvStage::Finished { message, available } => {
                self.put_back(key, message, available);
                self.receives.remove(key);
            }
            RecvStage::Matched => {
                let landing = self.inbound.select(|inbound| {
                    matches!(&inbound.purpose, Purpose::Matched(_, receiver)
                        if matches!(receiver.origin, Origin::Retractable(of) if of == key))
                });
                landing.into_iter().for_each(|it| self.unmatch(wire, it, Error::cancelled()));
            }
            _ => drop(self.end_receive(key, Err(Error::cancelled()))),
        }
        self.answer_now(wire);
    }

    /// Offers a message to other receives, with the `len` bytes of it that a retractable one holds.
    fn put_back(&mut self, key: RecvKey, message: Message, len: usize) {
        if let Target::Retractable(memory) = &self.receives[key].target
            && let Some(at) = self.endpoints.get_mut(message.endpoint)
            && let Some(block) = at.budget.hold_block(len)
        {
            memory.copy_to(len, &mut Scatter::from(block.span()));
            self.hold(message.peer);
            self.rematch(Waiting { message, body: Body::Stored { block, len } });
        }
    }

    /// Fails the receive that a message is landing in, and lets the message land in a block.
    fn unmatch(&mut self, wire: &mut impl Wire, key: InKey, error: Error) {
        self.stop_pull(wire, key);
        let inbound = &mut self.inbound[key];
        let Purpose::Matched(message, receiver) =
            std::mem::replace(&mut inbound.purpose, Purpose::Claimed)
        else {
            return;
        };
        let budget = &mut self.endpoints[inbound.endpoint].budget;
        if let Flow::Held(_) = inbound.flow {
            (inbound.landing, inbound.wanted) = (Scatter::default(), inbound.len);
            inbound.block.take().into_iter().for_each(|block| budget.release_block(block));
            if message.len <= crate::frames::MAX_PUSH {
                self.fetch_later(message.endpoint, key);
            }
        } else if inbound.block.is_none() {
            // What fell beyond a short buffer is gone, so the message has been truncated for good.
            let intact = inbound.landed <= receiver.capacity && inbound.wanted == inbound.len;
            let Some(block) = intact.then(|| budget.hold_block(inbound.wanted)).flatten() else {
                let kept = inbound.landed.min(receiver.capacity);
                self.discard_inbound(wire, key, Status::Ok);
                let Origin::Retractable(of) = receiver.origin else {
                    return self.finish_receive(receiver, &message, Ok(kept));
                };
                self.put_back(of, message, kept);
                return self.finish_receive(receiver, &message, Err(error));
            };
            inbound.land_in(block);
        }
        self.finish_receive(receiver, &message, Err(error));
        self.rematch(Waiting { message, body: Body::Transfer(key) });
    }

    fn rematch(&mut self, waiting: Waiting) {
        match self.match_posted(&waiting.message) {
            Some(receiver) => self.deliver(waiting, receiver),
            None => self.shelve(waiting),
        }
    }

    /// The endpoint's posted receives, each channel in the order posted.
    pub(crate) fn posted(
        &self,
        endpoint: EndpointId,
    ) -> impl Iterator<Item = (Channel, PostedKey, Pattern<Peer>, PostedRecv)> {
        let channels = self.endpoints.get(endpoint).into_iter().flat_map(|at| &at.channels);
        channels.zip(Channel::ALL).flat_map(|(matching, channel)| {
            matching.posted.iter().map(move |(key, &pattern, &recv)| (channel, key, pattern, recv))
        })
    }

    /// Fails a posted receive.
    pub(crate) fn end_posted(
        &mut self,
        endpoint: EndpointId,
        channel: Channel,
        key: PostedKey,
        error: Error,
    ) {
        let Some(at) = self.endpoints.get_mut(endpoint) else { return };
        let posted = &mut at.channels[channel as usize].posted;
        match posted.get(key).copied() {
            Some(PostedRecv::Plain { report, .. }) => {
                let Some(Pattern { source, tag, ignore }) = posted.pattern(key) else { return };
                posted.remove(key);
                self.fail_unmatched(
                    endpoint,
                    Wanted { channel, source, tag, ignore },
                    report,
                    error,
                );
            }
            Some(PostedRecv::Special(key)) => drop(self.end_receive(key, Err(error))),
            None => {}
        }
    }
}
