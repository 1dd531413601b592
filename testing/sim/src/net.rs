//! A network that takes every liberty that the transport contract allows, and holds its callers to
//! their side of it.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use fastrand::Rng;
use tagwire_engine::Wire;
use tagwire_transport::internal::{Claim, Takeover};
use tagwire_transport::internal::{OneSided, TakeFront};
use tagwire_transport::{
    Frame, Header, LinkError, LinkId, Offer, Pace, PullId, Run, Sent, Sink, Span, SpanMut, View,
};

use crate::coverage::{Case, Coverage};
use crate::memory::{addresses, noise, overlap};
use crate::plan::{chance, pick};
use crate::progress::MAX_EAGER;
use crate::windows::{Exposed, Transfer};

/// The flag of a frame with completion data.
const WITH_DATA: u8 = 1;

/// Marks the number of a standby offer.
const STANDBY: u64 = 1 << 63;

/// How a connection behaves. The small numbers are percentages.
#[derive(Clone, Copy, Debug)]
struct Manner {
    max_body: usize,
    /// Frames under way in one direction.
    room: usize,
    refuses: u8,
    queues: u8,
    splits: u8,
    offers: u8,
    stands_by: u8,
    spoils_pulls: u8,
    takes_tiny: u8,
    offers_runs: u8,
}

struct Packet {
    header: Header,
    bytes: Vec<u8>,
    lent: Span,
}

impl Packet {
    fn detach(&mut self) {
        std::mem::replace(&mut self.lent, Span::EMPTY).append_to(&mut self.bytes);
    }
}

struct Pull {
    id: PullId,
    offer: u64,
    into: SpanMut,
    copied: usize,
}

/// The first `left` frames of an inbox, as a run.
struct Backlog<'a> {
    inbox: &'a mut VecDeque<Packet>,
    left: usize,
    /// A preview is only a hint: it shows this many frames, with `skew` added to their words.
    foreseen: usize,
    skew: u64,
    previewed: Cell<bool>,
}

impl Run for Backlog<'_> {
    fn preview(&self, most: usize, see: impl FnMut(u64)) {
        self.previewed.set(true);
        let shown = self.inbox.iter().take(most.min(self.foreseen));
        shown.map(|packet| packet.header.word.wrapping_add(self.skew)).for_each(see);
    }

    fn take_while(&mut self, mut take: impl FnMut(u64, View<'_>) -> bool) {
        while self.left > 0
            && self.inbox.take_front_if(|it| take(it.header.word, it.bytes[..].into())).is_some()
        {
            self.left -= 1;
        }
    }
}

/// The same, from a transport that expects bodies of any length.
struct LongBacklog<'a, 'b>(&'a mut Backlog<'b>);

impl Run for LongBacklog<'_, '_> {
    const IS_TINY: bool = false;

    fn preview(&self, most: usize, see: impl FnMut(u64)) {
        self.0.preview(most, see);
    }

    fn take_while(&mut self, take: impl FnMut(u64, View<'_>) -> bool) {
        self.0.take_while(take);
    }
}

/// One end of a connection. A link to oneself is its own other end.
struct End {
    other: usize,
    manner: Manner,
    closed: bool,
    ended: bool,
    queued: VecDeque<Packet>,
    unreported: usize,
    /// Frames that have left the other end, and how much of the first was delivered.
    inbox: VecDeque<Packet>,
    delivered: usize,
    /// Each with whether it was pulled.
    offers: BTreeMap<u64, (Span, bool)>,
    /// How much of each standby offer among them is claimed.
    cursors: BTreeMap<u64, usize>,
    /// The next frame was promised room.
    has_claimed: bool,
    pulls: Vec<Pull>,
    accesses: Vec<Transfer>,
}

pub(crate) struct Net {
    rng: Rng,
    ends: Vec<End>,
    /// Each node's started links.
    links: Vec<BTreeMap<LinkId, usize>>,
    next_offer: u64,
    pub(crate) exposed: Exposed,
    /// It makes no more random refusals, so quiet means stuck.
    pub(crate) calm: bool,
    pub(crate) traced: bool,
    pub(crate) frames: usize,
    pub(crate) coverage: Coverage,
}

impl Net {
    pub(crate) fn new(rng: Rng, nodes: usize, traced: bool) -> Self {
        let (ends, links) = (Vec::new(), vec![BTreeMap::new(); nodes]);
        let (exposed, coverage) = Default::default();
        Self { rng, ends, links, next_offer: 0, exposed, calm: false, traced, frames: 0, coverage }
    }

