//! Costs that must not grow with what else is going on, or with an earlier peak.

use std::time::Duration;

use tagwire::{Access, ErrorKind, Level, RecvOptions, SendOptions, Tag};
use tagwire_conformance::Node;
use tagwire_testkit::{pattern, resident_bytes};

use crate::support::meters::touched_bytes;
use crate::support::*;

#[test]
fn common_calls_look_at_no_other_operations() {
    const MANY: u64 = 50_000;
    on(NO_ADAPTER, 2, |node| {
        rustix::thread::disable_transparent_huge_pages(true).unwrap();
        node.link_up();
        let other = node.other();
        if node.index() == 1 {
            while node.serve_until_told(0) == b"visit" {
                let mut client = node.lane.local_builder(1).open().unwrap();
                let server = client.insert(&node.addresses[0]).unwrap();
                send_pattern(&mut client, server, 1, 8);
            }
            return (0..2 * MANY).for_each(|_| drop(node.recv_vec(Tag(2), 8).unwrap()));
        }
        let payload = vec![0u8; HELD];
        let chores = |node: &mut Node<'_>| {
            node.rank.tell(1, b"visit");
            recv_checked(node, 1, 8);
            let client = next_event(node).peer;
            node.remove(client).unwrap();
            let region = node.register(vec![0u8; 64], Access::READ).unwrap();
            node.deregister(region).unwrap();
            let hasty = SendOptions::tagged(Tag(3)).timeout(Duration::ZERO);
            assert_fails(node.send(other, hasty, &payload), ErrorKind::TimedOut);
        };
        // A list that is tidied now and then may be so in one round, but not in each.
        let cost =
            |node: &mut Node<'_>| (0..3).map(|_| touched_bytes(|| chores(node))).min().unwrap();
        let alone = cost(node);
        for tag in 0..MANY {
            let matched = SendOptions::tagged(Tag(2)).level(Level::Matched).silent();
            node.post_send(other, matched, vec![tag]).unwrap();
            node.post_recv(RecvOptions::tagged(Tag(100 + tag)).source(other), vec![0u8]).unwrap();
        }
        node.send(other, SendOptions::tagged(Tag(4)).level(Level::Delivered), b"").unwrap();
        let beside_many = cost(node);
        let walk = touched_bytes(|| drop(node.pending()));
        node.rank.tell(1, b"receive");
        (0..MANY).for_each(|_| node.send(other, Tag(2), b"").unwrap());
        assert!(walk > alone + MIB, "the meter misses a call that does look: {walk} bytes");
        assert!(beside_many < alone + MIB, "{beside_many} bytes against {alone}");
    });
}

#[test]
fn a_message_that_waits_at_its_sender_takes_little_room_here() {
    const COUNT: usize = 50_000;
    on_with(
        NO_ADAPTER,
        2,
        |it| it.budget(MIB),
        |node| {
            rustix::thread::disable_transparent_huge_pages(true).unwrap();
            node.link_up();
            let other = node.other();
            if node.index() == 1 {
                let payload = std::sync::Arc::<[u8]>::from(pattern(4096, 1));
                node.serve_until_told(0);
                for _ in 0..COUNT {
                    node.post_send(other, Tag(1), payload.clone()).unwrap();
                }
                send_pattern(node, other, 2, 8);
                return succeed(node, COUNT);
            }
            let before = resident_bytes();
            node.rank.tell(1, b"flood");
            recv_checked(node, 2, 8);
            // Beside the budget, there is the link's own memory.
            let each = (resident_bytes() - before).saturating_sub(4 * MIB) / COUNT;
            assert!(each <= 256, "each took {each} bytes");
            (0..COUNT).for_each(|_| _ = recv_checked(node, 1, 4096));
        },
    );
}
