//! Posting operations towards peers.

use tagwire_transport::{Frame, Header, LinkId, Pace, Sent, Span, outlined};

use crate::budget::Credit;
use crate::frames::{INJECT_SIZE, flag, header, kind};
use crate::link::{Link, Phase};
use crate::outbound::{Job, Outbound, Stage};
use crate::request::Op;
use crate::slab::OutKey;
use crate::{
    Action, Channel, Conduct, Counted, Detail, EndpointId, Engine, Error, ErrorKind, Gather, Level,
    OpId, OpKind, Outgoing, Peer, Report, Scatter, Started, When, Wire,
};

impl Engine {
    /// Sends a message. One that fits a frame and finds the way clear takes no request.
    #[inline(always)]
    pub fn send(
        &mut self,
        wire: &mut impl Wire,
        endpoint: EndpointId,
        peer: Peer,
        message: Outgoing,
        source: Span,
        conduct: Conduct,
    ) -> Result<Started, Error> {
        if source.len() <= INJECT_SIZE
            && let Some((id, link)) = self.clear_way(endpoint, peer, &message, &conduct)
            && let data = message.data.unwrap_or(0).to_le_bytes()
            && wire.send_tiny(id, message.short_frame(&data, source))
        {
            link.credit.envelopes -= 1;
            link.traffic.count_sent(source.len());
            self.complete_at_once(endpoint, peer, &message, source.len(), &conduct.report);
            return Ok(Started::Done);
        }
        std::hint::cold_path();
        let pending = self.send_any(wire, endpoint, peer, message, source, conduct)?;
        Ok(pending.map_or(Started::Done, |key| Started::Pending(OpId(Op::Outbound(key)))))
    }

    /// The peer's link, if this message may leave on it now, size permitting.
    #[inline(always)]
    fn clear_way(
        &mut self,
        endpoint: EndpointId,
        peer: Peer,
        message: &Outgoing,
        conduct: &Conduct,
    ) -> Option<(LinkId, &mut Link)> {
        if message.level == Level::Reusable
            && !conduct.fence
            && conduct.trigger.is_none()
            && let Some(id) = self.peers.get(peer)?.link()
            && let Some(link) = self.links.get_mut(id)
            && link.endpoint == endpoint
            && link.phase == Phase::Open
            && link.ordered.is_empty()
            && link.credit.envelopes > 0
        {
            return Some((id, link));
        }
        None
    }

    #[inline(always)]
    fn complete_at_once(
        &mut self,
        endpoint: EndpointId,
        peer: Peer,
        message: &Outgoing,
        len: usize,
        report: &Report,
    ) {
        if report.when == When::Always {
            let detail = Detail::new(report, OpKind::Send, len);
            self.queues.succeed(
                report,
                Some(peer),
                detail.of_message(message.channel, message.tag, None),
            );
        }
        if self.counts_sends && message.channel != Channel::Private {
            std::hint::cold_path();
            self.count(endpoint, Counted::Send, true);
        }
    }

    /// Returns the request, if the message took one.
    #[inline(always)]
    fn send_any(
        &mut self,
        wire: &mut impl Wire,
        endpoint: EndpointId,
        peer: Peer,
        message: Outgoing,
        source: Span,
        conduct: Conduct,
    ) -> Result<Option<OutKey>, Error> {
        let (len, cost) = (source.len(), Credit::for_message(source.len()));
        if (!conduct.inject || len <= INJECT_SIZE)
            && let Some((id, link)) = self.clear_way(endpoint, peer, &message, &conduct)
            && link.credit.covers(cost)
            && len + message.prefix_len() <= link.max_body
            && let data = message.data.unwrap_or(0).to_le_bytes()
            && let sent = link.send(wire, id, message.short_frame(&data, source), conduct.pace)
            && sent != Sent::Full
        {
            link.credit -= cost;
            link.traffic.count_sent(len);
            if sent == Sent::Queued {
                return Ok(Some(outlined(move || {
                    self.await_departure(wire, id, message, len, conduct)
                })));
            }
            self.complete_at_once(endpoint, peer, &message, len, &conduct.report);
            return Ok(None);
        }
        let action = move || Action::Send(message);
        Ok(Some(outlined(move || {
            self.post::<true>(wire, endpoint, peer, action(), source.into(), conduct)
        })?))
    }