    /// Makes a connection and returns its ends.
    pub(crate) fn connect(&mut self, to_self: bool) -> [usize; 2] {
        let rng = &mut self.rng;
        let manner = Manner {
            max_body: pick(rng, &[1024, 1024, 1100, 4096, 8192, 32 << 10, 1 << 20, 4 << 20]),
            room: pick(rng, &[1, 3, 16, 1000]),
            refuses: pick(rng, &[0, 0, 30]),
            queues: pick(rng, &[0, 30, 100]),
            splits: pick(rng, &[0, 50, 100]),
            offers: pick(rng, &[0, 0, 70, 100]),
            stands_by: pick(rng, &[0, 70, 100]),
            spoils_pulls: pick(rng, &[0, 20]),
            takes_tiny: pick(rng, &[0, 70, 100]),
            offers_runs: pick(rng, &[0, 50, 100]),
        };
        let ends = [self.ends.len(), self.ends.len() + usize::from(!to_self)];
        for &other in ends.iter().rev().take(if to_self { 1 } else { 2 }) {
            self.ends.push(End {
                other,
                manner,
                closed: false,
                ended: false,
                queued: VecDeque::new(),
                unreported: 0,
                inbox: VecDeque::new(),
                delivered: 0,
                offers: BTreeMap::new(),
                cursors: BTreeMap::new(),
                has_claimed: false,
                pulls: Vec::new(),
                accesses: Vec::new(),
            });
        }
        ends
    }

    /// Gives an end to a node, and returns its longest body.
    pub(crate) fn start(&mut self, end: usize, node: usize, link: LinkId) -> usize {
        assert!(self.links[node].insert(link, end).is_none(), "a link was started twice");
        self.ends[end].manner.max_body
    }

    pub(crate) fn close_end(&mut self, end: usize) {
        let end = &mut self.ends[end];
        end.closed = true;
        end.queued.clear();
        end.offers.clear();
        end.pulls.clear();
        end.accesses.clear();
    }

    /// Closes a node's links, and loses some of what it had sent, even part of a frame.
    pub(crate) fn crash(&mut self, node: usize) {
        for end in std::mem::take(&mut self.links[node]).into_values() {
            self.close_end(end);
            let other = self.ends[end].other;
            let inbox = &mut self.ends[other].inbox;
            inbox.truncate(self.rng.usize(..=inbox.len()));
        }
    }

    pub(crate) fn port(&mut self, node: usize) -> Port<'_> {
        Port { net: self, node }
    }

    fn ends_of(&self, node: usize) -> impl Iterator<Item = &End> {
        self.links[node].values().map(|&end| &self.ends[end])
    }

    pub(crate) fn is_settled(&self, node: usize, link: LinkId) -> bool {
        self.links[node].get(&link).is_none_or(|&end| self.ends[end].queued.is_empty())
    }

    pub(crate) fn has_links(&self, node: usize) -> bool {
        !self.links[node].is_empty()
    }

    pub(crate) fn has_offers(&self, node: usize) -> bool {
        self.ends_of(node).any(|end| !end.offers.is_empty())
    }

    pub(crate) fn may_write(&self, node: usize, memory: &Range<usize>) -> bool {
        let mut pulls = self.ends_of(node).flat_map(|end| &end.pulls);
        pulls.any(|pull| overlap(&addresses(pull.into.view()), memory))
    }

    pub(crate) fn check_let_go(&self, node: usize, memory: SpanMut) {
        let memory = addresses(memory.view());
        assert!(!self.may_write(node, &memory), "memory was given back while a pull fills it");
        for end in self.ends_of(node) {
            let lent = end.queued.iter().map(|packet| packet.lent);
            let lent = lent.chain(end.accesses.iter().map(|access| access.local.span()));
            let mut read = lent.chain(end.offers.values().map(|&(span, _)| span));
            let in_use = read.any(|span| overlap(&addresses(span), &memory));
            assert!(!in_use, "memory was given back while it is lent or offered");
        }
    }

