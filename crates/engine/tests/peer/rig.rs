//! An engine whose frames the test reads, and whose peers' frames the test writes.

use tagwire_engine::{
    Access, Action, Channel, Conduct, EndpointId, Engine, Entry, Gather, Ignore, Level, Limits,
    OpId, Outgoing, Peer, QueueId, Queues, RegionId, RemoteKey, Report, Tag, Target, Wanted, When,
    Wire,
};
use tagwire_transport::{Frame, Header, LinkId, Offer, Pace, PullId, Sent, Span, SpanMut};
use zerocopy::IntoBytes;

pub(crate) const KEY: u64 = 0x4b;
pub(crate) const OFFER: Offer = Offer([0xa1, 0xa2, 0xa3]);
pub(crate) const ANY: Wanted =
    Wanted { channel: Channel::Tagged, source: None, tag: Tag(0), ignore: Ignore(!0) };

pub(crate) type Raw = (Header, Vec<u8>);

pub(crate) fn frame(kind: u8, flags: u8, short: u16, word: u64, words: &[u64]) -> Raw {
    (Header { kind, flags, short, id: 0, word }, words.as_bytes().to_vec())
}

pub(crate) fn with_payload((header, body): Raw, payload: &[u8]) -> Raw {
    (header, [&body, payload].concat())
}

pub(crate) fn credit(kind: u8, envelopes: u32, bytes: u64) -> Raw {
    (Header { kind, id: envelopes, word: bytes, ..Header::default() }, Vec::new())
}

pub(crate) fn message(level: Level, data: Option<u64>) -> Outgoing {
    Outgoing { channel: Channel::Tagged, tag: Tag(0x7a), data, level }
}

/// A copy of `bytes` that is never freed.
#[allow(unsafe_code)]
pub(crate) fn memory(bytes: &[u8]) -> SpanMut {
    let leaked = bytes.to_vec().leak();
    // SAFETY: the bytes live for good, and are reached only through the span.
    unsafe { SpanMut::from_raw(leaked.as_mut_ptr(), leaked.len()) }
}

#[derive(Default)]
pub(crate) struct Tape {
    pub(crate) frames: Vec<(LinkId, Raw)>,
    pub(crate) closed: Vec<LinkId>,
    pub(crate) offers: bool,
    pub(crate) stands_by: bool,
    /// The pulls under way, if it takes any.
    pub(crate) pulls: Option<usize>,
}

impl Wire for Tape {
    fn send(&mut self, link: LinkId, frame: Frame<'_>, _pace: Pace) -> Sent {
        self.frames.push((link, (frame.header, [frame.bytes, &frame.lent.to_vec()].concat())));
        Sent::Gone
    }

    fn detach(&mut self, _link: LinkId) {}

    fn close(&mut self, link: LinkId) {
        self.closed.push(link);
    }

    fn offer(&mut self, _link: LinkId, _source: Span) -> Option<Offer> {
        self.offers.then_some(OFFER)
    }

    fn offer_standby(&mut self, _link: LinkId, _source: Span) -> Option<Offer> {
        self.stands_by.then_some(OFFER)
    }

    fn revoke(&mut self, _link: LinkId, _offer: Offer) {}

    fn pull(&mut self, _link: LinkId, _id: PullId, _offer: Offer, _into: SpanMut) -> bool {
        self.pulls.as_mut().map(|pulls| *pulls += 1).is_some()
    }

    fn abandon(&mut self, _link: LinkId, _id: PullId) {
        self.pulls = self.pulls.map(|pulls| pulls - 1);
    }
}

pub(crate) struct Rig {
    pub(crate) engine: Engine,
    pub(crate) wire: Tape,
    pub(crate) endpoint: EndpointId,
    pub(crate) queue: QueueId,
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self::with_envelopes(Limits::default().envelopes)
    }

    #[allow(unsafe_code)]
    pub(crate) fn with_envelopes(envelopes: usize) -> Self {
        // SAFETY: the rig is the only wire, and uses a span only while the engine has lent it.
        let (mut engine, mut limits) = (unsafe { Engine::new(1) }, Limits::default());
        limits.envelopes = envelopes;
        let queue = engine.open_queue();
        let endpoint = engine.open_endpoint(limits, Queues { send: queue, recv: queue }).unwrap();
        Self { engine, wire: Tape::default(), endpoint, queue }
    }

    /// A peer whose link is up, and has carried nothing.
    pub(crate) fn silent_peer(&mut self) -> Peer {
        let peer = self.engine.add_peer(self.endpoint).unwrap();
        let link = self.engine.accept(self.endpoint, peer).unwrap();
        self.engine.link_up(link, Header::WHOLE_BODY);
        peer
    }

    /// A peer that has traded greetings and first credit.
    pub(crate) fn peer(&mut self) -> Peer {
        let peer = self.silent_peer();
        self.arrive(peer, frame(18, 0, 1, 0, &[]));
        self.arrive(peer, credit(13, 100, 4096));
        self.sent(peer);
        peer
    }

    pub(crate) fn arrive(&mut self, from: Peer, (header, body): Raw) {
        use tagwire_transport::Sink;
        self.engine.frame(self.engine.link_of(from).unwrap(), header, body[..].into(), 0);
    }

    /// Pumps, and takes the frames that have gone to `peer`.
    pub(crate) fn sent(&mut self, peer: Peer) -> Vec<Raw> {
        let link = self.engine.link_of(peer);
        while self.engine.pump(&mut self.wire) {}
        self.wire.frames.extract_if(.., |(to, _)| Some(*to) == link).map(|(_, raw)| raw).collect()
    }

    pub(crate) fn conduct(&self) -> Conduct {
        let report = Report { queue: self.queue, context: 0, cookie: 0, when: When::Always };
        Conduct { report, pace: Pace::Now, inject: false, fence: false, trigger: None }
    }

    pub(crate) fn submit(&mut self, peer: Peer, action: Action, source: &[u8]) -> OpId {
        let (source, conduct) = (Gather::from(memory(source).view()), self.conduct());
        self.engine.submit(&mut self.wire, self.endpoint, peer, action, source, conduct).unwrap()
    }

    pub(crate) fn receive(&mut self, target: Target) -> OpId {
        let report = self.conduct().report;
        self.engine.recv_into(&mut self.wire, self.endpoint, ANY, target, report, None).unwrap()
    }

    pub(crate) fn register(&mut self, bytes: &[u8]) -> (RegionId, SpanMut) {
        let (memory, key) = (memory(bytes), RemoteKey::from_bits(KEY));
        (self.engine.register(memory, Access::READ_WRITE, key).unwrap(), memory)
    }

    pub(crate) fn entries(&mut self) -> Vec<Entry> {
        std::iter::from_fn(|| self.engine.pop(self.queue)).collect()
    }
}
