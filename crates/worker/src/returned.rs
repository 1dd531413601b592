//! What a completion owns.

use std::mem::ManuallyDrop;

use tagwire_transport::internal::cold_path;
use tagwire_transport::outlined;

use crate::buffer::drop_both;
use crate::loans::Buffers;
use crate::{Buffer, Error};

/// An operation's buffers and its error.
///
/// Its drop is so short that the compiler inlines it even where a caller unwinds. No call then needs
/// a completion's address, and it lives in registers. Copied through memory, it would wait for the
/// cache miss of the send before it.
#[derive(Debug)]
pub(crate) struct Returned {
    one: ManuallyDrop<Option<Buffer>>,
    rare: ManuallyDrop<Option<Box<Rare>>>,
}

#[derive(Debug)]
struct Rare {
    error: Option<Error>,
    many: Option<Vec<Buffer>>,
}

impl Returned {
    #[inline(always)]
    pub(crate) fn new(buffers: Buffers, error: Option<Error>) -> Self {
        let (one, many) = match buffers {
            Buffers::None => (None, None),
            Buffers::One(buffer) => (Some(buffer), None),
            Buffers::Many(many) => (None, Some(many)),
        };
        let rare = match (error, many) {
            (None, None) => None,
            (error, many) => Some(outlined(move || Box::new(Rare { error, many }))),
        };
        Self { one: ManuallyDrop::new(one), rare: ManuallyDrop::new(rare) }
    }

    /// Moves everything out, field by field.
    #[inline(always)]
    pub(crate) fn take(&mut self) -> Self {
        Self { one: ManuallyDrop::new(self.one.take()), rare: ManuallyDrop::new(self.rare.take()) }
    }

    #[inline(always)]
    pub(crate) fn error(&self) -> Option<&Error> {
        self.rare.as_ref()?.error.as_ref()
    }

    #[inline(always)]
    pub(crate) fn take_error(&mut self) -> Option<Error> {
        self.rare.as_mut()?.error.take()
    }

    /// Whether the buffers were given as a list, however many they are.
    pub(crate) fn is_list(&self) -> bool {
        self.list().is_some()
    }

    #[inline(always)]
    pub(crate) fn buffers(&self) -> &[Buffer] {
        self.list().unwrap_or(self.one.as_slice())
    }

    #[inline(always)]
    pub(crate) fn take_buffers(&mut self) -> Buffers {
        match self.one.take() {
            Some(buffer) => Buffers::One(buffer),
            None => self
                .rare
                .as_mut()
                .and_then(|it| it.many.take())
                .map_or(Buffers::None, Buffers::Many),
        }
    }

    #[inline(always)]
    pub(crate) fn take_first(&mut self) -> Option<Buffer> {
        if let Some(buffer) = self.one.take() {
            return Some(buffer);
        }
        let many = self.rare.as_mut()?.many.as_mut().filter(|many| !many.is_empty())?;
        cold_path();
        Some(many.remove(0))
    }

    #[inline(always)]
    fn list(&self) -> Option<&[Buffer]> {
        self.rare.as_ref()?.many.as_deref()
    }
}

impl Drop for Returned {
    #[inline(always)]
    fn drop(&mut self) {
        drop_both(self.one.take(), self.rare.take());
    }
}
