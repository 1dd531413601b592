//! Receives that wait for a message.

use std::fmt;
use std::hash::Hash;

use foldhash::fast::RandomState;

use crate::index::Index;
use crate::list::{Key, List};
use crate::pattern::{Class, Envelope, Pattern};

/// Each class costs every search a lookup, so with many more than this a scan is as good.
const MAX_CLASSES: usize = 64;

/// Names a receive in the [`Posted`] queue that issued it.
///
/// A key goes stale when its receive leaves, and stays so until the place is reused 2³² times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PostedKey(Key);

/// Receives that wait for a message, in posting order. `S` is the source and `T` is the receive.
///
/// Searches take `&mut self` because they index the receives that they pass over.
pub struct Posted<S, T> {
    list: List<Pattern<S>, T>,
    next_sequence: u64,
    index: Index,
    /// The classes of the indexed receives.
    classes: Vec<ClassCount>,
    seed: RandomState,
}

struct ClassCount {
    class: Class,
    receives: u32,
}

impl<S: Copy + Eq + Hash, T> Posted<S, T> {
    /// An empty queue. It allocates nothing.
    pub fn new() -> Self {
        Self {
            list: List::new(),
            next_sequence: 0,
            index: Index::new(),
            classes: Vec::new(),
            seed: RandomState::default(),
        }
    }

    /// The number of waiting receives.
    #[inline]
    pub fn len(&self) -> usize {
        self.list.len()
    }

    /// Whether no receive waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Queues a receive behind all others.
    ///
    /// # Panics
    /// If the queue already holds 2³² − 3 receives.
    #[inline]
    pub fn push(&mut self, pattern: Pattern<S>, receive: T) -> PostedKey {
        let sequence = self.next_sequence;
        self.next_sequence += 1;
        PostedKey(self.list.push(sequence, pattern, receive))
    }

    /// Removes the earliest posted receive that matches `envelope`.
    #[inline]
    pub fn take(&mut self, envelope: Envelope<S>) -> Option<T> {
        self.take_if(envelope, |_| true)?.ok()
    }

    /// Finds the earliest posted receive that matches `envelope`, and leaves it queued.
    #[inline]
    pub fn find(&mut self, envelope: Envelope<S>) -> Option<PostedKey> {
        let slot = self.search(envelope)?;
        Some(PostedKey(self.list.key(slot)))
    }

    /// Finds the earliest posted receive that matches `envelope`, and removes it if `agree` says
    /// so. Otherwise the receive stays queued and `Err` holds its key; later ones are not tried.
    #[inline]
    pub fn take_if(
        &mut self,
        envelope: Envelope<S>,
        agree: impl FnOnce(&T) -> bool,
    ) -> Option<Result<T, PostedKey>> {
        let oldest = self.list.oldest();
        let node = self.list.node(oldest)?;
        if !(node.label.matches(&envelope) && self.index.is_empty()) {
            return self.take_out_of_order(envelope, agree);
        }
        if !agree(node.value.as_ref()?) {
            return Some(Err(PostedKey(self.list.key(oldest))));
        }
        self.list.remove(oldest).map(|(_, receive)| Ok(receive))
    }

    #[inline(never)]
    fn take_out_of_order(
        &mut self,
        envelope: Envelope<S>,
        agree: impl FnOnce(&T) -> bool,
    ) -> Option<Result<T, PostedKey>> {
        let slot = self.search(envelope)?;
        if !agree(self.list.node(slot)?.value.as_ref()?) {
            return Some(Err(PostedKey(self.list.key(slot))));
        }
        self.remove_slot(slot).map(Ok)
    }

    /// The receive that `key` names, or `None` if the key is stale.
    #[inline]
    pub fn get(&self, key: PostedKey) -> Option<&T> {
        self.list.get(key.0).map(|(_, receive)| receive)
    }

    /// The receive that `key` names, or `None` if the key is stale.
    #[inline]
    pub fn get_mut(&mut self, key: PostedKey) -> Option<&mut T> {
        self.list.get_mut(key.0)
    }

    /// What a receive that is still posted accepts.
    pub fn pattern(&self, key: PostedKey) -> Option<Pattern<S>> {
        self.list.get(key.0).map(|(&pattern, _)| pattern)
    }

    /// Cancels a receive, at any depth in constant time. A stale key gives `None`.
    #[inline]
    pub fn remove(&mut self, key: PostedKey) -> Option<T> {
        self.list.get(key.0)?;
        self.remove_slot(key.0.slot)
    }

    /// The waiting receives in posting order.
    pub fn iter(&self) -> impl Iterator<Item = (PostedKey, &Pattern<S>, &T)> {
        let entries = self.list.iter_from(self.list.oldest());
        entries.map(|(key, pattern, receive)| (PostedKey(key), pattern, receive))
    }

    #[inline(always)]
    fn search(&mut self, envelope: Envelope<S>) -> Option<u32> {
        let oldest = self.list.oldest();
        if self.list.node(oldest)?.label.matches(&envelope) {
            return Some(oldest);
        }
        let indexed = match self.classes.as_slice() {
            [only] => self.look_up(only.class, envelope),
            _ => self.look_up_each_class(envelope),
        };
        // Every indexed receive is older than every other, so a hit is final.
        indexed.or_else(|| self.index_until_match(envelope))
    }

    #[inline(always)]
    fn look_up(&self, class: Class, envelope: Envelope<S>) -> Option<u32> {
        let wanted = class.pattern_for(&envelope);
        let has_key = |slot| self.list.at(slot).label.canonical() == wanted;
        self.index.find(wanted.hash_with(&self.seed), has_key)
    }

    #[inline(never)]
    fn look_up_each_class(&self, envelope: Envelope<S>) -> Option<u32> {
        let hits = self.classes.iter().filter_map(|count| self.look_up(count.class, envelope));
        hits.min_by_key(|&slot| self.list.at(slot).sequence)
    }

    #[inline(never)]
    fn index_until_match(&mut self, envelope: Envelope<S>) -> Option<u32> {
        let list = &self.list;
        let mut slot = list.after(self.index.frontier());
        loop {
            let node = list.node(slot)?;
            if node.label.matches(&envelope) {
                return Some(slot);
            }
            let pattern = node.label.canonical();
            let class = pattern.class();
            if let Some(count) = self.classes.iter_mut().find(|count| count.class == class) {
                count.receives += 1;
            } else if self.classes.len() < MAX_CLASSES {
                self.classes.push(ClassCount { class, receives: 1 });
            } else {
                return list.scan(slot, |pattern| pattern.matches(&envelope));
            }
            let has_key = |other| list.at(other).label.canonical() == pattern;
            self.index.push(slot, pattern.hash_with(&self.seed), has_key);
            slot = node.newer;
        }
    }

    #[inline(always)]
    fn remove_slot(&mut self, slot: u32) -> Option<T> {
        let node = self.list.node(slot)?;
        if self.index.remove(slot, node.older) {
            let place = match self.classes.as_slice() {
                [_] => 0,
                all => all.iter().position(|count| count.class == node.label.class())?,
            };
            self.classes[place].receives -= 1;
            if self.classes[place].receives == 0 {
                self.classes.swap_remove(place);
            }
        }
        self.list.remove(slot).map(|(_, receive)| receive)
    }
}

impl<S: Copy + Eq + Hash, T> Default for Posted<S, T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S, T> fmt::Debug for Posted<S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Posted").field("len", &self.list.len()).finish_non_exhaustive()
    }
}
