//! Messages that wait for a receive.

use std::fmt;
use std::hash::Hash;

use foldhash::fast::RandomState;

use crate::index::Index;
use crate::list::{Key, List, NIL};
use crate::pattern::{Class, Envelope, Ignore, Pattern, Tag};

/// Each class may index every message, so this bounds the memory that a message costs.
const MAX_CLASSES: usize = 8;
/// Searches that a class must sit out before a new one takes its place. Without this wait, more
/// classes than places would rebuild an index on every search, which is slower than a scan.
const REPLACE_AFTER: u64 = 256;
/// Searches that a class must sit out before its memory is freed.
const FREE_AFTER: u64 = 1 << 16;

/// Names a message in the [`Unexpected`] queue that issued it.
///
/// A key goes stale when its message leaves, and stays so until the place is reused 2³² times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct UnexpectedKey(Key);

/// A position in one queue's arrival order, from [`Unexpected::stamp`]. Earlier is less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Arrival(u64);

/// Messages that wait for a receive, in arrival order. `S` is the source and `T` is the message.
///
/// Searches take `&mut self` because they index the messages that they pass over.
pub struct Unexpected<S, T> {
    list: List<Envelope<S>, T>,
    /// The node that the last search emptied, unless that was the oldest; else `NIL`. It leaves
    /// the list and the indexes in the next change or search, so that their cache misses overlap.
    emptied: u32,
    next_arrival: u64,
    /// False only if every index is empty, which spares in-order traffic a look at each.
    any_indexed: bool,
    classes: Vec<ClassIndex>,
    /// Searches that went past the oldest message: the clock by which classes age.
    searches: u64,
    seed: RandomState,
}

struct ClassIndex {
    class: Class,
    index: Index,
    last_search: u64,
}

impl<S, T> Unexpected<S, T> {
    /// The number of waiting messages.
    #[inline]
    pub fn len(&self) -> usize {
        self.list.len() - usize::from(self.emptied != NIL)
    }

    /// Whether no message waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.list.len() == 0
    }
}

impl<S: Copy + Eq + Hash, T> Unexpected<S, T> {
    /// An empty queue. It allocates nothing.
    pub fn new() -> Self {
        Self {
            list: List::new(),
            emptied: NIL,
            next_arrival: 0,
            any_indexed: false,
            classes: Vec::new(),
            searches: 0,
            seed: RandomState::default(),
        }
    }

    /// Takes the next position in arrival order, for a message that may need
    /// [`restore`](Self::restore) later. A position that is never used costs nothing.
    #[inline]
    pub fn stamp(&mut self) -> Arrival {
        let arrival = Arrival(self.next_arrival);
        self.next_arrival += 1;
        arrival
    }

    /// Queues a message behind all others.
    ///
    /// # Panics
    /// If the queue already holds 2³² − 3 messages.
    #[inline]
    pub fn push(&mut self, envelope: Envelope<S>, message: T) -> UnexpectedKey {
        self.unlink_emptied();
        let arrival = self.stamp();
        UnexpectedKey(self.list.push(arrival.0, envelope, message))
    }

    /// Queues a message at a position from this queue's [`stamp`](Self::stamp), behind any message
    /// with the same one. The cost is proportional to the number of messages with later positions.
    ///
    /// # Panics
    /// As [`push`](Self::push).
    #[inline]
    pub fn restore(
        &mut self,
        arrival: Arrival,
        envelope: Envelope<S>,
        message: T,
    ) -> UnexpectedKey {
        self.unlink_emptied();
        let (mut older, mut newer) = (self.list.newest, NIL);
        while let Some(node) = self.list.node(older).filter(|node| node.sequence > arrival.0) {
            (older, newer) = (node.older, older);
            // An index covers the oldest messages without a gap, so it must end before this one.
            if self.any_indexed {
                self.unindex(newer);
            }
        }
        UnexpectedKey(self.list.insert([older, newer], arrival.0, envelope, message))
    }

    /// [`Self::push`] of a message that is made in place, from its arrival.
    #[doc(hidden)]
    #[inline(always)]
    pub fn push_with(&mut self, envelope: Envelope<S>, make: impl FnOnce(Arrival) -> T) -> &mut T {
        self.unlink_emptied();
        let arrival = self.stamp();
        self.list.insert_with([self.list.newest, NIL], arrival.0, envelope, || make(arrival)).1
    }

