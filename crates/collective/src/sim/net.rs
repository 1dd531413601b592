//! A network in memory. Each link keeps its order, and a seed chooses everything else.

use std::collections::{HashMap, VecDeque};
use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use tagwire::internal::{Demand, Ended};
use tagwire::{EndpointId, Error, ErrorKind, Peer, Result, Tag};

use crate::driver::{Contact, Pattern, Port};

pub(super) fn peer(rank: usize) -> Peer {
    Peer(NonZeroU64::MIN.saturating_add(rank as u64))
}

struct Message {
    from: usize,
    tag: Tag,
    bytes: Vec<u8>,
    /// Names its send, if that ends only when the message is matched.
    rendezvous: Option<usize>,
    depth: usize,
}

struct Posted {
    from: usize,
    tags: Pattern,
    into: *mut [u8],
    context: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cost {
    pub(super) messages: usize,
    pub(super) bytes: usize,
    /// The longest chain of messages that leads here.
    pub(super) depth: usize,
}

#[derive(Default)]
pub(super) struct Node {
    ended: VecDeque<Ended>,
    posted: Vec<Posted>,
    unexpected: VecDeque<Message>,
    /// Each one's name, receiver and context.
    sending: Vec<(usize, usize, u64)>,
    is_linked: Vec<bool>,
    has_lost: Vec<bool>,
    pub(super) is_dead: bool,
    pub(super) is_forked: bool,
    pub(super) wake_at: Option<Instant>,
    pub(super) cost: Cost,
}

pub(super) struct Net {
    pub(super) nodes: Vec<Node>,
    /// `None` is the end of the link.
    links: HashMap<(usize, usize), VecDeque<Option<Message>>>,
    /// A link for each thing in flight.
    flights: Vec<(usize, usize)>,
    /// Ranks whose sends another's receive has ended.
    roused: Vec<usize>,
    /// Of a hundred messages with data, how many wait for their receives.
    pub(super) rendezvous_share: usize,
    sends: usize,
    seed: u64,
    pub(super) now: Instant,
}

fn matches((tag, ignore): Pattern, message: &Message) -> bool {
    (tag.0 ^ message.tag.0) & !ignore.0 == 0
}

fn failure(kind: ErrorKind, context: u64) -> Ended {
    Ended { context, outcome: Err(Error::fixed(kind, "simulated")) }
}

impl Net {
    pub(super) fn new(size: usize, seed: u64) -> Self {
        let node = |_| Node {
            is_linked: vec![false; size],
            has_lost: vec![false; size],
            ..Node::default()
        };
        let (links, flights, roused) = Default::default();
        let (nodes, now) = ((0..size).map(node).collect(), Instant::now());
        Self { nodes, links, flights, roused, rendezvous_share: 50, sends: 0, seed, now }
    }

    pub(super) fn random(&mut self, below: usize) -> usize {
        self.seed = self.seed.wrapping_add(1 << 20);
        (crate::mix(crate::mix(self.seed, 1), 2) % below as u64) as usize
    }

    /// Delivers something, and returns to whom. `None` if nothing is in flight.
    pub(super) fn deliver(&mut self) -> Option<usize> {
        if self.flights.is_empty() || !self.roused.is_empty() {
            return self.roused.pop();
        }
        let chosen = self.random(self.flights.len());
        let (from, to) = self.flights.swap_remove(chosen);
        let node = &mut self.nodes[to];
        match self.links.get_mut(&(from, to)).and_then(VecDeque::pop_front) {
            _ if node.is_dead => {}
            None => {}
            Some(None) => {
                node.has_lost[from] = true;
                let receives =
                    node.posted.extract_if(.., |it| it.from == from).map(|it| it.context);
                let sends = node.sending.extract_if(.., |it| it.1 == from).map(|it| it.2);
                node.ended
                    .extend(receives.chain(sends).map(|it| failure(ErrorKind::PeerFailed, it)));
            }
            Some(Some(message)) => {
                node.is_linked[from] = true;
                match node
                    .posted
                    .iter()
                    .position(|it| it.from == from && matches(it.tags, &message))
                {
                    Some(position) => {
                        let posted = node.posted.remove(position);
                        self.land(to, message, &posted);
                    }
                    None => node.unexpected.push_back(message),
                }
            }
        }
        Some(to)
    }

    /// Unless it leaves in good order, each link loses some of its last messages.
    pub(super) fn kill(&mut self, rank: usize, is_orderly: bool) {
        self.nodes[rank].is_dead = true;
        for to in (0..self.nodes.len()).filter(|&to| to != rank) {
            let lost = if is_orderly { 0 } else { self.random(3) };
            let link = self.links.entry((rank, to)).or_default();
            link.truncate(link.len().saturating_sub(lost));
            link.push_back(None);
            self.flights.push((rank, to));
        }
    }

