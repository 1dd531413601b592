//! Reading a peer's offers, one at a time and in pieces.

use std::collections::VecDeque;

use tagwire_transport::{Offer, PullId, SpanMut};

use super::Remote;
use super::offers::{cell_of, source_of};
use crate::landing::{Landing, Outcome, PIECE, Slot};
use crate::port::{Nla, Port};
use crate::wire::Cell;

/// So that a dead peer leaves most of the slots to the others.
const IN_FLIGHT: usize = 4;

#[derive(Clone, Copy, Debug)]
struct Pull {
    id: PullId,
    offer: Offer,
    into: SpanMut,
}

/// How far the first pull has come.
#[derive(Clone, Copy, Debug, Default)]
struct Stage {
    /// Known from the first check of the offer.
    source: Option<Nla>,
    asked: usize,
    landed: usize,
    /// Whether it was complete.
    ended: Option<bool>,
}

/// What a check of an offer was made for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Question {
    turn: u64,
    /// Everything had landed, so an offer that still stands completes the pull.
    is_last: bool,
}

#[derive(Debug, Default)]
pub(super) struct Pulls {
    queue: VecDeque<Pull>,
    /// Counts the pulls that have been first.
    turn: u64,
    stage: Stage,
    slots: VecDeque<Slot>,
}

impl Pulls {
    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub(super) fn awaits_piece(&self) -> bool {
        !self.slots.is_empty()
    }

    pub(super) fn push(&mut self, id: PullId, offer: Offer, into: SpanMut) -> bool {
        let is_sound = cell_of(offer).is_some() && into.len() as u64 <= offer.0[2];
        self.queue.extend(is_sound.then_some(Pull { id, offer, into }));
        is_sound
    }

    pub(super) fn abandon(&mut self, landing: &mut Landing, id: PullId) {
        match self.queue.iter().position(|pull| pull.id == id) {
            Some(0) => self.pop(landing),
            Some(index) => drop(self.queue.remove(index)),
            None => {}
        }
    }

    pub(super) fn abandon_all(&mut self, landing: &mut Landing) {
        self.pop(landing);
        self.queue.clear();
    }

    fn pop(&mut self, landing: &mut Landing) {
        self.queue.pop_front();
        self.slots.drain(..).for_each(|slot| landing.release(slot));
        (self.stage, self.turn) = (Stage::default(), self.turn + 1);
    }

    /// Copies the pieces that have landed and asks for more. Returns whether any had landed.
    pub(super) fn advance(&mut self, port: &mut Port, landing: &mut Landing, peer: Remote) -> bool {
        let (before, stage) = (self.stage.landed, &mut self.stage);
        let (Some(pull), Some(source), None) = (self.queue.front(), stage.source, stage.ended)
        else {
            return false;
        };
        while let Some(&slot) =
            self.slots.front().filter(|it| landing.outcome(**it) == Outcome::Landed)
        {
            stage.landed += pull.into.skip(stage.landed).fill_from(landing.bytes(slot));
            landing.release(slot);
            self.slots.pop_front();
        }
        let has_failed = self.slots.iter().any(|slot| landing.outcome(*slot) == Outcome::Failed);
        if has_failed || !landing.has_hope() {
            stage.ended = Some(false);
        }
        while stage.ended.is_none() && stage.asked < pull.into.len() && self.slots.len() < IN_FLIGHT
        {
            let len = PIECE.min(pull.into.len() - stage.asked);
            let Some((slot, to)) = landing.take(peer.hello.port(), len) else { break };
            port.get(peer.route, source.plus(stage.asked), to, len);
            self.slots.push_back(slot);
            stage.asked += len;
        }
        stage.landed > before
    }

    /// The cell to check now, if any. The get of a revoked offer may simply never end, so a pull
    /// that `is_stalled` looks again.
    pub(super) fn question(&self, is_stalled: bool) -> Option<(Question, usize)> {
        let pull = self.queue.front().filter(|_| self.stage.ended.is_none())?;
        let is_last = self.stage.landed == pull.into.len();
        let is_due = self.stage.source.is_none() || is_last || is_stalled;
        Some((Question { turn: self.turn, is_last }, cell_of(pull.offer).filter(|_| is_due)?))
    }

    /// Returns whether the answer took the pull further.
    pub(super) fn answer(&mut self, question: Question, cell: Cell) -> bool {
        let Some(pull) = self.queue.front().filter(|_| question.turn == self.turn) else {
            return false;
        };
        match source_of(pull.offer, cell) {
            None => self.stage.ended = Some(false),
            Some(_) if question.is_last => self.stage.ended = Some(true),
            source if self.stage.source.is_none() => self.stage.source = source,
            Some(_) => return false,
        }
        true
    }

    pub(super) fn has_ended(&self) -> bool {
        self.stage.ended.is_some()
    }

    /// The first pull and whether it was complete, once it has ended.
    pub(super) fn take_ended(&mut self, landing: &mut Landing) -> Option<(PullId, bool)> {
        let ended = self.queue.front().map(|pull| pull.id).zip(self.stage.ended)?;
        self.pop(landing);
        Some(ended)
    }
}
