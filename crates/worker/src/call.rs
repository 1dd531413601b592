//! One operation that a thread or a task waits for, and how it is given up.

use tagwire_engine::{Entry, Report};

use crate::{EndpointId, Error, ErrorKind, OpId, Result, Worker};

/// `None` if the operation succeeded on the spot.
pub type Outcome = Result<Option<Entry>>;

/// Where the end of one call's operation arrives.
pub trait Mailbox {
    /// The worker, and the call's endpoint in it.
    fn worker(&mut self) -> (&mut Worker, EndpointId);

    /// Takes the end, if it has come.
    fn take(&mut self) -> Option<Entry>;

    /// The call gives up: ends its operation, if it has one, as far as its style requires.
    fn end(&mut self, op: Option<OpId>);
}

/// If the endpoint has a peer event, gives `op` up with its cause.
pub fn interrupt(mailbox: &mut impl Mailbox, op: OpId) -> Option<Outcome> {
    let (worker, id) = mailbox.worker();
    let event = |it: &mut Worker| it.runtime.next_event(id).expect("it was just seen").cause;
    worker.runtime.has_events(id).then(|| give_up(mailbox, Some(op), event))
}

/// Ends the call's operation with the error that `why` makes, unless it has completed by itself.
#[cold]
pub fn give_up(
    mailbox: &mut impl Mailbox,
    op: Option<OpId>,
    why: impl FnOnce(&mut Worker) -> Error,
) -> Outcome {
    mailbox.end(op);
    let Some(mut done) = mailbox.take() else { return Err(why(mailbox.worker().0)) };
    if let Err(failure) = &mut done
        && failure.error.kind() == ErrorKind::Cancelled
    {
        let why = why(mailbox.worker().0);
        failure.error =
            why.peer().or(failure.completion.source).into_iter().fold(why, Error::about);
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