    /// Reports some of what has happened on a node's links. Returns whether there was anything to do.
    pub(crate) fn progress(&mut self, node: usize, sink: &mut impl Sink) -> bool {
        let mut busy = false;
        for (link, end) in self.links[node].clone() {
            let at = &self.ends[end];
            let work = at.queued.len() + at.unreported + at.inbox.len() + at.pulls.len();
            if at.ended || work + at.accesses.len() == 0 && !self.ends[at.other].closed {
                continue;
            }
            busy = true;
            for _ in 0..pick(&mut self.rng, &[2, 8, 30]) {
                match self.rng.u8(..6) {
                    0 => self.depart(end),
                    1 => self.report_departures(link, end, sink),
                    2 => {
                        self.step_pull(link, end, sink);
                        self.step_access(link, end, sink);
                    }
                    _ => self.deliver(link, end, sink),
                }
            }
            if self.ends[self.ends[end].other].closed && self.ends[end].inbox.is_empty() {
                self.ends[end].ended = true;
                sink.ended(link, LinkError::Ended);
            }
        }
        busy
    }

    fn refuses(&mut self, end: usize) -> bool {
        let (at, other) = (&self.ends[end], &self.ends[self.ends[end].other]);
        let refused = !self.calm && chance(&mut self.rng, at.manner.refuses);
        refused || at.ended || at.queued.len() + other.inbox.len() >= at.manner.room
    }

    fn depart(&mut self, end: usize) {
        if let Some(packet) = self.ends[end].queued.pop_front() {
            self.ends[end].unreported += 1;
            self.carry(end, packet);
        }
    }

    fn carry(&mut self, from: usize, mut packet: Packet) {
        packet.detach();
        let other = self.ends[from].other;
        self.ends[other].inbox.push_back(packet);
    }

    fn report_departures(&mut self, link: LinkId, end: usize, sink: &mut impl Sink) {
        let unreported = &mut self.ends[end].unreported;
        if *unreported > 0 {
            let count = self.rng.usize(1..=*unreported);
            *unreported -= count;
            sink.departed(link, count);
        }
    }

    /// Offers the sink the run that begins with the oldest frame. Returns whether it took any.
    fn offer_run(&mut self, link: LinkId, end: usize, sink: &mut impl Sink) -> bool {
        let (at, rng) = (&mut self.ends[end], &mut self.rng);
        let Some(first) = at.inbox.front().map(|packet| packet.header) else { return false };
        if at.delivered > 0 || !chance(rng, at.manner.offers_runs) {
            return false;
        }
        let is_alike = |it: &&Packet| Header { word: first.word, ..it.header } == first;
        let len = at.inbox.iter().take(pick(rng, &[2, 10, 100, 100])).take_while(is_alike).count();
        let (foreseen, skew) = (pick(rng, &[0, 3, len, len, 100]), pick(rng, &[0, 0, 0, 1]));
        let previewed = Cell::new(false);
        let mut run = Backlog { inbox: &mut at.inbox, left: len, foreseen, skew, previewed };
        if pick(rng, &[true, false]) {
            sink.run(link, first, &mut run);
        } else {
            sink.run(link, first, &mut LongBacklog(&mut run));
        }
        let taken = len - run.left;
        if self.traced && taken > 0 {
            eprintln!("    {link:?} gets a run of {taken} like {first:?}");
        }
        if taken > 1 {
            // The engine looks ahead only when it has to search for the receives.
            self.coverage.count(match (run.previewed.get(), first.flags & WITH_DATA != 0) {
                (false, false) => Case::RunInOrder,
                (false, true) => Case::RunInOrderWithData,
                (true, false) => Case::RunOutOfOrder,
                (true, true) => Case::RunOutOfOrderWithData,
            });
        }
        self.frames += taken;
        taken > 0
    }

    fn deliver(&mut self, link: LinkId, end: usize, sink: &mut impl Sink) {
        if self.offer_run(link, end, sink) {
            return;
        }
        let (at, rng) = (&mut self.ends[end], &mut self.rng);
        let Some(packet) = at.inbox.front() else { return };
        let rest = View::from(&packet.bytes[at.delivered..]);
        let least = if at.delivered == 0 { Header::WHOLE_BODY } else { 1 }.min(rest.len());
        let splits = chance(rng, at.manner.splits);
        let some = rng.usize(least..=rest.len());
        let mut part = rest.take(if splits { pick(rng, &[least, some, some]) } else { rest.len() });
        if at.delivered == 0 {
            if self.traced {
                eprintln!("    {link:?} gets {:?}, {} bytes", packet.header, rest.len());
            }
            self.frames += 1;
            sink.frame(link, packet.header, part, rest.len() - part.len());
        } else if let Some(place) = rng.bool().then(|| sink.place(link)).flatten() {
            part = part.take(place.fill_from(part));
            sink.placed(link, part.len());
        } else {
            sink.more(link, part);
        }
        at.delivered += part.len();
        if part.len() == rest.len() {
            at.inbox.pop_front();
            at.delivered = 0;
        }
    }

