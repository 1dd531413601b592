//! Taking many receives off the front of a queue.

use std::{fmt, mem};

use crate::list::{List, NIL};
use crate::pattern::{Envelope, Pattern};

/// Matches messages that arrive in the order of their receives, with less work for each than
/// [`Posted::take_if`](crate::Posted::take_if). See [`Posted::in_order`](crate::Posted::in_order).
pub struct InOrder<'q, S, T> {
    home: &'q mut List<Pattern<S>, T>,
    /// Moved here, so that the compiler knows that nothing else writes to it.
    list: List<Pattern<S>, T>,
    next: u32,
    last: u32,
    taken: u32,
}

impl<'q, S: Copy + Eq, T> InOrder<'q, S, T> {
    #[inline(always)]
    pub(crate) fn new(home: &'q mut List<Pattern<S>, T>, is_usable: bool) -> Self {
        let list = mem::replace(home, List::new());
        let next = if is_usable { list.oldest() } else { NIL };
        Self { home, list, next, last: NIL, taken: 0 }
    }

    /// Removes the oldest receive if it matches `envelope` and `agree` says so. After `None`, ask
    /// the queue itself.
    #[inline(always)]
    pub fn take_if(&mut self, envelope: Envelope<S>, agree: impl FnOnce(&T) -> bool) -> Option<T> {
        let wanted =
            |pattern: &Pattern<S>, receive: &T| pattern.matches(&envelope) && agree(receive);
        let (receive, next) = self.list.vacate(self.next, wanted)?;
        (self.last, self.next, self.taken) = (self.next, next, self.taken + 1);
        Some(receive)
    }
}

impl<S, T> Drop for InOrder<'_, S, T> {
    #[inline(always)]
    fn drop(&mut self) {
        mem::swap(self.home, &mut self.list);
        self.home.unlink_oldest(self.taken, self.last);
    }
}

impl<S, T> fmt::Debug for InOrder<'_, S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InOrder").field("taken", &self.taken).finish_non_exhaustive()
    }
}
