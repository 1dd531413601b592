//! Posting operations towards peers.

use tagwire_transport::{LinkId, Pace};

use super::outbound::{Job, Outbound, Stage};
use crate::credit::{Budget, Credit};
use crate::engine::Caller;
use crate::request::Op;
use crate::rma::Served;
use crate::slab::OutKey;
use crate::{
    Action, Conduct, EndpointId, Engine, Error, ErrorKind, Gather, INJECT_SIZE, OpId, Outgoing,
    Peer, Scatter, Wire,
};

impl Engine {
    /// Keeps track of a short message that the wire has queued.
    #[inline]
    pub(crate) fn await_departure(
        &mut self,
        wire: &mut impl Wire,
        id: LinkId,
        message: Outgoing,
        len: usize,
        conduct: Conduct,
    ) -> OutKey {
        if conduct.inject {
            wire.detach(id);
        }
        let link = &mut self.links[id];
        let key = self.outbound.insert_with(|| {
            let action = Action::Send(message);
            let job = Job::User { action, report: conduct.report, fence: false };
            Outbound::new(link.endpoint, link.peer, job, Gather::default())
        });
        let op = &mut self.outbound[key];
        (op.link, op.stage, op.len, op.departs_at) =
            (Some(id), Stage::Sent, len, link.state.queued);
        link.state.unfinished += 1;
        link.state.begun += 1;
        link.state.departing.push_back((link.state.queued, key));
        key
    }

    /// Posts any operation towards a peer. After an error nothing was posted.
    pub fn submit(
        &mut self,
        wire: &mut impl Wire,
        endpoint: EndpointId,
        peer: Peer,
        action: Action,
        source: Gather,
        conduct: Conduct,
    ) -> Result<OpId, Error> {
        Ok(OpId(Op::Outbound(self.post::<true>(wire, endpoint, peer, action, source, conduct)?)))
    }

    /// [`Engine::submit`], however many operations wait to leave for the peer.
    #[doc(hidden)]
    pub fn submit_in_turn(
        &mut self,
        wire: &mut impl Wire,
        (endpoint, peer): (EndpointId, Peer),
        action: Action,
        source: Gather,
        conduct: Conduct,
    ) -> Result<OpId, Error> {
        Ok(OpId(Op::Outbound(self.post::<false>(wire, endpoint, peer, action, source, conduct)?)))
    }

    /// Refuses the operation if the send queue is full and it `IS_LIMITED`.
    pub(crate) fn post<const IS_LIMITED: bool>(
        &mut self,
        wire: &mut impl Wire,
        endpoint: EndpointId,
        peer: Peer,
        action: Action,
        source: Gather,
        conduct: Conduct,
    ) -> Result<OutKey, Error> {
        validate(&action, &source, &conduct)?;
        let job = Job::User { action, report: conduct.report, fence: conduct.fence };
        self.post_outbound(wire, Outbound::new(endpoint, peer, job, source), conduct, IS_LIMITED)
    }

    #[inline(always)]
    pub(super) fn post_outbound(
        &mut self,
        wire: &mut impl Wire,
        mut op: Outbound,
        conduct: Conduct,
        is_limited: bool,
    ) -> Result<OutKey, Error> {
        let id = self.connect(op.endpoint, op.peer)?;
        match conduct.trigger {
            Some(trigger) => self.counters.check(trigger.counter)?,
            None if is_limited => self.make_room(wire, id)?,
            None => {}
        }
        if conduct.inject {
            let budget = &mut self.endpoints[op.endpoint].budget;
            op.copy_source(budget)?;
        }
        let key = self.outbound.insert(op);
        if let Some(trigger) = conduct.trigger {
            self.outbound[key].stage = Stage::Armed(self.counters.arm(trigger, Op::Outbound(key)));
            self.do_deferred(wire);
        } else if !self.bypass(wire, id, key) {
            self.enqueue(id, key);
        }
        self.transmit(wire, id, conduct.pace, Caller::Posts);
        Ok(key)
    }

