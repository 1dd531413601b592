//! What the scenarios share.

pub(crate) mod log;
pub(crate) mod meters;
pub(crate) mod sockets;
#[allow(unsafe_code)]
pub(crate) mod system;

use std::fmt::Debug;
use std::time::Duration;

use tagwire::{
    Access, Builder, Completion, Endpoint, Error, ErrorKind, Peer, PeerEvent, RegionId, RemoteKey,
    Tag, TransportKind,
};
use tagwire_conformance::{Lane, Node};
use tagwire_testkit::{Rank, Ranks, TestHosts, check, pattern};

/// The longest tests take some twenty seconds of processor time.
const PATIENCE: Duration = Duration::from_secs(600);

pub(crate) const MIB: usize = 1 << 20;
/// Too long to leave its sender before a receive matches it.
pub(crate) const HELD: usize = 2 * MIB + 1;

pub(crate) const SHM: Lane = Lane::Only(TransportKind::Shm);
pub(crate) const TCP: Lane = Lane::Only(TransportKind::Tcp);
pub(crate) const PSM2: Lane = Lane::Only(TransportKind::Psm2);
pub(crate) const PSM: Lane = Lane::Only(TransportKind::Psm);
pub(crate) const EXTOLL: Lane = Lane::Extoll;
pub(crate) const VERBS: Lane = Lane::Only(TransportKind::Verbs);
pub(crate) const UCX: Lane = Lane::Ucx;

pub(crate) const ALL: &[Lane] = &[SHM, TCP, PSM2, PSM, EXTOLL, VERBS, UCX];
/// For two ranks, `mix` is shm that always copies straight between the processes.
pub(crate) const ALL_AND_MIX: &[Lane] = &[SHM, TCP, Lane::Mix, PSM2, PSM, EXTOLL, VERBS, UCX];
pub(crate) const NO_ADAPTER: &[Lane] = &[SHM, TCP];

/// The chosen lanes among those that a test fits.
pub(crate) fn lanes(fits: &[Lane]) -> Vec<Lane> {
    let (lanes, others): (Vec<_>, Vec<_>) =
        Lane::chosen(usize::MAX).into_iter().partition(|lane| fits.contains(lane));
    if lanes.is_empty() {
        eprintln!("does not fit {others:?}");
    }
    lanes
}

/// `full`, or `reduced` on the lanes that run in an emulator or sleep by the millisecond.
pub(crate) fn scaled<T>(lane: Lane, full: T, reduced: T) -> T {
    if matches!(lane, SHM | TCP | Lane::Mix) { full } else { reduced }
}

/// How many repetitions a long test makes. Unoptimised, TCP makes a tenth: it takes the longest,
/// and the kernel does its waking and cleaning up.
pub(crate) fn repetitions(lane: Lane, full: usize, reduced: usize) -> usize {
    if lane == TCP && cfg!(debug_assertions) { full / 10 } else { scaled(lane, full, reduced) }
}

/// Runs `body` in `size` processes that have opened nothing yet.
pub(crate) fn on_bare(fits: &[Lane], size: usize, body: impl Fn(&mut Rank, Lane)) {
    for lane in lanes(fits) {
        Ranks::new(size).timeout(PATIENCE).run(|rank| {
            eprintln!("lane {lane:?}");
            body(rank, lane);
        });
    }
}

