//! Choosing a port and an address, and telling whether two addresses can reach each other.

use std::cmp::Reverse;
use std::fmt;
use std::net::Ipv6Addr;

use tagwire_transport::SetupError;

use crate::Config;
use crate::nearness::{nearest, share_a_network};
use crate::partition::Partition;

/// The protocol that a GID speaks. The numbers travel in greetings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fabric {
    InfiniBand = 0,
    RoceV1 = 1,
    RoceV2 = 2,
}

impl fmt::Display for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InfiniBand => "InfiniBand",
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2 => "RoCE v2",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Gid {
    pub(crate) index: u8,
    pub(crate) fabric: Fabric,
    pub(crate) value: Ipv6Addr,
}

/// A port, as its device describes it.
#[derive(Clone, Debug)]
pub(crate) struct Port {
    pub(crate) device: String,
    pub(crate) number: u8,
    pub(crate) active: bool,
    pub(crate) gigabits: u32,
    pub(crate) mtu: u32,
    pub(crate) max_message: u32,
    pub(crate) lid: u16,
    pub(crate) manager_lid: u16,
    /// Whether InfiniBand packets need a global header even within the subnet.
    pub(crate) needs_gid: bool,
    pub(crate) gids: Vec<Gid>,
    pub(crate) partitions: u16,
    /// What the administrator has set for the port's traffic, or 0.
    pub(crate) traffic_class: u8,
    /// The processors of the device's NUMA node.
    pub(crate) near: Vec<usize>,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.device, self.number)
    }
}

/// Where packets for one end of a link go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub(crate) fabric: Fabric,
    pub(crate) gid: Ipv6Addr,
    pub(crate) lid: u16,
    /// Peers of release 0.1.0 refuse one that differs from theirs.
    pub(crate) manager_lid: u16,
    pub(crate) needs_gid: bool,
    pub(crate) mtu: u32,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fabric {
            Fabric::InfiniBand => write!(f, "InfiniBand LID {}", self.lid),
            fabric => write!(f, "{fabric} {}", self.gid.to_canonical()),
        }
    }
}

impl Address {
    /// Fails if the addresses alone show that no packet can get from one to the other. The rest is
    /// for the proof: ports may know different subnet managers, and virtual ones share a LID.
    pub(crate) fn check_reaches(&self, peer: &Self) -> Result<(), SetupError> {
        let is_ipv4 = |address: &Self| address.gid.to_ipv4_mapped().is_some();
        let subnet = |address: &Self| address.gid.to_bits() >> 64;
        let obstacle = if self.fabric != peer.fabric {
            "they speak different protocols"
        } else if self.fabric == Fabric::RoceV2 && is_ipv4(self) != is_ipv4(peer) {
            "one uses IPv4 and the other IPv6"
        } else if self.fabric == Fabric::InfiniBand && subnet(self) != subnet(peer) {
            "they are in different subnets"
        } else {
            return Ok(());
        };
        Err(SetupError::new(format!(
            "{self} cannot reach the peer's {peer}: {obstacle}; choose a device, port and GID \
             index on the same network at both ends"
        )))
    }
}

/// The port and address in use.
#[derive(Clone, Debug)]
pub(crate) struct Choice {
    pub(crate) port: Port,
    pub(crate) gid_index: u8,
    pub(crate) address: Address,
    pub(crate) partition: Partition,
    pub(crate) service_level: u8,
    pub(crate) traffic_class: u8,
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { port, gid_index, address, partition, service_level, traffic_class } = self;
        write!(f, "{port} ({address}, GID index {gid_index}, MTU {}", address.mtu)?;
        if *partition != Partition::DEFAULT {
            write!(f, ", P_Key {:#06x}", partition.key)?;
        }
        for (name, value) in [("service level", service_level), ("traffic class", traffic_class)] {
            if *value != 0 {
                write!(f, ", {name} {value}")?;
            }
        }
        write!(f, ", {} Gb/s)", port.gigabits)
    }
}

pub(crate) fn is_mtu(bytes: u32) -> bool {
    bytes.is_power_of_two() && (256..=4096).contains(&bytes)
}

