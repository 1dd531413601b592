//! Timing a workload in batches.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::pair::{CONTROL, Pair};
use super::workload::{Rounds, Workload};

const BATCHES: usize = 5;
const SHORTEST_BATCH: Duration = Duration::from_millis(10);
const LEAST_SAMPLES: u64 = 200;

/// All in nanoseconds. For a ping-pong, a message is half a round trip.
#[derive(Clone, Copy, Debug)]
pub(super) struct Measured {
    /// The time a message in the median batch.
    pub(super) per_message: f64,
    /// The cache-line hand-off just after that batch, on one host.
    pub(super) handoff: Option<f64>,
    pub(super) spread: Option<Spread>,
}

/// Of round trips that were timed one by one, which adds a reading of the clock to each.
#[derive(Clone, Copy, Debug)]
pub(super) struct Spread {
    pub(super) median: f64,
    pub(super) p99: f64,
}

/// Takes the median of five batches of at least 10 ms, after a warm-up.
pub(super) fn lead(pair: &mut Pair, workload: &Workload, percentiles: bool) -> Result<Measured> {
    let mut rounds = (workload.kind.prepare)(workload, pair)?;
    let mut timed = |count| batch(pair, count, |pair| rounds.run(pair, count));
    let mut count = 1;
    timed(count)?;
    while timed(count)?.0 < SHORTEST_BATCH {
        count *= 2;
    }
    let mut batches = (0..BATCHES).map(|_| timed(count)).collect::<Result<Vec<_>>>()?;
    batches.sort_by_key(|&(time, _)| time);
    let (time, handoff) = batches[BATCHES / 2];
    let per_message = nanos(time) / (count as f64 * workload.count as f64);
    let wanted = percentiles && workload.kind.is_ping_pong;
    let spread =
        wanted.then(|| spread(pair, &mut *rounds, count.max(LEAST_SAMPLES))).transpose()?;
    announce(pair, 0)?;
    rounds.finish(pair)?;
    Ok(Measured { per_message, handoff, spread })
}

pub(super) fn follow(pair: &mut Pair, workload: &Workload) -> Result<()> {
    let mut rounds = (workload.kind.prepare)(workload, pair)?;
    loop {
        let mut count = [0u64];
        pair.complete(|scope| scope.recv(CONTROL, &mut count).map(drop))?;
        if count == [0] {
            return rounds.finish(pair);
        }
        rounds.run(pair, count[0])?;
        pair.say_go()?;
        pair.probe.as_mut().map(|probe| probe.measure(false)).transpose()?;
    }
}

fn spread(pair: &mut Pair, rounds: &mut dyn Rounds, count: u64) -> Result<Spread> {
    let mut trips = Vec::with_capacity(count as usize);
    batch(pair, count, |pair| {
        let mut start = Instant::now();
        for _ in 0..count {
            rounds.run(pair, 1)?;
            let end = Instant::now();
            trips.push(end - std::mem::replace(&mut start, end));
        }
        Ok(())
    })?;
    trips.sort_unstable();
    let one_way = |percent: usize| nanos(trips[(trips.len() - 1) * percent / 100]) / 2.0;
    Ok(Spread { median: one_way(50), p99: one_way(99) })
}

/// Times `work`, which runs `count` rounds, and then the hand-off.
fn batch(
    pair: &mut Pair,
    count: u64,
    work: impl FnOnce(&mut Pair) -> Result<()>,
) -> Result<(Duration, Option<f64>)> {
    announce(pair, count)?;
    let start = Instant::now();
    work(pair)?;
    pair.await_go()?;
    let time = start.elapsed();
    Ok((time, pair.probe.as_mut().map(|probe| probe.measure(true)).transpose()?))
}

/// Zero rounds end the workload.
fn announce(pair: &mut Pair, count: u64) -> Result<()> {
    let (peer, count) = (pair.peer, [count]);
    pair.complete(|scope| scope.send(peer, CONTROL, &count).map(drop))
}

fn nanos(time: Duration) -> f64 {
    time.as_secs_f64() * 1e9
}
