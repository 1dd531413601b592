//! Between hosts, which are network namespaces.

use std::time::{Duration, Instant};

use tagwire_connect::TransportKind::{Shm, Tcp};
use tagwire_connect::{Address, Config};
use tagwire_testkit::TestHosts;

use crate::node::{Node, config, settle};

pub(crate) fn ip(hosts: &TestHosts, host: usize, arguments: &str) {
    hosts.run(host, &Vec::from_iter(["ip"].into_iter().chain(arguments.split(' '))));
}

#[test]
fn a_shared_bridge_address_and_a_black_hole_are_passed() {
    let _watchdog = tagwire_testkit::watchdog();
    let Some(hosts) = TestHosts::new(2) else { return };
    for host in 0..2 {
        ip(&hosts, host, "link add docker0 up type bridge");
        ip(&hosts, host, "address add 172.17.0.1/16 dev docker0");
        ip(&hosts, host, "neighbour add 10.77.0.99 lladdr 02:00:00:00:00:99 dev veth0");
    }
    hosts.ranks().run(|rank| {
        // Waiting out the black hole would outlast the test.
        let patient = config("shm,tcp").connect_timeout(Duration::from_secs(3600));
        let mut node = Node::new(patient.advertise(["172.17.0.1,10.77.0.99,veth0"]));
        let addresses = rank.all_gather(&node.address().to_bytes());
        node.dial(&Address::from_bytes(&addresses[1 - rank.index()]).unwrap());
        settle([&mut node]);
        assert_eq!(node.kind(0), Tcp);
        assert!(node.host.links[&0].passed_over[0].1.contains("another host"));

        let peer = node.dial(&"10.77.0.99:7000".parse().unwrap());
        node.poll_at(Instant::now() + Duration::from_secs(3600));
        node.assert_unreachable(peer, &["10.77.0.99:7000: no answer within"]);

        let ranked = format!("{:?}", Node::new(Config::new()).address());
        assert!(ranked.contains(&format!("ips: [{}", hosts.address(rank.index()))), "{ranked}");
        rank.barrier();
    });
}

#[test]
fn a_calling_service_is_the_peer_inserted_for_it() {
    let _watchdog = tagwire_testkit::watchdog();
    let Some(hosts) = TestHosts::new(2) else { return };
    hosts.ranks().run(|rank| {
        let listen = Config::new().listen(":7000".parse().unwrap()).allow_unauthenticated(true);
        let mut node = Node::new(listen.transports([Shm, Tcp]));
        let other = Address::service((hosts.address(1 - rank.index()), 7000).into());
        assert_eq!(rank.all_gather(&node.service().to_bytes())[1 - rank.index()], other.to_bytes());
        node.insert(&other);
        if rank.index() == 0 {
            node.dial(&other);
        }
        while node.host.links.is_empty() {
            node.poll();
        }
        assert_eq!((node.kind(0), node.host.peers), (Tcp, 1));
        rank.barrier();
    });
}

#[test]
fn an_own_address_is_dialled_as_loopback_unless_the_service_is_only_there() {
    let _watchdog = tagwire_testkit::watchdog();
    let Some(hosts) = TestHosts::new(1) else { return };
    hosts.ranks().run(|_| {
        let tcp = || Config::new().transports(Tcp).key("sesame".parse().unwrap());
        for (listen, dialled) in [(":0", "127.0.0.1"), ("10.77.0.1:0", "10.77.0.1")] {
            let mut server = Node::new(tcp().listen(listen.parse().unwrap()));
            for address in [server.address(), server.service()] {
                let mut client = Node::new(tcp());
                client.dial(&address);
                settle([&mut client, &mut server]);
                let end = rustix::net::getpeername(&client.host.links[&0].socket).unwrap();
                let end = std::net::SocketAddr::try_from(end.unwrap()).unwrap();
                assert_eq!(end.ip().to_string(), dialled);
            }
        }
    });
}

#[test]
fn a_full_unix_backlog_is_retried() {
    let _watchdog = tagwire_testkit::watchdog();
    let Some(hosts) = TestHosts::new(1) else { return };
    hosts.run(0, &["sh", "-c", "echo 1 > /proc/sys/net/core/somaxconn"]);
    hosts.ranks().run(|_| {
        let mut server = Node::new(config("shm"));
        let mut clients = [(); 6].map(|()| Node::new(config("shm")));
        clients.iter_mut().for_each(|client| _ = client.dial(&server.address()));
        assert!(clients[5].connector.next_deadline().is_some());
        settle(clients.iter_mut().chain([&mut server]));
        assert!(clients.iter().all(|client| client.kind(0) == Shm));
    });
}
