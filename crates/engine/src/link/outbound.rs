//! Operations towards a peer that did not finish on the spot, and replies to reads.

use tagwire_transport::internal::TakeFront;
use tagwire_transport::{LinkId, Offer, outlined};

use super::direct::access_id;
use super::list::List;
use super::state::{Links, Phase};
use crate::completion::Armed;
use crate::engine::Endpoint;
use crate::memory::Block;
use crate::rma::Served;
use crate::slab::{Handle, InKey, OutKey, Slab};
use crate::wire::{Status, header, kind, status_header};
use crate::{
    Action, Channel, Counted, Detail, EndpointId, Engine, Error, Gather, OpKind, Peer, Report, Wire,
};

#[derive(Debug)]
pub(super) enum Job {
    /// This side's user asked for it.
    User { action: Action, report: Report, fence: bool },
    /// Answers the peer's read named `to`, which has cost so many envelopes.
    Reply { to: u64, served: Option<Served>, envelopes: usize },
    /// Asks for an answer, and for credit for so many bytes.
    Ping { report: Report, lacks: u32 },
    /// Moves some of a list's ranges.
    Piece { action: Action, of: OutKey },
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Stage {
    Armed(Armed),
    /// In a queue of its link. The peer knows nothing of it.
    Queued,
    /// In a queue of its link, with more frames to send.
    Streaming,
    /// A rendezvous whose request to send has left. The data waits here until the peer pulls it or asks for it.
    AwaitsCts(Option<Offer>),
    /// Every frame is with the wire. It waits for their departure or the peer's answer.
    Sent,
    /// A read whose data is arriving.
    Answered(InKey),
    /// An access to a window that the wire carries out by itself.
    OnAdapter,
    /// A list of ranges whose pieces do its work.
    InPieces,
}

#[derive(Debug)]
pub(crate) struct Outbound {
    pub(super) endpoint: EndpointId,
    pub(super) peer: Peer,
    /// Set once it has been queued.
    pub(super) link: Option<LinkId>,
    pub(super) job: Job,
    pub(super) stage: Stage,
    pub(super) source: Gather,
    /// Lets the peer take over what has not gone in frames.
    pub(super) standby: Option<Offer>,
    /// The memory behind `source`, for an inject.
    pub(super) copy: Option<Block>,
    pub(super) list: Option<Box<List>>,
    pub(super) len: usize,
    /// Bytes still to go in frames.
    pub(super) unsent: usize,
    pub(super) awaits_answer: bool,
    /// The peer knows it by name, so it can be withdrawn.
    pub(super) named: bool,
    /// It counts among the link's ordered operations.
    pub(super) is_in_order: bool,
    /// The wire has tried it and failed, so it may have had an effect before it begins again.
    pub(super) was_on_adapter: bool,
    /// The link's count of departed frames at which the wire lets go of `source`.
    pub(super) departs_at: u64,
}

impl Outbound {
    #[inline(always)]
    pub(super) fn new(endpoint: EndpointId, peer: Peer, job: Job, source: Gather) -> Self {
        let len = match &job {
            Job::User { action: Action::Read { into, .. }, .. }
            | Job::Piece { action: Action::Read { into, .. }, .. } => into.capacity(),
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
            standby: None,
            copy: None,
            list: None,
            len,
            unsent: len,
            awaits_answer: false,
            named: false,
            is_in_order: false,
            was_on_adapter: false,
            departs_at: 0,
        }
    }

    pub(crate) fn action(&self) -> Option<&Action> {
        match &self.job {
            Job::User { action, .. } | Job::Piece { action, .. } => Some(action),
            Job::Reply { .. } | Job::Ping { .. } => None,
        }
    }

