//! What the tests share.
#![allow(dead_code, reason = "each test file uses a part")]

use std::os::unix::net::UnixStream;
use std::time::Duration;

use memmap2::{MmapOptions, MmapRaw};
use tagwire_testkit::Rank;
use tagwire_transport::{
    Descriptor, Frame, Header, Inbox, LinkId, Offer, Pace, PullId, Sent, SpanMut, Standalone,
    Transport,
};
use tagwire_transport_shm::{Config, Shm, check_cross_memory_attach};
use zerocopy::{FromBytes, IntoBytes};

pub(crate) const LINK: LinkId = LinkId(0);
pub(crate) const MIB: usize = 1 << 20;

/// Whether a test that needs cross-memory attach can run. If not, it has been reported as skipped.
pub(crate) fn can_attach() -> bool {
    check_cross_memory_attach().map_err(tagwire_testkit::skip).is_ok()
}

pub(crate) struct Node {
    pub(crate) node: Standalone<Shm>,
    pub(crate) inbox: Inbox,
}

impl Node {
    pub(crate) fn new() -> Self {
        Self::with(Config::default().always_offer())
    }

    pub(crate) fn with(config: Config) -> Self {
        let node = Standalone::new(|watcher| Shm::new(watcher, config)).unwrap();
        Self { node, inbox: Inbox::default() }
    }

    /// A node with a link to the other of two ranks.
    pub(crate) fn linked(rank: &mut Rank) -> Self {
        let mut this = Self::new();
        this.node.connect(LINK, rank.stream_to(1 - rank.index())).unwrap();
        this
    }

    pub(crate) fn shm(&mut self) -> &mut Shm {
        self.node.transport()
    }

    pub(crate) fn progress(&mut self) -> bool {
        self.node.progress(&mut self.inbox).unwrap()
    }

    pub(crate) fn until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        while !done(self) {
            if !self.progress() {
                self.node.wait(Some(Duration::from_millis(5))).unwrap();
            }
        }
    }

    pub(crate) fn try_send(&mut self, link: LinkId, body: &[u8]) -> Sent {
        self.shm().send(link, Frame::new(Header::default(), body), Pace::Now)
    }

    pub(crate) fn send(&mut self, link: LinkId, body: &[u8]) {
        self.until(|this| this.try_send(link, body) == Sent::Gone);
    }

    pub(crate) fn receive(&mut self) -> Vec<u8> {
        self.until(|this| !this.inbox.frames.is_empty());
        self.inbox.frames.pop_front().unwrap().body
    }

    pub(crate) fn send_offer(&mut self, source: SpanMut) -> Offer {
        let offer = self.shm().offer(LINK, source.view()).expect("an offer");
        self.send(LINK, offer.as_bytes());
        offer
    }

    /// Starts to pull the offer in the next frame.
    pub(crate) fn start_pull(&mut self, into: SpanMut) {
        let offer = Offer::read_from_bytes(&self.receive()).unwrap();
        assert!(self.shm().pull(LINK, PullId(1), offer, into));
    }

    /// Whether the pull ended complete.
    pub(crate) fn finish_pull(&mut self) -> bool {
        self.until(|this| !this.inbox.pulled.is_empty());
        self.inbox.pulled.remove(0).2
    }

    pub(crate) fn remark(&mut self) -> String {
        self.shm().describe(LINK).unwrap()
    }
}

pub(crate) fn lifelines() -> [Descriptor; 2] {
    let (one, other) = UnixStream::pair().unwrap();
    [one, other].map(|socket| {
        socket.set_nonblocking(true).unwrap();
        Descriptor::new(socket)
    })
}

/// Links two nodes in this thread, and maps each one's inbox as a faulty peer could.
pub(crate) fn link(a: &mut Node, at_a: LinkId, b: &mut Node, at_b: LinkId) -> [MmapRaw; 2] {
    link_hiding(a, at_a, b, at_b, false)
}

/// If it `hides` their features, each takes the other for release 0.1.0.
pub(crate) fn link_hiding(
    a: &mut Node,
    at_a: LinkId,
    b: &mut Node,
    at_b: LinkId,
    hides: bool,
) -> [MmapRaw; 2] {
    // The offset in a segment. It pins the shared format.
    const FEATURES: usize = 2816;
    let [line_a, line_b] = lifelines();
    let greetings = [a.shm().greet(at_a, &line_a), b.shm().greet(at_b, &line_b)];
    let greetings = greetings.map(Result::unwrap);
    let inboxes = greetings.each_ref().map(|g| MmapOptions::new().map_raw(&g.descriptors[0]));
    for inbox in inboxes.iter().flatten().filter(|_| hides) {
        let features = span(inbox).skip(FEATURES);
        assert_eq!(features.view().read::<u64>().map(|bits| bits & 7), Some(7));
        features.fill_from([0; 8][..].into());
    }
    let [from_a, from_b] = greetings;
    a.shm().join(at_a, from_b).unwrap();
    b.shm().join(at_b, from_a).unwrap();
    a.shm().start(at_a, line_a).unwrap();
    b.shm().start(at_b, line_b).unwrap();
    inboxes.map(Result::unwrap)
}

pub(crate) fn pair() -> (Node, Node, [MmapRaw; 2]) {
    let (mut a, mut b) = (Node::new(), Node::new());
    let inboxes = link(&mut a, LINK, &mut b, LINK);
    (a, b, inboxes)
}

/// All of `mapping`, which the test keeps for as long as it uses the span.
#[allow(unsafe_code)]
pub(crate) fn span(mapping: &MmapRaw) -> SpanMut {
    // SAFETY: the mapping is writable, and only this thread and the transport's peer touch it.
    unsafe { SpanMut::from_raw(mapping.as_mut_ptr(), mapping.len()) }
}

/// Zeroed memory that is never freed.
pub(crate) fn zeroes(len: usize) -> SpanMut {
    let mapping = MmapOptions::new().len(len).no_reserve_swap().map_anon().unwrap();
    span(Box::leak(Box::new(mapping.into())))
}

pub(crate) fn patterned(len: usize, seed: u64) -> SpanMut {
    let memory = zeroes(len);
    memory.fill_from(tagwire_testkit::pattern(len, seed)[..].into());
    memory
}
