//! Reductions, and the loops that apply them with the widest vectors that pay.

use std::fmt;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use tagwire::Plain;

use crate::Element;
use crate::element::Type;

/// A built-in reduction.
///
/// Integers wrap. A NaN in any input gives NaN. On [`Element::Bool`], `Sum`, `Max` and `BitOr` mean
/// "any", and `Product`, `Min` and `BitAnd` mean "all".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Op {
    /// The sum.
    Sum = 1,
    /// The product.
    Product,
    /// The least.
    Min,
    /// The greatest.
    Max,
    /// The sum in the elements' own type, divided by the number of ranks. Integers round toward 0.
    #[doc(alias = "mean")]
    Average,
    /// Bitwise and, of integers.
    BitAnd,
    /// Bitwise or, of integers.
    BitOr,
    /// Bitwise exclusive or, of integers.
    BitXor,
}

/// How to combine elements. An [`Op`] converts into this.
pub struct Reduction<'a>(pub(crate) How<'a>);

pub(crate) enum How<'a> {
    BuiltIn(Op),
    Custom(Box<Custom<dyn FnMut(Operands) + Send + 'a>>),
}

pub(crate) struct Custom<F: ?Sized> {
    pub(crate) element: Type,
    /// Private, as it trusts its operands.
    function: F,
}

/// `len` bytes at each, of any alignment. `into` is one of the others, or apart from both.
#[derive(Clone, Copy)]
pub(crate) struct Operands {
    pub(crate) lower: *const u8,
    pub(crate) upper: *const u8,
    pub(crate) into: *mut u8,
    pub(crate) len: usize,
}

impl<'a> Reduction<'a> {
    /// A function of the program's. It must be associative, and the same on every rank; its first
    /// argument stands for lower ranks than its second.
    ///
    /// It runs inside whichever call makes progress, so it must not use the endpoint. If it
    /// panics, the group fails, and a blocking call passes the panic on.
    ///
    /// ```
    /// # use tagwire_collective::*;
    /// # let mut endpoint = tagwire::Endpoint::open()?;
    /// # let own = endpoint.address()?;
    /// # let group = Group::new(&mut endpoint, &[own], None)?;
    /// let mut best = [[0.25, group.rank() as f64]];
    /// let arg_min = Reduction::new(|a: [f64; 2], b| if b[0] < a[0] { b } else { a });
    /// group.run(&mut endpoint, all_reduce(&mut best, arg_min))?;
    /// assert_eq!(best, [[0.25, 0.0]]);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn new<T: Plain + Copy>(mut combine: impl FnMut(T, T) -> T + Send + 'a) -> Self {
        // SAFETY: only `Custom::apply` calls this, whose caller vouches for the operands.
        let function = move |operands| unsafe { zip(operands, &mut combine) };
        Self(How::Custom(Box::new(Custom { element: Type::of::<T>(), function })))
    }
}

impl<F: FnMut(Operands) + ?Sized> Custom<F> {
    /// # Safety
    /// As for a [`Kernel`].
    pub(crate) unsafe fn apply(&mut self, operands: Operands) {
        (self.function)(operands);
    }
}

impl From<Op> for Reduction<'_> {
    #[inline(always)]
    fn from(op: Op) -> Self {
        Self(How::BuiltIn(op))
    }
}

impl fmt::Debug for Reduction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            How::BuiltIn(op) => op.fmt(f),
            How::Custom(_) => f.write_str("Reduction(..)"),
        }
    }
}

/// The operands must be initialised memory that nothing else is using.
pub(crate) type Kernel = unsafe fn(Operands);

/// The same, dividing `lower` by a number of ranks.
pub(crate) type Divider = unsafe fn(Operands, usize);

