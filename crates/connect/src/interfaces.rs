//! This host's IP addresses, and which of them to tell peers.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv4Addr};

use glob::{MatchOptions, Pattern};
use if_addrs::IfAddr;
use ipnet::IpNet;

use crate::address::Run;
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
    /// Whether peers are told it.
    pub is_advertised: bool,
    /// Whether they would be, if a run address had room for it.
    pub is_left_out: bool,
}

/// The advertised addresses, best first, then those that are left out, and then the others.
pub fn list_interfaces(config: &Config) -> Result<Vec<Interface>, Error> {
    let all = Interfaces::list();
    let Selection { told, left_out, .. } = all.select(config, true)?;
    let ips = told.iter().chain(&left_out).copied().chain(all.0.iter().map(|it| it.ip()));
    let describe = |ip| Interface {
        name: all.0.iter().find(|it| it.ip() == ip).map(|it| it.name.clone()).unwrap_or_default(),
        ip,
        is_advertised: told.contains(&ip),
        is_left_out: left_out.contains(&ip),
    };
    Ok(distinct(ips).into_iter().map(describe).collect())
}

/// What a run address says of its host.
pub(crate) struct Selection {
    /// Best first, and never none.
    pub(crate) told: Vec<IpAddr>,
    /// Those for which it has no room.
    pub(crate) left_out: Vec<IpAddr>,
    /// It holds loopback for want of anything else.
    pub(crate) is_isolated: bool,
}

/// One item of a choice of interfaces.
enum Rule {
    Ip(IpAddr),
    Network(IpNet),
    Name(Pattern),
}

impl Rule {
    fn parse(text: &str) -> Result<Self, Error> {
        // NCCL's mark for a whole name, which is what a name always is here.
        let text = text.trim_start_matches('=');
        let plain = text.trim_matches(['[', ']']);
        if let Some(ip) = plain.split('%').next().and_then(|ip| ip.parse::<IpAddr>().ok()) {
            return Ok(Self::Ip(ip.to_canonical()));
        }
        let rule = match text.contains('/') {
            true => text.parse().ok().map(Self::Network),
            false => Pattern::new(text).ok().map(Self::Name),
        };
        rule.ok_or_else(|| {
            Error::Setting(format!(
                "`{text}` is not an interface, a pattern such as eth*, an IP address, or a network \
                 such as 10.1.0.0/16"
            ))
        })
    }

    fn covers(&self, interface: &if_addrs::Interface) -> bool {
        let any_case = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
        match self {
            Self::Ip(ip) => *ip == interface.ip(),
            Self::Network(network) => network.contains(&interface.ip()),
            Self::Name(pattern) => pattern.matches_with(&interface.name, any_case),
        }
    }
}

pub(crate) struct Interfaces(Vec<if_addrs::Interface>);

