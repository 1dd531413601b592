//! Sending a message before its receiver has asked for it.

use tagwire_transport::internal::cold_path;
use tagwire_transport::{Frame, Header, LinkId, Sent, Span, outlined};
use zerocopy::IntoBytes;

use crate::credit::Credit;
use crate::engine::{Link, Sender};
use crate::link::Step;
use crate::memory::Layout;
use crate::request::Op;
use crate::slab::OutKey;
use crate::wire::{Transfer, flag, header, kind};
use crate::{
    Action, Channel, Conduct, Counted, Detail, EndpointId, Engine, Error, INJECT_SIZE, Level, OpId,
    Outgoing, Peer, Report, Started, When, Wire,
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
        if let Some((id, link)) = self.clear_way(endpoint, peer, &message, &conduct) {
            let (len, data) = (source.len(), message.data.unwrap_or(0).to_le_bytes());
            if link.send_tiny(wire, id, message.short_frame(&data, source), len) {
                self.complete_at_once(endpoint, peer, &message, len, &conduct.report);
                return Ok(Started::Done);
            }
            cold_path();
            let cost = Credit::for_message(len);
            if (!conduct.inject || len <= INJECT_SIZE)
                && link.allowance.covers(cost)
                && len + message.prefix_len() <= link.max_body()
                && let sent = link.send(wire, id, message.short_frame(&data, source), conduct.pace)
                && sent != Sent::Full
            {
                link.count_short(cost, len);
                if sent == Sent::Queued {
                    let key =
                        outlined(move || self.await_departure(wire, id, message, len, conduct));
                    return Ok(Started::Pending(OpId(Op::Outbound(key))));
                }
                self.complete_at_once(endpoint, peer, &message, len, &conduct.report);
                return Ok(Started::Done);
            }
        }
        let key = outlined(move || {
            self.post::<true>(wire, endpoint, peer, Action::Send(message), source.into(), conduct)
        })?;
        Ok(Started::Pending(OpId(Op::Outbound(key))))
    }

    /// Completes the send of a tiny message on the spot, or changes nothing and returns false.
    #[doc(hidden)]
    #[inline(always)]
    pub fn send_tiny(
        &mut self,
        wire: &mut impl Wire,
        (endpoint, peer): (EndpointId, Peer),
        message: &Outgoing,
        source: Span,
        conduct: &Conduct,
    ) -> bool {
        if let Some((id, link)) = self.clear_way(endpoint, peer, message, conduct)
            && let data = message.data.unwrap_or(0).to_le_bytes()
            && link.send_tiny(wire, id, message.short_frame(&data, source), source.len())
        {
            self.complete_at_once(endpoint, peer, message, source.len(), &conduct.report);
            return true;
        }
        false
    }

    /// [`Engine::send`] for the blocks of a layout.
    #[doc(hidden)]
    pub fn send_strided(
        &mut self,
        wire: &mut impl Wire,
        (endpoint, peer): (EndpointId, Peer),
        message: Outgoing,
        (memory, layout): (Span, &Layout),
        conduct: Conduct,
    ) -> Result<Started, Error> {
        let blocks = layout.place(memory)?;
        let (len, cost) = (blocks.len(), Credit::for_message(blocks.len()));
        if blocks.fit_a_frame()
            && blocks.contiguous().is_none()
            && let Some((id, _)) = self.clear_way(endpoint, peer, &message, &conduct)
            && let Some((link, body)) = self.links.with_scratch(id)
            && link.allowance.covers(cost)
            && len + message.prefix_len() <= link.max_body()
        {
            message.data.iter().for_each(|data| body.extend(data.to_le_bytes()));
            blocks.pack(0, len, body);
            let sent = link.send(wire, id, Frame::new(message.short_header(), body), conduct.pace);
            if sent != Sent::Full {
                link.count_short(cost, len);
                if sent == Sent::Queued {
                    let key = self.await_departure(wire, id, message, len, conduct);
                    return Ok(Started::Pending(OpId(Op::Outbound(key))));
                }
                self.complete_at_once(endpoint, peer, &message, len, &conduct.report);
                return Ok(Started::Done);
            }
        }
        let send = Action::Send(message);
        self.submit(wire, endpoint, peer, send, blocks.gather(), conduct).map(Started::Pending)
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
            && let Some(id) = self.peers.link_of(peer)
            && let Some(link) = self.links.get_mut(id)
            && link.endpoint == endpoint
            && link.is_clear()
            && link.allowance.covers(Credit::ENVELOPE)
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
            self.queues.succeed(report, Some(peer), Detail::sent(report, message, len));
        }
        if self.counters.may_count_sends() && message.channel != Channel::Private {
            cold_path();
            self.count(endpoint, Counted::Send, true);
        }
    }
}

impl Link {
    /// Sends the frame of a message of `len` bytes on a clear way, if it is tiny.
    #[inline(always)]
    fn send_tiny(
        &mut self,
        wire: &mut impl Wire,
        id: LinkId,
        frame: Frame<'_>,
        len: usize,
    ) -> bool {
        let is_gone = len <= INJECT_SIZE && wire.send_tiny(id, frame);
        if is_gone {
            self.count_short(Credit::ENVELOPE, len);
        }
        is_gone
    }

    #[inline(always)]
    fn count_short(&mut self, cost: Credit, len: usize) {
        self.allowance.spend(cost);
        self.traffic().count_sent(len);
    }
}

impl<W: Wire> Sender<'_, W> {
    /// Sends the first frame of a message that has waited in the send queue.
    pub(crate) fn message(&mut self, key: OutKey, message: Outgoing) -> Step {
        let (op, link) = (&self.engine.outbound[key], &self.engine.links[self.id]);
        let (len, cost) = (op.len(), Credit::for_message(op.len()));
        let may_be_eager = link.allowance.covers_message(len);
        let mut header = message.short_header();
        let data = message.data.unwrap_or(0);
        if may_be_eager
            && message.level == Level::Reusable
            && op.fits(message.prefix_len(), link.max_body())
        {
            if !self.emit(key, header, &data.as_bytes()[..message.prefix_len()], len) {
                return Step::Full;
            }
            self.begin(key, cost, false);
            self.engine.all_sent(self.id, key);
            return Step::Moved;
        }
        header.kind = kind::LONG;
        header.flags |= match message.level {
            Level::Reusable => 0,
            Level::Delivered => flag::ACK_ARRIVAL,
            Level::Matched => flag::ACK_MATCH,
        };
        self.announce(key, header, Transfer { data, ..Transfer::default() }, cost, may_be_eager)
    }
}

impl Outgoing {
    /// The bytes in front of the payload of a short message.
    #[inline]
    fn prefix_len(&self) -> usize {
        if self.data.is_some() { size_of::<u64>() } else { 0 }
    }

    #[inline(always)]
    fn short_frame<'a>(&self, data: &'a [u8; 8], payload: Span) -> Frame<'a> {
        Frame { header: self.short_header(), bytes: &data[..self.prefix_len()], lent: payload }
    }

    #[inline]
    fn short_header(&self) -> Header {
        let flags = if self.data.is_some() { flag::DATA } else { 0 };
        Header { flags, short: self.channel as u16, ..header(kind::SHORT, self.tag.0) }
    }
}
