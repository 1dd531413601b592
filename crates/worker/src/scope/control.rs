//! Cancelling and probing while a scope has the endpoint.

use super::{Scope, Ticket, no_slice};
use crate::{Claim, RecvOptions, Result, Status};

impl<'scope> Scope<'scope, '_> {
    /// Cancels an operation as [`Worker::cancel`](crate::Worker::cancel) does. Wait for its ticket
    /// to learn the outcome; a cancelled operation that nobody waits for fails the scope. It looks
    /// at every pending operation.
    ///
    /// ```
    /// # use tagwire::{Endpoint, ErrorKind, Tag};
    /// # let mut endpoint = Endpoint::open()?;
    /// let mut buffer = [0u8; 8];
    /// endpoint.scope(|scope| {
    ///     let ticket = scope.recv(Tag(1), &mut buffer)?;
    ///     scope.cancel(&ticket)?;
    ///     assert_eq!(scope.wait(ticket).unwrap_err().kind(), ErrorKind::Cancelled);
    ///     Ok::<(), tagwire::Error>(())
    /// })?;
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn cancel<T>(&mut self, ticket: &Ticket<'scope, T>) -> Result<()> {
        let (worker, endpoint) = (&mut *self.operations.worker, self.operations.endpoint);
        let ops = worker.runtime.engine().find_ops(endpoint, |report| {
            report.queue == worker.borrowed && report.context == ticket.number
        });
        ops.into_iter().try_for_each(|op| worker.cancel(op))
    }

    /// As [`Endpoint::peek`](crate::Endpoint::peek).
    pub fn peek(&mut self, wanted: impl Into<RecvOptions>) -> Result<Option<Status>> {
        self.operations.worker.endpoint(self.operations.endpoint)?.peek(wanted)
    }

    /// As [`Endpoint::claim`](crate::Endpoint::claim).
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tagwire::{Endpoint, RecvOptions, Tag};
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// let mut values = Vec::new();
    /// endpoint.scope(|scope| {
    ///     scope.send(peer, Tag(1), &[1u32, 2, 3])?;
    ///     let claim = scope.claim(RecvOptions::any_tag().timeout(Duration::MAX))?.unwrap();
    ///     assert_eq!(scope.peek(Tag(1))?, None);
    ///     values.resize(claim.status().count::<u32>(), 0u32);
    ///     scope.recv(claim, &mut values).map(drop)
    /// })?;
    /// assert_eq!(values, [1, 2, 3]);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn claim(&mut self, wanted: impl Into<RecvOptions>) -> Result<Option<Claim>> {
        self.operations.worker.endpoint(self.operations.endpoint)?.claim(wanted)
    }
}

impl<'scope, T> Ticket<'scope, T> {
    /// Gives up getting the slice back before the scope ends, so that tickets of any operations
    /// can share a list for [`Scope::wait_any`].
    ///
    /// ```
    /// # use tagwire::{Endpoint, Tag};
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// let mut got = [0.0f64];
    /// endpoint.scope(|scope| {
    ///     let received = scope.recv(Tag(1), &mut got)?.without_slice();
    ///     let mut tickets = vec![received, scope.send(peer, Tag(1), &[1.5f64])?];
    ///     while !tickets.is_empty() {
    ///         let position = scope.wait_any(&tickets, None)?;
    ///         assert!(scope.test(&tickets[position]));
    ///         scope.wait(tickets.swap_remove(position))?;
    ///     }
    ///     assert!(scope.test_all() && scope.next_event().is_none());
    ///     Ok::<(), tagwire::Error>(())
    /// })?;
    /// assert_eq!(got, [1.5]);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn without_slice(self) -> Ticket<'scope> {
        Ticket { done: self.done, ..Ticket::new(self.number, no_slice()) }
    }
}
