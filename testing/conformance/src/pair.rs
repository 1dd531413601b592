//! Tests with two parts, each played by its own process.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use tagwire::{
    Access, Buffer, Builder, Completion, Endpoint, ErrorKind, Peer, RecvOptions, RegionId,
    RemoteKey, SendOptions, Status, Tag,
};
use tagwire_testkit::{Ranks, check};

use crate::{Lane, Node};

const MEETING: Tag = Tag(0);
const NOTE: Tag = Tag(1);
const NAP: Duration = Duration::from_millis(1);

/// One of the two parts. It has its endpoint's methods.
#[derive(Debug)]
pub struct Side<'n, 'r> {
    /// The rank that plays it.
    pub node: &'n mut Node<'r>,
    other: usize,
}

impl Side<'_, '_> {
    /// Waits for the other side's matching call. Every message that it posted before that has
    /// arrived by then, though the data of a long one may not have. No counter or queue shows this.
    pub fn meet(&mut self) {
        self.send_private(MEETING, &[]);
        self.recv_private(MEETING);
    }

    /// Tells the other side to go on, without using tagwire.
    pub fn release(&mut self) {
        self.node.rank.tell(self.other, &[]);
    }

    /// Waits for the other side's [`Side::release`], making no progress.
    pub fn stall(&mut self) {
        self.node.rank.hear(self.other);
    }

    /// Like [`Side::stall`], making progress.
    pub fn await_release(&mut self) {
        self.node.await_word_from(self.other);
    }

    /// Gives bytes to the other side's [`Side::hear`].
    pub fn tell(&mut self, bytes: &[u8]) {
        self.send_private(NOTE, bytes);
    }

    /// Waits for the other side's [`Side::tell`], making progress.
    pub fn hear(&mut self) -> Vec<u8> {
        self.recv_private(NOTE)
    }

    /// Registers a buffer and gives its key to the other side's [`Side::hear_key`].
    pub fn expose(&mut self, buffer: impl Into<Buffer>, access: Access) -> RegionId {
        let region = self.register(buffer, access).unwrap();
        let key = self.key(region).unwrap();
        self.tell(&key.to_bytes());
        region
    }

    /// Waits for the other side's [`Side::expose`].
    pub fn hear_key(&mut self) -> RemoteKey {
        RemoteKey::from_bytes(&self.hear()).unwrap()
    }

    /// Receives a message that must be `len` bytes of the pattern for `seed`.
    #[track_caller]
    pub fn expect(&mut self, wanted: impl Into<RecvOptions>, len: usize, seed: u64) -> Status {
        let mut buffer = vec![0; len];
        let status = self.recv(wanted, &mut buffer).unwrap();
        assert_eq!((status.source, status.len), (self.peer(), len));
        check(&buffer, seed);
        status
    }

    /// Waits for the next completion, which must be a success.
    #[track_caller]
    pub fn success(&mut self) -> Completion {
        self.wait(None).unwrap().ok().unwrap()
    }

    /// Waits for the next completion, which must be this failure.
    #[track_caller]
    pub fn failure(&mut self, kind: ErrorKind) -> Completion {
        let done = self.wait(None).unwrap();
        assert_eq!(done.error().map(tagwire::Error::kind), Some(kind), "{done:?}");
        done
    }

    /// Fails if there is a completion.
    #[track_caller]
    pub fn assert_quiet(&mut self) {
        let done = self.poll();
        assert!(done.is_none(), "an unexpected completion: {done:?}");
    }

    /// Settings for another endpoint of this rank.
    pub fn builder(&self) -> Builder {
        self.node.lane.local_builder(self.node.index())
    }

    fn peer(&self) -> Peer {
        self.node.peers[self.other]
    }

    fn send_private(&mut self, tag: Tag, bytes: &[u8]) {
        let peer = self.peer();
        self.send(peer, SendOptions::private(tag), bytes).unwrap();
    }

    fn recv_private(&mut self, tag: Tag) -> Vec<u8> {
        let wanted = RecvOptions::private(tag).source(self.peer());
        self.recv_vec(wanted, usize::MAX).unwrap().1
    }

    fn play(&mut self, part: &impl Fn(&mut Side<'_, '_>, Peer)) {
        let peer = self.peer();
        self.meet();
        part(self, peer);
        self.meet();
        // A transport may tell of a send's departure after the answer to it has come.
        let id = self.id();
        let _checked_below = self.wait_until(Duration::from_secs(20), |worker| {
            worker.endpoint(id).is_ok_and(|endpoint| endpoint.pending().is_empty())
        });
        assert_eq!(self.pending(), [], "the test left something unfinished");
        self.assert_quiet();
    }
}

impl Deref for Side<'_, '_> {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        self.node
    }
}

impl DerefMut for Side<'_, '_> {
    fn deref_mut(&mut self) -> &mut Endpoint {
        self.node
    }
}

/// Runs two parts in connected processes on each lane; each gets its handle for the other. Both
/// must end with nothing pending and no completion unread.
///
/// On `mix`, rank 0 has both its links up, and plays the first part over shared memory and then the
/// second over TCP.
pub fn on_pairs(first: impl Fn(&mut Side<'_, '_>, Peer), second: impl Fn(&mut Side<'_, '_>, Peer)) {
    on_pairs_with(|builder| builder, first, second);
}

/// Like [`on_pairs`], with other settings.
pub fn on_pairs_with(
    settings: impl Fn(Builder) -> Builder,
    first: impl Fn(&mut Side<'_, '_>, Peer),
    second: impl Fn(&mut Side<'_, '_>, Peer),
) {
    for lane in Lane::chosen(3) {
        let casts: &[[usize; 2]] = if lane == Lane::Mix { &[[0, 1], [2, 0]] } else { &[[0, 1]] };
        Ranks::new(casts.len() + 1).spread().run(|rank| {
            eprintln!("lane {lane:?}");
            let index = rank.index();
            let mut node = Node::join(rank, lane, &settings(lane.local_builder(index)));
            let partners = casts.iter().filter_map(|cast| {
                let part = cast.iter().position(|&rank| rank == index)?;
                Some((part, cast[1 - part]))
            });
            for (_, other) in partners.clone() {
                Side { node: &mut node, other }.meet();
            }
            for (part, other) in partners {
                let mut side = Side { node: &mut node, other };
                // Keeps the second cast's messages from rank 0 until the first cast is done.
                match (lane, index, part) {
                    (Lane::Mix, 0, 1) => side.release(),
                    (Lane::Mix, 2, _) => side.stall(),
                    _ => {}
                }
                if part == 0 { side.play(&first) } else { side.play(&second) }
            }
            node.assert_transports();
            node.rest();
        });
    }
}

impl Node<'_> {
    /// Like [`Node::barrier`], but mostly asleep, for a wait that may be long.
    pub fn rest(&mut self) {
        self.rank.barrier_with(|| self.endpoint.wait_until(NAP, |_| false));
    }

    /// Makes progress until `rank` tells this one something outside tagwire.
    pub fn await_word_from(&mut self, rank: usize) {
        while self.rank.try_hear(rank).is_none() {
            let _idle = self.wait_until(NAP, |_| false);
        }
    }
}
