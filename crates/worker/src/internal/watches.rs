//! What calls wait for other than an operation, written once for threads and for tasks.

use std::time::Duration;

use tagwire_runtime::Runtime;

use crate::operation::invalid;
use crate::{
    Claim, Count, CounterId, EndpointId, Error, ErrorKind, Peer, PeerState, RecvOptions, Result,
    Status, Worker,
};

/// Looks once, and gives `None` to wait on.
pub trait Watch<T>: FnMut(&mut Worker) -> Option<Result<T>> + Send {}

impl<T, F: FnMut(&mut Worker) -> Option<Result<T>> + Send> Watch<T> for F {}

/// Dials `peer`, and watches for that to succeed or fail.
pub fn connection(id: EndpointId, peer: Peer) -> impl Watch<()> {
    let mut dialled = false;
    move |Worker { runtime, .. }: &mut Worker| {
        if !std::mem::replace(&mut dialled, true)
            && let Err(error) = runtime.parts().and_then(|(engine, _)| engine.connect(id, peer))
        {
            return Some(Err(error));
        }
        match runtime.engine().peer_state(id, peer) {
            Ok(PeerState::Connected) => Some(Ok(())),
            Ok(PeerState::Lost(error)) | Err(error) => Some(Err(error)),
            _ => failed_dial(runtime, id, peer).map(Err),
        }
    }
}

/// Watches for a counter to reach `threshold`.
pub fn count(id: CounterId, threshold: u64) -> impl Watch<Count> {
    move |worker: &mut Worker| worker.counter_outcome(id, threshold)
}

/// Watches for the message that a receive would match.
pub fn peek(id: EndpointId, options: RecvOptions) -> impl Watch<Status> {
    search(id, options, move |it| {
        Ok(it.engine_mut().peek(id, options.wanted)?.map(Status::of_probed))
    })
}

/// Like [`peek`], and reserves the message.
pub fn claim(id: EndpointId, options: RecvOptions) -> impl Watch<Claim> {
    search(id, options, move |it| {
        let found = it.engine_mut().claim(id, options.wanted)?;
        Ok(found.map(|(id, probed)| Claim { id, status: Status::of_probed(probed) }))
    })
}

/// How long a peek or a claim waits: by default, not at all.
pub fn search_time(options: &RecvOptions) -> Option<Duration> {
    Some(options.common.timeout.unwrap_or_default())
}

/// A peek or a claim whose time is up has found nothing.
pub fn if_in_time<T>(found: Result<T>) -> Result<Option<T>> {
    match found {
        Err(error) if error.kind() == ErrorKind::TimedOut => Ok(None),
        found => found.map(Some),
    }
}

/// Watches the unexpected queue.
fn search<T>(
    id: EndpointId,
    options: RecvOptions,
    mut find: impl FnMut(&mut Runtime) -> Result<Option<T>> + Send,
) -> impl Watch<T> {
    let mut dialled = false;
    move |Worker { runtime, .. }: &mut Worker| {
        let fault = match std::mem::replace(&mut dialled, true) {
            false => misuse(&options).or_else(|| runtime.parts().err()),
            // Looking again would dial again, and hide that the peer cannot be reached.
            true => options.wanted.source.and_then(|peer| failed_dial(runtime, id, peer)),
        };
        let found = fault.map_or_else(|| find(runtime), Err).transpose();
        found.or_else(|| Some(Err(options.ends_on_event.then(|| runtime.next_event(id))??.cause)))
    }
}

fn misuse(options: &RecvOptions) -> Option<Error> {
    if options.claim.is_some() || options.common.trigger.is_some() {
        return Some(invalid("a peek takes neither a claim nor a trigger"));
    }
    let text = "a peek sees a message before it is whole; use `when_whole` to receive";
    options.habits.only_whole.then(|| invalid(text))
}

/// Why a peer that was dialled is idle again, if it is.
fn failed_dial(runtime: &Runtime, id: EndpointId, peer: Peer) -> Option<Error> {
    (runtime.engine().peer_state(id, peer) == Ok(PeerState::Idle)).then(|| {
        runtime.last_event_about(id, peer).unwrap_or_else(|| {
            let text = "no connection could be made; the peer event that was taken says why";
            Error::fixed(ErrorKind::Unreachable, text).about(peer)
        })
    })
}
