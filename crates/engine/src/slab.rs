//! Tables whose handles never come to mean another entry.

use std::fmt;
use std::marker::PhantomData;
use std::num::NonZeroU64;
use std::ops::{Index, IndexMut};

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
    /// Another endpoint, as one endpoint knows it. After its removal the handle is an error to
    /// use; it never comes to mean another peer.
    pub Peer;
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

impl Peer {
    /// A small number that no other present peer of the worker has, for indexing tables. A removed
    /// peer's number is given out again.
    #[inline]
    pub fn index(self) -> usize {
        self.bits() as u32 as usize
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "peer {}", self.index())
    }
}

#[derive(Debug)]
struct Slot<T> {
    generation: u32,
    value: Option<T>,
}

#[derive(Debug)]
pub(crate) struct Slab<H, T> {
    slots: Vec<Slot<T>>,
    free: Vec<u32>,
    /// Differs between engines, so that one engine's handles are errors in another.
    first_generation: u32,
    handle: PhantomData<H>,
}

impl<H: Handle, T> Slab<H, T> {
    pub(crate) fn new(salt: u32) -> Self {
        let first_generation = salt.max(1);
        Self { slots: Vec::new(), free: Vec::new(), first_generation, handle: PhantomData }
    }

    #[inline]
    pub(crate) fn insert(&mut self, value: T) -> H {
        let index = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot { generation: self.first_generation, value: None });
            u32::try_from(self.slots.len() - 1).expect("memory runs out before 2^32 entries")
        });
        let slot = &mut self.slots[index as usize];
        slot.value = Some(value);
        handle(slot.generation, index)
    }

    #[inline]
    pub(crate) fn get(&self, handle: H) -> Option<&T> {
        let (generation, index) = split(handle);
        if index >= self.slots.len() || self.slots[index].generation != generation {
            return None;
        }
        self.slots[index].value.as_ref()
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, handle: H) -> Option<&mut T> {
        let (generation, index) = split(handle);
        if index >= self.slots.len() || self.slots[index].generation != generation {
            return None;
        }
        self.slots[index].value.as_mut()
    }

    #[inline]
    pub(crate) fn remove(&mut self, handle: H) -> Option<T> {
        let (generation, index) = split(handle);
        let slot = self.slots.get_mut(index).filter(|slot| slot.generation == generation)?;
        let value = slot.value.take()?;
        slot.generation = generation.wrapping_add(1).max(1);
        self.free.push(index as u32);
        Some(value)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (H, &T)> {
        let slots = self.slots.iter().zip(0..);
        slots.filter_map(|(slot, index)| {
            Some((handle(slot.generation, index), slot.value.as_ref()?))
        })
    }

    /// With [`Slab::handle_at`], goes over a table that changes meanwhile, without allocating.
    pub(crate) fn slots(&self) -> u32 {
        self.slots.len() as u32
    }

    pub(crate) fn handle_at(&self, index: u32) -> Option<H> {
        let slot = self.slots.get(index as usize)?;
        slot.value.is_some().then(|| handle(slot.generation, index))
    }

    /// The handles of the entries that pass `test`, for changing the table while going over them.
    pub(crate) fn select(&self, mut test: impl FnMut(&T) -> bool) -> Vec<H> {
        self.iter().filter(|(_, value)| test(value)).map(|(handle, _)| handle).collect()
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
fn handle<H: Handle>(generation: u32, index: u32) -> H {
    let bits = NonZeroU64::new(u64::from(generation) << 32 | u64::from(index));
    H::from_bits(bits.unwrap_or(NonZeroU64::MAX))
}

#[inline]
fn split(handle: impl Handle) -> (u32, usize) {
    ((handle.bits() >> 32) as u32, handle.bits() as u32 as usize)
}
