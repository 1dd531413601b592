//! Owned memory of any element type, at an address that moving it does not change.

use std::any::TypeId;
use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::Arc;

use tagwire_transport::{Pin, SpanMut};
use zerocopy::FromBytes;

use crate::operation::invalid;
use crate::{Plain, Result, Worker};

/// Memory that moves into an operation and comes back with its completion. A `Vec`, a boxed slice,
/// a `String` or an `Arc` of a slice converts into it without copying or allocating.
///
/// ```
/// let mut buffer = tagwire::Buffer::from(vec![1.0f64, 2.0, 3.0]);
/// buffer.set_window(8..24)?;
/// assert_eq!(buffer.as_slice::<f64>()?, [2.0, 3.0]);
/// assert_eq!(buffer.into_vec::<f64>().unwrap().len(), 3);
/// # Ok::<(), tagwire::Error>(())
/// ```
#[doc(alias = "zero-copy")]
pub struct Buffer {
    start: *mut u8,
    /// Both in elements.
    len: usize,
    capacity: usize,
    window: Range<usize>,
    owner: &'static Owner,
    pin: Option<Box<Pin>>,
}

/// The container that the memory came from.
struct Owner {
    container: fn() -> TypeId,
    element_size: usize,
    writable: bool,
    free: unsafe fn(*mut u8, usize, usize),
}

impl Owner {
    const fn of<C: 'static, T>(writable: bool, free: unsafe fn(*mut u8, usize, usize)) -> Self {
        Self { container: TypeId::of::<C>, element_size: size_of::<T>(), writable, free }
    }
}

// SAFETY: a buffer is a `Vec` or an `Arc` of elements that are `Send + Sync`.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`; `&self` only reads.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// The length of the window, in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.window.len()
    }

    /// Whether the window is empty.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.window.is_empty()
    }

    /// Chooses the bytes that operations and accessors use. At first that is all of them.
    pub fn set_window(&mut self, bytes: Range<usize>) -> Result<()> {
        if bytes.start > bytes.end || bytes.end > self.len * self.owner.element_size {
            return Err(invalid("the window reaches beyond the buffer; its bounds are in bytes"));
        }
        self.window = bytes;
        Ok(())
    }

    /// The bytes of the window.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        // SAFETY: the window is within initialised elements that have no padding. While an
        // operation writes to a buffer, the worker holds it and does not call this.
        unsafe { &*self.memory() }
    }

    /// The window as elements. Fails unless it is aligned for `T` and holds whole elements.
    #[inline]
    pub fn as_slice<T: Plain>(&self) -> Result<&[T]> {
        cast(self.as_bytes())
    }

    /// Like [`Buffer::as_slice`]. Fails too for a buffer that came from an `Arc`.
    #[inline]
    pub fn as_mut_slice<T: Plain>(&mut self) -> Result<&mut [T]> {
        self.check_writable()?;
        // SAFETY: as in `as_bytes`; the memory is this buffer's alone, and any bytes are elements.
        let bytes = unsafe { &mut *self.memory() };
        if bytes.is_empty() {
            return Ok(&mut []);
        }
        <[T]>::mut_from_bytes(bytes).map_err(|_| misfit())
    }

    /// The whole vector that this came from, or the buffer back if that was not a `Vec<T>`, a
    /// `Box<[T]>` or, for `u8`, a `String`.
    pub fn into_vec<T: Plain>(mut self) -> Result<Vec<T>, Self> {
        if (self.owner.container)() != TypeId::of::<Vec<T>>() {
            return Err(self);
        }
        self.pin = None;
        let this = ManuallyDrop::new(self);
        // SAFETY: these are the parts of a `Vec<T>`, and the buffer will not free them.
        Ok(unsafe { Vec::from_raw_parts(this.start.cast(), this.len, this.capacity) })
    }

    /// Registers the memory with the worker's adapter until the buffer is dropped, so that each
    /// large transfer need not. It does nothing where no transport gains by it.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// let mut buffer = Buffer::from(vec![0u8; 1 << 20]);
    /// buffer.pin(&mut endpoint)?;
    /// buffer.as_mut_slice::<u8>()?[0] = 1;
    /// assert_eq!((buffer.len(), buffer.is_empty(), buffer.as_bytes()[0]), (1 << 20, false, 1));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn pin(&mut self, worker: &mut Worker) -> Result<()> {
        self.check_writable()?;
        // SAFETY: the pin is dropped before the memory is freed, and does not touch the bytes.
        let whole = unsafe { SpanMut::from_raw(self.start, self.len * self.owner.element_size) };
        self.pin = worker.runtime.parts()?.1.pin(whole).map(Box::new);
        Ok(())
    }

    /// Whether the window begins at the first element of a `Vec<T>`.
    pub(crate) fn starts_a_vec_of<T: Plain>(&self) -> bool {
        self.window.start == 0 && (self.owner.container)() == TypeId::of::<Vec<T>>()
    }

    #[inline]
    pub(crate) fn check_writable(&self) -> Result<()> {
        if !self.owner.writable {
            return Err(invalid("a buffer made from an `Arc` is read-only; use a `Vec`"));
        }
        Ok(())
    }

    /// The window. It may be written only if the buffer is writable.
    #[inline]
    pub(crate) fn memory(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.start.wrapping_add(self.window.start), self.len())
    }
}

