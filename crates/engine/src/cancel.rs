//! Taking operations back.

use crate::request::Op;
use crate::wire::Status;
use crate::{EndpointId, Engine, Error, OpId, QueueId, Report, Wire};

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
            Op::Outbound(key) => self.cancel_outbound(key),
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
        let receives = self.find_receives(endpoint, &mut test).into_iter();
        let others = self.find_outbound(endpoint, test).into_iter().map(Op::Outbound);
        receives.chain(others).map(OpId).collect()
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
        // That leaves the receives whose messages are landing.
        self.recall_op(wire, endpoint, OpId::FINISHED, test, error);
    }

    /// [`Engine::recall_where`] for the one operation `op`, whose report alone passes `test`. It
    /// looks at no operation that is only waiting.
    #[doc(hidden)]
    pub fn recall_op(
        &mut self,
        wire: &mut impl Wire,
        endpoint: EndpointId,
        op: OpId,
        test: impl Fn(&Report) -> bool,
        error: &Error,
    ) {
        if !self.recall_unless_landing(wire, op, error) {
            for (key, _, report) in self.landing(endpoint) {
                if !report.goes_nowhere() && test(&report) {
                    self.unmatch(wire, key, error.clone());
                }
            }
        }
        self.answer_now(wire);
    }

    /// Returns whether that has ended the operation.
    fn recall_unless_landing(&mut self, wire: &mut impl Wire, op: OpId, error: &Error) -> bool {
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
}
