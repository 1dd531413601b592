//! Lists of spans that are used up from the front.

use smallvec::{SmallVec, smallvec};
use tagwire_transport::{Span, SpanMut, View};

/// The memory that an operation reads, in order.
#[derive(Clone, Debug, Default)]
pub struct Gather {
    /// Never empty spans, and in reverse, so that using one up is a pop.
    parts: SmallVec<[Span; 2]>,
    len: usize,
}

impl Gather {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn front(&self) -> Span {
        self.parts.last().copied().unwrap_or(Span::EMPTY)
    }

    /// All that is left, if it lies in one piece.
    pub(crate) fn contiguous(&self) -> Option<Span> {
        (self.parts.len() <= 1).then(|| self.front())
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = Span> {
        self.parts.iter().rev().copied()
    }

    /// Appends the next `count` bytes to `to`, without using them up.
    pub(crate) fn pack(&self, mut count: usize, to: &mut Vec<u8>) {
        for part in self.parts() {
            if count == 0 {
                break;
            }
            part.take(count).append_to(to);
            count -= part.len().min(count);
        }
    }

    pub(crate) fn advance(&mut self, mut count: usize) {
        while count > 0
            && let Some(front) = self.parts.last_mut()
        {
            let step = count.min(front.len());
            *front = front.skip(step);
            if front.is_empty() {
                self.parts.pop();
            }
            self.len -= step;
            count -= step;
        }
    }
}

impl From<Span> for Gather {
    #[inline]
    fn from(span: Span) -> Self {
        let parts = if span.is_empty() { SmallVec::new() } else { smallvec![span] };
        Self { parts, len: span.len() }
    }
}

impl FromIterator<Span> for Gather {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut parts: SmallVec<_> = spans.into_iter().filter(|span| !span.is_empty()).collect();
        parts.reverse();
        let len = parts.iter().fold(0, |sum: usize, part: &Span| sum.saturating_add(part.len()));
        Self { parts, len }
    }
}

/// The memory that an operation writes, in order.
#[derive(Clone, Debug, Default)]
pub struct Scatter {
    parts: SmallVec<[SpanMut; 2]>,
    /// The first part that is not full, and how much of it is.
    next: usize,
    filled: usize,
}

impl Scatter {
    pub(crate) fn capacity(&self) -> usize {
        self.parts.iter().fold(0, |sum: usize, part| sum.saturating_add(part.len()))
    }

    /// The bytes that have not been written yet.
    pub(crate) fn room(&self) -> usize {
        let parts = self.parts.iter().skip(self.next);
        parts.fold(0, |sum: usize, part| sum.saturating_add(part.len())) - self.filled
    }

    /// Where the next bytes go. Empty once all is full.
    pub(crate) fn front(&self) -> SpanMut {
        self.parts.get(self.next).map_or(SpanMut::EMPTY, |part| part.skip(self.filled))
    }

    /// Moves past `count` bytes of [`Scatter::front`].
    pub(crate) fn advance(&mut self, count: usize) {
        self.filled += count;
        if self.parts.get(self.next).is_some_and(|part| self.filled >= part.len()) {
            (self.next, self.filled) = (self.next + 1, 0);
        }
    }

    /// Copies in what fits and drops the rest.
    pub(crate) fn write(&mut self, mut bytes: View<'_>) {
        while !bytes.is_empty() && self.next < self.parts.len() {
            let copied = self.front().fill_from(bytes);
            self.advance(copied);
            bytes = bytes.skip(copied);
        }
    }

    /// The first `count` bytes that were written here.
    pub(crate) fn written(&self, mut count: usize) -> impl Iterator<Item = Span> {
        self.parts.iter().map(move |part| {
            let written = part.view().take(count);
            count -= written.len();
            written
        })
    }
}

impl From<SpanMut> for Scatter {
    #[inline]
    fn from(span: SpanMut) -> Self {
        let parts = if span.is_empty() { SmallVec::new() } else { smallvec![span] };
        Self { parts, next: 0, filled: 0 }
    }
}

impl FromIterator<SpanMut> for Scatter {
    fn from_iter<I: IntoIterator<Item = SpanMut>>(spans: I) -> Self {
        let parts = spans.into_iter().filter(|span| !span.is_empty()).collect();
        Self { parts, next: 0, filled: 0 }
    }
}
