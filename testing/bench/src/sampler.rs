//! Takes the sides of a comparison in turn, and keeps the rounds taken at one core distance.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::thread::{sched_getaffinity, sched_setaffinity};

use crate::cores::Cores;
use crate::handoff::Probe;
use crate::partner::{Channel, Partner};
use crate::row::{Row, number};

/// Hand-off times within this factor of each other count as one distance.
const SAME_DISTANCE: f64 = 1.5;
const LEAST_ROUNDS: usize = 5;
const LEAST_TIME: Duration = Duration::from_millis(400);
const MOST_TIME: Duration = Duration::from_secs(5);

/// A value for each side, and the hand-off times before and after.
type Round<const N: usize> = ([f64; N], [f64; 2]);

#[derive(Debug)]
pub(crate) struct Sampler {
    pub(crate) cores: Cores,
    probe: Probe,
    prober: Partner,
}

impl Sampler {
    pub(crate) fn new() -> Result<Self> {
        let (cores, probe) = (Cores::take()?, Probe::create()?);
        let mut prober = cores.partner_on_second()?;
        prober.order(format_args!("probe {}", probe.path()))?;
        Ok(Self { cores, probe, prober })
    }

    /// With this process on the first core and a partner on the second.
    pub(crate) fn with_partner() -> Result<(Self, Partner)> {
        let sampler = Self::new()?;
        sampler.cores.stay_on_first()?;
        let partner = sampler.cores.partner_on_second()?;
        Ok((sampler, partner))
    }

    /// `sample` measures the side that it is given. The side that goes first rotates.
    pub(crate) fn compare<const N: usize>(
        &mut self,
        mut sample: impl FnMut(usize) -> Result<f64>,
    ) -> Result<Samples<N>> {
        (0..N).try_for_each(|side| sample(side).map(drop))?;
        let (start, mut rounds, mut before) = (Instant::now(), Vec::new(), self.hand_off()?);
        loop {
            let mut values = [0.0; N];
            for side in (0..N).map(|step| (step + rounds.len()) % N) {
                values[side] = sample(side)?;
            }
            let after = self.hand_off()?;
            rounds.push((values, [std::mem::replace(&mut before, after), after]));
            if start.elapsed() < LEAST_TIME {
                continue;
            }
            let samples = Samples::at_usual_distance(&rounds);
            if samples.kept.len() >= LEAST_ROUNDS {
                return Ok(samples);
            }
            ensure!(
                start.elapsed() < MOST_TIME || rounds.len() < 4 * LEAST_ROUNDS,
                "the hand-off time between the cores keeps changing; run nothing else meanwhile"
            );
        }
    }

    fn hand_off(&mut self) -> Result<f64> {
        let allowed = sched_getaffinity(None)?;
        self.cores.stay_on_first()?;
        self.prober.channel.say("")?;
        let nanoseconds = self.probe.measure(true)?;
        sched_setaffinity(None, &allowed)?;
        Ok(nanoseconds)
    }
}

/// The other half of the probe.
pub(crate) fn follow(channel: &mut Channel, path: &str) -> Result<()> {
    let mut probe = Probe::open(path)?;
    while channel.hear().is_ok() {
        probe.measure(false)?;
    }
    Ok(())
}

#[derive(Debug)]
pub(crate) struct Samples<const N: usize> {
    kept: Vec<[f64; N]>,
    hand_off: f64,
}

impl<const N: usize> Samples<N> {
    fn at_usual_distance(rounds: &[Round<N>]) -> Self {
        let hand_off = median(rounds.iter().flat_map(|round| round.1));
        let is_usual = |it: &f64| (it / hand_off).max(hand_off / it) < SAME_DISTANCE;
        let kept = rounds.iter().filter(|round| round.1.iter().all(is_usual));
        Self { kept: kept.map(|round| round.0).collect(), hand_off }
    }

    pub(crate) fn median(&self, side: usize) -> f64 {
        median(self.kept.iter().map(|round| round[side]))
    }

    /// A row with a value that was measured at this distance.
    pub(crate) fn row(&self, what: &str, value: f64, unit: &'static str) -> Row {
        Row::new(what, value, unit).note(format!("hand-off {:.0} ns", self.hand_off))
    }

    /// The median, over the rounds, of one side's nanoseconds to another's.
    pub(crate) fn ratio_of(&self, what: &str, other: usize, base: usize) -> Row {
        let ratio = median(self.kept.iter().map(|round| round[other] / round[base]));
        let [base, other] = [base, other].map(|side| number(self.median(side)));
        let note = format!("{other} ns against {base} ns; hand-off {:.0} ns", self.hand_off);
        Row::new(what, ratio, "x").note(note)
    }
}

impl Samples<2> {
    /// The second side against the first.
    pub(crate) fn ratio(&self, what: &str) -> Row {
        self.ratio_of(what, 1, 0)
    }
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_at_another_distance_or_across_a_move_are_left_out() {
        let _watchdog = tagwire_testkit::watchdog();
        let samples = Samples::at_usual_distance(&[
            ([1.0], [60.0, 65.0]),
            ([2.0], [65.0, 58.0]),
            ([3.0], [58.0, 260.0]),
            ([4.0], [260.0, 250.0]),
        ]);
        assert_eq!(samples.kept, [[1.0], [2.0]]);
    }
}
