//! Reading a NumPy array's fields, which is far quicker than having it export a buffer.
//!
//! An export would protect no more: all that NumPy does for one is to hold a reference.

use std::ffi::{c_int, c_long};
use std::slice;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::element::Item;
use crate::loan::Memory;

/// The start of `PyArrayObject`, which is part of the binary interface of NumPy 1 and 2.
#[repr(C)]
struct Array {
    object: ffi::PyObject,
    data: *mut u8,
    dimensions: c_int,
    shape: *const usize,
    strides: *const isize,
    base: *const ffi::PyObject,
    dtype: *const Dtype,
    flags: c_int,
}

/// The start of `PyArray_Descr`, likewise.
#[repr(C)]
struct Dtype {
    object: ffi::PyObject,
    scalar_type: *const ffi::PyTypeObject,
    kind: u8,
    code: u8,
    byte_order: u8,
    flags: u8,
    number: c_int,
}

const C_CONTIGUOUS: c_int = 0x1;
const ALIGNED: c_int = 0x100;
const WRITEABLE: c_int = 0x400;
/// A broadcast view, which is exported as read-only.
const WARN_ON_WRITE: c_int = 1 << 31;

/// The memory of a plain, contiguous array of numbers. `None` leaves it to the buffer protocol.
#[inline]
pub(crate) fn memory(object: &Bound<'_, PyAny>) -> Option<Memory> {
    if object.get_type_ptr().cast() != array_type(object.py())?.as_ptr() {
        return None;
    }
    // SAFETY: it is an array, which always has a dtype, and the GIL keeps both as they are.
    let (array, dtype) = unsafe {
        let array = &*object.as_ptr().cast::<Array>();
        (array, &*array.dtype)
    };
    let is_plain = array.flags & (C_CONTIGUOUS | ALIGNED | WARN_ON_WRITE) == C_CONTIGUOUS | ALIGNED;
    if !is_plain || !matches!(dtype.byte_order, b'=' | b'|') {
        return None;
    }
    let (format, size) = format(dtype.number)?;
    let shape = match array.dimensions as usize {
        0 => &[],
        // SAFETY: it has a length for each dimension.
        dimensions => unsafe { slice::from_raw_parts(array.shape, dimensions) },
    };
    let (len, is_read_only) =
        (size * shape.iter().product::<usize>(), array.flags & WRITEABLE == 0);
    Some(Memory::new(array.data, len, Item::new(format, size), is_read_only))
}

/// `numpy.ndarray`, once the program has imported a version whose layout is the above.
#[inline]
fn array_type(py: Python<'_>) -> Option<&Py<PyAny>> {
    static TYPE: PyOnceLock<Option<Py<PyAny>>> = PyOnceLock::new();
    if let Some(known) = TYPE.get(py) {
        return known.as_ref();
    }
    // SAFETY: the GIL is held, and the interpreter has the dictionary.
    let modules = unsafe { Borrowed::from_ptr(py, ffi::PyImport_GetModuleDict()) };
    modules.contains(pyo3::intern!(py, "numpy")).ok()?.then_some(())?;
    let found = py.import("tagwire._memory").and_then(|it| it.call_method0("array_type")).ok()?;
    TYPE.get_or_init(py, || found.extract().unwrap_or_default()).as_ref()
}

/// The format and the size of one of `NPY_TYPES`.
#[inline]
fn format(number: c_int) -> Option<(&'static [u8], usize)> {
    Some(match number {
        0 => (b"?", 1),
        1 => (b"b", 1),
        2 => (b"B", 1),
        3 => (b"h", 2),
        4 => (b"H", 2),
        5 => (b"i", 4),
        6 => (b"I", 4),
        7 => (b"l", size_of::<c_long>()),
        8 => (b"L", size_of::<c_long>()),
        9 => (b"q", 8),
        10 => (b"Q", 8),
        11 => (b"f", 4),
        12 => (b"d", 8),
        14 => (b"Zf", 8),
        15 => (b"Zd", 16),
        23 => (b"e", 2),
        _ => return None,
    })
}
