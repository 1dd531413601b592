//! The memory of an operation: borrowed or owned, of any element type.

use std::marker::PhantomData;
use std::sync::Arc;

use tagwire::{Buffer, Plain};

use crate::element::Type;

#[derive(Debug)]
pub(crate) struct Memory {
    /// For a source, nothing is written through it.
    pub(crate) start: *mut u8,
    pub(crate) len: usize,
    pub(crate) element: Type,
    /// Boxed, so that a borrowed slice is quick to pass.
    pub(crate) owner: Option<Box<Buffer>>,
}

// SAFETY: it stands for a slice or a buffer of `Plain` elements, which are `Send + Sync`.
unsafe impl Send for Memory {}
// SAFETY: as for `Send`.
unsafe impl Sync for Memory {}

impl Memory {
    #[inline(always)]
    fn of<T: Plain>(slice: *const [T]) -> Self {
        let (start, len) = (slice.cast_mut().cast(), slice.len() * size_of::<T>());
        Self { start, len, element: Type::of::<T>(), owner: None }
    }

    /// Moving a buffer does not move its bytes.
    fn owning(self, buffer: Buffer, element: Type) -> Self {
        Self { element, owner: Some(Box::new(buffer)), ..self }
    }
}

/// Memory that an operation reads. A shared reference to a slice, an array or a `Vec` converts into
/// this, and so does a `Vec`, an `Arc` of a slice or a [`Buffer`].
#[derive(Debug)]
pub struct Source<'a>(pub(crate) Memory, PhantomData<&'a [u8]>);

/// Memory that an operation writes. A mutable reference to a slice, an array or a `Vec` converts
/// into this, and so does a `Vec` or a [`Buffer`].
#[derive(Debug)]
pub struct Target<'a> {
    pub(crate) memory: Memory,
    /// Such an operation is refused, which gives the buffer back.
    pub(crate) is_read_only: bool,
    borrow: PhantomData<&'a mut [u8]>,
}

impl Source<'_> {
    fn owning(buffer: Buffer, element: Type) -> Self {
        Self(Memory::of(buffer.as_bytes()).owning(buffer, element), PhantomData)
    }
}

impl Target<'_> {
    fn owning(mut buffer: Buffer, element: Type) -> Self {
        let bytes = buffer.as_mut_slice::<u8>();
        let is_read_only = bytes.is_err();
        let memory = Memory::of(&raw mut *bytes.unwrap_or_default()).owning(buffer, element);
        Self { memory, is_read_only, borrow: PhantomData }
    }
}

impl<'a, T: Plain> From<&'a [T]> for Source<'a> {
    #[inline(always)]
    fn from(slice: &'a [T]) -> Self {
        Self(Memory::of(slice), PhantomData)
    }
}

impl<'a, T: Plain> From<&'a mut [T]> for Target<'a> {
    #[inline(always)]
    fn from(slice: &'a mut [T]) -> Self {
        Self { memory: Memory::of(&raw mut *slice), is_read_only: false, borrow: PhantomData }
    }
}

macro_rules! conversions {
    ($([$($generics:tt)*] $from:ty => $to:ty: |$value:ident| $make:expr;)*) => {$(
        impl<$($generics)*> From<$from> for $to {
            #[inline(always)]
            fn from($value: $from) -> Self {
                $make
            }
        }
    )*};
}

conversions! {
    ['a, T: Plain, const N: usize] &'a [T; N] => Source<'a>: |it| it.as_slice().into();
    ['a, T: Plain] &'a Vec<T> => Source<'a>: |it| it.as_slice().into();
    [T: Plain] Vec<T> => Source<'_>: |it| Self::owning(it.into(), Type::of::<T>());
    [T: Plain] Arc<[T]> => Source<'_>: |it| Self::owning(it.into(), Type::of::<T>());
    [] Buffer => Source<'_>: |it| Self::owning(it, Type::of::<u8>());
    ['a, T: Plain, const N: usize] &'a mut [T; N] => Target<'a>: |it| it.as_mut_slice().into();
    ['a, T: Plain] &'a mut Vec<T> => Target<'a>: |it| it.as_mut_slice().into();
    [T: Plain] Vec<T> => Target<'_>: |it| Self::owning(it.into(), Type::of::<T>());
    [] Buffer => Target<'_>: |it| Self::owning(it, Type::of::<u8>());
}
