//! Operations towards a peer that did not finish on the spot, and replies to reads.

use tagwire_transport::{LinkId, Offer, outlined};

use crate::block::Block;
use crate::counter::Armed;
use crate::frames::{Status, kind, status_header};
use crate::link::{Links, Phase};
use crate::slab::{Handle, InKey, OutKey};
use crate::{
    Action, Channel, Counted, Detail, EndpointId, Engine, Error, Gather, OpKind, Peer, Report, Wire,
};

#[derive(Debug)]
pub(crate) enum Job {
    /// This side's user asked for it.
    User { action: Action, report: Report, fence: bool },
    /// Answers the peer's read named `to`.
    Reply { to: u64 },
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Stage {
    Armed(Armed),
    /// In a queue of its link. The peer knows nothing of it.
    Queued,
    /// In a queue of its link, with more frames to send.
    Pushing,
    /// Announced. The data waits here until the peer pulls it or asks for it.
    Held(Option<Offer>),
    /// Every frame is with the wire. It waits for their departure or the peer's answer.
    Sent,
    /// A read whose data is arriving.
    Answered(InKey),
}

#[derive(Debug)]
pub(crate) struct Outbound {
    pub(crate) endpoint: EndpointId,
    pub(crate) peer: Peer,
    /// Set once it has been queued.
    pub(crate) link: Option<LinkId>,
    pub(crate) job: Job,
    pub(crate) stage: Stage,
    pub(crate) source: Gather,
    /// The memory behind `source`, for an inject.
    pub(crate) copy: Option<Block>,
    pub(crate) len: usize,
    /// Bytes still to go in frames.
    pub(crate) unsent: usize,
    pub(crate) awaits_answer: bool,
    /// The peer knows it by name, so it can be withdrawn.
    pub(crate) named: bool,
    /// It counts among the link's ordered operations.
    pub(crate) is_in_order: bool,
    /// The link's count of departed frames at which the wire lets go of `source`.
    pub(crate) departs_at: u64,
}

impl Outbound {
    #[inline(always)]
    pub(crate) fn new(endpoint: EndpointId, peer: Peer, job: Job, source: Gather) -> Self {
        let len = match &job {
            Job::User { action: Action::Read { into, .. }, .. } => into.capacity(),
            Job::User { action: Action::Atomic { fetch: Some(into), .. }, .. } => into.capacity(),
            _ => source.len(),
        };
        Self {
            endpoint,
            peer,
            link: None,
            job,
            stage: Stage::Queued,
            source,
            copy: None,
            len,
            unsent: len,
            awaits_answer: false,
            named: false,
            is_in_order: false,
            departs_at: 0,
        }
    }

    pub(crate) fn action(&self) -> Option<&Action> {
        match &self.job {
            Job::User { action, .. } => Some(action),
            Job::Reply { .. } => None,
        }
    }

    pub(crate) fn report(&self) -> Option<&Report> {
        match &self.job {
            Job::User { report, .. } => Some(report),
            Job::Reply { .. } => None,
        }
    }

    pub(crate) fn has_begun(&self) -> bool {
        !matches!(self.stage, Stage::Armed(_) | Stage::Queued)
    }
}

impl Action {
    pub(crate) fn kind(&self) -> OpKind {
        match self {
            Self::Send(_) => OpKind::Send,
            Self::Write { .. } => OpKind::Write,
            Self::Read { .. } => OpKind::Read,
            Self::Atomic { fetch: None, .. } => OpKind::Atomic,
            Self::Atomic { .. } => OpKind::FetchAtomic,
            Self::Flush => OpKind::Flush,
        }
    }

    pub(crate) fn is_rma(&self) -> bool {
        !matches!(self, Self::Send(_) | Self::Flush)
    }

    fn counted(&self) -> Option<Counted> {
        match self {
            Self::Send(message) => (message.channel != Channel::Private).then_some(Counted::Send),
            Self::Write { .. } | Self::Atomic { fetch: None, .. } => Some(Counted::Write),
            Self::Read { key: crate::inject::PING_KEY, into, .. } if into.capacity() == 0 => None,
            Self::Read { .. } | Self::Atomic { .. } => Some(Counted::Read),
            Self::Flush => None,
        }
    }
}

impl Engine {
    /// Every frame of the operation is with the wire.
    pub(crate) fn all_sent(&mut self, id: LinkId, key: OutKey) {
        let (op, link) = (&mut self.outbound[key], &mut self.links[id]);
        op.stage = Stage::Sent;
        if op.awaits_answer {
            return;
        }
        if op.departs_at > link.departed {
            // Not `departs_at`: the list stays sorted this way.
            link.departing.push_back((link.queued, key));
        } else {
            self.finish_outbound(key, Ok(()));
        }
    }

