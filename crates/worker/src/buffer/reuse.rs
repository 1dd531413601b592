//! Pins a large vector when it comes back for a second operation. The buffer owns both the memory
//! and the pin, so the pin cannot outlast the pages, and a buffer that is used once pays nothing.

use std::sync::PoisonError;

use super::Buffer;
use super::container::Uses;
use crate::Worker;

/// Copying less costs little, and pinning it would spend the locked-memory limit on small gains.
pub(crate) const WORTH_KEEPING: usize = 64 << 10;
/// Pinning touches every page, so the part in use must be at least this share of the whole.
const LEAST_SHARE: usize = 16;

impl Buffer {
    /// Precedes each operation on the buffer.
    #[inline(always)]
    pub(crate) fn note_use(&mut self, worker: &mut Worker) {
        if self.len() >= WORTH_KEEPING {
            self.note_large_use(worker);
        }
    }

    #[cold]
    fn note_large_use(&mut self, worker: &mut Worker) {
        let uses = self.kind.uses;
        self.kind = (self.kind.after_use)();
        if uses != Uses::One || !tagwire_runtime::pins_survive_forks() {
            return;
        }
        let shared = self.shared();
        let whole = shared.as_ref().map_or(&*self, |shared| &shared.whole);
        let is_pinned = shared.as_ref().is_some_and(|shared| {
            shared.pin.lock().unwrap_or_else(PoisonError::into_inner).is_some()
        });
        // The pages of any other owner, such as a mapped file, could be replaced under the pin.
        if is_pinned || !whole.kind.is_vec || whole.bounds.len() / LEAST_SHARE > self.len() {
            return;
        }
        let Ok((_, wire)) = worker.runtime.parts() else { return };
        // SAFETY: the pin is dropped before the memory is freed, and does not touch the bytes.
        if let Some(pin) = wire.pin(unsafe { crate::raw::span_mut(whole.bounds) }) {
            *self.share().pin.lock().unwrap_or_else(PoisonError::into_inner) = Some(pin);
        }
    }
}
