//! The time for one message: queueing an entry and matching it.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::Criterion;
use tagwire_tag_match::{Envelope, Ignore, Pattern, Posted, Tag, Unexpected};

fn envelope(id: u64) -> Envelope<u32> {
    Envelope { source: 1, tag: Tag(id << 16 | 7) }
}

fn pattern(id: u64, masked: bool) -> Pattern<u32> {
    let ignore = if masked { Ignore(0xffff) } else { Ignore::NONE };
    Pattern { source: (!masked).then_some(1), tag: envelope(id).tag, ignore }
}

fn order(name: &str, depth: u32) -> Vec<u32> {
    let mut ids: Vec<u32> = (0..depth).collect();
    match name {
        "reverse" => ids.reverse(),
        "shuffled" => {
            let mut state = 1u64;
            for i in 1..ids.len() {
                state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                ids.swap(i, (state >> 33) as usize % (i + 1));
            }
        }
        _ => {}
    }
    ids
}

/// Times whole rounds and scales the result to `messages`. Each round gets fresh tags, so that the
/// branch predictor cannot learn the collisions of a shallow queue.
fn time(messages: u64, depth: u32, next_id: &mut u64, mut round: impl FnMut(u64)) -> Duration {
    let rounds = messages.div_ceil(depth.into());
    let start = Instant::now();
    for _ in 0..rounds {
        round(*next_id);
        *next_id += u64::from(depth);
    }
    start.elapsed().mul_f64(messages as f64 / (rounds * u64::from(depth)) as f64)
}

fn fill_and_drain(c: &mut Criterion, name: &str, depth: u32, masked: bool) {
    let order = order(name, depth);
    let case = format!("{}/{name}/{depth}", if masked { "masked" } else { "exact" });
    let mut next_id = 0;

    let mut queue = Posted::new();
    c.bench_function(&format!("posted/{case}"), |b| {
        b.iter_custom(|messages| {
            time(messages, depth, &mut next_id, |base| {
                for i in 0..depth {
                    queue.push(pattern(base + u64::from(i), masked), i);
                }
                black_box(&mut queue);
                for &i in &order {
                    assert!(queue.take(envelope(base + u64::from(i))) == Some(i));
                }
            })
        });
    });

    let mut queue = Unexpected::new();
    c.bench_function(&format!("unexpected/{case}"), |b| {
        b.iter_custom(|messages| {
            time(messages, depth, &mut next_id, |base| {
                for i in 0..depth {
                    queue.push(envelope(base + u64::from(i)), i);
                }
                black_box(&mut queue);
                for &i in &order {
                    let found = queue.take(pattern(base + u64::from(i), masked));
                    assert!(found.is_some_and(|(_, id)| id == i));
                }
            })
        });
    });
}

fn main() {
    let mut c = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
        .sample_size(20)
        .configure_from_args();
    for depth in [1, 64] {
        fill_and_drain(&mut c, "in-order", depth, false);
    }
    for masked in [false, true] {
        for name in ["reverse", "shuffled"] {
            for depth in [1_000, 4_096, 100_000] {
                fill_and_drain(&mut c, name, depth, masked);
            }
        }
    }
    c.final_summary();
}
