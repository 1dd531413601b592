//! Peeking at messages that wait for a receive, and claiming them.

use crate::internal::Habits;
use crate::message::{Message, Place};
use crate::request::Op;
use crate::{
    ClaimId, EndpointId, Engine, Error, Ignore, OpId, Peer, Report, Tag, Target, Wanted, Wire,
};

/// A message that waits for a receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Probed {
    /// Its sender.
    pub source: Peer,
    /// Its tag; 0 if it is untagged.
    pub tag: Tag,
    /// Its length in bytes.
    pub len: usize,
    /// Its remote completion data.
    pub data: Option<u64>,
}

impl From<&Message> for Probed {
    fn from(message: &Message) -> Self {
        Self { source: message.peer, tag: message.tag, len: message.len, data: message.data }
    }
}

impl Engine {
    /// Describes the message that a receive would match now. If there is none and the one wanted
    /// source is lost, that is the error.
    pub fn peek(&mut self, endpoint: EndpointId, wanted: Wanted) -> Result<Option<Probed>, Error> {
        let unexpected = &mut self.matching(endpoint, &wanted)?.unexpected;
        let found = unexpected.peek(wanted.pattern()).and_then(|slot| unexpected.get(slot));
        if let Some((message, _)) = found {
            return Ok(Some(Probed::from(&message)));
        }
        self.endpoints[endpoint].matching.leftovers.note_vain_search();
        wanted.source.map(|peer| self.connect(endpoint, peer)).transpose()?;
        Ok(None)
    }

    /// Like [`Engine::peek`], and takes the message out of matching.
    pub fn claim(
        &mut self,
        endpoint: EndpointId,
        wanted: Wanted,
    ) -> Result<Option<(ClaimId, Probed)>, Error> {
        let unexpected = &mut self.matching(endpoint, &wanted)?.unexpected;
        let Some(waiting) = unexpected.take(wanted.pattern()) else {
            return self.peek(endpoint, wanted).map(|_| None);
        };
        let (message, is_whole) = (waiting.message, waiting.payload.is_whole());
        let claim = self.receives.claims.insert(waiting);
        self.note_place(&message, Place::Claim(claim));
        if !is_whole {
            self.revisit_later(&message);
        }
        Ok(Some((claim, Probed::from(&message))))
    }

    /// Receives a claimed message.
    pub fn recv_claimed(
        &mut self,
        wire: &mut impl Wire,
        endpoint: EndpointId,
        claim: ClaimId,
        target: Target,
        report: Report,
    ) -> Result<OpId, Error> {
        self.receive_claim(wire, endpoint, claim, (target, Habits::default()), report)
    }

    pub(crate) fn receive_claim(
        &mut self,
        wire: &mut impl Wire,
        endpoint: EndpointId,
        claim: ClaimId,
        (target, habits): (Target, Habits),
        report: Report,
    ) -> Result<OpId, Error> {
        if matches!(target, Target::Many { .. }) {
            return Err(Error::invalid("a claimed message cannot go to a multi-receive"));
        }
        let ours =
            self.receives.claims.get(claim).is_some_and(|it| it.message.endpoint == endpoint);
        let Some(waiting) = ours.then(|| self.receives.claims.remove(claim)).flatten() else {
            return Err(Error::invalid("this claim was used already, or is another endpoint's"));
        };
        let Message { channel, peer, tag, len, .. } = waiting.message;
        let wanted = Wanted { channel, source: Some(peer), tag, ignore: Ignore::NONE };
        let key = self.new_receive(endpoint, wanted, (target, habits), report);
        if let Some(receiver) = self.receiver_for(key, len) {
            self.deliver(waiting, receiver);
        }
        self.answer_now(wire);
        Ok(OpId(Op::Receive(key)))
    }
}
