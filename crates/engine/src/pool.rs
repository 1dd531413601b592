//! Reuses blocks, so that steady traffic does not allocate.

use crate::block::Block;
use crate::frames::{INJECT_SIZE, MAX_PUSH};

const CLASSES: usize = MAX_PUSH.ilog2() as usize + 1;

/// Keeps free blocks in power-of-two sizes.
#[derive(Debug, Default)]
pub(crate) struct Pool {
    free: [Vec<Block>; CLASSES],
    cached: usize,
}

impl Pool {
    /// A block of at least `len` bytes. If it has to be a new one, the free blocks are first cut
    /// down to `keep` bytes.
    pub(crate) fn take(&mut self, len: usize, keep: usize) -> Option<Block> {
        if len > MAX_PUSH {
            return Block::new(len);
        }
        let capacity = len.max(INJECT_SIZE).next_power_of_two();
        if let Some(block) = self.free[capacity.ilog2() as usize].pop() {
            self.cached -= capacity;
            return Some(block);
        }
        for class in self.free.iter_mut().rev() {
            while self.cached > keep
                && let Some(block) = class.pop()
            {
                self.cached -= block.capacity();
            }
        }
        Block::new(capacity)
    }

    /// Keeps `block` if the free blocks stay within `keep` bytes.
    pub(crate) fn give(&mut self, block: Block, keep: usize) {
        let capacity = block.capacity();
        if capacity <= MAX_PUSH && self.cached + capacity <= keep {
            self.cached += capacity;
            self.free[capacity.ilog2() as usize].push(block);
        }
    }
}
