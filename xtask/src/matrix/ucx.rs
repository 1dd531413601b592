//! The paths of UCX that the matrix runs it on.

use std::process::Command;

use super::place::SOFT_ROCE;
use crate::clients::UCX;
use crate::needs::Need;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum UcxPath {
    Shm,
    Tcp,
    SoftRoce,
}

impl UcxPath {
    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::Shm => "UCX's shm path",
            Self::Tcp => "UCX's tcp path",
            Self::SoftRoce => "UCX, Soft-RoCE guest",
        }
    }

    pub(super) fn needs(self) -> Vec<Need> {
        let guest = if self == Self::SoftRoce { SOFT_ROCE } else { &[] };
        [&[UCX.need(), Need::Program { name: "cc", debian: "gcc" }], guest].concat()
    }

    /// Left alone, UCX would use every interface of this machine.
    pub(super) fn confine(self, command: &mut Command) {
        command.env("TAGWIRE_UCX_LIBRARY", UCX.prefix().join("lib/libucp.so.0"));
        match self {
            Self::Shm => command.env("UCX_TLS", "sm").env("UCX_NET_DEVICES", "lo"),
            Self::Tcp => command.env("UCX_TLS", "tcp").env("UCX_NET_DEVICES", "lo"),
            // Soft-RoCE does not report a datagram's destination as UCX expects, and the guest is slow
            // to load modules.
            Self::SoftRoce => command
                .envs([("UCX_TLS", "ib"), ("UCX_NET_DEVICES", "rxe0:1")])
                .envs([("UCX_UD_VERBS_ETH_DGID_CHECK", "n"), ("UCX_MODULES", "ib")]),
        };
    }
}
