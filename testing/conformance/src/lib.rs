//! Runs a test between real processes, once for each lane.
//!
//! A lane is a transport, or `mix`: ranks 0 and 1 share memory and every other pair uses TCP.
//! `TAGWIRE_TEST_LANES` is a comma list of them; the default is `shm,tcp,mix`. The lane `unix` is
//! the example of a transport from outside the workspace. `extoll` is added in the same way, since
//! its cargo feature would be on in every build of the workspace.

mod pair;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guide.md")]
mod guide {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/safety.md")]
mod safety {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/transports.md")]
mod transports {}

use std::ops::{Deref, DerefMut};

pub use pair::{Side, on_pairs, on_pairs_with};
use tagwire::{Address, Builder, Endpoint, Peer, TransportKind};
use tagwire_testkit::{Rank, Ranks};
use tagwire_transport_extoll::ExtollDriver;
use unix_transport::UnixDriver;

/// Which transports join the ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// This one joins every pair.
    Only(TransportKind),
    /// Shared memory joins ranks 0 and 1, and TCP every other pair.
    Mix,
    /// EXTOLL joins every pair. Its [`TransportKind`] is not a constant.
    Extoll,
    /// UCX joins every pair. Its [`TransportKind`] is not a constant.
    Ucx,
}

/// The transport `ucx`.
pub fn ucx() -> TransportKind {
    let known = Builder::new().known_transports();
    known.iter().find(|kind| kind.name() == "ucx").expect("every build has it")
}

impl Lane {
    /// The lanes to run a test of `size` ranks on. Two ranks cannot mix.
    pub fn chosen(size: usize) -> Vec<Self> {
        let names = std::env::var("TAGWIRE_TEST_LANES").unwrap_or("shm,tcp,mix".into());
        let parse = |name: &str| match name.trim() {
            "mix" => Self::Mix,
            "extoll" => Self::Extoll,
            "ucx" => Self::Ucx,
            "unix" => Self::Only(TransportKind::register(&UnixDriver).unwrap()),
            name => Self::Only(name.parse().expect("TAGWIRE_TEST_LANES names transports or mix")),
        };
        names.split(',').map(parse).filter(|&lane| lane != Self::Mix || size > 2).collect()
    }

    /// The transport between two ranks.
    pub fn between(self, a: usize, b: usize) -> TransportKind {
        match self {
            _ if a == b => TransportKind::Loopback,
            Self::Only(transport) => transport,
            Self::Extoll => TransportKind::register(&ExtollDriver::default()).unwrap(),
            Self::Ucx => ucx(),
            Self::Mix if a.max(b) <= 1 => TransportKind::Shm,
            Self::Mix => TransportKind::Tcp,
        }
    }

    /// The settings that put `rank` on this lane.
    pub fn builder(self, rank: usize) -> Builder {
        match self {
            Self::Only(transport) if transport.name() == "unix" => {
                Builder::new().add_transport(UnixDriver).transports(transport)
            }
            Self::Only(transport) => Builder::new().transports(transport),
            Self::Extoll => {
                Builder::new().add_transport(ExtollDriver::default()).transports(self.between(0, 1))
            }
            Self::Ucx => {
                let is_confined = std::env::var_os("UCX_NET_DEVICES").is_some();
                assert!(is_confined, "set UCX_NET_DEVICES, or UCX listens on every interface");
                Builder::new().transports(ucx())
            }
            Self::Mix if rank <= 1 => {
                Builder::new().transports([TransportKind::Shm, TransportKind::Tcp])
            }
            Self::Mix => Builder::new().transports(TransportKind::Tcp),
        }
    }

    /// Like [`Lane::builder`], for ranks on one host: the address leads only to loopback.
    ///
    /// Left alone, shm copies straight between processes only on some machines and at some times.
    /// So that every run covers that path, on `mix` it always does.
    pub fn local_builder(self, rank: usize) -> Builder {
        let is_spread = std::env::var_os("TAGWIRE_TEST_PAIR").is_some();
        if is_spread {
            self.builder(rank)
        } else {
            self.builder(rank).interfaces("127.0.0.1").always_attach(self == Self::Mix)
        }
    }
}

/// Whether `transport` has no descriptor to sleep on, so that its sleeps end after 1 to 8 ms.
pub fn naps(transport: TransportKind) -> bool {
    matches!(transport.name(), "psm2" | "psm" | "extoll")
}

/// One rank of a test, with every rank's address inserted. It has its endpoint's methods.
#[derive(Debug)]
pub struct Node<'r> {
    /// The endpoint.
    pub endpoint: Endpoint,
    /// Every rank's handle, this one's included.
    pub peers: Vec<Peer>,
    /// Every rank's address.
    pub addresses: Vec<Address>,
    /// The lane.
    pub lane: Lane,
    /// The channel to the other ranks that does not go through tagwire.
    pub rank: &'r mut Rank,
}

impl<'r> Node<'r> {
    /// Opens an endpoint and trades addresses with the other ranks.
    pub fn join(rank: &'r mut Rank, lane: Lane, builder: &Builder) -> Self {
        let mut endpoint = builder.open().expect("open an endpoint");
        let all = rank.all_gather(&endpoint.address().unwrap().to_bytes());
        let addresses: Vec<_> =
            all.iter().map(|bytes| Address::from_bytes(bytes).unwrap()).collect();
        let peers = addresses.iter().map(|address| endpoint.insert(address).unwrap()).collect();
        Self { endpoint, peers, addresses, lane, rank }
    }

    /// This rank's number.
    pub fn index(&self) -> usize {
        self.rank.index()
    }

    /// Waits for the other ranks, making progress meanwhile.
    pub fn barrier(&mut self) {
        self.rank.barrier_with(|| self.endpoint.progress());
    }

    /// Fails unless the lane's transports, and no others, carried this rank's traffic.
    pub fn assert_transports(&self) {
        let expected = |rank| self.lane.between(self.index(), rank);
        for (rank, &peer) in self.peers.iter().enumerate() {
            if let Ok(Some(used)) = self.peer_info(peer).map(|info| info.transport) {
                assert_eq!(used, expected(rank), "the transport to rank {rank}");
            }
        }
        for (used, _) in self.traffic().unwrap_or_default() {
            assert!(
                (0..self.peers.len()).any(|rank| expected(rank) == used),
                "{used} carried traffic"
            );
        }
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

/// Runs `body` in `size` processes on each lane, under a watchdog.
pub fn on_lanes(size: usize, body: impl Fn(&mut Node<'_>)) {
    on_lanes_with(size, |builder| builder, body);
}

/// Like [`on_lanes`], with other settings.
pub fn on_lanes_with(
    size: usize,
    settings: impl Fn(Builder) -> Builder,
    body: impl Fn(&mut Node<'_>),
) {
    for lane in Lane::chosen(size) {
        Ranks::new(size).spread().run(|rank| {
            eprintln!("lane {lane:?}");
            let builder = settings(lane.local_builder(rank.index()));
            let mut node = Node::join(rank, lane, &builder);
            body(&mut node);
            node.assert_transports();
            node.barrier();
        });
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/threads.md")]
struct ThreadsGuide;
