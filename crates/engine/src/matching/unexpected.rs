//! The unexpected queue: messages that wait for a receive.

use std::collections::BTreeMap;

use tagwire_tag_match::{Arrival, Envelope, Pattern, Unexpected, UnexpectedKey};

use crate::message::{Body, Message, Payload, Waiting};
use crate::{Channel, EndpointId, Peer};

/// Names a message in an [`UnexpectedQueue`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot {
    key: UnexpectedKey,
    is_aside: bool,
}

/// What the queue does not know of a message by itself.
#[derive(Debug)]
struct Queued {
    len: usize,
    data: Option<u64>,
    arrival: Arrival,
    payload: Payload,
}

// With the queue's own 40 bytes and an index, a waiting message stays within 256.
const _: () = assert!(size_of::<Option<Queued>>() <= 120);

/// The unmatched messages of one channel of an endpoint.
#[derive(Debug)]
pub(super) struct UnexpectedQueue {
    endpoint: EndpointId,
    channel: Channel,
    main: Unexpected<Peer, Queued>,
    /// What receives of whole messages have passed over, so that they need not do so again.
    aside: Unexpected<Peer, Queued>,
    aside_by_source: BTreeMap<Peer, usize>,
    len: usize,
}

impl UnexpectedQueue {
    pub(crate) fn new(endpoint: EndpointId, channel: Channel) -> Self {
        let (main, aside) = Default::default();
        Self { endpoint, channel, main, aside, aside_by_source: BTreeMap::new(), len: 0 }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(crate) fn stamp(&mut self) -> Arrival {
        self.main.stamp()
    }

    /// Queues a message at its place in the order of arrival.
    #[inline]
    pub(crate) fn insert(&mut self, waiting: Waiting, is_aside: bool) -> Slot {
        let Waiting { message, payload } = waiting;
        let Message { len, data, arrival, .. } = message;
        self.len += 1;
        if is_aside {
            *self.aside_by_source.entry(message.peer).or_default() += 1;
        }
        let queued = Queued { len, data, arrival, payload };
        Slot { key: self.part_mut(is_aside).restore(arrival, message.envelope(), queued), is_aside }
    }

    /// Queues a whole message that has just arrived, and whose sender waits for nothing. Returns its
    /// empty body, to be filled where it lies.
    #[inline(always)]
    pub(crate) fn push(
        &mut self,
        from: Envelope<Peer>,
        len: usize,
        data: Option<u64>,
    ) -> &mut Body {
        self.len += 1;
        let make = |arrival| Queued { len, data, arrival, payload: Body::EMPTY.into() };
        &mut self.main.push_with(from, make).payload.body
    }

    /// Removes the oldest of all messages if `read` makes something of its envelope, length,
    /// completion data and payload. Then `read` must have left nothing in it that needs a drop.
    #[inline(always)]
    pub(crate) fn take_oldest<R>(
        &mut self,
        read: impl FnOnce(Envelope<Peer>, usize, Option<u64>, &mut Payload) -> Option<R>,
    ) -> Option<R> {
        if !self.aside.is_empty() {
            return None;
        }
        let made = self.main.take_oldest_with(
            #[inline(always)]
            |envelope, it| read(envelope, it.len, it.data, &mut it.payload),
        )?;
        self.len -= 1;
        Some(made)
    }

    /// The oldest message that `pattern` matches.
    pub(crate) fn peek(&mut self, pattern: Pattern<Peer>) -> Option<Slot> {
        let found = [self.peek_in(false, pattern), self.peek_in(true, pattern)];
        found.into_iter().flatten().min_by_key(|&slot| self.get(slot).map(|it| it.0.arrival))
    }

    /// The same, among the messages that are set aside or among the others.
    pub(crate) fn peek_in(&mut self, is_aside: bool, pattern: Pattern<Peer>) -> Option<Slot> {
        Some(Slot { key: self.part_mut(is_aside).peek(pattern)?, is_aside })
    }

    /// Removes the oldest message that `pattern` matches.
    #[inline]
    pub(crate) fn take(&mut self, pattern: Pattern<Peer>) -> Option<Waiting> {
        if !self.aside.is_empty() {
            let slot = self.peek(pattern)?;
            return self.remove(slot);
        }
        let (envelope, queued) = self.main.take(pattern)?;
        self.len -= 1;
        Some(Waiting { message: self.message(envelope, &queued), payload: queued.payload })
    }

    pub(crate) fn remove(&mut self, slot: Slot) -> Option<Waiting> {
        let (envelope, queued) = self.part_mut(slot.is_aside).remove(slot.key)?;
        self.len -= 1;
        if slot.is_aside
            && let Some(count) = self.aside_by_source.get_mut(&envelope.source)
        {
            *count -= 1;
            if *count == 0 {
                self.aside_by_source.remove(&envelope.source);
            }
        }
        Some(Waiting { message: self.message(envelope, &queued), payload: queued.payload })
    }

    pub(crate) fn get(&self, slot: Slot) -> Option<(Message, &Payload)> {
        let part = if slot.is_aside { &self.aside } else { &self.main };
        let (&envelope, queued) = part.get(slot.key)?;
        Some((self.message(envelope, queued), &queued.payload))
    }

    pub(crate) fn payload_mut(&mut self, slot: Slot) -> Option<&mut Payload> {
        Some(&mut self.part_mut(slot.is_aside).get_mut(slot.key)?.payload)
    }

    /// The senders of the messages that are set aside.
    pub(crate) fn sources_aside(&self) -> Vec<Peer> {
        self.aside_by_source.keys().copied().collect()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Message, &Payload)> {
        let all = self.aside.iter().chain(self.main.iter());
        all.map(|(_, &envelope, queued)| (self.message(envelope, queued), &queued.payload))
    }

    #[inline]
    fn part_mut(&mut self, is_aside: bool) -> &mut Unexpected<Peer, Queued> {
        if is_aside { &mut self.aside } else { &mut self.main }
    }

    #[inline]
    fn message(&self, Envelope { source, tag }: Envelope<Peer>, queued: &Queued) -> Message {
        let Queued { len, data, arrival, .. } = *queued;
        let (endpoint, channel) = (self.endpoint, self.channel);
        Message { endpoint, peer: source, channel, tag, len, data, arrival }
    }
}
