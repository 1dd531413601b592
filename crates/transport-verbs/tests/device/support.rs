//! Two transports that one thread drives.

use std::collections::VecDeque;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use tagwire_testkit::{pattern, skip};
use tagwire_transport::{
    Descriptor, Frame, Header, LinkError, LinkId, Offer, Pace, PullId, Sent, SetupError, Sink,
    SpanMut, Standalone, Transport, View,
};
use tagwire_transport_verbs::{Config, Verbs};

pub(crate) const LINK: LinkId = LinkId(0);
pub(crate) const MIB: usize = 1 << 20;

pub(crate) fn in_rig() -> bool {
    std::env::var_os("SOFTROCE_VM").is_some()
}

pub(crate) fn lacks_rig() -> bool {
    if !in_rig() {
        skip("it needs the devices of testing/rigs/softroce-vm");
    }
    !in_rig()
}

/// In the rig each side has a device of its own, so that packets cross the wire between them.
pub(crate) fn by_default(side: usize) -> Config {
    let config = Config::new().peer_timeout(Duration::from_secs(4));
    if in_rig() { config.device(format!("rxe{side}")) } else { config }
}

/// It offers all but the shortest memory, which keeps the tests of pulls quick.
pub(crate) fn config(side: usize) -> Config {
    by_default(side).register_from(64 << 10)
}

pub(crate) fn node(config: Config) -> Standalone<Verbs> {
    Standalone::new(|watcher| Verbs::new(watcher, config)).unwrap()
}

#[derive(Default)]
pub(crate) struct Reports {
    pub(crate) frames: VecDeque<(LinkId, u64, Vec<u8>)>,
    pub(crate) pulled: VecDeque<(PullId, bool)>,
    pub(crate) ended: Option<LinkError>,
}

impl Sink for Reports {
    fn frame(&mut self, link: LinkId, header: Header, body: View<'_>, missing: usize) {
        assert_eq!(missing, 0);
        self.frames.push_back((link, header.word, body.to_vec()));
    }

    fn more(&mut self, _: LinkId, _: View<'_>) {
        panic!("verbs delivers whole frames");
    }

    fn departed(&mut self, _: LinkId, _: usize) {}

    fn pulled(&mut self, _: LinkId, id: PullId, complete: bool) {
        self.pulled.push_back((id, complete));
    }

    fn ended(&mut self, _: LinkId, error: LinkError) {
        self.ended = Some(error);
    }
}

pub(crate) struct Side {
    node: Standalone<Verbs>,
    pub(crate) reports: Reports,
}

impl Side {
    pub(crate) fn new(node: Standalone<Verbs>) -> Self {
        Self { node, reports: Reports::default() }
    }

    pub(crate) fn verbs(&mut self) -> &mut Verbs {
        self.node.transport()
    }

    pub(crate) fn step(&mut self) {
        if !self.node.progress(&mut self.reports).unwrap() {
            self.node.wait(Some(Duration::ZERO)).unwrap();
        }
    }

    /// Sleeps whenever there is nothing to do, so `done` must be something that wakes the poller.
    pub(crate) fn sleep_until(&mut self, done: impl Fn(&Reports) -> bool) {
        while !done(&self.reports) {
            if !self.node.progress(&mut self.reports).unwrap() {
                self.node.wait(None).unwrap();
            }
        }
    }

    pub(crate) fn send(&mut self, link: LinkId, number: u64, len: usize, pace: Pace) -> Sent {
        let header = Header { word: number, ..Header::default() };
        self.verbs().send(link, Frame::new(header, &pattern(len, number)), pace)
    }
}

/// Side `a` sends and offers; side `b` receives and pulls.
pub(crate) struct Both {
    pub(crate) a: Side,
    pub(crate) b: Side,
}

impl Both {
    pub(crate) fn unlinked(config: impl Fn(usize) -> Config) -> Self {
        Self { a: Side::new(node(config(0))), b: Side::new(node(config(1))) }
    }

    pub(crate) fn linked(config: impl Fn(usize) -> Config) -> Self {
        let mut both = Self::unlinked(config);
        both.link(LINK);
        both
    }

    /// Sets a link up short of starting it, and gives each side's lifeline or error.
    pub(crate) fn join(&mut self, link: LinkId) -> [Result<Descriptor, SetupError>; 2] {
        let [a, b] = <[_; 2]>::from(UnixStream::pair().unwrap()).map(Descriptor::new);
        let from_a = self.a.verbs().greet(link, &a).unwrap();
        let from_b = self.b.verbs().greet(link, &b).unwrap();
        [
            self.a.verbs().join(link, from_b).map(|()| a),
            self.b.verbs().join(link, from_a).map(|()| b),
        ]
    }

    pub(crate) fn link(&mut self, link: LinkId) {
        let [a, b] = self.join(link);
        self.a.verbs().start(link, a.unwrap()).unwrap();
        self.b.verbs().start(link, b.unwrap()).unwrap();
    }

    #[track_caller]
    pub(crate) fn until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let began = Instant::now();
        while !done(self) {
            assert_eq!((&self.a.reports.ended, &self.b.reports.ended), (&None, &None));
            assert!(began.elapsed() < Duration::from_secs(60), "stuck");
            self.a.step();
            self.b.step();
        }
    }

    /// Sends `count` frames of `len` bytes and checks what arrives.
    #[track_caller]
    pub(crate) fn stream(&mut self, count: u64, len: usize, pace: Pace) {
        for number in 0..count {
            self.until(|both| both.a.send(LINK, number, len, pace) != Sent::Full);
        }
        (0..count).for_each(|number| self.expect(number, len));
    }

    #[track_caller]
    pub(crate) fn expect(&mut self, number: u64, len: usize) {
        self.until(|both| !both.b.reports.frames.is_empty());
        let frame = self.b.reports.frames.pop_front();
        assert!(frame == Some((LINK, number, pattern(len, number))), "frame {number} is wrong");
    }

    pub(crate) fn offer(&mut self, source: SpanMut) -> Offer {
        self.a.verbs().offer(LINK, source.view()).expect("an offer")
    }

    /// Whether the pull is complete.
    #[track_caller]
    pub(crate) fn pull(&mut self, offer: Offer, into: SpanMut) -> bool {
        assert!(self.b.verbs().pull(LINK, PullId(0), offer, into));
        self.next_pull() == (PullId(0), true)
    }

    #[track_caller]
    pub(crate) fn next_pull(&mut self) -> (PullId, bool) {
        self.until(|both| !both.b.reports.pulled.is_empty());
        self.b.reports.pulled.pop_front().unwrap()
    }

    /// Moves `source` by an offer and a pull, and checks the result.
    #[track_caller]
    pub(crate) fn transfer(&mut self, source: SpanMut, into: SpanMut) {
        let offer = self.offer(source);
        assert!(self.pull(offer, into), "the pull is not complete");
        self.a.verbs().revoke(LINK, offer);
        assert!(into.view().to_vec() == source.view().to_vec(), "the pull is corrupt");
    }
}
