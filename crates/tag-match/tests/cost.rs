//! Counts comparisons, hashes and allocations, which a loaded machine does not change.

use std::cell::Cell;
use std::hash::{Hash, Hasher};

use allocation_counter::measure;
use tagwire_tag_match::{
    Arrival, Envelope, Ignore, Pattern, Posted, PostedKey, Tag, Unexpected, UnexpectedKey,
};

thread_local! {
    static COMPARISONS: Cell<u64> = const { Cell::new(0) };
    static HASHES: Cell<u64> = const { Cell::new(0) };
}

#[derive(Clone, Copy, Eq)]
struct Source(u32);

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        COMPARISONS.set(COMPARISONS.get() + 1);
        self.0 == other.0
    }
}

impl Hash for Source {
    fn hash<H: Hasher>(&self, state: &mut H) {
        HASHES.set(HASHES.get() + 1);
        state.write_u32(self.0);
    }
}

#[derive(Default)]
struct Queues {
    posted: Posted<Source, u32>,
    unexpected: Unexpected<Source, u32>,
}

// Entries differ only in source, so a scan could not pass one without being counted.
fn envelope(source: u32) -> Envelope<Source> {
    Envelope { source: Source(source), tag: Tag(0x1234) }
}

fn pattern(source: u32) -> Pattern<Source> {
    Pattern { source: Some(Source(source)), tag: Tag(0x1200), ignore: Ignore(0xff) }
}

impl Queues {
    fn push(&mut self, source: u32, id: u32) {
        self.posted.push(pattern(source), id);
        self.unexpected.push(envelope(source), id);
    }

    fn take(&mut self, source: u32, id: u32) {
        assert_eq!(self.posted.take(envelope(source)), Some(id));
        assert_eq!(self.unexpected.take(pattern(source)).unwrap().1, id);
    }

    fn fill_and_drain_backwards(&mut self, depth: u32) {
        (0..depth).for_each(|i| self.push(i, i));
        (0..depth).rev().for_each(|i| self.take(i, i));
    }
}

#[test]
fn keys_and_stamps_are_eight_bytes() {
    let _watchdog = tagwire_testkit::watchdog();
    assert_eq!([size_of::<PostedKey>(), size_of::<UnexpectedKey>(), size_of::<Arrival>()], [8; 3]);
}

#[test]
fn in_order_traffic_never_hashes() {
    let _watchdog = tagwire_testkit::watchdog();
    let mut queues = Queues::default();
    queues.fill_and_drain_backwards(100);
    HASHES.set(0);
    (0..100).for_each(|i| queues.push(i, i));
    (0..100).for_each(|i| queues.take(i, i));
    assert_eq!(HASHES.get(), 0);
}

#[test]
fn work_for_each_match_is_constant_at_depth() {
    let _watchdog = tagwire_testkit::watchdog();
    let depth = 100_000;
    Queues::default().fill_and_drain_backwards(depth);
    assert!(COMPARISONS.get() + HASHES.get() < 12 * u64::from(depth));
}

#[test]
fn many_entries_with_one_key_cost_no_more() {
    let _watchdog = tagwire_testkit::watchdog();
    let depth = 30_000;
    let mut queues = Queues::default();
    (0..depth).for_each(|i| queues.push(i % 3, i));
    for source in [2, 1, 0] {
        (source..depth).step_by(3).for_each(|i| queues.take(source, i));
    }
    assert!(COMPARISONS.get() + HASHES.get() < 12 * u64::from(depth));
}

#[test]
fn empty_queues_and_steady_traffic_allocate_nothing() {
    let _watchdog = tagwire_testkit::watchdog();
    // The first hash seed in a process takes entropy from an allocation.
    drop(Queues::default());
    let empty = measure(|| {
        let mut queues = Queues::default();
        assert!(queues.posted.take(envelope(0)).is_none());
        assert!(queues.unexpected.take(pattern(0)).is_none());
    });
    assert_eq!(empty.count_total, 0);

    let mut queues = Queues::default();
    queues.fill_and_drain_backwards(1000);
    let steady = measure(|| (0..70).for_each(|_| queues.fill_and_drain_backwards(1000)));
    assert_eq!(steady.count_total, 0);
}

#[test]
fn an_indexed_message_takes_under_100_bytes() {
    let _watchdog = tagwire_testkit::watchdog();
    let depth = 100_000;
    let mut queue = Unexpected::new();
    let heap = measure(|| {
        for i in 0..depth {
            queue.push(envelope(i), i);
        }
        assert!(queue.peek(pattern(depth)).is_none());
    });
    assert!(heap.bytes_current < 100 * i64::from(depth), "{heap:?}");
}