/// `None` if the reduction means nothing for the type.
pub(crate) fn kernel(element: Element, op: Op) -> Option<Kernel> {
    macro_rules! each {
        ($zip:ident, $type:ty, $combine:expr) => {
            // SAFETY: the caller of a kernel vouches for the operands.
            |operands| unsafe { $zip::<$type>(operands, $combine) }
        };
    }
    macro_rules! integers {
        ($type:ty) => {
            match op {
                Op::Sum | Op::Average => each!(zip, $type, <$type>::wrapping_add),
                Op::Product => each!(zip, $type, <$type>::wrapping_mul),
                Op::Min => each!(zip, $type, Ord::min),
                Op::Max => each!(zip, $type, Ord::max),
                _ => return bitwise(op),
            }
        };
    }
    // Processors differ in which NaN they make of two, so there is only one here.
    macro_rules! floats {
        ($zip:ident, $type:ty) => {{
            #[inline(always)]
            fn unless(is_nan: bool, value: $type) -> $type {
                if is_nan { <$type>::NAN } else { value }
            }
            match op {
                Op::Sum | Op::Average => each!($zip, $type, |a, b| unless((a + b).is_nan(), a + b)),
                Op::Product => each!($zip, $type, |a, b| unless((a * b).is_nan(), a * b)),
                Op::Min => each!($zip, $type, |a, b| {
                    unless(a.is_nan() | b.is_nan(), if b < a { b } else { a })
                }),
                Op::Max => each!($zip, $type, |a, b| {
                    unless(a.is_nan() | b.is_nan(), if b > a { b } else { a })
                }),
                Op::BitAnd | Op::BitOr | Op::BitXor => return None,
            }
        }};
    }
    fn bitwise(op: Op) -> Option<Kernel> {
        Some(match op {
            Op::BitAnd => each!(zip, u8, |a, b| a & b),
            Op::BitOr => each!(zip, u8, |a, b| a | b),
            _ => each!(zip, u8, |a, b| a ^ b),
        })
    }
    Some(match element {
        Element::Bool => match op {
            Op::Sum | Op::Max | Op::BitOr => each!(zip, u8, |a, b| (a | b != 0).into()),
            Op::Product | Op::Min | Op::BitAnd => each!(zip, u8, |a, b| (a.min(b) != 0).into()),
            Op::BitXor => each!(zip, u8, |a, b| ((a != 0) ^ (b != 0)).into()),
            Op::Average => return None,
        },
        Element::I8 => integers!(i8),
        Element::U8 => integers!(u8),
        Element::I16 => integers!(i16),
        Element::U16 => integers!(u16),
        Element::I32 => integers!(i32),
        Element::U32 => integers!(u32),
        Element::I64 => integers!(i64),
        Element::U64 => integers!(u64),
        Element::I128 => integers!(i128),
        Element::U128 => integers!(u128),
        Element::F16 => floats!(zip_f16, f32),
        Element::Bf16 => floats!(zip_bf16, f32),
        Element::F32 => floats!(zip, f32),
        Element::F64 => floats!(zip, f64),
    })
}

pub(crate) fn divider(element: Element) -> Divider {
    macro_rules! each {
        ($zip:ident, $type:ty, $wide:ty) => {
            // SAFETY: the caller of a divider vouches for the operands.
            |it, by| unsafe { $zip::<$type>(it, |sum, _| (sum as $wide / by as $wide) as $type) }
        };
    }
    #[allow(clippy::unnecessary_cast)]
    match element {
        Element::I8 => each!(zip, i8, i32),
        Element::Bool | Element::U8 => each!(zip, u8, u32),
        Element::I16 => each!(zip, i16, i32),
        Element::U16 => each!(zip, u16, u32),
        Element::I32 => each!(zip, i32, i32),
        Element::U32 => each!(zip, u32, u32),
        Element::I64 => each!(zip, i64, i64),
        Element::U64 => each!(zip, u64, u64),
        Element::I128 => each!(zip, i128, i128),
        Element::U128 => each!(zip, u128, u128),
        Element::F16 => each!(zip_f16, f32, f32),
        Element::Bf16 => each!(zip_bf16, f32, f32),
        Element::F32 => each!(zip, f32, f32),
        Element::F64 => each!(zip, f64, f64),
    }
}

