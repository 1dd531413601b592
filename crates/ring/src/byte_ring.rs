//! A fixed-size queue of bytes for staging a socket's traffic.

use std::fmt;

/// A fixed-size queue of bytes for staging a socket's traffic.
///
/// It rewinds to the start of its buffer whenever it empties, so its contents are usually one slice.
///
/// ```
/// let mut ring = tagwire_ring::ByteRing::new(8);
/// assert_eq!(ring.write(b"abcdef"), 6);
/// ring.discard(4);
/// assert_eq!(ring.write(b"ghij"), 4);
/// assert_eq!(ring.readable(), [&b"efgh"[..], &b"ij"[..]]);
/// ```
#[derive(Clone, Default)]
pub struct ByteRing {
    buffer: Box<[u8]>,
    start: usize,
    len: usize,
}

impl ByteRing {
    /// Makes a ring that holds `capacity` bytes. Any size will do; zero allocates nothing.
    pub fn new(capacity: usize) -> Self {
        Self { buffer: vec![0; capacity].into_boxed_slice(), start: 0, len: 0 }
    }

    /// The most bytes that the ring holds.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.buffer.len()
    }

    /// The number of bytes queued.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether no bytes are queued.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The number of bytes that still fit.
    #[inline]
    pub fn free(&self) -> usize {
        self.capacity() - self.len
    }

    /// Appends as much of `bytes` as fits, and returns how much that was.
    #[inline]
    pub fn write(&mut self, bytes: &[u8]) -> usize {
        let [first, second] = self.writable();
        let mut written = copy_prefix(bytes, first);
        if written < bytes.len() {
            written += copy_prefix(&bytes[written..], second);
        }
        self.len += written;
        written
    }

    /// The free space, in order. The first slice is empty only if the ring is full.
    ///
    /// Fill a prefix, then [`commit`](Self::commit) it before changing the ring in any other way.
    #[inline]
    pub fn writable(&mut self) -> [&mut [u8]; 2] {
        let end = self.start + self.len;
        if end < self.capacity() {
            let (front, back) = self.buffer.split_at_mut(end);
            [back, &mut front[..self.start]]
        } else {
            let end = end - self.capacity();
            [&mut self.buffer[end..self.start], &mut []]
        }
    }

    /// Queues the first `count` bytes of the [`writable`](Self::writable) space.
    ///
    /// # Panics
    /// If `count` exceeds [`free`](Self::free).
    #[inline]
    pub fn commit(&mut self, count: usize) {
        assert!(count <= self.free(), "committed more bytes than the ring has free");
        self.len += count;
    }

    /// The queued bytes, oldest first. The first slice is empty only if the ring is.
    #[inline]
    pub fn readable(&self) -> [&[u8]; 2] {
        let back = &self.buffer[self.start..];
        match back.get(..self.len) {
            Some(all) => [all, &[]],
            None => [back, &self.buffer[..self.len - back.len()]],
        }
    }

    /// Copies queued bytes from `offset` on into `out`, leaving them queued. Returns how many,
    /// which is less than `out.len()` if the queue ends first.
    #[inline]
    pub fn peek(&self, offset: usize, out: &mut [u8]) -> usize {
        let [first, second] = self.readable();
        let mut copied = copy_prefix(first.get(offset..).unwrap_or_default(), out);
        if copied < out.len() {
            let rest = second.get(offset.saturating_sub(first.len())..).unwrap_or_default();
            copied += copy_prefix(rest, &mut out[copied..]);
        }
        copied
    }

    /// Drops the oldest `count` bytes, or all if there are fewer. Returns how many it dropped.
    #[inline]
    pub fn discard(&mut self, count: usize) -> usize {
        let count = count.min(self.len);
        self.len -= count;
        self.start += count;
        if self.len == 0 {
            self.start = 0;
        } else if self.start >= self.capacity() {
            self.start -= self.capacity();
        }
        count
    }
}

impl fmt::Debug for ByteRing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ByteRing")
            .field("len", &self.len)
            .field("capacity", &self.capacity())
            .finish()
    }
}

#[inline]
fn copy_prefix(from: &[u8], to: &mut [u8]) -> usize {
    let count = from.len().min(to.len());
    to[..count].copy_from_slice(&from[..count]);
    count
}
