//! Owned memory of any element type, at an address that moving it does not change.

mod container;
mod reuse;

use std::fmt;
use std::ops::Range;
use std::ptr;
use std::sync::{Arc, PoisonError};

use zerocopy::FromBytes;

pub(crate) use self::container::drop_both;
use self::container::{Adopted, Kind, Shared};
pub(crate) use self::reuse::WORTH_KEEPING;
use crate::{Error, Plain, Result, Worker};

/// Memory that moves into an operation and comes back with its completion. A `Vec`, a boxed slice,
/// a `String` or an `Arc` of a slice converts into it without copying or allocating, and
/// [`Buffer::from_owner`] adopts anything else that owns memory.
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
    /// Within `bounds`.
    window: *mut [u8],
    /// Initialised, and this buffer's alone if it is writable.
    bounds: *mut [u8],
    /// With `bounds`, what is left of the container.
    word: *mut (),
    kind: &'static Kind,
}

const _: () = assert!(size_of::<Option<Buffer>>() == 6 * size_of::<usize>());

// SAFETY: every container is `Send`, and the elements are `Send + Sync`.
unsafe impl Send for Buffer {}
// SAFETY: `&self` only reads the elements, and never reaches their owner.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Adopts an owner of memory, such as a `Bytes` or an `Mmap`, without copying. The buffer is
    /// read-only: it can be sent, written to a peer, and registered with `Access::READ`.
    ///
    /// The owner is boxed, asked once for its slice, and then left alone until
    /// [`Buffer::into_owner`] or the buffer's drop. That drop may come inside any call of the
    /// endpoint, on any thread that makes progress, so it must not call the endpoint or wait for
    /// something that does. If it panics, the panic is reported and goes no further.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// use bytes::{Bytes, BytesMut};
    ///
    /// let silent = SendOptions::tagged(Tag(1)).silent();
    /// endpoint.post_send(peer, silent, Buffer::from_owner(Bytes::from("ping")))?;
    /// endpoint.post_recv(Tag(1), Buffer::from_owner_mut(BytesMut::zeroed(4)))?;
    ///
    /// let buffer = endpoint.wait(None)?.ok()?.take_buffer().unwrap();
    /// assert_eq!(buffer.into_owner::<BytesMut>().unwrap(), "ping");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn from_owner<O: AsRef<[T]> + Send + 'static, T: Plain>(owner: O) -> Self {
        Self::from_owner_with(owner, O::as_ref)
    }

    /// Like [`Buffer::from_owner`], for a buffer that can be written too.
    pub fn from_owner_mut<O: AsMut<[T]> + Send + 'static, T: Plain>(owner: O) -> Self {
        Self::from_owner_mut_with(owner, O::as_mut)
    }

    /// Like [`Buffer::from_owner`], of the slice that `view` finds in the owner.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use tagwire::Buffer;
    /// let table = Arc::new((String::from("primes"), vec![2u32, 3, 5, 7]));
    /// let middle = Buffer::from_owner_with(Arc::clone(&table), |table| &table.1[1..3]);
    /// assert_eq!(middle.as_slice::<u32>()?, [3, 5]);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn from_owner_with<O: Send + 'static, T: Plain>(
        owner: O,
        view: impl FnOnce(&O) -> &[T],
    ) -> Self {
        // SAFETY: the signature of `view` makes its result last as long as its argument.
        unsafe { Self::adopt(owner, false, |owner| ptr::from_ref(view(owner)).cast_mut()) }
    }

    /// Like [`Buffer::from_owner_mut`], of the slice that `view` finds in the owner.
    pub fn from_owner_mut_with<O: Send + 'static, T: Plain>(
        owner: O,
        view: impl FnOnce(&mut O) -> &mut [T],
    ) -> Self {
        // SAFETY: as in `from_owner_with`, and the result is mutable.
        unsafe { Self::adopt(owner, true, |owner| ptr::from_mut(view(owner))) }
    }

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
        if bytes.start > bytes.end || bytes.end > self.bounds.len() {
            let text = "the window reaches beyond the buffer; its bounds are in bytes";
            return Err(Error::invalid(text));
        }
        self.window = within(self.bounds, bytes);
        Ok(())
    }

    /// The bytes of the window.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        // SAFETY: the window is within initialised elements that have no padding. While an
        // operation writes to a buffer, the worker holds it and does not call this.
        unsafe { &*self.window }
    }

    /// The window as elements. Fails unless it is aligned for `T` and holds whole elements.
    #[inline]
    pub fn as_slice<T: Plain>(&self) -> Result<&[T]> {
        cast(self.as_bytes())
    }

    /// Like [`Buffer::as_slice`]. Fails too for a read-only buffer.
    #[inline]
    pub fn as_mut_slice<T: Plain>(&mut self) -> Result<&mut [T]> {
        self.check_writable()?;
        // SAFETY: as in `as_bytes`; the memory is this buffer's alone, and any bytes are elements.
        let bytes = unsafe { &mut *self.window };
        if bytes.is_empty() {
            return Ok(&mut []);
        }
        <[T]>::mut_from_bytes(bytes).map_err(|_| misfit())
    }

    /// Splits the buffer `at` bytes into its window, and returns the part behind that. The two can
    /// be in different operations at once, and each sets its window within its own part. They
    /// share the owner, which the last part drops or gives back.
    ///
    /// ```
    /// let mut head = tagwire::Buffer::from(vec![1u32, 2, 3]);
    /// let mut tail = head.split_off(4)?;
    /// tail.as_mut_slice::<u32>()?[1] = 4;
    /// assert_eq!(head.as_slice::<u32>()?, [1]);
    ///
    /// head.unsplit(tail).unwrap();
    /// assert_eq!(head.into_vec::<u32>().unwrap(), [1, 2, 4]);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn split_off(&mut self, at: usize) -> Result<Self> {
        if at > self.len() {
            return Err(Error::invalid("the split lies beyond the window; its place is in bytes"));
        }
        let (shared, border) = (self.share(), self.window_offset() + at);
        let memory = within(self.bounds, border..self.bounds.len());
        let back = Self::part(shared, memory, within(self.window, at..self.len()));
        (self.bounds, self.window) = (within(self.bounds, 0..border), within(self.window, 0..at));
        Ok(back)
    }

    /// Undoes [`Buffer::split_off`]. Gives `back` back unless it is a part of the same buffer whose
    /// window begins where this one's ends.
    pub fn unsplit(&mut self, back: Self) -> Result<(), Self> {
        let touch = |front: *mut [u8], back: *mut [u8]| front.addr() + front.len() == back.addr();
        let are_parts = self.holds::<Arc<Shared>>() && back.holds::<Arc<Shared>>();
        let are_neighbours = touch(self.bounds, back.bounds) && touch(self.window, back.window);
        if !(are_parts && self.word == back.word && are_neighbours) {
            return Err(back);
        }
        self.bounds = within(self.bounds, 0..self.bounds.len() + back.bounds.len());
        self.window = within(self.window, 0..self.len() + back.len());
        Ok(())
    }

    /// The whole owner that this came from. Gives the buffer back if that was not an `O`, or while
    /// another part of it exists. A boxed slice or a `String` that was converted is a `Vec` now.
    pub fn into_owner<O: 'static>(self) -> Result<O, Self> {
        if !self.is_sole_and(|whole| whole.holds::<O>() || whole.holds::<Adopted<O>>()) {
            return Err(self);
        }
        let whole = match self.take::<Arc<Shared>>() {
            Ok(shared) => Arc::into_inner(shared).expect("no other part is left").whole,
            Err(unshared) => unshared,
        };
        whole.take().or_else(|whole| whole.take().map(|Adopted(owner)| *owner))
    }

    /// [`Buffer::into_owner`] for a buffer that came from a `Vec<T>`, a `Box<[T]>` or, for `u8`, a
    /// `String`.
    #[inline]
    pub fn into_vec<T: Plain>(self) -> Result<Vec<T>, Self> {
        self.take().or_else(Self::into_owner)
    }

    /// Registers the memory with the worker's adapter until the buffer is dropped, so that each
    /// large transfer need not. It covers every part of a buffer that is split, and does nothing
    /// where no transport gains by it. From Linux 5.12, a buffer that came from a `Vec` pins itself
    /// when it is used for a second operation of 64 KiB or more.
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
        let (wire, shared) = (worker.runtime.parts()?.1, self.share());
        // SAFETY: the pin is dropped before the memory is freed, and does not touch the bytes.
        let pin = wire.pin(unsafe { crate::raw::span_mut(shared.whole.bounds) });
        *shared.pin.lock().unwrap_or_else(PoisonError::into_inner) = pin;
        Ok(())
    }

    /// Whether [`Buffer::into_vec`] would give a vector that begins with the window.
    pub(crate) fn starts_a_vec_of<T: Plain>(&self) -> bool {
        let start = self.window.addr();
        self.is_sole_and(|whole| whole.holds::<Vec<T>>() && whole.bounds.addr() == start)
    }

    #[inline]
    pub(crate) fn is_writable(&self) -> bool {
        self.kind.is_writable
    }

    #[inline]
    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.is_writable() { Ok(()) } else { Err(read_only()) }
    }

    /// The window. It may be written only if the buffer is writable.
    #[inline]
    pub(crate) fn memory(&self) -> *mut [u8] {
        self.window
    }

    fn window_offset(&self) -> usize {
        self.window.addr() - self.bounds.addr()
    }
}

