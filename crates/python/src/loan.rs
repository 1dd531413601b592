//! Borrowing a Python object's memory. While it is lent, the object can neither go nor be resized.
//!
//! A loan may end on any thread and under an endpoint's lock, where no Python code may run. So it
//! only joins a list, which [`release_returned`] empties. The list has no lock for `fork` to catch.

use std::ffi::CStr;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use pyo3::ffi;
use pyo3::prelude::*;
use tagwire::Buffer;

use crate::arguments::invalid;
use crate::element::{Item, has_objects};

static RETURNED: AtomicPtr<View> = AtomicPtr::new(ptr::null_mut());

/// Boxed, since an exporter may point into it.
struct View {
    raw: ffi::Py_buffer,
    next: *mut View,
}

/// Contiguous memory of an object.
pub(crate) struct Loan(NonNull<View>);

// SAFETY: the view does not change, and only `release_returned` hands it to the interpreter.
unsafe impl Send for Loan {}

/// A view of some fields of a record array shows the others, which may be references, as padding.
fn hides_objects(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    object.py().import("tagwire._memory")?.getattr("hides_objects")?.call1((object,))?.extract()
}

impl Loan {
    fn new(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let loan = Self::export(object).or_else(|refusal| {
            let adapt = object.py().import("tagwire._memory")?.getattr("adapt")?;
            Self::export(&adapt.call1((object, refusal.into_value(object.py())))?)
        })?;
        // SAFETY: the view was filled.
        if unsafe { ffi::PyBuffer_IsContiguous(loan.raw(), b'C' as _) } == 0 {
            return Err(invalid(
                "the buffer is not C-contiguous; use a copy, as from `numpy.ascontiguousarray`",
            ));
        }
        if has_objects(loan.format()) || loan.format().starts_with(b"T{") && hides_objects(object)?
        {
            return Err(invalid("the buffer holds Python objects; use `send_pickled` for those"));
        }
        Ok(loan)
    }

    fn export(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        // Not all zeros, which the compiler would get from the slower `calloc`.
        let view =
            Box::into_raw(Box::new(View { raw: ffi::Py_buffer::new(), next: ptr::dangling_mut() }));
        // SAFETY: the GIL is held, and `view` is a new box, which nothing knows after a failure.
        unsafe {
            let flags = ffi::PyBUF_RECORDS_RO;
            if ffi::PyObject_GetBuffer(object.as_ptr(), &raw mut (*view).raw, flags) != 0 {
                drop(Box::from_raw(view));
                return Err(PyErr::fetch(object.py()));
            }
            Ok(Self(NonNull::new_unchecked(view)))
        }
    }

    fn raw(&self) -> &ffi::Py_buffer {
        // SAFETY: it is this loan's until the drop.
        unsafe { &self.0.as_ref().raw }
    }

    fn format(&self) -> &[u8] {
        match self.raw().format {
            format if format.is_null() => b"B",
            // SAFETY: the exporter keeps this string for the view.
            format => unsafe { CStr::from_ptr(format) }.to_bytes(),
        }
    }

    /// The type of its elements.
    pub(crate) fn item(&self) -> Item {
        Item::new(self.format(), self.raw().itemsize as usize)
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.raw().readonly != 0
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let [this, other] = [self, other].map(|it| it.as_ref().as_ptr_range());
        this.start.max(other.start) < this.end.min(other.end)
    }

    /// An empty buffer's address may be null.
    fn memory(&self) -> (*mut u8, usize) {
        match self.raw() {
            raw if raw.len == 0 => (ptr::dangling_mut::<u128>().cast(), 0),
            raw => (raw.buf.cast(), raw.len as usize),
        }
    }

    pub(crate) fn into_target(self) -> PyResult<Target> {
        if self.is_read_only() {
            return Err(invalid("the buffer is read-only; use a bytearray or a writable array"));
        }
        Ok(Target(self))
    }
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        let (start, len) = self.memory();
        // SAFETY: the memory lasts as long as the loan. The library takes only the slice's address,
        // and trusts no byte that Python may change meanwhile.
        unsafe { slice::from_raw_parts(start, len) }
    }
}

/// A loan of writable memory.
pub(crate) struct Target(Loan);

impl AsMut<[u8]> for Target {
    fn as_mut(&mut self) -> &mut [u8] {
        let (start, len) = self.0.memory();
        // SAFETY: as for a loan; it is writable, and any bytes suit its elements.
        unsafe { slice::from_raw_parts_mut(start, len) }
    }
}

impl From<Loan> for Buffer {
    fn from(loan: Loan) -> Self {
        Self::from_owner(loan)
    }
}

impl From<Target> for Buffer {
    fn from(target: Target) -> Self {
        Self::from_owner_mut(target)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let view = self.0.as_ptr();
        let _always = RETURNED.fetch_update(Release, Relaxed, |first| {
            // SAFETY: it is still this loan's alone.
            unsafe { (*view).next = first };
            Some(view)
        });
    }
}

/// Gives the objects of ended loans their freedom. This may run any Python code.
pub(crate) fn release_returned(_: Python<'_>) {
    if RETURNED.load(Relaxed).is_null() {
        return;
    }
    let mut view = RETURNED.swap(ptr::null_mut(), Acquire);
    while !view.is_null() {
        // SAFETY: the swap made the list this call's, and the GIL is held.
        unsafe {
            ffi::PyBuffer_Release(&raw mut (*view).raw);
            view = Box::from_raw(view).next;
        }
    }
}

/// Borrows memory that is only read.
pub(crate) fn source(object: &Bound<'_, PyAny>) -> PyResult<Loan> {
    Loan::new(object).inspect_err(|_| release_returned(object.py()))
}

/// Borrows memory that is written.
pub(crate) fn target(object: &Bound<'_, PyAny>) -> PyResult<Target> {
    Loan::new(object).and_then(Loan::into_target).inspect_err(|_| release_returned(object.py()))
}
