//! A job of an ordinary user, who may have only so many descriptors in flight.

use std::time::Duration;

use tagwire::{PeerState, Tag, TransportKind};
use tagwire_conformance::Node;
use tagwire_testkit::InFlight;

use crate::support::{SHM, on_bare, succeed};
use crate::waiting::assert_rests;

#[test]
fn every_pair_of_a_job_waits_for_shm() {
    on_bare(&[SHM], 12, |rank, lane| {
        InFlight::limit(rank);
        let held = (rank.index() == 0).then(InFlight::fill);
        let both = [TransportKind::Shm, TransportKind::Tcp];
        let builder = lane.local_builder(0).transports(both).connect_timeout(Duration::MAX);
        let mut node = Node::join(rank, lane, &builder);
        let mut others = node.peers.clone();
        others.remove(node.index());
        for &peer in &others {
            node.post_recv((peer, Tag(1)), vec![0u8]).unwrap();
            node.post_send(peer, Tag(1), vec![1u8]).unwrap();
        }
        if let Some(Some(_held)) = held {
            assert_rests(&mut node, Duration::from_millis(600));
            assert!(others.iter().all(|&peer| node.peer_state(peer) != Ok(PeerState::Connected)));
        }
        succeed(&mut node, 2 * others.len());
        node.assert_transports();
        node.barrier();
    });
}
