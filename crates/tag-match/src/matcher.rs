//! Both queues behind one interface.

use std::fmt;
use std::hash::Hash;

use crate::{Envelope, Pattern, Posted, PostedKey, Unexpected, UnexpectedKey};

/// A receive and the message that it matched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Match<S, R, M> {
    /// The message's source and full tag.
    pub envelope: Envelope<S>,
    /// The value given to [`Matcher::post`].
    pub receive: R,
    /// The value given to [`Matcher::arrive`].
    pub message: M,
}

/// What became of a new receive or message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "a match that is dropped loses its message"]
pub enum Outcome<T, K> {
    /// Its partner was waiting, and both have left the matcher.
    Matched(T),
    /// It waits, under this key.
    Queued(K),
}

/// Pairs receives `R` with messages `M` from sources `S`, in MPI's order.
pub struct Matcher<S, R, M> {
    posted: Posted<S, R>,
    unexpected: Unexpected<S, M>,
}

impl<S: Copy + Eq + Hash, R, M> Matcher<S, R, M> {
    /// An empty matcher. It allocates nothing.
    pub fn new() -> Self {
        Self { posted: Posted::new(), unexpected: Unexpected::new() }
    }

    /// Gives a receive the earliest waiting message that it matches, or queues it.
    #[inline]
    pub fn post(&mut self, pattern: Pattern<S>, receive: R) -> Outcome<Match<S, R, M>, PostedKey> {
        match self.unexpected.take(pattern) {
            Some((envelope, message)) => Outcome::Matched(Match { envelope, receive, message }),
            None => Outcome::Queued(self.posted.push(pattern, receive)),
        }
    }

    /// Gives a message the earliest posted receive that it matches, or queues it.
    #[inline]
    pub fn arrive(
        &mut self,
        envelope: Envelope<S>,
        message: M,
    ) -> Outcome<Match<S, R, M>, UnexpectedKey> {
        match self.posted.take(envelope) {
            Some(receive) => Outcome::Matched(Match { envelope, receive, message }),
            None => Outcome::Queued(self.unexpected.push(envelope, message)),
        }
    }

    /// Shows the message that a receive with `pattern` would get, and leaves it queued.
    pub fn peek(&mut self, pattern: Pattern<S>) -> Option<(UnexpectedKey, &Envelope<S>, &M)> {
        let key = self.unexpected.peek(pattern)?;
        self.unexpected.get(key).map(|(envelope, message)| (key, envelope, message))
    }

    /// Removes a waiting message, so that no receive gets it. Gives `None` if it has left.
    pub fn claim(&mut self, key: UnexpectedKey) -> Option<(Envelope<S>, M)> {
        self.unexpected.remove(key)
    }

    /// Withdraws a waiting receive. Gives `None` if it has left.
    pub fn cancel(&mut self, key: PostedKey) -> Option<R> {
        self.posted.remove(key)
    }

    /// The waiting receives.
    pub fn posted(&self) -> &Posted<S, R> {
        &self.posted
    }

    /// The waiting messages.
    pub fn unexpected(&self) -> &Unexpected<S, M> {
        &self.unexpected
    }
}

impl<S: Copy + Eq + Hash, R, M> Default for Matcher<S, R, M> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S, R, M> fmt::Debug for Matcher<S, R, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Matcher")
            .field("posted", &self.posted)
            .field("unexpected", &self.unexpected)
            .finish()
    }
}
