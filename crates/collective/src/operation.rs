//! The operations, as values that any style of call can carry out.

use std::time::Duration;

use tagwire::{Buffer, Plain, Result};

use crate::call::{Call, Combining, Kind};
use crate::element::Type;
use crate::reduction::How;
use crate::{Element, Reduction, Source, Target, invalid};

/// An operation and its memory, for [`Group::run`](crate::Group::run) or, if it borrows nothing,
/// [`Group::start`](crate::Group::start).
///
/// As it is made, it works in place and on blocks of equal length. [`Collective::input`] and
/// [`Collective::counts`] change that.
#[derive(Debug)]
#[must_use = "an operation does nothing until a group runs or starts it"]
pub struct Collective<'a> {
    kind: Kind,
    root: usize,
    pub(crate) target: Target<'a>,
    pub(crate) source: Option<Source<'a>>,
    pub(crate) reduction: Option<Reduction<'a>>,
    pub(crate) counts: Option<Box<Counts>>,
    pub(crate) timeout: Option<Duration>,
    /// In place of the memory's own.
    element: Option<Element>,
}

/// In elements, by rank.
#[derive(Debug, Default)]
pub(crate) struct Counts {
    pub(crate) blocks: Option<Vec<usize>>,
    pub(crate) input: Option<Vec<usize>>,
}

/// Ends when every rank has begun it.
#[inline(always)]
pub fn barrier() -> Collective<'static> {
    Collective::new(Kind::Barrier, 0, (&mut [0u8; 0]).into(), None)
}

/// Copies `root`'s `data` into that of every other rank.
#[doc(alias = "bcast")]
#[inline(always)]
pub fn broadcast<'a>(root: usize, data: impl Into<Target<'a>>) -> Collective<'a> {
    Collective::new(Kind::Broadcast, root, data.into(), None)
}

/// Combines each element over all ranks, into `root`'s `data`. That of the others is not changed;
/// with an [input](Collective::input) it is not used, and may be empty.
#[inline(always)]
pub fn reduce<'a>(
    root: usize,
    data: impl Into<Target<'a>>,
    by: impl Into<Reduction<'a>>,
) -> Collective<'a> {
    Collective::new(Kind::Reduce, root, data.into(), Some(by.into()))
}

/// Combines each element over all ranks, into every rank's `data`.
#[doc(alias = "allreduce")]
#[inline(always)]
pub fn all_reduce<'a>(data: impl Into<Target<'a>>, by: impl Into<Reduction<'a>>) -> Collective<'a> {
    Collective::new(Kind::AllReduce, 0, data.into(), Some(by.into()))
}

/// Joins every rank's block in `root`'s `data`, in the order of the ranks.
///
/// A rank's block is its [input](Collective::input), and then `data` may be empty except at the
/// root. In place, the root's block is in its position already, and another rank's is its `data`.
#[doc(alias = "gatherv")]
#[inline(always)]
pub fn gather<'a>(root: usize, data: impl Into<Target<'a>>) -> Collective<'a> {
    Collective::new(Kind::Gather, root, data.into(), None)
}

/// Puts one block of `root`'s [input](Collective::input) in each rank's `data`. In place, the
/// blocks are the root's `data`, which is not changed.
#[doc(alias = "scatterv")]
#[inline(always)]
pub fn scatter<'a>(root: usize, data: impl Into<Target<'a>>) -> Collective<'a> {
    Collective::new(Kind::Scatter, root, data.into(), None)
}

/// Joins every rank's block in every rank's `data`. A rank's block is its
/// [input](Collective::input), or else is in its position already.
#[doc(alias("allgather", "allgatherv"))]
#[inline(always)]
pub fn all_gather<'a>(data: impl Into<Target<'a>>) -> Collective<'a> {
    Collective::new(Kind::AllGather, 0, data.into(), None)
}

/// Block `i` of rank `j`'s [input](Collective::input) becomes block `j` of rank `i`'s `data`.
/// If one rank works in place, all must.
#[doc(alias("alltoall", "alltoallv"))]
#[inline(always)]
pub fn all_to_all<'a>(data: impl Into<Target<'a>>) -> Collective<'a> {
    Collective::new(Kind::AllToAll, 0, data.into(), None)
}

