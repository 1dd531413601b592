//! Borrowing a Python object's memory. While it is lent, the object can neither go nor be resized.
//!
//! A loan may end on any thread and under an endpoint's lock, where no Python code may run. So it
//! only joins a list, which [`release_returned`] empties. The list has no lock for `fork` to catch.

use std::ffi::CStr;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use pyo3::ffi;
use pyo3::prelude::*;
use tagwire::Buffer;

use crate::arguments::invalid;
use crate::element::{Item, has_objects};
use crate::ndarray;

static RETURNED: AtomicPtr<Returned> = AtomicPtr::new(ptr::null_mut());

struct Returned {
    hold: Hold,
    next: *mut Returned,
}

/// What keeps the memory in place.
#[derive(Clone, Copy)]
enum Hold {
    /// A reference to a NumPy array.
    Array(*mut ffi::PyObject),
    /// Boxed, since an exporter may point into it.
    View(NonNull<ffi::Py_buffer>),
}

impl Hold {
    /// This may run any Python code.
    ///
    /// # Safety
    /// It is not used again.
    #[inline]
    unsafe fn release(self, _: Python<'_>) {
        // SAFETY: the GIL is held, and the reference or the box is this one's alone.
        unsafe {
            match self {
                Self::Array(array) => ffi::Py_DECREF(array),
                Self::View(view) => {
                    ffi::PyBuffer_Release(view.as_ptr());
                    drop(Box::from_raw(view.as_ptr()));
                }
            }
        }
    }
}

/// Where an object's elements are.
pub(crate) struct Memory {
    start: *mut u8,
    len: usize,
    item: Item,
    is_read_only: bool,
}

impl Memory {
    #[inline]
    pub(crate) fn new(start: *mut u8, len: usize, item: Item, is_read_only: bool) -> Self {
        // An empty buffer's address may be null.
        let start = if len == 0 { ptr::dangling_mut::<u128>().cast() } else { start };
        Self { start, len, item, is_read_only }
    }
}

/// Contiguous memory of an object.
pub(crate) struct Loan {
    memory: Memory,
    hold: Hold,
}

// SAFETY: the memory stays where it is, and the hold is released only with the GIL.
unsafe impl Send for Loan {}

/// A view of some fields of a record array shows the others, which may be references, as padding.
fn hides_objects(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    object.py().import("tagwire._memory")?.getattr("hides_objects")?.call1((object,))?.extract()
}

/// Has the object fill a view, which the caller must release.
fn export(object: &Bound<'_, PyAny>) -> PyResult<NonNull<ffi::Py_buffer>> {
    // Not all zeros, which the compiler would get from the slower `calloc`.
    let view = Box::into_raw(Box::new(ffi::Py_buffer { itemsize: 1, ..ffi::Py_buffer::new() }));
    // SAFETY: the GIL is held, and `view` is a new box, which nothing knows after a failure.
    unsafe {
        if ffi::PyObject_GetBuffer(object.as_ptr(), view, ffi::PyBUF_RECORDS_RO) != 0 {
            drop(Box::from_raw(view));
            return Err(PyErr::fetch(object.py()));
        }
        Ok(NonNull::new_unchecked(view))
    }
}

impl Loan {
    #[inline]
    fn new(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        match ndarray::memory(object) {
            Some(memory) => Ok(Self { memory, hold: Hold::Array(object.clone().into_ptr()) }),
            None => Self::by_protocol(object),
        }
    }

    fn by_protocol(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let view = export(object).or_else(|refusal| {
            let adapt = object.py().import("tagwire._memory")?.getattr("adapt")?;
            export(&adapt.call1((object, refusal.into_value(object.py())))?)
        })?;
        // SAFETY: the view was filled, and the exporter keeps its format until the release.
        let (raw, format, is_contiguous) = unsafe {
            let raw = view.as_ref();
            let format = if raw.format.is_null() { c"B" } else { CStr::from_ptr(raw.format) };
            (raw, format.to_bytes(), ffi::PyBuffer_IsContiguous(raw, b'C' as _) != 0)
        };
        let item = Item::new(format, raw.itemsize as usize);
        let memory = Memory::new(raw.buf.cast(), raw.len as usize, item, raw.readonly != 0);
        let loan = Self { memory, hold: Hold::View(view) };
        if !is_contiguous {
            return Err(invalid(
                "the buffer is not C-contiguous; use a copy, as from `numpy.ascontiguousarray`",
            ));
        }
        if has_objects(format) || format.starts_with(b"T{") && hides_objects(object)? {
            return Err(invalid("the buffer holds Python objects; use `send_pickled` for those"));
        }
        Ok(loan)
    }

    /// The type of its elements.
    pub(crate) fn item(&self) -> Item {
        self.memory.item
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.memory.is_read_only
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let [this, other] = [self, other].map(|it| it.as_ref().as_ptr_range());
        this.start.max(other.start) < this.end.min(other.end)
    }

    #[inline]
    pub(crate) fn into_target(self) -> PyResult<Target> {
        if self.is_read_only() {
            return Err(invalid("the buffer is read-only; use a bytearray or a writable array"));
        }
        Ok(Target(self))
    }

    /// Quicker than a drop, for a caller that has the GIL and no lock.
    #[inline]
    pub(crate) fn end(self, py: Python<'_>) {
        // SAFETY: the loan is gone, without its drop.
        unsafe { ManuallyDrop::new(self).hold.release(py) }
    }
}

impl AsRef<[u8]> for Loan {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the memory lasts as long as the loan. The library takes only the slice's address,
        // and trusts no byte that Python may change meanwhile.
        unsafe { slice::from_raw_parts(self.memory.start, self.memory.len) }
    }
}

/// A loan of writable memory.
pub(crate) struct Target(Loan);

impl Target {
    /// As [`Loan::end`].
    #[inline]
    pub(crate) fn end(self, py: Python<'_>) {
        self.0.end(py);
    }
}

impl AsMut<[u8]> for Target {
    #[inline]
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for a loan; it is writable, and any bytes suit its elements.
        unsafe { slice::from_raw_parts_mut(self.0.memory.start, self.0.memory.len) }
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
        let own = Box::into_raw(Box::new(Returned { hold: self.hold, next: ptr::null_mut() }));
        let _always = RETURNED.fetch_update(Release, Relaxed, |first| {
            // SAFETY: it is still this loan's alone.
            unsafe { (*own).next = first };
            Some(own)
        });
    }
}

/// Gives the objects of ended loans their freedom. This may run any Python code.
pub(crate) fn release_returned(py: Python<'_>) {
    if RETURNED.load(Relaxed).is_null() {
        return;
    }
    let mut next = RETURNED.swap(ptr::null_mut(), Acquire);
    while !next.is_null() {
        // SAFETY: the swap made the list this call's, and each hold is on it once.
        unsafe {
            let returned = Box::from_raw(next);
            next = returned.next;
            returned.hold.release(py);
        }
    }
}

/// Borrows memory that is only read.
#[inline]
pub(crate) fn source(object: &Bound<'_, PyAny>) -> PyResult<Loan> {
    Loan::new(object).inspect_err(|_| release_returned(object.py()))
}

/// Borrows memory that is written.
#[inline]
pub(crate) fn target(object: &Bound<'_, PyAny>) -> PyResult<Target> {
    Loan::new(object).and_then(Loan::into_target).inspect_err(|_| release_returned(object.py()))
}
