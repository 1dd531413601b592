//! Plumbing for tagwire's other crates, which pin this one's exact version. It may change in any
//! release.

use crate::request::Op;
use crate::{
    Action, ClaimId, Conduct, EndpointId, Engine, Error, Gather, OpId, Peer, Report, Target,
    Trigger, Usage, Wanted, Wire,
};

pub use crate::link::inject::*;
pub use crate::memory::{MakeSpill, Spill};
pub use crate::rma::{PING_KEY, set_origin};
pub use crate::wire::Features;

/// How a receive departs from the usual.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Habits {
    /// It passes over messages that are still to come, and the later ones of their senders.
    pub only_whole: bool,
    /// If it is cancelled, recalled or retracted, its message is dropped, whenever that comes.
    pub drops_message: bool,
}

/// What a receive is for.
#[derive(Clone, Copy, Debug)]
pub enum Sought {
    /// The next message that matches, once the trigger has fired.
    Matching(Wanted, Option<Trigger>),
    /// A message that was claimed.
    Claimed(ClaimId),
}

/// The engine's calls that are not part of its stable interface.
pub trait Plumbing {
    /// Announces these extensions of the protocol on links that come up from here on.
    fn offer_features(&mut self, features: Features);

    /// Lets payloads that were given up wait in spills when the system has no block for them.
    fn allow_spills(&mut self, make: MakeSpill);

    /// Lets credit lapse that a peer does not give back when asked. It is then promised again, so
    /// an endpoint exceeds its limits if that peer comes back and spends it.
    fn allow_lapses(&mut self);

    /// Whether a peer waits for credit that others were asked to give back.
    fn awaits_recalls(&self) -> bool;

    /// To be called at intervals while [`Plumbing::awaits_recalls`]. The credit of a peer that has
    /// been silent since the last call lapses.
    fn expire_recalls(&mut self);

    /// All the lapsed credit that peers have come back with: a bound on the excess over the limits.
    fn lapsed(&self, endpoint: EndpointId) -> Usage;

    /// Whether the messages of removed peers keep a peer from sending any.
    fn has_lockout(&mut self) -> bool;

    /// To be called at intervals while [`Plumbing::has_lockout`]. Drops what removed peers have
    /// left if that has lasted, and returns how many messages it dropped.
    fn relieve_lockouts(&mut self) -> usize;

    /// Drops the unmatched messages of a peer, which may have been removed. Returns how many.
    fn discard_from(
        &mut self,
        wire: &mut impl Wire,
        endpoint: EndpointId,
        peer: Peer,
    ) -> Result<usize, Error>;

    /// Raises an endpoint's envelope limit, if it is lower.
    fn raise_envelopes(&mut self, endpoint: EndpointId, least: usize) -> Result<(), Error>;

    /// [`Engine::recv_into`] or [`Engine::recv_claimed`], with habits.
    fn recv_with(
        &mut self,
        wire: &mut impl Wire,
        endpoint: EndpointId,
        sought: Sought,
        target: (Target, Habits),
        report: Report,
    ) -> Result<OpId, Error>;

    /// [`Engine::submit`], however many operations wait to leave for the peer.
    fn submit_in_turn(
        &mut self,
        wire: &mut impl Wire,
        to: (EndpointId, Peer),
        action: Action,
        source: Gather,
        conduct: Conduct,
    ) -> Result<OpId, Error>;

    /// [`Engine::recall_where`] for the one operation `op`, whose report alone passes `test`. It
    /// looks at no operation that is only waiting.
    fn recall_op(
        &mut self,
        wire: &mut impl Wire,
        endpoint: EndpointId,
        op: OpId,
        test: impl Fn(&Report) -> bool,
        error: &Error,
    );

    /// A number that changes whenever a counter does.
    fn counter_changes(&self) -> u64;
}

impl Plumbing for Engine {
    fn offer_features(&mut self, features: Features) {
        self.extensions.features = features;
    }

    fn allow_spills(&mut self, make: MakeSpill) {
        self.extensions.make_spill = Some(make);
    }

    fn allow_lapses(&mut self) {
        self.extensions.allows_lapses = true;
    }

    fn awaits_recalls(&self) -> bool {
        self.extensions.allows_lapses
            && self.endpoints.iter().any(|(_, at)| at.budget.awaits_recalls())
    }

    fn expire_recalls(&mut self) {
        for endpoint in
            self.endpoints.select(|at| self.extensions.allows_lapses && at.budget.awaits_recalls())
        {
            self.lapse_silent(endpoint);
            self.fetch_unmatched(endpoint);
            self.recall_bytes(endpoint);
        }
    }

    fn lapsed(&self, endpoint: EndpointId) -> Usage {
        let none = Usage { bytes: 0, envelopes: 0 };
        self.endpoints.get(endpoint).map_or(none, |at| at.budget.revived())
    }

    fn has_lockout(&mut self) -> bool {
        (0..self.endpoints.len()).any(|nth| self.is_locked_out(self.endpoints.nth(nth)))
    }

    fn relieve_lockouts(&mut self) -> usize {
        (0..self.endpoints.len()).map(|nth| self.relieve_lockout(self.endpoints.nth(nth))).sum()
    }

    fn discard_from(
        &mut self,
        wire: &mut impl Wire,
        endpoint: EndpointId,
        peer: Peer,
    ) -> Result<usize, Error> {
        self.endpoint_mut(endpoint)?;
        if self.peers.endpoint_of(peer).is_some_and(|its| its != endpoint) {
            return Err(Error::invalid("this handle is another endpoint's").about(peer));
        }
        let dropped = self.drop_messages_of(endpoint, peer);
        self.answer_now(wire);
        Ok(dropped)
    }

    fn raise_envelopes(&mut self, endpoint: EndpointId, least: usize) -> Result<(), Error> {
        self.endpoint_mut(endpoint)?.budget.raise_envelopes(least);
        self.feed_later(endpoint);
        Ok(())
    }

    fn recv_with(
        &mut self,
        wire: &mut impl Wire,
        endpoint: EndpointId,
        sought: Sought,
        (target, habits): (Target, Habits),
        report: Report,
    ) -> Result<OpId, Error> {
        if matches!(target, Target::Many { .. }) && habits != Habits::default() {
            let text = "a multi-receive neither waits for whole messages nor drops any";
            return Err(Error::invalid(text));
        }
        match sought {
            Sought::Matching(wanted, trigger) => {
                self.receive(wire, endpoint, wanted, (target, habits), report, trigger)
            }
            Sought::Claimed(claim) => {
                self.receive_claim(wire, endpoint, claim, (target, habits), report)
            }
        }
    }

    fn submit_in_turn(
        &mut self,
        wire: &mut impl Wire,
        (endpoint, peer): (EndpointId, Peer),
        action: Action,
        source: Gather,
        conduct: Conduct,
    ) -> Result<OpId, Error> {
        let key = self.post::<false>(wire, endpoint, peer, action, source, conduct)?;
        Ok(OpId(Op::Outbound(key)))
    }

    fn recall_op(
        &mut self,
        wire: &mut impl Wire,
        endpoint: EndpointId,
        op: OpId,
        test: impl Fn(&Report) -> bool,
        error: &Error,
    ) {
        if !self.recall_unless_landing(wire, op, error) {
            self.recall_landing(wire, endpoint, test, error);
        }
        self.answer_now(wire);
    }

    #[inline]
    fn counter_changes(&self) -> u64 {
        self.counters.changes()
    }
}
