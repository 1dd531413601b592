//! Lists of ranges on their way. A list takes its place in the order with its first piece, and then
//! sends the others a few at a time, in turns with later operations.

use tagwire_transport::LinkId;
use zerocopy::IntoBytes;

use super::outbound::{Job, Outbound, Stage};
use super::transmit::Step;
use crate::credit::Credit;
use crate::engine::Sender;
use crate::request::Op;
use crate::rma::ListAccess;
use crate::slab::{Handle, OutKey};
use crate::wire::{Features, Status, Transfer};
use crate::{Action, Conduct, EndpointId, Engine, Error, ErrorKind, Gather, OpId, Peer, Wire};

/// A list has no more pieces under way than this, nor more bytes beyond its first two pieces. That
/// keeps a link busy, and is all that a later reply waits behind.
const MAX_PIECES: usize = 64;
const MAX_BYTES: usize = 4 << 20;

/// How far a list has come.
#[derive(Debug)]
pub(super) struct List {
    pub(super) access: ListAccess,
    /// The ranges that have been sent; `None` once the last has, or a piece has failed.
    sent: Option<usize>,
    under_way: Vec<UnderWay>,
    outcome: Result<(), Error>,
    /// It is among its link's lists.
    pub(super) is_queued: bool,
}

#[derive(Debug)]
struct UnderWay {
    key: OutKey,
    len: usize,
    /// It has one range, so it may be a rendezvous or take several turns, and be overtaken.
    is_alone: bool,
}

impl List {
    /// Where its next piece starts, unless that has to wait for others to end.
    fn next(&self) -> Option<usize> {
        let bytes: usize = self.under_way.iter().map(|it| it.len).sum();
        let has_room = self.under_way.len() < if bytes < MAX_BYTES { MAX_PIECES } else { 2 };
        self.sent.filter(|_| has_room)
    }

    /// The target counts a list, and gives notice of it, when its last piece ends.
    fn may_send_last(&self) -> bool {
        !self.under_way.iter().any(|it| it.is_alone || self.access.is_announced())
    }
}

impl Engine {
    /// Posts a read or a write of a list of ranges. It is refused if the send queue is full, unless
    /// it is to wait `in_turn`. After an error nothing was posted.
    #[doc(hidden)]
    pub fn submit_list(
        &mut self,
        wire: &mut impl Wire,
        (endpoint, peer): (EndpointId, Peer),
        access: ListAccess,
        conduct: Conduct,
        in_turn: bool,
    ) -> Result<OpId, Error> {
        if conduct.inject {
            return Err(Error::invalid("a list of ranges cannot be injected"));
        }
        let job =
            Job::User { action: access.check()?, report: conduct.report, fence: conduct.fence };
        let mut op = Outbound::new(endpoint, peer, job, Gather::default());
        op.len = access.ranges.bytes();
        let (sent, under_way, outcome) = (Some(0), Vec::new(), Ok(()));
        op.list = Some(Box::new(List { access, sent, under_way, outcome, is_queued: false }));
        Ok(OpId(Op::Outbound(self.post_outbound(wire, op, conduct, !in_turn)?)))
    }

    /// A list ends with its last piece, since only then has the wire let go of its memory.
    pub(super) fn end_piece(&mut self, key: OutKey, piece: OutKey, outcome: Result<(), Error>) {
        let Some(Outbound { list: Some(list), link: Some(id), .. }) = self.outbound.get_mut(key)
        else {
            return;
        };
        list.under_way.retain(|it| it.key != piece);
        if outcome.is_err() && list.outcome.is_ok() {
            (list.outcome, list.sent) = (outcome, None);
        }
        if list.sent.is_some() {
            let id = *id;
            self.queue_list(id, key);
            self.links.list(id);
        } else if list.under_way.is_empty() {
            let outcome = list.outcome.clone();
            self.finish_outbound(key, outcome);
        }
    }

    fn queue_list(&mut self, id: LinkId, key: OutKey) {
        if let Some(list) = self.outbound[key].list.as_mut().filter(|list| list.next().is_some())
            && !std::mem::replace(&mut list.is_queued, true)
        {
            self.links[id].state.lists.push_back(key);
        }
    }

