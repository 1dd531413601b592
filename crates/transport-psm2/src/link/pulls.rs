//! The side of a bulk transfer that wants the data: it posts receives, then asks for them to be
//! filled. Pulls run in the order that they were started.

use std::collections::VecDeque;

use tagwire_transport::internal::TakeFront;
use tagwire_transport::{Offer, PullId, SpanMut};
use zerocopy::IntoBytes;

use super::Link;
use super::offers::OFFER_MARK;
use crate::greeting::Route;
use crate::hub::{Hub, Operation, Shared};
use crate::wire::{Ask, BULK, Kind, MAX_ASKS};

#[derive(Debug, Default)]
pub(super) struct Pulls {
    running: VecDeque<Pull>,
    pub(super) finished: Vec<(PullId, bool)>,
    pub(super) pieces: VecDeque<Piece>,
    /// Asks taken from the shared-memory budget.
    pub(super) permits: usize,
}

#[derive(Debug)]
struct Pull {
    id: PullId,
    offer: u32,
    into: SpanMut,
    asked: usize,
    open_pieces: usize,
    failed: bool,
}

#[derive(Debug)]
pub(super) struct Piece {
    pub(super) operation: Operation,
    /// `None` once its pull is abandoned.
    owner: Option<PullId>,
    tag: u64,
    len: usize,
}

impl Pull {
    fn wants_more(&self) -> bool {
        !self.failed && self.asked < self.into.len()
    }
}

impl Pulls {
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.running.is_empty() && self.pieces.is_empty()
    }

    /// Takes in the pieces that have arrived. Returns whether there were any.
    fn reap(&mut self, hub: &mut Hub) -> bool {
        let before = self.pieces.len();
        while let Some(piece) = self.pieces.take_front_if(|piece| hub.is_done(&piece.operation)) {
            let arrived = hub.release(piece.operation);
            let Some(pull) = self.running.front_mut().filter(|_| piece.owner.is_some()) else {
                continue;
            };
            pull.failed |= arrived != Some(piece.len);
            pull.open_pieces -= 1;
            if pull.open_pieces == 0 && !pull.wants_more() {
                self.finished.push((pull.id, !pull.failed));
                self.running.pop_front();
            }
        }
        self.pieces.len() < before
    }

    /// Posts the receive for the next piece of a pull, if one may be asked for now.
    fn prepare_ask(&mut self, hub: &mut Hub, route: Route) -> Result<Option<Ask>, String> {
        let pull = self.running.iter_mut().find(|pull| pull.wants_more());
        let Some(pull) = pull.filter(|_| self.pieces.len() < MAX_ASKS) else { return Ok(None) };
        if route == Route::SharedMemory && self.pieces.len() == self.permits {
            if !hub.budget.take_ask(self.permits) {
                return Ok(None);
            }
            self.permits += 1;
        }
        let (into, tag) = (pull.into.skip(pull.asked).take(route.piece_len()), hub.serial() | BULK);
        let (operation, len) = (hub.receive_piece(tag, into)?, into.len());
        self.pieces.push_back(Piece { operation, owner: Some(pull.id), tag, len });
        let ask = Ask { offer: pull.offer, len: len as u32, offset: pull.asked as u64, tag };
        pull.asked += len;
        pull.open_pieces += 1;
        Ok(Some(ask))
    }
}

impl Link {
    pub(crate) fn pull(&mut self, hub: &mut Hub, id: PullId, offer: Offer, into: SpanMut) -> bool {
        let Offer([number, len, mark]) = offer;
        let Ok(offer) = u32::try_from(number) else { return false };
        if mark != OFFER_MARK || into.is_empty() || into.len() as u64 > len || self.error.is_some()
        {
            return false;
        }
        // Waiting for a permit would tie this link to other peers, which may be computing.
        if self.route == Route::SharedMemory && self.pulls.permits == 0 {
            if !hub.budget.take_ask(0) {
                return false;
            }
            self.pulls.permits = 1;
        }
        let pull = Pull { id, offer, into, asked: 0, open_pieces: 0, failed: false };
        self.pulls.running.push_back(pull);
        self.ask(hub);
        true
    }

    pub(crate) fn abandon(&mut self, shared: &Shared, id: PullId) {
        self.pulls.running.retain(|pull| pull.id != id);
        self.pulls.finished.retain(|(finished, _)| *finished != id);
        let (mut hub, mut failure) = (shared.lock(), None);
        for piece in self.pulls.pieces.iter_mut().filter(|piece| piece.owner == Some(id)) {
            if !hub.cancel(&piece.operation) {
                continue;
            }
            // An empty receive takes its place, to finish the send and to keep the ask counted.
            match hub.receive_piece(piece.tag, SpanMut::EMPTY) {
                Ok(empty) => {
                    hub.release(std::mem::replace(&mut piece.operation, empty));
                    piece.owner = None;
                }
                Err(reason) => failure = Some(reason),
            }
        }
        drop(hub);
        failure.into_iter().for_each(|reason| self.break_off(reason));
        self.wait_until(shared, |link, hub| {
            let mut pieces = link.pulls.pieces.iter();
            pieces.all(|piece| piece.owner != Some(id) || hub.is_done(&piece.operation))
        });
        for piece in &mut self.pulls.pieces {
            piece.owner.take_if(|owner| *owner == id);
        }
    }

    #[inline]
    pub(crate) fn awaits_shared_piece(&self) -> bool {
        self.route == Route::SharedMemory && !self.pulls.pieces.is_empty()
    }

    /// Returns whether any data arrived.
    pub(super) fn advance_pulls(&mut self, hub: &mut Hub) -> bool {
        let arrived = self.pulls.reap(hub);
        self.ask(hub);
        let needed = self.pulls.pieces.len().max(usize::from(!self.pulls.running.is_empty()));
        let surplus = self.pulls.permits.saturating_sub(needed);
        hub.budget.return_asks(surplus);
        self.pulls.permits -= surplus;
        arrived
    }

    fn ask(&mut self, hub: &mut Hub) {
        while let Some(to) = self.target()
            && let Some(ask) = self.pulls.prepare_ask(hub, self.route).transpose()
        {
            let sent = ask.and_then(|ask| hub.send_signal(to, self.tag(Kind::Ask), ask.as_bytes()));
            if let Err(reason) = sent {
                self.break_off(reason);
            }
        }
    }
}
