//! A connector with its poller and a recording host.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::task::Poll;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags};
use tagwire_connect::{Address, Config, Connector, Host, Listeners, TransportKind, TransportSet};
use tagwire_transport::{Descriptor, Greeting, Poller, SetupError};

pub(crate) struct Link {
    pub(crate) kind: TransportKind,
    pub(crate) socket: Descriptor,
    pub(crate) passed_over: Vec<(TransportKind, String)>,
}

/// Checks the order of the calls, and that a peer gets at most one link.
#[derive(Default)]
pub(crate) struct Recorder {
    pub(crate) peers: u32,
    pub(crate) links: HashMap<u32, Link>,
    pub(crate) unreachable: HashMap<u32, String>,
    pub(crate) greeted: HashMap<u32, TransportKind>,
    pub(crate) cannot_greet: Vec<TransportKind>,
    pub(crate) cannot_join: Vec<TransportKind>,
    /// How often a proof is pending, and whether it then fails.
    pub(crate) proof: (u32, bool),
}

impl Host<u32> for Recorder {
    fn new_peer(&mut self) -> u32 {
        self.peers += 1;
        self.peers - 1
    }

    fn greet(
        &mut self,
        peer: u32,
        kind: TransportKind,
        _: &Descriptor,
    ) -> Result<Greeting, SetupError> {
        if self.cannot_greet.contains(&kind) {
            return Err(SetupError::new(format_args!("no {kind} device")));
        }
        assert_eq!(self.greeted.insert(peer, kind), None);
        let enclosed =
            (kind == TransportKind::Shm).then(|| eventfd(42, EventfdFlags::CLOEXEC).unwrap());
        let descriptors = enclosed.into_iter().map(Descriptor::new).collect();
        Ok(Greeting { bytes: vec![kind as u8; Greeting::MAX_BYTES], descriptors })
    }

    fn join(&mut self, peer: u32, kind: TransportKind, theirs: Greeting) -> Result<(), SetupError> {
        assert_eq!(self.greeted[&peer], kind);
        assert_eq!(theirs.bytes, [kind as u8; Greeting::MAX_BYTES]);
        if kind == TransportKind::Shm {
            let mut count = [0; 8];
            rustix::io::read(&theirs.descriptors[0], &mut count).unwrap();
            assert_eq!(u64::from_ne_bytes(count), 42);
        }
        match self.cannot_join.contains(&kind) {
            true => Err(SetupError::new(format_args!("cannot map {kind}"))),
            false => Ok(()),
        }
    }

    fn prove(&mut self, peer: u32, kind: TransportKind) -> Poll<Result<(), SetupError>> {
        assert_eq!(self.greeted[&peer], kind);
        match &mut self.proof {
            (0, false) => Poll::Ready(Ok(())),
            (0, true) => Poll::Ready(Err(SetupError::new("no packet passes"))),
            (pending, _) => {
                *pending -= 1;
                Poll::Pending
            }
        }
    }

    fn start(
        &mut self,
        peer: u32,
        kind: TransportKind,
        socket: Descriptor,
        passed_over: Vec<(TransportKind, String)>,
    ) {
        assert_eq!(self.greeted.remove(&peer), Some(kind));
        let is_unix = net::getsockname(&socket).unwrap().address_family() == AddressFamily::UNIX;
        assert!(kind != TransportKind::Tcp || !is_unix);
        assert!(kind != TransportKind::Shm || is_unix);
        // A frame right behind the handshake, which the other connector must leave alone.
        let _peer_may_be_gone = net::send(&socket, b"frame", SendFlags::NOSIGNAL);
        assert!(self.links.insert(peer, Link { kind, socket, passed_over }).is_none());
    }

    fn abandon(&mut self, peer: u32, kind: TransportKind) {
        assert_eq!(self.greeted.remove(&peer), Some(kind));
    }

    fn unreachable(&mut self, peer: u32, reason: String) {
        assert!(!self.greeted.contains_key(&peer));
        assert_eq!(self.unreachable.insert(peer, reason), None);
    }
}

pub(crate) struct Node {
    pub(crate) connector: Connector<u32>,
    pub(crate) host: Recorder,
    poller: Poller,
}

pub(crate) fn config(transports: &str) -> Config {
    Config::new().transports(transports.parse::<TransportSet>().unwrap()).advertise(["127.0.0.1"])
}

pub(crate) fn service(transports: &str) -> Config {
    config(transports).listen("127.0.0.1:0".parse().unwrap())
}

impl Node {
    pub(crate) fn new(config: Config) -> Self {
        Self::on(Listeners::bind(&config, 1).unwrap().remove(0), config)
    }

    pub(crate) fn on(listeners: Listeners, config: Config) -> Self {
        let poller = Poller::new().unwrap();
        let connector = Connector::new(listeners, config, poller.watcher(1), 0xabcdef).unwrap();
        Self { connector, host: Recorder::default(), poller }
    }

    pub(crate) fn address(&self) -> Address {
        self.connector.address()
    }

    pub(crate) fn service(&self) -> Address {
        self.connector.service_address().unwrap()
    }

    pub(crate) fn socket(&self) -> SocketAddr {
        self.service().to_string().parse().unwrap()
    }

    pub(crate) fn insert(&mut self, address: &Address) -> u32 {
        self.connector.insert(address, || self.host.new_peer()).unwrap()
    }

    pub(crate) fn dial(&mut self, address: &Address) -> u32 {
        let peer = self.insert(address);
        self.connector.dial(peer, Instant::now(), &mut self.host);
        peer
    }

    pub(crate) fn lose(&mut self, peer: u32) {
        self.host.links.remove(&peer);
        self.connector.lost(peer, &mut self.host);
    }

    /// Returns how many events there were.
    pub(crate) fn poll_at(&mut self, now: Instant) -> usize {
        let ready = |event| self.connector.ready(event, now, &mut self.host);
        let count = self.poller.wait(Some(Duration::ZERO), ready).unwrap();
        if self.connector.next_deadline().is_some_and(|at| at <= now) {
            self.connector.expire(now, &mut self.host);
        }
        count
    }

    pub(crate) fn poll(&mut self) -> usize {
        self.poll_at(Instant::now())
    }

    /// The transport of a link, once the other end's first frame has arrived intact.
    pub(crate) fn kind(&self, peer: u32) -> TransportKind {
        assert_eq!(self.host.unreachable.get(&peer), None);
        let (link, mut frame) = (&self.host.links[&peer], [0; 9]);
        while net::recv(&link.socket, &mut frame, RecvFlags::PEEK) == Err(rustix::io::Errno::AGAIN)
        {
            std::thread::yield_now();
        }
        assert_eq!(&frame, b"frame\0\0\0\0");
        link.kind
    }

    #[track_caller]
    pub(crate) fn assert_unreachable(&mut self, peer: u32, phrases: &[&str]) {
        let reason = self.host.unreachable.remove(&peer).expect("the peer was reached");
        assert!(phrases.iter().all(|phrase| reason.contains(phrase)), "{reason}");
    }
}

/// Polls until nothing is on its way.
pub(crate) fn settle<'a>(nodes: impl IntoIterator<Item = &'a mut Node>) {
    let mut nodes: Vec<_> = nodes.into_iter().collect();
    loop {
        if nodes.iter_mut().map(|node| node.poll()).sum::<usize>() == 0 {
            if nodes.iter().all(|node| !node.connector.is_handshaking()) {
                return assert!(nodes.iter().all(|node| node.host.greeted.is_empty()));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
