//! Connecting under stress, and callers that are not what they should be.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::time::Duration;

use tagwire::{Access, Address, Endpoint, ErrorKind, Peer, RemoteKey, Tag};
use tagwire_conformance::Node;
use tagwire_testkit::{Ranks, open_descriptors, pattern};

use crate::support::sockets::{KEY_TEXT, Relay, call, has_hung_up, hear_out, key, serve};
use crate::support::*;

#[test]
fn ranks_that_all_dial_at_once_lose_double_and_reorder_nothing() {
    const BURST: usize = 3;
    for lane in lanes(ALL_AND_MIX) {
        let (size, rounds) = if lane == SHM || lane == TCP { (32, 5) } else { (5, 5) };
        Ranks::new(size).run(|rank| {
            for round in 0..rounds {
                let (builder, own) = (lane.builder(rank.index()), rank.index());
                let mut node = Node::join(rank, lane, &builder);
                for (peer, number) in
                    node.peers.clone().into_iter().flat_map(|it| [0, 1, 2].map(|n| (it, n)))
                {
                    node.post_send(peer, Tag(1), vec![round, own, number]).unwrap();
                }
                let mut next = vec![0; size];
                for _ in 0..size * BURST {
                    let mut message = [0usize; 3];
                    let source = node.recv(Tag(1), &mut message).unwrap().source;
                    let sender = node.peers.iter().position(|&peer| peer == source).unwrap();
                    assert_eq!(message, [round, sender, next[sender]]);
                    next[sender] += 1;
                }
                succeed(&mut node, size * BURST);
                node.rank.barrier_with(|| idle(&mut node.endpoint, Duration::from_millis(20)));
                node.assert_transports();
                assert_eq!((node.pending(), node.endpoint.peers().len()), (vec![], size));
            }
        });
    }
}

#[test]
fn a_peer_that_computes_for_longer_than_every_timeout_gets_its_messages() {
    let second = Duration::from_secs(1);
    let hasty = |builder: tagwire::Builder| {
        builder.connect_timeout(second).unauthenticated_timeout(second).peer_timeout(4 * second)
    };
    on_with(ALL, 4, hasty, |node| {
        let [first, unconnected, connected, _dialling] = node.peers[..] else { unreachable!() };
        match node.index() {
            0 => trade(node, &[connected], 8),
            2 => trade(node, &[first], 8),
            _ => {}
        }
        node.meet();
        if node.index() == 0 {
            for peer in [unconnected, connected] {
                node.post_send(peer, Tag(1), pattern(100, 1)).unwrap();
                node.post_send(peer, Tag(2), pattern(HELD, 2)).unwrap();
            }
            succeed(node, 4);
            recv_checked(node, 3, 100);
            return assert_eq!(node.next_event(), None);
        }
        if node.index() == 3 {
            // It falls silent inside the handshake, is dropped as a stranger, and dials again.
            node.post_send(first, Tag(3), pattern(100, 3)).unwrap();
            node.progress();
        }
        std::thread::sleep(5 * second);
        if node.index() == 3 {
            succeed(node, 1);
        } else {
            [(1, 100), (2, HELD)]
                .into_iter()
                .for_each(|(tag, len)| _ = recv_checked(node, tag, len));
        }
    });
}

/// Has a new client send one message through a relay. Returns them, and the server's handle for it.
fn relayed_client(server: &mut Endpoint, socket: SocketAddr) -> (Endpoint, Relay, Peer) {
    let (mut client, mut relay) = (TCP.builder(0).key(key()).open().unwrap(), Relay::to(socket));
    let peer = client.insert(&relay.address()).unwrap();
    client.inject(peer, Tag(5), b"relayed").unwrap();
    loop {
        nap(&mut client);
        relay.pass();
        if let Some(status) = server.discard(Tag(5)).unwrap() {
            return (client, relay, status.source);
        }
    }
}

