//! The queue with one owner.

use std::collections::VecDeque;
use std::{fmt, iter};

use crate::batch::Batch;
use crate::entry::{Completion, Entry, Failure};
use crate::fifo::Fifo;

type EntryRef<'a, T, S, E> = Result<&'a Completion<T, S>, &'a Failure<T, S, E>>;

/// Successes and errors in the order pushed. `T` is the detail, `S` the source and `E` the error.
pub struct CompletionQueue<T, S, E> {
    successes: Fifo<Completion<T, S>>,
    failures: VecDeque<Placed<T, S, E>>,
    /// The sum of the gaps. Positions are relative so that, with no error queued, nothing is counted.
    before_last_failure: usize,
}

struct Placed<T, S, E> {
    /// The successes between this failure and the one before it, or the front of the queue.
    gap: usize,
    failure: Failure<T, S, E>,
}

impl<T, S, E> CompletionQueue<T, S, E> {
    /// An empty queue. It allocates nothing.
    pub const fn new() -> Self {
        Self { successes: Fifo::new(), failures: VecDeque::new(), before_last_failure: 0 }
    }

    /// An empty queue that holds `capacity` successes before it grows.
    pub fn with_capacity(capacity: usize) -> Self {
        let mut queue = Self::new();
        queue.successes.spare(capacity);
        queue
    }

    /// The number of entries, errors included.
    #[inline]
    pub fn len(&self) -> usize {
        self.successes.len() + self.failures.len()
    }

    /// Whether there is no entry of either kind.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of error entries.
    #[inline]
    pub fn errors(&self) -> usize {
        self.failures.len()
    }

    /// Whether the oldest entry is an error.
    #[inline]
    pub fn error_is_next(&self) -> bool {
        self.failures.front().is_some_and(|placed| placed.gap == 0)
    }

    /// Adds a success.
    #[inline(always)]
    pub fn push(&mut self, completion: Completion<T, S>) {
        self.successes.push(completion);
    }

    /// Makes room for up to `most` successes, so that a loop which adds them never has to grow the
    /// queue.
    ///
    /// ```
    /// use tagwire_cq::{Completion, CompletionQueue};
    ///
    /// let mut queue = CompletionQueue::<u32, (), ()>::new();
    /// let mut batch = queue.batch(8);
    /// (0..3).for_each(|detail| batch.push(Completion { source: None, detail }));
    /// drop(batch);
    /// assert_eq!(queue.len(), 3);
    /// ```
    #[inline(always)]
    pub fn batch(&mut self, most: usize) -> Batch<'_, T, S> {
        let (slots, tail) = self.successes.spare(most);
        Batch { slots, filled: 0, tail }
    }

    /// Adds an error.
    #[cold]
    pub fn push_error(&mut self, failure: Failure<T, S, E>) {
        let gap = self.successes.len() - self.before_last_failure;
        self.failures.push_back(Placed { gap, failure });
        self.before_last_failure += gap;
    }

    /// Removes the oldest entry.
    #[inline]
    pub fn pop(&mut self) -> Option<Entry<T, S, E>> {
        if self.error_is_next() { self.pop_error().map(Err) } else { self.pop_success().map(Ok) }
    }

    /// Removes the oldest entry if it is a success and `wanted`.
    #[inline(always)]
    pub fn pop_success_if(
        &mut self,
        wanted: impl FnOnce(&Completion<T, S>) -> bool,
    ) -> Option<Completion<T, S>> {
        if self.error_is_next() || !wanted(self.successes.front()?) {
            return None;
        }
        self.pop_success()
    }

    /// Removes the oldest entry if it is a success that `read` makes something of.
    #[doc(hidden)]
    #[inline(always)]
    pub fn consume_success<R>(
        &mut self,
        read: impl FnOnce(&Completion<T, S>) -> Option<R>,
    ) -> Option<R> {
        if self.error_is_next() {
            return None;
        }
        let result = self.successes.consume(read)?;
        self.near_next_failure();
        Some(result)
    }

    /// Removes the oldest entry if it is an error.
    pub fn pop_error(&mut self) -> Option<Failure<T, S, E>> {
        self.failures.front().filter(|placed| placed.gap == 0)?;
        self.failures.pop_front().map(|placed| placed.failure)
    }

    /// Reads up to `max` successes, and stops at the first error; see
    /// [`error_is_next`](Self::error_is_next). Entries that the iterator has not yielded stay queued.
    #[inline]
    pub fn read(&mut self, max: usize) -> impl ExactSizeIterator<Item = Completion<T, S>> {
        let ready = self.failures.front().map_or(self.successes.len(), |placed| placed.gap);
        (0..ready.min(max)).map(|_| self.pop_success().expect("the successes were counted"))
    }

    /// The caller has seen that no error is next.
    #[inline(always)]
    fn pop_success(&mut self) -> Option<Completion<T, S>> {
        self.near_next_failure();
        self.successes.pop()
    }

    /// Goes with the removal of each success.
    #[inline(always)]
    fn near_next_failure(&mut self) {
        if let Some(placed) = self.failures.front_mut() {
            placed.gap -= 1;
            self.before_last_failure -= 1;
        }
    }

    /// Removes every entry and keeps the storage. Takes constant time if entries need no drop.
    #[inline(always)]
    pub fn clear(&mut self) {
        if !self.failures.is_empty() {
            self.before_last_failure = 0;
            self.failures.clear();
        }
        self.successes.clear();
    }

    /// The entries from oldest to newest.
    pub fn iter(&self) -> impl Iterator<Item = EntryRef<'_, T, S, E>> {
        let mut successes = self.successes.iter();
        let mut failures = self.failures.iter().peekable();
        let mut run = 0;
        iter::from_fn(move || {
            if let Some(placed) = failures.next_if(|placed| placed.gap == run) {
                run = 0;
                return Some(Err(&placed.failure));
            }
            run += 1;
            successes.next().map(Ok)
        })
    }
}

impl<T, S, E> Default for CompletionQueue<T, S, E> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T, S, E> fmt::Debug for CompletionQueue<T, S, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CompletionQueue")
            .field("len", &self.len())
            .field("errors", &self.errors())
            .finish()
    }
}