    /// Keeps track of a short message that the wire has queued.
    #[inline]
    fn await_departure(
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
        (op.link, op.stage, op.len, op.departs_at) = (Some(id), Stage::Sent, len, link.queued);
        link.unfinished += 1;
        link.begun += 1;
        link.departing.push_back((link.queued, key));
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
        let id = self.connect(endpoint, peer)?;
        match conduct.trigger {
            Some(trigger) => self.counters.check(trigger.counter)?,
            None if IS_LIMITED => self.make_room(wire, id)?,
            None => {}
        }
        let job = Job::User { action, report: conduct.report, fence: conduct.fence };
        let mut op = Outbound::new(endpoint, peer, job, source);
        if conduct.inject {
            self.copy_source(&mut op)?;
        }
        let key = self.outbound.insert(op);
        if let Some(trigger) = conduct.trigger {
            self.outbound[key].stage = Stage::Armed(self.counters.arm(trigger, Op::Outbound(key)));
            self.do_chores(wire);
        } else {
            self.enqueue(id, key);
        }
        self.transmit(wire, id, conduct.pace);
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

    fn enqueue(&mut self, id: LinkId, key: OutKey) {
        let (op, link) = (&mut self.outbound[key], &mut self.links[id]);
        (op.link, op.stage, op.is_in_order) = (Some(id), Stage::Queued, true);
        link.unfinished += 1;
        link.in_order += 1;
        // Operations that are given up behind one that cannot leave must not pile up.
        if link.ordered.len() > 2 * link.in_order {
            link.ordered.retain(|&key| self.outbound.get(key).is_some());
        }
        link.ordered.push_back(key);
    }

    fn make_room(&mut self, wire: &mut impl Wire, id: LinkId) -> Result<(), Error> {
        let limit = self.endpoints[self.links[id].endpoint].budget.limits.send_queue;
        if self.links[id].in_order < limit {
            return Ok(());
        }
        self.transmit(wire, id, Pace::Gather);
        let link = &self.links[id];
        if link.in_order < limit {
            return Ok(());
        }
        let cause = if !link.greeted {
            "the send queue is full while it connects; make progress and try again"
        } else if link.credit.envelopes == 0 {
            "the send queue is full and it grants no envelopes: it is not making progress, or is \
             at its envelope limit and must receive something; make progress and try again"
        } else {
            "the send queue is full; make progress and try again"
        };
        Err(Error::fixed(ErrorKind::TryAgain, cause).about(link.peer))
    }

    /// Points an inject at a copy of its source and comparands.
    pub(crate) fn copy_source(&mut self, op: &mut Outbound) -> Result<(), Error> {
        let compare = match &mut op.job {
            Job::User { action: Action::Atomic { compare, .. }, .. } => Some(compare),
            _ => None,
        };
        let len = op.source.len() + compare.as_ref().map_or(0, |compare| compare.len());
        let budget = &mut self.endpoints[op.endpoint].budget;
        let block = budget.borrow_block(len).ok_or_else(Error::out_of_memory)?;
        let mut free = block.span();
        for original in std::iter::once(&mut op.source).chain(compare) {
            let copy = free.take(original.len());
            let mut into = Scatter::from(copy);
            original.parts().for_each(|part| into.write(part));
            (*original, free) = (copy.view().into(), free.skip(copy.len()));
        }
        op.copy = Some(block);
        Ok(())
    }
}

impl Outgoing {
    /// The bytes in front of the payload of a short message.
    #[inline]
    pub(crate) fn prefix_len(&self) -> usize {
        if self.data.is_some() { size_of::<u64>() } else { 0 }
    }

    #[inline(always)]
    fn short_frame<'a>(&self, data: &'a [u8; 8], payload: Span) -> Frame<'a> {
        Frame { header: self.short_header(), bytes: &data[..self.prefix_len()], lent: payload }
    }

    #[inline]
    pub(crate) fn short_header(&self) -> Header {
        let flags = if self.data.is_some() { flag::DATA } else { 0 };
        Header { flags, short: self.channel as u16, ..header(kind::SHORT, self.tag.0) }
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
