//! The types that buffers may hold.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Scalar;

/// A type without padding for which any bytes are a value: numbers, arrays of them, and structs
/// that derive `zerocopy`'s `FromBytes`, `IntoBytes` and `Immutable`.
pub trait Plain: FromBytes + IntoBytes + Immutable + Send + Sync + 'static {}

impl<T: FromBytes + IntoBytes + Immutable + Send + Sync + 'static> Plain for T {}

/// A number that remote atomics work on.
pub trait Atomic: Plain + Copy + sealed::Sealed {
    /// Its name on the wire.
    const SCALAR: Scalar;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! atomics {
    ($($type:ty: $scalar:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Atomic for $type {
            const SCALAR: Scalar = Scalar::$scalar;
        }
    )*};
}

atomics!(i8: I8, i16: I16, i32: I32, i64: I64, i128: I128, f32: F32);
atomics!(u8: U8, u16: U16, u32: U32, u64: U64, u128: U128, f64: F64);