    pub(crate) fn action_mut(&mut self) -> Option<&mut Action> {
        match &mut self.job {
            Job::User { action, .. } | Job::Piece { action, .. } => Some(action),
            Job::Reply { .. } | Job::Ping { .. } => None,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// What is left of its source.
    pub(crate) fn source(&self) -> &Gather {
        &self.source
    }

    pub(crate) fn unsent(&self) -> usize {
        self.unsent
    }

    pub(crate) fn advance(&mut self, count: usize) {
        self.source.advance(count);
        self.unsent -= count;
    }

    /// The peer now knows it by name. In a rendezvous its data waits here, maybe under an offer.
    pub(crate) fn announced(&mut self, rendezvous: Option<Option<Offer>>, standby: Option<Offer>) {
        (self.named, self.standby) = (true, standby);
        self.stage = rendezvous.map_or(self.stage, Stage::AwaitsCts);
    }

    pub(crate) fn is_write(&self) -> bool {
        matches!(self.action(), Some(Action::Write { .. }))
    }

    pub(crate) fn is_sent(&self) -> bool {
        matches!(self.stage, Stage::Sent)
    }

    /// A read's data arrives through this transfer.
    pub(crate) fn answered_by(&mut self, transfer: InKey) {
        self.stage = Stage::Answered(transfer);
    }

    /// Gives back its copy and its place on its link.
    #[inline]
    pub(super) fn leave(&mut self, links: &mut Links, endpoints: &mut Slab<EndpointId, Endpoint>) {
        if let Some(copy) = self.copy.take() {
            endpoints[self.endpoint].budget.return_block(copy);
        }
        let Some(id) = self.link else { return };
        let link = &mut links[id];
        link.state.unfinished -= 1;
        link.state.in_order -= usize::from(self.is_in_order);
        link.state.atomics -= u32::from(self.action().is_some_and(Action::is_atomic));
        if let Some(action) = self.action().filter(|_| self.has_begun()) {
            link.state.begun -= 1;
            link.state.begun_rma -= usize::from(action.is_rma());
        }
        // A fence, a flush or a goodbye may have waited for this.
        if !link.state.ordered.is_empty() || link.state.phase == Phase::Closing {
            links.list(id);
        }
    }

    /// One that comes back from the adapter has passed it. What has begun since then is later, and may
    /// be queued behind it with frames left to send.
    pub(super) fn is_before_its_fence(&self) -> bool {
        matches!(self.job, Job::User { fence: true, .. })
            && !self.has_begun()
            && !self.was_on_adapter
    }

    pub(crate) fn has_begun(&self) -> bool {
        !matches!(self.stage, Stage::Armed(_) | Stage::Queued)
    }
}

impl Action {
    pub(crate) fn kind(&self, is_list: bool) -> OpKind {
        match self {
            Self::Send(_) => OpKind::Send,
            Self::Write { .. } if is_list => OpKind::WriteRanges,
            Self::Read { .. } if is_list => OpKind::ReadRanges,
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
        if op.departs_at > link.state.departed {
            // Not `departs_at`: the list stays sorted this way.
            link.state.departing.push_back((link.state.queued, key));
        } else {
            self.finish_outbound(key, Ok(()));
        }
    }

    pub(crate) fn on_departed(&mut self, id: LinkId, count: usize) {
        let Some(link) = self.links.get_mut(id) else { return };
        link.state.departed += count as u64;
        loop {
            let link = &mut self.links[id];
            let departed = link.state.departed;
            let Some((_, key)) = link.state.departing.take_front_if(|(at, _)| *at <= departed)
            else {
                return;
            };
            self.finish_outbound(key, Ok(()));
        }
    }

    /// The peer wants the first `wanted` bytes of a rendezvous in frames.
    pub(crate) fn start_stream(&mut self, wire: &mut impl Wire, key: OutKey, wanted: usize) {
        let Some(op) = self.outbound.get_mut(key) else { return };
        let (Stage::AwaitsCts(offer), Some(id)) = (op.stage, op.link) else { return };
        (op.stage, op.unsent) = (Stage::Streaming, wanted);
        offer.into_iter().for_each(|offer| wire.revoke(id, offer));
        self.links[id].state.streams.push_back(key);
        self.links.list(id);
    }

    /// Cancels an operation that has not left, or asks the peer to let go of a rendezvous.
    pub(crate) fn cancel_outbound(&mut self, key: OutKey) {
        let Some(op) = self.outbound.get(key) else { return };
        if !op.has_begun() && !op.was_on_adapter {
            self.finish_outbound(key, Err(Error::cancelled()));
        } else if let (Some(id), Stage::AwaitsCts(_), Some(Action::Send(_))) =
            (op.link, op.stage, op.action())
        {
            self.links.tell(id, header(kind::CANCEL, key.bits()), &[]);
        }
    }

    /// The endpoint's operations whose reports pass `test`.
    pub(crate) fn find_outbound(
        &self,
        endpoint: EndpointId,
        mut test: impl FnMut(&Report) -> bool,
    ) -> Vec<OutKey> {
        let mut passes = |job: &Job| match job {
            Job::User { report, .. } | Job::Ping { report, .. } => test(report),
            _ => false,
        };
        self.outbound.select(|it| it.endpoint == endpoint && passes(&it.job))
    }

    /// Ends an operation without the peer's help. A peer that knows of it is told why.
    pub(crate) fn withdraw(
        &mut self,
        wire: &mut impl Wire,
        key: OutKey,
        why: Status,
        error: Error,
    ) {
        self.withdraw_pieces(wire, key, why);
        let Some(op) = self.outbound.get(key) else { return };
        let is_read = matches!(op.action(), Some(Action::Read { .. }));
        match (op.link, &op.job, op.stage) {
            (Some(id), Job::Reply { to, .. }, Stage::Queued) => {
                self.links.tell(id, status_header(kind::DONE, *to, why), &[]);
            }
            (Some(id), _, Stage::Sent) if is_read => self.links[id].accesses.orphan_read(),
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
            if op.departs_at > self.links[id].state.departed {
                wire.detach(id);
            }
            op.standby.into_iter().for_each(|offer| wire.revoke(id, offer));
            match op.stage {
                Stage::AwaitsCts(Some(offer)) => wire.revoke(id, offer),
                Stage::OnAdapter => wire.abandon(id, access_id(key)),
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
        op.leave(&mut self.links, &mut self.endpoints);
        let Job::User { action, report, .. } = &op.job else {
            return self.finish_unreported(key, outcome);
        };
        let detail = match action {
            Action::Send(message) => Detail::sent(report, message, op.len),
            _ => Detail::new(report, action.kind(op.list.is_some()), op.len),
        };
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

    /// Ends an operation that has no action of a user of this side.
    #[inline(never)]
    fn finish_unreported(&mut self, key: OutKey, outcome: Result<(), Error>) {
        let Outbound { endpoint, peer, ref job, .. } = self.outbound[key];
        match *job {
            Job::Reply { served, envelopes, .. } => {
                self.finish_access((endpoint, peer), served, outcome.is_ok());
                (0..envelopes).for_each(|_| self.release(peer));
            }
            Job::Piece { of, .. } => self.end_piece(of, key, outcome),
            Job::Ping { report, .. } => {
                let detail = Detail::new(&report, OpKind::Flush, 0);
                self.queues.finish(
                    &report,
                    Some(peer),
                    detail,
                    outcome.map_err(|it| it.about(peer)),
                );
            }
            Job::User { .. } => {}
        }
        self.outbound.discard(key);
    }
}