    fn step_access(&mut self, link: LinkId, end: usize, sink: &mut impl Sink) {
        let End { accesses, manner, .. } = &mut self.ends[end];
        let Some(index) = self.rng.choice(0..accesses.len()) else { return };
        if let Some(done) = accesses[index].step(&self.exposed, &mut self.rng, manner.spoils_pulls)
        {
            self.coverage.count(if done { Case::AdapterSucceeded } else { Case::AdapterFailed });
            sink.pulled(link, accesses.swap_remove(index).id, done);
        }
    }

    fn step_pull(&mut self, link: LinkId, end: usize, sink: &mut impl Sink) {
        let at = &self.ends[end];
        let Some(index) = self.rng.choice(0..at.pulls.len()) else { return };
        let source = self.ends[at.other].offers.get(&at.pulls[index].offer).map(|&(span, _)| span);
        let spoiled = chance(&mut self.rng, at.manner.spoils_pulls);
        let pull = &mut self.ends[end].pulls[index];
        let left = pull.into.skip(pull.copied);
        if let Some(source) = source.filter(|_| !spoiled && !left.is_empty()) {
            let chunk = pick(&mut self.rng, &[700, usize::MAX]);
            pull.copied += left.take(chunk).fill_from(source.skip(pull.copied));
            return;
        }
        if !left.is_empty() {
            pull.into.fill_from(noise(0, pull.into.len()).into());
        }
        sink.pulled(link, self.ends[end].pulls.swap_remove(index).id, left.is_empty());
    }
}

/// The network as one node's engine sees it.
pub(crate) struct Port<'a> {
    net: &'a mut Net,
    node: usize,
}

impl Port<'_> {
    fn index(&self, link: LinkId) -> usize {
        *self.net.links[self.node].get(&link).expect("the engine uses only links that are up")
    }

    fn end(&mut self, link: LinkId) -> &mut End {
        let index = self.index(link);
        &mut self.net.ends[index]
    }

    /// Takes a frame, and queues it in `queues` percent of cases.
    fn take(&mut self, link: LinkId, frame: Frame<'_>, queues: u8) -> Sent {
        let (end, net) = (self.index(link), &mut *self.net);
        let at = &net.ends[end];
        assert!(frame.body_len() <= at.manner.max_body, "a frame is too long for its link");
        assert!(frame.header.kind < Header::FIRST_PRIVATE_KIND, "a frame has a private kind");
        if !std::mem::take(&mut net.ends[end].has_claimed) && net.refuses(end) {
            return Sent::Full;
        }
        if is_long_and_eager(&frame) {
            net.coverage.count(Case::LongEager);
        }
        let packet = Packet { header: frame.header, bytes: frame.bytes.to_vec(), lent: frame.lent };
        if chance(&mut net.rng, queues) {
            net.ends[end].queued.push_back(packet);
            return Sent::Queued;
        }
        while !net.ends[end].queued.is_empty() {
            net.depart(end);
        }
        net.carry(end, packet);
        Sent::Gone
    }
}

fn is_long_and_eager(frame: &Frame<'_>) -> bool {
    const LONG: u8 = 2;
    const RENDEZVOUS: u8 = 2;
    let len = frame.bytes.get(8..).and_then(<[u8]>::first_chunk).map(|it| u64::from_le_bytes(*it));
    frame.header.kind == LONG
        && frame.header.flags & RENDEZVOUS == 0
        && len > Some(MAX_EAGER as u64)
}

