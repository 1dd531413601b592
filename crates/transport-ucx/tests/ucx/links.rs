//! What this transport promises beyond the suite.

use std::time::Duration;

use tagwire_testkit::{Rank, Ranks};
use tagwire_transport::{
    Frame, Header, Inbox, LinkId, Offer, Pace, PullId, Sent, Standalone, Transport,
};
use tagwire_transport_ucx::Ucx;
use zerocopy::{FromBytes, IntoBytes};

use crate::process::Mapping;
use crate::{linked, path};

const LINK: LinkId = LinkId(0);

fn turn(node: &mut Standalone<Ucx>, inbox: &mut Inbox) {
    if !node.progress(inbox).unwrap() {
        node.wait(Some(Duration::from_millis(1))).unwrap();
    }
    assert_eq!(inbox.ended, []);
}

/// Trades a frame with the other rank.
fn trade(rank: &mut Rank, node: &mut Standalone<Ucx>, inbox: &mut Inbox, body: &[u8]) -> Vec<u8> {
    while node.transport().send(LINK, Frame::new(Header::default(), body), Pace::Now) == Sent::Full
    {
        turn(node, inbox);
    }
    while inbox.frames.is_empty() {
        turn(node, inbox);
    }
    rank.barrier_with(|| turn(node, inbox));
    inbox.frames.pop_front().unwrap().body
}

#[test]
#[ignore = "needs UCX"]
fn the_chosen_path_carries_the_link() {
    Ranks::new(2).run(|rank| {
        let mut node = linked(rank);
        assert_eq!(trade(rank, &mut node, &mut Inbox::default(), b"hello"), b"hello");
        let remark = node.transport().describe(LINK).unwrap();
        let lane = match &*path() {
            "sm" => "cma/memory",
            "tcp" => "tcp/lo",
            _ => "rc_",
        };
        assert!(remark.starts_with("UCX 1.") && remark.contains(lane), "{remark}");
    });
}

/// The owner revokes and unmaps while the puller, which has begun, makes no progress.
#[test]
#[ignore = "needs UCX, on a path that reads"]
fn a_link_outlives_the_pull_of_memory_that_is_gone() {
    const LEN: usize = 8 << 20;
    Ranks::new(2).run(|rank| {
        let (mut node, mut inbox) = (linked(rank), Inbox::default());
        // More than a link may have offers, so those that were revoked must be released.
        for round in 0..if path() == "sm" { 300 } else { 4 } {
            let memory = Mapping::new(LEN);
            let ours = (rank.index() == 0)
                .then(|| node.transport().offer(LINK, memory.span().view()).unwrap());
            let theirs = trade(rank, &mut node, &mut inbox, ours.unwrap_or_default().as_bytes());
            if let Some(offer) = ours {
                rank.barrier();
                node.transport().revoke(LINK, offer);
                drop(memory);
                rank.barrier();
            } else {
                let offer = Offer::read_from_bytes(&theirs).unwrap();
                assert!(node.transport().pull(LINK, PullId(round), offer, memory.span()));
                (0..if round < 4 { round } else { 0 }).for_each(|_| turn(&mut node, &mut inbox));
                rank.barrier();
                rank.barrier();
                while inbox.pulled.is_empty() {
                    turn(&mut node, &mut inbox);
                }
                assert_eq!(inbox.pulled.pop(), Some((LINK, PullId(round), false)));
            }
        }
        assert_eq!(trade(rank, &mut node, &mut inbox, b"alive"), b"alive");
    });
}

/// On an adapter, the library may have paired the endpoint of one link with that of its sibling.
#[test]
#[ignore = "needs UCX, on a path that reads"]
fn a_link_outlives_the_pull_of_memory_whose_own_link_was_closed() {
    const SIBLING: LinkId = LinkId(1);
    Ranks::new(2).run(|rank| {
        let (mut node, mut inbox) = (linked(rank), Inbox::default());
        node.connect(SIBLING, rank.stream_to(1 - rank.index())).unwrap();
        let memory = Mapping::new(8 << 20);
        let ours = (rank.index() == 0)
            .then(|| node.transport().offer(SIBLING, memory.span().view()).unwrap());
        let theirs = trade(rank, &mut node, &mut inbox, ours.unwrap_or_default().as_bytes());
        if ours.is_some() {
            rank.barrier();
            node.transport().close(SIBLING);
            drop(memory);
            rank.barrier();
        } else {
            let offer = Offer::read_from_bytes(&theirs).unwrap();
            assert!(node.transport().pull(SIBLING, PullId(0), offer, memory.span()));
            turn(&mut node, &mut inbox);
            rank.barrier();
            rank.barrier();
            // Without the poller, so that the reads go on although the control socket has ended.
            while inbox.pulled.is_empty() && inbox.ended.is_empty() {
                node.transport().progress(&mut inbox);
            }
            assert_eq!(inbox.pulled, [(SIBLING, PullId(0), false)]);
            node.transport().close(SIBLING);
        }
        assert_eq!(trade(rank, &mut node, &mut inbox, b"alive"), b"alive");
    });
}
