//! What the user may override.

use std::time::Duration;

/// Which adapter to use, and how. Whatever is not set is chosen automatically.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Config {
    pub(crate) device: Option<String>,
    pub(crate) port: Option<u8>,
    pub(crate) gid_index: Option<u8>,
    pub(crate) mtu: Option<u32>,
    pub(crate) partition: Option<u16>,
    pub(crate) service_level: u8,
    pub(crate) traffic_class: Option<u8>,
    pub(crate) relaxed_ordering: bool,
    pub(crate) register_from: usize,
    pub(crate) peer_timeout: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            device: None,
            port: None,
            gid_index: None,
            mtu: None,
            partition: None,
            service_level: 0,
            traffic_class: None,
            relaxed_ordering: true,
            register_from: 4 << 20,
            peer_timeout: Duration::from_secs(30),
        }
    }
}

impl Config {
    /// Chooses everything automatically.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses this device, such as `mlx5_0`, and not the nearest of the fastest. Given a comma list,
    /// it chooses among those and trusts that they all reach each other.
    pub fn device(self, name: impl AsRef<str>) -> Self {
        Self { device: Some(name.as_ref().trim().to_owned()), ..self }
    }

    /// Uses this port. Ports count from 1.
    pub fn port(self, port: u8) -> Self {
        Self { port: Some(port), ..self }
    }

    /// Uses this entry of the port's GID table. The default prefers RoCE v2, then IPv4.
    pub fn gid_index(self, index: u8) -> Self {
        Self { gid_index: Some(index), ..self }
    }

    /// Limits packets to 256, 512, 1024, 2048 or 4096 bytes. The default is the port's active MTU.
    pub fn mtu(self, bytes: u32) -> Self {
        Self { mtu: Some(bytes), ..self }
    }

    /// Uses the InfiniBand partition with this P_Key, whose top bit is ignored. The default is the
    /// port's first with full membership.
    #[doc(alias = "pkey")]
    pub fn partition(self, key: u16) -> Self {
        Self { partition: Some(key), ..self }
    }

    /// Sends with this service level, from 0, the default, to 15.
    pub fn service_level(self, service_level: u8) -> Self {
        Self { service_level, ..self }
    }

    /// Sends with this traffic class, which on RoCE v2 is the DSCP times 4, plus the ECN bits. The
    /// default is the one that is set for the port, or else 0.
    pub fn traffic_class(self, class: u8) -> Self {
        Self { traffic_class: Some(class), ..self }
    }

    /// Whether PCIe may reorder the adapter's accesses within a message. On by default.
    pub fn relaxed_ordering(self, relaxed_ordering: bool) -> Self {
        Self { relaxed_ordering, ..self }
    }

    /// From this size, 4 MiB by default, memory that is not pinned is registered for its transfer.
    /// Less is copied through buffers that are registered already.
    pub fn register_from(self, bytes: usize) -> Self {
        Self { register_from: bytes, ..self }
    }

    /// How long a peer's host or adapter may stay silent; 30 seconds by default. A peer that only
    /// does not poll is never timed out. An adapter gives up on a packet after about 30 seconds
    /// even if this is longer, so that one lost packet costs 4.3 seconds at most.
    pub fn peer_timeout(self, peer_timeout: Duration) -> Self {
        Self { peer_timeout, ..self }
    }

    /// The exponent of the wait for an acknowledgement, which lasts 4.096 µs × 2^exponent.
    pub(crate) fn ack_timeout(&self) -> u8 {
        let units = self.peer_timeout.as_nanos() / (4096 * u128::from(RETRIES + 1));
        units.max(1).ilog2().clamp(12, 20) as u8
    }
}

/// The most that always ends: Soft-RoCE takes 7 to mean "for ever".
pub(crate) const RETRIES: u8 = 6;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_fit_the_peer_timeout_within_limits() {
        let _watchdog = tagwire_testkit::watchdog();
        let exponent = |timeout| Config::new().peer_timeout(timeout).ack_timeout();
        assert_eq!(exponent(Duration::ZERO), 12);
        assert_eq!(exponent(Duration::from_secs(1)), 15);
        assert_eq!(exponent(Duration::from_secs(30)), 19);
        assert_eq!(exponent(Duration::MAX), 20);
    }
}
