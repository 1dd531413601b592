//! Tables whose handles never come to mean another entry.

use std::fmt;
use std::marker::PhantomData;
use std::num::NonZeroU64;
use std::ops::{Index, IndexMut};

use crate::Peer;

/// A generation in the upper half, which is never 0, and an index in the lower.
pub(crate) trait Handle: Copy {
    fn from_bits(bits: NonZeroU64) -> Self;
    fn bits(self) -> u64;
}

macro_rules! handles {
    ($($(#[$doc:meta])* $visibility:vis $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        $visibility struct $name(NonZeroU64);

        impl Handle for $name {
            #[inline]
            fn from_bits(bits: NonZeroU64) -> Self {
                Self(bits)
            }
            #[inline]
            fn bits(self) -> u64 {
                self.0.get()
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({})", stringify!($name), self.bits() as u32)
            }
        }
    )*};
}

handles! {
    /// An endpoint of a worker.
    pub EndpointId;
    /// A completion queue of a worker.
    pub QueueId;
    /// A counter of a worker.
    pub CounterId;
    /// Memory that a worker has registered for remote access.
    pub RegionId;
    /// A message that was taken out of matching, to be received or discarded.
    pub ClaimId;
    pub(crate) OutKey;
    pub(crate) InKey;
    pub(crate) RecvKey;
    pub(crate) SizedKey;
}

impl Handle for Peer {
    #[inline]
    fn from_bits(bits: NonZeroU64) -> Self {
        Self(bits)
    }
    #[inline]
    fn bits(self) -> u64 {
        self.0.get()
    }
}

impl QueueId {
    /// Names no queue, since no slot has this index.
    pub(crate) const NONE: Self = Self(NonZeroU64::MAX);
}

#[derive(Debug)]
struct Slot<T> {
    /// The value's handle. In a free slot, the next value's generation above [`NO_INDEX`].
    bits: u64,
    value: Option<T>,
}

const NO_INDEX: u32 = u32::MAX;

#[derive(Debug)]
pub(crate) struct Slab<H, T> {
    slots: Vec<Slot<T>>,
    /// Every slot's index: first the `len` that are in use, so that going over those does not cost
    /// what an earlier peak did, then the free ones.
    order: Vec<u32>,
    /// Where each slot is in `order`.
    positions: Vec<u32>,
    len: usize,
    /// Differs between engines, so that one engine's handles are errors in another.
    first_generation: u32,
    handle: PhantomData<H>,
}

impl<H: Handle, T> Slab<H, T> {
    pub(crate) fn new(salt: u32) -> Self {
        let first_generation = salt.max(1);
        let (slots, order, positions) = Default::default();
        Self { slots, order, positions, len: 0, first_generation, handle: PhantomData }
    }

    #[inline]
    pub(crate) fn insert(&mut self, value: T) -> H {
        self.insert_with(|| value)
    }

    /// Builds a large value in its place, which spares copying it there.
    #[inline(always)]
    pub(crate) fn insert_with(&mut self, make: impl FnOnce() -> T) -> H {
        let index = self.next_index();
        let slot = &mut self.slots[index as usize];
        // A free slot has nothing to drop.
        std::mem::forget(slot.value.replace(make()));
        slot.bits = join(generation(slot.bits), index);
        self.len += 1;
        handle(slot.bits)
    }

    /// What the next insert returns.
    pub(crate) fn next_handle(&mut self) -> H {
        let index = self.next_index();
        handle(join(generation(self.slots[index as usize].bits), index))
    }

    #[inline(always)]
    fn next_index(&mut self) -> u32 {
        self.order.get(self.len).copied().unwrap_or_else(|| self.grow())
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        let index = u32::try_from(self.slots.len()).ok().filter(|&index| index != NO_INDEX);
        let index = index.expect("memory runs out before 2^32 entries");
        self.slots.push(Slot { bits: join(self.first_generation, NO_INDEX), value: None });
        self.order.push(index);
        self.positions.push(index);
        index
    }

    #[inline(always)]
    pub(crate) fn get(&self, handle: H) -> Option<&T> {
        let slot = self.slots.get(index(handle)).filter(|slot| slot.bits == handle.bits())?;
        // SAFETY: only a slot with a value has its own index in its bits.
        Some(unsafe { slot.value.as_ref().unwrap_unchecked() })
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, handle: H) -> Option<&mut T> {
        let slot = self.slots.get_mut(index(handle)).filter(|slot| slot.bits == handle.bits())?;
        // SAFETY: as in `get`.
        Some(unsafe { slot.value.as_mut().unwrap_unchecked() })
    }

    #[inline]
    pub(crate) fn remove(&mut self, handle: H) -> Option<T> {
        self.vacate(handle)?.take()
    }

    /// Drops a large value in its place.
    #[inline]
    pub(crate) fn discard(&mut self, handle: H) {
        if let Some(value) = self.vacate(handle) {
            *value = None;
        }
    }

    /// Frees the handle's slot, which the caller must empty.
    #[inline(always)]
    fn vacate(&mut self, handle: H) -> Option<&mut Option<T>> {
        let slot = self.slots.get_mut(index(handle)).filter(|slot| slot.bits == handle.bits())?;
        slot.bits = join(generation(slot.bits).wrapping_add(1).max(1), NO_INDEX);
        self.len -= 1;
        let position = std::mem::replace(&mut self.positions[index(handle)], self.len as u32);
        if position as usize != self.len {
            let last = std::mem::replace(&mut self.order[self.len], index(handle) as u32);
            (self.order[position as usize], self.positions[last as usize]) = (last, position);
        }
        Some(&mut slot.value)
    }

    /// The entries, in no useful order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (H, &T)> {
        let slots = self.order[..self.len].iter().map(|&index| &self.slots[index as usize]);
        slots.filter_map(|slot| Some((handle(slot.bits), slot.value.as_ref()?)))
    }

    /// The entries by index, which is the order of insertion until one is removed.
    pub(crate) fn sorted(&self) -> impl Iterator<Item = (H, &T)> {
        self.select(|_| true).into_iter().map(|handle| (handle, &self[handle]))
    }

    /// With [`Slab::nth`], goes over entries that change meanwhile, without allocating.
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn nth(&self, nth: usize) -> H {
        handle(self.slots[self.order[nth] as usize].bits)
    }

    /// The handles of the entries that pass `test`, by index, for changing the table while going
    /// over them.
    pub(crate) fn select(&self, mut test: impl FnMut(&T) -> bool) -> Vec<H> {
        let chosen = self.iter().filter(|(_, value)| test(value));
        let mut handles: Vec<_> = chosen.map(|(handle, _)| handle).collect();
        handles.sort_unstable_by_key(|&handle| index(handle));
        handles
    }
}

