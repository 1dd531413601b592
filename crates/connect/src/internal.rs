//! Plumbing for the crates above this one, which pin its exact version. It may change in any release.

use std::net::{IpAddr, SocketAddr};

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

/// The run address of an endpoint on this host, with room made for those of `proven` that `config`
/// allows. They go after the others, which may be faster.
pub fn with_proven(address: &Address, proven: &[IpAddr], config: &Config) -> Address {
    let Form::Run(run) = address.form() else { return address.clone() };
    let interfaces = Interfaces::list();
    let allowed = interfaces.allowed(config, true).unwrap_or_default();
    let proven = proven.iter().filter(|&ip| allowed.iter().any(|(it, _)| it == ip));
    if run.port == 0 || run.bound_to_one_ip || proven.clone().all(|ip| run.ips.contains(ip)) {
        return address.clone();
    }
    let mut ips = Run::fit(proven.chain(&run.ips).copied());
    ips.sort_by_key(|ip| run.ips.iter().position(|it| it == ip).unwrap_or(usize::MAX));
    Form::Run(Run { ips, ..run }).into()
}
