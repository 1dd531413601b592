//! Compares each structure with a plain model on seeded random operations.
#![cfg(not(loom))]

use std::collections::{BTreeSet, VecDeque};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tagwire_ring::ByteRing;
use tagwire_ring::bell::{Bit, Doorbell};
use tagwire_ring::spsc::{self, Layout, ReserveError};

fn check<S: Strategy>(strategy: S, test: impl Fn(S::Value)) {
    let config =
        Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&strategy, |value| {
        test(value);
        Ok(())
    });
    outcome.unwrap();
}

/// Bytes that differ from their neighbours, so that a misplaced copy shows.
fn pattern(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|i| (seed * 31 + i * 7) as u8).collect()
}

#[test]
fn byte_ring_matches_a_deque() {
    let _watchdog = tagwire_testkit::watchdog();
    check((0..40usize, vec((0..4, 0..24usize, 0..45usize), 0..100)), |(capacity, script)| {
        let (mut ring, mut model) = (ByteRing::new(capacity), VecDeque::<u8>::new());
        for (step, (operation, len, offset)) in script.into_iter().enumerate() {
            let fitting = pattern(step, len.min(capacity - model.len()));
            match operation {
                0 => {
                    assert_eq!(ring.write(&pattern(step, len)), fitting.len());
                    model.extend(fitting);
                }
                1 => {
                    ring.writable()
                        .into_iter()
                        .flatten()
                        .zip(&fitting)
                        .for_each(|(to, b)| *to = *b);
                    ring.commit(fitting.len());
                    model.extend(fitting);
                }
                2 => assert_eq!(ring.discard(len), model.drain(..len.min(model.len())).count()),
                _ => {
                    let mut out = vec![0; len];
                    let copied = ring.peek(offset, &mut out);
                    assert!(out[..copied].iter().eq(model.iter().skip(offset).take(len)));
                }
            }
            assert_eq!(model, ring.readable().concat());
            assert_eq!((ring.len(), ring.free()), (model.len(), capacity - model.len()));
            assert_eq!(ring.readable()[0].is_empty(), ring.is_empty());
            let [first, second] = ring.writable().map(|space| space.len());
            assert_eq!((first + second, first == 0), (ring.free(), ring.free() == 0));
            assert!(!ring.is_empty() || first == capacity, "an empty ring rewinds");
        }
    });
}

#[test]
fn message_ring_matches_a_deque() {
    let _watchdog = tagwire_testkit::watchdog();
    let layouts = (1..6usize, prop::sample::select(vec![0, 256, 512, 2048]))
        .prop_map(|(shift, data)| Layout::new(1usize << shift, data).unwrap());
    let steps = (0..9, prop_oneof![0..12usize, 0..70usize, 0..800usize], 0..100usize);
    check((layouts, vec(steps, 0..200)), |(layout, script)| {
        let (mut producer, mut consumer) = spsc::channel(layout);
        let mut model = VecDeque::new();
        let mut unpublished = 0;
        for (step, (operation, len, cut)) in script.into_iter().enumerate() {
            assert_eq!(consumer.is_ready(), !model.is_empty());
            match operation {
                0..=3 => match producer.reserve(len) {
                    Ok(mut reservation) => {
                        let (body, cut) = (pattern(step, len), cut.min(len));
                        let align = if len > spsc::INLINE_BODY { 64 } else { 8 };
                        assert_eq!(reservation.as_mut_ptr().addr() % align, 0);
                        reservation.write(cut, &body[cut..]);
                        reservation.write(0, &body[..cut]);
                        // One in four is abandoned.
                        if operation != 0 {
                            reservation.commit([step as u64, !0]);
                            model.push_back(([step as u64, !0], body));
                        }
                    }
                    Err(ReserveError::Full) => assert!(!model.is_empty(), "the producer is stuck"),
                    Err(error) => {
                        assert!(error == ReserveError::TooLong && len > layout.max_body())
                    }
                },
                4..=7 => {
                    let Some(message) = consumer.peek().unwrap() else { continue };
                    let (head, body) = &model[0];
                    assert_eq!((message.head(), message.len()), (*head, body.len()));
                    for (offset, room) in [(0, body.len()), (cut, len)] {
                        let mut out = vec![0; room];
                        let copied = message.copy_to(offset, &mut out);
                        assert!(out[..copied].iter().eq(body.iter().skip(offset).take(room)));
                        assert!(out[copied..].iter().all(|&byte| byte == 0));
                    }
                    if operation != 4 {
                        unpublished = if message.release() { 0 } else { unpublished + 1 };
                        model.pop_front();
                    }
                }
                _ if cut < 30 => {
                    assert_eq!(consumer.publish(), std::mem::take(&mut unpublished) > 0)
                }
                _ => assert_eq!(producer.is_drained(), Ok(model.is_empty() && unpublished == 0)),
            }
            assert!(model.len() <= 2 * layout.slots() && unpublished < layout.slots() / 2);
        }
    });
}

#[test]
fn message_ring_survives_scribbles() {
    let _watchdog = tagwire_testkit::watchdog();
    check(vec(any::<u8>(), 0..1000), |input| spsc::fuzz(&input));
}

#[test]
fn doorbell_matches_a_set() {
    let _watchdog = tagwire_testkit::watchdog();
    check(vec((0..4, 0..200usize), 0..60), |script| {
        let doorbell = Doorbell::default();
        let (mut rung, mut asleep) = (BTreeSet::new(), false);
        for (operation, sender) in script {
            match operation {
                0 => {
                    assert_eq!(doorbell.ring(Bit::new(sender)), std::mem::take(&mut asleep));
                    rung.insert(sender % Bit::COUNT);
                }
                1 => assert!(doorbell.take().map(Bit::index).eq(std::mem::take(&mut rung))),
                2 => {
                    asleep = rung.is_empty();
                    assert_eq!(doorbell.arm(), asleep);
                }
                _ => {
                    doorbell.disarm();
                    asleep = false;
                }
            }
        }
    });
}