    pub(crate) fn on_departed(&mut self, id: LinkId, count: usize) {
        let Some(link) = self.links.get_mut(id) else { return };
        link.departed += count as u64;
        loop {
            let link = &mut self.links[id];
            let departed = link.departed;
            let Some((_, key)) = link.departing.pop_front_if(|(at, _)| *at <= departed) else {
                return;
            };
            self.finish_outbound(key, Ok(()));
        }
    }

    /// The peer wants the first `wanted` bytes of a held operation in frames.
    pub(crate) fn start_stream(&mut self, wire: &mut impl Wire, key: OutKey, wanted: usize) {
        let Some(op) = self.outbound.get_mut(key) else { return };
        let (Stage::Held(offer), Some(id)) = (op.stage, op.link) else { return };
        (op.stage, op.unsent) = (Stage::Pushing, wanted);
        if let Some(offer) = offer {
            wire.revoke(id, offer);
        }
        self.links[id].streams.push_back(key);
        self.links.list(id);
    }

    /// Ends an operation without the peer's help. A peer that knows of it is told why.
    pub(crate) fn withdraw(
        &mut self,
        wire: &mut impl Wire,
        key: OutKey,
        why: Status,
        error: Error,
    ) {
        let Some(op) = self.outbound.get(key) else { return };
        match (op.link, &op.job, op.stage) {
            (Some(id), Job::Reply { to, .. }, Stage::Queued) => {
                self.links.tell(id, status_header(kind::DONE, *to, why), &[]);
            }
            (Some(id), Job::User { action: Action::Read { .. }, .. }, Stage::Sent) => {
                self.links[id].orphaned_reads += 1;
            }
            (Some(id), ..) if op.named => {
                self.links.tell(id, status_header(kind::WITHDRAW, key.bits(), why), &[]);
            }
            _ => {}
        }
        self.retire(wire, key, Err(error));
    }

    /// Makes the wire let go of the operation's memory, and finishes it.
    pub(crate) fn retire(&mut self, wire: &mut impl Wire, key: OutKey, outcome: Result<(), Error>) {
        let Some(op) = self.outbound.get(key) else { return };
        if let Some(id) = op.link {
            if op.departs_at > self.links[id].departed {
                wire.detach(id);
            }
            match op.stage {
                Stage::Held(Some(offer)) => wire.revoke(id, offer),
                Stage::Answered(inbound) => self.discard_inbound(wire, inbound, Status::Ok),
                _ => {}
            }
        }
        self.finish_outbound(key, outcome);
    }

    /// Reports an operation whose memory the wire no longer uses, if it has not ended yet.
    #[inline]
    pub(crate) fn finish_outbound(&mut self, key: OutKey, outcome: Result<(), Error>) {
        let Some(op) = self.outbound.get_mut(key) else { return };
        let (endpoint, peer, succeeded) = (op.endpoint, op.peer, outcome.is_ok());
        if let Stage::Armed(armed) = op.stage {
            self.counters.disarm(armed);
        }
        if op.copy.is_some()
            && let Some(copy) = op.copy.take()
        {
            self.endpoints[endpoint].budget.return_block(copy);
        }
        if let Some(id) = op.link {
            leave_link(&mut self.links, id, op);
        }
        let Job::User { action, report, .. } = &op.job else {
            self.outbound.discard(key);
            self.count(endpoint, Counted::RemoteRead, succeeded);
            return self.release(peer);
        };
        let mut detail = Detail::new(report, action.kind(), op.len);
        if let Action::Send(message) = action {
            detail = detail.of_message(message.channel, message.tag, None);
        }
        match outcome {
            Ok(()) => self.queues.succeed(report, Some(peer), detail),
            Err(error) => {
                let queues = &mut self.queues;
                outlined(move || queues.finish(report, Some(peer), detail, Err(error.about(peer))));
            }
        }
        let counted = action.counted();
        self.outbound.discard(key);
        if let Some(counted) = counted {
            self.count(endpoint, counted, succeeded);
        }
    }
}

#[inline]
fn leave_link(links: &mut Links, id: LinkId, op: &Outbound) {
    let link = &mut links[id];
    link.unfinished -= 1;
    link.in_order -= usize::from(op.is_in_order);
    if let Some(action) = op.action().filter(|_| op.has_begun()) {
        link.begun -= 1;
        link.begun_rma -= usize::from(action.is_rma());
    }
    // A fence, a flush or a goodbye may have waited for this.
    if !link.ordered.is_empty() || link.phase == Phase::Closing {
        links.list(id);
    }
}
