//! One operation that a thread or a task waits for, and how it is given up.

use tagwire_engine::{Entry, Report};

use crate::{Completion, EndpointId, Error, ErrorKind, OpId, Peer, Result, Status, Worker};

/// `None` if the operation succeeded on the spot.
pub type Outcome<D> = Result<Option<D>>;

/// The end of an operation: a [`Completion`], or the engine's entry, which costs less.
pub trait Done {
    /// Its error and its peer, if it failed.
    fn failure(&mut self) -> Option<(&mut Error, Option<Peer>)>;

    /// Its error, or else its status if it has a peer.
    fn status(self) -> Result<Option<Status>>;
}

/// Where the end of one call's operation arrives.
pub trait Mailbox {
    /// What arrives.
    type Done: Done;

    /// The worker, and the call's endpoint in it.
    fn worker(&mut self) -> (&mut Worker, EndpointId);

    /// Takes the end, if it has come.
    fn take(&mut self) -> Option<Self::Done>;

    /// The call gives up: ends its operation, if it has one, as far as its style requires.
    fn end(&mut self, op: Option<OpId>);
}

/// If the endpoint has a peer event, gives `op` up with its cause.
pub fn interrupt<M: Mailbox>(mailbox: &mut M, op: OpId) -> Option<Outcome<M::Done>> {
    let (worker, id) = mailbox.worker();
    let event = |it: &mut Worker| it.runtime.next_event(id).expect("it was just seen").cause;
    worker.runtime.has_events(id).then(|| give_up(mailbox, Some(op), event))
}

/// Ends the call's operation with the error that `why` makes, unless it has completed by itself.
#[cold]
pub fn give_up<M: Mailbox>(
    mailbox: &mut M,
    op: Option<OpId>,
    why: impl FnOnce(&mut Worker) -> Error,
) -> Outcome<M::Done> {
    mailbox.end(op);
    let Some(mut done) = mailbox.take() else { return Err(why(mailbox.worker().0)) };
    if let Some((error, peer)) = done.failure()
        && error.kind() == ErrorKind::Cancelled
    {
        let why = why(mailbox.worker().0);
        *error = why.peer().or(peer).into_iter().fold(why, Error::about);
    }
    Ok(Some(done))
}

impl Worker {
    /// Completes the operation that was posted with `report` now, as cancelled unless it has another
    /// outcome already. Without `op`, there is one only if its post has panicked half-way.
    pub(crate) fn recall(&mut self, endpoint: EndpointId, op: Option<OpId>, report: Report) {
        let error = Error::fixed(ErrorKind::Cancelled, "its call has given up");
        let is_it = |it: &Report| it.queue == report.queue && it.context == report.context;
        match (self.runtime.parts(), op) {
            (Ok((engine, wire)), Some(op)) => engine.recall_op(wire, endpoint, op, is_it, &error),
            (Ok((engine, wire)), None) if std::thread::panicking() => {
                engine.recall_where(wire, endpoint, is_it, &error);
            }
            _ => {}
        }
    }
}

impl Done for Entry {
    fn failure(&mut self) -> Option<(&mut Error, Option<Peer>)> {
        self.as_mut().err().map(|it| (&mut it.error, it.completion.source))
    }

    #[inline(always)]
    fn status(self) -> Result<Option<Status>> {
        let done = self.map_err(|failure| failure.error)?;
        Ok(done.source.map(|source| Status::new(source, &done.detail)))
    }
}

impl Done for Completion {
    fn failure(&mut self) -> Option<(&mut Error, Option<Peer>)> {
        Some((self.error.as_mut()?, self.peer))
    }

    #[inline]
    fn status(self) -> Result<Option<Status>> {
        self.error.map_or(Ok(self.peer.map(|source| Status::new(source, &self.detail))), Err)
    }
}
