//! Operations on peers' windows that need no frame. They wait for no credit and no room, so they
//! pass the send queue unless a fence, a trigger or an earlier atomic holds them.

use tagwire_transport::{LinkId, Pace, PullId};

use super::Step;
use super::outbound::{Job, Stage};
use crate::credit::Credit;
use crate::engine::{Caller, Link, Sender};
use crate::slab::{self, Handle, OutKey};
use crate::window::Direct;
use crate::{Action, Engine, Wire};

/// Tells an access from a pull, in a bit of the handle that no index reaches.
const ACCESS: u64 = 1 << 31;

/// The wire's name for an operation that its adapter carries out.
pub(super) fn access_id(key: OutKey) -> PullId {
    PullId(key.bits() | ACCESS)
}

impl Link {
    /// Whether an atomic is queued, or on its way.
    #[inline]
    pub(crate) fn has_atomics(&self) -> bool {
        self.state.atomics > 0
    }
}

impl Action {
    pub(super) fn is_atomic(&self) -> bool {
        matches!(self, Self::Atomic { .. })
    }
}

impl Engine {
    /// Starts an operation that has just been posted, if it need not be queued.
    #[inline]
    pub(super) fn bypass(&mut self, wire: &mut impl Wire, id: LinkId, key: OutKey) -> bool {
        if self.attachments.is_empty() {
            return false;
        }
        let link = &self.links[id];
        let is_held = matches!(self.outbound[key].job, Job::User { fence: true, .. });
        let (may_pass, in_turn) = (!is_held && !link.is_over(), !link.has_atomics());
        let (pace, caller) = (Pace::Now, Caller::Posts);
        let mut sender = Sender { engine: self, wire, id, pace, caller, streamed: 0 };
        may_pass && sender.start_direct(key, in_turn)
    }

    /// Takes the end of a pull if it is an access, and returns whether it was.
    pub(crate) fn on_accessed(&mut self, id: PullId, complete: bool) -> bool {
        let is_access = id.0 & ACCESS != 0;
        if let Some(key) = slab::parse(id.0 ^ ACCESS).filter(|_| is_access)
            && self.outbound.get(key).is_some_and(|op| matches!(op.stage, Stage::OnAdapter))
        {
            if complete { self.finish_outbound(key, Ok(())) } else { self.serve_instead(key) }
        }
        is_access
    }

    /// Sends an access that the wire has let go of to the owner, who does it or says what is wrong.
    pub(super) fn serve_instead(&mut self, key: OutKey) {
        let op = &mut self.outbound[key];
        let Some(id) = op.link else { return };
        let state = &mut self.links[id].state;
        (op.stage, op.is_in_order, op.was_on_adapter) = (Stage::Queued, true, true);
        (state.begun, state.begun_rma) = (state.begun - 1, state.begun_rma - 1);
        state.in_order += 1;
        // A flush or a fence that waits for it must stay behind it.
        state.ordered.push_front(key);
        self.links.list(id);
    }
}

impl<W: Wire> Sender<'_, W> {
    /// Starts the oldest queued operation, if it needs no frame.
    #[inline]
    pub(super) fn direct(&mut self, key: OutKey) -> Option<Step> {
        let (engine, op) = (&*self.engine, &self.engine.outbound[key]);
        if engine.attachments.is_empty() || op.has_begun() || op.was_on_adapter {
            return None;
        }
        let in_turn = engine.links[self.id].state.begun_rma == 0;
        self.start_direct(key, in_turn).then_some(Step::Moved)
    }

    fn start_direct(&mut self, key: OutKey, in_turn: bool) -> bool {
        let Engine { outbound, attachments, links, .. } = &mut *self.engine;
        let (op, link) = (&mut outbound[key], &mut links[self.id]);
        let Job::User { action, .. } = &mut op.job else { return false };
        let direct = match &op.list {
            Some(list) => attachments.try_list(op.peer, &list.access),
            None => attachments.try_direct(op.peer, (action, &mut op.source, op.len), in_turn),
        };
        match direct {
            None => return false,
            Some(Direct::Ended(outcome)) => {
                link.state.traffic.count_sent(op.len);
                self.engine.finish_outbound(key, outcome);
            }
            Some(Direct::ByAdapter(window, offset, local)) => {
                if !self.wire.access(self.id, access_id(key), (window, offset), local) {
                    return false;
                }
                link.state.unfinished += usize::from(op.link.replace(self.id).is_none());
                self.begin(key, Credit::NONE, false);
                self.engine.outbound[key].stage = Stage::OnAdapter;
            }
        }
        true
    }
}
