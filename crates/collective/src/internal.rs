//! Plumbing for `tagwire-job`, which pins this crate's exact version. It may change in any release.

use tagwire::{Peer, Plain, Result, Worker};

use crate::host::Host;
use crate::{Group, Ranks, Reduction, all_reduce};

/// The ranks of something that is no group.
pub fn ranks(rank: usize, peers: Vec<Peer>) -> Ranks {
    Ranks::new(rank, peers)
}

/// Whether any group's call has told the program of a lost rank, or has agreed on a failure.
pub fn has_reported_loss(worker: &mut Worker) -> bool {
    worker.visit(|driver, _| driver.has_reported_loss) == Ok(true)
}

/// An all-reduce in place by a function that stays on this thread.
pub fn all_reduce_here<T: Plain + Copy>(
    group: &Group,
    worker: &mut Worker,
    data: &mut [T],
    combine: impl FnMut(T, T) -> T,
) -> Result<()> {
    struct Here<F>(F);
    // SAFETY: only the worker's owner calls it, which is this thread until the operation has ended.
    unsafe impl<F> Send for Here<F> {}

    let mut here = Here(combine);
    let reduction = Reduction::new(move |lower, upper| {
        // Makes the closure take the wrapper, and not only its field.
        let here = &mut here;
        (here.0)(lower, upper)
    });
    group.run(worker, all_reduce(data, reduction))
}
