//! What the library has chosen for a link, and what follows from that.

use std::fmt;

use crate::ucp::{Endpoint, Error};

/// The library's transport and the device, for each lane.
#[derive(Debug, Default)]
pub(super) struct Route(Vec<[String; 2]>);

impl Route {
    pub(super) fn of(endpoint: &Endpoint) -> Result<Self, Error> {
        let mut lanes = endpoint.lanes()?;
        lanes.dedup();
        Ok(Self(lanes))
    }

    fn has(&self, stem: &str) -> bool {
        self.0.iter().any(|[transport, _]| transport.starts_with(stem))
    }

    /// From what size a read beats packets, if a lane can read without the peer's help. An adapter
    /// needs the memory registered at both ends.
    pub(super) fn smallest_offer(&self) -> Option<usize> {
        let by_adapter = || (self.has("rc_") || self.has("dc_")).then_some(256 << 10);
        self.reads_by_processor().then_some(32 << 10).or_else(by_adapter)
    }

    pub(super) fn reads_by_processor(&self) -> bool {
        self.has("cma")
    }

    /// Whether the endpoint is connected to one endpoint of the peer, and not to its worker.
    pub(super) fn is_paired(&self) -> bool {
        self.has("rc_")
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(|lane| lane.join("/"))).join(", "))
    }
}
