//! Every operation as a plain function of all ranks' inputs. The simulation uses this too.

use tagwire_collective::*;

/// What one rank passes, and what its data must hold afterwards.
pub(crate) struct Trial<T> {
    pub(crate) operation: Collective<'static>,
    pub(crate) expected: Vec<T>,
    pub(crate) input: Option<Vec<T>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Broadcast,
    Reduce,
    AllReduce,
    Gather,
    Scatter,
    AllGather,
    AllToAll,
    ReduceScatter,
    Scan,
    ExclusiveScan,
}

pub(crate) const KINDS: [Kind; 10] = {
    use Kind::*;
    [
        Broadcast,
        Reduce,
        AllReduce,
        Gather,
        Scatter,
        AllGather,
        AllToAll,
        ReduceScatter,
        Scan,
        ExclusiveScan,
    ]
};

/// An element whose combination over a range of ranks can be told at once.
pub(crate) trait Value: tagwire::Plain + Copy + PartialEq {
    const BLANK: Self;

    /// For one rank, this is what it contributes.
    fn of(ranks: std::ops::Range<usize>, index: usize) -> Self;

    fn reduction() -> Reduction<'static>;
}

/// A built-in sum, which algorithms may reorder.
impl Value for u128 {
    const BLANK: Self = u128::MAX;

    fn of(ranks: std::ops::Range<usize>, index: usize) -> Self {
        let upto = |rank: usize| (rank as u128).pow(3) + (((index + 1) * rank) as u128) * (1 << 40);
        upto(ranks.end) - upto(ranks.start)
    }

    fn reduction() -> Reduction<'static> {
        Op::Sum.into()
    }
}

/// Joining ranges is associative but not commutative, so it shows the order. Long ones reach the
/// algorithms for long data with few elements.
impl<const N: usize> Value for [usize; N] {
    const BLANK: Self = [usize::MAX; N];

    fn of(ranks: std::ops::Range<usize>, index: usize) -> Self {
        let mut value = [index; N];
        (value[0], value[1]) = (ranks.start, ranks.end);
        value
    }

