//! Adding many successes at once.

use std::fmt;

use crate::entry::Completion;

/// Room for successes at the back of a queue; see [`batch`](crate::CompletionQueue::batch). They
/// join the queue when this is dropped.
pub struct Batch<'q, T, S> {
    pub(crate) slots: &'q mut [Option<Completion<T, S>>],
    pub(crate) filled: usize,
    pub(crate) tail: &'q mut usize,
}

impl<T, S> Batch<'_, T, S> {
    /// The number of successes added.
    #[inline]
    pub fn filled(&self) -> usize {
        self.filled
    }

    /// Whether the room is used up.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.filled >= self.slots.len()
    }

    /// Adds a success.
    ///
    /// # Panics
    /// If the batch [is full](Self::is_full).
    #[inline(always)]
    pub fn push(&mut self, completion: Completion<T, S>) {
        self.slots[self.filled] = Some(completion);
        self.filled += 1;
    }
}

impl<T, S> Drop for Batch<'_, T, S> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.tail += self.filled;
    }
}

impl<T, S> fmt::Debug for Batch<'_, T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("filled", &self.filled).finish_non_exhaustive()
    }
}
