//! The short paths of a whole message that comes before its receive.

use tagwire_tag_match::Envelope;
use tagwire_transport::{SpanMut, View};

use super::queues::Matching;
use crate::engine::Endpoint;
use crate::message::{Body, INLINE};
use crate::{Channel, Detail, EndpointId, Engine, Peer, Report, Wanted};

impl Matching {
    /// Whether no posted receive matches.
    #[inline(always)]
    pub(crate) fn is_unexpected(&mut self, channel: Channel, envelope: Envelope<Peer>) -> bool {
        self.channels[channel as usize].posted.find(envelope).is_none()
    }
}

impl Endpoint {
    /// Queues a message that [is unexpected](Matching::is_unexpected), unless the system has no
    /// memory for it. The caller holds its envelope.
    #[inline(always)]
    pub(crate) fn keep_whole(
        &mut self,
        channel: Channel,
        envelope: Envelope<Peer>,
        data: Option<u64>,
        payload: View<'_>,
    ) -> bool {
        let unexpected = &mut self.matching.channels[channel as usize].unexpected;
        if payload.len() > INLINE {
            let Some(store) = self.budget.hold(payload.len()) else { return false };
            store.room().fill_from(payload);
            let body = unexpected.push(envelope, payload.len(), data);
            std::mem::forget(std::mem::replace(body, Body::Stored(store)));
        } else if let Body::Inline { bytes, len } = unexpected.push(envelope, payload.len(), data) {
            *len = payload.copy_to(bytes) as u8;
        }
        true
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
        if let Some(store) = unexpected.pop_oldest() {
            at.budget.release(store);
        }
        let detail = Detail::received(report, wanted.channel, tag, len, data);
        self.queues.succeed(report, Some(source), detail);
        self.count_receives(endpoint, wanted.channel, 1, true);
        self.release(source);
        true
    }
}
