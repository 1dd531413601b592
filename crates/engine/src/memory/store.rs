//! The engine's own place for the payload of a message.

use std::fmt::Debug;
use std::io::{Read, Seek, Write};
use std::panic::{RefUnwindSafe, UnwindSafe};

use tagwire_transport::{SpanMut, View};

use super::block::Block;
use crate::{Error, Scatter};

/// The bytes that go to or from a spill at a time.
const SPILL_PIECE: usize = 16 << 10;

/// Holds a payload outside the address space, when no block can be had for it.
pub trait Spill: Read + Write + Seek + Debug + Send + UnwindSafe + RefUnwindSafe {}

impl<T: Read + Write + Seek + Debug + Send + UnwindSafe + RefUnwindSafe> Spill for T {}

/// Makes a spill for this many bytes, if it can.
pub type MakeSpill = fn(usize) -> Option<Box<dyn Spill>>;

/// Takes the first `len` bytes of a message.
#[derive(Debug)]
pub(crate) struct Store {
    medium: Medium,
    len: usize,
    /// It counts against the budget.
    is_charged: bool,
}

#[derive(Debug)]
enum Medium {
    Block(Block),
    /// `None` if the system had no room at all, so that whoever receives the message gets an error.
    /// Boxed again to keep every waiting message small.
    #[allow(clippy::redundant_allocation)]
    Spill(Option<Box<Box<dyn Spill>>>),
}

const LOST: Medium = Medium::Spill(None);

impl Store {
    #[inline]
    pub(crate) fn new(block: Option<Block>, len: usize) -> Self {
        Self { medium: block.map_or_else(|| LOST, Medium::Block), len, is_charged: false }
    }

    /// Falls back on a spill if there was no block.
    pub(crate) fn or_spill(mut self, make: Option<MakeSpill>) -> Self {
        if self.is_lost() {
            self.medium = Medium::Spill(make.and_then(|make| make(self.len)).map(Box::new));
        }
        self
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Notes whether it counts against the budget, and returns whether it did.
    pub(crate) fn set_charged(&mut self, is_charged: bool) -> bool {
        std::mem::replace(&mut self.is_charged, is_charged)
    }

    pub(crate) fn is_lost(&self) -> bool {
        matches!(self.medium, Medium::Spill(None))
    }

    pub(crate) fn is_block(&self) -> bool {
        matches!(self.medium, Medium::Block(_))
    }

    /// Where the payload lands by itself. Empty unless this is a block.
    pub(crate) fn landing(&self) -> Scatter {
        self.room().into()
    }

    /// Its memory, which is empty unless that is a block.
    #[inline(always)]
    pub(crate) fn room(&self) -> SpanMut {
        match &self.medium {
            Medium::Block(block) => block.span().take(self.len),
            _ => SpanMut::EMPTY,
        }
    }

    /// Takes the bytes from `offset` on, which come in order, if this is a spill.
    pub(crate) fn spill(&mut self, offset: usize, bytes: View<'_>) {
        if let Medium::Spill(Some(spill)) = &mut self.medium
            && write_spill(spill, bytes.take(self.len.saturating_sub(offset))).is_err()
        {
            self.medium = LOST;
        }
    }

    /// Copies in the first `count` bytes of `from`, and returns the landing for the rest.
    pub(crate) fn take_over(&mut self, from: &Scatter, count: usize) -> Scatter {
        let (mut landing, mut offset) = (self.landing(), 0);
        for part in from.written(count) {
            landing.write(part);
            self.spill(offset, part);
            offset += part.len();
        }
        landing
    }

    /// Copies the whole payload out, as far as it fits.
    #[inline]
    pub(crate) fn copy_to(&mut self, into: &mut Scatter) -> Result<(), Error> {
        match &mut self.medium {
            Medium::Block(block) => into.write(block.span().view().take(self.len)),
            Medium::Spill(Some(spill)) => {
                read_spill(spill, self.len, into).map_err(|_| Error::out_of_memory())?;
            }
            Medium::Spill(None) => return Err(Error::out_of_memory()),
        }
        Ok(())
    }

    /// Gives the block away, if this is one.
    #[inline(always)]
    pub(crate) fn take_block(&mut self) -> Option<Block> {
        if !self.is_block() {
            return None;
        }
        let Medium::Block(block) = std::mem::replace(&mut self.medium, LOST) else { return None };
        Some(block)
    }
}

#[cold]
fn write_spill(spill: &mut Box<dyn Spill>, mut bytes: View<'_>) -> std::io::Result<()> {
    let mut piece = [0; SPILL_PIECE];
    while !bytes.is_empty() {
        let count = bytes.copy_to(&mut piece);
        spill.write_all(&piece[..count])?;
        bytes = bytes.skip(count);
    }
    Ok(())
}

#[cold]
fn read_spill(spill: &mut Box<dyn Spill>, len: usize, into: &mut Scatter) -> std::io::Result<()> {
    let (mut piece, mut left) = ([0; SPILL_PIECE], len.min(into.room()));
    spill.rewind()?;
    while left > 0 {
        let piece = &mut piece[..left.min(SPILL_PIECE)];
        spill.read_exact(piece)?;
        into.write(View::from(&*piece));
        left -= piece.len();
    }
    Ok(())
}