impl Wire for Port<'_> {
    fn send_tiny(&mut self, link: LinkId, frame: Frame<'_>) -> bool {
        let share = self.end(link).manner.takes_tiny;
        let gone = chance(&mut self.net.rng, share) && self.take(link, frame, 0) == Sent::Gone;
        if gone {
            self.net.coverage.count(Case::TinySend);
        }
        gone
    }

    fn send(&mut self, link: LinkId, frame: Frame<'_>, _pace: Pace) -> Sent {
        let queues = self.end(link).manner.queues;
        self.take(link, frame, queues)
    }

    fn detach(&mut self, link: LinkId) {
        self.end(link).queued.iter_mut().for_each(Packet::detach);
    }

    fn close(&mut self, link: LinkId) {
        if let Some(end) = self.net.links[self.node].remove(&link) {
            self.net.close_end(end);
        }
    }

    fn offer(&mut self, link: LinkId, source: Span) -> Option<Offer> {
        let (share, number) = (self.end(link).manner.offers, self.net.next_offer);
        chance(&mut self.net.rng, share).then(|| {
            self.net.next_offer += 1;
            self.end(link).offers.insert(number, (source, false));
            Offer([number, source.len() as u64, !number])
        })
    }

    fn offer_standby(&mut self, link: LinkId, source: Span) -> Option<Offer> {
        let (share, number) = (self.end(link).manner.stands_by, self.net.next_offer | STANDBY);
        chance(&mut self.net.rng, share).then(|| {
            self.net.next_offer += 1;
            self.end(link).offers.insert(number, (source, false));
            self.end(link).cursors.insert(number, 0);
            Offer([number, source.len() as u64, !number])
        })
    }

    fn claim(&mut self, link: LinkId, offer: Offer, at: usize, count: usize) -> Claim {
        if self.net.refuses(self.index(link)) {
            return Claim::Full;
        }
        let end = self.end(link);
        let cursor = end.cursors.get_mut(&offer.0[0]).expect("the offer stands");
        assert!(*cursor >= at, "bytes were sent without a claim");
        if *cursor > at {
            return Claim::TakenUpTo(*cursor);
        }
        (*cursor, end.has_claimed) = (at + count, true);
        Claim::Granted
    }

    fn take_over(&mut self, link: LinkId, offer: Offer, at: usize, into: SpanMut) -> Takeover {
        let End { other, manner, .. } = *self.end(link);
        let Net { ends, rng, coverage, .. } = &mut *self.net;
        let End { offers, cursors, .. } = &mut ends[other];
        into.take(2000).fill_from(noise(0, into.len().min(2000)).into());
        match offers.get(&offer.0[0]).zip(cursors.get_mut(&offer.0[0])) {
            _ if rng.bool() => Takeover::NotYet,
            Some((_, cursor)) if *cursor != at => Takeover::FrameComes,
            Some(((source, _), cursor)) if !chance(rng, manner.spoils_pulls) => {
                let count =
                    into.take(pick(rng, &[700, 9000, usize::MAX])).fill_from(source.skip(at));
                *cursor += count;
                coverage.count(Case::TakenOver);
                Takeover::Took(count)
            }
            _ => Takeover::Never,
        }
    }

    fn revoke(&mut self, link: LinkId, offer: Offer) {
        self.end(link).cursors.remove(&offer.0[0]);
        assert!(self.end(link).offers.remove(&offer.0[0]).is_some(), "an offer was revoked twice");
    }

    fn pull(&mut self, link: LinkId, id: PullId, offer: Offer, into: SpanMut) -> bool {
        let Offer([number, len, check]) = offer;
        assert!(check == !number && (1..=len as usize).contains(&into.len()), "a malformed pull");
        if number & STANDBY != 0 {
            return false;
        }
        let End { other, manner, .. } = *self.end(link);
        if let Some((_, pulled)) = self.net.ends[other].offers.get_mut(&number) {
            assert!(!std::mem::replace(pulled, true), "an offer was pulled twice");
        }
        let accepted = !chance(&mut self.net.rng, manner.spoils_pulls);
        if accepted {
            self.end(link).pulls.push(Pull { id, offer: number, into, copied: 0 });
        }
        accepted
    }

    fn access(&mut self, link: LinkId, id: PullId, at: (Offer, usize), local: OneSided) -> bool {
        let refuses = self.end(link).manner.spoils_pulls;
        let accepted = !chance(&mut self.net.rng, refuses);
        self.end(link).accesses.extend(accepted.then_some(Transfer { id, at, local, copied: 0 }));
        accepted
    }

    fn abandon(&mut self, link: LinkId, id: PullId) {
        if self.end(link).accesses.extract_if(.., |access| access.id == id).count() > 0 {
            return self.net.coverage.count(Case::AdapterAbandoned);
        }
        let pulls = &mut self.end(link).pulls;
        let index = pulls.iter().position(|pull| pull.id == id).expect("the pull is under way");
        let into = pulls.swap_remove(index).into;
        into.fill_from(noise(0, into.len()).into());
    }
}