impl<T: Plain> From<Vec<T>> for Buffer {
    #[inline]
    fn from(elements: Vec<T>) -> Self {
        /// # Safety
        /// The arguments must be the parts of a `Vec<T>` that nothing else owns.
        unsafe fn free<T>(start: *mut u8, len: usize, capacity: usize) {
            // SAFETY: the caller vouches for it.
            drop(unsafe { Vec::<T>::from_raw_parts(start.cast(), len, capacity) });
        }
        let owner = &const { Owner::of::<Vec<T>, T>(true, free::<T>) };
        let mut elements = ManuallyDrop::new(elements);
        let (len, capacity) = (elements.len(), elements.capacity());
        let start = elements.as_mut_ptr().cast();
        Self { start, len, capacity, window: 0..len * size_of::<T>(), owner, pin: None }
    }
}

/// Read-only, so that one payload can go to many peers at once.
impl<T: Plain> From<Arc<[T]>> for Buffer {
    fn from(elements: Arc<[T]>) -> Self {
        /// # Safety
        /// `start` and `len` must come from `Arc::<[T]>::into_raw`, and be given back once.
        unsafe fn free<T>(start: *mut u8, len: usize, _capacity: usize) {
            // SAFETY: the caller vouches for it.
            drop(unsafe { Arc::from_raw(std::ptr::slice_from_raw_parts(start.cast::<T>(), len)) });
        }
        let owner = &const { Owner::of::<Arc<[T]>, T>(false, free::<T>) };
        let len = elements.len();
        let start = Arc::into_raw(elements).cast::<u8>().cast_mut();
        Self { start, len, capacity: len, window: 0..len * size_of::<T>(), owner, pin: None }
    }
}

impl<T: Plain> From<Box<[T]>> for Buffer {
    fn from(elements: Box<[T]>) -> Self {
        elements.into_vec().into()
    }
}

impl From<String> for Buffer {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        self.pin = None;
        // SAFETY: the parts are those that the conversion gave to this owner.
        unsafe { (self.owner.free)(self.start, self.len, self.capacity) }
    }
}

/// Does not show the bytes, which an operation may be writing.
impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("window", &self.window).finish_non_exhaustive()
    }
}

#[inline]
pub(crate) fn cast<T: Plain>(bytes: &[u8]) -> Result<&[T]> {
    if bytes.is_empty() { Ok(&[]) } else { <[T]>::ref_from_bytes(bytes).map_err(|_| misfit()) }
}

fn misfit() -> crate::Error {
    invalid("the bytes are not whole, aligned elements of this type; use a buffer of that type")
}
