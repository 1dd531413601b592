//! Lists of spans that are used up from the front.

use smallvec::{SmallVec, smallvec};
use tagwire_transport::{Span, SpanMut, View};

use super::strided::{Blocks, BlocksMut, Layout};
use crate::Error;

/// Segments shorter than this are packed with their neighbours, up to `MAX_PACKED` at a time.
const PACK_BELOW: usize = 2048;
const MAX_PACKED: usize = 16 << 10;

/// The same for strided blocks. On a wire with long frames, a frame is a system call. This
/// much fits one TCP segment on loopback, and the receiver unpacks it while the next is packed.
const MAX_PACKED_BLOCKS: usize = 60 << 10;

/// For a shorter block, a read of its own costs more than a copy.
const PLACE_FROM: usize = 64 << 10;

/// The memory that an operation reads, in order.
#[derive(Clone, Debug, Default)]
pub struct Gather {
    /// Never empty spans, and in reverse, so that using one up is a pop.
    parts: SmallVec<[Span; 2]>,
    len: usize,
    /// In place of `parts`.
    strided: Option<Box<Packing>>,
}

#[derive(Clone, Debug)]
struct Packing {
    blocks: Blocks,
    /// The body of a frame that the wire had no room for, and the length of its prefix.
    refused: Option<(Vec<u8>, usize)>,
}

impl Layout {
    /// Its blocks in `memory`, to send.
    pub fn gather(&self, memory: Span) -> Result<Gather, Error> {
        self.place(memory).map(Blocks::gather)
    }

    /// Its blocks in `memory`, to receive into.
    pub fn scatter(&self, memory: SpanMut) -> Result<Scatter, Error> {
        let blocks = BlocksMut::new(self, memory)?;
        Ok(match blocks.view().contiguous() {
            Some(_) => blocks.piece(0).into(),
            None => Scatter { strided: Some(Box::new(blocks)), ..Scatter::default() },
        })
    }
}

impl Blocks {
    /// Whether they are packed into one frame, where frames are long enough.
    pub(crate) fn fit_a_frame(&self) -> bool {
        self.len() <= MAX_PACKED_BLOCKS
    }

    pub(crate) fn gather(self) -> Gather {
        let strided = || Some(Box::new(Packing { blocks: self, refused: None }));
        let packed = || Gather { parts: SmallVec::new(), len: self.len(), strided: strided() };
        self.contiguous().map_or_else(packed, Gather::from)
    }
}

impl Gather {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn front(&self) -> Span {
        let block = || self.blocks().map_or(Span::EMPTY, |(blocks, at)| blocks.piece(at));
        self.parts.last().copied().unwrap_or_else(block)
    }

    /// The strided blocks, and how many of their bytes are used up.
    fn blocks(&self) -> Option<(&Blocks, usize)> {
        self.strided.as_ref().map(|it| (&it.blocks, it.blocks.len() - self.len))
    }

    /// The most bytes to pack into one frame.
    pub(crate) fn max_packed(&self) -> usize {
        if self.strided.is_some() { MAX_PACKED_BLOCKS } else { MAX_PACKED }
    }

    /// How many of the `unsent` bytes should go in the next frame.
    pub(crate) fn next_frame(&self, unsent: usize, max_body: usize) -> usize {
        let (front, packed) = (self.front().len(), self.max_packed().min(max_body));
        let pack_below = if self.strided.is_some() { packed / 2 } else { PACK_BELOW };
        let count = if front >= pack_below.min(unsent) { front } else { packed };
        count.min(unsent).min(max_body)
    }