    /// Finds the earliest message that `pattern` matches, and leaves it queued.
    #[inline]
    pub fn peek(&mut self, pattern: Pattern<S>) -> Option<UnexpectedKey> {
        self.unlink_emptied();
        let slot = self.search(pattern)?;
        Some(UnexpectedKey(self.list.key(slot)))
    }

    /// Removes the earliest message that `pattern` matches.
    #[inline]
    pub fn take(&mut self, pattern: Pattern<S>) -> Option<(Envelope<S>, T)> {
        self.unlink_emptied();
        let oldest = self.list.oldest;
        if pattern.matches(&self.list.node(oldest)?.label) && !self.any_indexed {
            return self.list.remove(oldest);
        }
        let slot = self.search_outlined(pattern.source, pattern.tag, pattern.ignore)?;
        if slot == oldest {
            self.unindex(slot);
            return self.list.remove(slot);
        }
        self.emptied = slot;
        self.list.empty(slot)
    }

    /// Removes the oldest message if `read` makes something of it. The message is not dropped,
    /// since moving a large one out would cost more than all the rest.
    #[doc(hidden)]
    #[inline(always)]
    pub fn take_oldest_with<R>(
        &mut self,
        read: impl FnOnce(Envelope<S>, &mut T) -> Option<R>,
    ) -> Option<R> {
        let oldest = self.list.oldest;
        let (made, _) = self.list.vacate_with(oldest, read)?;
        if self.any_indexed || self.emptied != NIL {
            self.unlink_after_search(oldest);
        } else {
            self.list.unlink_oldest(1, oldest);
        }
        Some(made)
    }

    #[cold]
    fn unlink_after_search(&mut self, oldest: u32) {
        self.unlink_emptied();
        self.unindex(oldest);
        self.list.unlink_oldest(1, oldest);
    }

    /// The pattern comes in pieces, which travel in registers.
    #[inline(never)]
    fn search_outlined(&mut self, source: Option<S>, tag: Tag, ignore: Ignore) -> Option<u32> {
        let slot = self.search(Pattern { source, tag, ignore })?;
        // Starts the first miss of leaving each other index.
        std::hint::black_box(self.classes.iter().fold(0, |all, it| all ^ it.index.hash_of(slot)));
        Some(slot)
    }

    #[inline(always)]
    fn unlink_emptied(&mut self) {
        if self.emptied != NIL {
            let slot = std::mem::replace(&mut self.emptied, NIL);
            self.unindex(slot);
            self.list.unlink(slot);
        }
    }

    /// The message that `key` names, or `None` if the key is stale.
    #[inline]
    pub fn get(&self, key: UnexpectedKey) -> Option<(&Envelope<S>, &T)> {
        self.list.get(key.0)
    }

    /// The message that `key` names, or `None` if the key is stale.
    #[inline]
    pub fn get_mut(&mut self, key: UnexpectedKey) -> Option<&mut T> {
        self.list.get_mut(key.0)
    }

    /// Claims a message, at any depth in constant time. A stale key gives `None`.
    #[inline]
    pub fn remove(&mut self, key: UnexpectedKey) -> Option<(Envelope<S>, T)> {
        self.list.get(key.0)?;
        self.unlink_emptied();
        self.unindex(key.0.slot);
        self.list.remove(key.0.slot)
    }

    /// The waiting messages in arrival order.
    pub fn iter(&self) -> impl Iterator<Item = (UnexpectedKey, &Envelope<S>, &T)> {
        let entries = self.list.iter_from(self.list.oldest);
        entries.map(|(key, envelope, message)| (UnexpectedKey(key), envelope, message))
    }

