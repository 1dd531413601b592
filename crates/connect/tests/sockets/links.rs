//! Run addresses: the table, crossing dials and the choice of transport.

use std::time::{Duration, Instant};

use tagwire_connect::TransportKind::{Psm, Psm2, Shm, Tcp, Verbs};
use tagwire_connect::{Address, Listeners};

use crate::node::{Node, config, settle};

#[test]
fn the_best_common_transport_is_chosen() {
    let _watchdog = tagwire_testkit::watchdog();
    for (ours, theirs, best) in [
        ("all", "all", Shm),
        ("shm", "shm", Shm),
        ("all", "tcp", Tcp),
        ("tcp", "all", Tcp),
        ("verbs,tcp", "all", Verbs),
    ] {
        let (mut a, mut b) = (Node::new(config(ours)), Node::new(config(theirs)));
        let peer = a.dial(&b.address());
        settle([&mut a, &mut b]);
        assert_eq!((a.kind(peer), b.kind(0)), (best, best));
        assert_eq!(a.host.links[&peer].passed_over.len(), best as usize);
        assert_eq!((a.connector.next_deadline(), b.connector.next_deadline()), (None, None));
    }
}

#[test]
fn a_failing_transport_gives_way_and_its_reason_is_kept() {
    let _watchdog = tagwire_testkit::watchdog();
    for both_dial in [false, true] {
        let [mut a, mut b] = [(); 2].map(|()| Node::new(config("all")));
        (a.host.cannot_join, a.host.cannot_greet) = (vec![Shm, Verbs], vec![Psm]);
        (b.host.cannot_join, b.host.cannot_greet) = (vec![Verbs], vec![Psm2, Psm]);
        a.dial(&b.address());
        if both_dial {
            b.dial(&a.address());
        }
        settle([&mut a, &mut b]);
        assert_eq!((a.kind(0), b.kind(0), b.host.peers), (Tcp, Tcp, 1));
        let reasons = [
            (Shm, "cannot map shm"),
            (Psm2, "at the peer: no psm2 device"),
            (Psm, "no psm device"),
            (Verbs, "cannot map verbs"),
        ];
        assert_eq!(a.host.links[&0].passed_over, reasons.map(|(kind, why)| (kind, why.into())));
        assert_eq!(b.host.links[&0].passed_over[0].1, "at the peer: cannot map shm");
    }
}

#[test]
fn verbs_is_chosen_only_once_both_ends_have_proved_it() {
    let _watchdog = tagwire_testkit::watchdog();
    let proofs = [(0, false), (0, true), (4, false), (4, true)];
    for (ours, theirs) in proofs.into_iter().flat_map(|ours| proofs.map(|theirs| (ours, theirs))) {
        let [mut a, mut b] = [(); 2].map(|()| Node::new(config("verbs,tcp")));
        (a.host.proof, b.host.proof) = (ours, theirs);
        a.dial(&b.address());
        settle([&mut a, &mut b]);
        let expected = if ours.1 || theirs.1 { Tcp } else { Verbs };
        for node in [&a, &b] {
            assert_eq!(node.kind(0), expected, "{ours:?} {theirs:?}");
            let (_, reason) = node.host.links[&0].passed_over.last().unwrap();
            assert_eq!(reason.ends_with("no packet passes"), expected == Tcp, "{reason}");
        }
    }
}

#[test]
fn no_working_transport_is_an_error() {
    let _watchdog = tagwire_testkit::watchdog();
    for (ours, theirs, phrase) in [
        (
            "tcp",
            "shm",
            "no transport but shm, which needs both ends on one host, and this end allows tcp",
        ),
        ("shm", "tcp", "allows shm and the other tcp"),
        ("shm,tcp", "shm,verbs", "allows shm,tcp and the other shm,verbs; shm: no shm device"),
    ] {
        let (mut a, mut b) = (Node::new(config(ours)), Node::new(config(theirs)));
        a.host.cannot_greet = vec![Shm];
        let peer = a.dial(&b.address());
        settle([&mut a, &mut b]);
        a.assert_unreachable(peer, &[phrase]);
    }
}

#[test]
fn crossing_dials_end_with_one_link_in_any_order() {
    let _watchdog = tagwire_testkit::watchdog();
    for (transports, broken) in [("shm", None), ("tcp", None), ("shm,tcp", Some(Shm))] {
        for order in 0..256usize {
            let mut nodes = [(); 2].map(|()| Node::new(config(transports)));
            nodes[0].host.cannot_join.extend(broken);
            let addresses = nodes.each_ref().map(Node::address);
            nodes[0].dial(&addresses[1]);
            for step in 0..6 {
                if step == order >> 6 {
                    nodes[1].dial(&addresses[0]);
                }
                nodes[order >> step & 1].poll();
            }
            settle(&mut nodes);
            assert_eq!(nodes[0].kind(0), nodes[1].kind(0));
            assert!(nodes.iter().all(|node| node.host.peers == 1));
        }
    }
}