fn within(memory: *mut [u8], bytes: Range<usize>) -> *mut [u8] {
    ptr::slice_from_raw_parts_mut(memory.cast::<u8>().wrapping_add(bytes.start), bytes.len())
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

/// Read-only.
impl<T: Plain> From<Arc<Vec<T>>> for Buffer {
    fn from(elements: Arc<Vec<T>>) -> Self {
        Self::from_owner_with(elements, |elements| &elements[..])
    }
}

/// Read-only. For a `&'static mut [T]`, use [`Buffer::from_owner_mut`].
impl<T: Plain> From<&'static [T]> for Buffer {
    fn from(elements: &'static [T]) -> Self {
        Self::from_owner(elements)
    }
}

/// Read-only.
impl<T: Plain, const N: usize> From<&'static [T; N]> for Buffer {
    fn from(elements: &'static [T; N]) -> Self {
        Self::from_owner(elements)
    }
}

/// Does not show the bytes, which an operation may be writing.
impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let window = self.window_offset()..self.window_offset() + self.len();
        f.debug_struct("Buffer").field("window", &window).finish_non_exhaustive()
    }
}

#[inline]
pub(crate) fn cast<T: Plain>(bytes: &[u8]) -> Result<&[T]> {
    if bytes.is_empty() { Ok(&[]) } else { <[T]>::ref_from_bytes(bytes).map_err(|_| misfit()) }
}

#[cold]
pub(crate) fn read_only() -> Error {
    Error::invalid(
        "the buffer is read-only, as one from an `Arc`, a shared reference or \
         `Buffer::from_owner` is; use a `Vec` or `Buffer::from_owner_mut`",
    )
}

fn misfit() -> Error {
    Error::invalid(
        "the bytes are not whole, aligned elements of this type; use a buffer of that type",
    )
}
