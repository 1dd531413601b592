//! Sends this side's writes, reads and atomics, and takes what they fetch.

use tagwire_transport::{Frame, Header, Sent, View};
use zerocopy::IntoBytes;

use super::region::Regions;
use crate::credit::Credit;
use crate::engine::Sender;
use crate::link::Step;
use crate::rendezvous::Purpose;
use crate::slab::{Handle, OutKey};
use crate::wire::{ATOMIC_PIECE, Arrived, Status, Transfer, Violation, flag, header, kind};
use crate::{Action, Engine, RemoteKey, Scatter, Wire};

/// A link's part.
#[derive(Debug, Default)]
pub(crate) struct Accesses {
    /// Reads that were given up and whose replies may still come.
    orphaned_reads: usize,
    /// The outcome so far of the peer's atomic that is arriving in pieces.
    pub(super) atomic_status: Status,
}

impl Accesses {
    pub(crate) fn orphan_read(&mut self) {
        self.orphaned_reads += 1;
    }
}

impl<W: Wire> Sender<'_, W> {
    pub(crate) fn write(
        &mut self,
        key: OutKey,
        region: RemoteKey,
        offset: usize,
        data: Option<u64>,
    ) -> Step {
        let flags = flag::ACK_ARRIVAL | if data.is_some() { flag::DATA } else { 0 };
        let header = Header { flags, ..header(kind::WRITE, region.to_bits()) };
        let transfer = Transfer { offset, data: data.unwrap_or(0), ..Transfer::default() };
        self.announce(key, header, transfer, Credit::ENVELOPE, true)
    }

    pub(crate) fn read(&mut self, key: OutKey, region: RemoteKey, offset: usize) -> Step {
        let transfer =
            Transfer { id: key.bits(), len: self.engine.outbound[key].len(), data: 0, offset };
        self.ask(key, header(kind::READ, region.to_bits()), transfer.as_bytes(), Credit::ENVELOPE)
    }

    /// Sends the one frame of a read.
    pub(crate) fn ask(&mut self, key: OutKey, header: Header, body: &[u8], cost: Credit) -> Step {
        if !self.emit(key, header, body, 0) {
            return Step::Full;
        }
        self.begin(key, cost, true);
        self.engine.all_sent(self.id, key);
        Step::Moved
    }

    /// Sends the next piece.
    pub(crate) fn atomic(&mut self, key: OutKey) -> Step {
        let Engine { outbound, links, regions: Regions { piece: body, .. }, .. } =
            &mut *self.engine;
        let op = &mut outbound[key];
        let Some(&Action::Atomic {
            key: region,
            offset,
            op: operation,
            scalar,
            ref compare,
            ref fetch,
        }) = op.action()
        else {
            return Step::Idle;
        };
        let (len, piece) = (op.len(), op.unsent().min(ATOMIC_PIECE));
        let transfer = Transfer { id: key.bits(), len, data: (len - op.unsent()) as u64, offset };
        let header = Header {
            flags: if fetch.is_some() { flag::FETCHING } else { 0 },
            short: u16::from_le_bytes([operation as u8, scalar as u8]),
            ..header(kind::ATOMIC, region.to_bits())
        };
        body.clear();
        body.extend_from_slice(transfer.as_bytes());
        op.source().pack(piece, body);
        compare.pack(piece, body);
        if links[self.id].send(self.wire, self.id, Frame::new(header, body), self.pace)
            == Sent::Full
        {
            return Step::Full;
        }
        if let Some(Action::Atomic { compare, .. }) = op.action_mut() {
            compare.advance(piece);
        }
        op.advance(piece);
        let is_last = op.unsent() == 0;
        self.begin(key, Credit::ENVELOPE, true);
        if is_last {
            self.engine.all_sent(self.id, key);
        }
        Step::Moved
    }
}

impl Action {
    /// Takes the old values in an answer, if this is an atomic that fetches.
    pub(crate) fn take_results(
        &mut self,
        values: View<'_>,
        is_last: bool,
    ) -> Result<(), Violation> {
        if let Self::Atomic { fetch: Some(into), .. } = self {
            if values.len() > into.room() || is_last && values.len() < into.room() {
                return Err(Violation("it sent the wrong number of results for an atomic"));
            }
            into.write(values);
        }
        Ok(())
    }
}

impl Engine {
    pub(crate) fn on_reply(&mut self, mut frame: Arrived<'_>) -> Result<(), Violation> {
        const UNASKED: Violation = Violation("it replied to a read that was not asked of it");
        let transfer: Transfer = frame.read()?;
        let read = self.named_op(&frame)?;
        if let Some(read) = read {
            let op = &self.outbound[read];
            let waits = op.is_sent() && matches!(op.action(), Some(Action::Read { .. }));
            if !waits || op.len() != transfer.len {
                return Err(UNASKED);
            }
        } else {
            let orphans = &mut self.links[frame.link].accesses.orphaned_reads;
            *orphans = orphans.checked_sub(1).ok_or(UNASKED)?;
        }
        let key = self.open_transfer(&mut frame, transfer)?;
        let (mut purpose, mut memory) = (Purpose::Dropped(Status::Ok), Scatter::default());
        if let Some(read) = read
            && let Some(Action::Read { into, .. }) = self.outbound[read].action_mut()
        {
            (purpose, memory) = (Purpose::Reply(read), std::mem::take(into));
            self.outbound[read].answered_by(key);
        }
        self.land_for(key, purpose, memory, frame);
        Ok(())
    }
}
