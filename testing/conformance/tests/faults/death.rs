//! Peers that die, never start, or start again.

use std::time::Duration;

use tagwire::{
    Access, Address, AtomicOp, Endpoint, Error, ErrorKind, Level, Peer, PeerState, Ranges,
    RecvOptions, RemoteKey, RmaOptions, SendOptions, Tag,
};
use tagwire_conformance::Node;
use tagwire_testkit::{check, pattern};

use crate::support::sockets::{Port, key};
use crate::support::system::Gauge;
use crate::support::*;

/// Leaves one operation of every kind pending towards a peer that makes no progress. Returns how
/// many buffers each has, by context.
pub(crate) fn post_every_kind(endpoint: &mut Endpoint, peer: Peer, key: RemoteKey) -> Vec<usize> {
    let send = |context| SendOptions::tagged(Tag(1)).context(context);
    let at = |context| RmaOptions::new(key, 0).context(context);
    let from = |context| RecvOptions::tagged(Tag(2)).source(peer).context(context);
    let never = endpoint.open_counter();
    endpoint.post_send(peer, send(0), vec![0u8; HELD]).unwrap();
    endpoint.post_send(peer, send(1).level(Level::Matched), vec![0u8; 8]).unwrap();
    endpoint.post_send(peer, send(2).after(never, 1), vec![0u8; 8]).unwrap();
    let ranges = Ranges::packed((0..200).rev().map(|nth| nth * 100..nth * 100 + 99)).unwrap();
    endpoint.post_write_ranges(peer, at(10), &ranges, vec![0u8; ranges.local_len()]).unwrap();
    endpoint.post_read_ranges(peer, at(11), &ranges, vec![0u8; ranges.local_len()]).unwrap();
    endpoint.post_write(peer, at(3), vec![0u8; HELD]).unwrap();
    endpoint.post_read(peer, at(4), vec![0u8; HELD]).unwrap();
    endpoint.post_fetch_atomic(peer, at(5), AtomicOp::Sum, vec![1u64], vec![0]).unwrap();
    endpoint.post_flush(peer, 6).unwrap();
    endpoint.post_send(peer, send(7).fence().silent(), vec![0u8; 8]).unwrap();
    endpoint.post_recv(from(8), vec![0u8; 8]).unwrap();
    endpoint.post_multi_recv(from(9), vec![0u8; 1000], 1).unwrap();
    nap(endpoint);
    vec![1, 1, 1, 1, 1, 2, 0, 1, 1, 1, 1, 1]
}

pub(crate) fn assert_each_fails(
    node: &mut Node<'_>,
    buffers: &[usize],
    peer: Peer,
    kind: ErrorKind,
) {
    let mut failures = completions(node, buffers.len());
    failures.sort_by_key(|done| done.context());
    for (context, (done, &buffers)) in failures.into_iter().zip(buffers).enumerate() {
        assert_eq!((done.context(), done.buffers().len()), (context as u64, buffers), "{done:?}");
        assert_eq!(assert_fails(done.ok(), kind).peer(), Some(peer));
    }
}

#[test]
fn a_killed_peer_fails_its_own_operations_once_and_no_others() {
    on(ALL_AND_MIX, 3, |node| {
        node.link_up();
        let [survivor, victim, bystander] = node.peers[..] else { unreachable!() };
        if node.index() == 1 {
            node.expose(vec![0; HELD], 0);
            await_death();
        } else if node.index() == 2 {
            recv_checked(node, 1, HELD);
            return (2..4).for_each(|tag| send_pattern(node, survivor, tag, 100));
        }
        node.post_recv(Tag(2), vec![0u8; 100]).unwrap();
        node.post_recv((bystander, Tag(3)), vec![0u8; 100]).unwrap();
        let key = node.key_of(1);
        let buffers = post_every_kind(node, victim, key);
        node.rank.kill(1);
        assert_each_fails(node, &buffers, victim, ErrorKind::PeerFailed);
        assert_eq!(node.next_event().map(|event| event.peer), Some(victim));
        assert_fails(node.send(victim, Tag(1), b"late"), ErrorKind::PeerFailed);
        assert_fails(node.recv((victim, Tag(9)), &mut [0u8]), ErrorKind::PeerFailed);

        send_pattern(node, bystander, 1, HELD);
        for (done, tag) in completions(node, 2).into_iter().zip(2..) {
            assert_eq!((done.peer(), done.len()), (Some(bystander), 100));
            check(done.values().unwrap(), tag);
        }
        assert_settled(node);
        assert_eq!(node.next_event(), None);
    });
}