/// # Safety
/// As for a [`Kernel`].
#[inline(always)]
unsafe fn zip<T: Plain + Copy>(operands: Operands, combine: impl FnMut(T, T) -> T) {
    #[cfg(target_arch = "x86_64")]
    if std::arch::is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        unsafe fn with_avx2<T: Plain + Copy>(operands: Operands, combine: impl FnMut(T, T) -> T) {
            // SAFETY: the caller vouches for the operands.
            unsafe { in_blocks(operands, combine) }
        }
        // SAFETY: the processor has it, and the caller vouches for the operands.
        return unsafe { with_avx2(operands, combine) };
    }
    // SAFETY: the caller vouches for the operands.
    unsafe { in_blocks(operands, combine) }
}

/// A block is read whole before it is written, so one loop vectorises whichever operands coincide,
/// and both ranks of a pair run the same instructions.
///
/// # Safety
/// As for a [`Kernel`].
#[inline(always)]
unsafe fn in_blocks<T: Plain + Copy>(operands: Operands, mut combine: impl FnMut(T, T) -> T) {
    const LANES: usize = 32;
    let Operands { lower, upper, into, len } = operands;
    let (lower, upper, into) = (lower.cast::<T>(), upper.cast::<T>(), into.cast::<T>());
    let (count, mut at) = (len.checked_div(size_of::<T>()).unwrap_or(0), 0);
    // SAFETY: every index is below `count`, and any bytes are a `T`.
    unsafe {
        while const { size_of::<T>() <= 8 } && at + LANES <= count {
            let mut block = lower.add(at).cast::<[T; LANES]>().read_unaligned();
            let other = upper.add(at).cast::<[T; LANES]>().read_unaligned();
            for lane in 0..LANES {
                block[lane] = combine(block[lane], other[lane]);
            }
            into.add(at).cast::<[T; LANES]>().write_unaligned(block);
            at += LANES;
        }
        for at in at..count {
            let value = combine(lower.add(at).read_unaligned(), upper.add(at).read_unaligned());
            into.add(at).write_unaligned(value);
        }
    }
}

/// Computes in `F`, which is `f32`, and rounds to nearest even.
///
/// # Safety
/// As for a [`Kernel`].
#[inline(always)]
unsafe fn zip_bf16<F: From<f32> + Into<f32>>(operands: Operands, combine: impl Fn(F, F) -> F) {
    let widen = |it: bf16| f32::from_bits(u32::from(it.to_bits()) << 16).into();
    // SAFETY: the caller vouches for the operands.
    unsafe { zip(operands, |a, b| bf16::from_f32(combine(widen(a), widen(b)).into())) }
}

/// Like [`zip_bf16`]. The processor's conversions are reached through whole slices.
///
/// # Safety
/// As for a [`Kernel`].
unsafe fn zip_f16<F: From<f32> + Into<f32>>(operands: Operands, combine: impl Fn(F, F) -> F) {
    const BLOCK: usize = 256;
    let (mut halves, mut wide) = ([f16::ZERO; BLOCK], [[0.0; BLOCK]; 2]);
    for at in (0..operands.len).step_by(2 * BLOCK) {
        let count = BLOCK.min((operands.len - at) / 2);
        for (from, wide) in [operands.lower, operands.upper].into_iter().zip(&mut wide) {
            // SAFETY: these bytes are within both, and the caller vouches for the operands.
            unsafe { from.add(at).copy_to(halves.as_mut_ptr().cast(), 2 * count) };
            halves[..count].convert_to_f32_slice(&mut wide[..count]);
        }
        let [lower, upper] = &mut wide;
        for (a, b) in lower[..count].iter_mut().zip(upper) {
            *a = combine((*a).into(), (*b).into()).into();
        }
        halves[..count].convert_from_f32_slice(&lower[..count]);
        // SAFETY: as above.
        unsafe { operands.into.add(at).copy_from(halves.as_ptr().cast(), 2 * count) };
    }
}
