//! Blocks at regular distances, and the loops that pack and unpack them.

use tagwire_transport::{Span, SpanMut, View};

use crate::{Error, ErrorKind};

/// How deep a layout may nest.
pub const LEVELS: usize = 3;

/// Repeats what lies inside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Level {
    /// How many times.
    pub count: usize,
    /// From the start of one to the start of the next.
    pub stride: usize,
}

impl Level {
    /// Stands for no level.
    pub const ONCE: Self = Self { count: 1, stride: 0 };
}

/// A strided layout as the user gave it, in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The size of an element in bytes.
    pub element: usize,
    /// Where the first block starts.
    pub offset: usize,
    /// The length of a block.
    pub block: usize,
    /// From the innermost.
    pub levels: [Level; LEVELS],
    /// How many levels were asked for.
    pub depth: usize,
}

/// The blocks of a checked layout. Lengths and strides are in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Blocks {
    /// From the first block on. Every block lies within it.
    memory: Span,
    block: usize,
    levels: [Level; LEVELS],
    len: usize,
}

impl Layout {
    /// Finds the blocks in `memory`, joining those that touch.
    pub(crate) fn place(&self, memory: Span) -> Result<Blocks, Error> {
        let Self { element, offset, block, levels, depth } = *self;
        if depth > LEVELS {
            return Err(Error::invalid("a strided layout nests to three levels at most"));
        }
        let mut blocks = Blocks { memory, block: 0, levels: [Level::ONCE; LEVELS], len: 0 };
        if element == 0 || block == 0 || levels.iter().any(|level| level.count == 0) {
            return Ok(blocks);
        }
        let len = block.checked_mul(element).and_then(|block| {
            levels.iter().try_fold(block, |len, level| len.checked_mul(level.count))
        });
        let end = levels.iter().try_fold(offset.checked_add(block), |end, level| {
            Some(end?.checked_add(level.stride.checked_mul(level.count - 1)?))
        });
        let (Some(len), Some(end)) = (len.filter(|&len| len <= isize::MAX as usize), end.flatten())
        else {
            return Err(Error::invalid(
                "the strided layout is too large for any memory; check its counts and strides",
            ));
        };
        if end.checked_mul(element).is_none_or(|end| end > memory.len()) {
            return Err(out_of_bounds(end, memory.len() / element));
        }
        (blocks.memory, blocks.block, blocks.len) =
            (memory.skip(offset * element), block * element, len);
        let mut used = 0;
        for Level { count, stride } in levels.into_iter().filter(|level| level.count > 1) {
            let stride = stride * element;
            match &mut blocks.levels[..used] {
                [] if stride == blocks.block => blocks.block *= count,
                [.., inner] if Some(stride) == inner.stride.checked_mul(inner.count) => {
                    inner.count *= count;
                }
                _ => (blocks.levels[used], used) = (Level { count, stride }, used + 1),
            }
        }
        Ok(blocks)
    }
}

#[cold]
fn out_of_bounds(end: usize, len: usize) -> Error {
    let text = format!(
        "the strided layout spans {end} elements, and the buffer has {len}; its offset, block and \
         strides count elements, not bytes"
    );
    Error::new(ErrorKind::InvalidInput, text)
}

impl Blocks {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn block_len(&self) -> usize {
        self.block
    }

    /// All of it, if it lies in one piece.
    pub(crate) fn contiguous(&self) -> Option<Span> {
        (self.block == self.len).then(|| self.memory.take(self.len))
    }

    /// Fails unless each stride clears all that the shorter ones span. A transpose passes.
    pub(super) fn check_disjoint(&self) -> Result<(), Error> {
        let (mut levels, mut spanned) = (self.levels, self.block);
        levels.sort_unstable_by_key(|level| level.stride);
        for Level { count, stride } in levels.into_iter().filter(|level| level.count > 1) {
            if stride < spanned {
                return Err(Error::invalid(
                    "the blocks of a strided receive overlap or interleave; each stride must be at \
                     least the block, and clear all that the shorter strides span",
                ));
            }
            spanned += stride * (count - 1);
        }
        Ok(())
    }

    /// The rest of the block that holds byte `at` of the message. Empty at the end.
    pub(super) fn piece(&self, at: usize) -> Span {
        if at >= self.len {
            return Span::EMPTY;
        }
        let start = self.offset_of(self.indices(at / self.block));
        self.memory.skip(start).take(self.block).skip(at % self.block)
    }

    /// The pieces that hold the message from `at` to `end`.
    pub(super) fn pieces(&self, mut at: usize, end: usize) -> impl Iterator<Item = Span> {
        std::iter::from_fn(move || {
            let piece = self.piece(at).take(end - at);
            at += piece.len();
            (!piece.is_empty()).then_some(piece)
        })
    }

