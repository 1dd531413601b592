//! The short path of a blocking access to a mapped window, which makes no operation.

use std::borrow::BorrowMut;

use tagwire_engine::Engine;
use tagwire_engine::internal::Place;
use zerocopy::IntoBytes;

use crate::{Atomic, AtomicOp, Endpoint, Peer, QueueId, RmaOptions, Worker};

impl Worker {
    /// Comes before an operation that reports to `queue`. A shared endpoint's thread keeps up by itself.
    #[inline(always)]
    pub(crate) fn keep_up(&mut self, queue: QueueId) {
        if self.runtime.engine().has_attachments() && queue != self.shared {
            self.runtime.keep_up();
        }
    }
}

/// Each call returns whether it has done the access. If not, the general path does, or fails it.
impl<W: BorrowMut<Worker>> Endpoint<W> {
    #[inline(always)]
    pub(crate) fn write_mapped(&mut self, peer: Peer, at: &RmaOptions, data: &[u8]) -> bool {
        self.for_short_path(peer, at).is_some_and(|(engine, at)| engine.write_mapped(at, data))
    }

    #[inline(always)]
    pub(crate) fn read_mapped(&mut self, peer: Peer, at: &RmaOptions, into: &mut [u8]) -> bool {
        self.for_short_path(peer, at).is_some_and(|(engine, at)| engine.read_mapped(at, into))
    }

    /// For an atomic on one element that is defined on every type. Gives the old value.
    #[inline(always)]
    pub(crate) fn fetch_mapped<T: Atomic>(
        &mut self,
        (peer, at): (Peer, &RmaOptions),
        op: AtomicOp,
        operand: T,
        comparand: &[T],
    ) -> Option<T> {
        let ((engine, at), mut old) = (self.for_short_path(peer, at)?, operand);
        let arguments = [operand.as_bytes(), comparand.as_bytes()];
        engine.fetch_mapped(at, (op, T::SCALAR), arguments, old.as_mut_bytes()).then_some(old)
    }

    #[inline(always)]
    fn for_short_path(&mut self, peer: Peer, at: &RmaOptions) -> Option<(&mut Engine, Place)> {
        let place = Place { endpoint: self.id, peer, key: at.key, offset: at.offset };
        let is_plain = at.data.is_none() && !at.common.fence && at.common.trigger.is_none();
        if !is_plain || !self.runtime.engine().has_attachments() {
            return None;
        }
        self.runtime.keep_up();
        Some((self.runtime.parts().ok()?.0, place))
    }
}