#[test]
fn everybody_dials_everybody_through_a_narrow_door() {
    let _watchdog = tagwire_testkit::watchdog();
    for transports in ["shm", "tcp"] {
        let mut nodes = [(); 12].map(|()| Node::new(config(transports).max_unauthenticated(4)));
        let addresses = nodes.each_ref().map(Node::address);
        for node in &mut nodes {
            addresses.iter().for_each(|address| _ = node.dial(address));
        }
        settle(&mut nodes);
        for (own, node) in (0..).zip(&nodes) {
            assert!(node.connector.is_own(own) && node.host.peers == 12);
            (0..12).filter(|&peer| peer != own).for_each(|peer| _ = node.kind(peer));
        }
    }
}

#[test]
fn a_handle_lasts_for_one_link() {
    let _watchdog = tagwire_testkit::watchdog();
    let [mut a, mut b] = [(); 2].map(|()| Node::new(config("all")));
    a.dial(&b.address());
    settle([&mut a, &mut b]);
    assert!(!b.connector.is_inserted(0) && b.connector.address_of(0).is_none());
    assert_eq!(b.insert(&a.address()), 0);
    assert_eq!(b.connector.address_of(0), Some(a.address()));

    // `b` turns the second call away until it has noticed that the first link is over.
    a.host.links.clear();
    a.connector.remove(0, &mut a.host);
    assert_eq!(a.dial(&b.address()), 1);
    (0..20).for_each(|_| _ = a.poll() + b.poll());
    assert!(a.host.links.is_empty());
    b.lose(0);
    assert_eq!(b.dial(&a.address()), 0);
    settle([&mut a, &mut b]);
    assert_eq!((a.kind(1), b.kind(1), b.insert(&a.address())), (Shm, Shm, 1));
}

#[test]
fn giving_up_at_any_stage_leaves_nothing() {
    let _watchdog = tagwire_testkit::watchdog();
    for steps in 0..12 {
        let mut nodes = [(); 2].map(|()| Node::new(config("shm,tcp")));
        nodes[1].host.cannot_join = vec![Shm];
        let address = nodes[1].address();
        nodes[0].dial(&address);
        (0..steps).for_each(|step| _ = nodes[1 - step % 2].poll());
        nodes[0].lose(0);
        settle(&mut nodes);
        let [a, b] = nodes.map(|node| node.host);
        assert!(a.links.is_empty() && a.unreachable.is_empty());
        assert_eq!(b.links.len() + b.unreachable.len(), b.peers as usize);
    }
}

#[test]
fn a_peer_that_does_not_poll_is_not_dead() {
    let _watchdog = tagwire_testkit::watchdog();
    for transports in ["shm", "tcp"] {
        let [mut a, mut b] = [(); 2].map(|()| Node::new(config(transports)));
        let (start, hour) = (Instant::now(), Duration::from_secs(3600));
        a.dial(&b.address());
        a.poll_at(start + hour);
        // Then the caller computes, and is evicted.
        while !b.connector.is_handshaking() {
            b.poll();
        }
        b.poll();
        b.poll_at(start + hour);
        assert!(!b.connector.is_handshaking());
        settle([&mut a, &mut b]);
        assert_eq!(a.kind(0), b.kind(0));
    }
}

#[test]
fn contexts_are_separate_peers() {
    let _watchdog = tagwire_testkit::watchdog();
    for transports in ["shm", "tcp"] {
        let listeners = Listeners::bind(&config(transports), 3).unwrap();
        let mut contexts: Vec<_> =
            listeners.into_iter().map(|one| Node::on(one, config(transports))).collect();
        let (whole, mut a) = (contexts[0].address(), Node::new(config(transports)));
        assert_eq!(whole.context(2), Some(contexts[2].address()));
        let peers = [0, 1, 2].map(|index| a.dial(&whole.context(index).unwrap()));
        assert_eq!((peers, a.insert(&whole)), ([0, 1, 2], 0));
        settle(contexts.iter_mut().chain([&mut a]));
        assert!(contexts.iter().zip(peers).all(|(context, peer)| context.kind(0) == a.kind(peer)));
    }
}

#[test]
fn an_idle_peer_is_small() {
    let _watchdog = tagwire_testkit::watchdog();
    // In a process of its own, so that other tests do not count.
    tagwire_testkit::ranks(1, |_| {
        const COUNT: u32 = 100_000;
        let mut node = Node::new(config("all"));
        let mut bytes = node.address().to_bytes();
        let before = tagwire_testkit::resident_bytes();
        for peer in (0..COUNT).chain([0, COUNT - 1]) {
            bytes[7..11].copy_from_slice(&peer.to_le_bytes());
            assert_eq!(node.insert(&Address::from_bytes(&bytes).unwrap()), peer);
        }
        let each = (tagwire_testkit::resident_bytes() - before) / COUNT as usize;
        assert!(each <= 116, "{each} bytes");
    });
}
