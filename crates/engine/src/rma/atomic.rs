//! What each atomic does to an element.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Error, ErrorKind};

/// How an atomic changes each element `x` of the target, given an operand `v` and, for those that
/// compare, a comparand `c`. Integers wrap. The logical ones give 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    pub(crate) fn parse(code: u8) -> Option<Self> {
        use Scalar::*;
        [I8, U8, I16, U16, I32, U32, I64, U64, F32, F64, I128, U128].get(usize::from(code)).copied()
    }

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
    pub(crate) fn parse(code: u8) -> Option<Self> {
        use AtomicOp::*;
        #[rustfmt::skip]
        let all = [
            Min, Max, Sum, Product, LogicalOr, LogicalAnd, BitOr, BitAnd, LogicalXor, BitXor, Read,
            Swap, CompareSwap, SwapIfNotEqual, SwapIfAtMost, SwapIfLess, SwapIfAtLeast,
            SwapIfGreater, MaskedSwap,
        ];
        all.get(usize::from(code)).copied()
    }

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
            Scalar::I8 => Self::apply_to::<i8>,
            Scalar::U8 => Self::apply_to::<u8>,
            Scalar::I16 => Self::apply_to::<i16>,
            Scalar::U16 => Self::apply_to::<u16>,
            Scalar::I32 => Self::apply_to::<i32>,
            Scalar::U32 => Self::apply_to::<u32>,
            Scalar::I64 => Self::apply_to::<i64>,
            Scalar::U64 => Self::apply_to::<u64>,
            Scalar::F32 => Self::apply_to::<f32>,
            Scalar::F64 => Self::apply_to::<f64>,
            Scalar::I128 => Self::apply_to::<i128>,
            Scalar::U128 => Self::apply_to::<u128>,
        };
        apply(self, target, operands, comparands);
    }

    fn apply_to<T: Number>(self, target: &mut [u8], operands: &[u8], comparands: &[u8]) {
        let size = size_of::<T>();
        let read = |bytes: &[u8]| T::read_from_bytes(bytes).unwrap_or(T::ZERO);
        let arguments = operands.chunks_exact(size).zip(comparands.chunks_exact(size));
        for (element, (v, c)) in target.chunks_exact_mut(size).zip(arguments) {
            let new = self.combine(read(element), read(v), read(c));
            element.copy_from_slice(new.as_bytes());
        }
    }

    fn combine<T: Number>(self, x: T, v: T, c: T) -> T {
        let swap_if = |condition| if condition { v } else { x };
        let truth = |condition| if condition { T::ONE } else { T::ZERO };
        match self {
            Self::Min => swap_if(v < x),
            Self::Max => swap_if(v > x),
            Self::Sum => x.sum(v),
            Self::Product => x.product(v),
            Self::LogicalOr => truth(x != T::ZERO || v != T::ZERO),
            Self::LogicalAnd => truth(x != T::ZERO && v != T::ZERO),
            Self::LogicalXor => truth((x != T::ZERO) != (v != T::ZERO)),
            Self::BitOr | Self::BitAnd | Self::BitXor | Self::MaskedSwap => x.bitwise(self, v, c),
            Self::Read => x,
            Self::Swap => v,
            Self::CompareSwap => swap_if(c == x),
            Self::SwapIfNotEqual => swap_if(c != x),
            Self::SwapIfAtMost => swap_if(c <= x),
            Self::SwapIfLess => swap_if(c < x),
            Self::SwapIfAtLeast => swap_if(c >= x),
            Self::SwapIfGreater => swap_if(c > x),
        }
    }
}

trait Number: Copy + PartialOrd + FromBytes + IntoBytes + Immutable {
    const ZERO: Self;
    const ONE: Self;

    fn sum(self, v: Self) -> Self;
    fn product(self, v: Self) -> Self;

    /// Validation keeps floats from getting here.
    fn bitwise(self, _op: AtomicOp, _v: Self, _c: Self) -> Self {
        self
    }
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Number for $type {
            const ZERO: Self = 0;
            const ONE: Self = 1;

            fn sum(self, v: Self) -> Self {
                self.wrapping_add(v)
            }
            fn product(self, v: Self) -> Self {
                self.wrapping_mul(v)
            }
            fn bitwise(self, op: AtomicOp, v: Self, c: Self) -> Self {
                match op {
                    AtomicOp::BitOr => self | v,
                    AtomicOp::BitAnd => self & v,
                    AtomicOp::BitXor => self ^ v,
                    _ => v & c | self & !c,
                }
            }
        }
    )*};
}

macro_rules! floats {
    ($($type:ty)*) => {$(
        impl Number for $type {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;

            fn sum(self, v: Self) -> Self {
                self + v
            }
            fn product(self, v: Self) -> Self {
                self * v
            }
        }
    )*};
}

integers!(i8 u8 i16 u16 i32 u32 i64 u64 i128 u128);
floats!(f32 f64);
