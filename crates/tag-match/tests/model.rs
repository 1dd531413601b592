//! Compares both queues with two plain lists that are scanned from the front.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tagwire_tag_match::{
    Arrival, Envelope, Ignore, Matcher, Outcome, Pattern, Posted, Tag, Unexpected,
};

/// Sources 0 and 1 hash alike, as do 2 and 3, so equal hashes must be told apart by their keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Source(u8);

impl std::hash::Hash for Source {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u8(self.0 / 2);
    }
}

/// The rule itself, bit by bit, so that the model shares no code with the crate.
fn accepts(pattern: &Pattern<Source>, envelope: &Envelope<Source>) -> bool {
    let bit = |word: u64, place: u32| word >> place & 1 == 1;
    (pattern.source.is_none() || pattern.source == Some(envelope.source))
        && (0..64)
            .all(|i| bit(pattern.ignore.0, i) || bit(pattern.tag.0, i) == bit(envelope.tag.0, i))
}

#[derive(Clone, Copy, Debug)]
enum Action {
    Push,
    Take,
    Look,
    Remove,
    /// `take_if` and its quicker forms for receives; `stamp` or `restore` for messages.
    Special,
}

#[derive(Clone, Copy, Debug)]
struct Step {
    action: Action,
    envelope: Envelope<Source>,
    pattern: Pattern<Source>,
    choice: usize,
}

/// Few tags give long runs of one key; many masks exceed the limits on classes.
fn script() -> impl Strategy<Value = Vec<Step>> {
    let shape = (
        prop_oneof![Just(2u64), Just(8), Just(64)],
        prop_oneof![Just(1u64), Just(3), Just(500)],
        2..12u32,
    );
    shape.prop_flat_map(|(tags, masks, push_weight)| {
        let action = prop_oneof![
            push_weight => Just(Action::Push),
            2 => Just(Action::Take),
            2 => Just(Action::Look),
            1 => Just(Action::Remove),
            2 => Just(Action::Special),
        ];
        let step = (action, 0..4u8, any::<bool>(), 0..tags, 0..=masks, 0..1000usize).prop_map(
            move |(action, source, any_source, tag, mask, choice)| {
                let source = Source(source);
                // Rotated, so that both ends of the word are in use.
                let tag = Tag(tag.rotate_right(2));
                let ignore = match mask {
                    3 if masks == 3 => Ignore::ALL,
                    _ => Ignore(((mask & 1) | (mask >> 1) << 8).rotate_right(2)),
                };
                let pattern = Pattern { source: (!any_source).then_some(source), tag, ignore };
                Step { action, envelope: Envelope { source, tag }, pattern, choice }
            },
        );
        vec(step, 0..600)
    })
}

fn check(run: impl Fn(Vec<Step>)) {
    let config = Config {
        cases: 96,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&script(), |steps| {
        run(steps);
        Ok(())
    });
    result.unwrap();
}

fn pick<K: Copy>(keys: &[K], choice: usize) -> Option<K> {
    keys.get(choice.checked_rem(keys.len())?).copied()
}

#[test]
fn posted_agrees_with_a_list() {
    let _watchdog = tagwire_testkit::watchdog();
    check(|steps| {
        let (mut queue, mut model, mut keys) = (Posted::new(), Vec::new(), Vec::new());
        for (id, Step { action, envelope, pattern, choice }) in steps.into_iter().enumerate() {
            let first = model.iter().position(|(_, pattern, _)| accepts(pattern, &envelope));
            match action {
                Action::Push => {
                    let key = queue.push(pattern, id);
                    assert!(!keys.contains(&key));
                    keys.push(key);
                    model.push((key, pattern, id));
                }
                Action::Take => assert_eq!(queue.take(envelope), first.map(|i| model.remove(i).2)),
                Action::Look => assert_eq!(queue.find(envelope), first.map(|i| model[i].0)),
                Action::Special if choice % 3 == 0 => {
                    queue.warm([envelope]);
                    let takes = queue.is_in_order() && first == Some(0);
                    let expected = takes.then(|| model.remove(0).2);
                    assert_eq!(queue.take_oldest_if(envelope, |_| true), expected);
                }
                Action::Special if choice % 3 == 1 => {
                    let is_in_order = queue.is_in_order();
                    let mut burst = queue.in_order();
                    for _ in 0..choice % 5 {
                        let Some(&(_, oldest, _)) = model.first() else { break };
                        let envelope = Envelope { tag: oldest.tag, ..envelope };
                        let takes = is_in_order && accepts(&oldest, &envelope);
                        assert_eq!(burst.take_if(envelope, |_| false), None);
                        assert_eq!(
                            burst.take_if(envelope, |_| true),
                            takes.then(|| model.remove(0).2)
                        );
                    }
                }
                Action::Special => {
                    let agree = |id: &usize| id.is_multiple_of(2);
                    let expected = first.map(|i| {
                        if agree(&model[i].2) { Ok(model.remove(i).2) } else { Err(model[i].0) }
                    });
                    assert_eq!(queue.take_if(envelope, agree), expected);
                }
                Action::Remove => {
                    let Some(key) = pick(&keys, choice) else { continue };
                    let expected =
                        model.iter().position(|entry| entry.0 == key).map(|i| model.remove(i).2);
                    assert_eq!(queue.get(key).copied(), expected);
                    assert_eq!(queue.get_mut(key).copied(), expected);
                    assert_eq!(queue.remove(key), expected);
                }
            }
            assert_eq!((queue.len(), queue.is_empty()), (model.len(), model.is_empty()));
            assert!(
                queue
                    .iter()
                    .map(|(key, pattern, id)| (key, *pattern, *id))
                    .eq(model.iter().copied())
            );
        }
        while let Some(&(.., pattern, _)) = model.last() {
            let envelope =
                Envelope { source: pattern.source.unwrap_or(Source(0)), tag: pattern.tag };
            let first = model.iter().position(|(_, pattern, _)| accepts(pattern, &envelope));
            assert_eq!(queue.take(envelope), first.map(|i| model.remove(i).2));
        }
        assert!(queue.is_empty());
    });
}

