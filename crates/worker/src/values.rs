//! The types that buffers may hold.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Scalar;

/// A type without padding for which any bytes are a value: numbers, arrays of them, and structs
/// that derive `zerocopy`'s `FromBytes`, `IntoBytes` and `Immutable`.
///
/// ```
/// # use tagwire::*;
/// use zerocopy::{FromBytes, Immutable, IntoBytes};
///
/// #[derive(FromBytes, IntoBytes, Immutable)]
/// #[repr(C)]
/// struct Particle {
///     position: [f64; 3],
///     id: u64,
/// }
/// assert_eq!(Buffer::from(vec![Particle { position: [0.0; 3], id: 1 }]).len(), 32);
/// # Ok::<(), Error>(())
/// ```
pub trait Plain: FromBytes + IntoBytes + Immutable + Send + Sync + 'static {}

impl<T: FromBytes + IntoBytes + Immutable + Send + Sync + 'static> Plain for T {}

/// A number that remote atomics work on.
///
/// ```
/// # use tagwire::*;
/// assert!(AtomicOp::Sum.supports(f64::SCALAR) && !AtomicOp::BitOr.supports(f64::SCALAR));
/// # Ok::<(), Error>(())
/// ```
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
