//! Casts the ranks of a test from both releases, and links them.

use std::fmt::Debug;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use tagwire::{
    Address, Builder, Completion, Endpoint, ErrorKind, Peer, RecvOptions, Status, Tag,
    TransportKind,
};
use tagwire_testkit::{Rank, Ranks, check};

pub(crate) const TRANSPORTS: [TransportKind; 2] = [TransportKind::Shm, TransportKind::Tcp];
pub(crate) const TAG: Tag = Tag(0x8123_4567_89ab_cdef);
/// Too long to leave before it is matched.
pub(crate) const LONG: usize = (3 << 20) + 5;
/// Around half a ring's slot, a slot, an inject, a first window, a frame and the eager limit.
pub(crate) const LENGTHS: [usize; 15] =
    [0, 1, 8, 9, 40, 41, 64, 65, 4096, 9001, 70_000, 300_000, 1 << 20, (1 << 20) + 1, LONG];

const RELEASED: &str = "TAGWIRE_TEST_RELEASED";

/// Every way to take `size` ranks from the two releases so that both appear.
pub(crate) fn casts(size: usize) -> impl Iterator<Item = Ranks> {
    (1..(1 << size) - 1).map(move |old| cast(size, old))
}

/// The ranks whose bits are set in `old` are of the release.
pub(crate) fn cast(size: usize, old: usize) -> Ranks {
    recast(Ranks::new(size), size, old)
}

/// [`cast`], for ranks that have their places already.
pub(crate) fn recast(ranks: Ranks, size: usize, old: usize) -> Ranks {
    let released = std::env::var(RELEASED).expect("`cargo xtask ci compatibility` runs this test");
    (0..size).fold(ranks, |ranks, rank| {
        // The wrapper's first argument is today's build.
        let script = match old >> rank & 1 {
            1 => r#"echo "of the release"; shift; exec "$0" "$@""#,
            _ => r#"echo "of today"; exec "$@""#,
        };
        ranks.wrap(rank, &["sh", "-c", script, &released])
    })
}

/// Runs `body` for each cast and transport, with settings that allow only that transport.
pub(crate) fn on_casts(size: usize, body: impl Fn(&mut Rank, TransportKind, Builder)) {
    for transport in TRANSPORTS {
        for ranks in casts(size) {
            ranks.run(|rank| {
                eprintln!("on {transport}");
                body(rank, transport, Builder::new().transports(transport).interfaces("127.0.0.1"));
            });
        }
    }
}

/// Runs the two parts of a test, each with its handle for the other.
pub(crate) fn on_pairs(a: impl Fn(&mut Node<'_>, Peer), b: impl Fn(&mut Node<'_>, Peer)) {
    on_pairs_with(|builder| builder, a, b);
}

pub(crate) fn on_pairs_with(
    settings: impl Fn(Builder) -> Builder,
    a: impl Fn(&mut Node<'_>, Peer),
    b: impl Fn(&mut Node<'_>, Peer),
) {
    on_casts(2, |rank, transport, builder| {
        let mut node = Node::join(rank, transport, &settings(builder));
        let other = node.link_up();
        if node.rank.index() == 0 {
            a(&mut node, other)
        } else {
            b(&mut node, other)
        }
        node.finish();
    });
}

/// One rank, with every rank's address inserted. It has its endpoint's methods.
pub(crate) struct Node<'r> {
    pub(crate) endpoint: Endpoint,
    pub(crate) peers: Vec<Peer>,
    pub(crate) transport: TransportKind,
    /// The channel to the other ranks that does not go through tagwire.
    pub(crate) rank: &'r mut Rank,
}

impl<'r> Node<'r> {
    pub(crate) fn join(rank: &'r mut Rank, transport: TransportKind, builder: &Builder) -> Self {
        let mut endpoint = builder.open().unwrap();
        let addresses = rank.all_gather(&endpoint.address().unwrap().to_bytes());
        let insert =
            |bytes: &Vec<u8>| endpoint.insert(&Address::from_bytes(bytes).unwrap()).unwrap();
        let peers = addresses.iter().map(insert).collect();
        Self { endpoint, peers, transport, rank }
    }

    /// Both ranks of a pair dial at once. Returns the other's handle.
    pub(crate) fn link_up(&mut self) -> Peer {
        let other = self.peers[1 - self.rank.index()];
        self.send(other, Tag(0), b"up").unwrap();
        self.recv_vec((other, Tag(0)), 2).unwrap();
        assert_eq!(self.peer_info(other).unwrap().transport, Some(self.transport));
        self.meet();
        other
    }

    /// Waits for the other ranks, making progress.
    pub(crate) fn meet(&mut self) {
        self.rank.barrier_with(|| nap(&mut self.endpoint));
    }

    pub(crate) fn finish(&mut self) {
        assert_carried_by(self, self.transport);
        self.meet();
    }

    /// Receives a message that must be `len` bytes of the pattern for `seed`.
    #[track_caller]
    pub(crate) fn expect(
        &mut self,
        wanted: impl Into<RecvOptions>,
        len: usize,
        seed: u64,
    ) -> Status {
        let mut buffer = vec![0; len];
        let status = self.recv(wanted, &mut buffer).unwrap();
        assert_eq!(status.len, len);
        check(&buffer, seed);
        status
    }

    #[track_caller]
    pub(crate) fn success(&mut self) -> Completion {
        self.wait(None).unwrap().ok().unwrap()
    }

    /// Waits until a message with `tag` has arrived, and leaves it there.
    pub(crate) fn await_message(&mut self, tag: Tag) -> Status {
        self.peek(RecvOptions::tagged(tag).timeout(Duration::MAX)).unwrap().unwrap()
    }
}

impl Deref for Node<'_> {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl DerefMut for Node<'_> {
    fn deref_mut(&mut self) -> &mut Endpoint {
        &mut self.endpoint
    }
}

pub(crate) fn nap(endpoint: &mut Endpoint) {
    fails(endpoint.wait_until(Duration::from_millis(1), |_| false), ErrorKind::TimedOut);
}

#[track_caller]
pub(crate) fn assert_carried_by(endpoint: &Endpoint, transport: TransportKind) {
    let used = Vec::from_iter(endpoint.traffic().unwrap().into_iter().map(|(used, _)| used));
    assert_eq!(used, [transport], "the transports that carried traffic");
}

#[track_caller]
pub(crate) fn fails<T: Debug>(outcome: tagwire::Result<T>, kind: ErrorKind) -> tagwire::Error {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    error
}
