//! Serves peers' writes, reads and atomics.

use tagwire_transport::{LinkId, View};
use zerocopy::TryFromBytes;

use crate::credit::Credit;
use crate::rendezvous::{Inbound, Purpose};
use crate::wire::{ATOMIC_PIECE, Arrived, Status, Transfer, Violation, flag, kind, status_header};
use crate::{
    Access, AtomicOp, Channel, Counted, Detail, EndpointId, Engine, Gather, OpKind, Peer, RegionId,
    Report, Scalar, Scatter, Tag, When,
};

/// A peer's read or write, as this side's program sees it once it has ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Served {
    /// `None` for a read.
    written: Option<RegionId>,
    offset: usize,
    len: usize,
    data: Option<u64>,
}

impl Served {
    pub(super) fn new(
        region: RegionId,
        frame: &Arrived<'_>,
        transfer: Transfer,
        len: usize,
    ) -> Self {
        let written =
            matches!(frame.header.kind, kind::WRITE | kind::WRITE_RANGES).then_some(region);
        let has_data = frame.has(flag::DATA) && frame.header.kind != kind::READ;
        Self { written, offset: transfer.offset, len, data: has_data.then_some(transfer.data) }
    }
}

impl Engine {
    /// Reads the front of an RMA request and charges it to its sender's credit.
    fn admit_access(&mut self, frame: &mut Arrived<'_>) -> Result<Transfer, Violation> {
        let transfer: Transfer = frame.read()?;
        self.spend(frame.link, Credit::ENVELOPE)?;
        if frame.header.kind != kind::ATOMIC || transfer.data == 0 {
            self.links[frame.link].traffic().count_received(1, transfer.len);
        }
        Ok(transfer)
    }

    pub(crate) fn on_write(&mut self, mut frame: Arrived<'_>) -> Result<(), Violation> {
        let transfer @ Transfer { offset, len, .. } = self.admit_access(&mut frame)?;
        let located = self.regions.locate(frame.header.word, offset, len, Access::WRITE);
        let served = |region| Some(Served::new(region, &frame, transfer, len));
        let to = located.map(|(region, memory)| (region, memory.into(), served(region)));
        self.serve_write(frame, transfer, to, 1)
    }

    /// Lands a write whose envelopes are spent, or drops it if it was refused.
    pub(super) fn serve_write(
        &mut self,
        mut frame: Arrived<'_>,
        transfer: Transfer,
        to: Result<(RegionId, Scatter, Option<Served>), Status>,
        envelopes: usize,
    ) -> Result<(), Violation> {
        let key = self.open_transfer(&mut frame, transfer)?;
        match to {
            Ok((region, memory, served)) => {
                let state = &mut self.regions.table[region];
                state.pulled_into |= frame.has(flag::OFFERED | flag::STANDBY);
                state.writes.add(key, |key| self.inbound.get(key).is_some_and(Inbound::is_write));
                self.hold_for(key, envelopes);
                self.land_for(key, Purpose::Write(served), memory, frame);
            }
            Err(status) => self.land_for(key, Purpose::Dropped(status), Scatter::default(), frame),
        }
        Ok(())
    }

    /// Answers the read with this name, whose envelopes are spent.
    pub(super) fn serve_read(
        &mut self,
        read: (LinkId, u64),
        region: RegionId,
        source: Gather,
        served: Option<Served>,
        envelopes: usize,
    ) {
        let key = self.post_reply(read, source, served, envelopes);
        self.regions.table[region].reads.add(key, |key| self.outbound.get(key).is_some());
    }

    pub(crate) fn on_read(&mut self, mut frame: Arrived<'_>) -> Result<(), Violation> {
        let transfer @ Transfer { id: to, offset, len, .. } = self.admit_access(&mut frame)?;
        let id = frame.link;
        match self.regions.locate(frame.header.word, offset, len, Access::READ) {
            Ok((region, memory)) => {
                let served = Served::new(region, &frame, transfer, len);
                self.serve_read((id, to), region, memory.view().into(), Some(served), 1);
            }
            Err(status) => self.links.tell(id, status_header(kind::DONE, to, status), &[]),
        }
        Ok(())
    }

