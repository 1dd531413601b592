//! Awkward networks: many addresses, link-local ones, firewalls, NAT, and falling back.

use std::net::{IpAddr, SocketAddr};

use tagwire_connect::TransportKind::{Shm, Tcp};
use tagwire_connect::internal::{ips_of, with_proven};
use tagwire_connect::{Address, Config, Error, Listeners, list_interfaces};
use tagwire_testkit::{Rank, TestHosts, watchdog};

use crate::hosts::ip;
use crate::node::{Node, config, settle};

fn tcp() -> Config {
    Config::new().transports(Tcp)
}

fn keyed() -> Config {
    tcp().key("sesame".parse().unwrap())
}

/// An interface that leads nowhere. A bridge is up only with a port, so it is a veth pair.
fn add_interface(hosts: &TestHosts, host: usize, name: &str, addresses: &[&str]) {
    ip(hosts, host, &format!("link add {name} type veth peer name _{name}"));
    for end in [name.to_owned(), format!("_{name}")] {
        ip(hosts, host, &format!("link set {end} addrgenmode none"));
        ip(hosts, host, &format!("link set {end} up"));
    }
    for address in addresses {
        let settled = if address.contains(':') { " nodad" } else { "" };
        ip(hosts, host, &format!("address add {address} dev {name}{settled}"));
    }
    let wait = format!("until ip link show {name} | grep -q 'state UP'; do sleep 0.01; done");
    hosts.run(host, &["sh", "-c", &wait]);
}

fn told(config: &Config) -> Result<String, Error> {
    let told = list_interfaces(config)?.into_iter().filter(|it| it.is_advertised);
    Ok(Vec::from_iter(told.map(|it| it.ip.to_string())).join(" "))
}

fn fallbacks(node: &Node) -> Vec<&str> {
    node.connector.fallbacks().map(|(_, what)| what).collect()
}

#[track_caller]
fn assert_refused(config: &Config, phrase: &str) {
    let error = Listeners::bind(config, 1).unwrap_err().to_string();
    assert!(error.contains(phrase), "{error}");
}

/// Rank 0 dials what rank 1 gives. Returns the other end's IP, as each sees it.
fn link_up(rank: &mut Rank, node: &mut Node, own: &Address) -> String {
    let addresses = rank.all_gather(&own.to_bytes());
    if rank.index() == 0 {
        node.dial(&Address::from_bytes(&addresses[1]).unwrap());
    }
    while node.host.links.is_empty() && node.host.unreachable.is_empty() {
        node.poll();
    }
    assert_eq!(node.kind(0), Tcp);
    let ips = ips_of(&node.host.links[&0].socket).unwrap();
    rank.barrier();
    ips[1].to_string()
}

#[test]
fn interfaces_are_chosen_by_name_pattern_network_and_exclusion() {
    let _watchdog = watchdog();
    let Some(hosts) = TestHosts::new(1) else { return };
    add_interface(&hosts, 0, "enP1", &["10.1.0.1/24", "10.1.0.2/24"]);
    add_interface(&hosts, 0, "enP2", &["10.2.0.1/24", "fd00::1/64"]);
    add_interface(&hosts, 0, "docker0", &["172.17.0.1/16"]);
    ip(&hosts, 0, "route add default dev enP2");
    hosts.ranks().run(|_| {
        for (choice, expected) in [
            ("", "10.2.0.1 10.77.0.1 10.1.0.1 fd00::1 10.1.0.2 172.17.0.1"),
            ("docker0,veth0", "172.17.0.1 10.77.0.1"),
            (" ENP2 ;=veth0 veth0", "10.2.0.1 fd00::1 10.77.0.1"),
            ("ib*, en*, ^10.1.0.2, fd00::/8", "10.2.0.1 10.1.0.1"),
            ("enP[2-9]", "10.2.0.1 fd00::1"),
            ("192.168.0.0/16,10.1.0.7/16,FD00::/8", "10.1.0.1 10.1.0.2 fd00::1"),
            ("^docker*,enP1,enP2,absent0", "10.77.0.1"),
            ("!en* !172.16.0.0/12", "10.77.0.1"),
            ("[::1], 203.0.113.9", "::1 203.0.113.9"),
        ] {
            assert_eq!(told(&tcp().advertise([choice])).as_deref(), Ok(expected), "{choice}");
        }
        for (choice, phrase) in [
            ("veth0,ib0", "`ib0`"),
            ("192.168.0.0/16", "enP2 (10.2.0.0/24)"),
            ("^*", "`^*`"),
            ("10.1.0.0/33", "such as 10.1.0.0/16"),
            ("^en[", "such as eth*"),
        ] {
            assert_refused(&tcp().advertise([choice]), phrase);
        }
    });
}

