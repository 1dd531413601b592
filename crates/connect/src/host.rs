//! What a connector needs from its owner.

use std::task::Poll;

use tagwire_transport::{Descriptor, Greeting, SetupError};
use tagwire_types::Reason;

use crate::TransportKind;

/// Owns the transports, and the peers that `P` names.
///
/// A peer tries one transport at a time. Every successful [`greet`](Host::greet) is followed by
/// exactly one [`start`](Host::start) or [`abandon`](Host::abandon), unless the connector is
/// dropped first.
pub trait Host<P> {
    /// Makes a handle for an authenticated caller that was never inserted.
    fn new_peer(&mut self) -> P;

    /// Prepares a link and says what the other end needs to know.
    fn greet(
        &mut self,
        peer: P,
        kind: TransportKind,
        control: &Descriptor,
    ) -> Result<Greeting, SetupError>;

    /// Takes the other end's greeting.
    fn join(&mut self, peer: P, kind: TransportKind, theirs: Greeting) -> Result<(), SetupError>;

    /// Both ends have joined a link that has to be proved: says whether its packets pass. The
    /// connector asks again every few milliseconds until the answer is ready.
    fn prove(&mut self, _peer: P, _kind: TransportKind) -> Poll<Result<(), SetupError>> {
        Poll::Ready(Ok(()))
    }

    /// Both ends have joined. The connector no longer watches `control`, and has read nothing of
    /// what follows the handshake. `passed_over` says why each better transport is not used.
    fn start(
        &mut self,
        peer: P,
        kind: TransportKind,
        control: Descriptor,
        passed_over: Vec<(TransportKind, String)>,
    );

    /// Undoes [`greet`](Host::greet), and [`join`](Host::join) if it was called.
    fn abandon(&mut self, peer: P, kind: TransportKind);

    /// A dial failed, or a caller broke off after it was admitted. `reason` lists what was tried
    /// and the remedy. The peer is idle again, and a later dial starts afresh.
    fn unreachable(&mut self, peer: P, reason: String);

    /// Like [`unreachable`](Host::unreachable), where the two ends have met and disagree.
    fn refused(&mut self, peer: P, _reason: Reason, explanation: String) {
        self.unreachable(peer, explanation);
    }
}
