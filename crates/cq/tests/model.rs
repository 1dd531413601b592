//! Compares both forms of queue with one plain deque of results.

use std::collections::VecDeque;
use std::thread;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tagwire_cq::{Completion, CompletionQueue, Failure, channel};
use tagwire_testkit::{CountingAllocator, count_allocations};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

#[derive(Clone, Copy, Debug)]
enum Step {
    Push,
    PushError,
    /// Makes room for `room` successes, and adds one if there is any.
    Batch {
        room: usize,
    },
    Pop,
    PopError,
    /// Starts a batch of `max` and drops it after `used`.
    Read {
        max: usize,
        used: usize,
    },
    ErrorIsNext,
    Clear,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        40 => Just(Step::Push),
        10 => Just(Step::PushError),
        10 => (0..20usize).prop_map(|room| Step::Batch { room }),
        15 => Just(Step::Pop),
        10 => Just(Step::PopError),
        10 => (0..8usize, 0..10usize).prop_map(|(max, used)| Step::Read { max, used }),
        5 => Just(Step::ErrorIsNext),
        1 => Just(Step::Clear),
    ]
}

fn compare(capacity: usize, steps: Vec<Step>) {
    let mut queue = CompletionQueue::with_capacity(capacity);
    let (feeder, mut reader) = channel(capacity);
    let mut model = VecDeque::new();
    for (id, step) in steps.into_iter().enumerate() {
        let completion = Completion { source: (id % 3 != 0).then_some(id / 3), detail: id };
        let failure = Failure { completion, error: !id };
        match step {
            Step::Push => {
                queue.push(completion);
                feeder.push(completion);
                model.push_back(Ok(completion));
            }
            Step::Batch { room } => {
                let mut batch = queue.batch(room);
                assert_eq!(batch.is_full(), room == 0);
                if room > 0 {
                    batch.push(completion);
                    feeder.push(completion);
                    model.push_back(Ok(completion));
                }
                assert_eq!(batch.filled(), room.min(1));
            }
            Step::PushError => {
                queue.push_error(failure);
                feeder.push_error(failure);
                model.push_back(Err(failure));
            }
            Step::Pop if id % 2 == 0 => {
                let wanted = |it: &Completion<usize, usize>| it.detail % 3 != 1;
                let is_next = matches!(model.front(), Some(Ok(entry)) if wanted(entry));
                let expected = if is_next { model.pop_front() } else { None };
                let taken = if id % 4 == 0 {
                    queue.pop_success_if(wanted)
                } else {
                    queue.consume_success(|it| wanted(it).then_some(*it))
                };
                assert_eq!(taken.map(Ok), expected);
                expected.into_iter().for_each(|entry| assert_eq!(reader.pop(), Some(entry)));
            }
            Step::Pop => assert_eq!([queue.pop(), reader.pop()], [model.pop_front(); 2]),
            Step::PopError => {
                let is_next = matches!(model.front(), Some(Err(_)));
                let expected = if is_next { model.pop_front().and_then(Result::err) } else { None };
                assert_eq!([queue.pop_error(), reader.pop_error()], [expected; 2]);
            }
            Step::Read { max, used } => {
                let ready = model.iter().take_while(|entry| entry.is_ok()).count().min(max);
                let expected: Vec<_> = model.drain(..ready.min(used)).flatten().collect();
                let batch = queue.read(max);
                assert_eq!(batch.len(), ready);
                assert_eq!(batch.take(used).collect::<Vec<_>>(), expected);
                assert_eq!(reader.read(max).take(used).collect::<Vec<_>>(), expected);
            }
            Step::ErrorIsNext => {
                let expected = matches!(model.front(), Some(Err(_)));
                assert_eq!([queue.error_is_next(), reader.error_is_next()], [expected; 2]);
            }
            Step::Clear => {
                queue.clear();
                model.drain(..).for_each(|entry| assert_eq!(reader.pop(), Some(entry)));
            }
        }
        assert_eq!([queue.len(), reader.len()], [model.len(); 2]);
        assert_eq!([queue.is_empty(), reader.is_empty()], [model.is_empty(); 2]);
        assert_eq!(queue.errors(), model.iter().filter(|entry| entry.is_err()).count());
        assert!(queue.iter().eq(model.iter().map(Result::as_ref)));
    }
}

#[test]
fn both_forms_agree_with_a_deque() {
    let _watchdog = tagwire_testkit::watchdog();
    let config =
        Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let result =
        TestRunner::new(config).run(&(0..8usize, vec(step(), 0..200)), |(capacity, steps)| {
            compare(capacity, steps);
            Ok(())
        });
    result.unwrap();
}

#[test]
fn each_feeder_keeps_its_order_through_overflow() {
    const FEEDERS: usize = 3;
    const EACH: usize = 20_000;
    let _watchdog = tagwire_testkit::watchdog();
    for capacity in [1, 64] {
        let (feeder, mut reader) = channel(capacity);
        thread::scope(|scope| {
            for source in 0..FEEDERS {
                let feeder = feeder.clone();
                scope.spawn(move || {
                    for detail in 0..EACH {
                        let completion = Completion { source: Some(source), detail };
                        match detail % 7 {
                            0 => feeder.push_error(Failure { completion, error: () }),
                            _ => feeder.push(completion),
                        }
                    }
                });
            }
            let mut next = [0; FEEDERS];
            while next != [EACH; FEEDERS] {
                let Some(entry) = reader.pop() else {
                    thread::yield_now();
                    continue;
                };
                let completion = entry.unwrap_or_else(|failure| failure.completion);
                let expected = &mut next[completion.source.unwrap()];
                assert_eq!((completion.detail, entry.is_err()), (*expected, *expected % 7 == 0));
                *expected += 1;
            }
        });
        assert!(reader.is_empty());
    }
}

#[test]
fn traffic_within_capacity_allocates_nothing_even_after_a_spill() {
    let _watchdog = tagwire_testkit::watchdog();
    let completion = Completion { source: Some(0u32), detail: 0u64 };
    let mut queue = CompletionQueue::<_, _, ()>::with_capacity(16);
    let (feeder, mut reader) = channel::<_, _, ()>(16);
    (0..100).for_each(|_| feeder.push(completion));
    assert_eq!(reader.read(usize::MAX).count(), 100);

    let allocations = count_allocations(|| {
        assert!(CompletionQueue::<u64, u32, ()>::new().is_empty());
        for _ in 0..100 {
            for _ in 0..16 {
                queue.push(completion);
                feeder.push(completion);
            }
            assert_eq!([queue.read(16).count(), reader.read(16).count()], [16; 2]);
        }
    });
    assert_eq!(allocations, 0);
}