    /// Applies one piece of an atomic. Each piece names the whole range, so that an access that
    /// is not allowed touches nothing.
    pub(crate) fn on_atomic(&mut self, mut frame: Arrived<'_>) -> Result<(), Violation> {
        const MALFORMED: Violation = Violation("it sent a malformed atomic");
        let Transfer { id: to, len, data: position, offset } = self.admit_access(&mut frame)?;
        let [op, scalar] = frame.header.short.to_le_bytes();
        let op = AtomicOp::try_read_from_bytes(&[op]).or(Err(MALFORMED))?;
        let scalar = Scalar::try_read_from_bytes(&[scalar]).or(Err(MALFORMED))?;
        let (position, fetching) = (position as usize, frame.has(flag::FETCHING));
        let piece = len.checked_sub(position).ok_or(MALFORMED)?.min(ATOMIC_PIECE);
        let operand_len = if op == AtomicOp::Read { 0 } else { piece };
        let compare_len = frame.body.len().checked_sub(operand_len).ok_or(MALFORMED)?;
        op.validate(scalar, operand_len, compare_len, fetching.then_some(piece))
            .or(Err(MALFORMED))?;

        let changes = op != AtomicOp::Read;
        let access = if changes { Access::WRITE } else { Access::NONE };
        let access = access | if fetching { Access::READ } else { Access::NONE };
        let link = &mut self.links[frame.link];
        let located = match link.accesses.atomic_status {
            failed if failed != Status::Ok && position > 0 => Err(failed),
            _ => self.regions.locate_atomic(frame.header.word, (offset, len), access, scalar),
        };
        link.accesses.atomic_status = located.err().unwrap_or(Status::Ok);
        let (endpoint, status, last) =
            (link.endpoint, link.accesses.atomic_status, position + piece == len);

        let mut old = [0; ATOMIC_PIECE];
        let mut result: &[u8] = &[];
        if let Ok((region, memory)) = located {
            let mut arguments = [0; 2 * ATOMIC_PIECE];
            frame.body.copy_to(&mut arguments);
            let (operands, comparands) = arguments.split_at(piece);
            if let Some(window) = &self.regions.table[region].window {
                window.apply(
                    (op, scalar),
                    offset + position,
                    [operands, comparands],
                    &mut old[..piece],
                );
            } else {
                let memory = memory.skip(position).take(piece);
                memory.view().copy_to(&mut old);
                if changes {
                    let mut new = old;
                    op.apply(scalar, &mut new[..piece], operands, comparands);
                    memory.fill_from(View::from(&new[..]));
                }
            }
            if fetching {
                result = &old[..piece];
            }
            if last {
                let counted = if fetching { Counted::RemoteRead } else { Counted::RemoteWrite };
                self.count_access(endpoint, counted, changes.then_some(region));
            }
        }
        if last || !result.is_empty() {
            let kind = if last { kind::DONE } else { kind::RESULT };
            self.links.tell(frame.link, status_header(kind, to, status), result);
        }
        Ok(())
    }

    /// Counts a peer's read or write that has ended, and queues its completion if it has data.
    pub(crate) fn finish_access(
        &mut self,
        (endpoint, peer): (EndpointId, Peer),
        served: Option<Served>,
        succeeded: bool,
    ) {
        let Some(Served { written, offset, len, data }) = served else { return };
        let (counted, kind) = match written {
            Some(_) => (Counted::RemoteWrite, OpKind::RemoteWrite),
            None => (Counted::RemoteRead, OpKind::RemoteRead),
        };
        if !succeeded {
            return self.count(endpoint, counted, false);
        }
        self.count_access(endpoint, counted, written);
        if data.is_some() {
            let queue = self.endpoints[endpoint].queues.recv;
            let report = Report { queue, context: 0, cookie: 0, when: When::Always };
            let mut detail = Detail::received(&report, Channel::Untagged, Tag(0), len, data);
            (detail.kind, detail.offset) = (kind, offset);
            self.hold_until_read(peer, &mut detail);
            self.queues.succeed(&report, Some(peer), detail);
        }
    }

    fn count_access(&mut self, endpoint: EndpointId, counted: Counted, changed: Option<RegionId>) {
        self.count(endpoint, counted, true);
        let counter = changed.and_then(|region| self.regions.table.get(region)?.counter);
        self.counters.count(counter, 1, true);
    }
}
