//! Raw ranges of memory. They are pointers, not references, because another process or an adapter
//! may be using the same bytes.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

/// Bytes that can be copied out for `'a`. Another process may be changing them, so copy first and
/// check the copy.
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    start: *const u8,
    len: usize,
    borrowed: PhantomData<&'a [u8]>,
}

/// Bytes lent for reading, for as long as the lender and the borrower have agreed.
pub type Span = View<'static>;

// SAFETY: whoever made the view promised that the bytes are readable, from any thread.
unsafe impl Send for View<'_> {}
// SAFETY: as for `Send`; a view only reads.
unsafe impl Sync for View<'_> {}

impl<'a> View<'a> {
    /// No bytes.
    pub const EMPTY: Self =
        Self { start: NonNull::dangling().as_ptr(), len: 0, borrowed: PhantomData };

    /// A view of `len` bytes at `start`.
    ///
    /// # Safety
    /// The bytes must be initialised, and stay readable and unwritten by other threads of this
    /// process for as long as the view or a copy of it is used.
    #[inline]
    pub const unsafe fn from_raw(start: *const u8, len: usize) -> Self {
        Self { start, len, borrowed: PhantomData }
    }

    /// The first byte.
    #[inline]
    pub fn as_ptr(self) -> *const u8 {
        self.start
    }

    /// The number of bytes.
    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The first `count` bytes, or all if there are fewer.
    #[inline]
    #[must_use]
    pub fn take(self, count: usize) -> Self {
        Self { len: self.len.min(count), ..self }
    }

    /// What follows the first `count` bytes.
    #[inline]
    #[must_use]
    pub fn skip(self, count: usize) -> Self {
        let count = count.min(self.len);
        Self { start: self.start.wrapping_add(count), len: self.len - count, ..self }
    }

    /// Copies as much as fits and returns how much that was.
    #[inline]
    pub fn copy_to(self, to: &mut [u8]) -> usize {
        SpanMut { start: to.as_mut_ptr(), len: to.len() }.fill_from(self)
    }

    /// Copies a value off the front, if there are enough bytes.
    #[inline]
    pub fn read<T: zerocopy::FromBytes>(&mut self) -> Option<T> {
        if self.len < size_of::<T>() {
            return None;
        }
        // SAFETY: the bytes are readable and enough, and any bit pattern is a `T`.
        let value = unsafe { self.start.cast::<T>().read_unaligned() };
        *self = self.skip(size_of::<T>());
        Some(value)
    }

    /// Copies the bytes to the end of `to`.
    #[inline]
    pub fn append_to(self, to: &mut Vec<u8>) {
        to.reserve(self.len);
        // SAFETY: `reserve` made room, and the copy initialises the bytes that `set_len` adds.
        unsafe {
            copy(self.start, to.as_mut_ptr().add(to.len()), self.len);
            to.set_len(to.len() + self.len);
        }
    }

    /// A copy of the bytes.
    pub fn to_vec(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.append_to(&mut bytes);
        bytes
    }
}

impl<'a> From<&'a [u8]> for View<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self { start: bytes.as_ptr(), len: bytes.len(), borrowed: PhantomData }
    }
}

/// Bytes lent for writing, for as long as the lender and the borrower have agreed.
#[derive(Clone, Copy, Debug)]
pub struct SpanMut {
    start: *mut u8,
    len: usize,
}

// SAFETY: whoever made the span promised that only its holder touches the bytes.
unsafe impl Send for SpanMut {}

impl SpanMut {
    /// No bytes.
    pub const EMPTY: Self = Self { start: NonNull::dangling().as_ptr(), len: 0 };

    /// A span of `len` bytes at `start`.
    ///
    /// # Safety
    /// The bytes must stay writable, and untouched by other threads of this process, for as long
    /// as the span, a copy of it or a view of it is used. They must be initialised before they
    /// are read through [`SpanMut::view`].
    #[inline]
    pub const unsafe fn from_raw(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    /// The first byte.
    #[inline]
    pub fn as_mut_ptr(self) -> *mut u8 {
        self.start
    }

    /// The number of bytes.
    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The first `count` bytes, or all if there are fewer.
    #[inline]
    #[must_use]
    pub fn take(self, count: usize) -> Self {
        Self { len: self.len.min(count), ..self }
    }

    /// What follows the first `count` bytes.
    #[inline]
    #[must_use]
    pub fn skip(self, count: usize) -> Self {
        let count = count.min(self.len);
        Self { start: self.start.wrapping_add(count), len: self.len - count }
    }

    /// The same bytes, for reading.
    #[inline]
    pub fn view(self) -> Span {
        View { start: self.start, len: self.len, borrowed: PhantomData }
    }

    /// Copies as much of `from` as fits and returns how much that was.
    #[inline(always)]
    pub fn fill_from(self, from: View<'_>) -> usize {
        let len = self.len.min(from.len);
        // SAFETY: the makers of both ranges vouch for them, and `len` is within both.
        unsafe { copy(from.start, self.start, len) };
        len
    }
}

/// `memmove`, without the call for the sizes of numbers and small records.
///
/// # Safety
/// `from` must be readable and `to` writable for `len` bytes.
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: every access lies within the first `len` bytes, which the caller vouches for.
    unsafe {
        if (8..=16).contains(&len) {
            return copy_ends::<u64>(from, to, len);
        }
        match len {
            _ if len > PIECE => copy_long(from, to, len),
            65.. => ptr::copy(from, to, len),
            33.. => copy_ends::<[u128; 2]>(from, to, len),
            17.. => copy_ends::<u128>(from, to, len),
            4.. => copy_ends::<u32>(from, to, len),
            2.. => copy_ends::<u16>(from, to, len),
            1 => to.write(from.read()),
            0 => {}
        }
    }
}

/// The longest copy for which glibc's `memmove` does not use `rep movsb`.
const PIECE: usize = 2048;

/// On AMD processors `rep movsb` is the fastest copy between addresses that agree modulo 32, and
/// up to ten times slower between others, such as a ring's and a large `Vec`'s.
///
/// # Safety
/// As for [`copy`].
#[inline(never)]
unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) {
    let distance = from.addr().abs_diff(to.addr());
    let is_whole = !cfg!(target_arch = "x86_64") || distance.is_multiple_of(32) || distance < len;
    let piece = if is_whole { len } else { PIECE };
    for at in (0..len).step_by(piece) {
        // SAFETY: the piece lies within `len`, and ranges that overlap are copied in one piece.
        unsafe { ptr::copy(from.add(at), to.add(at), piece.min(len - at)) };
    }
}

/// # Safety
/// As for [`copy`], and `len` must be from one to two times the size of `T`.
#[inline(always)]
unsafe fn copy_ends<T>(from: *const u8, to: *mut u8, len: usize) {
    let back = len - size_of::<T>();
    // SAFETY: both pieces lie within `len`, and `MaybeUninit` takes any bytes.
    unsafe {
        let first = from.cast::<MaybeUninit<T>>().read_unaligned();
        let last = from.add(back).cast::<MaybeUninit<T>>().read_unaligned();
        to.cast::<MaybeUninit<T>>().write_unaligned(first);
        to.add(back).cast::<MaybeUninit<T>>().write_unaligned(last);
    }
}
