//! A receive that has matched, up to its completion.

use tagwire_transport::View;

use super::receive::RecvStage;
use crate::memory::{Block, Store};
use crate::message::Message;
use crate::slab::{self, Handle, InKey, RecvKey};
use crate::wire::Status;
use crate::{Detail, Engine, Error, OpKind, Report, Scatter, When};

/// A receive's claim on one message.
#[derive(Debug)]
pub(crate) struct Receiver {
    pub(super) into: Scatter,
    pub(super) capacity: usize,
    pub(super) report: Report,
    pub(super) origin: Origin,
    /// Its buffer is `block`, which the engine makes when it has to, or takes over from a store.
    pub(super) makes_buffer: bool,
    pub(super) block: Option<Block>,
    pub(super) drops_message: bool,
}

#[derive(Debug)]
pub(super) enum Origin {
    Plain,
    Discard,
    /// Like a discard that nobody posted, so it is neither reported nor counted.
    Drop,
    Retractable(RecvKey),
    Part {
        of: RecvKey,
        offset: usize,
    },
}

impl Receiver {
    #[inline]
    pub(super) fn new(into: Scatter, report: Report, origin: Origin) -> Self {
        let capacity = into.capacity();
        let (makes_buffer, block, drops_message) = (false, None, false);
        Self { into, capacity, report, origin, makes_buffer, block, drops_message }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    pub(crate) fn report(&self) -> &Report {
        &self.report
    }

    pub(crate) fn makes_buffer(&self) -> bool {
        self.makes_buffer
    }

    pub(crate) fn drops_message(&self) -> bool {
        self.drops_message
    }

    pub(crate) fn is_retractable(&self) -> bool {
        matches!(self.origin, Origin::Retractable(_))
    }

    /// Gives its memory to the transfer that fills it.
    pub(crate) fn take_memory(&mut self) -> Scatter {
        std::mem::take(&mut self.into)
    }

    /// Takes a store's block for the buffer that it makes. Returns whether it lacks none now.
    pub(crate) fn adopt(&mut self, store: Option<&mut Store>) -> bool {
        if self.makes_buffer {
            self.block = store.and_then(Store::take_block);
        }
        self.block.is_some() || !self.makes_buffer
    }

    pub(super) fn is_discard(&self) -> bool {
        matches!(self.origin, Origin::Discard | Origin::Drop)
    }

    /// Makes the buffer, if that is the engine's job.
    #[inline]
    pub(crate) fn provide(&mut self) -> Result<(), Error> {
        if self.makes_buffer {
            let block = Block::new(self.capacity).ok_or_else(Error::out_of_memory)?;
            (self.into, self.block) = (block.span().take(self.capacity).into(), Some(block));
        }
        Ok(())
    }
}

impl Engine {
    /// Lets a retractable receive find the transfer that lands its message.
    pub(crate) fn note_landing(&mut self, receiver: &Receiver, transfer: InKey) {
        if let Origin::Retractable(of) = receiver.origin {
            self.receives.table[of].stage = RecvStage::Matched(Some(transfer));
        }
    }

    /// Completes a receive with a stored payload. A receive that makes its buffer takes the block.
    pub(crate) fn empty_store(
        &mut self,
        mut receiver: Receiver,
        message: &Message,
        mut store: Store,
    ) -> Status {
        receiver.adopt(Some(&mut store));
        let copied = if receiver.block.is_some() || receiver.is_discard() {
            Ok(())
        } else {
            receiver.provide().and_then(|()| store.copy_to(&mut receiver.into))
        };
        let status = if copied.is_ok() { Status::Ok } else { Status::NoMemory };
        let arrived = copied.map(|()| store.len());
        self.endpoints[message.endpoint].budget.release(store);
        self.finish_receive(receiver, message, arrived);
        status
    }

    /// Completes a receive with the whole of what is left of its message.
    pub(crate) fn fill_receive(
        &mut self,
        mut receiver: Receiver,
        message: &Message,
        bytes: View<'_>,
    ) {
        let provided = receiver.provide();
        receiver.into.write(bytes);
        self.finish_receive(receiver, message, provided.map(|()| bytes.len()));
    }

    /// Completes a receive. `arrived` is how many bytes of the message came.
    pub(crate) fn finish_receive(
        &mut self,
        receiver: Receiver,
        message: &Message,
        arrived: Result<usize, Error>,
    ) {
        let is_discard = receiver.is_discard();
        let Receiver { capacity, report, origin, block, .. } = receiver;
        let available = arrived.as_ref().ok().map(|&arrived| arrived.min(capacity));
        let outcome = match (arrived, available) {
            (Err(error), ..) => Err(error.about(message.peer)),
            (_, Some(kept)) if kept < message.len && !is_discard => {
                Err(Error::truncated(message.peer, message.len, kept))
            }
            _ => Ok(()),
        };
        let succeeded = outcome.is_ok();
        let reported = !succeeded || report.when != When::Failed;
        let len = available.map_or(0, |_| message.len);
        let mut detail = Detail::received(&report, message.channel, message.tag, len, message.data);
        let (mut counted, mut part_of) = (true, None);
        match (origin, available) {
            (Origin::Drop, _) => return,
            (Origin::Plain, Some(kept)) if reported => {
                if let Some(block) = block {
                    detail.offset = self.receives.sized.insert((block, kept)).bits() as usize;
                }
            }
            (Origin::Retractable(key), Some(available)) => {
                let receive = &mut self.receives.table[key];
                receive.stage = RecvStage::Finished { message: *message, available };
                receive.block = block;
                counted = false;
            }
            (Origin::Retractable(key), None) => drop(self.receives.table.remove(key)),
            (Origin::Part { of, offset }, _) => {
                (detail.kind, detail.offset, part_of) = (OpKind::RecvPart, offset, Some(of));
                if reported && self.queue(report.queue).is_ok() {
                    self.hold_until_read(message.peer, &mut detail);
                }
            }
            _ => {}
        }

        self.queues.finish(&report, Some(message.peer), detail, outcome);
        if counted {
            self.count_receives(message.endpoint, message.channel, 1, succeeded);
        }
        if let Some(key) = part_of {
            self.receives.table[key].landing -= 1;
            self.release_if_drained(key);
        }
    }

    /// Collects the buffer that the engine made for a completed [`Target::Sized`](crate::Target::Sized) receive.
    pub fn take_sized(&mut self, detail: &Detail) -> Option<Vec<u8>> {
        let (block, len) = self.receives.sized.remove(slab::parse(detail.offset as u64)?)?;
        Some(block.into_vec(len))
    }
}