#[test]
fn addresses_without_room_are_reported_and_a_proven_one_gets_in() {
    let _watchdog = watchdog();
    let Some(hosts) = TestHosts::new(2) else { return };
    let own = Vec::from_iter((0..8).map(|net| format!("10.1.{net}.1/24")));
    add_interface(&hosts, 1, "own", &Vec::from_iter(own.iter().map(String::as_str)));
    hosts.ranks().run(|rank| {
        let config = tcp().advertise([["veth0", "own,10.77.0.0/24"][rank.index()]]);
        let (mut node, shared) = (Node::new(config.clone()), IpAddr::from(hosts.address(1)));
        let full = Address::from_bytes(&rank.all_gather(&node.address().to_bytes())[1]).unwrap();
        if rank.index() == 0 {
            let mut early = Node::new(tcp());
            early.dial(&full);
            settle([&mut early]);
            early.assert_unreachable(0, &["its address is full", "TAGWIRE_INTERFACES"]);
        } else {
            let left_out =
                list_interfaces(&config).unwrap().into_iter().filter(|it| it.is_left_out);
            assert!(left_out.map(|it| it.ip).eq([shared]));
            assert!(fallbacks(&node)[0].contains("no room for 10.77.0.2;"));
            assert_refused(&config.clone().strict(true), "no room for 10.77.0.2");
            assert_eq!(with_proven(&full, &[shared], &tcp().advertise(["own"])), full);
        }
        let amended = with_proven(&node.address(), &[shared], &config);
        link_up(rank, &mut node, &amended);
    });
}

#[test]
fn hosts_with_only_link_local_addresses_meet_and_loopback_is_never_silent() {
    let _watchdog = watchdog();
    for addresses in [["169.254.0.1", "169.254.0.2"], ["fe80::1", "fe80::2"]] {
        let Some(hosts) = TestHosts::new(2) else { return };
        for (host, address) in addresses.into_iter().enumerate() {
            ip(&hosts, host, "address flush dev veth0");
            let rest = if address.contains(':') { "/64 nodad" } else { "/16" };
            ip(&hosts, host, &format!("address add {address}{rest} dev veth0"));
        }
        add_interface(&hosts, 0, "docker0", &["172.17.0.1/16", "fe80::9/64"]);
        hosts.ranks().run(|rank| {
            for choice in ["", "veth0", addresses[rank.index()]] {
                let mut node = Node::new(tcp().advertise([choice]).strict(true));
                let own = node.address();
                assert_eq!(link_up(rank, &mut node, &own), addresses[1 - rank.index()]);
            }
            if addresses[1].contains(':') {
                let at = format!("[{}%veth0]:7000", addresses[rank.index()]);
                let mut node = Node::new(keyed().listen(at.parse().unwrap()));
                let own = node.service();
                link_up(rank, &mut node, &own);
            }
            if rank.index() == 1 {
                let flush = ["address", "flush", "dev", "veth0"];
                assert!(std::process::Command::new("ip").args(flush).status().unwrap().success());
                assert!(fallbacks(&Node::new(tcp()))[0].contains("holds loopback"));
                assert_refused(&tcp().strict(true), "holds loopback");
                assert!(fallbacks(&Node::new(tcp().advertise(["lo"]).strict(true))).is_empty());
            }
        });
    }
}

#[test]
fn a_service_on_the_hosts_own_name_is_reachable_or_says_why_not() {
    let _watchdog = watchdog();
    let Some(hosts) = TestHosts::new(2) else { return };
    for (host, own) in ["10.77.0.2", "127.0.1.1"].into_iter().enumerate() {
        let names = format!("127.0.0.1 localhost\n{own} node1");
        let script = format!("mount -t tmpfs etc /etc && echo '{names}' > /etc/hosts");
        hosts.run(host, &["sh", "-c", &script]);
    }
    hosts.ranks().run(|rank| {
        let named: Address = "node1:7000".parse().unwrap();
        if rank.index() == 1 {
            let open = tcp().listen(named.clone());
            assert!(fallbacks(&Node::new(open.clone()))[0].contains("loopback address 127.0.1.1"));
            assert_refused(&open.strict(true), "only this host reaches");
            let local = Node::new(keyed().listen("localhost:7000".parse().unwrap()));
            assert!(local.socket().ip().is_loopback() && fallbacks(&local).is_empty());
        }
        let mut node = Node::new([keyed(), keyed().listen(named.clone())][rank.index()].clone());
        link_up(rank, &mut node, &named);
    });
}

