//! What each atomic does to an element.

use std::iter::{self, Product};
use std::num::Wrapping;
use std::ops::{Add, Mul};

use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

use crate::{Error, ErrorKind};

/// How an atomic changes each element `x` of the target, given an operand `v` and, for those that
/// compare, a comparand `c`. Integers wrap. The logical ones give 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, TryFromBytes)]
#[repr(u8)]
#[non_exhaustive]
pub enum AtomicOp {
    /// `v` if `v < x`.
    Min = 0,
    /// `v` if `v > x`.
    Max = 1,
    /// `x + v`.
    Sum = 2,
    /// `x * v`.
    Product = 3,
    /// `x != 0 || v != 0`.
    LogicalOr = 4,
    /// `x != 0 && v != 0`.
    LogicalAnd = 5,
    /// `x | v`, for integers.
    BitOr = 6,
    /// `x & v`, for integers.
    BitAnd = 7,
    /// `(x != 0) != (v != 0)`.
    LogicalXor = 8,
    /// `x ^ v`, for integers.
    BitXor = 9,
    /// No change, and no operand. It must fetch.
    Read = 10,
    /// `v`.
    Swap = 11,
    /// `v` if `c == x`.
    CompareSwap = 12,
    /// `v` if `c != x`.
    SwapIfNotEqual = 13,
    /// `v` if `c <= x`.
    SwapIfAtMost = 14,
    /// `v` if `c < x`.
    SwapIfLess = 15,
    /// `v` if `c >= x`.
    SwapIfAtLeast = 16,
    /// `v` if `c > x`.
    SwapIfGreater = 17,
    /// The bits of `v` where `c` has ones, for integers.
    MaskedSwap = 18,
}

/// The type of the elements of an atomic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, TryFromBytes)]
#[repr(u8)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Scalar {
    I8 = 0,
    U8 = 1,
    I16 = 2,
    U16 = 3,
    I32 = 4,
    U32 = 5,
    I64 = 6,
    U64 = 7,
    F32 = 8,
    F64 = 9,
    I128 = 10,
    U128 = 11,
}

impl Scalar {
    /// Bytes in an element.
    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
            Self::I128 | Self::U128 => 16,
        }
    }
}

impl AtomicOp {
    /// Whether it takes comparands.
    pub fn compares(self) -> bool {
        (Self::CompareSwap as u8..=Self::MaskedSwap as u8).contains(&(self as u8))
    }

    /// Whether it is defined on `scalar`.
    pub fn supports(self, scalar: Scalar) -> bool {
        let bitwise = matches!(self, Self::BitOr | Self::BitAnd | Self::BitXor | Self::MaskedSwap);
        !(bitwise && matches!(scalar, Scalar::F32 | Scalar::F64))
    }

    /// Checks the lengths, in bytes, of an atomic's buffers.
    pub(crate) fn validate(
        self,
        scalar: Scalar,
        operands: usize,
        comparands: usize,
        results: Option<usize>,
    ) -> Result<(), Error> {
        let len = results.unwrap_or(operands);
        let fault = if !self.supports(scalar) {
            "is defined on integers only"
        } else if self == Self::Read && (operands != 0 || results.is_none()) {
            "takes no operands and needs a buffer for the results"
        } else if self != Self::Read && operands != len {
            "needs as many results as operands"
        } else if self.compares() && comparands != len {
            "needs as many comparands as operands"
        } else if !self.compares() && comparands != 0 {
            "takes no comparands"
        } else if !len.is_multiple_of(scalar.size()) {
            "needs whole elements"
        } else {
            return Ok(());
        };
        Err(Error::new(
            ErrorKind::InvalidInput,
            format!("the atomic {self:?} on {scalar:?} {fault}"),
        ))
    }

    /// Changes `target` in place. The other two are at least as long.
    pub(crate) fn apply(
        self,
        scalar: Scalar,
        target: &mut [u8],
        operands: &[u8],
        comparands: &[u8],
    ) {
        let apply = match scalar {
            Scalar::I8 => Self::apply_to::<Wrapping<i8>>,
            Scalar::U8 => Self::apply_to::<Wrapping<u8>>,
            Scalar::I16 => Self::apply_to::<Wrapping<i16>>,
            Scalar::U16 => Self::apply_to::<Wrapping<u16>>,
            Scalar::I32 => Self::apply_to::<Wrapping<i32>>,
            Scalar::U32 => Self::apply_to::<Wrapping<u32>>,
            Scalar::I64 => Self::apply_to::<Wrapping<i64>>,
            Scalar::U64 => Self::apply_to::<Wrapping<u64>>,
            Scalar::F32 => Self::apply_to::<f32>,
            Scalar::F64 => Self::apply_to::<f64>,
            Scalar::I128 => Self::apply_to::<Wrapping<i128>>,
            Scalar::U128 => Self::apply_to::<Wrapping<u128>>,
        };
        apply(self, target, operands, comparands);
    }

    fn apply_to<T>(self, target: &mut [u8], operands: &[u8], comparands: &[u8])
    where
        T: Copy + PartialOrd + Add<Output = T> + Mul<Output = T> + Product,
        T: FromBytes + IntoBytes + Immutable,
    {
        let (size, zero, one) = (size_of::<T>(), T::new_zeroed(), iter::empty().product());
        let truth = |condition| if condition { one } else { zero };
        let arguments = operands.chunks_exact(size).zip(comparands.chunks_exact(size));
        for (element, (v, c)) in target.chunks_exact_mut(size).zip(arguments) {
            let [x, v, c] = [&*element, v, c].map(|it| T::read_from_bytes(it).unwrap_or(zero));
            let swap_if = |condition| if condition { v } else { x };
            let new = match self {
                Self::Min => swap_if(v < x),
                Self::Max => swap_if(v > x),
                Self::Sum => x + v,
                Self::Product => x * v,
                Self::LogicalOr => truth(x != zero || v != zero),
                Self::LogicalAnd => truth(x != zero && v != zero),
                Self::LogicalXor => truth((x != zero) != (v != zero)),
                Self::BitOr => bitwise([x, v, c], |x, v, _| x | v),
                Self::BitAnd => bitwise([x, v, c], |x, v, _| x & v),
                Self::BitXor => bitwise([x, v, c], |x, v, _| x ^ v),
                Self::MaskedSwap => bitwise([x, v, c], |x, v, c| v & c | x & !c),
                Self::Read => x,
                Self::Swap => v,
                Self::CompareSwap => swap_if(c == x),
                Self::SwapIfNotEqual => swap_if(c != x),
                Self::SwapIfAtMost => swap_if(c <= x),
                Self::SwapIfLess => swap_if(c < x),
                Self::SwapIfAtLeast => swap_if(c >= x),
                Self::SwapIfGreater => swap_if(c > x),
            };
            element.copy_from_slice(new.as_bytes());
        }
    }
}

/// Combines the elements' bytes, which is the same for every type.
fn bitwise<T>([mut x, v, c]: [T; 3], combine: impl Fn(u8, u8, u8) -> u8) -> T
where
    T: FromBytes + IntoBytes + Immutable,
{
    let arguments = v.as_bytes().iter().zip(c.as_bytes());
    x.as_mut_bytes().iter_mut().zip(arguments).for_each(|(x, (v, c))| *x = combine(*x, *v, *c));
    x
}
