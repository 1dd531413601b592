//! Shared endpoints: threads, `async` and callbacks.

mod callbacks;
mod futures;
mod packed;
mod reactor;
mod serving;
mod strided;
mod threads;
mod windows;

use std::ops::Deref;
use std::time::{Duration, Instant};

use tagwire::{Access, Builder, Peer, RegionId, RemoteKey, SharedEndpoint};
use tagwire_conformance::{Lane, Node};
use tagwire_testkit::{Rank, Ranks};

/// Sizes for each path: in the envelope, in one frame, pushed, and held until matched.
const SIZES: [usize; 5] = [0, 8, 3000, 200_000, 3 << 20];

/// One rank whose endpoint is shared. Its barriers make no progress: that is the thread's job.
struct Member<'r> {
    endpoint: SharedEndpoint,
    peers: Vec<Peer>,
    lane: Lane,
    rank: &'r mut Rank,
}

impl Member<'_> {
    fn index(&self) -> usize {
        self.rank.index()
    }

    /// The neighbours in a ring.
    fn next_and_previous(&self) -> (Peer, Peer) {
        let (index, size) = (self.index(), self.peers.len());
        (self.peers[(index + 1) % size], self.peers[(index + size - 1) % size])
    }

    /// Registers `words` zeroes on every rank, and returns this rank's region and every key.
    fn expose(&mut self, words: usize) -> (RegionId, Vec<RemoteKey>) {
        let region = self.register(vec![0u64; words], Access::READ_WRITE).unwrap();
        let keys = self.rank.all_gather(&self.key(region).unwrap().to_bytes());
        (region, keys.into_iter().map(|it| RemoteKey::from_bytes(&it).unwrap()).collect())
    }
}

impl Deref for Member<'_> {
    type Target = SharedEndpoint;

    fn deref(&self) -> &SharedEndpoint {
        &self.endpoint
    }
}

fn on_shared(size: usize, body: impl Fn(&mut Member<'_>)) {
    on_shared_with(size, |builder| builder, body);
}

fn on_shared_with(
    size: usize,
    settings: impl Fn(Builder) -> Builder,
    body: impl Fn(&mut Member<'_>),
) {
    with_members(size, settings, |mut member| {
        body(&mut member);
        let expected = |rank| member.lane.between(member.index(), rank);
        for (used, _) in member.traffic().unwrap_or_default() {
            assert!((0..size).any(|rank| expected(rank) == used), "{used} carried traffic");
        }
        member.rank.barrier();
    });
}

fn with_members(size: usize, settings: impl Fn(Builder) -> Builder, body: impl Fn(Member<'_>)) {
    for lane in Lane::chosen(size) {
        Ranks::new(size).spread().run(|rank| {
            eprintln!("lane {lane:?}");
            let builder = settings(lane.local_builder(rank.index()));
            let Node { endpoint, peers, rank, .. } = Node::join(rank, lane, &builder);
            body(Member { endpoint: SharedEndpoint::new(endpoint).unwrap(), peers, lane, rank });
        });
    }
}

/// Waits for something that announces itself to nobody.
#[track_caller]
fn until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "it never came about");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// A file in `/proc` of each thread whose name starts with `prefix`.
fn of_threads(prefix: &str, file: &str) -> Vec<String> {
    let read = |task: std::io::Result<std::fs::DirEntry>| {
        let folder = task.ok()?.path();
        let name = std::fs::read_to_string(folder.join("comm")).ok()?;
        name.starts_with(prefix).then(|| std::fs::read_to_string(folder.join(file)).ok())?
    };
    std::fs::read_dir("/proc/self/task").unwrap().filter_map(read).collect()
}

/// Returns once the `count` threads named `prefix…` have all slept through a tenth of a second.
#[track_caller]
fn until_asleep(prefix: &str, count: usize) {
    let activity = || {
        let statuses = of_threads(prefix, "status");
        let lines = statuses.iter().flat_map(|status| status.lines());
        let telling = lines.filter(|it| it.starts_with("State") || it.contains("ctxt_switches"));
        telling.map(str::to_owned).collect::<Vec<_>>()
    };
    until(|| {
        let before = activity();
        before.iter().filter(|line| line.contains("sleeping")).count() == count && {
            std::thread::sleep(Duration::from_millis(100));
            activity() == before
        }
    });
}
