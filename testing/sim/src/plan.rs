//! What a seed decides before the first step. Each leaves most features out, so that the rest meet
//! often.

use fastrand::Rng;
use tagwire_engine::Limits;

use crate::memory::MAX_LEN;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Progress,
    Pump,
    Relieve,
    Dial,
    Collect,
    Settle,
    Send,
    Burst,
    Stream,
    Access,
    Receive,
    Probe,
    Cancel,
    Recall,
    Retract,
    SendImpatiently,
    ReceiveImpatiently,
    Pause,
    Expire,
    AwaitReply,
    Discard,
    RaiseLimit,
    Count,
    Quiesce,
    Deregister,
    CloseLink,
    Abort,
    CloseEndpoint,
    Crash,
}

/// Each step's weight, and the percentage of seeds that have it.
const STEPS: [(Step, usize, u8); 29] = [
    (Step::Progress, 400, 100),
    (Step::Pump, 200, 100),
    (Step::Relieve, 30, 70),
    (Step::Dial, 100, 100),
    (Step::Collect, 60, 100),
    (Step::Settle, 4, 70),
    (Step::Send, 120, 95),
    (Step::Burst, 3, 30),
    (Step::Stream, 6, 35),
    (Step::Access, 80, 50),
    (Step::Receive, 120, 90),
    (Step::Probe, 40, 50),
    (Step::Cancel, 30, 40),
    (Step::Recall, 15, 25),
    (Step::Retract, 50, 25),
    (Step::SendImpatiently, 12, 20),
    (Step::ReceiveImpatiently, 12, 25),
    (Step::Pause, 6, 45),
    (Step::Expire, 30, 50),
    (Step::AwaitReply, 15, 20),
    (Step::Discard, 25, 20),
    (Step::RaiseLimit, 3, 10),
    (Step::Count, 20, 30),
    (Step::Quiesce, 20, 30),
    (Step::Deregister, 10, 30),
    (Step::CloseLink, 2, 15),
    (Step::Abort, 2, 15),
    (Step::CloseEndpoint, 1, 15),
    (Step::Crash, 1, 15),
];

const THRESHOLDS: [usize; 12] = [0, 8, 64, 128, 448, 896, 992, 1016, 1024, 2048, 4096, 8192];

#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) endpoints: usize,
    pub(crate) steps: usize,
    weights: Vec<(Step, usize)>,
    /// The percentages of operations that have these traits.
    pub(crate) fenced: u8,
    pub(crate) acknowledged: u8,
    pub(crate) special_receives: u8,
    pub(crate) only_whole: u8,
    pub(crate) late_injects: u8,
    long: u8,
    huge: bool,
    /// Huge messages may be eager: links are far, and engines have features and the usual limits.
    pub(crate) distant: bool,
    /// The percentage of a dial's steps that fail.
    pub(crate) failing_dials: u8,
    /// Completions are read late, not after each step.
    pub(crate) lazy: bool,
    tight: bool,
    pub(crate) tags: u64,
}

impl Plan {
    pub(crate) fn new(rng: &mut Rng) -> Self {
        let endpoints = match rng.usize(..1000) {
            0 => pick(rng, &[300, 1000]),
            1..20 => rng.usize(7..64),
            20..100 => rng.usize(7..20),
            100..500 => rng.usize(3..7),
            _ => 2,
        };
        let weights = STEPS.iter().filter_map(|&(step, weight, share)| {
            if chance(rng, share) { Some((step, weight * rng.usize(1..4))) } else { None }
        });
        let mut plan = Self {
            weights: weights.collect(),
            endpoints,
            steps: pick(rng, &[100, 400, 400, 1200]) + 30 * endpoints,
            fenced: pick(rng, &[0, 0, 5, 30]),
            acknowledged: pick(rng, &[0, 20, 70]),
            special_receives: pick(rng, &[0, 30, 80]),
            only_whole: pick(rng, &[0, 0, 0, 0, 30, 100]),
            late_injects: pick(rng, &[0, 0, 0, 20]),
            long: pick(rng, &[0, 5, 25]),
            huge: endpoints < 7 && chance(rng, 3),
            distant: false,
            failing_dials: pick(rng, &[0, 0, 0, 10]),
            lazy: chance(rng, 25),
            tight: chance(rng, 65),
            tags: pick(rng, &[1, 2, 4]),
        };
        plan.distant = plan.huge && chance(rng, 70);
        plan
    }

    pub(crate) fn has(&self, step: Step) -> bool {
        self.weights.iter().any(|&(it, _)| it == step)
    }

    pub(crate) fn step(&self, rng: &mut Rng) -> Step {
        let mut left = rng.usize(..self.weights.iter().map(|&(_, weight)| weight).sum::<usize>());
        for &(step, weight) in &self.weights {
            let Some(rest) = left.checked_sub(weight) else { return step };
            left = rest;
        }
        unreachable!("the draw is below the sum")
    }

    pub(crate) fn limits(&self, rng: &mut Rng) -> Limits {
        let mut limits = Limits::default();
        if self.tight && !self.distant {
            limits.budget = pick(rng, &[0, 100, 1024, 16 << 10, 256 << 10, limits.budget]);
            limits.envelopes = pick(rng, &[1, 2, 3, 8, 9, 16, 24, 100, limits.envelopes]);
            limits.send_queue = pick(rng, &[1, 4, limits.send_queue, limits.send_queue]);
        }
        limits
    }

    /// A length in bytes, mostly next to a threshold.
    pub(crate) fn len(&self, rng: &mut Rng) -> usize {
        let near = if self.huge && chance(rng, 8) {
            pick(rng, &[256 << 10, 1 << 20, (1 << 20) - 32, MAX_LEN, MAX_LEN, MAX_LEN])
        } else if chance(rng, self.long) {
            pick(rng, &[4064, 8160, 16 << 10, 16 << 10, 32 << 10, 40_000])
        } else if rng.bool() {
            pick(rng, &THRESHOLDS)
        } else {
            let most = pick(rng, &[64, 3000]);
            rng.usize(..most)
        };
        (near + rng.usize(..3)).saturating_sub(1).min(MAX_LEN)
    }
}

pub(crate) fn chance(rng: &mut Rng, percent: u8) -> bool {
    rng.u8(..100) < percent
}

pub(crate) fn pick<T: Copy>(rng: &mut Rng, from: &[T]) -> T {
    from[rng.usize(..from.len())]
}

/// An index below `len`, mostly among the last few.
pub(crate) fn recent(rng: &mut Rng, len: usize) -> Option<usize> {
    let reach = pick(rng, &[2, 8, 40]).min(len);
    (len > 0).then(|| len - 1 - rng.usize(..reach))
}