    fn reduction() -> Reduction<'static> {
        Reduction::new(|low: Self, mut high: Self| {
            assert_eq!((low[1], low[N - 1]), (high[0], high[N - 1]));
            high[0] = low[0];
            high
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Case {
    pub(crate) kind: Kind,
    pub(crate) size: usize,
    pub(crate) root: usize,
    /// Elements in the data, or in a block of it.
    pub(crate) count: usize,
    pub(crate) in_place: bool,
    pub(crate) is_uneven: bool,
}

impl Case {
    /// Every operation in each form that it has.
    pub(crate) fn all(size: usize, count: usize) -> impl Iterator<Item = Self> + Clone {
        let forms = [(false, false), (true, false), (false, true), (true, true)];
        let cases = KINDS.into_iter().flat_map(move |kind| forms.map(|form| (kind, form)));
        let cases = cases.zip(count..).map(move |((kind, (in_place, is_uneven)), number)| Self {
            kind,
            size,
            root: number * 7 % size,
            count,
            in_place,
            is_uneven,
        });
        cases.filter(|it| {
            (it.has_blocks() || !it.is_uneven) && (it.in_place || it.kind != Kind::Broadcast)
        })
    }

    pub(crate) fn has_blocks(self) -> bool {
        use Kind::*;
        matches!(self.kind, Gather | Scatter | AllGather | AllToAll | ReduceScatter)
    }

    /// The length of the block that goes from one rank to another. Some are empty.
    fn block(self, from: usize, to: usize) -> usize {
        let skew = if self.in_place { from + to } else { from + 2 * to };
        if self.is_uneven { self.count * (skew % 3) + skew % 2 } else { self.count }
    }

    pub(crate) fn trial<T: Value>(self, me: usize) -> Trial<T> {
        let Self { kind, size, root, count, in_place, is_uneven } = self;
        let run = |ranks: std::ops::Range<usize>, first: usize, count: usize| {
            (first..first + count).map(move |index| T::of(ranks.clone(), index))
        };
        let of = |rank: usize, first, count| run(rank..rank + 1, first, count);
        let counts =
            Vec::from_iter((0..size).map(|rank| self.block(rank, 0)).filter(|_| self.has_blocks()));
        let own = || counts[..me].iter().sum()..counts[..=me].iter().sum();
        let joined = || Vec::from_iter((0..size).flat_map(|rank| of(rank, 0, counts[rank])));
        let pairs = |ends: &dyn Fn(usize) -> (usize, usize)| {
            let blocks = (0..size).map(ends).map(|(from, to)| of(from, to, self.block(from, to)));
            Vec::from_iter(blocks.flatten())
        };
        // `None` where the data is not written.
        let whole = || of(me, 0, count).collect();
        let (input, output): (Vec<T>, Option<Vec<T>>) = match kind {
            Kind::Broadcast => (whole(), Some(of(root, 0, count).collect())),
            Kind::Reduce => (whole(), (me == root).then(|| run(0..size, 0, count).collect())),
            Kind::AllReduce => (whole(), Some(run(0..size, 0, count).collect())),
            Kind::Scan => (whole(), Some(run(0..me + 1, 0, count).collect())),
            Kind::ExclusiveScan => (whole(), (me > 0).then(|| run(0..me, 0, count).collect())),
            Kind::Gather => (of(me, 0, counts[me]).collect(), (me == root).then(joined)),
            Kind::AllGather => (of(me, 0, counts[me]).collect(), Some(joined())),
            Kind::Scatter => (
                if me == root { joined() } else { Vec::new() },
                Some(of(me, 0, counts[me]).collect()),
            ),
            Kind::AllToAll => (pairs(&|to| (me, to)), Some(pairs(&|from| (from, me)))),
            Kind::ReduceScatter => {
                let own: std::ops::Range<usize> = own();
                (
                    of(me, 0, counts.iter().sum()).collect(),
                    Some(run(0..size, own.start, own.len()).collect()),
                )
            }
        };
        let put = |mut all: Vec<T>, block: &[T]| {
            all[own()].copy_from_slice(block);
            all
        };
        let blank = |like: &[T]| vec![T::BLANK; like.len()];
        let (data, expected) = match (in_place, kind, output) {
            (false, Kind::ExclusiveScan, None) => (blank(&input), blank(&input)),
            (false, _, None) => (Vec::new(), Vec::new()),
            (true, _, None) => (input.clone(), input.clone()),
            (true, Kind::Gather | Kind::AllGather, Some(all)) => (put(blank(&all), &input), all),
            (true, Kind::ReduceScatter, Some(block)) => (input.clone(), put(input.clone(), &block)),
            (true, Kind::Scatter, _) if me == root => (input.clone(), input.clone()),
            (false, _, Some(output)) | (true, Kind::Scatter, Some(output)) => {
                (blank(&output), output)
            }
            (true, _, Some(output)) => (input.clone(), output),
        };
        let mut operation = match kind {
            Kind::Broadcast => broadcast(root, data),
            Kind::Reduce => reduce(root, data, T::reduction()),
            Kind::AllReduce => all_reduce(data, T::reduction()),
            Kind::Gather => gather(root, data),
            Kind::Scatter => scatter(root, data),
            Kind::AllGather => all_gather(data),
            Kind::AllToAll => all_to_all(data),
            Kind::ReduceScatter => reduce_scatter(data, T::reduction()),
            Kind::Scan => scan(data, T::reduction()),
            Kind::ExclusiveScan => exclusive_scan(data, T::reduction()),
        };
        let input = (!in_place).then_some(input);
        if let Some(input) = &input {
            operation = operation.input(input.clone());
        }
        if is_uneven && kind == Kind::AllToAll {
            operation =
                operation.counts(Vec::from_iter((0..size).map(|from| self.block(from, me))));
            if !in_place {
                operation =
                    operation.input_counts(Vec::from_iter((0..size).map(|to| self.block(me, to))));
            }
        } else if is_uneven {
            operation = operation.counts(counts);
        }
        Trial { operation, expected, input }
    }
}

/// Whether an operation that has ended holds what it must, and has left its input whole.
pub(crate) fn is_right<T: Value>(
    done: Collective<'_>,
    expected: &[T],
    input: Option<&[T]>,
) -> bool {
    use zerocopy::IntoBytes;
    let (data, source) = done.into_buffers();
    data.is_some_and(|it| it.as_bytes() == expected.as_bytes())
        && source.as_ref().map(tagwire::Buffer::as_bytes) == input.map(IntoBytes::as_bytes)
}
