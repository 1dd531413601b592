//! Taking operations back.

use tagwire_tag_match::{Pattern, PostedKey};

use crate::frames::{Status, header, kind};
use crate::inbound::Purpose;
use crate::outbound::Stage;
use crate::receive::{PostedRecv, RecvStage};
use crate::request::Op;
use crate::slab::Handle;
use crate::{
    Action, Channel, EndpointId, Engine, Error, OpId, Peer, QueueId, Report, Wanted, Wire,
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
            Op::Receive(key) => drop(self.give_up_unmatched(key, Error::cancelled())),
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
        let receives = (self.receives)
            .select(|it| it.endpoint == endpoint && !it.is_dropper() && test(&it.report));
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
            self.recall_unless_landing(wire, op, error);
        }
        self.recall_landing(wire, endpoint, test, error);
        self.answer_now(wire);
    }

    /// Returns whether that has ended the operation.
    pub(crate) fn recall_unless_landing(
        &mut self,
        wire: &mut impl Wire,
        op: OpId,
        error: &Error,
    ) -> bool {
        match op.0 {
            Op::Finished => false,
            Op::Posted(endpoint, channel, key) => {
                self.end_posted(endpoint, channel, key, error.clone())
            }
            Op::Receive(key) => self.give_up_unmatched(key, error.clone()),
            Op::Outbound(key) => {
                self.withdraw(wire, key, Status::Withdrawn, error.clone());
                true
            }
        }
    }

    /// Ends the receives whose messages are landing, and whose reports pass `test`.
    pub(crate) fn recall_landing(
        &mut self,
        wire: &mut impl Wire,
        endpoint: EndpointId,
        test: impl Fn(&Report) -> bool,
        error: &Error,
    ) {
        let mut landing: Vec<_> = (self.inbound.iter())
            .filter_map(|(key, inbound)| match &inbound.purpose {
                Purpose::Matched(message, receiver)
                    if !receiver.report.goes_nowhere() && test(&receiver.report) =>
                {
                    (inbound.endpoint == endpoint).then_some((message.arrival, key))
                }
                _ => None,
            })
            .collect();
        landing.sort_unstable();
        for (_, key) in landing {
            self.unmatch(wire, key, error.clone());
        }
    }

    /// Accepts the message of a completed [`Target::Retractable`](crate::Target::Retractable)
    /// receive, and counts it. Returns the buffer of a
    /// [`Target::RetractableSized`](crate::Target::RetractableSized) one.
    pub fn settle(&mut self, op: OpId) -> Option<Vec<u8>> {
        let Op::Receive(key) = op.0 else { return None };
        let RecvStage::Finished { message, available } = self.receives.get(key)?.stage else {
            return None;
        };
        let block = self.receives.remove(key)?.block;
        self.count_receive(message.endpoint, message.channel, available == message.len);
        Some(block?.into_vec(available))
    }

    /// Takes a [`Target::Retractable`](crate::Target::Retractable) receive back at any stage; its
    /// memory must be as the engine left it. Its message, if it has one, waits for another receive.
    /// If it had not completed, it completes now as cancelled.
    pub fn retract(&mut self, wire: &mut impl Wire, op: OpId) {
        let Op::Receive(key) = op.0 else { return };
        let Some(receive) = self.receives.get(key) else { return };
        match receive.stage {
            RecvStage::Finished { message, available } => self.put_back(key, message, available),
            RecvStage::Matched(Some(landing)) => self.unmatch(wire, landing, Error::cancelled()),
            _ => drop(self.give_up_unmatched(key, Error::cancelled())),
        }
        self.answer_now(wire);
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

    /// Fails a receive if it is still posted. Returns whether it was.
    pub(crate) fn end_posted(
        &mut self,
        endpoint: EndpointId,
        channel: Channel,
        key: PostedKey,
        error: Error,
    ) -> bool {
        let Some(at) = self.endpoints.get_mut(endpoint) else { return false };
        let posted = &mut at.channels[channel as usize].posted;
        match (posted.get(key).copied(), posted.pattern(key)) {
            (Some(PostedRecv::Plain { report, .. }), Some(Pattern { source, tag, ignore })) => {
                posted.remove(key);
                let wanted = Wanted { channel, source, tag, ignore };
                self.fail_unmatched(endpoint, wanted, report, error);
                true
            }
            (Some(PostedRecv::Special(key)), _) => self.end_receive(key, Err(error)),
            _ => false,
        }
    }
}
