//! The receiver's side: the pulls under way.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::time::Duration;

use tagwire_transport::{Frame, LinkError, Offer, PullId, SpanMut};
use zerocopy::IntoBytes;

use super::atomic::fence;
use super::claim::{Chunks, Claims, MAX_LEN};
use super::cursor::STANDBY;
use super::invitation::NO_TICKET;
use super::process::{Failure, Process};
use super::{Invitation, slot_of};
use crate::layout::Transfer;
use crate::link::Wire;

#[derive(Debug)]
struct Pull {
    id: PullId,
    serial: u64,
    source: u64,
    into: SpanMut,
    chunks: Chunks,
    ticket: u16,
    /// How many chunks this end has claimed.
    front: u32,
    has_failed: bool,
}

/// What a pull needs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Need {
    Read(Claims),
    /// The sender is writing the last chunk.
    Wait,
    Report,
}

impl Pull {
    fn transfer<'a>(&self, wire: &'a Wire) -> &'a Transfer {
        &wire.inbox.control().transfers[slot_of(self.serial)]
    }

    fn need(&self, wire: &Wire) -> Result<Need, LinkError> {
        let claims = Claims::load(&self.transfer(wire).claim);
        if (claims.ticket, claims.front) != (self.ticket, self.front)
            || !(self.front..=self.chunks.count).contains(&claims.back)
        {
            return Err(LinkError::Protocol("the peer corrupted the claims on a transfer".into()));
        }
        Ok(if claims.front < claims.back && !self.has_failed {
            Need::Read(claims)
        } else if claims.writing {
            Need::Wait
        } else {
            Need::Report
        })
    }

    fn read(&mut self, wire: &Wire, process: Process, claims: Claims) -> Result<(), Failure> {
        let transfer = self.transfer(wire);
        if !claims.replace(&transfer.claim, Claims { front: self.front + 1, ..claims }) {
            return Ok(());
        }
        let offset = self.chunks.offset(self.front);
        self.front += 1;
        let is_offered = || transfer.offer[0].load(Acquire) == self.serial;
        if !is_offered() || wire.peer.is_gone() {
            return Err(Failure::Missing);
        }
        let address = self.source.wrapping_add(offset as u64);
        let chunk = self.into.skip(offset).take(self.chunks.size);
        process.read(address, chunk)?;
        fence(SeqCst);
        if is_offered() { Ok(()) } else { Err(Failure::Missing) }
    }

    fn give_up(&mut self, wire: &Wire) {
        self.has_failed = true;
        Claims::withdraw(&self.transfer(wire).claim);
    }

    /// Returns once the sender can no longer write to the destination.
    fn await_sender(&self, wire: &Wire) {
        let mut pause = Duration::ZERO;
        while self.need(wire) == Ok(Need::Wait) && !wire.peer.goes_within(pause) {
            pause = (pause * 2).clamp(Duration::from_micros(10), Duration::from_millis(10));
        }
    }
}

/// Oldest first, and at most one for each slot.
#[derive(Debug, Default)]
pub(super) struct Pulls {
    queue: VecDeque<Pull>,
    last_ticket: u16,
    /// The sender is never invited to write.
    is_alone: bool,
}

impl Pulls {
    pub(super) fn new(invites: bool) -> Self {
        Self { is_alone: !invites, ..Self::default() }
    }

    pub(super) fn start(
        &mut self,
        wire: &mut Wire,
        id: PullId,
        offer: Offer,
        into: SpanMut,
    ) -> bool {
        let Offer([serial, source, len]) = offer;
        let transfer = &wire.inbox.control().transfers[slot_of(serial)];
        if serial == 0
            || serial & STANDBY != 0
            || !(1..=MAX_LEN.min(len as usize)).contains(&into.len())
            || transfer.offer.each_ref().map(|word| word.load(Acquire)) != offer.0
            || self.queue.iter().any(|pull| slot_of(pull.serial) == slot_of(serial))
        {
            return false;
        }
        let (ticket, chunks) =
            (self.last_ticket.checked_add(1).unwrap_or(NO_TICKET + 1), Chunks::of(into.len()));
        self.last_ticket = ticket;
        Claims::open(&transfer.claim, ticket, chunks);
        if chunks.count > 1 && !self.is_alone {
            let address = into.as_mut_ptr().expose_provenance() as u64;
            let invitation = Invitation { serial, ticket, address, len: into.len() as u64 };
            let (header, body) = invitation.encode();
            let _alone_if_full = wire.send(Frame::new(header, body.as_bytes()));
        }
        let pull = Pull { id, serial, source, into, chunks, ticket, front: 0, has_failed: false };
        self.queue.push_back(pull);
        true
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub(super) fn has_work(&self, wire: &Wire) -> bool {
        self.queue.iter().any(|pull| pull.need(wire) != Ok(Need::Wait))
    }

    /// Reads at most one chunk. Returns `None` if there is none to read.
    pub(super) fn read(
        &mut self,
        wire: &Wire,
        process: Process,
    ) -> Result<Option<Result<(), Failure>>, LinkError> {
        // The back halves are left to the sender for as long as there is anything else to do.
        for own_half in [true, false] {
            for pull in &mut self.queue {
                if own_half && pull.front >= pull.chunks.count.div_ceil(2) {
                    continue;
                }
                if let Need::Read(claims) = pull.need(wire)? {
                    let outcome = pull.read(wire, process, claims);
                    return Ok(Some(outcome.inspect_err(|_| pull.give_up(wire))));
                }
            }
        }
        Ok(None)
    }

    /// Reports the pulls that have ended, up to the first that still has chunks to read.
    pub(super) fn report(
        &mut self,
        wire: &Wire,
        mut pulled: impl FnMut(PullId, bool),
    ) -> Result<bool, LinkError> {
        let (before, mut index) = (self.queue.len(), 0);
        while let Some(pull) = self.queue.get(index) {
            match pull.need(wire)? {
                Need::Read(_) => break,
                Need::Wait => index += 1,
                Need::Report => {
                    pulled(pull.id, !pull.has_failed);
                    self.queue.remove(index);
                }
            }
        }
        Ok(self.queue.len() < before)
    }

    pub(super) fn abandon(&mut self, wire: &Wire, id: PullId) {
        let index = self.queue.iter().position(|pull| pull.id == id);
        if let Some(mut pull) = index.and_then(|index| self.queue.remove(index)) {
            pull.give_up(wire);
            pull.await_sender(wire);
        }
    }

    pub(super) fn abandon_all(&mut self, wire: &Wire, mut abandoned: impl FnMut(PullId)) {
        self.queue.iter_mut().for_each(|pull| pull.give_up(wire));
        for pull in self.queue.drain(..) {
            pull.await_sender(wire);
            abandoned(pull.id);
        }
    }
}
