//! Messages that wait for a receive: keeping, peeking at, claiming and delivering them.

use tagwire_transport::View;

use crate::block::Block;
use crate::engine::Matching;
use crate::frames::INJECT_SIZE;
use crate::inbound::Purpose;
use crate::receive::{Message, Receiver};
use crate::request::Op;
use crate::slab::InKey;
use crate::{
    Channel, ClaimId, EndpointId, Engine, Error, Ignore, OpId, Peer, Report, Tag, Target, Wanted,
    Wire,
};

/// An unmatched or claimed message. It takes up an envelope.
#[derive(Debug)]
pub(crate) struct Waiting {
    pub(crate) message: Message,
    pub(crate) body: Body,
}

#[derive(Debug)]
pub(crate) enum Body {
    Inline {
        bytes: [u8; INJECT_SIZE],
        len: u8,
    },
    Stored {
        block: Block,
        len: usize,
    },
    /// It came, or is coming, as a transfer.
    Transfer(InKey),
}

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
        let found = unexpected.peek(wanted.pattern()).and_then(|key| unexpected.get(key));
        if let Some((_, waiting)) = found {
            return Ok(Some(Probed::from(&waiting.message)));
        }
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
        let Some((_, waiting)) = unexpected.take(wanted.pattern()) else {
            return self.peek(endpoint, wanted).map(|_| None);
        };
        if let Body::Transfer(key) = waiting.body {
            self.inbound[key].purpose = Purpose::Claimed;
        }
        let probed = Probed::from(&waiting.message);
        Ok(Some((self.claims.insert(waiting), probed)))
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
        if matches!(target, Target::Many { .. }) {
            return Err(Error::invalid("a claimed message cannot go to a multi-receive"));
        }
        let ours = self.claims.get(claim).is_some_and(|it| it.message.endpoint == endpoint);
        let Some(waiting) = ours.then(|| self.claims.remove(claim)).flatten() else {
            return Err(Error::invalid("this claim was used already, or is another endpoint's"));
        };
        let Message { channel, peer, tag, len, .. } = waiting.message;
        let wanted = Wanted { channel, source: Some(peer), tag, ignore: Ignore::NONE };
        let key = self.new_receive(endpoint, wanted, target, report);
        if let Some(receiver) = self.receiver_for(key, len) {
            self.deliver(waiting, receiver);
        }
        self.answer_now(wire);
        Ok(OpId(Op::Receive(key)))
    }

    /// Copies a whole payload so that it can wait. `None` if the system has no memory.
    pub(crate) fn keep(&mut self, message: Message, payload: View<'_>) -> Option<Waiting> {
        let body = if payload.len() <= INJECT_SIZE {
            let mut bytes = [0; INJECT_SIZE];
            Body::Inline { len: payload.copy_to(&mut bytes) as u8, bytes }
        } else {
            let block = self.endpoints[message.endpoint].budget.hold_block(payload.len())?;
            Body::Stored { len: block.span().fill_from(payload), block }
        };
        self.hold(message.peer);
        Some(Waiting { message, body })
    }

    /// Queues a message as unexpected, at its place in the order of arrival.
    pub(crate) fn shelve(&mut self, waiting: Waiting) {
        let message = waiting.message;
        let transfer = match waiting.body {
            Body::Transfer(key) => Some(key),
            _ => None,
        };
        let unexpected = &mut self.channel(message.endpoint, message.channel).unexpected;
        let shelved = unexpected.restore(message.arrival, message.envelope(), waiting);
        if let Some(key) = transfer {
            self.inbound[key].purpose = Purpose::Unmatched(message.channel, shelved);
        }
    }

    /// Gives a message that waited to the receive that matched it.
    pub(crate) fn deliver(&mut self, waiting: Waiting, receiver: Receiver) {
        let message = &waiting.message;
        match waiting.body {
            Body::Inline { ref bytes, len } => {
                self.fill_receive(receiver, message, View::from(&bytes[..]).take(len.into()));
            }
            Body::Stored { block, len } => {
                self.fill_receive(receiver, message, block.span().view().take(len));
                self.endpoints[message.endpoint].budget.release_block(block);
            }
            Body::Transfer(key) => return self.attach(key, *message, receiver),
        }
        self.release(message.peer);
    }

    /// The queues for `wanted`, after checking the handles in it.
    pub(crate) fn matching(
        &mut self,
        endpoint: EndpointId,
        wanted: &Wanted,
    ) -> Result<&mut Matching, Error> {
        wanted.source.map(|peer| self.slot(endpoint, peer)).transpose()?;
        Ok(&mut self.endpoint_mut(endpoint)?.channels[wanted.channel as usize])
    }

    pub(crate) fn channel(&mut self, endpoint: EndpointId, channel: Channel) -> &mut Matching {
        &mut self.endpoints[endpoint].channels[channel as usize]
    }
}