    /// Ends the pieces of a list that is given up. It does nothing to another operation.
    pub(super) fn withdraw_pieces(&mut self, wire: &mut impl Wire, key: OutKey, why: Status) {
        let Some(mut list) = self.outbound.get_mut(key).and_then(|op| op.list.take()) else {
            return;
        };
        // Meanwhile their ends do not find the list, and so do not end it.
        for piece in list.under_way.drain(..) {
            self.withdraw(wire, piece.key, why, Error::cancelled());
        }
        self.outbound[key].list = Some(list);
    }
}

impl<W: Wire> Sender<'_, W> {
    /// Sends the first piece of the oldest operation, which has an envelope.
    pub(super) fn begin_list(&mut self, key: OutKey) -> Step {
        if !self.engine.links[self.id].features().has(Features::RANGES) {
            let text = "its release of tagwire takes no lists of ranges; \
                        upgrade it, or read and write each range by itself";
            self.engine.finish_outbound(key, Err(Error::fixed(ErrorKind::Unavailable, text)));
            return Step::Moved;
        }
        let step = self.piece(key);
        if step == Step::Moved {
            self.begin(key, Credit::NONE, false);
            self.engine.outbound[key].stage = Stage::InPieces;
            self.engine.queue_list(self.id, key);
        }
        step
    }

    /// Sends a piece of the list whose turn it is. One that has to wait for its own pieces leaves
    /// the queue until the next of them ends.
    pub(super) fn list(&mut self) -> Step {
        let Some(&key) = self.engine.links[self.id].state.lists.front() else { return Step::Idle };
        let list = self.engine.outbound.get(key).and_then(|op| op.list.as_ref());
        let mut has_sent = false;
        if list.is_some_and(|list| list.next().is_some()) {
            if !self.engine.links[self.id].allowance.covers(Credit::ENVELOPE) {
                return if self.engine.ask_for_credit(self.id) { Step::Moved } else { Step::Idle };
            }
            match self.piece(key) {
                Step::Full => return Step::Full,
                step => has_sent = step == Step::Moved,
            }
        }
        self.engine.links[self.id].state.lists.pop_front();
        if let Some(list) = self.engine.outbound.get_mut(key).and_then(|op| op.list.as_mut()) {
            list.is_queued = false;
        }
        if has_sent {
            self.engine.queue_list(self.id, key);
        }
        Step::Moved
    }

    /// Starts a list's next piece as an operation of its own, unless it is the last and must wait.
    fn piece(&mut self, of: OutKey) -> Step {
        let Engine { outbound, links, .. } = &mut *self.engine;
        let Outbound { endpoint, peer, list: Some(ref list), .. } = outbound[of] else {
            return Step::Idle;
        };
        let Some(sent) = list.next() else { return Step::Idle };
        let piece = list.access.cut(sent, links[self.id].allowance.envelopes());
        if piece.is_last() && !list.may_send_last() {
            return Step::Idle;
        }
        let (is_alone, cost) = (piece.ranges() == 1, piece.cost());
        let sent = (!piece.is_last()).then_some(sent + piece.ranges());
        let mut listed = std::mem::take(&mut links.ranges);
        let ((header, transfer), (action, source)) = (piece.encode(&mut listed), piece.operation());
        let is_read = matches!(action, Action::Read { .. });
        let op = Outbound::new(endpoint, peer, Job::Piece { action, of }, source);
        let (len, key) = (op.len, outbound.insert(Outbound { link: Some(self.id), ..op }));

        let step = if is_read {
            let transfer = Transfer { id: key.bits(), len, ..transfer };
            listed.splice(..0, transfer.as_bytes().iter().copied());
            self.ask(key, header, &listed, cost)
        } else {
            self.announce_with(key, (header, transfer, &listed), cost, true, is_alone)
        };
        let Engine { outbound, links, .. } = &mut *self.engine;
        links.ranges = listed;
        if step != Step::Moved {
            outbound.discard(key);
            return step;
        }
        let state = &mut links[self.id].state;
        state.unfinished += 1;
        state.streams.extend(matches!(outbound[key].stage, Stage::Streaming).then_some(key));
        if let Some(list) = &mut outbound[of].list {
            list.sent = sent;
            list.under_way.push(UnderWay { key, len, is_alone });
        }
        Step::Moved
    }
}
