//! What waits for a receive stays within bounds.

use tagwire::{ErrorKind, SendOptions, Tag};
use tagwire_conformance::{on_lanes_with, on_pairs_with};
use tagwire_testkit::{check, pattern};

use crate::{BRIEFLY, TAG};

#[test]
fn a_flood_stays_within_the_budget_and_hides_no_wanted_message() {
    const BUDGET: usize = 256 << 10;
    const LEN: usize = 20_000;
    const COUNT: u64 = 100;
    on_lanes_with(
        3,
        |builder| builder.budget(BUDGET),
        |node| {
            let peers = node.peers.clone();
            if node.index() > 0 {
                (0..COUNT).for_each(|seed| {
                    _ = node.post_send(peers[0], TAG, pattern(LEN, seed)).unwrap()
                });
                node.send(peers[0], Tag(1), &pattern(LEN, 0)).unwrap();
                return (0..COUNT).for_each(|_| drop(node.wait(None).unwrap().ok().unwrap()));
            }
            (0..2).for_each(|_| check(&node.recv_vec(Tag(1), LEN).unwrap().1, 0));
            let usage = node.usage().unwrap();
            assert!(usage.envelopes as u64 >= 2 * COUNT && usage.bytes > 0, "{usage:?}");
            for seed in 0..COUNT {
                for &peer in &peers[1..] {
                    assert!(node.usage().unwrap().bytes <= BUDGET);
                    assert!(node.recv_vec((peer, TAG), LEN).unwrap().1 == pattern(LEN, seed));
                }
            }
            assert_eq!(node.usage().map(|it| (it.bytes, it.envelopes)), Ok((0, 0)));
        },
    );
}

#[test]
fn a_budget_of_zero_still_moves_every_message() {
    on_pairs_with(
        |builder| builder.budget(0),
        |a, b| crate::LENGTHS.into_iter().for_each(|len| a.send(b, TAG, &pattern(len, 1)).unwrap()),
        |b, _| {
            for len in crate::LENGTHS {
                b.peek(tagwire::RecvOptions::tagged(TAG).timeout(std::time::Duration::MAX))
                    .unwrap();
                assert_eq!(b.usage().unwrap().bytes, 0);
                b.expect(TAG, len, 1);
            }
        },
    );
}

#[test]
fn at_the_envelope_limit_the_sender_is_told_to_try_again_and_nothing_is_lost() {
    const ENVELOPES: usize = 64;
    const QUEUE: usize = 16;
    const COUNT: usize = 300;
    on_pairs_with(
        |builder| builder.envelopes(ENVELOPES).send_queue_len(QUEUE),
        |a, b| {
            let (mut sent, mut refusals) = (0, 0);
            while refusals < 3 {
                match a.post_send(b, SendOptions::tagged(TAG).silent(), vec![sent]) {
                    Ok(_) => (sent, refusals) = (sent + 1, 0),
                    Err(mut rejected) => {
                        assert_eq!(rejected.error().kind(), ErrorKind::TryAgain);
                        assert_eq!(rejected.take_buffer().unwrap().as_slice(), Ok(&[sent][..]));
                        let _idle = a.wait_until(BRIEFLY, |_| false);
                        refusals += 1;
                    }
                }
                assert!(sent <= ENVELOPES + QUEUE);
            }
            a.release();
            (sent..COUNT).for_each(|number| a.send(b, TAG, &[number]).unwrap());
        },
        |b, _| {
            b.await_release();
            for number in 0..COUNT {
                assert!(b.usage().unwrap().envelopes <= ENVELOPES);
                let mut got = [0usize];
                b.recv(TAG, &mut got).unwrap();
                assert_eq!(got, [number]);
            }
        },
    );
}
