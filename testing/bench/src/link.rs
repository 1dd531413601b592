//! An endpoint with one connected peer.

use std::time::Instant;

use anyhow::{Result, ensure};
use tagwire::{Address, Builder, Endpoint, Peer, Tag, TransportKind};

use crate::partner::Partner;

pub(crate) const CONTROL: Tag = Tag(0);
pub(crate) const DATA: Tag = Tag(1);

/// The choice of transport is the only setting that any figure makes.
pub(crate) fn builder(transport: TransportKind) -> Builder {
    Builder::new().transports(transport)
}

#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) endpoint: Endpoint,
    pub(crate) peer: Peer,
    /// Its place among the partner's links.
    index: usize,
}

impl Link {
    pub(crate) fn new(endpoint: Endpoint, peer: Peer) -> Self {
        Self { endpoint, peer, index: 0 }
    }

    /// A new endpoint, which a new one of `partner` has called.
    pub(crate) fn to(partner: &mut Partner, transport: TransportKind) -> Result<Self> {
        let mut endpoint = builder(transport).open()?;
        let (peer, index) = invite(&mut endpoint, partner, transport)?;
        Ok(Self { endpoint, peer, index })
    }

    /// The partner's half of [`invite`].
    pub(crate) fn call(transport: TransportKind, address: &Address) -> Result<Self> {
        Self::call_with(&builder(transport), address)
    }

    pub(crate) fn call_with(builder: &Builder, address: &Address) -> Result<Self> {
        let mut endpoint = builder.open()?;
        let peer = endpoint.insert(address)?;
        endpoint.send::<u8>(peer, CONTROL, &[])?;
        endpoint.recv::<u8>(CONTROL, &mut [])?;
        Ok(Self::new(endpoint, peer))
    }

    /// Has `partner` do `verb` at its end of this link.
    pub(crate) fn order(&self, partner: &mut Partner, verb: &str, count: usize) -> Result<()> {
        partner.order(format_args!("{verb} {} {count}", self.index))
    }

    /// Half the round trip of 8 bytes by blocking calls, in nanoseconds.
    pub(crate) fn latency(&mut self, partner: &mut Partner, trips: usize) -> Result<f64> {
        let warm_up = trips / 4;
        self.order(partner, "echo", warm_up + trips)?;
        time_each(warm_up, |serial| self.ping(serial))?;
        Ok(time_each(trips, |serial| self.ping(serial))? / 2.0)
    }

    pub(crate) fn ping(&mut self, serial: u64) -> Result<()> {
        let mut back = [!serial];
        self.endpoint.send(self.peer, DATA, &[serial])?;
        self.endpoint.recv(DATA, &mut back)?;
        ensure!(back == [serial], "message {serial} came back wrong");
        Ok(())
    }

    pub(crate) fn echo(&mut self, count: usize) -> Result<()> {
        let mut word = [0u64];
        for _ in 0..count {
            self.endpoint.recv(DATA, &mut word)?;
            self.endpoint.send(self.peer, DATA, &word)?;
        }
        Ok(())
    }
}

/// Has a new endpoint of `partner` call `endpoint`. Gives its handle, and its place at the partner.
pub(crate) fn invite(
    endpoint: &mut Endpoint,
    partner: &mut Partner,
    transport: TransportKind,
) -> Result<(Peer, usize)> {
    partner.order(format_args!("link {transport} {}", endpoint.address()?))?;
    let index = partner.channel.hear()?.parse()?;
    let peer = endpoint.recv::<u8>(CONTROL, &mut [])?.source;
    endpoint.send::<u8>(peer, CONTROL, &[])?;
    Ok((peer, index))
}

/// Nanoseconds for each of `count` steps, which get their numbers.
pub(crate) fn time_each(count: usize, step: impl FnMut(u64) -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    (0..count as u64).try_for_each(step)?;
    Ok(start.elapsed().as_secs_f64() * 1e9 / count as f64)
}
