//! What keeps a buffer's memory alive. It is taken apart into one word, so that a buffer is small
//! and a `Vec` needs no further allocation.

use std::any::TypeId;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::{Arc, Mutex};

use tagwire_transport::Pin;

use super::Buffer;
use crate::Plain;

/// A value that can be put together again from its memory and one word.
trait Container: Send + Sized + 'static {
    const IS_VEC: bool = false;

    /// # Safety
    /// The arguments must be those of a buffer that was made from a `Self`, and be used once.
    unsafe fn restore(memory: *mut [u8], word: *mut ()) -> Self;
}

/// A user's owner. Nothing touches it between the taking of its slice and its end.
pub(super) struct Adopted<O>(pub(super) Box<O>);

/// A buffer that was split or pinned. Its parts each hold a reference.
pub(super) struct Shared {
    /// First, so that it is dropped before the memory.
    pub(super) pin: Mutex<Option<Pin>>,
    pub(super) whole: Buffer,
}

/// How many large operations a buffer has had.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Uses {
    None,
    One,
    More,
}

/// A type of container, and what a buffer has no room to remember itself.
pub(super) struct Kind {
    container: fn() -> TypeId,
    pub(super) is_writable: bool,
    pub(super) is_vec: bool,
    pub(super) uses: Uses,
    pub(super) after_use: fn() -> &'static Self,
    restore: unsafe fn(*mut [u8], *mut (), *mut ()),
    free: unsafe fn(*mut [u8], *mut ()),
}

impl Kind {
    #[inline]
    fn of<C: Container>(is_writable: bool) -> &'static Self {
        if is_writable {
            &const { Self::new::<C>(true, Uses::None) }
        } else {
            Self::read_only::<C>()
        }
    }

    /// It cannot be pinned, so its uses are not counted.
    #[inline]
    fn read_only<C: Container>() -> &'static Self {
        &const { Self::new::<C>(false, Uses::More) }
    }

    const fn new<C: Container>(is_writable: bool, uses: Uses) -> Self {
        let after_use: fn() -> &'static Self = match (is_writable, uses) {
            (false, _) => Self::read_only::<C>,
            (true, Uses::None) => || &const { Self::new::<C>(true, Uses::One) },
            (true, _) => || &const { Self::new::<C>(true, Uses::More) },
        };
        let (container, is_vec) = (TypeId::of::<C>, C::IS_VEC);
        Self {
            container,
            is_writable,
            is_vec,
            uses,
            after_use,
            restore: restore::<C>,
            free: free::<C>,
        }
    }
}

/// # Safety
/// As for [`Container::restore`], and `to` must have room for a `C`.
unsafe fn restore<C: Container>(memory: *mut [u8], word: *mut (), to: *mut ()) {
    // SAFETY: the caller vouches for it.
    unsafe { to.cast::<C>().write(C::restore(memory, word)) }
}

/// # Safety
/// As for [`Container::restore`].
unsafe fn free<C: Container>(memory: *mut [u8], word: *mut ()) {
    // SAFETY: the caller vouches for it.
    let container = unsafe { C::restore(memory, word) };
    // The worker drops buffers in mid-step, where unwinding could leave other memory lent. The
    // panic hook has reported a panic, and dropping its payload could raise another.
    std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(container))));
}

/// Drops a buffer and a box by one call at most, whose arguments all travel in registers.
#[inline(always)]
pub(crate) fn drop_both<T>(buffer: Option<Buffer>, other: Option<Box<T>>) {
    /// # Safety
    /// With a `kind`, the first three must be the fields of a buffer that is not dropped.
    #[cold]
    #[inline(never)]
    unsafe fn drop_parts<T>(
        bounds: MaybeUninit<*mut [u8]>,
        word: MaybeUninit<*mut ()>,
        kind: Option<&Kind>,
        _other: Option<Box<T>>,
    ) {
        if let Some(kind) = kind {
            // SAFETY: the caller vouches for it.
            unsafe { (kind.free)(bounds.assume_init(), word.assume_init()) }
        }
    }

    let (bounds, word, kind) = match &*ManuallyDrop::new(buffer) {
        Some(it) => (MaybeUninit::new(it.bounds), MaybeUninit::new(it.word), Some(it.kind)),
        None => (MaybeUninit::uninit(), MaybeUninit::uninit(), None),
    };
    if kind.is_some() || other.is_some() {
        // SAFETY: they are the fields of `buffer`, which is forgotten.
        unsafe { drop_parts(bounds, word, kind, other) }
    }
}

impl<T: Plain> Container for Vec<T> {
    const IS_VEC: bool = true;

    unsafe fn restore(memory: *mut [u8], capacity: *mut ()) -> Self {
        // SAFETY: these are its parts. A vector of elements without size is adopted instead.
        unsafe { Self::from_raw_parts(memory.cast(), count::<T>(memory), capacity.addr()) }
    }
}

impl<T: Plain> Container for Arc<[T]> {
    unsafe fn restore(memory: *mut [u8], len: *mut ()) -> Self {
        // SAFETY: this is the pointer that `Arc::into_raw` gave.
        unsafe { Self::from_raw(ptr::slice_from_raw_parts(memory.cast(), len.addr())) }
    }
}

