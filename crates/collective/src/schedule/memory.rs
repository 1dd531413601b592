//! Names for parts of an operation's memory. Each is cut from a whole area, within its bounds.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Area {
    Input,
    Output,
    Scratch,
    /// The last piece that was taken from this rank.
    Cell(u8),
}

impl Area {
    pub(crate) const COUNT: usize = 3 + super::FEW;

    #[inline(always)]
    pub(crate) fn index(self) -> usize {
        match self {
            Self::Input => 0,
            Self::Output => 1,
            Self::Scratch => 2,
            Self::Cell(rank) => 3 + usize::from(rank),
        }
    }
}

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) area: Area,
    pub(crate) start: usize,
    pub(crate) len: usize,
}

impl Span {
    pub(crate) const fn whole(area: Area, len: usize) -> Self {
        Self { area, start: 0, len }
    }

    pub(super) fn part(self, bytes: Range<usize>) -> Self {
        assert!(bytes.start <= bytes.end && bytes.end <= self.len, "{bytes:?} of {self:?}");
        Self { area: self.area, start: self.start + bytes.start, len: bytes.len() }
    }

    pub(super) fn first(self, len: usize) -> Self {
        self.part(0..len)
    }

    /// Empty beyond the last.
    pub(super) fn piece(self, index: usize, piece: usize) -> Self {
        self.part(self.len.min(index * piece)..self.len.min((index + 1) * piece))
    }

    /// An empty span has one, so that ranks that disagree about it find out.
    pub(super) fn pieces(self, piece: usize) -> usize {
        self.len.div_ceil(piece).max(1)
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        let end = (self.start + self.len).min(other.start + other.len);
        self.area == other.area && self.start.max(other.start) < end
    }
}

/// A span with a block for each rank.
#[derive(Debug)]
pub(crate) struct Blocks {
    pub(super) whole: Span,
    /// Where each starts, and where the last ends.
    bounds: Vec<usize>,
}

impl Blocks {
    pub(crate) fn new(
        whole: Span,
        ranks: usize,
        element: usize,
        counts: Option<&[usize]>,
    ) -> Result<Self, String> {
        let total = whole.len / element;
        let Some(counts) = counts else {
            let blocks = total.is_multiple_of(ranks).then(|| Self::balanced(whole, ranks, element));
            return blocks.ok_or_else(|| {
                format!("{total} elements do not make {ranks} equal blocks; give counts")
            });
        };
        let sum: u128 = counts.iter().map(|&count| count as u128).sum();
        if counts.len() != ranks {
            return Err(format!("there are {} counts for {ranks} ranks", counts.len()));
        } else if sum != total as u128 {
            return Err(format!("the counts add up to {sum}, and there are {total} elements"));
        }
        let mut bounds = vec![0];
        counts.iter().for_each(|count| bounds.push(bounds[bounds.len() - 1] + count * element));
        Ok(Self { whole, bounds })
    }

    /// As equal as whole elements allow.
    pub(super) fn balanced(whole: Span, ranks: usize, element: usize) -> Self {
        let (each, extra) = (whole.len / element / ranks, whole.len / element % ranks);
        let bounds = (0..=ranks).map(|rank| (rank * each + rank.min(extra)) * element);
        Self { whole, bounds: bounds.collect() }
    }

    /// The same blocks of another span.
    pub(super) fn within(&self, whole: Span) -> Self {
        Self { whole, bounds: self.bounds.clone() }
    }

    pub(crate) fn of(&self, rank: usize) -> Span {
        self.of_ranks(rank..rank + 1)
    }

    pub(super) fn of_ranks(&self, ranks: Range<usize>) -> Span {
        self.whole.part(self.bounds[ranks.start]..self.bounds[ranks.end])
    }

    pub(super) fn longest(&self) -> usize {
        self.bounds.windows(2).map(|it| it[1] - it[0]).max().unwrap_or(0)
    }

    pub(crate) fn digest(&self) -> u64 {
        self.bounds.iter().fold(0, |hash, &bound| crate::mix(hash, bound as u64))
    }
}