    /// Ends the message's send, and returns whether that still stood.
    fn release(&mut self, message: &Message) -> bool {
        let (Some(name), sender) = (message.rendezvous, &mut self.nodes[message.from]) else {
            return true;
        };
        let Some((.., context)) = sender.sending.extract_if(.., |it| it.0 == name).next() else {
            return false;
        };
        sender.ended.push_back(Ended { context, outcome: Ok((message.tag, message.bytes.len())) });
        self.roused.push(message.from);
        true
    }

    fn land(&mut self, at: usize, message: Message, &Posted { into, context, .. }: &Posted) {
        let len = message.bytes.len();
        let ended = if !self.release(&message) {
            failure(ErrorKind::Withdrawn, context)
        } else if len > into.len() {
            failure(ErrorKind::Truncated, context)
        } else {
            // SAFETY: the driver lends this memory until the receive has ended.
            unsafe { into.cast::<u8>().copy_from(message.bytes.as_ptr(), len) };
            Ended { context, outcome: Ok((message.tag, len)) }
        };
        let node = &mut self.nodes[at];
        node.cost.depth = node.cost.depth.max(message.depth);
        node.ended.push_back(ended);
    }

    pub(super) fn is_clean(&self, rank: usize) -> bool {
        let node = &self.nodes[rank];
        node.posted.is_empty() && node.unexpected.is_empty() && node.sending.is_empty()
    }
}

/// One rank's side of the network.
pub(super) struct Side<'a>(pub(super) &'a mut Net, pub(super) usize);

impl Side<'_> {
    fn node(&mut self) -> &mut Node {
        &mut self.0.nodes[self.1]
    }
}

impl Port for Side<'_> {
    unsafe fn send(
        &mut self,
        to: Contact,
        tag: Tag,
        data: *const [u8],
        context: u64,
    ) -> Result<bool> {
        let (from, to) = (self.1, to.1.index() - 1);
        if self.node().has_lost[to] {
            return Err(Error::fixed(ErrorKind::PeerFailed, "simulated"));
        }
        self.0.sends += 1;
        let waits = tag.0 >> 56 == 0xc1 && self.0.random(100) < self.0.rendezvous_share;
        let (rendezvous, node) = (waits.then_some(self.0.sends), self.node());
        node.sending.extend(rendezvous.map(|name| (name, to, context)));
        node.is_linked[to] = true;
        node.cost.messages += 1;
        node.cost.bytes += data.len();
        // SAFETY: the driver lends this memory. An empty slice may be anywhere.
        let bytes = if data.is_empty() { Vec::new() } else { unsafe { &*data }.to_vec() };
        let message = Message { from, tag, bytes, rendezvous, depth: node.cost.depth + 1 };
        self.0.links.entry((from, to)).or_default().push_back(Some(message));
        self.0.flights.push((from, to));
        Ok(waits)
    }

    unsafe fn recv(
        &mut self,
        from: Contact,
        tags: Pattern,
        into: *mut [u8],
        context: u64,
    ) -> Result<()> {
        let (from, node) = (from.1.index() - 1, self.node());
        let posted = Posted { from, tags, into, context };
        let position = node.unexpected.iter().position(|it| it.from == from && matches(tags, it));
        match position.and_then(|position| node.unexpected.remove(position)) {
            Some(message) => self.0.land(self.1, message, &posted),
            None if node.has_lost[from] => {
                node.ended.push_back(failure(ErrorKind::PeerFailed, context))
            }
            None => node.posted.push(posted),
        }
        Ok(())
    }

    fn pop(&mut self) -> Option<Ended> {
        self.node().ended.pop_front()
    }

    fn peek(&mut self, _: EndpointId, tags: Pattern) -> Option<(Peer, usize)> {
        let found = self.node().unexpected.iter().find(|it| matches(tags, it));
        found.map(|it| (peer(it.from), it.bytes.len()))
    }

    fn discard(&mut self, _: EndpointId, tags: Pattern, _: u64) {
        for message in std::mem::take(&mut self.node().unexpected) {
            if matches(tags, &message) {
                self.0.release(&message);
            } else {
                self.node().unexpected.push_back(message);
            }
        }
    }

    fn recall(&mut self, _: EndpointId, test: impl Fn(u64) -> bool) {
        let node = self.node();
        let receives = node.posted.extract_if(.., |it| test(it.context)).map(|it| it.context);
        let sends = node.sending.extract_if(.., |it| test(it.2)).map(|it| it.2);
        node.ended.extend(receives.chain(sends).map(|it| failure(ErrorKind::Cancelled, it)));
    }

    fn check_open(&mut self, _: EndpointId) -> Result<()> {
        match self.node().is_forked {
            true => Err(crate::invalid("forked")),
            false => Ok(()),
        }
    }

    fn is_linked(&self, peer: Peer) -> bool {
        self.0.nodes[self.1].is_linked[peer.index() - 1]
    }

    fn now(&self) -> Instant {
        self.0.now
    }

    fn wake_within(&mut self, limit: Duration) {
        self.node().wake_at = Some(self.0.now + limit);
    }

    fn demand(&mut self, _: Demand) {}

    fn announce(&mut self) {}
}