    /// All that is left, if it lies in one piece.
    pub(crate) fn contiguous(&self) -> Option<Span> {
        (self.parts.len() <= 1 && self.strided.is_none()).then(|| self.front())
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = Span> {
        let blocks = self.blocks().into_iter().flat_map(|(it, at)| it.pieces(at, it.len()));
        self.parts.iter().rev().copied().chain(blocks)
    }

    /// Appends the next `count` bytes to `to`, without using them up.
    pub(crate) fn pack(&self, mut count: usize, to: &mut Vec<u8>) {
        if let Some((blocks, at)) = self.blocks() {
            return blocks.pack(at, count, to);
        }
        for part in self.parts.iter().rev() {
            if count == 0 {
                break;
            }
            part.take(count).append_to(to);
            count -= part.len().min(count);
        }
    }

    /// Makes `body` hold `prefix` and the next `count` bytes.
    pub(crate) fn pack_frame(&mut self, prefix: &[u8], count: usize, body: &mut Vec<u8>) {
        match self.strided.as_mut().and_then(|it| it.refused.take()) {
            Some((refused, start)) if start == prefix.len() && refused.len() == start + count => {
                *body = refused;
                body[..start].copy_from_slice(prefix);
            }
            _ => {
                body.clear();
                body.extend_from_slice(prefix);
                self.pack(count, body);
            }
        }
    }

    /// The wire has refused what [`Gather::pack_frame`] made. Packing blocks again at every try
    /// would let a stopped peer take this side's time.
    pub(crate) fn keep_frame(&mut self, prefix: &[u8], body: &mut Vec<u8>) {
        if let Some(strided) = &mut self.strided {
            strided.refused = Some((std::mem::take(body), prefix.len()));
        }
    }

    pub(crate) fn advance(&mut self, mut count: usize) {
        if let Some(strided) = &mut self.strided {
            (strided.refused, self.len) = (None, self.len.saturating_sub(count));
        }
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
        Self { parts, len: span.len(), strided: None }
    }
}

impl FromIterator<Span> for Gather {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut parts: SmallVec<_> = spans.into_iter().filter(|span| !span.is_empty()).collect();
        parts.reverse();
        let len = parts.iter().fold(0, |sum: usize, part: &Span| sum.saturating_add(part.len()));
        Self { parts, len, strided: None }
    }
}

/// The memory that an operation writes, in order.
#[derive(Clone, Debug, Default)]
pub struct Scatter {
    parts: SmallVec<[SpanMut; 2]>,
    /// The first part that is not full, and how much of it is.
    next: usize,
    filled: usize,
    /// In place of `parts`, as if it were one.
    strided: Option<Box<BlocksMut>>,
}

impl Scatter {
    pub(crate) fn capacity(&self) -> usize {
        self.len_from(0)
    }

    /// The bytes that have not been written yet.
    pub(crate) fn room(&self) -> usize {
        self.len_from(self.next) - self.filled
    }

    fn len_from(&self, part: usize) -> usize {
        let blocks = self.strided.as_ref().map_or(0, |it| it.view().len());
        self.parts.iter().skip(part).fold(blocks, |sum, part| sum.saturating_add(part.len()))
    }

    /// Where the next bytes go. Empty once all is full.
    pub(crate) fn front(&self) -> SpanMut {
        let block = || self.strided.as_ref().map_or(SpanMut::EMPTY, |it| it.piece(self.filled));
        self.parts.get(self.next).map_or_else(block, |part| part.skip(self.filled))
    }

    /// [`Scatter::front`] if a transport should land bytes there by itself, else empty.
    pub(crate) fn place(&self) -> SpanMut {
        let is_fine = self.strided.as_ref().is_some_and(|it| it.view().block_len() < PLACE_FROM);
        if is_fine { SpanMut::EMPTY } else { self.front() }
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
        if let Some(blocks) = &self.strided {
            self.filled += blocks.unpack(self.filled, bytes);
        }
        while !bytes.is_empty() && self.next < self.parts.len() {
            let copied = self.front().fill_from(bytes);
            self.advance(copied);
            bytes = bytes.skip(copied);
        }
    }

    /// The first `count` bytes that were written here.
    pub(crate) fn written(&self, mut count: usize) -> impl Iterator<Item = Span> {
        let blocks = self.strided.iter().flat_map(move |it| it.view().pieces(0, count));
        blocks.chain(self.parts.iter().map(move |part| {
            let written = part.view().take(count);
            count -= written.len();
            written
        }))
    }
}

impl From<SpanMut> for Scatter {
    #[inline]
    fn from(span: SpanMut) -> Self {
        let parts = if span.is_empty() { SmallVec::new() } else { smallvec![span] };
        Self { parts, next: 0, filled: 0, strided: None }
    }
}

impl FromIterator<SpanMut> for Scatter {
    fn from_iter<I: IntoIterator<Item = SpanMut>>(spans: I) -> Self {
        let parts = spans.into_iter().filter(|span| !span.is_empty()).collect();
        Self { parts, next: 0, filled: 0, strided: None }
    }
}
