//! Absent peers, strangers and limits.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tagwire_connect::TransportKind::{Shm, Tcp};
use tagwire_connect::handshake::{Callee, Handshake, Profile};
use tagwire_connect::{Address, TransportSet};

use crate::node::{Node, config, service, settle};

#[test]
fn a_late_and_restarted_service_is_reached() {
    let _watchdog = tagwire_testkit::watchdog();
    // Bound but not listening: it refuses calls, and no other test is given its port.
    let holder = {
        use rustix::net::{self, AddressFamily, SocketType};
        let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
        net::sockopt::set_socket_reuseaddr(&socket, true).unwrap();
        net::bind(&socket, &"127.0.0.1:0".parse::<std::net::SocketAddr>().unwrap()).unwrap();
        TcpListener::from(socket)
    };
    let address = Address::service(holder.local_addr().unwrap());
    // In a process of its own, as one that another test spawns would hold the listener a while.
    tagwire_testkit::ranks(1, |_| {
        let mut client = Node::new(config("all"));
        client.dial(&address);
        settle([&mut client]);
        client.assert_unreachable(0, &[&address.to_string(), "connection refused"]);
        for run in 0..10 {
            let mut server = Node::new(config("tcp").listen(address.clone()));
            assert_eq!(client.dial(&address), run);
            settle([&mut client, &mut server]);
            assert_eq!(client.kind(run), Tcp);
            client.lose(run);
        }

        let old = Node::new(config("all").listen(address.clone())).address();
        let mut server = Node::new(config("all").listen(address.clone()));
        let peer = client.dial(&old);
        settle([&mut client, &mut server]);
        client.assert_unreachable(peer, &["Unix socket", "another endpoint listens there"]);
    });
}

#[test]
fn a_listener_that_keeps_hanging_up_is_given_up() {
    let _watchdog = tagwire_testkit::watchdog();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let mut client = Node::new(config("all").connect_timeout(Duration::from_millis(100)));
    client.dial(&listener.local_addr().unwrap().into());
    let mut calls = 0;
    while client.connector.is_handshaking() {
        calls += listener.accept().iter().count();
        client.poll();
        std::thread::sleep(Duration::from_millis(1));
    }
    client.assert_unreachable(0, &["keeps hanging up"]);
    assert!(calls > 1);
}

#[test]
fn strangers_are_dropped_and_crowd_nobody_out() {
    let _watchdog = tagwire_testkit::watchdog();
    let mut server = Node::new(service("all").max_unauthenticated(4));
    let call = |bytes: &[u8]| {
        let mut stream = TcpStream::connect(server.socket()).unwrap();
        stream.write_all(bytes).unwrap();
        stream
    };
    let from_the_future = Profile::new([1; 16].into(), TransportSet::all()).versions(9..=9);
    let hello = Handshake::initiator(from_the_future, Callee::Service(None), [0; 16]).take_output();
    let openings = [&b""[..], b"GET / HTTP/1.1\r\n", b"tw\x01\xff\xff", &hello, &hello[..9]];
    let strangers: Vec<_> = openings.into_iter().cycle().take(30).map(call).collect();
    drop(call(b""));

    let mut client = Node::new(config("tcp"));
    client.dial(&server.service());
    while client.connector.is_handshaking() || server.host.links.is_empty() {
        client.poll();
        server.poll();
    }
    assert_eq!((client.kind(0), server.host.peers), (Tcp, 1));
    // The oldest made way, long before its time was up.
    assert_eq!((&strangers[0]).read(&mut [0]).unwrap(), 0);

    server.poll_at(Instant::now() + Duration::from_secs(11));
    assert!(!server.connector.is_handshaking());
    for mut stranger in strangers {
        let mut reply = Vec::new();
        let _reset = stranger.read_to_end(&mut reply);
        assert!(reply.is_empty() || reply == b"tw\x02\x06\0\x01\0\x01\0\x01\x1f", "{reply:?}");
    }
}

#[test]
fn the_descriptor_limit_is_named_at_both_ends() {
    let _watchdog = tagwire_testkit::watchdog();
    tagwire_testkit::ranks(2, |rank| {
        let mut node = Node::new(config("tcp"));
        let addresses = rank.all_gather(&node.address().to_bytes());
        let other = Address::from_bytes(&addresses[1 - rank.index()]).unwrap();
        if rank.index() == 0 {
            let limit = getrlimit(Resource::Nofile);
            setrlimit(Resource::Nofile, Rlimit { current: Some(64), ..limit }).unwrap();
            rank.barrier();
            rank.barrier_with(|| node.poll());
            settle([&mut node]);
            assert!(node.host.links.len() > 30);
            node.host.links.keys().for_each(|&peer| assert_eq!(node.kind(peer), Tcp));
            let _rest: Vec<_> = std::iter::from_fn(|| std::fs::File::open("/").ok()).collect();
            let peer = node.dial(&other);
            node.assert_unreachable(peer, &["RLIMIT_NOFILE) is 64"]);
            assert_eq!(node.poll(), 0);
            setrlimit(Resource::Nofile, limit).unwrap();
        } else {
            rank.barrier();
            let mut clients = [(); 100].map(|()| Node::new(config("tcp")));
            clients.iter_mut().for_each(|client| _ = client.dial(&other));
            settle(&mut clients);
            let refused = clients.iter_mut().filter(|client| client.host.links.is_empty());
            let named = refused.map(|client| client.assert_unreachable(0, &["descriptor limit"]));
            assert!(named.count() > 36);
            rank.barrier();
        }
        rank.barrier();
    });
}

#[test]
fn joins_and_leaves_leak_no_descriptor() {
    let _watchdog = tagwire_testkit::watchdog();
    tagwire_testkit::ranks(1, |_| {
        let mut server = Node::new(service("all"));
        let before = tagwire_testkit::open_descriptors();
        for peer in 0..200 {
            let mut client = Node::new(config("all"));
            client.dial(&server.service());
            settle([&mut client, &mut server]);
            assert_eq!(server.kind(peer), Shm);
            server.lose(peer);
            server.connector.remove(peer, &mut server.host);
        }
        assert_eq!(tagwire_testkit::open_descriptors(), before);
    });
}
