//! The algorithms, as schedules: lists of one rank's steps, made without I/O.
//!
//! An algorithm says what to send, receive and combine, in order. The [`Planner`] adds a wait
//! wherever a step touches memory that a transfer still uses, so everything else overlaps. Between
//! two ranks, receives must come in the order of their sends, and no algorithm may count on a send
//! ending before its receive is posted.

mod all_reduce;
mod all_to_all;
mod by_cells;
mod gather;
mod memory;
mod planner;
mod tree;

pub(crate) use memory::{Area, Blocks, Span};
pub(crate) use planner::Planner;

/// Long data moves in pieces of this many bytes, which stay in the cache between a receive and its
/// reduction.
const PIECE: usize = 128 << 10;
/// The longest message that shared memory carries in one frame, and so copies whole in the call that
/// posts it.
const FRAME: usize = 16 << 10;
/// Up to this many bytes for all ranks together, fewer messages are worth copying in scratch.
const SMALL_TOTAL: usize = 256 << 10;
/// In a group of up to this many, a rank may talk to all the others at once.
pub(crate) const FEW: usize = 8;
/// How many cells a rank holds for each other rank.
pub(crate) const CELLS: usize = 4;

/// How many bytes a cell takes in a group of `size`. A rank's cells then take at most 2 MiB.
pub(crate) const fn cell_len(size: usize) -> usize {
    if size <= 5 { 128 << 10 } else { 64 << 10 }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    /// Starts a transfer, which has its slot until it is awaited.
    Send {
        to: usize,
        slot: usize,
        from: Span,
    },
    Recv {
        from: usize,
        slot: usize,
        into: Span,
    },
    Await {
        slot: usize,
    },
    /// Copies a piece into a cell, and gives that away.
    Put {
        to: usize,
        from: Span,
    },
    /// Waits for a rank's next piece, which is then its [`Area::Cell`].
    Take {
        from: usize,
        len: usize,
    },
    /// Counts a rank's next piece as taken, without waiting for it.
    Pass {
        from: usize,
    },
    /// Lets the worker do its other work, since cells may never make an operation wait.
    Pause,
    Copy {
        from: Span,
        into: Span,
    },
    /// `into` is one of the others, or apart from both.
    Combine {
        lower: Span,
        upper: Span,
        into: Span,
    },
    Divide {
        span: Span,
        by: usize,
    },
    /// Moves the input and the output on by `stride` bytes, and starts again until `laps` are done.
    Repeat {
        laps: usize,
        stride: usize,
    },
}

#[derive(Debug, Default)]
pub(crate) struct Schedule {
    /// They await every transfer that they start.
    pub(crate) steps: Vec<Step>,
    pub(crate) slots: usize,
    /// In bytes.
    pub(crate) scratch: usize,
}

/// Where a rank is in its group.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout<'a> {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) placement: &'a Placement,
}

/// Where a group's ranks run. It is the same on all of them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Placement {
    /// Equal for ranks that share a host. Empty if that is not known.
    pub(crate) hosts: Vec<u64>,
    /// Each has a core to itself.
    pub(crate) has_cores: bool,
    /// They are few, and have mapped each other's cells.
    pub(crate) has_cells: bool,
}

/// The powers of two below `size`.
pub(crate) fn distances(size: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..size.next_power_of_two().ilog2()).map(|bit| 1 << bit)
}
