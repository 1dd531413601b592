//! Counts how often a run reaches the paths and states that are easy to miss.

use std::fmt;
use std::ops::AddAssign;

macro_rules! cases {
    ($($case:ident: $name:literal,)*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Case { $($case),* }

        const NAMES: &[&str] = &[$($name),*];
    };
}

cases! {
    TinySend: "tiny sends",
    RunInOrder: "runs in order",
    RunInOrderWithData: "runs in order, with completion data",
    RunOutOfOrder: "runs out of order",
    RunOutOfOrderWithData: "runs out of order, with completion data",
    LongEager: "eager messages above 1 MiB",
    TakenOver: "reads that took over from a sender",
    QuietBesidePaused: "checks of progress beside a paused peer",
    NeverBack: "paused peers that never came back",
    Revived: "nodes whose peers came back with lapsed credit",
    AtEnvelopeLimit: "operations that waited at the envelope limit",
    AtBudget: "messages that waited for room in the budget",
    GaveUpLanding: "receives given up in mid-message",
    GaveUpAgain: "loops that gave up in mid-message more than once",
    GaveUpWhole: "receives given up with all of their message",
    GaveUpSend: "sends given up",
    GaveUpOnPaused: "sends to a paused peer given up",
    TakenBack: "operations taken back before they began",
    SourceReleased: "operations that let go of their source early",
    WholeTaken: "messages for receives that take only whole ones",
    Discarded: "waiting messages dropped",
    LockoutEnded: "lockouts ended",
    StridedSend: "strided sends",
    StridedReceive: "messages for strided receives",
    ListInPieces: "lists of ranges that took several pieces",
    ListRefused: "lists with a range beyond their region",
    ListGivenUp: "lists given up",
    ReplyDropped: "replies dropped because their receive was given up",
    WindowMapped: "accesses to mapped windows",
    WindowByAdapter: "windows attached through an adapter",
    AdapterSucceeded: "accesses that an adapter completed",
    AdapterFailed: "accesses that an adapter failed",
    AdapterAbandoned: "accesses given up on an adapter",
}

/// How often each case was reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Coverage([u64; NAMES.len()]);

impl Default for Coverage {
    fn default() -> Self {
        Self([0; NAMES.len()])
    }
}

impl Coverage {
    pub(crate) fn count(&mut self, case: Case) {
        self.0[case as usize] += 1;
    }

    /// Each case's name and count.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> {
        NAMES.iter().copied().zip(self.0)
    }
}

impl AddAssign for Coverage {
    fn add_assign(&mut self, more: Self) {
        self.0.iter_mut().zip(more.0).for_each(|(count, more)| *count += more);
    }
}

/// A line for each case.
impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().try_for_each(|(name, count)| writeln!(f, "{count:>12} {name}"))
    }
}
