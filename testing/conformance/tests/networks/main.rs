//! Which transport a pair takes, and what the public API makes of a bad network.
//!
//! The ignored tests need a rig; `cargo xtask matrix` runs them there.

mod names;
mod psm;
#[cfg(feature = "verbs")]
#[allow(unsafe_code)]
mod registration;
mod selection;
mod ucx;
#[cfg(feature = "verbs")]
mod verbs;

use tagwire::diagnostics::PeerInfo;
use tagwire::{Builder, Tag, TransportKind};
use tagwire_conformance::{Lane, Node};
use tagwire_testkit::{Rank, check, pattern};

const MIB: usize = 1 << 20;

/// Sends `len` checked bytes from rank 0 to rank 1 and back.
#[track_caller]
fn bounce(node: &mut Node<'_>, len: usize) {
    let peer = node.peers[1 - node.index()];
    for sender in 0..2 {
        let seed = (len + sender) as u64;
        if node.index() == sender {
            node.send(peer, Tag(1), &pattern(len, seed)).unwrap();
        } else {
            let mut got = vec![0; len];
            assert_eq!(node.recv((peer, Tag(1)), &mut got).unwrap().len, len);
            check(&got, seed);
        }
    }
}

/// Asserts that two ranks with these settings talk over `expected` alone.
#[track_caller]
fn talk_over(expected: TransportKind, rank: &mut Rank, builder: &Builder) -> PeerInfo {
    let mut node = Node::join(rank, Lane::Only(expected), builder);
    bounce(&mut node, 8);
    bounce(&mut node, MIB);
    let info = node.peer_info(node.peers[1 - node.index()]).unwrap();
    assert_eq!(info.transport, Some(expected), "{info:?}");
    let traffic = node.traffic().unwrap();
    assert!(
        matches!(&traffic[..], [(used, it)] if *used == expected && it.bytes_sent > MIB as u64)
    );
    node.barrier();
    info
}

#[track_caller]
fn assert_passed_over(info: &PeerInfo, transport: TransportKind, phrase: &str) {
    let is_it = |(kind, why): &(TransportKind, String)| *kind == transport && why.contains(phrase);
    assert!(info.passed_over.iter().any(is_it), "no `{phrase}` for {transport} in {info:?}");
}

/// Asserts that two ranks with these settings cannot talk, and that the caller is told why.
#[track_caller]
fn assert_unreachable(rank: &mut Rank, builder: &Builder, phrase: &str) {
    let mut node = Node::join(rank, Lane::Mix, builder);
    if node.index() == 0 {
        let peer = node.peers[1];
        let error = node.connect(peer, None).unwrap_err();
        assert_eq!(error.kind(), tagwire::ErrorKind::Unreachable, "{error}");
        assert!(error.to_string().contains(phrase), "{error}");
    }
    node.barrier();
}
