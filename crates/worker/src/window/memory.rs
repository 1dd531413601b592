//! A window as a program sees it: through atomics and copies alone.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use tagwire_engine::internal::Pages;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Error, ErrorKind, Result};

const WORD: usize = size_of::<u64>();

/// The memory of a [`Window`](crate::Window). Peers may change it at any time, so it gives no slice
/// of its bytes; any thread may use it.
///
/// A copy that overlaps a write may hold old and new bytes. To hand data over, write it and then
/// set a flag in one of the [words](Self::words), with `Release` or a remote atomic.
///
/// ```
/// # use tagwire::*;
/// use std::sync::atomic::Ordering::{Acquire, Release};
///
/// let window = Endpoint::open()?.allocate_window(64, Access::READ_WRITE)?;
/// window.write(8, b"ready")?;
/// window.words()[0].store(5, Release);
///
/// let mut text = vec![0u8; window.words()[0].load(Acquire) as usize];
/// window.read(8, &mut text)?;
/// assert_eq!(text, b"ready");
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct WindowMemory(pub(super) Pages);

impl WindowMemory {
    /// Its length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.terms().len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its whole 64-bit words. Operations on them are atomic against peers' atomics, whichever
    /// transports those come over.
    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        &self.0.words()[..self.len() / WORD]
    }

    /// Its first byte, at the start of a page, for code that keeps its accesses apart by itself.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.words().as_ptr().cast_mut().cast()
    }

    /// Fills `into`, starting `offset` bytes in.
    #[inline]
    pub fn read<T: FromBytes + IntoBytes>(&self, offset: usize, into: &mut [T]) -> Result<()> {
        let into = into.as_mut_bytes();
        let (head_len, words) = self.split(offset, into.len())?;
        let (head, rest) = into.split_at_mut(head_len);
        let (whole, tail) = rest.as_chunks_mut::<WORD>();
        self.read_part(offset, head);
        for (bytes, word) in whole.iter_mut().zip(words) {
            *bytes = word.load(Relaxed).to_le_bytes();
        }
        self.read_part(offset + head_len + size_of_val(whole), tail);
        fence(Acquire);
        Ok(())
    }

    /// Copies `data` in, starting `offset` bytes in.
    #[inline]
    pub fn write<T: IntoBytes + Immutable>(&self, offset: usize, data: &[T]) -> Result<()> {
        let data = data.as_bytes();
        let (head_len, words) = self.split(offset, data.len())?;
        let (head, rest) = data.split_at(head_len);
        let (whole, tail) = rest.as_chunks::<WORD>();
        fence(Release);
        self.write_part(offset, head);
        for (bytes, word) in whole.iter().zip(words) {
            word.store(u64::from_le_bytes(*bytes), Relaxed);
        }
        self.write_part(offset + head_len + size_of_val(whole), tail);
        Ok(())
    }

    /// How many bytes of a range come before its first whole word, and the words from there on.
    #[inline]
    fn split(&self, offset: usize, len: usize) -> Result<(usize, &[AtomicU64])> {
        if offset > self.len() || len > self.len() - offset {
            let text = "the range reaches beyond the end of the window; its offset is in bytes";
            return Err(Error::fixed(ErrorKind::OutOfRange, text));
        }
        Ok(((offset.wrapping_neg() % WORD).min(len), &self.0.words()[offset.div_ceil(WORD)..]))
    }

    /// For bytes within one word.
    #[inline]
    fn read_part(&self, offset: usize, into: &mut [u8]) {
        if !into.is_empty() {
            let bytes = self.0.words()[offset / WORD].load(Relaxed).to_le_bytes();
            into.copy_from_slice(&bytes[offset % WORD..][..into.len()]);
        }
    }

    /// For bytes within one word, whose other bytes somebody else may be changing.
    #[inline]
    fn write_part(&self, offset: usize, data: &[u8]) {
        if !data.is_empty() {
            let _always_ok = self.0.words()[offset / WORD].fetch_update(Relaxed, Relaxed, |word| {
                let mut bytes = word.to_le_bytes();
                bytes[offset % WORD..][..data.len()].copy_from_slice(data);
                Some(u64::from_le_bytes(bytes))
            });
        }
    }
}