/// Combines block `i` of every rank's [input](Collective::input) into rank `i`'s `data`. In place,
/// `data` has all the blocks, and only this rank's is changed.
#[inline(always)]
pub fn reduce_scatter<'a>(
    data: impl Into<Target<'a>>,
    by: impl Into<Reduction<'a>>,
) -> Collective<'a> {
    Collective::new(Kind::ReduceScatter, 0, data.into(), Some(by.into()))
}

/// Combines each element over this rank and the lower ones.
#[doc(alias = "prefix sum")]
#[inline(always)]
pub fn scan<'a>(data: impl Into<Target<'a>>, by: impl Into<Reduction<'a>>) -> Collective<'a> {
    Collective::new(Kind::Scan, 0, data.into(), Some(by.into()))
}

/// Combines each element over the lower ranks. Rank 0's `data` is not changed.
#[doc(alias = "exscan")]
#[inline(always)]
pub fn exclusive_scan<'a>(
    data: impl Into<Target<'a>>,
    by: impl Into<Reduction<'a>>,
) -> Collective<'a> {
    Collective::new(Kind::ExclusiveScan, 0, data.into(), Some(by.into()))
}

impl<'a> Collective<'a> {
    #[inline(always)]
    fn new(kind: Kind, root: usize, target: Target<'a>, reduction: Option<Reduction<'a>>) -> Self {
        let (source, counts, timeout, element) = (None, None, None, None);
        Self { kind, root, target, source, reduction, counts, timeout, element }
    }

    /// Takes what this rank contributes from `input`, which is never changed.
    #[inline(always)]
    pub fn input(mut self, input: impl Into<Source<'a>>) -> Self {
        self.source = Some(input.into());
        self
    }

    /// Makes the blocks uneven: one count of elements for each rank, with no gaps between blocks.
    ///
    /// If one rank gives counts, all must. For [`gather`] and [`scatter`] only the root's are read.
    /// For [`all_to_all`] they describe `data`, and [`Collective::input_counts`] the input.
    pub fn counts(mut self, counts: impl Into<Vec<usize>>) -> Self {
        self.counts.get_or_insert_default().blocks = Some(counts.into());
        self
    }

    /// For [`all_to_all`]: how many elements of the input go to each rank.
    pub fn input_counts(mut self, counts: impl Into<Vec<usize>>) -> Self {
        self.counts.get_or_insert_default().input = Some(counts.into());
        self
    }

    /// Takes the memory for elements of this type, of any alignment. A [`Buffer`] is otherwise
    /// taken for bytes.
    #[inline(always)]
    pub fn element(mut self, element: Element) -> Self {
        self.element = Some(element);
        self
    }

    /// How long it may take from its start; by default it has no limit. When the time runs out,
    /// the group fails on every rank, with `TimedOut`.
    #[inline(always)]
    pub fn timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.timeout = timeout.into();
        self
    }

    /// Its `data` and its input, as far as it owns them.
    pub fn into_buffers(self) -> (Option<Buffer>, Option<Buffer>) {
        let input = self.source.and_then(|source| source.0.owner);
        (self.target.memory.owner.map(|it| *it), input.map(|it| *it))
    }

    /// The vector that was its `data`.
    pub fn into_vec<T: Plain>(self) -> Result<Vec<T>> {
        let vector = self.into_buffers().0.and_then(|buffer| buffer.into_vec().ok());
        vector.ok_or_else(|| invalid("its data was no `Vec` of this type; use `into_buffers`"))
    }

    /// All that its plan depends on, apart from counts.
    #[inline(always)]
    pub(crate) fn call(&self) -> Call {
        let (output, input) = (&self.target.memory, self.source.as_ref().map(|it| &it.0));
        let element = self.element.map_or(output.element, Type::from);
        let mut has_one_type =
            self.element.is_some() || input.is_none_or(|it| it.element == element);
        let combining = match &self.reduction {
            None => Combining::None,
            Some(Reduction(How::BuiltIn(op))) => Combining::BuiltIn(*op),
            Some(Reduction(How::Custom(custom))) => {
                has_one_type &= custom.element == element;
                Combining::Custom
            }
        };
        Call {
            kind: self.kind,
            root: self.root,
            element,
            combining,
            output: output.len,
            input: input.map(|it| it.len),
            has_one_type,
            is_writable: !self.target.is_read_only,
        }
    }
}
