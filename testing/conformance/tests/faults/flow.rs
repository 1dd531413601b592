//! Matching and flow control under pressure.

use std::io::IoSlice;
use std::time::Duration;

use tagwire::{Address, ErrorKind, RecvOptions, SendOptions, Tag};
use tagwire_conformance::Node;
use tagwire_testkit::{check, pattern, resident_bytes};

use crate::support::system::Mapping;
use crate::support::*;

#[test]
fn a_flood_stays_within_the_limits_and_arrives_later_in_order() {
    on_bare(ALL, 5, |rank, lane| {
        // The full flood meets the default limit.
        let (limit, each) = scaled(lane, (200_000, 60_000u64), (2000, 1000));
        let builder = scaled(lane, lane.builder(0), lane.builder(0).envelopes(limit));
        let mut node = Node::join(rank, lane, &builder);
        node.link_up();
        if node.index() > 0 {
            let receiver = node.peers[0];
            (0..each).for_each(|number| node.send(receiver, Tag(1), &[number]).unwrap());
            return node.meet();
        }
        let before = resident_bytes();
        // The last eighth is kept for peers that take no part in the flood.
        while node.usage().unwrap().envelopes < limit - limit / 8 {
            nap(&mut node);
        }
        idle(&mut node, Duration::from_millis(200));
        assert!(node.usage().unwrap().envelopes <= limit);
        let growth = resident_bytes() - before;
        assert!(growth < 64 * MIB, "the flood took {growth} bytes");

        let mut next = [0; 5];
        for _ in 0..4 * each {
            let mut number = [0u64];
            let source = node.recv(Tag(1), &mut number).unwrap().source;
            let sender = node.peers.iter().position(|&peer| peer == source).unwrap();
            assert_eq!(number, [next[sender]]);
            next[sender] += 1;
        }
        assert_settled(&mut node);
        node.meet();
    });
}

#[test]
fn messages_beyond_a_full_budget_can_be_received_in_reverse() {
    const BUDGET: usize = 256 << 10;
    let len_of = |tag: u64| [1000, 16_000, 65_536, 300_000][tag as usize % 4];
    let settings = |builder: tagwire::Builder| builder.budget(BUDGET).cross_memory_attach(false);
    on_with(ALL, 2, settings, |node| {
        let other = node.other();
        if node.index() == 1 {
            for tag in 0..200 {
                node.post_send(other, Tag(tag), pattern(len_of(tag), tag)).unwrap();
            }
            return succeed(node, 200);
        }
        node.peek(RecvOptions::tagged(Tag(199)).timeout(Duration::MAX)).unwrap();
        assert!(node.pending().iter().any(|it| it.waits_for.contains("still at the sender")));
        for tag in (0..200).rev() {
            assert!(node.usage().unwrap().bytes <= BUDGET);
            recv_checked(node, tag, len_of(tag));
        }
    });
}

#[test]
fn one_tag_keeps_its_order_across_every_threshold() {
    // A slot, an inject, a whole frame, each transport's longest body and its least offer, the
    // longest push, and the ends of shm's direct copies.
    let thresholds = [40, 64, 1024, 8108, 8192, 8300, 16 << 10, 32 << 10, 256 << 10, MIB, 4 * MIB];
    let mut sizes: Vec<_> = thresholds.iter().flat_map(|&it| [it - 1, it, it + 1, 0]).collect();
    fastrand::Rng::with_seed(17).shuffle(&mut sizes);
    on(ALL, 2, |node| {
        let other = node.other();
        for receives_come_first in [true, false] {
            if node.index() == 1 {
                node.meet();
                for (number, &len) in (0..).zip(&sizes) {
                    node.post_send(other, Tag(1), pattern(len, number)).unwrap();
                }
                succeed(node, sizes.len());
                continue;
            }
            if !receives_come_first {
                node.meet();
                while node.pending().len() < sizes.len() {
                    nap(node);
                }
            }
            for number in 0..sizes.len() as u64 {
                let wanted = RecvOptions::tagged(Tag(1)).context(number);
                let source = (number % 2 == 0).then_some(other);
                node.post_recv(wanted.source(source), vec![0u8; 4 * MIB + 1]).unwrap();
            }
            if receives_come_first {
                node.meet();
            }
            for done in completions(node, sizes.len()) {
                assert_eq!(done.len(), sizes[done.context() as usize]);
                check(done.values().unwrap(), done.context());
            }
        }
    });
}

