//! Pings, by which a side learns that its peer has made progress since all that it sent before.

use tagwire_transport::{Header, Pace};
use zerocopy::IntoBytes;

use super::outbound::{Job, Outbound};
use super::transmit::Step;
use crate::credit::Credit;
use crate::engine::Sender;
use crate::request::Op;
use crate::slab::{Handle, OutKey};
use crate::wire::{Arrived, Features, MAX_EAGER, Status, Transfer, Violation};
use crate::wire::{header, kind, status_header};
use crate::{Conduct, EndpointId, Engine, Error, Gather, OpId, Peer, Report, Wire};

impl Engine {
    /// Posts an operation that changes nothing at the peer, and asks for credit for `lacks` bytes.
    /// It completes as a flush. Any outcome but a lost link is the peer's answer.
    #[doc(hidden)]
    pub fn ping(
        &mut self,
        wire: &mut impl Wire,
        (endpoint, peer): (EndpointId, Peer),
        lacks: usize,
        report: Report,
    ) -> Result<OpId, Error> {
        let job = Job::Ping { report, lacks: lacks.min(MAX_EAGER) as u32 };
        let op = Outbound::new(endpoint, peer, job, Gather::default());
        let conduct =
            Conduct { report, pace: Pace::Now, inject: false, fence: false, trigger: None };
        Ok(OpId(Op::Outbound(self.post_outbound(wire, op, conduct, true)?)))
    }

    pub(crate) fn on_ping(&mut self, frame: Arrived<'_>) -> Result<(), Violation> {
        let Arrived { link, header, .. } = frame;
        if !self.links[link].features().has(Features::PING) {
            return Err(Violation("it sent a ping, which was not agreed on"));
        }
        self.spend(link, Credit::ENVELOPE)?;
        self.widen(link, (header.id as usize).min(MAX_EAGER));
        self.links.tell(link, status_header(kind::DONE, header.word, Status::Ok), &[]);
        Ok(())
    }
}

impl<W: Wire> Sender<'_, W> {
    pub(super) fn ping(&mut self, key: OutKey, lacks: u32) -> Step {
        let link = &self.engine.links[self.id];
        if !link.allowance.covers(Credit::ENVELOPE) {
            return if self.engine.ask_for_credit(self.id) { Step::Moved } else { Step::Idle };
        }
        let has_left = if link.features().has(Features::PING) {
            self.emit(key, Header { id: lacks, ..header(kind::PING, key.bits()) }, &[], 0)
        } else {
            // No region is this long, so the peer refuses the read whatever its keys are.
            let beyond = Transfer { id: key.bits(), offset: usize::MAX, ..Transfer::default() };
            self.emit(key, header(kind::READ, 0), beyond.as_bytes(), 0)
        };
        if !has_left {
            return Step::Full;
        }
        self.begin(key, Credit::ENVELOPE, true);
        self.engine.all_sent(self.id, key);
        Step::Moved
    }
}
