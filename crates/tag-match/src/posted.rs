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
pub struct PostedKey(pub(crate) Key);

/// Receives that wait for a message, in posting order. `S` is the source and `T` is the receive.
///
/// Searches take `&mut self` because they index the receives that they pass over.
pub struct Posted<S, T> {
    pub(crate) list: List<Pattern<S>, T>,
    pub(crate) next_sequence: u64,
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
    #[inline(always)]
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
    #[inline(always)]
    pub fn take_if(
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

    /// [`take_if`](Self::take_if) in the fewest instructions, if the receive is the oldest and the
    /// queue [is in order](Self::is_in_order). `None` says nothing about the others.
    #[inline(always)]
    pub fn take_oldest_if(
        &mut self,
        envelope: Envelope<S>,
        agree: impl FnOnce(&T) -> bool,
    ) -> Option<T> {
        let oldest = self.list.oldest;
        if !self.is_in_order() {
            return None;
        }
        let (receive, _) = self.list.vacate(oldest, envelope, agree)?;
        self.list.unlink_oldest(1, oldest);
        Some(receive)
    }

    /// Brings into the cache what a search for each of `envelopes` will read. Doing so for a burst
    /// lets the misses overlap, which in a deep queue halves the cost of a match.
    #[inline]
    pub fn warm(&self, envelopes: impl IntoIterator<Item = Envelope<S>>) {
        let [only] = self.classes.as_slice() else { return };
        let mut touched = 0;
        for envelope in envelopes {
            let hash = only.class.pattern_for(&envelope).spread_with(&self.seed);
            let slot = self.index.first_in_bucket(hash);
            if let Some(node) = self.list.node(slot) {
                touched ^= node.label.tag.0 ^ u64::from(node.older ^ self.index.hash_of(slot));
            }
        }
        std::hint::black_box(touched);
    }

    /// Whether no waiting receive has been passed over by a search.
    #[inline]
    pub fn is_in_order(&self) -> bool {
        self.index.is_empty()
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
        let entries = self.list.iter_from(self.list.oldest);
        entries.map(|(key, pattern, receive)| (PostedKey(key), pattern, receive))
    }

    #[inline(always)]
    fn search(&mut self, envelope: Envelope<S>) -> Option<u32> {
        let oldest = self.list.oldest;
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
        self.index.find(wanted.spread_with(&self.seed), has_key)
    }

    #[cold]
    #[inline(never)]
    fn look_up_each_class(&self, envelope: Envelope<S>) -> Option<u32> {
        let hits = self.classes.iter().filter_map(|count| self.look_up(count.class, envelope));
        hits.min_by_key(|&slot| self.list.at(slot).sequence)
    }

    #[cold]
    #[inline(never)]
    fn index_until_match(&mut self, envelope: Envelope<S>) -> Option<u32> {
        let list = &self.list;
        let mut slot = list.after(self.index.frontier);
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
            self.index.push(slot, pattern.spread_with(&self.seed), has_key);
            slot = node.newer;
        }
    }

    #[inline(always)]
    fn remove_slot(&mut self, slot: u32) -> Option<T> {
        if !self.index.is_empty() && self.index.remove(slot, self.list.at(slot).older) {
            let place = match self.classes.as_slice() {
                [_] => Some(0),
                all => all.iter().position(|count| count.class == self.list.at(slot).label.class()),
            };
            let place = place.expect("an indexed receive is counted in its class");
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
