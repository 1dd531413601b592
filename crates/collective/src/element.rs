//! The types of elements, which ranks compare and reductions depend on.

use std::any::TypeId;
use std::fmt;

use half::{bf16, f16};

/// A type of number, for memory whose type is known only at run time.
///
/// ```
/// assert_eq!(tagwire_collective::Element::Bf16.size(), 2);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Element {
    /// One byte; any but 0 is true.
    Bool = 1,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    I128,
    U128,
    F16,
    Bf16,
    F32,
    F64,
}

impl Element {
    /// Its size in bytes.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
            Self::I128 | Self::U128 => 16,
        }
    }
}

/// Of a type that is no number only the size counts, since its name may differ between programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Type {
    pub(crate) number: Option<Element>,
    /// At least 1.
    pub(crate) size: usize,
}

impl Type {
    #[inline(always)]
    pub(crate) fn of<T: 'static>() -> Self {
        macro_rules! numbers {
            ($($type:ty: $element:ident),*) => {$(
                if TypeId::of::<T>() == TypeId::of::<$type>()
                    && size_of::<T>() == Element::$element.size()
                {
                    return Element::$element.into();
                }
            )*};
        }
        numbers!(i8: I8, i16: I16, i32: I32, i64: I64, i128: I128, isize: I64, isize: I32);
        numbers!(u8: U8, u16: U16, u32: U32, u64: U64, u128: U128, usize: U64, usize: U32);
        numbers!(f16: F16, bf16: Bf16, f32: F32, f64: F64);
        Self { number: None, size: size_of::<T>().max(1) }
    }

    pub(crate) fn code(self) -> u64 {
        (self.size as u64) << 8 | self.number.map_or(0, |it| it as u64)
    }
}

impl From<Element> for Type {
    #[inline]
    fn from(element: Element) -> Self {
        Self { number: Some(element), size: element.size() }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.number {
            Some(number) => f.write_str(&format!("{number:?}").to_lowercase()),
            None => write!(f, "a {}-byte type", self.size),
        }
    }
}
