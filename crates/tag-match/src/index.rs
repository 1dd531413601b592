//! A hash index over the oldest entries of a list, by slot.
//!
//! Entries with equal keys form a ring in list order. Only the oldest of each ring, its leader,
//! is chained into a bucket, so a key with many entries slows neither itself nor its neighbours.
//! The keys stay in the list; callers pass a closure that compares them.

use std::mem;

use crate::list::NIL;

/// In `Link::chain`: the entry is in a ring, behind its leader.
const FOLLOWER: u32 = NIL - 1;
/// In `Link::chain`: the entry is not indexed.
const ABSENT: u32 = NIL - 2;

/// Most chains have one link. Sparser buckets cost more in cache misses than they save.
const BUCKETS_PER_KEY: usize = 2;
const MIN_BUCKETS: usize = 16;

#[derive(Clone, Copy)]
struct Link {
    hash: u32,
    /// The next leader in the bucket, `NIL`, `FOLLOWER` or `ABSENT`.
    chain: u32,
    older: u32,
    newer: u32,
}

pub(crate) struct Index {
    /// The first leader of each bucket. The length is zero or a power of two.
    buckets: Vec<u32>,
    links: Vec<Link>,
    leaders: usize,
    /// The newest indexed entry. All older ones are indexed too.
    pub(crate) frontier: u32,
}

impl Index {
    pub(crate) const fn new() -> Self {
        Self { buckets: Vec::new(), links: Vec::new(), leaders: 0, frontier: NIL }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.frontier == NIL
    }

    /// The slot at which a search for `hash` begins, or `NIL`.
    #[inline(always)]
    pub(crate) fn first_in_bucket(&self, hash: u32) -> u32 {
        self.buckets.get(bucket_of(hash, self.buckets.len())).copied().unwrap_or(NIL)
    }

    #[inline(always)]
    pub(crate) fn hash_of(&self, slot: u32) -> u32 {
        self.links.get(slot as usize).map_or(0, |link| link.hash)
    }

    /// The oldest entry with the key that `has_key` recognises.
    #[inline(always)]
    pub(crate) fn find(&self, hash: u32, has_key: impl Fn(u32) -> bool) -> Option<u32> {
        let mut slot = self.first_in_bucket(hash);
        loop {
            let link = self.links.get(slot as usize)?;
            if link.hash == hash && has_key(slot) {
                return Some(slot);
            }
            slot = link.chain;
        }
    }

    /// Adds `slot`, which is the entry that follows the frontier.
    #[inline(always)]
    pub(crate) fn push(&mut self, slot: u32, hash: u32, has_key: impl Fn(u32) -> bool) {
        if slot as usize >= self.links.len() {
            self.grow_links(slot);
        }
        if self.leaders * BUCKETS_PER_KEY >= self.buckets.len() {
            self.grow_buckets();
        }
        self.links[slot as usize] = match self.find(hash, has_key) {
            Some(leader) => {
                let last = mem::replace(&mut self.links[leader as usize].older, slot);
                self.links[last as usize].newer = slot;
                Link { hash, chain: FOLLOWER, older: last, newer: leader }
            }
            None => {
                let bucket = bucket_of(hash, self.buckets.len());
                let chain = mem::replace(&mut self.buckets[bucket], slot);
                self.leaders += 1;
                Link { hash, chain, older: slot, newer: slot }
            }
        };
        self.frontier = slot;
    }

    /// Forgets `slot`, which follows `before` in the list. Returns whether it was indexed.
    #[inline(always)]
    pub(crate) fn remove(&mut self, slot: u32, before: u32) -> bool {
        let Some(link) = self.links.get_mut(slot as usize).filter(|link| link.chain != ABSENT)
        else {
            return false;
        };
        let Link { hash, chain, newer, .. } = *link;
        link.chain = ABSENT;
        if self.frontier == slot {
            self.frontier = before;
        }
        if newer == slot {
            self.leaders -= 1;
            self.replace_leader(hash, slot, chain);
        } else {
            self.leave_ring(slot, chain);
        }
        true
    }

    #[cold]
    #[inline(never)]
    fn leave_ring(&mut self, slot: u32, chain: u32) {
        let Link { hash, older, newer, .. } = self.links[slot as usize];
        self.links[older as usize].newer = newer;
        self.links[newer as usize].older = older;
        if chain != FOLLOWER {
            self.links[newer as usize].chain = chain;
            self.replace_leader(hash, slot, newer);
        }
    }

    #[inline(always)]
    fn replace_leader(&mut self, hash: u32, old: u32, new: u32) {
        let bucket = bucket_of(hash, self.buckets.len());
        let mut place = &mut self.buckets[bucket];
        while *place != old {
            let next = *place as usize;
            place = &mut self.links[next].chain;
        }
        *place = new;
    }

    #[cold]
    fn grow_links(&mut self, slot: u32) {
        // In steps, so that the unused part of the vector's capacity stays untouched.
        let len = (slot as usize + 1).next_multiple_of(16);
        self.links.resize(len, Link { hash: 0, chain: ABSENT, older: NIL, newer: NIL });
    }

    #[cold]
    fn grow_buckets(&mut self) {
        let len = (self.buckets.len() * 2).max(MIN_BUCKETS);
        self.buckets.clear();
        self.buckets.resize(len, NIL);
        for (slot, link) in self.links.iter_mut().enumerate() {
            if link.chain != ABSENT && link.chain != FOLLOWER {
                let bucket = &mut self.buckets[bucket_of(link.hash, len)];
                link.chain = mem::replace(bucket, slot as u32);
            }
        }
    }
}

/// Goes by the top bits, which are the good ones of a product.
#[inline(always)]
fn bucket_of(hash: u32, buckets: usize) -> usize {
    ((u64::from(hash) * buckets as u64) >> 32) as usize
}
