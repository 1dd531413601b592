//! What a transport says of itself, so that an endpoint can choose and open it.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::panic::RefUnwindSafe;
use std::str::FromStr;
use std::time::Duration;

use crate::{SetupError, Transport, Watcher};

/// A transport's descriptor: its name and rank, its settings, and its factory.
#[doc(alias = "descriptor", alias = "plugin", alias = "provider")]
pub trait Driver: Debug + Send + Sync + RefUnwindSafe + 'static {
    /// What it makes.
    type Transport: Transport + 'static;

    /// The variables that the transport reads.
    const VARIABLES: &'static [Variable] = &[];

    /// How peers know and rank it.
    fn info(&self) -> DriverInfo;

    /// Describes what the transport would use here, or says what is missing and how to fix it.
    fn probe(&self, settings: &Settings) -> Result<String, SetupError>;

    /// Makes the transport, once for each worker. After an error it is passed over, and the error
    /// is the reason that is shown.
    fn open(&self, watcher: Watcher, settings: &Settings) -> Result<Self::Transport, SetupError>;
}

/// How peers know and rank a transport. Two ends use it only if they agree on all of this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DriverInfo {
    /// The name in settings and reports: lowercase letters, digits and `-`.
    pub name: &'static str,
    /// The number in the handshake. Those below 256 are for tagwire's own transports.
    pub wire_id: u16,
    /// Lower ranks are tried first. Those of tagwire's own go from 100 for shm to 500 for tcp.
    pub rank: u16,
    /// Which peers it can reach.
    pub locality: Locality,
}

/// Which peers a transport can reach, and so what its control socket is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Locality {
    /// Those on this host. It gets a Unix socket, so its greetings may hold descriptors.
    Host = 0,
    /// Those on a network of its own. It gets a Unix or a TCP socket.
    Fabric = 1,
    /// Those that IP reaches. It gets a TCP socket.
    Ip = 2,
}

/// An environment variable of a transport.
#[derive(Clone, Copy, Debug)]
pub struct Variable {
    /// Its whole name, which starts with `TAGWIRE_`.
    pub name: &'static str,
    /// What it may hold. No endpoint opens while it holds anything else.
    pub format: Format,
    /// What holds if it is not set, for people.
    pub default: &'static str,
    /// What it does.
    pub meaning: &'static str,
}

/// What a [`Variable`] may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Anything.
    Text,
    /// Such as `on` or `0`. Read it as a `bool`.
    Switch,
    /// `auto`, `always` or `never`. A switch is taken too: on is `auto`, and off is `never`.
    Mode,
    /// A number or a size such as `64K`, up to this. Read it as an integer.
    Number(u64),
}

/// What the program and the environment have chosen for a transport.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// How long a peer's host may be silent before its link fails.
    pub peer_timeout: Duration,
    /// Whether the transport was asked for by name, and not merely allowed.
    pub is_requested: bool,
    /// The variables that are set, with each value in a form that [`FromStr`] reads.
    pub values: BTreeMap<String, String>,
}

impl Settings {
    /// The value of `variable`, if it is set.
    pub fn get<T: FromStr>(&self, variable: &Variable) -> Option<T> {
        self.values.get(variable.name)?.parse().ok()
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self { peer_timeout: Duration::from_secs(30), is_requested: false, values: BTreeMap::new() }
    }
}
