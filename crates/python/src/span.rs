//! Memory that Python sees through the buffer protocol.

use std::ffi::{CString, c_int};
use std::sync::Arc;

use pyo3::ffi;
use pyo3::prelude::*;

/// `len` bytes at `address`, whose elements have `format`. Any view of it keeps `owner` alive.
///
/// Like `ctypes`, it trusts its maker that `owner` keeps the memory in place.
#[pyclass(frozen, module = "tagwire._native")]
#[derive(Clone)]
pub(crate) struct Span {
    _owner: Arc<dyn Send + Sync>,
    address: usize,
    len: usize,
    /// For loans only, which ignore the size of an item; `None` is bytes.
    format: Option<CString>,
    is_read_only: bool,
}

impl Span {
    pub(crate) fn of_vec(mut bytes: Vec<u8>) -> Self {
        let (address, len) = (bytes.as_mut_ptr().expose_provenance(), bytes.len());
        Self { _owner: Arc::new(bytes), address, len, format: None, is_read_only: false }
    }

    pub(crate) fn of_window(window: tagwire::Window) -> Self {
        let (address, len) = (window.as_ptr().expose_provenance(), window.len());
        Self { _owner: Arc::new(window), address, len, format: None, is_read_only: false }
    }
}

#[pymethods]
impl Span {
    #[new]
    #[pyo3(signature = (owner, address, len, format, is_read_only = false))]
    fn new(
        owner: Py<PyAny>,
        address: usize,
        len: usize,
        format: &str,
        is_read_only: bool,
    ) -> PyResult<Self> {
        let format = Some(CString::new(format)?);
        Ok(Self { _owner: Arc::new(owner), address, len, format, is_read_only })
    }

    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let Self { address, len, format, is_read_only, .. } = this.get();
        let (start, len) = (std::ptr::with_exposed_provenance_mut(*address), *len as isize);
        // SAFETY: `view` is the interpreter's. It gets a reference to `this`, which has the format
        // and the memory's owner.
        unsafe {
            let read_only = c_int::from(*is_read_only);
            if ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, len, read_only, flags) != 0 {
                return Err(PyErr::fetch(this.py()));
            }
            format.iter().for_each(|format| (*view).format = format.as_ptr().cast_mut());
        }
        Ok(())
    }
}
