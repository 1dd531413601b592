//! Reuses blocks, so that steady traffic does not allocate.

use super::block::Block;
use crate::INJECT_SIZE;
use crate::wire::MAX_EAGER;

/// Sizes between one power of two and the next. A block exceeds its payload by an eighth at most.
const STEPS: usize = 8;

/// Keeps free blocks by size.
#[derive(Debug, Default)]
pub(crate) struct Pool {
    free: Vec<Vec<Block>>,
    cached: usize,
}

/// The class of the blocks that hold `len` bytes, and their size.
#[inline(always)]
fn class_of(len: usize) -> (usize, usize) {
    let len = len.max(INJECT_SIZE);
    let step = len.ilog2() - STEPS.ilog2();
    let steps = (len + (1 << step) - 1) >> step;
    ((len.ilog2() - INJECT_SIZE.ilog2()) as usize * STEPS + steps - STEPS, steps << step)
}

impl Pool {
    /// A block of at least `len` bytes. If it has to be a new one, the free blocks are first cut
    /// down to `keep` bytes.
    #[inline(always)]
    pub(crate) fn take(&mut self, len: usize, keep: usize) -> Option<Block> {
        if len > MAX_EAGER {
            return Block::new(len);
        }
        let (class, capacity) = class_of(len);
        if let Some(block) = self.free.get_mut(class).and_then(Vec::pop) {
            self.cached -= capacity;
            return Some(block);
        }
        self.allocate(capacity, keep)
    }

    #[cold]
    fn allocate(&mut self, capacity: usize, keep: usize) -> Option<Block> {
        while self.cached > keep
            && let Some(largest) = self.free.last_mut()
        {
            match largest.pop() {
                Some(block) => self.cached -= block.capacity(),
                None => drop(self.free.pop()),
            }
        }
        Block::new(capacity)
    }

    /// Keeps `block` if the free blocks stay within `keep` bytes.
    #[inline(always)]
    pub(crate) fn give(&mut self, block: Block, keep: usize) {
        let capacity = block.capacity();
        if capacity <= MAX_EAGER
            && self.cached + capacity <= keep
            && let (class, size) = class_of(capacity)
            && size == capacity
        {
            self.cached += capacity;
            if class >= self.free.len() {
                self.free.resize_with(class + 1, Vec::new);
            }
            self.free[class].push(block);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_class_has_one_size_that_wastes_an_eighth_at_most() {
        let _watchdog = tagwire_testkit::watchdog();
        let mut last = class_of(0);
        for len in INJECT_SIZE..=MAX_EAGER {
            let (class, size) = class_of(len);
            assert!((len..=len + len / 8).contains(&size), "{len} takes {size}");
            assert_eq!(class, last.0 + usize::from(size != last.1), "{len}");
            last = (class, size);
        }
    }
}
