//! The short paths of a whole message that comes before its receive.

use std::mem::ManuallyDrop;

use tagwire_tag_match::Envelope;
use tagwire_transport::internal::cold_path;
use tagwire_transport::{SpanMut, View};

use super::queues::Matching;
use crate::engine::Endpoint;
use crate::message::{Body, INLINE};
use crate::{Channel, Counted, Detail, EndpointId, Engine, Peer, Report, Wanted};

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
            // With nothing to drop on a panic, it goes from registers straight to its place.
            let store = ManuallyDrop::new(store);
            store.room().fill_from(payload);
            let body = unexpected.push(envelope, payload.len(), data);
            let stored = Body::Stored(ManuallyDrop::into_inner(store));
            std::mem::forget(std::mem::replace(body, stored));
        } else if let Body::Inline { bytes, len } = unexpected.push(envelope, payload.len(), data) {
            *len = payload.copy_to(bytes) as u8;
        }
        true
    }
}

impl Engine {
    /// Completes a plain receive with the oldest message that waits, if that matches, is whole, fits
    /// and needs no answer. Otherwise it changes nothing and returns false. It takes a payload from a
    /// block if `STORED`, and else one from the queue itself, which needs no call.
    #[inline(always)]
    pub(super) fn take_late<const STORED: bool>(
        &mut self,
        endpoint: EndpointId,
        wanted: Wanted,
        into: SpanMut,
        report: &Report,
    ) -> bool {
        let Some(at) = self.endpoints.get_mut(endpoint) else { return false };
        let unexpected = &mut at.matching.channels[wanted.channel as usize].unexpected;
        let taken = unexpected.take_oldest(
            #[inline(always)]
            |envelope @ Envelope { source, tag }, len, data, payload| {
                if !STORED && len > INLINE
                    || !wanted.pattern().matches(&envelope)
                    || payload.ack.is_some()
                    || len > into.len()
                    || wanted.source.is_some() && self.peers.is_removed(source)
                {
                    return None;
                }
                match &mut payload.body {
                    Body::Inline { bytes, len: kept } if !STORED && usize::from(*kept) == len => {
                        into.take(len).fill_from(View::from(&bytes[..]));
                    }
                    // A store may hold less than all of its message.
                    Body::Stored(store) if STORED && store.is_block() && store.len() == len => {
                        into.fill_from(store.room().view());
                        at.budget.empty(store);
                    }
                    _ => return None,
                }
                let detail = Detail::received(report, wanted.channel, tag, len, data);
                self.queues.succeed(report, Some(source), detail);
                Some(source)
            },
        );
        let Some(source) = taken else { return false };
        if at.counters[Counted::Recv as usize].is_some() {
            cold_path();
            self.count_receives(endpoint, wanted.channel, 1, true);
        }
        self.release(source);
        true
    }
}