    #[inline(always)]
    fn search(&mut self, pattern: Pattern<S>) -> Option<u32> {
        let oldest = self.list.oldest;
        if pattern.matches(&self.list.node(oldest)?.label) {
            return Some(oldest);
        }
        let pattern = pattern.canonical();
        self.searches += 1;
        if self.searches.is_multiple_of(FREE_AFTER) {
            self.free_idle_classes();
        }
        let class = pattern.class();
        let known = self.classes.iter().position(|known| known.class == class);
        let Some(place) = known.or_else(|| self.admit(class)) else {
            return self.list.scan(self.list.oldest, |envelope| pattern.matches(envelope));
        };
        let ClassIndex { index, last_search, .. } = &mut self.classes[place];
        *last_search = self.searches;
        let has_key = |slot| pattern.matches(&self.list.at(slot).label);
        // Every indexed message is older than every other, so a hit is final.
        let found = index.find(pattern.hash_with(&self.seed), has_key);
        found.or_else(|| self.index_until_match(place, pattern.source, pattern.tag))
    }

    #[inline(never)]
    fn index_until_match(&mut self, place: usize, source: Option<S>, tag: Tag) -> Option<u32> {
        let ClassIndex { class, ref mut index, .. } = self.classes[place];
        let pattern = Pattern { source, tag, ignore: class.ignore };
        let list = &self.list;
        let mut slot = list.after(index.frontier);
        loop {
            let node = list.node(slot)?;
            if pattern.matches(&node.label) {
                return Some(slot);
            }
            let key = class.pattern_for(&node.label);
            index.push(slot, key.hash_with(&self.seed), |other| key.matches(&list.at(other).label));
            self.any_indexed = true;
            slot = node.newer;
        }
    }

    /// Gives a new class an empty index, unless every place is in recent use.
    #[cold]
    fn admit(&mut self, class: Class) -> Option<usize> {
        let new = ClassIndex { class, index: Index::new(), last_search: self.searches };
        if self.classes.len() < MAX_CLASSES {
            self.classes.push(new);
            return Some(self.classes.len() - 1);
        }
        let classes = self.classes.iter_mut().enumerate();
        let (place, idlest) = classes.min_by_key(|(_, known)| known.last_search)?;
        if self.searches - idlest.last_search < REPLACE_AFTER {
            return None;
        }
        *idlest = new;
        Some(place)
    }

    #[cold]
    fn free_idle_classes(&mut self) {
        // A deep queue waits longer, so that a rebuild never costs more than the searches between.
        let patience = FREE_AFTER.max(self.len() as u64);
        self.classes.retain(|known| self.searches - known.last_search < patience);
    }

    #[inline(never)]
    fn unindex(&mut self, slot: u32) {
        let before = self.list.at(slot).older;
        let mut any_indexed = false;
        for ClassIndex { index, .. } in &mut self.classes {
            index.remove(slot, before);
            any_indexed |= !index.is_empty();
        }
        self.any_indexed = any_indexed;
    }
}

impl<S: Copy + Eq + Hash, T> Default for Unexpected<S, T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S, T> fmt::Debug for Unexpected<S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unexpected").field("len", &self.len()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue_of_ten() -> Unexpected<u32, u64> {
        let mut queue = Unexpected::new();
        for tag in 0..10 {
            queue.push(Envelope { source: 0, tag: Tag(tag) }, tag);
        }
        queue
    }

    /// Matches only the newest of the ten, whatever the mask.
    fn newest(mask: u64) -> Pattern<u32> {
        Pattern { source: None, tag: Tag(9), ignore: Ignore(mask << 8) }
    }

    #[test]
    fn ever_new_masks_stay_correct_and_bounded() {
        let _watchdog = tagwire_testkit::watchdog();
        let mut queue = queue_of_ten();
        for mask in 0..4 * REPLACE_AFTER {
            let key = queue.peek(newest(mask)).unwrap();
            assert_eq!(queue.get(key).unwrap().1, &9);
            assert!(queue.classes.len() <= MAX_CLASSES);
        }
        assert!(queue.classes.iter().all(|known| known.class != newest(0).class()));
    }

    #[test]
    fn an_idle_class_is_freed() {
        let _watchdog = tagwire_testkit::watchdog();
        let mut queue = queue_of_ten();
        queue.peek(newest(1));
        for _ in 0..2 * FREE_AFTER {
            queue.peek(newest(2));
        }
        assert_eq!(queue.classes.len(), 1);
        assert_eq!(queue.take(newest(1)).unwrap().1, 9);
    }
}
