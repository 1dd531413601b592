//! The sender's side: what it has offered, and the chunks that it writes when invited.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{AcqRel, Release, SeqCst};

use tagwire_transport::{LinkError, Offer, Span};

use super::atomic::fence;
use super::claim::{Chunks, Claims};
use super::cursor::{Cursor, STANDBY};
use super::process::{Failure, Process};
use super::{Invitation, slot_of};
use crate::layout::TRANSFERS;
use crate::link::Wire;

#[derive(Debug, Default)]
pub(super) struct Offers {
    /// By slot: the serial number, which is 0 if the slot is free, and the memory.
    table: Vec<(u64, Span)>,
    made: u64,
    /// At most one for each offer, and valid for it.
    invitations: VecDeque<Invitation>,
}

impl Offers {
    /// A standby offer is numbered by the bodies sent before it, which cannot come round while the
    /// receiver is held up between a read and its claim.
    pub(super) fn make(
        &mut self,
        wire: &Wire,
        source: Span,
        standby: Option<u64>,
    ) -> Option<Offer> {
        let free = self.table.iter().position(|&(serial, _)| serial == 0);
        let slot = free.or_else(|| {
            (self.table.len() < TRANSFERS).then(|| {
                self.table.push((0, Span::EMPTY));
                self.table.len() - 1
            })
        })?;
        self.made += 1;
        let mark = if standby.is_some() { STANDBY } else { 0 };
        let serial = mark | (standby.unwrap_or(self.made) * TRANSFERS as u64 + slot as u64);
        self.table[slot] = (serial, source);
        let first = if standby.is_some() { Cursor::start(serial) } else { serial };
        let (address, len) = (source.as_ptr().expose_provenance() as u64, source.len() as u64);
        let shared = &wire.outbox.control().transfers[slot].offer;
        for (shared, word) in shared.iter().zip([first, address, len]) {
            shared.store(word, Release);
        }
        Some(Offer([serial, address, len]))
    }

    /// Claims the `count` bytes from `at` of a standby offer. If the peer has taken them, it says up
    /// to where; and `None` if the cursor is where no correct peer would have put it.
    pub(super) fn claim(
        &self,
        wire: &Wire,
        serial: u64,
        at: usize,
        count: usize,
    ) -> Result<(), Option<usize>> {
        let len = self.source(serial).map_or(0, Span::len);
        if at.saturating_add(count) > len {
            return Err(None);
        }
        let cursor =
            Cursor::new(&wire.outbox.control().transfers[slot_of(serial)].offer[0], serial);
        cursor.claim(at, count).map_err(|taken| taken.filter(|end| (at + 1..=len).contains(end)))
    }

    fn source(&self, serial: u64) -> Option<Span> {
        let &(current, source) = self.table.get(slot_of(serial))?;
        (serial != 0 && serial == current).then_some(source)
    }

    pub(super) fn revoke(&mut self, wire: &Wire, serial: u64) {
        if self.source(serial).is_some() {
            self.table[slot_of(serial)].0 = 0;
            self.invitations.retain(|invitation| invitation.serial != serial);
            wire.outbox.control().transfers[slot_of(serial)].offer[0].swap(0, AcqRel);
            // A reader that sees any later change to the memory must see the revocation too.
            fence(SeqCst);
        }
    }

    pub(super) fn revoke_all(&mut self, wire: &Wire) {
        for slot in 0..self.table.len() {
            self.revoke(wire, self.table[slot].0);
        }
    }

    pub(super) fn accept(&mut self, invitation: Invitation) -> Result<(), LinkError> {
        // The offer may have been revoked while the invitation was on its way.
        let Some(source) = self.source(invitation.serial) else { return Ok(()) };
        if !(1..=source.len() as u64).contains(&invitation.len) {
            return Err(LinkError::Protocol(format!(
                "the peer asked for {} bytes of an offer of {}",
                invitation.len,
                source.len()
            )));
        }
        self.invitations.retain(|earlier| earlier.serial != invitation.serial);
        self.invitations.push_back(invitation);
        Ok(())
    }

    pub(super) fn has_standby(&self) -> bool {
        self.table.iter().any(|&(serial, _)| serial & STANDBY != 0)
    }

    pub(super) fn is_invited(&self) -> bool {
        !self.invitations.is_empty()
    }

    /// Writes at most one chunk for the oldest invitation. Declines it without a `process`.
    pub(super) fn help(&mut self, wire: &Wire, process: Option<Process>) -> Result<(), Failure> {
        let Some(invitation) = self.invitations.pop_front() else { return Ok(()) };
        let (Some(process), Some(source)) = (process, self.source(invitation.serial)) else {
            return Ok(());
        };
        let source = source.take(invitation.len as usize);
        let chunks = Chunks::of(source.len());
        let word = &wire.outbox.control().transfers[slot_of(invitation.serial)].claim;
        let claims = Claims::load(word);
        let is_granted = claims.ticket == invitation.ticket && !claims.withdrawn && !claims.writing;
        if !is_granted || claims.front >= claims.back || claims.back > chunks.count {
            return Ok(());
        }
        let index = claims.back - 1;
        if !claims.replace(word, Claims { back: index, writing: true, ..claims }) {
            self.invitations.push_front(invitation);
            return Ok(());
        }
        let offset = chunks.offset(index);
        let address = invitation.address.wrapping_add(offset as u64);
        // A peer that has hung up has stopped waiting for this chunk.
        let written = if wire.peer.is_gone() {
            Err(Failure::Missing)
        } else {
            process.write(address, source.skip(offset).take(chunks.size))
        };
        Claims::end_write(word, written.is_ok());
        wire.notify();
        if written.is_ok() && index > claims.front {
            self.invitations.push_front(invitation);
        }
        written
    }
}
