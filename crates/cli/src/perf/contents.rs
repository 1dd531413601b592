//! Buffers, and what goes in them. Both processes number the messages alike, and check each.

use std::ops::{Deref, DerefMut, Range};

use anyhow::{Context, Result, ensure};

const PAGE: usize = 4096;

/// Ordinary heap memory that starts on a page, or in one if it is shorter. It has all been touched.
#[derive(Debug)]
pub(super) struct Memory {
    pub(super) bytes: Vec<u8>,
    pub(super) used: Range<usize>,
}

impl Memory {
    pub(super) fn new(len: usize) -> Result<Self> {
        let alignment = len.next_power_of_two().min(PAGE);
        // `vec!` would abort.
        let fits = std::hint::black_box(&mut Vec::<u8>::new()).try_reserve_exact(len + alignment);
        fits.with_context(|| format!("the workload needs {len} bytes; choose a smaller size"))?;
        let bytes = vec![1; len + alignment];
        let start = bytes.as_ptr().addr().wrapping_neg() % alignment;
        Ok(Self { bytes, used: start..start + len })
    }
}

impl Deref for Memory {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[self.used.clone()]
    }
}

impl DerefMut for Memory {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.used.clone()]
    }
}

/// How a message shows its serial number. No buffer is empty.
pub(super) trait Contents {
    fn write(serial: u64, buffer: &mut [u8]);

    fn is_right(serial: u64, buffer: &[u8]) -> bool;

    #[inline(always)]
    fn check(serial: u64, buffer: &[u8]) -> Result<()> {
        ensure!(Self::is_right(serial, buffer), "message {serial} is wrong");
        Ok(())
    }
}

/// Only the first and the last 8 bytes change, as in the usual benchmarks.
#[derive(Debug)]
pub(super) struct Stamped;

impl Contents for Stamped {
    #[inline(always)]
    fn write(serial: u64, buffer: &mut [u8]) {
        let Some(last) = buffer.len().checked_sub(8) else { return Fresh::write(serial, buffer) };
        buffer[..8].copy_from_slice(&serial.to_ne_bytes());
        buffer[last..].copy_from_slice(&serial.to_ne_bytes());
    }

    #[inline(always)]
    fn is_right(serial: u64, buffer: &[u8]) -> bool {
        let stamp = serial.to_ne_bytes();
        let starts_right = match buffer.len() {
            ..8 => return Fresh::is_right(serial, buffer),
            8 => true,
            // The second stamp overwrites part of the first.
            len @ 9..16 => buffer[..len - 8] == stamp[..len - 8],
            _ => buffer[..8] == stamp,
        };
        starts_right && buffer.last_chunk() == Some(&stamp)
    }
}

/// Written whole before it is sent and read whole afterwards, as an application's data is.
#[derive(Debug)]
pub(super) struct Fresh;

impl Contents for Fresh {
    #[inline(always)]
    fn write(serial: u64, buffer: &mut [u8]) {
        buffer.fill(serial as u8);
    }

    #[inline(always)]
    fn is_right(serial: u64, buffer: &[u8]) -> bool {
        buffer[0] == serial as u8 && buffer[1..] == buffer[..buffer.len() - 1]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn catches<C: Contents>(len: usize, checked: impl IntoIterator<Item = usize>) {
        let mut buffer = vec![1; len];
        C::write(42, &mut buffer);
        assert!(C::check(42, &buffer).is_ok() && C::check(43, &buffer).is_err());
        for wrong in checked {
            buffer[wrong] ^= 1;
            assert!(C::check(42, &buffer).is_err(), "byte {wrong} of {len}");
            buffer[wrong] ^= 1;
        }
    }

    #[test]
    fn a_wrong_byte_or_an_old_message_is_caught() {
        let _watchdog = tagwire_testkit::watchdog();
        for len in 1..24 {
            catches::<Stamped>(len, [0, len - 1]);
            catches::<Fresh>(len, 0..len);
        }
    }
}
