//! The time to push a batch of 64 successes and read it back, on one thread.

use std::collections::VecDeque;
use std::hint::black_box;
use std::time::Duration;

use criterion::Criterion;
use tagwire_cq::{Completion, CompletionQueue, channel};

const BATCH: usize = 64;

fn batch() -> impl Iterator<Item = Completion<usize, u32>> {
    (0..BATCH).map(|detail| Completion { source: Some(1), detail })
}

fn main() {
    let mut c = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
        .sample_size(20)
        .configure_from_args();

    let mut deque = VecDeque::new();
    c.bench_function("vec-deque/pop", |b| {
        b.iter(|| {
            batch().for_each(|completion| deque.push_back(completion));
            while let Some(completion) = deque.pop_front() {
                black_box(completion.detail);
            }
        });
    });

    let mut queue = CompletionQueue::<_, _, String>::new();
    c.bench_function("queue/pop", |b| {
        b.iter(|| {
            batch().for_each(|completion| queue.push(completion));
            while let Some(Ok(completion)) = queue.pop() {
                black_box(completion.detail);
            }
        });
    });
    c.bench_function("queue/read", |b| {
        b.iter(|| {
            batch().for_each(|completion| queue.push(completion));
            queue.read(BATCH).map(|completion| black_box(completion.detail)).sum::<usize>()
        });
    });

    for (name, capacity) in [("channel/read", BATCH), ("channel/spill", 1)] {
        let (feeder, mut reader) = channel::<_, _, String>(capacity);
        c.bench_function(name, |b| {
            b.iter(|| {
                batch().for_each(|completion| feeder.push(completion));
                reader.read(BATCH).map(|completion| black_box(completion.detail)).sum::<usize>()
            });
        });
    }
    c.final_summary();
}
