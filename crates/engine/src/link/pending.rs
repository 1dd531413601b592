//! What each operation towards a peer waits for.

use super::outbound::{Job, Outbound, Stage};
use crate::credit::Credit;
use crate::engine::Link;
use crate::inspect::A_COUNTER;
use crate::{Action, Channel, EndpointId, Engine, Pending, Tag};

const CREDIT: &str =
    "credit; the peer must make progress, or receive something if at its envelope limit";

impl Engine {
    pub(crate) fn pending_outbound(&self, endpoint: EndpointId) -> impl Iterator<Item = Pending> {
        let ops = self.outbound.sorted().filter(move |(_, op)| op.endpoint == endpoint);
        ops.filter_map(|(_, op)| self.describe_outbound(op))
    }

    fn describe_outbound(&self, op: &Outbound) -> Option<Pending> {
        let Job::User { action, .. } = &op.job else { return None };
        let link = op.link.map(|id| &self.links[id]);
        let waits_for = match (op.stage, link, action) {
            (Stage::Armed(_), ..) | (_, None, _) => A_COUNTER,
            (_, Some(link), _) if !link.state.greeted => {
                "the connection; the peer must make progress"
            }
            (Stage::Queued | Stage::Streaming, Some(link), _) => self.holdup(link),
            (Stage::InPieces, Some(link), _)
                if op.list.as_ref().is_some_and(|list| list.is_queued)
                    && !link.allowance.covers(Credit::ENVELOPE) =>
            {
                CREDIT
            }
            (Stage::AwaitsCts(_), _, Action::Send(_)) => "the peer to post a matching receive",
            (Stage::Sent, ..) if !op.awaits_answer => "the transport to take its last bytes",
            (Stage::Sent, _, Action::Send(_)) => "the peer to take delivery or match it",
            _ => "the peer's answer; it must make progress",
        };
        let (channel, tag) = match action {
            Action::Send(message) => (message.channel, message.tag),
            _ => (Channel::Untagged, Tag(0)),
        };
        Some(Pending::new(
            Some(action.kind(op.list.is_some())),
            (Some(op.peer), channel, tag),
            Some(op.len),
            waits_for,
        ))
    }

    /// What keeps a link's operations from leaving. The oldest holds up the rest.
    fn holdup(&self, link: &Link) -> &'static str {
        const ROOM: &str = "room on the link; the peer must make progress";
        let Some(oldest) = link.state.ordered.iter().find_map(|&key| self.outbound.get(key)) else {
            return ROOM;
        };
        match &oldest.job {
            _ if oldest.is_before_its_fence() && link.state.begun > 0 => {
                "earlier operations (fence)"
            }
            Job::User { action: Action::Flush, .. } => "earlier remote accesses (flush)",
            _ if !link.allowance.covers(Credit::ENVELOPE) => CREDIT,
            _ => ROOM,
        }
    }
}
