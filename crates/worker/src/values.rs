//! The types that buffers may hold.

use std::io::{IoSlice, IoSliceMut};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Scalar;

/// A type without padding for which any bytes are a value: numbers, arrays of them, and structs
/// that derive `zerocopy`'s `FromBytes`, `IntoBytes` and `Immutable`. The `tagwire` crate
/// re-exports `zerocopy`; a program that depends on it itself needs no `crate` attribute.
///
/// ```
/// # use tagwire::*;
/// use tagwire::zerocopy::{FromBytes, Immutable, IntoBytes};
///
/// #[derive(FromBytes, IntoBytes, Immutable)]
/// #[zerocopy(crate = "tagwire::zerocopy")]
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

/// Elements of any type, as one part of a vectored send.
///
/// ```
/// # use tagwire::*;
/// # let mut endpoint = Endpoint::open()?;
/// # let peer = endpoint.insert(&endpoint.address()?)?;
/// endpoint.send_vectored(peer, Tag(1), &[io_slice(&[7u32]), io_slice(&[0.5f64, 1.5])])?;
/// let (mut step, mut values) = ([0u32], [0f64; 2]);
/// endpoint.recv_vectored(Tag(1), &mut [io_slice_mut(&mut step), io_slice_mut(&mut values)])?;
/// assert_eq!((step, values), ([7], [0.5, 1.5]));
/// # Ok::<(), Error>(())
/// ```
pub fn io_slice<T: IntoBytes + Immutable>(elements: &[T]) -> IoSlice<'_> {
    IoSlice::new(elements.as_bytes())
}

/// Like [`io_slice`], for a vectored receive.
pub fn io_slice_mut<T: FromBytes + IntoBytes>(elements: &mut [T]) -> IoSliceMut<'_> {
    IoSliceMut::new(elements.as_mut_bytes())
}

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