    /// Appends at most `count` bytes of the message, from `at` on.
    pub(crate) fn pack(&self, at: usize, count: usize, to: &mut Vec<u8>) {
        let count = count.min(self.len - at);
        to.reserve(count);
        // SAFETY: `reserve` made room, and the copy initialises the bytes that `set_len` adds.
        unsafe {
            self.copy::<true>(at, count, to.as_mut_ptr().add(to.len()));
            to.set_len(to.len() + count);
        }
    }

    fn indices(&self, block: usize) -> [usize; LEVELS] {
        let [inner, middle, _] = self.levels.map(|level| level.count);
        let row = block / inner;
        [block % inner, row % middle, row / middle]
    }

    #[inline(always)]
    fn offset_of(&self, [i, j, k]: [usize; LEVELS]) -> usize {
        i * self.levels[0].stride + j * self.levels[1].stride + k * self.levels[2].stride
    }

    /// Copies `count` bytes of the message, from `at` on, to `packed` if `PACKS`, else from it.
    ///
    /// # Safety
    /// The bytes must lie within the message, `packed` must be valid for as many, and the side
    /// that is written must be writable.
    unsafe fn copy<const PACKS: bool>(&self, at: usize, count: usize, packed: *mut u8) {
        let head = count.min(at.next_multiple_of(self.block) - at);
        let (first, whole) = ((at + head) / self.block, (count - head) / self.block);
        let tail = head + whole * self.block;
        // SAFETY: the head, the whole blocks and the tail divide the `count` bytes among them.
        unsafe {
            for (from, len) in [(0, head), (tail, count - tail)].into_iter().filter(|it| it.1 > 0) {
                copy_block::<PACKS>(self.piece(at + from).as_ptr(), packed.add(from), len);
            }
            // With a constant length, a block is one load and one store, as in a loop by hand.
            let packed = packed.add(head);
            match self.block {
                1 => self.copy_whole::<PACKS>(1, first, whole, packed),
                2 => self.copy_whole::<PACKS>(2, first, whole, packed),
                4 => self.copy_whole::<PACKS>(4, first, whole, packed),
                8 => self.copy_whole::<PACKS>(8, first, whole, packed),
                16 => self.copy_whole::<PACKS>(16, first, whole, packed),
                len => self.copy_whole::<PACKS>(len, first, whole, packed),
            }
        }
    }

    /// Copies `count` blocks, each of `len` bytes, beginning with number `first`.
    ///
    /// # Safety
    /// As for [`Blocks::copy`].
    #[inline(always)]
    unsafe fn copy_whole<const PACKS: bool>(
        &self,
        len: usize,
        first: usize,
        mut count: usize,
        mut packed: *mut u8,
    ) {
        let ([inner, middle, _], [mut i, mut j, mut k]) = (self.levels, self.indices(first));
        while count > 0 {
            let (row, run) = (self.offset_of([i, j, k]), count.min(inner.count - i));
            for step in 0..run {
                // SAFETY: `Layout::place` saw that every block lies within the memory.
                unsafe {
                    let block = self.memory.as_ptr().add(row + step * inner.stride);
                    copy_block::<PACKS>(block, packed, len);
                    packed = packed.add(len);
                }
            }
            count -= run;
            (i, j, k) = if j + 1 < middle.count { (0, j + 1, k) } else { (0, 0, k + 1) };
        }
    }
}

/// Blocks that a receive fills.
#[derive(Clone, Copy, Debug)]
pub(super) struct BlocksMut(Blocks);

impl BlocksMut {
    pub(super) fn new(layout: &Layout, memory: SpanMut) -> Result<Self, Error> {
        let blocks = layout.place(memory.view())?;
        blocks.check_disjoint().map(|()| Self(blocks))
    }

    pub(super) fn view(&self) -> &Blocks {
        &self.0
    }

    /// As [`Blocks::piece`].
    pub(super) fn piece(&self, at: usize) -> SpanMut {
        let piece = self.0.piece(at);
        // SAFETY: it lies within the `SpanMut` that this was made from.
        unsafe { SpanMut::from_raw(piece.as_ptr().cast_mut(), piece.len()) }
    }

    /// Copies in the bytes of the message from `at` on, and returns how many had room.
    pub(super) fn unpack(&self, at: usize, bytes: View<'_>) -> usize {
        let count = bytes.len().min(self.0.len - at);
        // SAFETY: `bytes` is only read, and the blocks lie within a `SpanMut`.
        unsafe { self.0.copy::<false>(at, count, bytes.as_ptr().cast_mut()) };
        count
    }
}

/// # Safety
/// Both must be valid for `len` bytes, and the side that is written must be writable.
#[inline(always)]
unsafe fn copy_block<const PACKS: bool>(block: *const u8, packed: *mut u8, len: usize) {
    let (from, to) = if PACKS { (block, packed) } else { (packed.cast_const(), block.cast_mut()) };
    // SAFETY: the caller vouches for both.
    unsafe { SpanMut::from_raw(to, len).fill_from(View::from_raw(from, len)) };
}