/// For handles that the engine itself keeps alive. Handles from outside go through `get`.
impl<H: Handle, T> Index<H> for Slab<H, T> {
    type Output = T;

    #[inline]
    fn index(&self, handle: H) -> &T {
        self.get(handle).expect("the engine keeps this entry alive")
    }
}

impl<H: Handle, T> IndexMut<H> for Slab<H, T> {
    #[inline]
    fn index_mut(&mut self, handle: H) -> &mut T {
        self.get_mut(handle).expect("the engine keeps this entry alive")
    }
}

/// Reads a handle back from a number, which may be anything.
pub(crate) fn parse<H: Handle>(bits: u64) -> Option<H> {
    NonZeroU64::new(bits).map(H::from_bits)
}

#[inline]
fn handle<H: Handle>(bits: u64) -> H {
    H::from_bits(NonZeroU64::new(bits).unwrap_or(NonZeroU64::MAX))
}

#[inline]
fn join(generation: u32, index: u32) -> u64 {
    u64::from(generation) << 32 | u64::from(index)
}

#[inline]
fn generation(bits: u64) -> u32 {
    (bits >> 32) as u32
}

#[inline]
fn index(handle: impl Handle) -> usize {
    handle.bits() as u32 as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_number_names_a_free_slot() {
        let _watchdog = tagwire_testkit::watchdog();
        let mut slab = Slab::<Peer, String>::new(u32::MAX);
        let old = slab.insert("old".into());
        slab.discard(old);
        let guesses = [old.bits(), join(1, 0), join(0, 0), join(1, NO_INDEX), slab.slots[0].bits];
        for guess in guesses.into_iter().filter_map(parse::<Peer>) {
            assert!(slab.get(guess).is_none() && slab.remove(guess).is_none(), "{guess:?}");
        }
        let new = slab.insert("new".into());
        assert_eq!((new.bits(), slab.get(old), &*slab[new]), (join(1, 0), None, "new"));
    }

    #[test]
    fn a_search_looks_only_at_what_is_there() {
        let _watchdog = tagwire_testkit::watchdog();
        let mut slab = Slab::<Peer, usize>::new(1);
        let handles: Vec<_> = (0..1000).map(|value| slab.insert(value)).collect();
        for step in (0..1000).map(|step| step * 7 % 1000).filter(|step| step % 400 != 3) {
            assert_eq!(slab.remove(handles[step]), Some(step));
        }
        assert_eq!(slab.order[..slab.len()].len(), 3);
        assert_eq!(slab.sorted().map(|(_, &value)| value).collect::<Vec<_>>(), [3, 403, 803]);
    }
}
