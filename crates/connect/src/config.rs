//! The settings for listening and connecting.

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

    /// The IP addresses or interface names to put in the run address, best first. Each item may
    /// be a comma list. By default the interfaces are ranked.
    pub fn advertise(mut self, places: impl IntoIterator<Item = impl ToString>) -> Self {
        self.advertise.clear();
        for list in places.into_iter().map(|list| list.to_string()) {
            let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
            self.advertise.extend(names.map(String::from));
        }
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
