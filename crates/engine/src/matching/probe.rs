//! Peeking at messages that wait for a receive, and claiming them.

use crate::internal::{Habits, Sought};
use crate::message::{Message, Place, Waiting};
use crate::{ClaimId, EndpointId, Engine, Error, OpId, Peer, Report, Tag, Target, Wanted, Wire};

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
        self.endpoints[endpoint].matching.leftovers.has_searched_in_vain = true;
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
        self.recv_with(wire, endpoint, Sought::Claimed(claim), (target, Habits::default()), report)
    }

    /// Takes a claimed message.
    pub(super) fn redeem(&mut self, at: EndpointId, claim: ClaimId) -> Result<Waiting, Error> {
        let ours = self.receives.claims.get(claim).is_some_and(|it| it.message.endpoint == at);
        let waiting = ours.then(|| self.receives.claims.remove(claim)).flatten();
        waiting
            .ok_or_else(|| Error::invalid("this claim was used already, or is another endpoint's"))
    }
}
