//! The enumerators of `fi_atomic`, and what each stands for.

use std::ffi::c_int;

use tagwire::{AtomicOp, Scalar};

/// An enumerator's C name, value and meaning.
pub(super) type Enumerator<T> = (&'static str, c_int, T);

pub(crate) const DATATYPES: &[Enumerator<Scalar>] = &[
    ("FI_INT8", 0, Scalar::I8),
    ("FI_UINT8", 1, Scalar::U8),
    ("FI_INT16", 2, Scalar::I16),
    ("FI_UINT16", 3, Scalar::U16),
    ("FI_INT32", 4, Scalar::I32),
    ("FI_UINT32", 5, Scalar::U32),
    ("FI_INT64", 6, Scalar::I64),
    ("FI_UINT64", 7, Scalar::U64),
    ("FI_FLOAT", 8, Scalar::F32),
    ("FI_DOUBLE", 9, Scalar::F64),
    ("FI_INT128", 14, Scalar::I128),
    ("FI_UINT128", 15, Scalar::U128),
];

pub(crate) const ATOMIC_OPS: &[Enumerator<AtomicOp>] = &[
    ("FI_MIN", 0, AtomicOp::Min),
    ("FI_MAX", 1, AtomicOp::Max),
    ("FI_SUM", 2, AtomicOp::Sum),
    ("FI_PROD", 3, AtomicOp::Product),
    ("FI_LOR", 4, AtomicOp::LogicalOr),
    ("FI_LAND", 5, AtomicOp::LogicalAnd),
    ("FI_BOR", 6, AtomicOp::BitOr),
    ("FI_BAND", 7, AtomicOp::BitAnd),
    ("FI_LXOR", 8, AtomicOp::LogicalXor),
    ("FI_BXOR", 9, AtomicOp::BitXor),
    ("FI_ATOMIC_READ", 10, AtomicOp::Read),
    ("FI_ATOMIC_WRITE", 11, AtomicOp::Swap),
    ("FI_CSWAP", 12, AtomicOp::CompareSwap),
    ("FI_CSWAP_NE", 13, AtomicOp::SwapIfNotEqual),
    ("FI_CSWAP_LE", 14, AtomicOp::SwapIfAtMost),
    ("FI_CSWAP_LT", 15, AtomicOp::SwapIfLess),
    ("FI_CSWAP_GE", 16, AtomicOp::SwapIfAtLeast),
    ("FI_CSWAP_GT", 17, AtomicOp::SwapIfGreater),
    ("FI_MSWAP", 18, AtomicOp::MaskedSwap),
];

pub(crate) fn meaning<T: Copy>(of: c_int, among: &[Enumerator<T>]) -> Option<T> {
    among.iter().find(|(_, value, _)| *value == of).map(|&(.., meaning)| meaning)
}
