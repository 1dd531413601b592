//! A slab whose entries are linked from oldest to newest.

use std::iter;
use std::mem::ManuallyDrop;

use crate::{Envelope, Pattern};

/// The slot that no entry has. It is out of bounds, so a bounds check also tests for it.
pub(crate) const NIL: u32 = u32::MAX;

/// Slots stay below the values that stand for something else, here and in the index.
const MAX_SLOTS: usize = NIL as usize - 2;

/// Names one use of a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) slot: u32,
    generation: u32,
}

pub(crate) struct Node<L, T> {
    /// The pattern or envelope.
    pub(crate) label: L,
    pub(crate) sequence: u64,
    pub(crate) older: u32,
    /// In a vacant node, the next vacant one.
    pub(crate) newer: u32,
    generation: u32,
    pub(crate) value: Option<T>,
}

impl<L, T> Node<L, T> {
    /// Takes the value, after which no key names this node.
    #[inline(always)]
    fn take(&mut self) -> Option<T> {
        let value = self.value.take()?;
        self.generation = self.generation.wrapping_add(1);
        Some(value)
    }
}

pub(crate) struct List<L, T> {
    nodes: Vec<Node<L, T>>,
    pub(crate) oldest: u32,
    pub(crate) newest: u32,
    /// The latest vacated slot. When `NIL`, the entries fill exactly the slots below `len`.
    vacant: u32,
    len: u32,
}

impl<L, T> List<L, T> {
    pub(crate) const fn new() -> Self {
        Self { nodes: Vec::new(), oldest: NIL, newest: NIL, vacant: NIL, len: 0 }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len as usize
    }

    /// The node in `slot`, or `None` for `NIL`.
    #[inline]
    pub(crate) fn node(&self, slot: u32) -> Option<&Node<L, T>> {
        self.nodes.get(slot as usize)
    }

    #[inline]
    pub(crate) fn at(&self, slot: u32) -> &Node<L, T> {
        &self.nodes[slot as usize]
    }

    /// The entry that follows `slot`; the oldest follows `NIL`.
    #[inline]
    pub(crate) fn after(&self, slot: u32) -> u32 {
        self.node(slot).map_or(self.oldest, |node| node.newer)
    }

    #[inline]
    pub(crate) fn key(&self, slot: u32) -> Key {
        Key { slot, generation: self.at(slot).generation }
    }

    #[inline]
    pub(crate) fn get(&self, key: Key) -> Option<(&L, &T)> {
        let node = self.node(key.slot).filter(|node| node.generation == key.generation)?;
        Some((&node.label, node.value.as_ref()?))
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        let node = self.nodes.get_mut(key.slot as usize)?;
        node.value.as_mut().filter(|_| node.generation == key.generation)
    }

    /// Unlinks an emptied node.
    #[inline(always)]
    pub(crate) fn unlink(&mut self, slot: u32) {
        let node = &mut self.nodes[slot as usize];
        let (older, newer) = (node.older, node.newer);
        self.len -= 1;
        if self.len == 0 {
            // Start again from slot 0, so that the next burst lies in memory in its own order.
            (self.oldest, self.newest, self.vacant) = (NIL, NIL, NIL);
        } else {
            node.newer = self.vacant;
            self.vacant = slot;
            self.set_newer(older, newer);
            self.set_older(newer, older);
        }
    }

    /// Unlinks the `count` oldest nodes, which are vacant and end with `last`.
    #[inline(always)]
    pub(crate) fn unlink_oldest(&mut self, count: u32, last: u32) {
        let Some(node) = self.nodes.get_mut(last as usize) else { return };
        self.len -= count;
        if self.len == 0 {
            (self.oldest, self.newest, self.vacant) = (NIL, NIL, NIL);
        } else {
            let next = std::mem::replace(&mut node.newer, self.vacant);
            (self.vacant, self.oldest) = (self.oldest, next);
            self.set_older(next, NIL);
        }
    }

    #[inline]
    fn set_newer(&mut self, of: u32, to: u32) {
        match self.nodes.get_mut(of as usize) {
            Some(node) => node.newer = to,
            None => self.oldest = to,
        }
    }

    #[inline]
    fn set_older(&mut self, of: u32, to: u32) {
        match self.nodes.get_mut(of as usize) {
            Some(node) => node.older = to,
            None => self.newest = to,
        }
    }

