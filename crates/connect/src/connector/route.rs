//! Where to dial a peer, and under which sockets a calling service may be known.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use rustix::io::Errno;

use crate::Listeners;
use crate::address::Run;
use crate::interfaces::needs_scope;
use crate::listeners::OWN_NAME;
use crate::socket::Place;

/// The sockets of a run address. One on this host is dialled as loopback, which no firewall
/// rule for the outside can get in the way of.
pub(super) fn to_run(run: &Run, here: &Listeners) -> Vec<SocketAddr> {
    let is_by_loopback = |ip| here.is_on_this_host(ip) && !run.bound_to_one_ip;
    let dialled = |&ip| if is_by_loopback(ip) { Ipv4Addr::LOCALHOST.into() } else { ip };
    let ips = run.ips.iter().filter(|_| run.port != 0);
    ips.flat_map(|ip| scoped(SocketAddr::new(dialled(ip), run.port), here)).collect()
}

/// What to add if no IP of a run address leads to it.
pub(super) fn advice(run: &Run) -> Option<&'static str> {
    if run.ips.iter().all(IpAddr::is_loopback) {
        Some("its address holds only loopback, which no other host reaches")
    } else {
        run.is_full().then_some(
            "its address is full and may lack the IP that leads to it; name that in \
             TAGWIRE_INTERFACES there",
        )
    }
}

/// A link-local address that names no interface may be on any.
fn scoped(socket: SocketAddr, here: &Listeners) -> Vec<SocketAddr> {
    match socket {
        SocketAddr::V6(v6)
            if needs_scope(socket.ip()) && v6.scope_id() == 0 && !here.scopes.is_empty() =>
        {
            let on = |&scope| SocketAddrV6::new(*v6.ip(), v6.port(), 0, scope).into();
            here.scopes.iter().map(on).collect()
        }
        _ => vec![socket],
    }
}

/// As [`to_run`]. A service address does not say whether the listener is bound to just that IP,
/// but trying to bind there does. The list is never empty.
pub(super) fn to_service(socket: SocketAddr, here: &Listeners) -> Vec<SocketAddr> {
    let ip = socket.ip();
    if ip.is_loopback() || !here.is_on_this_host(ip) {
        return scoped(socket, here);
    }
    let [v4, v6] = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()]
        .map(|ip| SocketAddr::new(ip, socket.port()));
    if ip.is_unspecified() {
        return if ip.is_ipv4() { vec![v4] } else { vec![v4, v6] };
    }
    let loopback = if ip.is_ipv4() { v4 } else { v6 };
    let obstacle = |socket| Place::Tcp(socket).bind().err();
    match (obstacle(socket), obstacle(loopback)) {
        (None, _) | (_, Some(Errno::ADDRINUSE)) => vec![loopback],
        (Some(Errno::ADDRINUSE), _) => vec![socket],
        // A privileged port tells nothing.
        (Some(_), _) => vec![loopback, socket],
    }
}

/// Whether two sockets are on one host, as far as their addresses tell.
pub(super) fn share_host(one: SocketAddr, other: SocketAddr, here: &Listeners) -> bool {
    one.ip() == other.ip() || here.is_on_this_host(one.ip()) && here.is_on_this_host(other.ip())
}

/// The sockets that may reach a service which is `bound` and calls from `source`. They do, unless
/// something on the way translates addresses.
pub(super) fn aliases(
    bound: SocketAddr,
    source: Option<SocketAddr>,
    here: &Listeners,
) -> Vec<SocketAddr> {
    let remote = source.map(|source| source.ip()).filter(|&ip| !here.is_on_this_host(ip));
    let ips = match remote {
        Some(_) if bound.ip().is_loopback() => Vec::new(),
        _ if !bound.ip().is_unspecified() => vec![bound.ip()],
        Some(ip) => vec![ip],
        None => {
            let usual = [Ipv4Addr::LOCALHOST.into(), OWN_NAME.into(), bound.ip()];
            let ips = usual.into_iter().chain(here.own_ips.iter().copied());
            ips.filter(|ip| bound.is_ipv6() || ip.is_ipv4()).collect()
        }
    };
    ips.into_iter().map(|ip| SocketAddr::new(ip, bound.port())).collect()
}
