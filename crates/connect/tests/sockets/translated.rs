//! Services whose calls come through something that changes their addresses.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use tagwire_connect::TransportKind::Tcp;
use tagwire_connect::handshake::{Admission, Callee, Handshake, Profile, Verdict};
use tagwire_connect::{Address, Config};
use tagwire_testkit::{TestHosts, ranks, watchdog};

use crate::node::{Node, service, settle};

/// Forwards the calls to `from` for the rest of the process, as a published port does.
fn publish(from: impl Into<SocketAddr>, to: SocketAddr) -> Address {
    let listener = TcpListener::bind(from.into()).unwrap();
    let address = listener.local_addr().unwrap().into();
    std::thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect(to) else { continue };
            let copies = (far.try_clone().unwrap(), near.try_clone().unwrap());
            for (mut source, mut sink) in [(near, far), copies] {
                std::thread::spawn(move || {
                    let _ended = std::io::copy(&mut source, &mut sink);
                    sink.shutdown(Shutdown::Write)
                });
            }
        }
    });
    address
}

fn link_of(node: &mut Node) -> u32 {
    while node.host.links.is_empty() {
        node.poll();
        std::thread::sleep(Duration::from_millis(1));
    }
    *node.host.links.keys().next().unwrap()
}

/// Rank 1 listens on port 7000 of the gate. So does rank 2 behind it, whose calls leave from there.
#[test]
fn a_caller_is_not_the_service_that_has_its_port_on_its_gateway() {
    let _watchdog = watchdog();
    let Some(hosts) = TestHosts::new(3) else { return };
    for (inserts_first, other_polls) in [(true, true), (false, true), (true, false)] {
        hosts.ranks().run(|rank| {
            let at = |host, port| SocketAddr::from((hosts.address(host), port));
            let keyed = Config::new().transports(Tcp).key("sesame".parse().unwrap());
            let mut node = Node::new(keyed.listen("0.0.0.0:7000".parse().unwrap()));
            let other = Address::service(at(1, 7000));
            match rank.index() {
                0 if inserts_first => _ = node.insert(&other),
                1 => _ = publish(at(1, 8000), at(0, 7000)),
                _ => {}
            }
            rank.barrier();
            let mut caller = None;
            match rank.index() {
                0 => caller = Some(link_of(&mut node)),
                2 => _ = node.dial(&at(1, 8000).into()),
                _ => {}
            }
            let polls = other_polls || rank.index() != 1;
            rank.barrier_with(|| polls.then(|| node.poll()));
            if let Some(caller) = caller {
                let peer = node.dial(&other);
                assert_ne!(peer, caller);
                settle([&mut node]);
                assert_eq!(node.kind(peer), Tcp);
            }
            rank.barrier_with(|| node.poll());
            settle([&mut node]);
            assert_eq!(node.host.links.len(), if rank.index() == 0 { 2 } else { 1 });
            rank.barrier();
        });
    }
}

#[test]
fn a_caller_through_a_relay_is_the_service_that_it_turns_out_to_be() {
    let _watchdog = watchdog();
    ranks(1, |_| {
        for inserts_first in [true, false] {
            let [mut hub, mut caller] = [(); 2].map(|()| Node::new(service("tcp")));
            if inserts_first {
                hub.insert(&caller.service());
            }
            caller.dial(&publish((Ipv4Addr::LOCALHOST, 0), hub.socket()));
            settle([&mut hub, &mut caller]);
            assert_eq!((hub.insert(&caller.service()), hub.kind(0)), (0, Tcp));
            assert_eq!([hub.host.peers, caller.host.peers], [1, 1]);
        }
    });
}

#[test]
fn a_caller_that_computes_while_it_is_called_back_is_still_recognised() {
    let _watchdog = watchdog();
    ranks(1, |_| {
        let [mut hub, mut caller] = [(); 2].map(|()| Node::new(service("tcp")));
        hub.insert(&caller.service());
        caller.dial(&publish((Ipv4Addr::LOCALHOST, 0), hub.socket()));
        while hub.connector.next_deadline().is_none() {
            hub.poll();
        }
        // The caller sends its proof, and then nothing for many times the hub's patience.
        while caller.poll() == 0 {
            hub.poll();
        }
        let start = Instant::now();
        while hub.connector.next_deadline().unwrap() > start + Duration::from_secs(5) {
            hub.poll_at(start);
        }
        (1..5).for_each(|seconds| _ = hub.poll_at(start + Duration::from_secs(seconds)));
        assert!(hub.host.links.is_empty() && hub.host.greeted.is_empty());
        settle([&mut hub, &mut caller]);
        assert_eq!((hub.kind(0), hub.host.peers), (Tcp, 1));
    });
}

#[test]
fn a_service_that_cannot_be_called_is_recognised_if_nothing_translates() {
    let _watchdog = watchdog();
    let Some(hosts) = TestHosts::new(2) else { return };
    let rule = ["ip", "rule", "add", "ipproto", "tcp", "dport", "7001", "blackhole"];
    hosts.run(0, &rule);
    hosts.ranks().run(|rank| {
        let at = |host| Address::service((hosts.address(host), 7000 + host as u16).into());
        let open = Config::new().transports(Tcp).allow_unauthenticated(true);
        let mut node = Node::new(open.listen(at(rank.index())));
        node.insert(&at(1 - rank.index()));
        rank.barrier();
        if rank.index() == 1 {
            node.dial(&at(0));
        }
        assert_eq!((link_of(&mut node), node.host.peers), (0, 1));
        rank.barrier();
    });
}

/// Calls with the shortest hello of version 1, which says only that the caller is at `announced`.
fn call_plainly(hub: &mut Node, others: &mut [&mut Node], announced: SocketAddr) -> TcpStream {
    let profile = Profile::new([1; 16].into(), Tcp.into()).service(announced);
    let mut call = Handshake::initiator(profile, Callee::Service(None), [2; 16]);
    let mut stream = TcpStream::connect(hub.socket()).unwrap();
    stream.set_nonblocking(true).unwrap();
    loop {
        stream.write_all(&call.take_output()).unwrap();
        hub.poll();
        others.iter_mut().for_each(|other| _ = other.poll());
        let mut byte = [0];
        match stream.read(&mut byte).ok().and_then(|count| call.receive(&mut &byte[..count])) {
            Some(Verdict::Challenged(_)) => call.prove(false),
            Some(Verdict::Answered(_, Admission::Admitted)) => return stream,
            verdict => assert_eq!(verdict, None),
        }
    }
}

#[test]
fn an_announced_address_alone_does_not_make_a_caller_the_peer_there() {
    let _watchdog = watchdog();
    let [mut hub, mut other] = [(); 2].map(|()| Node::new(service("tcp")));
    let (peer, announced) = (hub.insert(&other.service()), other.socket());
    let _call = call_plainly(&mut hub, &mut [&mut other], announced);
    assert_eq!(hub.host.peers, 2);
    assert!(!hub.host.greeted.contains_key(&peer));
}

#[test]
fn an_open_service_calls_no_third_host_back() {
    let _watchdog = watchdog();
    let Some(hosts) = TestHosts::new(2) else { return };
    hosts.ranks().run(|rank| {
        let third = SocketAddr::from((hosts.address(1), 7000));
        let listener = (rank.index() == 1).then(|| TcpListener::bind(third).unwrap());
        rank.barrier();
        if rank.index() == 0 {
            call_plainly(&mut Node::new(service("tcp")), &mut [], third);
        }
        rank.barrier();
        if let Some(listener) = listener {
            listener.set_nonblocking(true).unwrap();
            assert!(listener.accept().is_err());
        }
    });
}
