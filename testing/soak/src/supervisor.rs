//! Chooses the faults, and judges what is left at the end.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use rustix::process::Signal;

use crate::crew::{Crew, TRANSPORTS};
use crate::talk::{Footprint, Order, Report, Tally};

/// The first members are only ever stopped, so that a leak adds up in them.
const SURVIVORS: usize = 2;
/// The buffers that an endpoint keeps for reuse, and the allocator's scraps.
const RESIDENT_SLACK: usize = 2 << 20;

#[derive(Default)]
struct Faults {
    kills: u32,
    closes: u32,
    stops: u32,
}

pub(crate) fn run(time: Duration, seed: u64) -> Result<()> {
    let (mut random, mut faults) = (Rng::with_seed(seed), Faults::default());
    let mut crew = Crew::start(random.fork())?;
    // The baseline comes after a warm-up, in which tables reach their working size.
    disturb(&mut crew, &mut random, time / 10, &mut faults)?;
    let baseline = settle(&mut crew)?;
    (0..TRANSPORTS.len()).try_for_each(|place| crew.order(place, Order::Work))?;
    disturb(&mut crew, &mut random, time - time / 10, &mut faults)?;
    let end = settle(&mut crew)?;

    let (Faults { kills, closes, stops }, Tally { messages, accesses, bytes }) =
        (faults, crew.tally);
    println!("seed {seed}, {time:?}: {kills} kills, {closes} closes, {stops} stops");
    println!("checked {messages} messages, {accesses} remote accesses, {} MiB", bytes >> 20);
    println!("{} links were lost, each to a process that had been ended", crew.losses);
    for (place, (before, after)) in baseline.iter().zip(&end).enumerate().take(SURVIVORS) {
        println!(
            "survivor on {}: descriptors {} -> {}, resident {} -> {} KiB",
            TRANSPORTS[place],
            before.descriptors,
            after.descriptors,
            before.resident >> 10,
            after.resident >> 10
        );
        ensure!(after.descriptors == before.descriptors, "descriptors have leaked");
        ensure!(after.resident <= before.resident + RESIDENT_SLACK, "memory has leaked");
    }
    println!("no hang, no wrong or repeated byte, and no leak");
    Ok(())
}

/// From one millisecond to a second, each power of two as likely, so that set-up is hit too.
fn pause(random: &mut Rng) -> Duration {
    Duration::from_secs_f64((10.0 * random.f64()).exp2() / 1000.0)
}

fn disturb(crew: &mut Crew, random: &mut Rng, time: Duration, faults: &mut Faults) -> Result<()> {
    let end = Instant::now() + time;
    while Instant::now() < end {
        crew.watch(pause(random))?;
        let (stopped, ended) =
            (random.usize(..TRANSPORTS.len()), random.usize(SURVIVORS..TRANSPORTS.len()));
        let (stops, kills) = match random.u8(..10) {
            0 => {
                faults.closes += 1;
                crew.replace(ended, false, pause(random))?;
                continue;
            }
            1..5 => (false, true),
            5..8 => (true, false),
            _ => (true, true),
        };
        if stops {
            faults.stops += 1;
            crew.signal(stopped, Signal::STOP)?;
            crew.watch(pause(random))?;
        }
        if kills {
            faults.kills += 1;
            crew.replace(ended, true, pause(random))?;
        }
        crew.signal(stopped, Signal::CONT)?;
    }
    Ok(())
}

/// Has everybody reach everybody and finish, then drop their links and measure themselves.
fn settle(crew: &mut Crew) -> Result<Vec<Footprint>> {
    crew.ask(Order::Drain)?;
    let footprint = |answer| match answer {
        Report::Resting(footprint) => Ok(footprint),
        other => bail!("{other:?} does not answer the order to rest"),
    };
    crew.ask(Order::Rest)?.into_iter().map(footprint).collect()
}