#[test]
fn a_sender_killed_inside_a_message_fails_the_receive_which_returns_its_buffer() {
    const LEN: usize = 64 * MIB;
    const POINTS: [usize; 7] = [0, 70_000, 3 * MIB, 11 * MIB + 5, 32 * MIB, 57 * MIB, LEN - MIB];
    on_bare(ALL, POINTS.len() + 2, |rank, lane| {
        let builder = lane.local_builder(0).always_attach(rank.index() % 2 == 0);
        let node = &mut Node::join(rank, lane, &builder);
        if node.index() > 0 {
            node.rank.hear(0);
            let receiver = node.peers[0];
            send_pattern(node, receiver, 1, LEN);
            await_death();
        }
        // The first sender dies when only the envelope has arrived.
        let points = [None].into_iter().chain(POINTS.map(Some));
        for (sender, point) in (1..).zip(points) {
            node.rank.tell(sender, &[]);
            node.peek(RecvOptions::tagged(Tag(1)).timeout(Duration::MAX)).unwrap();
            let (gauge, buffer) = Gauge::with_buffer(LEN);
            let start = buffer.as_ptr();
            if point.is_none() {
                node.rank.stop(sender);
            }
            node.post_recv(Tag(1), buffer).unwrap();
            point.into_iter().for_each(|point| gauge.advance_to(node, point));
            // One that dies inside the PSM library can leave the queue locked against the later
            // senders. So all but the last get the time to finish what they were asked for.
            if matches!(node.lane, PSM2 | PSM) && sender <= POINTS.len() {
                std::thread::sleep(Duration::from_millis(200));
            }
            node.rank.kill(sender);

            let done = node.wait(None).unwrap();
            assert_eq!(done.buffers()[0].as_bytes().as_ptr(), start);
            // The kernel may hold all the rest already, and a direct read needs no sender.
            let may_finish = point > Some(16 * MIB) || matches!(node.lane, VERBS | UCX);
            if may_finish && done.error().is_none() {
                assert_eq!(done.len(), LEN);
                check(done.values().unwrap(), 1);
            } else {
                let error = assert_fails(done.ok(), ErrorKind::PeerFailed);
                assert_eq!(error.peer(), Some(node.peers[sender]));
            }
            assert_settled(node);
        }
    });
}

/// Posts as fast as it may, as a program that retries does, until an operation fails.
fn post_until_failure(endpoint: &mut Endpoint, peer: Peer) -> Error {
    let mut accepted = 0;
    let first = loop {
        match endpoint.post_send(peer, Tag(1), vec![0u8; 8]) {
            Ok(_) => accepted += 1,
            refused => drop(assert_fails(refused, ErrorKind::TryAgain)),
        }
        if let Some(done) = endpoint.poll() {
            break done;
        }
    };
    for done in completions(endpoint, accepted - 1) {
        assert_fails(done.ok(), ErrorKind::Unreachable);
    }
    assert_fails(first.ok(), ErrorKind::Unreachable)
}

#[test]
fn a_dead_or_never_started_peer_is_unreachable_and_the_error_lists_the_attempts() {
    on_bare(ALL, 2, |rank, lane| {
        let port = Port::agree(rank);
        if rank.index() == 1 {
            let doomed = lane.builder(1).listen(port.address).open().unwrap();
            rank.tell(0, &doomed.address().unwrap().to_bytes());
            rank.die();
        }
        let dead = Address::from_bytes(&rank.hear(1)).unwrap();
        rank.barrier();
        let mut endpoint = lane.builder(0).send_queue_len(4).open().unwrap();
        for address in [&dead, &port.address] {
            let peer = endpoint.insert(address).unwrap();
            let error = post_until_failure(&mut endpoint, peer);
            assert_says(error, &[&port.address.to_string(), "refused"]);
            assert_fails(endpoint.send(peer, Tag(1), b"again"), ErrorKind::Unreachable);
            assert_fails(endpoint.recv((peer, Tag(1)), &mut [0u8]), ErrorKind::Unreachable);
            assert_fails(endpoint.connect(peer, None), ErrorKind::Unreachable);
        }
    });
}

#[test]
fn a_host_that_never_answers_is_unreachable_at_the_connect_timeout() {
    with_hosts(&[TCP], 2, |hosts, lane| {
        hosts.cut(1);
        hosts.place(&[0]).run(|_| {
            let hasty = lane.builder(0).connect_timeout(Duration::from_millis(300));
            let mut endpoint = hasty.send_queue_len(4).open().unwrap();
            let silent = Address::service((hosts.address(1), 7000).into());
            let peer = endpoint.insert(&silent).unwrap();
            assert_says(post_until_failure(&mut endpoint, peer), &[&silent.to_string(), "300ms"]);
        });
    });
}

