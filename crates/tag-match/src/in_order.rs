//! Taking many receives off the front of a queue.

use std::{fmt, mem};

use crate::list::{List, NIL};
use crate::{Envelope, Pattern, Posted};

/// Matches messages that arrive in the order of their receives, with less work for each than
/// [`Posted::take_if`]. See [`Posted::in_order`].
pub struct InOrder<'q, S, T> {
    home: &'q mut List<Pattern<S>, T>,
    /// Moved here, so that the compiler knows that nothing else writes to it.
    list: List<Pattern<S>, T>,
    next: u32,
    last: u32,
    taken: u32,
}

impl<S: Copy + Eq + std::hash::Hash, T> Posted<S, T> {
    /// A faster way to take a burst of the oldest receives. It finds none unless the queue
    /// [is in order](Self::is_in_order).
    ///
    /// ```
    /// use tagwire_tag_match::{Envelope, Ignore, Pattern, Posted, Tag};
    ///
    /// let mut posted = Posted::<u32, &str>::new();
    /// posted.push(Pattern { source: None, tag: Tag(1), ignore: Ignore::NONE }, "first");
    /// let mut burst = posted.in_order();
    /// assert_eq!(burst.take_if(Envelope { source: 7, tag: Tag(1) }, |_| true), Some("first"));
    /// ```
    #[inline(always)]
    pub fn in_order(&mut self) -> InOrder<'_, S, T> {
        let next = if self.is_in_order() { self.list.oldest } else { NIL };
        let list = mem::replace(&mut self.list, List::new());
        InOrder { home: &mut self.list, list, next, last: NIL, taken: 0 }
    }
}

impl<S: Copy + Eq, T> InOrder<'_, S, T> {
    /// Removes the oldest receive if it matches `envelope` and `agree` says so. After `None`, ask
    /// the queue itself.
    #[inline(always)]
    pub fn take_if(&mut self, envelope: Envelope<S>, agree: impl FnOnce(&T) -> bool) -> Option<T> {
        let (receive, next) = self.list.vacate(self.next, envelope, agree)?;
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
