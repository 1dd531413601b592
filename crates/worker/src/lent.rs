//! The buffers of one operation.

use std::ops::Deref;

use tagwire_transport::internal::cold_path;

use crate::Buffer;

/// The buffers of one operation. Nearly all have none or one, which moves without a loop or a call.
#[derive(Debug, Default)]
pub enum Buffers {
    /// No buffer.
    #[default]
    None,
    /// Exactly one.
    One(Buffer),
    /// Any number.
    Many(Vec<Buffer>),
}

impl Buffers {
    /// No buffers.
    #[inline(always)]
    pub const fn new() -> Self {
        Self::None
    }

    /// Takes out the first.
    #[inline(always)]
    pub fn take_first(&mut self) -> Option<Buffer> {
        self.take_out(|many| (!many.is_empty()).then(|| many.remove(0)))
    }

    /// Takes out the last.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Buffer> {
        self.take_out(Vec::pop)
    }

    #[inline(always)]
    fn take_out(&mut self, of_many: fn(&mut Vec<Buffer>) -> Option<Buffer>) -> Option<Buffer> {
        match std::mem::take(self) {
            Self::None => None,
            Self::One(buffer) => Some(buffer),
            Self::Many(mut many) => {
                cold_path();
                let taken = of_many(&mut many);
                std::mem::forget(std::mem::replace(self, Self::Many(many)));
                taken
            }
        }
    }
}

impl Deref for Buffers {
    type Target = [Buffer];

    #[inline(always)]
    fn deref(&self) -> &[Buffer] {
        match self {
            Self::None => &[],
            Self::One(buffer) => std::slice::from_ref(buffer),
            Self::Many(many) => many,
        }
    }
}

impl Extend<Buffer> for Buffers {
    #[inline]
    fn extend<I: IntoIterator<Item = Buffer>>(&mut self, buffers: I) {
        for buffer in buffers {
            match self {
                Self::None => *self = Self::One(buffer),
                Self::One(_) => {
                    *self = Self::Many(self.pop().into_iter().chain([buffer]).collect())
                }
                Self::Many(many) => many.push(buffer),
            }
        }
    }
}

impl FromIterator<Buffer> for Buffers {
    fn from_iter<I: IntoIterator<Item = Buffer>>(buffers: I) -> Self {
        let mut all = Self::None;
        all.extend(buffers);
        all
    }
}
