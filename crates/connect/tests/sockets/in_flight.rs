//! A user who has too many descriptors in flight.

use std::time::{Duration, Instant};

use tagwire_connect::Address;
use tagwire_connect::TransportKind::{Shm, Tcp};
use tagwire_testkit::{InFlight, ranks, watchdog};

use crate::node::{Node, config, service, settle};

/// Runs `test` on a pair whose greetings the kernel has refused.
fn with_stalled_pair(transports: &str, test: impl Fn(InFlight, &mut [Node; 2])) {
    ranks(1, |rank| {
        InFlight::limit(rank);
        let Some(held) = InFlight::fill() else { return };
        let mut nodes = [(); 2].map(|()| Node::new(config(transports)));
        let address = nodes[1].address();
        nodes[0].dial(&address);
        while nodes.iter().any(|node| node.host.greeted.is_empty()) {
            nodes.iter_mut().for_each(|node| _ = node.poll());
        }
        test(held, &mut nodes);
    });
}

/// Goes from each deadline to the next for `time`, and returns how many there were.
fn pass(time: Duration, nodes: &mut [Node; 2]) -> usize {
    let (end, mut turns) = (Instant::now() + time, 0);
    let next = |nodes: &[Node]| nodes.iter().filter_map(|it| it.connector.next_deadline()).min();
    while let Some(now) = next(nodes).filter(|&at| at < end) {
        nodes.iter_mut().for_each(|node| _ = node.poll_at(now));
        turns += 1;
    }
    turns
}

/// Polls at a time after all that [`pass`] has reached, until both have a link.
fn link(nodes: &mut [Node; 2]) {
    let mut now = Instant::now() + Duration::from_secs(100);
    while nodes.iter().any(|node| node.host.links.is_empty()) {
        now += Duration::from_micros(10);
        nodes.iter_mut().for_each(|node| _ = node.poll_at(now));
        assert!(nodes.iter().all(|node| node.host.unreachable.is_empty()));
    }
}

#[test]
fn a_greeting_waits_at_rest_and_holds_no_other_link_up() {
    let _watchdog = watchdog();
    with_stalled_pair("shm,tcp", |held, nodes| {
        let mut other = Node::new(config("tcp"));
        other.dial(&nodes[0].address());
        while other.host.links.is_empty() || nodes[0].host.links.is_empty() {
            other.poll();
            nodes[0].poll();
        }
        nodes[0].lose(1);
        assert!(pass(Duration::from_secs(5), nodes) < 200);
        assert!(nodes.iter().all(|node| node.host.links.is_empty()));
        drop(held);
        link(nodes);
        assert_eq!([nodes[0].kind(0), nodes[1].kind(0)], [Shm; 2]);
    });
}

#[test]
fn an_end_that_waits_takes_its_peers_descriptors_out_of_flight() {
    let _watchdog = watchdog();
    with_stalled_pair("shm,tcp", |mut held, nodes| {
        held.release_one();
        settle(nodes.iter_mut());
        assert_eq!([nodes[0].kind(0), nodes[1].kind(0)], [Shm; 2]);
    });
}

#[test]
fn an_end_that_waits_may_still_fail_to_join() {
    let _watchdog = watchdog();
    for failing in 0..2 {
        with_stalled_pair("shm,tcp", |mut held, nodes| {
            nodes[failing].host.cannot_join.push(Shm);
            held.release_one();
            settle(nodes.iter_mut());
            for node in nodes {
                assert_eq!(node.kind(0), Tcp);
                assert!(node.host.links[&0].passed_over[0].1.contains("cannot map"));
            }
        });
    }
}

#[test]
fn descriptors_that_stay_in_flight_cost_shm_and_the_reason_is_given() {
    let _watchdog = watchdog();
    with_stalled_pair("shm,tcp", |_held, nodes| {
        pass(Duration::from_secs(11), nodes);
        link(nodes);
        for node in nodes {
            assert_eq!(node.kind(0), Tcp);
            let (kind, reason) = &node.host.links[&0].passed_over[0];
            assert!(*kind == Shm && reason.contains("in flight"), "{reason}");
        }
    });
}

#[test]
fn a_pair_with_only_shm_goes_on_waiting() {
    let _watchdog = watchdog();
    with_stalled_pair("shm", |held, nodes| {
        pass(Duration::from_secs(60), nodes);
        drop(held);
        link(nodes);
        assert_eq!([nodes[0].kind(0), nodes[1].kind(0)], [Shm; 2]);
    });
}

#[test]
fn a_service_is_on_shm_although_the_call_to_it_took_the_last_descriptor() {
    let _watchdog = watchdog();
    ranks(2, |rank| {
        let mut node = Node::new(service("shm,tcp"));
        let services = rank.all_gather(&node.service().to_bytes());
        if rank.index() == 0 {
            InFlight::limit(rank);
            node.dial(&Address::from_bytes(&services[1]).unwrap());
            let rest = Vec::from_iter(std::iter::from_fn(|| std::fs::File::open("/").ok()));
            // Within a host the hello has left by now, so this event is the challenge.
            while node.poll() == 0 {}
            drop(rest);
            settle([&mut node]);
        }
        rank.barrier_with(|| node.poll());
        settle([&mut node]);
        assert_eq!(node.kind(0), Shm);
        rank.barrier();
    });
}