    /// Posts an operation whose threshold was reached. It was accepted long ago, so no limit holds.
    pub(crate) fn fire_outbound(&mut self, key: OutKey) {
        let Some(op) = self.outbound.get(key) else { return };
        match self.connect(op.endpoint, op.peer) {
            Ok(id) => {
                self.enqueue(id, key);
                self.links.list(id);
            }
            Err(error) => self.finish_outbound(key, Err(error)),
        }
    }

    /// Queues the answer to the peer's read named `to`. It takes up the envelopes of that read.
    pub(crate) fn post_reply(
        &mut self,
        (id, to): (LinkId, u64),
        source: Gather,
        served: Option<Served>,
        envelopes: usize,
    ) -> OutKey {
        let link = &mut self.links[id];
        let job = Job::Reply { to, served, envelopes };
        let reply = Outbound::new(link.endpoint, link.peer, job, source);
        let (peer, key) = (link.peer, self.outbound.insert(Outbound { link: Some(id), ..reply }));
        link.state.streams.push_back(key);
        link.state.unfinished += 1;
        self.links.list(id);
        (0..envelopes).for_each(|_| self.hold(peer));
        key
    }

    fn enqueue(&mut self, id: LinkId, key: OutKey) {
        let (op, link) = (&mut self.outbound[key], &mut self.links[id]);
        (op.link, op.stage, op.is_in_order) = (Some(id), Stage::Queued, true);
        link.state.unfinished += 1;
        link.state.in_order += 1;
        link.state.atomics += u32::from(op.action().is_some_and(Action::is_atomic));
        // Operations that are given up behind one that cannot leave must not pile up.
        if link.state.ordered.len() > 2 * link.state.in_order {
            link.state.ordered.retain(|&key| self.outbound.get(key).is_some());
        }
        link.state.ordered.push_back(key);
    }

    fn make_room(&mut self, wire: &mut impl Wire, id: LinkId) -> Result<(), Error> {
        let limit = self.endpoints[self.links[id].endpoint].budget.limits().send_queue;
        if self.links[id].state.in_order < limit {
            return Ok(());
        }
        self.transmit(wire, id, Pace::Gather, Caller::Posts);
        let link = &self.links[id];
        if link.state.in_order < limit {
            return Ok(());
        }
        let cause = if !link.state.greeted {
            "the send queue is full while it connects; make progress and try again"
        } else if !link.allowance.covers(Credit::ENVELOPE) {
            "the send queue is full and it grants no envelopes: it is not making progress, or is \
             at its envelope limit and must receive something; make progress and try again"
        } else {
            "the send queue is full; make progress and try again"
        };
        Err(Error::fixed(ErrorKind::TryAgain, cause).about(link.peer))
    }
}

impl Outbound {
    /// Points an inject at a copy of its source and comparands.
    pub(super) fn copy_source(&mut self, budget: &mut Budget) -> Result<(), Error> {
        let compare = match &mut self.job {
            Job::User { action: Action::Atomic { compare, .. }, .. } => Some(compare),
            _ => None,
        };
        let len = self.source.len() + compare.as_ref().map_or(0, |compare| compare.len());
        let block = budget.borrow_block(len).ok_or_else(Error::out_of_memory)?;
        let mut free = block.span();
        for original in std::iter::once(&mut self.source).chain(compare) {
            let copy = free.take(original.len());
            let mut into = Scatter::from(copy);
            original.parts().for_each(|part| into.write(part));
            (*original, free) = (copy.view().into(), free.skip(copy.len()));
        }
        self.copy = Some(block);
        Ok(())
    }
}

fn validate(action: &Action, source: &Gather, conduct: &Conduct) -> Result<(), Error> {
    if conduct.inject && source.len() > INJECT_SIZE {
        let len = source.len();
        let text = format!("an inject takes at most {INJECT_SIZE} bytes, not {len}; use a send");
        return Err(Error::new(ErrorKind::InvalidInput, text));
    }
    match action {
        Action::Atomic { op, scalar, compare, fetch, .. } => {
            op.validate(*scalar, source.len(), compare.len(), fetch.as_ref().map(Scatter::capacity))
        }
        Action::Read { .. } | Action::Flush if source.len() > 0 => {
            Err(Error::invalid("a read or a flush sends no payload"))
        }
        _ => Ok(()),
    }
}