#[test]
fn listeners_stay_within_the_allowed_ports() {
    let _watchdog = watchdog();
    let Some(hosts) = TestHosts::new(1) else { return };
    hosts.ranks().run(|_| {
        let allowed = || keyed().ports([7005, 7000, 7001, 7002, 7004]);
        let port =
            |it: &Listeners| u16::from_le_bytes(it.address().to_bytes()[5..7].try_into().unwrap());
        let mut held = Listeners::bind(&allowed(), 3).unwrap();
        held.extend(Listeners::bind(&allowed(), 1).unwrap());
        held.extend(Listeners::bind(&allowed().listen(":0".parse().unwrap()), 1).unwrap());
        let mut ports = Vec::from_iter(held.iter().map(port));
        ports.sort_unstable();
        assert_eq!(ports, [7000, 7001, 7002, 7004, 7005]);
        assert!(matches!(Listeners::bind(&allowed(), 1), Err(Error::NoFreePort(_))));
        drop(held);
        assert!(matches!(Listeners::bind(&allowed(), 4), Err(Error::NoFreePort(_))));
        let named = Listeners::bind(&allowed().listen(":9000".parse().unwrap()), 1).unwrap();
        assert_eq!(port(&named[0]), 9000);
    });
}

#[test]
fn a_public_address_leads_through_a_forwarded_port() {
    let _watchdog = watchdog();
    let Some(hosts) = TestHosts::new(2) else { return };
    ip(&hosts, 1, "address add 10.77.0.200/24 dev veth0");
    hosts.ranks().run(|rank| {
        let public = |text: &str| tcp().public_address(text.parse().unwrap());
        assert_refused(&public("10.77.0.200:8000"), "TAGWIRE_PORTS");
        assert!(told(&public("10.77.0.200:0")).unwrap().starts_with("10.77.0.200 10.77.0."));

        let _first_port = std::net::TcpListener::bind("[::]:7000").unwrap();
        let mut node = Node::new(public("10.77.0.200:8000").ports(7000..=7001));
        if rank.index() == 1 {
            forward("10.77.0.200:8001", ([127, 0, 0, 1], 7001).into());
        }
        let own = node.address();
        assert_eq!(link_up(rank, &mut node, &own), ["10.77.0.200", "127.0.0.1"][rank.index()]);

        let service = public("10.77.0.200:80").listen("127.0.0.1:7080".parse().unwrap());
        assert_eq!(Node::new(service).service().to_string(), "10.77.0.200:80");
    });
}

/// Passes one connection on.
fn forward(from: &str, to: SocketAddr) {
    let listener = std::net::TcpListener::bind(from).unwrap();
    std::thread::spawn(move || {
        let ends = [listener.accept().unwrap().0, std::net::TcpStream::connect(to).unwrap()];
        std::thread::scope(|scope| {
            for (mut from, mut to) in [(&ends[0], &ends[1]), (&ends[1], &ends[0])] {
                scope.spawn(move || std::io::copy(&mut from, &mut to));
            }
        });
    });
}

#[test]
fn a_worse_address_is_recorded_or_forbidden() {
    let _watchdog = watchdog();
    let Some(hosts) = TestHosts::new(2) else { return };
    hosts.ranks().run(|rank| {
        // shm cannot reach that far, so doing without it is no fallback.
        let both = Config::new().transports([Shm, Tcp]);
        let mut node = Node::new([both, tcp().advertise(["10.9.9.9,veth0"])][rank.index()].clone());
        let own = node.address();
        link_up(rank, &mut node, &own);
        let other = Address::from_bytes(&rank.all_gather(&own.to_bytes())[1]).unwrap();
        if rank.index() == 0 {
            let [only] = fallbacks(&node)[..] else { panic!("{:?}", fallbacks(&node)) };
            assert!(
                only.starts_with("reached at 10.77.0.2 in place of 10.9.9.9: 10.9.9.9:"),
                "{only}"
            );
            let mut strict = Node::new(tcp().strict(true));
            strict.dial(&other);
            settle([&mut strict]);
            strict.assert_unreachable(0, &["10.9.9.9", "TAGWIRE_STRICT"]);
        }
        rank.barrier_with(|| node.poll());
    });
}

#[test]
fn a_worse_transport_is_recorded_or_forbidden_at_either_end() {
    let _watchdog = watchdog();
    for (theirs, why) in [("shm,tcp", "no shm device"), ("tcp", "not enabled at the peer")] {
        for (is_strict, dials) in [(false, false), (false, true), (true, false), (true, true)] {
            let mut ours = Node::new(config("shm,tcp").strict(is_strict));
            let mut other = Node::new(config(theirs));
            other.host.cannot_greet.push(Shm);
            let addresses = [ours.address(), other.address()];
            _ = if dials { ours.dial(&addresses[1]) } else { other.dial(&addresses[0]) };
            settle([&mut ours, &mut other]);
            if is_strict {
                for node in [&mut ours, &mut other] {
                    node.assert_unreachable(
                        0,
                        &["TAGWIRE_STRICT forbids tcp in place of shm", why],
                    );
                }
            } else {
                let [only] = fallbacks(&ours)[..] else { panic!("{:?}", fallbacks(&ours)) };
                assert!(only.starts_with("tcp in place of shm") && only.ends_with(why), "{only}");
                assert_eq!(fallbacks(&other).is_empty(), theirs == "tcp");
            }
        }
    }
}
