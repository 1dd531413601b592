//! Heat spreading in a square plate whose edges are held at zero. Each rank has a band of rows, and
//! trades its outer rows with its neighbours before every step.
//!
//! ```sh
//! cargo build --example heat -p tagwire-job && tagwire run -n 4 target/debug/examples/heat
//! ```
//!
//! The result is checked against the exact one, and its digest is the same for any number of ranks.

use std::error::Error;
use std::f64::consts::PI;

use tagwire_job::Job;
use tagwire_job::tagwire::{self, Tag};

/// Cells along a side, within the edges.
const SIDE: usize = 96;
const WIDTH: usize = SIDE + 2;
const STEPS: i32 = 300;
/// The share of a difference in temperature that flows in one step. Stable up to a quarter.
const FLOW: f64 = 0.2;
/// The plate starts as a sum of these: half waves down, half waves across, and height.
const WAVES: [(f64, f64, f64); 2] = [(1.0, 1.0, 100.0), (4.0, 3.0, 30.0)];
const HALO: Tag = Tag(1);

fn main() -> Result<(), Box<dyn Error>> {
    let mut job = Job::join()?;
    if job.size() > SIDE {
        return Err(format!("{SIDE} rows are too few for {} ranks", job.size()).into());
    }
    // The band's rows, with one more above and below: a neighbour's row, or the plate's edge.
    let first = SIDE * job.rank() / job.size();
    let rows = SIDE * (job.rank() + 1) / job.size() - first;
    let own_cells = || (1..=rows).flat_map(|row| (1..=SIDE).map(move |column| (row, column)));
    let mut band = vec![[0.0; WIDTH]; rows + 2];
    own_cells().for_each(|(row, column)| band[row][column] = exact(first + row, column, 0));

    let mut next = band.clone();
    for _ in 0..STEPS {
        trade_halos(&mut job, &mut band)?;
        for (row, column) in own_cells() {
            let vertical = band[row - 1][column] + band[row + 1][column];
            let around = vertical + band[row][column - 1] + band[row][column + 1];
            next[row][column] = band[row][column] + FLOW * (around - 4.0 * band[row][column]);
        }
        std::mem::swap(&mut band, &mut next);
    }

    let (mut peak_and_error, mut digest) = ([0.0f64; 2], [0u64]);
    for (row, column) in own_cells() {
        let heat = band[row][column];
        let error = (heat - exact(first + row, column, STEPS)).abs();
        peak_and_error = [peak_and_error[0].max(heat), peak_and_error[1].max(error)];
        digest[0] = digest[0].wrapping_add(heat.to_bits());
    }
    job.all_reduce(&mut peak_and_error, f64::max)?;
    job.all_reduce(&mut digest, u64::wrapping_add)?;
    let ([peak, error], [digest]) = (peak_and_error, digest);
    assert!(error < 1e-9, "the result is off by {error}");
    if job.rank() == 0 {
        println!("after {STEPS} steps: peak {peak:.6}, error {error:.1e}, digest {digest:016x}");
    }
    Ok(job.finish()?)
}

fn trade_halos(job: &mut Job, band: &mut [[f64; WIDTH]]) -> tagwire::Result<()> {
    let above = job.rank().checked_sub(1).and_then(|rank| job.peer(rank).ok());
    let below = job.peer(job.rank() + 1).ok();
    let [top, own @ .., bottom] = band else { unreachable!("a band has two halos") };
    let sides = [(above, &own[0], top), (below, &own[own.len() - 1], bottom)];
    // The scope ends when all four transfers have.
    job.scope(|scope| {
        for (neighbour, edge, halo) in sides {
            let Some(neighbour) = neighbour else { continue };
            scope.recv((neighbour, HALO), halo)?;
            scope.send(neighbour, HALO, edge)?;
        }
        Ok(())
    })
}

/// A step scales each sine wave by a factor of its own, and keeps its shape.
fn exact(row: usize, column: usize, steps: i32) -> f64 {
    let wave = |(down, across, height): (f64, f64, f64)| {
        let [down, across] = [down, across].map(|half_waves| half_waves * PI / (SIDE + 1) as f64);
        let factor = 1.0 + FLOW * (2.0 * down.cos() + 2.0 * across.cos() - 4.0);
        height * factor.powi(steps) * (down * row as f64).sin() * (across * column as f64).sin()
    };
    WAVES.into_iter().map(wave).sum()
}
