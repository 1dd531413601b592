//! Plumbing for the crates above this one, which pin its exact version. It may change in any release.

use std::net::{IpAddr, SocketAddr};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tagwire_transport::Descriptor;

use crate::address::{Form, Run};
use crate::interfaces::Interfaces;
use crate::{Address, AddressError, Config};

/// An address whose host name, if it has one, has been looked up.
#[derive(Clone, Debug)]
pub struct Resolved<'a> {
    /// The address as it was given.
    pub address: &'a Address,
    pub(crate) sockets: Vec<SocketAddr>,
}

impl<'a> Resolved<'a> {
    /// May wait for the resolver.
    pub fn new(address: &'a Address) -> Result<Self, AddressError> {
        Ok(Self { address, sockets: address.resolve()? })
    }
}

/// This host's IP address and the other's, unless the socket is a Unix one.
pub fn ips_of(socket: &Descriptor) -> Option<[IpAddr; 2]> {
    Some(crate::socket::ends(socket)?.map(|end| end.ip()))
}

/// Whether the endpoint's host may have IPs for which its address has no room.
pub fn is_full(address: &Address) -> bool {
    matches!(address.form(), Form::Run(run) if run.is_full())
}

/// The run address of an endpoint on this host, with room made for those of `proven` that `config`
/// allows. They go after the others, which may be faster.
pub fn with_proven(address: &Address, proven: &[IpAddr], config: &Config) -> Address {
    let Form::Run(run) = address.form() else { return address.clone() };
    if run.port == 0 || run.bound_to_one_ip || proven.iter().all(|ip| run.ips.contains(ip)) {
        return address.clone();
    }
    let interfaces = Interfaces::list();
    let allowed = interfaces.allowed(config, true).unwrap_or_default();
    let proven = proven.iter().filter(|&ip| allowed.iter().any(|(it, _)| it == ip));
    let mut ips = Run::fit(proven.chain(&run.ips).copied());
    ips.sort_by_key(|ip| run.ips.iter().position(|it| it == ip).unwrap_or(usize::MAX));
    Form::Run(Run { ips, ..run }).into()
}

/// The hard limit on descriptors leaves too few.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "links to {peers} peers may take {needed} descriptors, and the limit (RLIMIT_NOFILE) of {limit} \
     leaves {spare}; raise it with `ulimit -Hn`, or LimitNOFILE for a daemon that starts the job"
)]
pub struct Shortage {
    peers: usize,
    needed: u64,
    limit: u64,
    /// How many are not in use.
    pub spare: u64,
}

/// Raises the soft limit on descriptors, if it is too low for links to `peers` more peers.
pub fn raise_descriptor_limit(peers: usize) -> Result<(), Shortage> {
    /// A link keeps two on shm, and one elsewhere.
    const KEPT: u64 = 2;
    /// Setting it up takes as many again.
    const AT_MOST: u64 = 4;
    /// For further endpoints, and for the program.
    const MARGIN: u64 = 64;
    let Rlimit { current: Some(soft), maximum } = getrlimit(Resource::Nofile) else {
        return Ok(());
    };
    let open = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count) as u64;
    let wanted = (open + MARGIN + AT_MOST * peers as u64).min(maximum.unwrap_or(u64::MAX));
    let raised = Rlimit { current: Some(wanted), maximum };
    let limit =
        if wanted > soft && setrlimit(Resource::Nofile, raised).is_ok() { wanted } else { soft };
    let (needed, spare) = (KEPT * peers as u64, limit.saturating_sub(open));
    if spare < needed { Err(Shortage { peers, needed, limit, spare }) } else { Ok(()) }
}
