//! Service addresses.

use tagwire_connect::TransportKind::{Shm, Tcp};
use tagwire_connect::{Address, AddressError, Config, Error, Listeners};

use crate::node::{Node, config, service, settle};

fn keyed(config: Config, key: &str) -> Config {
    config.key(key.parse().unwrap())
}

#[test]
fn a_service_on_this_host_ends_up_on_shm() {
    let _watchdog = tagwire_testkit::watchdog();
    for (broken, kind) in [(None, Shm), (Some(Shm), Tcp)] {
        let mut server = Node::new(keyed(service("shm,tcp"), "sesame"));
        let mut client = Node::new(keyed(config("shm,tcp"), " sesame\n"));
        client.host.cannot_join.extend(broken);
        let peer = client.dial(&format!("localhost:{}", server.socket().port()).parse().unwrap());
        settle([&mut client, &mut server]);
        assert_eq!((client.kind(peer), server.kind(0), server.host.peers), (kind, kind, 1));
        assert_eq!(client.insert(&server.service()), peer);
        assert_eq!(client.insert(&server.address()), peer);
    }
}

#[test]
fn a_wrong_key_is_refused() {
    let _watchdog = tagwire_testkit::watchdog();
    let mut server = Node::new(keyed(service("all"), "sesame"));
    let (mut wrong, mut keyless) =
        (Node::new(keyed(config("all"), "barley")), Node::new(config("all")));
    wrong.dial(&server.service());
    keyless.dial(&server.service());
    settle([&mut wrong, &mut keyless, &mut server]);
    wrong.assert_unreachable(0, &["wrong key"]);
    keyless.assert_unreachable(0, &["requires a shared key"]);
    assert_eq!(server.host.peers, 0);

    let peer = keyless.dial(&server.address());
    settle([&mut keyless, &mut server]);
    assert_eq!(keyless.kind(peer), Shm);
}

#[test]
fn listening_is_checked() {
    let _watchdog = tagwire_testkit::watchdog();
    let bind = |address: Address| Listeners::bind(&Config::new().listen(address), 1).unwrap_err();
    assert!(matches!(bind(":0".parse().unwrap()), Error::KeyRequired(_)));
    let mut server = Node::new(service("all"));
    assert_eq!(bind(server.service()), Error::AddressInUse(server.socket()));
    assert!(matches!(bind(server.address()), Error::Setting(_)));
    assert!(matches!(Listeners::bind(&Config::new(), 0), Err(Error::Setting(_))));

    let zero = server.connector.insert(&"127.0.0.1:0".parse().unwrap(), || 9);
    assert_eq!(zero, Err(AddressError::PortZero.into()));
    let own = server.dial(&server.service());
    assert!(server.connector.is_own(own) && !server.connector.is_handshaking());
    assert_eq!(server.insert(&server.address()), own);
}

#[test]
fn two_services_that_dial_each_other_share_a_link() {
    let _watchdog = tagwire_testkit::watchdog();
    for transports in ["shm", "tcp"] {
        for order in 0..256usize {
            let mut nodes = [(); 2].map(|()| Node::new(service(transports)));
            let addresses = nodes.each_ref().map(Node::service);
            nodes[0].dial(&addresses[1]);
            for step in 0..12 {
                if step == (order >> 6) * 3 {
                    nodes[1].dial(&addresses[0]);
                }
                nodes[order >> (step % 6) & 1].poll();
            }
            settle(&mut nodes);
            assert_eq!(nodes[0].kind(0), nodes[1].kind(0));
            assert!(nodes.iter().all(|node| node.host.peers == 1));
        }
    }
}

#[test]
fn two_handles_for_one_endpoint_get_a_link_each() {
    let _watchdog = tagwire_testkit::watchdog();
    for broken in [None, Some(Shm)] {
        let (mut server, mut client) = (Node::new(service("shm,tcp")), Node::new(config("all")));
        client.host.cannot_join.extend(broken);
        assert_eq!([client.dial(&server.service()), client.dial(&server.address())], [0, 1]);
        settle([&mut client, &mut server]);
        assert_eq!([client.kind(0), client.kind(1)], [server.kind(0), server.kind(1)]);
        assert_eq!(server.host.peers, 2);
    }
}
