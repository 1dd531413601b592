//! Links whose round trips cost something: those that are new, and those between distant hosts.

use std::time::Duration;

use tagwire::{ErrorKind, SendOptions, Tag};
use tagwire_conformance::Node;
use tagwire_testkit::{TestHosts, check, pattern};

use crate::support::*;

#[test]
fn a_fresh_link_takes_64_kib_from_a_peer_that_gets_no_answer() {
    on(&[TCP], 2, |node| {
        let other = node.other();
        node.connect(other, None).unwrap();
        node.meet();
        if node.index() == 0 {
            node.rank.hear(1);
            node.send(other, Tag(1), &pattern(64 << 10, 1)).unwrap();
            node.rank.tell(1, b"sent");
        } else {
            node.rank.tell(0, b"it makes no more calls");
            node.rank.hear(0);
            receive(node, 64 << 10, 1);
        }
    });
}

fn receive(node: &mut Node<'_>, len: usize, seed: u64) {
    let mut got = vec![0u8; len];
    assert_eq!(node.recv(Tag(1), &mut got).unwrap().len, len);
    check(&got, seed);
}

/// Runs `body` on two hosts that are 2 ms apart, after a first long message from rank 0.
fn far_apart(body: impl Fn(&mut Node<'_>)) {
    for lane in lanes(&[TCP]) {
        let _watchdog = tagwire_testkit::watchdog();
        let hosts = TestHosts::new(2).and_then(|it| it.delayed(1, Duration::from_millis(2)));
        let Some(hosts) = hosts else { return };
        let limit_buffers =
            "for way in r w; do echo 4096 131072 2097152 >/proc/sys/net/ipv4/tcp_${way}mem; done";
        (0..2).for_each(|host| drop(hosts.run(host, &["sh", "-ec", limit_buffers])));
        hosts.ranks().run(|rank| {
            let mut node = Node::join(rank, lane, &lane.builder(0));
            let other = node.other();
            if node.index() == 0 {
                node.send(other, Tag(1), &pattern(4 * MIB, 0)).unwrap();
                node.recv::<u8>(Tag(2), &mut []).unwrap();
            } else {
                receive(&mut node, 4 * MIB, 0);
                node.send::<u8>(other, Tag(2), &[]).unwrap();
            }
            body(&mut node);
        });
    }
}

#[test]
fn between_distant_hosts_long_messages_need_not_wait_for_their_receives() {
    const SIZES: [usize; 4] = [MIB + 1, 8, 4 * MIB, HELD];
    far_apart(|node| {
        let other = node.other();
        if node.index() == 0 {
            for len in SIZES {
                node.send(other, Tag(1), &pattern(len, len as u64)).unwrap();
            }
        }
        node.meet();
        if node.index() == 1 {
            SIZES.into_iter().for_each(|len| receive(node, len, len as u64));
        }
        assert_settled(node);
        node.meet();
    });
}

#[test]
fn such_a_message_that_is_given_up_part_way_never_arrives() {
    far_apart(|node| {
        let other = node.other();
        if node.index() == 0 {
            node.rank.hear(1);
            // The credit covers it, and the kernels' buffers do not.
            let hasty = SendOptions::tagged(Tag(1)).timeout(Duration::from_millis(50));
            assert_fails(node.send(other, hasty, &vec![0u8; 15 * MIB]), ErrorKind::TimedOut);
            node.rank.tell(1, b"given up");
            node.send(other, Tag(3), b"behind it").unwrap();
            node.send(other, Tag(1), &pattern(HELD, 5)).unwrap();
        } else {
            node.rank.tell(0, b"it computes");
            node.rank.hear(0);
            node.recv(Tag(3), &mut [0u8; 9]).unwrap();
            receive(node, HELD, 5);
        }
        assert_settled(node);
        node.meet();
    });
}