/// Runs `body` in `size` processes that know each other's addresses.
pub(crate) fn on(fits: &[Lane], size: usize, body: impl Fn(&mut Node<'_>)) {
    on_with(fits, size, |builder| builder, body);
}

pub(crate) fn on_with(
    fits: &[Lane],
    size: usize,
    settings: impl Fn(Builder) -> Builder,
    body: impl Fn(&mut Node<'_>),
) {
    on_bare(fits, size, |rank, lane| {
        let builder = settings(lane.local_builder(rank.index()));
        let mut node = Node::join(rank, lane, &builder);
        body(&mut node);
        node.assert_transports();
        node.meet();
    });
}

/// Runs `test` with new network namespaces for each lane.
pub(crate) fn with_hosts(fits: &[Lane], count: usize, test: impl Fn(&TestHosts, Lane)) {
    for lane in lanes(fits) {
        let _watchdog = tagwire_testkit::watchdog();
        let Some(hosts) = TestHosts::new(count) else { return };
        test(&hosts, lane);
    }
}

/// Makes progress for this long, asleep while there is none to make.
pub(crate) fn idle(endpoint: &mut Endpoint, time: Duration) {
    assert_fails(endpoint.wait_until(time, |_| false), ErrorKind::TimedOut);
}

pub(crate) fn nap(endpoint: &mut Endpoint) {
    idle(endpoint, Duration::from_millis(2));
}

/// A barrier that makes progress, and leaves the cores to the ranks that still work.
pub(crate) fn meet(rank: &mut Rank, endpoint: &mut Endpoint) {
    rank.barrier_with(|| nap(endpoint));
}

/// Makes progress until rank `from` tells something.
pub(crate) fn serve_until_told(rank: &mut Rank, endpoint: &mut Endpoint, from: usize) -> Vec<u8> {
    loop {
        match rank.try_hear(from) {
            Some(word) => return word,
            None => nap(endpoint),
        }
    }
}

/// Makes no more progress.
pub(crate) fn await_death() -> ! {
    loop {
        std::thread::park();
    }
}

pub(crate) fn next_event(endpoint: &mut Endpoint) -> PeerEvent {
    loop {
        match endpoint.next_event() {
            Some(event) => return event,
            None => nap(endpoint),
        }
    }
}

pub(crate) fn completions(endpoint: &mut Endpoint, count: usize) -> Vec<Completion> {
    (0..count).map(|_| endpoint.wait(None).unwrap()).collect()
}

pub(crate) fn succeed(endpoint: &mut Endpoint, count: usize) {
    completions(endpoint, count).into_iter().for_each(|done| drop(done.ok().unwrap()));
}

/// Fails if any operation, message or completion is left.
#[track_caller]
pub(crate) fn assert_settled(endpoint: &mut Endpoint) {
    nap(endpoint);
    assert_eq!(endpoint.poll().map(|done| format!("{done:?}")), None);
    assert_eq!(endpoint.pending(), []);
}

#[track_caller]
pub(crate) fn assert_fails<T: Debug>(
    outcome: Result<T, impl Into<Error>>,
    kind: ErrorKind,
) -> Error {
    let error = outcome.map_err(Into::into).unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    error
}

#[track_caller]
pub(crate) fn assert_says(text: impl ToString, words: &[&str]) {
    let text = text.to_string();
    assert!(words.iter().all(|word| text.contains(word)), "{words:?} are not all in: {text}");
}

/// Sends the pattern that [`recv_checked`] expects under this tag.
#[track_caller]
pub(crate) fn send_pattern(endpoint: &mut Endpoint, peer: Peer, tag: u64, len: usize) {
    endpoint.send(peer, Tag(tag), &pattern(len, tag)).unwrap();
}

/// Receives from any peer, and returns which it was.
#[track_caller]
pub(crate) fn recv_checked(endpoint: &mut Endpoint, tag: u64, len: usize) -> Peer {
    let (status, bytes) = endpoint.recv_vec(Tag(tag), usize::MAX).unwrap();
    assert_eq!(bytes.len(), len);
    check(&bytes, tag);
    status.source
}

/// Trades a checked message with each of `peers`, which do the same.
pub(crate) fn trade(endpoint: &mut Endpoint, peers: &[Peer], len: usize) {
    const TAG: Tag = Tag(0x7ade);
    let (payload, mut buffers) = (pattern(len, len as u64), vec![vec![0u8; len]; peers.len()]);
    let traded = endpoint.scope(|scope| {
        for (&peer, buffer) in peers.iter().zip(&mut buffers) {
            scope.send(peer, TAG, &payload)?;
            scope.recv((peer, TAG), buffer)?;
        }
        Ok::<(), Error>(())
    });
    traded.unwrap();
    buffers.iter().for_each(|buffer| check(buffer, len as u64));
}

pub(crate) trait Steps {
    fn meet(&mut self);
    fn serve_until_told(&mut self, from: usize) -> Vec<u8>;
    /// The handle of the other of two ranks.
    fn other(&self) -> Peer;
    /// Connects rank 0 to every other. All ranks call it.
    fn link_up(&mut self);
    /// Registers `buffer` and tells rank `to` its key.
    fn expose(&mut self, buffer: Vec<u8>, to: usize) -> RegionId;
    fn key_of(&mut self, from: usize) -> RemoteKey;
}

impl Steps for Node<'_> {
    fn meet(&mut self) {
        meet(self.rank, &mut self.endpoint);
    }

    fn serve_until_told(&mut self, from: usize) -> Vec<u8> {
        serve_until_told(self.rank, &mut self.endpoint, from)
    }

    fn other(&self) -> Peer {
        self.peers[1 - self.index()]
    }

    fn link_up(&mut self) {
        let peers = if self.index() == 0 { &self.peers[1..] } else { &self.peers[..1] };
        trade(&mut self.endpoint, peers, 8);
        self.meet();
        // A rank that lingers in `meet` would serve traffic that the test means it to ignore.
        self.rank.barrier();
    }

    fn expose(&mut self, buffer: Vec<u8>, to: usize) -> RegionId {
        let region = self.register(buffer, Access::READ_WRITE).unwrap();
        let key = self.key(region).unwrap();
        self.rank.tell(to, &key.to_bytes());
        region
    }

    fn key_of(&mut self, from: usize) -> RemoteKey {
        RemoteKey::from_bytes(&self.serve_until_told(from)).unwrap()
    }
}