#[test]
fn strangers_are_dropped_at_a_bounded_cost_and_crowd_nobody_out() {
    const ROOM: usize = 8;
    on_bare(ALL, 2, |rank, lane| {
        if rank.index() == 1 {
            let mut client = lane.builder(1).key(key()).open().unwrap();
            let server = client.insert(&Address::from_bytes(&rank.hear(0)).unwrap()).unwrap();
            (0..2).for_each(|_| trade(&mut client, &[server], HELD));
            return meet(rank, &mut client);
        }
        let guarded = lane.builder(0).max_unauthenticated(ROOM);
        let (mut server, socket) = serve(guarded.unauthenticated_timeout(Duration::MAX));
        let before = open_descriptors();
        let silent: Vec<_> = (0..100).map(|_| call(socket)).collect();
        hear_out(&silent[silent.len() - ROOM - 1], &mut server);
        assert!(open_descriptors() <= before + silent.len() + ROOM);

        rank.tell(1, &Address::service(socket).to_bytes());
        let waiting = tagwire::RecvOptions::any_tag().timeout(Duration::MAX);
        let client = server.peek(waiting).unwrap().unwrap().source;
        trade(&mut server, &[client], HELD);

        drop(call(socket));
        let endless = [&b"tw\x01\xff\xff"[..], &[0; 4000]].concat();
        for junk in [&b"GET / HTTP/1.1\r\n\r\n"[..], &pattern(4000, 27), &endless] {
            let mut stranger = call(socket);
            stranger.write_all(junk).unwrap();
            assert_eq!(hear_out(&stranger, &mut server), []);
        }
        for (builder, words) in [
            (lane.builder(0).key("another".parse().unwrap()), "wrong key"),
            (lane.builder(0), "requires a shared key"),
        ] {
            let id = builder.open_in(&mut server).unwrap();
            let mut impostor = server.endpoint(id).unwrap();
            let peer = impostor.insert(&Address::service(socket)).unwrap();
            let refusal = assert_fails(impostor.send(peer, Tag(1), b"in"), ErrorKind::Unreachable);
            assert_says(refusal, &[words]);
        }
        trade(&mut server, &[client], HELD);
        assert_eq!((server.peers(), server.next_event()), (vec![client], None));
        assert_settled(&mut server);
        meet(rank, &mut server);
    });
}

#[test]
fn a_silent_stranger_is_dropped_at_its_timeout() {
    on_bare(&[TCP], 1, |_, lane| {
        let (mut server, socket) =
            serve(lane.builder(0).unauthenticated_timeout(Duration::from_millis(50)));
        for said in [&b""[..], b"tw\x01"] {
            let mut stranger = call(socket);
            stranger.write_all(said).unwrap();
            assert_eq!(hear_out(&stranger, &mut server), []);
        }
    });
}

#[test]
fn a_recorded_session_holds_no_secret_and_cannot_be_replayed() {
    on_bare(&[TCP], 1, |_, lane| {
        let (mut server, socket) = serve(lane.builder(0));
        let (client, relay, _) = relayed_client(&mut server, socket);
        let recording = [&relay.from_client[..], &relay.from_server].concat();
        let holds = |part: &[u8]| recording.windows(part.len()).any(|it| it == part);
        assert!(holds(b"relayed") && !holds(KEY_TEXT.as_bytes()));
        assert!(!holds(&run_secret(&client)) && !holds(&run_secret(&server)));

        // Once the first link is gone, only the proof stands in the way.
        let session = relay.from_client.clone();
        drop(relay);
        next_event(&mut server);
        log::start();
        let mut stranger = call(socket);
        stranger.write_all(&session).unwrap();
        hear_out(&stranger, &mut server);
        assert_says(log::text(), &["authentication failed"]);
        assert_settled(&mut server);
    });
}

/// The 16 bytes that follow the port in a run address.
pub(crate) fn run_secret(endpoint: &Endpoint) -> Vec<u8> {
    endpoint.address().unwrap().to_bytes()[7..23].to_vec()
}