#[test]
fn a_directed_receive_ignores_a_caller_whose_address_comes_later() {
    on_bare(ALL_AND_MIX, 3, |rank, lane| {
        let mut endpoint = lane.builder(rank.index()).open().unwrap();
        let addresses = rank.all_gather(&endpoint.address().unwrap().to_bytes());
        let address = |rank: usize| Address::from_bytes(&addresses[rank]).unwrap();
        if let sender @ 1.. = rank.index() {
            rank.hear(0);
            let receiver = endpoint.insert(&address(0)).unwrap();
            endpoint.send(receiver, Tag(1), &[sender]).unwrap();
            return meet(rank, &mut endpoint);
        }
        // A dial needs no answer in order to leave a receive posted.
        let awaited = endpoint.insert(&address(1)).unwrap();
        endpoint.post_recv((awaited, Tag(1)), vec![0usize]).unwrap();
        rank.tell(2, &[]);
        let early = endpoint.peek(RecvOptions::tagged(Tag(1)).timeout(Duration::MAX)).unwrap();
        assert!(endpoint.poll().is_none());
        rank.tell(1, &[]);
        assert_eq!(endpoint.wait(None).unwrap().values::<usize>().unwrap(), [1]);

        let (caller, mut number) = (endpoint.insert(&address(2)).unwrap(), [0usize]);
        assert_eq!(early.unwrap().source, caller);
        assert_eq!(endpoint.recv((caller, Tag(1)), &mut number).unwrap().source, caller);
        assert_eq!(number, [2]);
        meet(rank, &mut endpoint);
    });
}

#[test]
fn a_deep_queue_of_distinct_tags_can_be_received_in_reverse() {
    on(ALL, 2, |node| {
        let (other, depth) = (node.other(), scaled(node.lane, 100_000, 5000));
        if node.index() == 1 {
            return (0..depth).for_each(|tag| node.send(other, Tag(tag), &[!tag]).unwrap());
        }
        for tag in (0..depth).rev() {
            let mut value = [0u64];
            node.recv(Tag(tag), &mut value).unwrap();
            assert_eq!(value, [!tag]);
        }
        assert_settled(node);
    });
}

/// The only test that takes gibibytes, so that two never do at once.
#[test]
fn lengths_beyond_31_and_32_bits_arrive_intact() {
    const LENGTHS: [usize; 2] = [(1 << 31) + 1, (1 << 32) + 1];
    // The emulated guest has too little memory.
    on(&[SHM, TCP, PSM2, PSM], 2, |node| {
        // A period that divides no power of two shows an offset that has wrapped.
        let (other, block) = (node.other(), pattern(61 << 16, 24));
        if node.index() == 1 {
            let source = Mapping::repeating(&block, LENGTHS[1]);
            return LENGTHS
                .iter()
                .for_each(|&len| node.send(other, Tag(1), &source[..len]).unwrap());
        }
        let mut buffer = Mapping::zeros(LENGTHS[1] + 1);
        for len in LENGTHS {
            let status = node.recv(Tag(1), &mut buffer).unwrap();
            assert_eq!((status.len, status.count::<u16>(), buffer[len]), (len, len / 2, 0));
            for (index, chunk) in buffer[..len].chunks_mut(block.len()).enumerate() {
                assert!(*chunk == block[..chunk.len()], "block {index} of {len} bytes is wrong");
                // So that the next message has to bring it again.
                chunk[0] = !chunk[0];
            }
        }
    });
}

#[test]
fn empty_operations_and_sends_to_self_complete() {
    on(ALL, 2, |node| {
        let (index, nothing) = (node.index(), &mut [0u8; 0]);
        node.expose(Vec::new(), 1 - index);
        let own_region = node.register(Vec::<u8>::new(), tagwire::Access::READ_WRITE).unwrap();
        let keys = [node.key_of(1 - index), node.key(own_region).unwrap()];
        for (peer, key) in [node.other(), node.peers[index]].into_iter().zip(keys) {
            node.send(peer, SendOptions::tagged(Tag(1)).data(7), nothing).unwrap();
            node.send_vectored(peer, Tag(2), &[]).unwrap();
            node.send_vectored(peer, Tag(3), &[&b""[..], b"ab", b""].map(IoSlice::new)).unwrap();
            let status = node.recv((peer, Tag(1)), nothing).unwrap();
            assert_eq!((status.len, status.count::<u64>(), status.data), (0, 0, Some(7)));
            assert_eq!(node.recv_vectored((peer, Tag(2)), &mut []).unwrap().len, 0);
            assert_eq!(node.recv_vec((peer, Tag(3)), 2).unwrap().1, b"ab");

            node.write(peer, key, nothing).unwrap();
            node.read(peer, key, nothing).unwrap();
            assert_fails(node.write(peer, (key, 1), nothing), ErrorKind::OutOfRange);
            [0, 8, MIB, HELD].into_iter().for_each(|len| trade(node, &[peer], len));
        }
        assert_settled(node);
    });
}
