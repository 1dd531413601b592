//! The settings for listening and connecting.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::{Address, Key, TransportSet};

/// Keeps deadlines within what an `Instant` can hold.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// The settings for listening and connecting.
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(crate) transports: TransportSet,
    pub(crate) listen: Option<Address>,
    pub(crate) key: Option<Key>,
    pub(crate) allow_unauthenticated: bool,
    pub(crate) advertise: Vec<String>,
    /// In order; empty for any.
    pub(crate) ports: Arc<[u16]>,
    pub(crate) public_address: Option<SocketAddr>,
    pub(crate) is_strict: bool,
    pub(crate) connect_timeout: Duration,
    pub(crate) max_unauthenticated: usize,
    pub(crate) unauthenticated_timeout: Duration,
}

impl Config {
    /// The defaults.
    pub fn new() -> Self {
        Self {
            transports: TransportSet::all(),
            listen: None,
            key: None,
            allow_unauthenticated: false,
            advertise: Vec::new(),
            ports: Arc::default(),
            public_address: None,
            is_strict: false,
            connect_timeout: Duration::from_secs(10),
            max_unauthenticated: 256,
            unauthenticated_timeout: Duration::from_secs(10),
        }
    }

    /// The transports that links may use. The default is all.
    pub fn transports(mut self, transports: impl Into<TransportSet>) -> Self {
        self.transports = transports.into();
        self
    }

    /// Makes the endpoint a service at `host:port`. Port 0 takes any free one.
    pub fn listen(mut self, address: Address) -> Self {
        self.listen = Some(address);
        self
    }

    /// The key for dialling services, and for this endpoint's callers if it is one.
    pub fn key(mut self, key: Key) -> Self {
        self.key = Some(key);
        self
    }

    /// Lets a service without a key listen beyond loopback, where anybody can use it.
    pub fn allow_unauthenticated(mut self, allow: bool) -> Self {
        self.allow_unauthenticated = allow;
        self
    }

    /// What to put in the run address, best first: interfaces (`ib0`, `eth*`), IP addresses and
    /// networks (`10.1.0.0/16`). Everything from a `^` on is left out instead. Each item may be a
    /// comma list. By default the interfaces are ranked.
    pub fn advertise(mut self, places: impl IntoIterator<Item = impl ToString>) -> Self {
        self.advertise.clear();
        for list in places.into_iter().map(|list| list.to_string()) {
            let names = list.split([',', ';', ' ']).map(str::trim).filter(|name| !name.is_empty());
            self.advertise.extend(names.map(String::from));
        }
        self
    }

    /// The TCP ports to listen on, unless [`Config::listen`] names one. By default any.
    pub fn ports(mut self, ports: impl IntoIterator<Item = u16>) -> Self {
        let ports = std::collections::BTreeSet::from_iter(ports);
        self.ports = ports.into_iter().filter(|&port| port != 0).collect();
        self
    }

    /// Where peers reach this host through a NAT. Port 0 says that ports are not translated. Any
    /// other leads to the service's port, or else to the first of [`Config::ports`], and the next
    /// ones to the next.
    pub fn public_address(mut self, address: SocketAddr) -> Self {
        self.public_address = Some(crate::address::canonical(address));
        self
    }

    /// Makes it an error to [fall back](crate::Connector::fallbacks) on a worse address or transport.
    pub fn strict(mut self, is_strict: bool) -> Self {
        self.is_strict = is_strict;
        self
    }

    /// How long the kernel may take to connect. The peer may take any time to answer after that.
    /// The default is 10 s.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.connect_timeout = timeout.min(LONGEST_TIMEOUT);
        self
    }

    /// How many callers may be unauthenticated at once; the oldest makes way. The default is 256,
    /// and the least is 1.
    pub fn max_unauthenticated(mut self, count: usize) -> Self {
        self.max_unauthenticated = count.max(1);
        self
    }

    /// How long a caller may take over each of its two messages before it is authenticated. A real
    /// one that was merely busy dials again. The default is 10 s.
    pub fn unauthenticated_timeout(mut self, timeout: Duration) -> Self {
        self.unauthenticated_timeout = timeout.clamp(Duration::from_millis(1), LONGEST_TIMEOUT);
        self
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::new()
    }
}