#[test]
fn a_server_that_starts_late_is_reached_through_the_same_handle() {
    on_bare(ALL, 2, |rank, lane| {
        let (port, builder) = (Port::agree(rank), lane.builder(0).key(key()));
        if rank.index() == 1 {
            rank.hear(0);
            let mut server = builder.listen(port.address).open().unwrap();
            rank.tell(0, &[]);
            recv_checked(&mut server, 2, 100);
            return assert_settled(&mut server);
        }
        let mut client = builder.open().unwrap();
        let server = client.insert(&port.address).unwrap();
        assert_fails(client.send(server, Tag(1), b"too early"), ErrorKind::Unreachable);
        rank.tell(1, &[]);
        rank.hear(1);
        client.connect(server, None).unwrap();
        send_pattern(&mut client, server, 2, 100);
        meet(rank, &mut client);
    });
}

#[test]
fn nothing_of_an_earlier_run_reaches_a_restarted_server() {
    const RUNS: usize = 11;
    on_bare(ALL, RUNS + 1, |rank, lane| {
        let (port, builder) = (Port::agree(rank), lane.builder(0).key(key()));
        if let run @ 1.. = rank.index() {
            rank.hear(0);
            let mut server = builder.listen(port.address).open().unwrap();
            let region = server.register(vec![0u64], Access::READ_WRITE).unwrap();
            rank.tell(0, &server.key(region).unwrap().to_bytes());
            rank.tell(0, &server.address().unwrap().to_bytes());
            recv_checked(&mut server, run as u64, 100);
            assert_settled(&mut server);
            assert_eq!(server.region::<u64>(region).unwrap(), [run as u64]);
            rank.tell(0, &[]);
            rank.hear(0);
            return if run % 2 == 0 { server.close().unwrap() } else { rank.die() };
        }
        let mut client = builder.open().unwrap();
        let mut earlier = None;
        for run in 1..=RUNS {
            rank.tell(run, &[]);
            let key = RemoteKey::from_bytes(&rank.hear(run)).unwrap();
            let address = Address::from_bytes(&rank.hear(run)).unwrap();
            let server = client.insert(&port.address).unwrap();
            client.write(server, key, &[run as u64]).unwrap();
            if let Some((old, old_key, old_address)) = earlier.replace((server, key, address)) {
                assert_ne!(old, server);
                assert_fails(client.write(server, old_key, &[0u64]), ErrorKind::UnknownKey);
                assert!(client.send(old, Tag(0), b"stale").is_err());
                let mut stranger = lane.builder(0).open().unwrap();
                let gone = stranger.insert(&old_address).unwrap();
                assert_fails(stranger.send(gone, Tag(0), b"stale"), ErrorKind::Unreachable);
            }
            send_pattern(&mut client, server, run as u64, 100);
            serve_until_told(rank, &mut client, run);

            client.post_send(server, Tag(0), vec![0u8; HELD]).unwrap();
            rank.tell(run, &[]);
            assert!(client.wait(None).unwrap().error().is_some());
            // Returns once the port is free.
            rank.kill(run);
        }
    });
}

#[test]
fn a_vanished_host_fails_its_peer_and_a_host_that_only_computes_does_not() {
    const TIMEOUT: Duration = Duration::from_secs(4);
    with_hosts(&[TCP], 3, |hosts, lane| {
        hosts.ranks().run(|rank| {
            let mut node = Node::join(rank, lane, &lane.builder(0).peer_timeout(TIMEOUT));
            node.link_up();
            let [observer, vanishing, computing] = node.peers[..] else { unreachable!() };
            match node.index() {
                0 => {
                    let keys = [node.key_of(1), node.key_of(2)];
                    // More than the sockets hold, so that the window fills.
                    node.post_write(computing, keys[1], pattern(64 * MIB, 1)).unwrap();
                    idle(&mut node, Duration::from_millis(200));
                    hosts.cut(1);
                    let buffers = post_every_kind(&mut node, vanishing, keys[0]);
                    assert_each_fails(&mut node, &buffers, vanishing, ErrorKind::PeerFailed);
                    assert_says(next_event(&mut node).cause, &["host"]);
                    idle(&mut node, TIMEOUT / 2);
                    assert_eq!(node.peer_state(computing), Ok(PeerState::Connected));
                    node.rank.tell(2, &[]);
                    succeed(&mut node, 1);
                }
                1 => {
                    node.expose(vec![0; HELD], 0);
                    assert_fails(node.recv((observer, Tag(9)), &mut [0u8]), ErrorKind::PeerFailed);
                }
                _ => {
                    node.expose(vec![0; 64 * MIB], 0);
                    node.rank.hear(0);
                }
            }
            node.meet();
        });
    });
}
