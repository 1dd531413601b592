//! This host's IP addresses, and which of them to tell peers.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv4Addr};

use crate::{Config, Error};

/// Bridges for containers and guests, which often have the same address on every host.
const HOST_ONLY: [&str; 8] = ["docker", "br-", "virbr", "cni", "podman", "lxcbr", "lxdbr", "kube-"];

/// One IP address of this host.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Interface {
    /// The interface that has it; empty for an address that is only advertised.
    pub name: String,
    /// The address.
    pub ip: IpAddr,
    /// Whether peers are told it. A run address holds as many of these as fit.
    pub is_advertised: bool,
}

/// The advertised addresses, best first, and then the others.
pub fn list_interfaces(config: &Config) -> Result<Vec<Interface>, Error> {
    let all = Interfaces::list();
    let advertised = all.advertised(&config.advertise, true)?;
    let others = all.ips().into_iter().filter(|ip| !advertised.contains(ip));
    let describe = |ip| {
        let name = all.0.iter().find(|it| it.ip() == ip).map(|it| it.name.clone());
        Interface { name: name.unwrap_or_default(), ip, is_advertised: advertised.contains(&ip) }
    };
    Ok(advertised.iter().copied().chain(others).map(describe).collect())
}

pub(crate) struct Interfaces(Vec<if_addrs::Interface>);

impl Interfaces {
    /// A sandbox that forbids the question leaves loopback, and whatever is advertised by hand.
    pub(crate) fn list() -> Self {
        Self(if_addrs::get_if_addrs().unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot list the network interfaces");
            Vec::new()
        }))
    }

    pub(crate) fn ips(&self) -> Vec<IpAddr> {
        self.0.iter().map(if_addrs::Interface::ip).collect()
    }

    /// The addresses for peers to dial, best first and never none.
    pub(crate) fn advertised(&self, chosen: &[String], ipv6: bool) -> Result<Vec<IpAddr>, Error> {
        let usable = self.0.iter().filter(|it| !it.is_link_local() && (ipv6 || it.ip().is_ipv4()));
        let mut ips = Vec::new();
        for name in chosen {
            let before = ips.len();
            match name.trim_matches(['[', ']']).parse::<IpAddr>() {
                Ok(ip) => ips.push(ip.to_canonical()),
                Err(_) => {
                    ips.extend(usable.clone().filter(|it| it.name == *name).map(|it| it.ip()))
                }
            }
            if ips.len() == before {
                let mut names: Vec<_> = usable.map(|it| it.name.as_str()).collect();
                names.sort_unstable();
                names.dedup();
                return Err(Error::Setting(format!(
                    "cannot advertise `{name}`: give an IP address or one of the interfaces {}",
                    names.join(", ")
                )));
            }
        }
        if chosen.is_empty() {
            let mut ranked: Vec<_> =
                usable.filter(|it| it.is_oper_up() && !it.is_loopback()).collect();
            ranked.sort_by_cached_key(|it| {
                let is_host_only = HOST_ONLY.iter().any(|prefix| it.name.starts_with(prefix));
                (is_host_only, it.ip().is_ipv6(), Reverse(megabits(&it.name)))
            });
            ips.extend(ranked.into_iter().map(if_addrs::Interface::ip));
        }
        if ips.is_empty() {
            ips.push(Ipv4Addr::LOCALHOST.into());
        }
        Ok(ips)
    }
}

fn megabits(interface: &str) -> u32 {
    let speed = std::fs::read_to_string(format!("/sys/class/net/{interface}/speed"));
    speed.ok().and_then(|speed| speed.trim().parse().ok()).unwrap_or(0)
}
