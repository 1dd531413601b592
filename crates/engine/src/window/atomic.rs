//! Atomics on a window. They are the processor's own, whoever applies them, so that they stay atomic
//! against every mapping.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use super::Pages;
use crate::{AtomicOp, Scalar};

const WORD: usize = size_of::<u64>();

/// Whether each element from `offset` on lies within one word.
#[inline(always)]
pub(crate) fn is_lock_free(scalar: Scalar, offset: usize) -> bool {
    scalar.size() <= WORD && offset.is_multiple_of(scalar.size())
}

impl Pages {
    /// Applies a valid, [lock-free](is_lock_free) atomic to as many bytes as `old` has, and puts
    /// their old values there. Arguments that `op` does not take may be empty.
    #[inline(always)]
    pub(crate) fn apply(
        &self,
        (op, scalar): (AtomicOp, Scalar),
        offset: usize,
        arguments: [&[u8]; 2],
        old: &mut [u8],
    ) {
        let is_integer = matches!(scalar, Scalar::U64 | Scalar::I64);
        if let (AtomicOp::Sum, true, Ok(amount)) = (op, is_integer, arguments[0].try_into())
            && old.len() == WORD
        {
            let word = &self.words()[offset / WORD];
            old.copy_from_slice(&word.fetch_add(u64::from_le_bytes(amount), SeqCst).to_le_bytes());
        } else {
            apply_to_words(self.words(), (op, scalar), offset, arguments, old);
        }
    }
}

fn apply_to_words(
    words: &[AtomicU64],
    (op, scalar): (AtomicOp, Scalar),
    offset: usize,
    arguments: [&[u8]; 2],
    old: &mut [u8],
) {
    let mut done = 0;
    while done < old.len() {
        let (word, start) = (&words[(offset + done) / WORD], (offset + done) % WORD);
        let len = (WORD - start).min(old.len() - done);
        let [operands, comparands] =
            arguments.map(|all| all.get(done..done + len).unwrap_or(&[0; WORD]));
        let change = |value: u64| {
            let mut bytes = value.to_le_bytes();
            op.apply(scalar, &mut bytes[start..start + len], operands, comparands);
            Some(u64::from_le_bytes(bytes))
        };
        // A read may have a mapping that takes no store, and so only relaxed loads.
        let (Ok(before) | Err(before)) = match op {
            AtomicOp::Read => Ok(word.load(Relaxed)),
            _ => word.fetch_update(SeqCst, Relaxed, change),
        };
        old[done..done + len].copy_from_slice(&before.to_le_bytes()[start..start + len]);
        done += len;
    }
    fence(Acquire);
}