#[test]
fn an_unknown_version_is_refused_at_both_ends_with_both_numbers() {
    on_bare(&[TCP], 1, |_, lane| {
        log::start();
        let (mut server, socket) = serve(lane.builder(0));
        let versions = [777u16.to_le_bytes(); 2].concat();
        let mut hello = relayed_client(&mut server, socket).1.from_client;
        hello[5..9].copy_from_slice(&versions);
        let mut future_client = call(socket);
        future_client.write_all(&hello[..5 + usize::from(hello[3])]).unwrap();
        let mut refusal = hear_out(&future_client, &mut server);
        assert_says(log::text(), &["version 1 and the other 777"]);

        refusal[5..9].copy_from_slice(&versions);
        let future_server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let peer = server.insert(&Address::service(future_server.local_addr().unwrap())).unwrap();
        server.post_send(peer, Tag(1), vec![0u8]).unwrap();
        server.progress();
        let (mut caller, _) = future_server.accept().unwrap();
        caller.write_all(&refusal).unwrap();
        let error = assert_fails(server.wait(None).unwrap().ok(), ErrorKind::Unreachable);
        assert_says(error, &["version 1 and the other 777"]);
    });
}

/// A frame as TCP carries it, claiming a body of `len` bytes and followed by `body`.
fn tcp_frame(kind: u8, short: u16, len: u32, body: &[u8]) -> Vec<u8> {
    let header = [&[kind, 0][..], &short.to_le_bytes(), &[0; 12]].concat();
    let mut frame = [&len.to_le_bytes()[..], &header, body].concat();
    frame.resize(frame.len().next_multiple_of(16), 0);
    frame
}

/// The engine's and shm's `faulty` tests go through each violation, and scribble on the ring.
#[test]
fn an_authenticated_peer_that_breaks_the_protocol_loses_only_its_own_link() {
    const SHORT: u8 = 1;
    const LONG: u8 = 2;
    let faults = [
        tcp_frame(SHORT, 1, 0x0fff_ffff, &[]),
        tcp_frame(SHORT, 99, 0, &[]),
        tcp_frame(LONG, 1, 3, &[0; 3]),
        tcp_frame(77, 0, 0, &[]),
        // More than its credit.
        tcp_frame(SHORT, 1, 30_000, &[0; 30_000]),
    ];
    on_bare(&[TCP], 1, |_, lane| {
        // Too small to advance a new link any bytes.
        let (mut server, socket) = serve(lane.builder(0).budget(256 << 10));
        let (_client, sound_relay, sound) = relayed_client(&mut server, socket);
        for fault in &faults {
            let (_client, mut relay, faulty) = relayed_client(&mut server, socket);
            server.post_recv((faulty, Tag(9)), vec![0u8; 8]).unwrap();
            relay.server.write_all(fault).unwrap();
            assert_fails(server.wait(None).unwrap().ok(), ErrorKind::Protocol);
            assert_eq!(server.next_event().unwrap().peer, faulty);
            hear_out(&relay.server, &mut server);
        }
        server.send(sound, Tag(1), b"still here").unwrap();
        assert!(!has_hung_up(&sound_relay.server, &mut Vec::new()));
        assert_settled(&mut server);
    });
}

#[test]
fn an_access_beyond_a_region_or_its_rights_fails_alone_and_touches_nothing() {
    on(ALL, 2, |node| {
        let other = node.other();
        if node.index() == 1 {
            let open = node.expose(vec![7; HELD], 0);
            let closed = node.register(vec![7u8; 8], Access::READ).unwrap();
            let key = node.key(closed).unwrap();
            node.rank.tell(0, &key.to_bytes());
            trade(node, &[other], 8);
            assert!(node.region::<u8>(open).unwrap() == vec![7; HELD]);
            return assert_eq!(node.region::<u8>(closed).unwrap(), [7; 8]);
        }
        let (open, closed) = (node.key_of(1), node.key_of(1));
        for (offset, len) in [(HELD, 1), (1, HELD), (usize::MAX, 2), (usize::MAX - 7, MIB)] {
            let mut buffer = vec![0u8; len];
            assert_fails(node.write(other, (open, offset), &buffer), ErrorKind::OutOfRange);
            assert_fails(node.read(other, (open, offset), &mut buffer), ErrorKind::OutOfRange);
        }
        assert_fails(node.fetch_add(other, (open, usize::MAX - 7), 1u64), ErrorKind::OutOfRange);
        assert_fails(node.write(other, closed, &[0u8]), ErrorKind::Denied);
        let guessed = RemoteKey::from_bits(open.to_bits() ^ 1);
        assert_fails(node.write(other, guessed, &[0u8]), ErrorKind::UnknownKey);
        trade(node, &[other], 8);
    });
}
