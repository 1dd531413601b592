//! What each receive and each unreceived message waits for.

use super::receive::{PostedRecv, RecvStage};
use crate::inspect::A_COUNTER;
use crate::message::{Body, Message, Payload};
use crate::{EndpointId, Engine, OpKind, Pending, Wanted};

impl Engine {
    pub(crate) fn pending_inbound(&self, endpoint: EndpointId) -> Vec<Pending> {
        let receive = |from, len, waits_for| Pending::new(Some(OpKind::Recv), from, len, waits_for);
        let mut all = Vec::from_iter(self.posted(endpoint).map(|(channel, _, pattern, recv)| {
            let (len, waits_for) = match recv {
                PostedRecv::Plain { into, .. } => (Some(into.len()), "a matching message"),
                PostedRecv::Special(key) if self.receives.table[key].is_dropper() => {
                    (None, "a matching message to drop, since it was given up")
                }
                PostedRecv::Special(_) => (None, "a matching message"),
            };
            receive((pattern.source, channel, pattern.tag), len, waits_for)
        }));
        for (_, it) in self.receives.table.sorted().filter(|(_, it)| it.endpoint == endpoint) {
            if let (RecvStage::Armed(_), Wanted { source, channel, tag, .. }) =
                (&it.stage, it.wanted)
            {
                all.push(receive((source, channel, tag), None, A_COUNTER));
            }
        }
        for (_, it, _) in self.landing(endpoint) {
            let waits_for = "the rest of its message; the sender must make progress";
            all.push(receive((Some(it.peer), it.channel, it.tag), Some(it.len), waits_for));
        }
        let channels =
            self.endpoints.get(endpoint).into_iter().flat_map(|at| &at.matching.channels);
        let unexpected = channels.flat_map(|matching| matching.unexpected.iter());
        all.extend(unexpected.map(|(message, payload)| describe_waiting(&message, payload, false)));
        let claimed =
            self.receives.claims.sorted().filter(|(_, it)| it.message.endpoint == endpoint);
        all.extend(claimed.map(|(_, it)| describe_waiting(&it.message, &it.payload, true)));
        all
    }
}

fn describe_waiting(it: &Message, payload: &Payload, claimed: bool) -> Pending {
    let waits_for = match (claimed, &payload.body) {
        (true, _) => "the receive or discard of its claim",
        (false, Body::AtSender(_)) => "a matching receive, with its data still at the sender",
        (false, _) => "a matching receive",
    };
    Pending::new(None, (Some(it.peer), it.channel, it.tag), Some(it.len), waits_for)
}
