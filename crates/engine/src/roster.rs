//! Lists of handles that nobody has to leave.

use std::collections::VecDeque;

use tagwire_transport::internal::TakeFront;

/// Handles in the order added. One that has gone stale stays until the list has doubled, so ending
/// an operation costs nothing here, and going over the list costs no more than filling it did.
#[derive(Debug)]
pub(crate) struct Roster<K> {
    keys: VecDeque<K>,
    prune_at: usize,
}

impl<K> Default for Roster<K> {
    fn default() -> Self {
        Self { keys: VecDeque::new(), prune_at: 0 }
    }
}

impl<K: Copy> Roster<K> {
    #[inline]
    pub(crate) fn add(&mut self, key: K, is_live: impl FnMut(K) -> bool) {
        if self.keys.len() >= self.prune_at {
            self.prune(is_live);
        }
        self.keys.push_back(key);
    }

    #[inline(never)]
    fn prune(&mut self, mut is_live: impl FnMut(K) -> bool) {
        self.keys.retain(|&key| is_live(key));
        self.prune_at = 2 * self.keys.len() + 8;
    }

    /// A copy of the live handles, for changing things while going over them.
    pub(crate) fn live(&mut self, is_live: impl FnMut(K) -> bool) -> Vec<K> {
        self.prune(is_live);
        self.keys.iter().copied().collect()
    }

    /// The oldest handle that is live.
    pub(crate) fn first(&mut self, mut is_live: impl FnMut(K) -> bool) -> Option<K> {
        while self.keys.take_front_if(|key| !is_live(*key)).is_some() {}
        self.keys.front().copied()
    }

    pub(crate) fn pop(&mut self) -> Option<K> {
        self.keys.pop_front()
    }

    /// Counts stale handles too.
    pub(crate) fn len(&self) -> usize {
        self.keys.len()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stale_handles_neither_pile_up_nor_cost_more_than_adding_them() {
        let _watchdog = tagwire_testkit::watchdog();
        let (mut roster, mut looks) = (Roster::default(), 0);
        for key in 0..100_000u32 {
            roster.add(key, |old| {
                looks += 1;
                old % 1000 == 0
            });
            assert!(roster.len() <= 2 * (key as usize / 1000 + 1) + 8);
        }
        assert!(looks <= 200_000, "{looks}");
        assert_eq!(roster.live(|key| key % 1000 == 0).len(), 100);
    }
}