#[test]
fn unexpected_agrees_with_a_list() {
    let _watchdog = tagwire_testkit::watchdog();
    check(|steps| {
        // The model orders messages by the step that pushed or stamped them.
        let (mut queue, mut model, mut keys) = (Unexpected::new(), Vec::new(), Vec::new());
        let mut stamps = Vec::<(Arrival, usize)>::new();
        for (id, Step { action, envelope, pattern, choice }) in steps.into_iter().enumerate() {
            let first = model.iter().position(|(_, (envelope, _), _)| accepts(&pattern, envelope));
            match action {
                Action::Push => {
                    let key = queue.push(envelope, id);
                    assert!(!keys.contains(&key));
                    keys.push(key);
                    model.push((key, (envelope, id), id));
                }
                Action::Take if choice % 2 == 0 => {
                    let read = |envelope, id: &mut usize| {
                        accepts(&pattern, &envelope).then_some((envelope, *id))
                    };
                    let oldest = first.filter(|&i| i == 0).map(|i| model.remove(i).1);
                    assert_eq!(queue.take_oldest_with(read), oldest);
                }
                Action::Take => assert_eq!(queue.take(pattern), first.map(|i| model.remove(i).1)),
                Action::Look => assert_eq!(queue.peek(pattern), first.map(|i| model[i].0)),
                Action::Special if choice % 2 == 0 => stamps.push((queue.stamp(), id)),
                Action::Special => {
                    let Some((arrival, order)) = pick(&stamps, choice / 2) else { continue };
                    let key = queue.restore(arrival, envelope, id);
                    assert!(!keys.contains(&key));
                    keys.push(key);
                    let place = model.partition_point(|entry| entry.2 <= order);
                    model.insert(place, (key, (envelope, id), order));
                }
                Action::Remove => {
                    let Some(key) = pick(&keys, choice) else { continue };
                    let expected =
                        model.iter().position(|entry| entry.0 == key).map(|i| model.remove(i).1);
                    assert_eq!(queue.get(key).map(|(envelope, id)| (*envelope, *id)), expected);
                    assert_eq!(queue.get_mut(key).copied(), expected.map(|entry| entry.1));
                    assert_eq!(queue.remove(key), expected);
                }
            }
            assert_eq!((queue.len(), queue.is_empty()), (model.len(), model.is_empty()));
            let entries = queue.iter().map(|(key, envelope, id)| (key, (*envelope, *id)));
            assert!(entries.eq(model.iter().map(|entry| (entry.0, entry.1))));
        }
        assert!(stamps.is_sorted());
    });
}

#[test]
fn matcher_agrees_with_two_lists() {
    let _watchdog = tagwire_testkit::watchdog();
    check(|steps| {
        let mut matcher = Matcher::new();
        let (mut receives, mut messages) = (Vec::new(), Vec::new());
        for (id, Step { action, envelope, pattern, choice }) in steps.into_iter().enumerate() {
            let receive = receives.iter().position(|(_, pattern, _)| accepts(pattern, &envelope));
            let message =
                messages.iter().position(|(_, (envelope, _))| accepts(&pattern, envelope));
            match action {
                Action::Push => match matcher.post(pattern, id) {
                    Outcome::Matched(pair) => {
                        assert_eq!(
                            (pair.envelope, pair.message),
                            messages.remove(message.unwrap()).1
                        );
                        assert_eq!(pair.receive, id);
                    }
                    Outcome::Queued(key) => {
                        assert_eq!(message, None);
                        receives.push((key, pattern, id));
                    }
                },
                Action::Take | Action::Special => match matcher.arrive(envelope, id) {
                    Outcome::Matched(pair) => {
                        assert_eq!(pair.receive, receives.remove(receive.unwrap()).2);
                        assert_eq!((pair.envelope, pair.message), (envelope, id));
                    }
                    Outcome::Queued(key) => {
                        assert_eq!(receive, None);
                        messages.push((key, (envelope, id)));
                    }
                },
                Action::Look => {
                    let seen =
                        matcher.peek(pattern).map(|(key, envelope, id)| (key, (*envelope, *id)));
                    assert_eq!(seen, message.map(|i| messages[i]));
                    if let Some(i) = message.filter(|_| choice % 2 == 0) {
                        let (key, expected) = messages.remove(i);
                        assert_eq!(matcher.claim(key), Some(expected));
                        assert_eq!(matcher.claim(key), None);
                    }
                }
                Action::Remove => {
                    let Some(i) = choice.checked_rem(receives.len()) else { continue };
                    let (key, _, expected) = receives.remove(i);
                    assert_eq!(matcher.cancel(key), Some(expected));
                    assert_eq!(matcher.cancel(key), None);
                }
            }
            assert_eq!(matcher.posted().len(), receives.len());
            assert_eq!(matcher.unexpected().len(), messages.len());
        }
    });
}
