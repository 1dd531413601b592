//! The short paths of a whole message that comes before its receive.

use tagwire_tag_match::Envelope;
use tagwire_transport::{SpanMut, View};

use super::queues::Matching;
use crate::message::Body;
use crate::{Channel, Detail, EndpointId, Engine, Peer, Report, Wanted};

impl Matching {
    /// Whether no posted receive matches.
    #[inline(always)]
    pub(crate) fn is_unexpected(&mut self, channel: Channel, envelope: Envelope<Peer>) -> bool {
        self.channels[channel as usize].posted.find(envelope).is_none()
    }

    /// Queues a message that [is unexpected](Self::is_unexpected). The caller holds its envelope.
    #[inline(always)]
    pub(crate) fn queue_whole(
        &mut self,
        (channel, envelope): (Channel, Envelope<Peer>),
        len: usize,
        data: Option<u64>,
        body: Body,
    ) {
        self.channels[channel as usize].unexpected.push(envelope, len, data, body);
    }
}

impl Engine {
    /// Completes a plain receive with the oldest message that waits, if that matches, is whole, fits
    /// and needs no answer. Otherwise it changes nothing and returns false.
    #[inline(always)]
    pub(super) fn take_late(
        &mut self,
        endpoint: EndpointId,
        wanted: Wanted,
        into: SpanMut,
        report: &Report,
    ) -> bool {
        let Some(at) = self.endpoints.get_mut(endpoint) else { return false };
        let unexpected = &mut at.matching.channels[wanted.channel as usize].unexpected;
        let Some((Envelope { source, tag }, len, data, payload)) =
            unexpected.oldest(wanted.pattern())
        else {
            return false;
        };
        let bytes = match &payload.body {
            Body::Inline { bytes, len } => View::from(&bytes[..]).take(usize::from(*len)),
            Body::Stored(store) if store.is_block() => store.room().view(),
            _ => return false,
        };
        // A store may hold less than all of its message.
        if payload.ack.is_some() || bytes.len() != len || len > into.len() {
            return false;
        }
        if wanted.source.is_some() && self.peers.is_removed(source) {
            return false;
        }
        into.fill_from(bytes);
        match unexpected.pop_oldest() {
            Some(Body::Stored(store)) => at.budget.release(store),
            inline => std::mem::forget(inline),
        }
        let detail = Detail::received(report, wanted.channel, tag, len, data);
        self.queues.succeed(report, Some(source), detail);
        self.count_receives(endpoint, wanted.channel, 1, true);
        self.release(source);
        true
    }
}
