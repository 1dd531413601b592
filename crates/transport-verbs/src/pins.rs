//! Long-lived registrations, each of which lasts as long as its guard.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use tagwire_transport::{Pin, Span, SpanMut};

use crate::memlock;
use crate::sys::{Device, Region};

/// How many pins that start before a span are tried for it. A miss only costs speed.
const NEIGHBOURS: usize = 8;

/// Only the caller holds this. Transfers hold the region itself, so they cannot keep a pin findable
/// after its memory was freed.
struct Guard {
    region: Arc<Region>,
    _share: Share,
}

/// The bytes of all pins in the process, since the limit is the process's.
static PINNED: AtomicUsize = AtomicUsize::new(0);

/// Bytes that are counted in [`PINNED`].
struct Share(usize);

impl Share {
    fn take(bytes: usize) -> Option<Self> {
        let (before, share) = (PINNED.fetch_add(bytes, Relaxed), Self(bytes));
        (before.saturating_add(bytes) <= memlock::for_pins()).then_some(share)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        PINNED.fetch_sub(self.0, Relaxed);
    }
}

#[derive(Debug, Default)]
pub(crate) struct Pins {
    /// By start address, then by age.
    known: BTreeMap<(usize, u64), Weak<Guard>>,
    made: u64,
    prune_at: usize,
}

impl Pins {
    pub(crate) fn add(&mut self, device: &Arc<Device>, memory: SpanMut) -> Option<Pin> {
        let share = Share::take(memory.len())?;
        let region = Region::bindable(device, memory).ok()?;
        if self.known.len() >= self.prune_at {
            self.known.retain(|_, guard| guard.strong_count() > 0);
            self.prune_at = 2 * self.known.len() + 1;
        }
        self.made += 1;
        let key = (region.remote().address as usize, self.made);
        let guard = Arc::new(Guard { region: Arc::new(region), _share: share });
        self.known.insert(key, Arc::downgrade(&guard));
        Some(Box::new(guard))
    }

    pub(crate) fn covering(&self, span: Span) -> Option<Arc<Region>> {
        let before = self.known.range(..=(span.as_ptr() as usize, u64::MAX)).rev();
        let mut live = before.filter_map(|(_, guard)| guard.upgrade()).take(NEIGHBOURS);
        live.find(|guard| guard.region.covers(span)).map(|guard| Arc::clone(&guard.region))
    }
}