impl<O: Send + 'static> Container for Adopted<O> {
    unsafe fn restore(_: *mut [u8], owner: *mut ()) -> Self {
        // SAFETY: this is the pointer that `Box::into_raw` gave.
        Self(unsafe { Box::from_raw(owner.cast()) })
    }
}

impl Container for Arc<Shared> {
    unsafe fn restore(_: *mut [u8], shared: *mut ()) -> Self {
        // SAFETY: this is the pointer that `Arc::into_raw` gave.
        unsafe { Self::from_raw(shared.cast()) }
    }
}

fn count<T>(memory: *mut [u8]) -> usize {
    memory.len() / size_of::<T>()
}

#[inline]
fn bytes_of<T>(elements: *mut [T]) -> *mut [u8] {
    ptr::slice_from_raw_parts_mut(elements.cast(), elements.len() * size_of::<T>())
}

impl Buffer {
    #[inline]
    fn new<C: Container>(memory: *mut [u8], word: *mut (), is_writable: bool) -> Self {
        Self { window: memory, bounds: memory, word, kind: Kind::of::<C>(is_writable) }
    }

    /// Boxes `owner`, and asks `view` once where its elements are.
    ///
    /// # Safety
    /// `view` must return a reference that it has derived from its argument, as a pointer, and
    /// a mutable one if `is_writable`.
    pub(super) unsafe fn adopt<O: Send + 'static, T: Plain>(
        owner: O,
        is_writable: bool,
        view: impl FnOnce(&mut O) -> *mut [T],
    ) -> Self {
        let owner = Box::into_raw(Box::new(owner));
        // Made first, so that the owner is dropped if `view` panics.
        let mut buffer = Self::new::<Adopted<O>>(&mut [], owner.cast(), is_writable);
        // SAFETY: this is the only reference to the owner until the buffer ends.
        buffer.bounds = bytes_of(view(unsafe { &mut *owner }));
        buffer.window = buffer.bounds;
        buffer
    }

    /// Whether the container is a `C`.
    #[inline]
    pub(super) fn holds<C: 'static>(&self) -> bool {
        (self.kind.container)() == TypeId::of::<C>()
    }

    /// The container, if it is a `C`.
    #[inline]
    pub(super) fn take<C: 'static>(self) -> Result<C, Self> {
        if !self.holds::<C>() {
            return Err(self);
        }
        let (this, mut container) = (ManuallyDrop::new(self), MaybeUninit::<C>::uninit());
        // SAFETY: this kind restores a `C`, and the buffer will not free it.
        unsafe {
            (this.kind.restore)(this.bounds, this.word, container.as_mut_ptr().cast());
            Ok(container.assume_init())
        }
    }

    /// What this buffer shares with other parts, if it was split or pinned.
    pub(super) fn shared(&self) -> Option<ManuallyDrop<Arc<Shared>>> {
        // SAFETY: it is a copy of the buffer's reference, and is not dropped.
        let restore = || unsafe { Arc::<Shared>::restore(self.bounds, self.word) };
        self.holds::<Arc<Shared>>().then(|| ManuallyDrop::new(restore()))
    }

    /// Asks `test` about the buffer that has the container. False while other parts exist.
    pub(super) fn is_sole_and(&self, test: impl FnOnce(&Self) -> bool) -> bool {
        match self.shared() {
            Some(shared) => Arc::strong_count(&shared) == 1 && test(&shared.whole),
            None => test(self),
        }
    }

    /// Another reference to the memory, which this buffer shares from now on.
    pub(super) fn share(&mut self) -> Arc<Shared> {
        if let Some(shared) = self.shared() {
            return Arc::clone(&shared);
        }
        let whole = std::mem::replace(self, Vec::<u8>::new().into());
        let (memory, window) = (whole.bounds, whole.window);
        let shared = Arc::new(Shared { pin: Mutex::new(None), whole });
        *self = Self::part(Arc::clone(&shared), memory, window);
        shared
    }

    /// The caller gives `memory`, which lies in that of `shared`, to no other part.
    pub(super) fn part(shared: Arc<Shared>, memory: *mut [u8], window: *mut [u8]) -> Self {
        let kind = Kind::of::<Arc<Shared>>(shared.whole.kind.is_writable);
        Self { window, bounds: memory, word: Arc::into_raw(shared).cast_mut().cast(), kind }
    }
}

impl<T: Plain> From<Vec<T>> for Buffer {
    #[inline]
    fn from(elements: Vec<T>) -> Self {
        if size_of::<T>() == 0 {
            return Self::from_owner_mut(elements);
        }
        let mut elements = ManuallyDrop::new(elements);
        let memory = bytes_of(ptr::slice_from_raw_parts_mut(elements.as_mut_ptr(), elements.len()));
        Self::new::<Vec<T>>(memory, ptr::without_provenance_mut(elements.capacity()), true)
    }
}

/// Read-only, so that one payload can go to many peers at once.
impl<T: Plain> From<Arc<[T]>> for Buffer {
    fn from(elements: Arc<[T]>) -> Self {
        let len = ptr::without_provenance_mut(elements.len());
        Self::new::<Arc<[T]>>(bytes_of(Arc::into_raw(elements).cast_mut()), len, false)
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: these are the parts of this kind of container. Only a part's `bounds` ever
        // change, and its container does not look at them.
        unsafe { (self.kind.free)(self.bounds, self.word) }
    }
}
