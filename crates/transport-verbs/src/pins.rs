//! Long-lived registrations, each of which lasts as long as its guard.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use tagwire_transport::{Pin, Span};

use crate::sys::Region;

/// How many pins that start before a span are tried for it. A miss only costs a registration.
const NEIGHBOURS: usize = 8;

/// Only the caller holds this. Transfers hold the region itself, so they cannot keep a pin findable
/// after its memory was freed.
struct Guard(Arc<Region>);

#[derive(Debug, Default)]
pub(crate) struct Pins {
    /// By start address, then by age.
    known: BTreeMap<(usize, u64), Weak<Guard>>,
    made: u64,
    prune_at: usize,
}

impl Pins {
    pub(crate) fn add(&mut self, region: Region) -> Pin {
        if self.known.len() >= self.prune_at {
            self.known.retain(|_, guard| guard.strong_count() > 0);
            self.prune_at = 2 * self.known.len() + 1;
        }
        self.made += 1;
        let key = (region.remote().address as usize, self.made);
        let guard = Arc::new(Guard(Arc::new(region)));
        self.known.insert(key, Arc::downgrade(&guard));
        Box::new(guard)
    }

    pub(crate) fn covering(&self, span: Span) -> Option<Arc<Region>> {
        let before = self.known.range(..=(span.as_ptr() as usize, u64::MAX)).rev();
        let mut live = before.filter_map(|(_, guard)| guard.upgrade()).take(NEIGHBOURS);
        live.find(|guard| guard.0.covers(span)).map(|guard| Arc::clone(&guard.0))
    }
}