/// Takes the fastest port that fits `config`, and among equals on one network the nearest to
/// `processor`. Also gives its index. The partition is left to the caller.
pub(crate) fn choose(
    ports: &[Port],
    config: &Config,
    processor: usize,
) -> Result<(usize, Choice), SetupError> {
    if config.service_level > 15 {
        let reason = format!("{} is not a service level; use 0 to 15", config.service_level);
        return Err(SetupError::new(reason));
    }
    if let Some(mtu) = config.mtu.filter(|&mtu| !is_mtu(mtu)) {
        let reason = format!("{mtu} is not an RDMA MTU; use 256, 512, 1024, 2048 or 4096");
        return Err(SetupError::new(reason));
    }
    let (mut usable, mut refusals) = (Vec::new(), Vec::new());
    for (index, port) in ports.iter().enumerate() {
        match fit(port, config) {
            Ok(choice) => usable.push((index, choice)),
            Err(reason) => refusals.push(format!("{port} {reason}")),
        }
    }
    let Some((_, first)) = usable.iter().min_by_key(|(_, it)| Reverse(it.port.gigabits)) else {
        return Err(SetupError::new(format!("no usable RDMA port: {}", refusals.join("; "))));
    };
    let is_equal = |other: &Choice| {
        let is_vouched_for = config.device.is_some() && other.port.device != first.port.device;
        other.port.gigabits == first.port.gigabits
            && (std::ptr::eq(first, other) || is_vouched_for || share_a_network(first, other))
    };
    let (indices, equals): (Vec<usize>, Vec<_>) =
        usable.iter().filter(|(_, it)| is_equal(it)).map(|(index, it)| (*index, it)).unzip();
    let at = nearest(&equals, processor);
    Ok((indices[at], equals[at].clone()))
}

fn fit(port: &Port, config: &Config) -> Result<Choice, String> {
    let is_port = |name: &str| name.trim().eq_ignore_ascii_case(&port.device);
    if config.device.as_ref().is_some_and(|names| !names.split(',').any(is_port)) {
        return Err(format!("is not on device {:?}", config.device.as_deref().unwrap_or("")));
    }
    if let Some(number) = config.port.filter(|&number| number != port.number) {
        return Err(format!("is not port {number}"));
    }
    if !port.active {
        return Err("is not active (check its cable, interface and subnet manager)".into());
    }
    let mtu = config.mtu.unwrap_or(port.mtu);
    if mtu > port.mtu {
        return Err(format!("has an MTU of {}, less than the {mtu} asked for", port.mtu));
    }
    let gid = match config.gid_index {
        Some(index) => port.gids.iter().find(|gid| gid.index == index).ok_or_else(|| {
            let known: Vec<_> = port.gids.iter().map(|gid| gid.index).collect();
            format!("has no GID at index {index}, only at {known:?}")
        })?,
        None => (port.gids.iter().min_by_key(|gid| preference(gid)))
            .ok_or("has no GID (give its interface an IP address)")?,
    };
    let Port { lid, manager_lid, needs_gid, .. } = *port;
    let address = Address { fabric: gid.fabric, gid: gid.value, lid, manager_lid, needs_gid, mtu };
    Ok(Choice {
        port: port.clone(),
        gid_index: gid.index,
        address,
        partition: Partition::DEFAULT,
        service_level: config.service_level,
        traffic_class: config.traffic_class.unwrap_or(port.traffic_class),
    })
}