    /// The entries from `slot` to the newest.
    pub(crate) fn iter_from(&self, mut slot: u32) -> impl Iterator<Item = (Key, &L, &T)> {
        let nodes = iter::from_fn(move || {
            let node = self.node(slot)?;
            let key = Key { slot, generation: node.generation };
            slot = node.newer;
            Some((key, node))
        });
        nodes.filter_map(|(key, node)| Some((key, &node.label, node.value.as_ref()?)))
    }

    /// The first entry from `slot` on that is `wanted`.
    #[cold]
    pub(crate) fn scan(&self, slot: u32, wanted: impl Fn(&L) -> bool) -> Option<u32> {
        self.iter_from(slot).find(|(_, label, _)| wanted(label)).map(|(key, ..)| key.slot)
    }
}

impl<L: Copy, T> List<L, T> {
    #[inline(always)]
    pub(crate) fn push(&mut self, sequence: u64, label: L, value: T) -> Key {
        self.insert([self.newest, NIL], sequence, label, value)
    }

    /// Adds an entry `between` an older and a newer neighbour.
    #[inline(always)]
    pub(crate) fn insert(&mut self, between: [u32; 2], sequence: u64, label: L, value: T) -> Key {
        self.insert_with(between, sequence, label, || value).0
    }

    /// [`Self::insert`] of a value that is made where it will lie. Copying one that was just put
    /// together would stall.
    #[inline(always)]
    pub(crate) fn insert_with(
        &mut self,
        [older, newer]: [u32; 2],
        sequence: u64,
        label: L,
        make: impl FnOnce() -> T,
    ) -> (Key, &mut T) {
        let reuse = self.vacant != NIL;
        let slot = if reuse { self.vacant } else { self.len };
        if slot as usize >= self.nodes.len() {
            cold_path();
            assert!((slot as usize) < MAX_SLOTS, "a matching queue holds fewer than 2^32 entries");
            self.nodes.push(Node { label, sequence, older, newer, generation: 0, value: None });
        }
        self.len += 1;
        self.set_newer(older, slot);
        if newer == NIL {
            self.newest = slot;
        } else {
            self.set_older(newer, slot);
        }
        let node = &mut self.nodes[slot as usize];
        if reuse {
            self.vacant = node.newer;
        }
        (node.label, node.sequence, node.older, node.newer) = (label, sequence, older, newer);
        let value = match &mut node.value {
            vacant @ None => vacant.insert(make()),
            Some(_) => unreachable!("a vacant node has no value"),
        };
        (Key { slot, generation: node.generation }, value)
    }

    /// Removes the entry in `slot`, if there is one.
    #[inline(always)]
    pub(crate) fn remove(&mut self, slot: u32) -> Option<(L, T)> {
        let entry = self.empty(slot)?;
        self.unlink(slot);
        Some(entry)
    }

    /// Takes the entry in `slot`, if there is one. The node stays linked until [`Self::unlink`].
    #[inline(always)]
    pub(crate) fn empty(&mut self, slot: u32) -> Option<(L, T)> {
        let node = self.nodes.get_mut(slot as usize)?;
        Some((node.label, node.take()?))
    }

    /// [`Self::empty`], if `read` makes something of the entry where it lies.
    #[inline(always)]
    pub(crate) fn vacate_with<R>(
        &mut self,
        slot: u32,
        read: impl FnOnce(L, &mut T) -> Option<R>,
    ) -> Option<(R, ManuallyDrop<T>)> {
        let node = self.nodes.get_mut(slot as usize)?;
        let made = read(node.label, node.value.as_mut()?)?;
        Some((made, ManuallyDrop::new(node.take()?)))
    }
}

impl<S: Copy + Eq, T> List<Pattern<S>, T> {
    /// Empties the node in `slot` if it matches `envelope` and `agree` says so, and returns its
    /// receive with the next slot. The node stays linked until [`Self::unlink_oldest`].
    #[inline(always)]
    pub(crate) fn vacate(
        &mut self,
        slot: u32,
        envelope: Envelope<S>,
        agree: impl FnOnce(&T) -> bool,
    ) -> Option<(T, u32)> {
        let node = self.nodes.get_mut(slot as usize)?;
        // `Option::take_if` is not always inlined, and then costs more than all the rest.
        if !(node.label.matches(&envelope) && agree(node.value.as_ref()?)) {
            return None;
        }
        Some((node.take()?, node.newer))
    }
}

/// Marks its branch as rare, as `std::hint::cold_path` does from Rust 1.95.
#[cold]
#[inline(always)]
fn cold_path() {}