impl Interfaces {
    /// Best first. A sandbox that forbids the question leaves loopback, and whatever is advertised
    /// by hand.
    pub(crate) fn list() -> Self {
        let mut all = if_addrs::get_if_addrs().unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot list the network interfaces");
            Vec::new()
        });
        let (gateways, mut networks) = (with_default_route(), foldhash::HashSet::default());
        let rank = |it: &if_addrs::Interface| {
            // A second address in one network reaches nobody new.
            let is_repeat = !networks.insert((it.index, network_of(it)));
            let doubts = (is_host_only(it), it.is_link_local(), is_repeat, it.ip().is_ipv6());
            (doubts, Reverse(megabits(&it.name)), !gateways.contains(&it.name))
        };
        all.sort_by_cached_key(rank);
        Self(all)
    }

    /// The addresses that mean this host wherever they are met.
    pub(crate) fn ips(&self) -> Vec<IpAddr> {
        self.0.iter().map(if_addrs::Interface::ip).filter(|&ip| !needs_scope(ip)).collect()
    }

    /// The number of the interface with this name.
    pub(crate) fn scope_of(&self, name: &str) -> Option<u32> {
        self.0.iter().find(|it| it.name.eq_ignore_ascii_case(name))?.index
    }

    /// The interfaces on which to look for a peer's IPv6 link-local address: the chosen ones first.
    pub(crate) fn scopes(&self, chosen: &[IpAddr]) -> Vec<u32> {
        let mut links =
            Vec::from_iter(self.0.iter().filter(|it| needs_scope(it.ip()) && it.is_oper_up()));
        links.sort_by_key(|it| !chosen.contains(&it.ip()));
        distinct(links.into_iter().filter_map(|it| it.index))
    }

    pub(crate) fn select(&self, config: &Config, ipv6: bool) -> Result<Selection, Error> {
        let mut wanted = self.allowed(config, ipv6)?;
        // Nearly every interface has a link-local address, which is of use only if it has no other.
        // Unless it is chosen, it is then still passed over if another interface leads anywhere.
        let is_routable = |it: &&if_addrs::Interface| !it.is_link_local() && !is_host_only(it);
        let routable = Vec::from_iter(wanted.iter().filter_map(|it| it.1).filter(is_routable));
        let is_ranked = config.advertise.first().is_none_or(|it| it.starts_with(EXCLUDING));
        wanted.retain(|(_, interface)| {
            interface
                .filter(|it| it.is_link_local())
                .is_none_or(|it| !routable.iter().any(|other| is_ranked || other.index == it.index))
        });
        let public = config.public_address.map(|it| it.ip());
        // A run address has one port, so a translated one rules out this host's own addresses.
        if config.public_address.is_some_and(|it| it.port() != 0) {
            wanted.clear();
        }
        let wanted = distinct(public.into_iter().chain(wanted.into_iter().map(|(ip, _)| ip)));
        let (mut told, is_isolated) = (Run::fit(wanted.iter().copied()), wanted.is_empty());
        told.extend(is_isolated.then_some(IpAddr::from(Ipv4Addr::LOCALHOST)));
        let left_out = wanted.into_iter().filter(|ip| !told.contains(ip)).collect();
        Ok(Selection { told, left_out, is_isolated })
    }

    /// The addresses that the choice of interfaces allows, best first, each with its interface
    /// unless it was given as it stands.
    pub(crate) fn allowed(
        &self,
        config: &Config,
        ipv6: bool,
    ) -> Result<Vec<(IpAddr, Option<&if_addrs::Interface>)>, Error> {
        let choice = &config.advertise;
        let (included, excluded) = choice.split_at(
            choice.iter().position(|it| it.starts_with(EXCLUDING)).unwrap_or(choice.len()),
        );
        let excluded = excluded.iter().map(|it| Rule::parse(it.trim_start_matches(EXCLUDING)));
        let excluded = excluded.collect::<Result<Vec<_>, _>>()?;
        let usable = self.0.iter().filter(|it| ipv6 || it.ip().is_ipv4());
        let entry = |it| (if_addrs::Interface::ip(it), Some(it));
        let refusal = |what: &str| {
            let names = usable.clone().map(|it| format!("{} ({})", it.name, network_of(it)));
            let names = distinct(names).join(", ");
            Error::Setting(format!(
                "cannot advertise `{what}`: give an IP address or one of the interfaces {names}"
            ))
        };

        let mut allowed = Vec::new();
        if included.is_empty() {
            let up = usable.clone().filter(|it| it.is_oper_up() && !it.is_loopback());
            allowed.extend(up.map(entry));
        }
        for text in included {
            let (rule, before) = (Rule::parse(text)?, allowed.len());
            // One setting may serve hosts that differ, so a pattern or a network may match nothing.
            let is_name = matches!(rule, Rule::Name(_)) && Pattern::escape(text) == *text;
            let covered = usable.clone().filter(|it| rule.covers(it));
            match rule {
                Rule::Ip(ip) => allowed.push((ip, None)),
                _ => allowed.extend(
                    covered.filter(|it| is_name || it.is_oper_up() || it.is_loopback()).map(entry),
                ),
            }
            if is_name && allowed.len() == before {
                return Err(refusal(text));
            }
        }
        allowed.retain(|(_, it)| !it.is_some_and(|it| excluded.iter().any(|rule| rule.covers(it))));
        if allowed.is_empty() && !choice.is_empty() {
            return Err(refusal(&choice.join(",")));
        }
        Ok(allowed)
    }
}

/// What starts the part of a choice that names what to leave out.
const EXCLUDING: [char; 2] = ['^', '!'];

/// Whether the address means something only together with an interface.
pub(crate) fn needs_scope(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

fn distinct<T: Clone + Eq + std::hash::Hash>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = foldhash::HashSet::default();
    items.filter(|it| seen.insert(it.clone())).collect()
}

fn is_host_only(interface: &if_addrs::Interface) -> bool {
    HOST_ONLY.iter().any(|prefix| interface.name.starts_with(prefix))
}

fn network_of(interface: &if_addrs::Interface) -> IpNet {
    let len = match &interface.addr {
        IfAddr::V4(it) => it.prefixlen,
        IfAddr::V6(it) => it.prefixlen,
    };
    IpNet::new(interface.ip(), len).map_or(interface.ip().into(), |it| it.trunc())
}

fn megabits(interface: &str) -> u32 {
    let speed = std::fs::read_to_string(format!("/sys/class/net/{interface}/speed"));
    speed.ok().and_then(|speed| speed.trim().parse().ok()).unwrap_or(0)
}

/// The names of the interfaces that lead to the rest of the world.
fn with_default_route() -> Vec<String> {
    // The file, and its columns for the prefix's length or mask and for the name.
    let tables = [("route", 7, 0), ("ipv6_route", 1, 9)].into_iter();
    let names = tables.flat_map(|(file, prefix, name)| {
        let text = std::fs::read_to_string(format!("/proc/thread-self/net/{file}"));
        let default = |line: &str| {
            let words = Vec::from_iter(line.split_whitespace());
            let is_default = words.get(prefix)?.bytes().all(|digit| digit == b'0');
            words.get(name).filter(|_| is_default).map(|&name| name.to_owned())
        };
        Vec::from_iter(text.unwrap_or_default().lines().filter_map(default))
    });
    names.collect()
}