/// The least is the best: RoCE v2, then a routable address, then IPv4.
fn preference(gid: &Gid) -> impl Ord {
    let ipv4 = gid.value.to_ipv4_mapped();
    let link_local = ipv4.map_or(gid.value.is_unicast_link_local(), |ip| ip.is_link_local());
    (Reverse(gid.fabric), link_local, ipv4.is_none(), gid.index)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn port(device: &str, gigabits: u32, gids: &[(Fabric, &str)]) -> Port {
        let gids = (0..).zip(gids);
        Port {
            device: device.into(),
            number: 1,
            active: gigabits > 0,
            gigabits,
            mtu: 1024,
            max_message: 1 << 30,
            lid: 5,
            manager_lid: 1,
            needs_gid: false,
            gids: gids
                .map(|(index, &(fabric, gid))| Gid { index, fabric, value: gid.parse().unwrap() })
                .collect(),
            partitions: 1,
            traffic_class: 0,
            near: Vec::new(),
        }
    }

    fn ports() -> [Port; 3] {
        let roce = [
            (Fabric::RoceV1, "::ffff:192.0.2.1"),
            (Fabric::RoceV2, "fe80::1"),
            (Fabric::RoceV2, "2001:db8::1"),
            (Fabric::RoceV2, "::ffff:192.0.2.1"),
        ];
        let infiniband = [(Fabric::InfiniBand, "fe80::2")];
        [port("down", 0, &roce), port("slow", 56, &infiniband), port("fast", 200, &roce)]
    }

    #[test]
    fn prefers_the_fastest_port_and_routable_roce_v2() {
        let _watchdog = tagwire_testkit::watchdog();
        let chosen = |config| choose(&ports(), &config, 0).unwrap().1.to_string();
        let best = "fast port 1 (RoCE v2 192.0.2.1, GID index 3, MTU 1024, 200 Gb/s)";
        assert_eq!(chosen(Config::new()), best);
        let asked = "slow port 1 (InfiniBand LID 5, GID index 0, MTU 512, 56 Gb/s)";
        assert_eq!(chosen(Config::new().device(" SLOW ").mtu(512)), asked);
    }

    #[test]
    fn refusals_name_what_is_missing() {
        let _watchdog = tagwire_testkit::watchdog();
        for (config, expected) in [
            (Config::new().device("mlx5_9"), "fast port 1 is not on device \"mlx5_9\""),
            (Config::new().device("down"), "down port 1 is not active"),
            (Config::new().port(2), "is not port 2"),
            (Config::new().gid_index(9), "no GID at index 9, only at [0, 1, 2, 3]"),
            (Config::new().mtu(1500), "1500 is not an RDMA MTU"),
            (Config::new().mtu(4096), "has an MTU of 1024"),
            (Config::new().service_level(16), "16 is not a service level"),
        ] {
            let error = choose(&ports(), &config, 0).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn processors_share_out_the_adapters_that_are_near_them_and_on_one_network() {
        let _watchdog = tagwire_testkit::watchdog();
        // Two sockets with alternate numbers, two adapters on each, and a processor without any.
        let chosen = |fabric, gid: fn(usize) -> String, config: Config| {
            let ports = [0, 1, 2, 3].map(|at| Port {
                near: crate::nearness::parse_processors(["0,2,4,6\n", "1,3,5,7-8\n"][at / 2]),
                ..port(&format!("hca{at}"), 200, &[(fabric, &gid(at))])
            });
            [0, 2, 4, 1, 3, 8, 9].map(|processor| choose(&ports, &config, processor).unwrap().0)
        };
        let (spread, any) = ([0, 1, 0, 2, 3, 2, 1], Config::new);
        assert_eq!(chosen(Fabric::InfiniBand, |at| format!("fe80::{at}"), any()), spread);
        assert_eq!(chosen(Fabric::RoceV2, |at| format!("::ffff:192.0.2.{at}"), any()), spread);

        let rails = |at| format!("::ffff:10.0.{at}.1");
        assert_eq!(chosen(Fabric::RoceV2, rails, any()), [0; 7]);
        assert_eq!(chosen(Fabric::RoceV2, |at| format!("fe80::{at}"), any()), [0; 7]);
        assert_eq!(chosen(Fabric::InfiniBand, |at| format!("fe80:0:0:{at}::1"), any()), [0; 7]);
        let listed = chosen(Fabric::RoceV2, rails, any().device("hca1, HCA2"));
        assert_eq!(listed, [1, 1, 1, 2, 2, 2, 2]);
    }

    #[test]
    fn tells_networks_apart() {
        let _watchdog = tagwire_testkit::watchdog();
        let address = |config| choose(&ports(), &config, 0).unwrap().1.address;
        let roce = |index| address(Config::new().gid_index(index));
        let infiniband = address(Config::new().device("slow"));
        let neighbour = Address { lid: 6, gid: "fe80::3".parse().unwrap(), ..infiniband };
        for peer in [Address { manager_lid: 2, ..neighbour }, Address { lid: 5, ..neighbour }] {
            assert_eq!(infiniband.check_reaches(&peer), Ok(()));
        }
        assert_eq!(roce(3).check_reaches(&roce(3)), Ok(()));
        for (ours, theirs) in [
            (roce(3), roce(0)),
            (roce(3), roce(2)),
            (roce(3), infiniband),
            (infiniband, Address { gid: "fe80:0:0:1::3".parse().unwrap(), ..neighbour }),
        ] {
            assert!(ours.check_reaches(&theirs).is_err() && theirs.check_reaches(&ours).is_err());
        }
    }
}
