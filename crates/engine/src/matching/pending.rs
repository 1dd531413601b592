//! What each receive and each unreceived message waits for.

use super::receive::{PostedRecv, RecvStage};
use crate::inspect::{A_COUNTER, shown};
use crate::message::{Body, Message, Payload};
use crate::{Channel, EndpointId, Engine, OpKind, Pending};

impl Engine {
    pub(crate) fn pending_inbound(&self, endpoint: EndpointId) -> Vec<Pending> {
        let receive = |channel, peer, tag, len, waits_for| Pending {
            kind: Some(OpKind::Recv),
            peer,
            tag: shown(channel, tag),
            is_private: channel == Channel::Private,
            len,
            waits_for,
        };
        let mut all = Vec::new();
        all.extend(self.posted(endpoint).map(|(channel, _, pattern, recv)| {
            let len = match recv {
                PostedRecv::Plain { into, .. } => Some(into.len()),
                PostedRecv::Special(_) => None,
            };
            let waits_for = match recv {
                PostedRecv::Special(key) if self.receives.table[key].is_dropper() => {
                    "a matching message to drop, since it was given up"
                }
                _ => "a matching message",
            };
            receive(channel, pattern.source, pattern.tag, len, waits_for)
        }));
        for (_, it) in self.receives.table.sorted().filter(|(_, it)| it.endpoint == endpoint) {
            if let RecvStage::Armed(_) = it.stage {
                all.push(receive(
                    it.wanted.channel,
                    it.wanted.source,
                    it.wanted.tag,
                    None,
                    A_COUNTER,
                ));
            }
        }
        for (_, it, _) in self.landing(endpoint) {
            let waits_for = "the rest of its message; the sender must make progress";
            all.push(receive(it.channel, Some(it.peer), it.tag, Some(it.len), waits_for));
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
    let (tag, is_private) = (shown(it.channel, it.tag), it.channel == Channel::Private);
    Pending { kind: None, peer: Some(it.peer), tag, is_private, len: Some(it.len), waits_for }
}
