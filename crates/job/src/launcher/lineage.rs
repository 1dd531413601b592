//! Telling a rank from a process that a rank has started, which inherits the same variables.
//!
//! A rank that has joined holds an abstract socket, whose name is made of its process id and its
//! place in its job.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::OnceLock;
use std::{fs, io};

/// This process, its parent, and so on.
pub(super) fn ancestry() -> impl Iterator<Item = u32> {
    let parent_of = |process: &u32| {
        let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    };
    std::iter::successors(Some(std::process::id()), parent_of)
}

/// Marks this process, until it ends, as the one that has `place`.
pub(super) fn occupy(place: &str) {
    static MARK: OnceLock<io::Result<UnixDatagram>> = OnceLock::new();
    let mark = MARK.get_or_init(|| UnixDatagram::bind_addr(&name(std::process::id(), place)?));
    if let Err(error) = mark {
        tracing::debug!(%error, "this rank's children will not know that they are none");
    }
}

/// The ancestor that has `place`, if any.
pub(super) fn occupant(place: &str) -> Option<u32> {
    let probe = UnixDatagram::unbound().ok()?;
    ancestry().find(|&process| name(process, place).and_then(|it| probe.connect_addr(&it)).is_ok())
}

fn name(process: u32, place: &str) -> io::Result<SocketAddr> {
    // FNV-1a, which is the same in every build.
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    let digest = place.bytes().fold(0xcbf2_9ce4_8422_2325, mix);
    SocketAddr::from_abstract_name(format!("tagwire-rank-1-{process}-{digest:016x}"))
}
