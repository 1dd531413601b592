//! Serves peers' writes, reads and atomics.

use tagwire_transport::View;

use crate::arrival::Arrived;
use crate::budget::Credit;
use crate::frames::{ATOMIC_PIECE, Status, Transfer, Violation, flag, kind, status_header};
use crate::inbound::Purpose;
use crate::outbound::{Job, Outbound};
use crate::region::is_write;
use crate::{
    Access, AtomicOp, Channel, Counted, Detail, EndpointId, Engine, OpKind, Peer, RegionId, Report,
    Scalar, Tag, When,
};

impl Engine {
    /// Reads the front of an RMA request and charges it to its sender's credit.
    fn admit_access(&mut self, frame: &mut Arrived<'_>) -> Result<Transfer, Violation> {
        let transfer: Transfer = frame.read()?;
        self.spend(frame.link, Credit::ENVELOPE)?;
        if frame.header.kind != kind::ATOMIC || transfer.data == 0 {
            self.links[frame.link].traffic.count_received(1, transfer.len);
        }
        Ok(transfer)
    }

    pub(crate) fn on_write(&mut self, mut frame: Arrived<'_>) -> Result<(), Violation> {
        let transfer = self.admit_access(&mut frame)?;
        let Transfer { offset, len, .. } = transfer;
        let key = self.open_transfer(&mut frame, transfer)?;
        let inbound = &mut self.inbound[key];
        match self.regions.locate(frame.header.word, offset, len, Access::WRITE) {
            Ok((region, memory)) => {
                let data = frame.has(flag::DATA).then_some(transfer.data);
                inbound.purpose = Purpose::Write { region, offset, data };
                inbound.landing = memory.into();
                let region = &mut self.regions.table[region];
                region.pulled_into |= frame.has(flag::OFFERED);
                region.writes.add(key, |key| is_write(&self.inbound, key));
            }
            Err(status) => inbound.purpose = Purpose::Dropped(status),
        }
        self.proceed(key);
        self.land_frame(key, frame);
        Ok(())
    }

    pub(crate) fn on_read(&mut self, mut frame: Arrived<'_>) -> Result<(), Violation> {
        let Transfer { id: to, offset, len, .. } = self.admit_access(&mut frame)?;
        let id = frame.link;
        self.heed_ping(id, frame.header.word, offset, len);
        match self.regions.locate(frame.header.word, offset, len, Access::READ) {
            Ok((region, memory)) => {
                let link = &mut self.links[id];
                let (job, peer) = (Job::Reply { to }, link.peer);
                let reply = Outbound::new(link.endpoint, peer, job, memory.view().into());
                let key = self.outbound.insert(Outbound { link: Some(id), ..reply });
                self.regions.table[region].reads.add(key, |key| self.outbound.get(key).is_some());
                link.streams.push_back(key);
                link.unfinished += 1;
                self.links.list(id);
                self.hold(peer);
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
        let (op, scalar) = AtomicOp::parse(op).zip(Scalar::parse(scalar)).ok_or(MALFORMED)?;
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
        let located = match link.atomic_status {
            failed if failed != Status::Ok && position > 0 => Err(failed),
            _ => self.regions.locate(frame.header.word, offset, len, access),
        };
        link.atomic_status = located.err().unwrap_or(Status::Ok);
        let (endpoint, status, last) = (link.endpoint, link.atomic_status, position + piece == len);

        let mut old = [0; ATOMIC_PIECE];
        let mut result: &[u8] = &[];
        if let Ok((region, memory)) = located {
            let memory = memory.skip(position).take(piece);
            memory.view().copy_to(&mut old);
            if changes {
                let (mut new, mut arguments) = (old, [0; 2 * ATOMIC_PIECE]);
                frame.body.copy_to(&mut arguments);
                let (operands, comparands) = arguments.split_at(piece);
                op.apply(scalar, &mut new[..piece], operands, comparands);
                memory.fill_from(View::from(&new[..]));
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

    pub(crate) fn count_access(
        &mut self,
        endpoint: EndpointId,
        counted: Counted,
        changed: Option<RegionId>,
    ) {
        self.count(endpoint, counted, true);
        let counter = changed.and_then(|region| self.regions.table.get(region)?.counter);
        self.counters.count(counter, true);
    }

    /// Queues the completion of a peer's write with data.
    pub(crate) fn report_write(
        &mut self,
        endpoint: EndpointId,
        peer: Peer,
        offset: usize,
        len: usize,
        data: Option<u64>,
    ) {
        let queue = self.endpoints[endpoint].queues.recv;
        let report = Report { queue, context: 0, cookie: 0, when: When::Always };
        let mut detail = Detail::new(&report, OpKind::RemoteWrite, len).of_message(
            Channel::Untagged,
            Tag(0),
            data,
        );
        (detail.offset, detail.holds_envelope) = (offset, true);
        self.hold(peer);
        self.queues.succeed(&report, Some(peer), detail);
    }
}
