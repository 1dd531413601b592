//! What an endpoint knows of its peers, its traffic and its unfinished work.

use std::borrow::BorrowMut;
use std::io::Write;

use tagwire_engine::{Pending, Traffic, Usage};
use tagwire_runtime::{Fallback, PeerInfo};

use crate::{Endpoint, Peer, Result, TransportKind, Worker};

impl<W: BorrowMut<Worker>> Endpoint<W> {
    /// The peer's state, its transport and why that was chosen, and its traffic.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// endpoint.send(peer, SendOptions::untagged().level(Level::Delivered), &[0u8; 100])?;
    /// assert_eq!(endpoint.peer_info(peer)?.transport, Some(TransportKind::Loopback));
    /// assert_eq!((endpoint.traffic()?[0].1.bytes_sent, endpoint.usage()?.envelopes), (100, 1));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn peer_info(&self, peer: Peer) -> Result<PeerInfo> {
        self.runtime.peer_info(self.id, peer)
    }

    /// What each transport has carried since the endpoint opened, leaving out unused ones.
    pub fn traffic(&self) -> Result<Vec<(TransportKind, Traffic)>> {
        self.runtime.traffic(self.id)
    }

    /// The first 256 times that the endpoint settled for a worse address or transport, ended links
    /// included. `Builder::strict` makes each an error instead.
    ///
    /// ```
    /// for fallback in tagwire::Endpoint::open()?.fallbacks()? {
    ///     eprintln!("slower than it might be: {fallback}");
    /// }
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn fallbacks(&self) -> Result<Vec<Fallback>> {
        self.runtime.fallbacks(self.id)
    }

    /// How much of the budget and the envelope limit is taken.
    pub fn usage(&self) -> Result<Usage> {
        self.runtime.engine().usage(self.id)
    }

    /// Every unfinished operation and unreceived message, with what it waits for.
    pub fn pending(&self) -> Vec<Pending> {
        self.runtime.engine().pending(self.id)
    }

    /// All of the above as text for people, with long lists cut. It shows no secret or key.
    pub fn report(&self) -> Result<String> {
        self.runtime.report(self.id)
    }
}

pub(crate) fn print_stats(traffic: &[(TransportKind, Traffic)], fallbacks: &[Fallback]) {
    let parts: Vec<_> = traffic.iter().map(|(transport, it)| format!("{transport} {it}")).collect();
    let line = if parts.is_empty() { "no traffic".into() } else { parts.join("; ") };
    let fallbacks = String::from_iter(fallbacks.iter().map(|it| format!("  fallback: {it}\n")));
    // One write, so that the lines of several ranks do not mix.
    let _ = std::io::stderr().write_all(format!("tagwire: {line}\n{fallbacks}").as_bytes());
}
