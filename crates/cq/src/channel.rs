//! The queue that other threads feed.
//!
//! Two rules keep each feeder's order across the ring and the spill queue. Feeders avoid the ring
//! while any spilled entry is undelivered, so nothing overtakes one. The reader empties the ring
//! after it takes a spilled entry and before it delivers it, so that entry overtakes nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fmt, iter};

use crossbeam_queue::{ArrayQueue, SegQueue};

use crate::entry::{Completion, Entry, Failure};

struct Shared<T> {
    ring: ArrayQueue<T>,
    spill: SegQueue<T>,
    /// Entries on their way into `spill`, in it, or held by the reader.
    spilled: AtomicUsize,
}

/// Makes a completion queue that any thread can feed.
///
/// Up to `capacity` unread entries (at least one) need no allocation; more spill onto the heap.
pub fn channel<T, S, E>(capacity: usize) -> (Feeder<T, S, E>, Reader<T, S, E>) {
    let shared = Arc::new(Shared {
        ring: ArrayQueue::new(capacity.max(1)),
        spill: SegQueue::new(),
        spilled: AtomicUsize::new(0),
    });
    (Feeder { shared: Arc::clone(&shared) }, Reader { shared, held: None, next: None })
}

/// The writing end of a [`channel`]. Its entries are read in the order pushed.
///
/// Entries that are never read are dropped with the last end of the channel.
pub struct Feeder<T, S, E> {
    shared: Arc<Shared<Entry<T, S, E>>>,
}

impl<T, S, E> Feeder<T, S, E> {
    /// Adds a success.
    #[inline]
    pub fn push(&self, completion: Completion<T, S>) {
        self.push_entry(Ok(completion));
    }

    /// Adds an error.
    pub fn push_error(&self, failure: Failure<T, S, E>) {
        self.push_entry(Err(failure));
    }

    #[inline]
    fn push_entry(&self, entry: Entry<T, S, E>) {
        let Shared { ring, spill, spilled } = &*self.shared;
        let may_use_ring = spilled.load(Ordering::Acquire) == 0;
        if let Err(entry) = if may_use_ring { ring.push(entry) } else { Err(entry) } {
            spilled.fetch_add(1, Ordering::AcqRel);
            spill.push(entry);
        }
    }
}

/// The reading end of a [`channel`]. Its calls mean the same as those of
/// [`CompletionQueue`](crate::CompletionQueue).
pub struct Reader<T, S, E> {
    shared: Arc<Shared<Entry<T, S, E>>>,
    /// A spilled entry that waits for the ring to empty.
    held: Option<Entry<T, S, E>>,
    /// The oldest entry, once a call has looked at its kind.
    next: Option<Entry<T, S, E>>,
}

impl<T, S, E> Reader<T, S, E> {
    /// The number of entries, errors included. Feeders may add more at any moment.
    pub fn len(&self) -> usize {
        let spilled = self.shared.spilled.load(Ordering::Acquire);
        usize::from(self.next.is_some()) + self.shared.ring.len() + spilled
    }

    /// Whether there is no entry of either kind.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Removes the oldest entry.
    #[inline]
    pub fn pop(&mut self) -> Option<Entry<T, S, E>> {
        self.next.take().or_else(|| self.shared.ring.pop()).or_else(|| self.pop_spilled())
    }

    /// Called when the ring has just been found empty.
    fn pop_spilled(&mut self) -> Option<Entry<T, S, E>> {
        if self.held.is_none() {
            self.held = Some(self.shared.spill.pop()?);
            if let Some(earlier) = self.shared.ring.pop() {
                return Some(earlier);
            }
        }
        self.shared.spilled.fetch_sub(1, Ordering::AcqRel);
        self.held.take()
    }

    /// Whether the oldest entry is an error.
    pub fn error_is_next(&mut self) -> bool {
        self.next = self.pop();
        matches!(self.next, Some(Err(_)))
    }

    /// Removes the oldest entry if it is an error.
    pub fn pop_error(&mut self) -> Option<Failure<T, S, E>> {
        if self.error_is_next() { self.next.take()?.err() } else { None }
    }

    /// Reads up to `max` successes, and stops at the first error. Entries that the iterator has
    /// not yielded stay queued.
    #[inline]
    pub fn read(&mut self, max: usize) -> impl Iterator<Item = Completion<T, S>> {
        let successes = iter::from_fn(|| match self.pop()? {
            Ok(completion) => Some(completion),
            failure => {
                self.next = Some(failure);
                None
            }
        });
        successes.take(max)
    }
}

impl<T, S, E> Clone for Feeder<T, S, E> {
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared) }
    }
}

impl<T, S, E> fmt::Debug for Feeder<T, S, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feeder").finish_non_exhaustive()
    }
}

impl<T, S, E> fmt::Debug for Reader<T, S, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("len", &self.len()).finish()
    }
}
