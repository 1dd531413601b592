//! Patterns and resource readers.

use std::hint::black_box;
use std::panic::catch_unwind;

use tagwire_testkit::{
    CountingAllocator, check, count_allocations, open_descriptors, pattern, ranks, resident_bytes,
    watchdog,
};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

#[test]
fn a_pattern_is_a_prefix_of_longer_ones() {
    let _watchdog = watchdog();
    let long = pattern(50_000, 3);
    for len in [0, 1, 7, 8, 9, 8190, 8191, 8192, 50_000] {
        assert_eq!(pattern(len, 3), long[..len]);
        check(&long[..len], 3);
    }
}

#[test]
fn other_seeds_and_moved_blocks_are_caught() {
    let _watchdog = watchdog();
    let bytes = pattern(50_000, 3);
    assert!(catch_unwind(|| check(&bytes, 4)).is_err());
    for shift in [1, 4096, 8191] {
        assert!(catch_unwind(|| check(&bytes[shift..], 3)).is_err());
    }
}

#[test]
#[should_panic(expected = "byte 49999 of 50000")]
fn the_first_wrong_byte_is_named() {
    let _watchdog = watchdog();
    let mut bytes = pattern(50_000, 3);
    bytes[49_999] ^= 1;
    check(&bytes, 3);
}

#[test]
fn allocations_and_reallocations_are_counted() {
    let _watchdog = watchdog();
    assert_eq!(count_allocations(|| check(&[], 0)), 0);
    assert_eq!(count_allocations(|| black_box(vec![0u8; 8]).reserve(100)), 2);
}

#[test]
fn descriptors_and_memory_are_measured() {
    let _watchdog = watchdog();
    ranks(1, |_| {
        let (descriptors, resident) = (open_descriptors(), resident_bytes());
        let _held = black_box((std::fs::File::open("/dev/null").unwrap(), pattern(32 << 20, 0)));
        assert_eq!(open_descriptors(), descriptors + 1);
        assert!((31 << 20..40 << 20).contains(&(resident_bytes() - resident)));
    });
}
