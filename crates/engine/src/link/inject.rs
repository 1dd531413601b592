//! Injects that leave in their call or not at all, for callers that may never make progress again.
//!
//! Such an inject is posted as an ordinary operation. If it has not left by the end of that call,
//! it is taken back, or made to let go of the caller's memory.

use super::direct::access_id;
use super::outbound::{Outbound, Stage};
use crate::credit::Credit;
use crate::request::Op;
use crate::wire::{ATOMIC_PIECE, Status};
use crate::{Engine, OpId, Peer, Wire};

/// The longest such inject. A longer transfer may leave its source open to the peer.
pub const MAX_LATE_INJECT: usize = 16 << 10;

/// Whether the transport holds frames for the peer that the next one would wait behind.
#[inline(always)]
pub fn is_congested(engine: &Engine, peer: Peer) -> bool {
    let link = engine.link_of(peer).and_then(|id| engine.links.get(id));
    link.is_some_and(|link| link.state.queued > link.state.departed)
}

/// Whether the peer is connected, and its credit does not cover all of a message or an atomic.
#[inline]
pub fn lacks_credit(engine: &Engine, peer: Peer, len: usize, is_atomic: bool) -> bool {
    let pieces = Credit::envelopes(len.div_ceil(ATOMIC_PIECE));
    let cost = if is_atomic { pieces } else { Credit::for_message(len) };
    let link = engine.link_of(peer).map(|id| &engine.links[id]);
    link.is_some_and(|link| link.state.greeted && !link.allowance.covers(cost))
}

fn outbound(engine: &Engine, op: OpId) -> Option<&Outbound> {
    let Op::Outbound(key) = op.0 else { return None };
    engine.outbound.get(key)
}

/// Whether the operation has ended, or needs nothing more from this side to arrive.
#[inline]
pub fn has_left(engine: &Engine, op: OpId) -> bool {
    outbound(engine, op).is_none_or(|op| {
        let has_departed =
            op.link.is_some_and(|id| op.departs_at <= engine.links[id].state.departed);
        matches!(op.stage, Stage::Sent | Stage::Answered(_)) && has_departed
    })
}

/// Whether the operation waits with a copy of its source.
pub fn has_copy(engine: &Engine, op: OpId) -> bool {
    outbound(engine, op).is_some_and(|op| op.copy.is_some())
}

/// Ends an operation that has not begun, without a completion or a count. Returns whether it did.
pub fn take_back(engine: &mut Engine, op: OpId) -> bool {
    let Op::Outbound(key) = op.0 else { return false };
    let Some(op) = engine.outbound.get_mut(key) else { return false };
    let (Stage::Queued, Some(id), false) = (op.stage, op.link, op.was_on_adapter) else {
        return false;
    };
    op.leave(&mut engine.links, &mut engine.endpoints);
    engine.outbound.discard(key);
    let ordered = &mut engine.links[id].state.ordered;
    if ordered.back() == Some(&key) {
        ordered.pop_back();
    }
    true
}

/// Makes an operation let go of the memory that it reads, by copying what it still needs. Without
/// memory for that, the operation fails. It must be no longer than [`MAX_LATE_INJECT`].
pub fn release_source(engine: &mut Engine, wire: &mut impl Wire, op: OpId) {
    let Op::Outbound(key) = op.0 else { return };
    if let Some(&Outbound { stage: Stage::OnAdapter, link: Some(id), .. }) =
        engine.outbound.get(key)
    {
        wire.abandon(id, access_id(key));
        engine.serve_instead(key);
    }
    let Some(op) = engine.outbound.get_mut(key) else { return };
    assert!(op.standby.is_none(), "an inject of {} bytes is too long", op.len);
    if let Some(id) = op.link {
        if op.departs_at > engine.links[id].state.departed {
            wire.detach(id);
        }
        // The peer's pull then fails, and it asks for the data in frames.
        if let Stage::AwaitsCts(offer) = &mut op.stage {
            offer.take().into_iter().for_each(|offer| wire.revoke(id, offer));
        }
    }
    if matches!(op.stage, Stage::Sent | Stage::Answered(_)) {
        return;
    }
    if let Err(error) = op.copy_source(&mut engine.endpoints[op.endpoint].budget) {
        engine.withdraw(wire, key, Status::Withdrawn, error);
    }
}
