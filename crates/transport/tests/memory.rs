//! Views and spans against plain slices.
#![allow(unsafe_code)]

use tagwire_testkit::{pattern, watchdog};
use tagwire_transport::{Header, SpanMut, View};
use zerocopy::IntoBytes;

#[test]
fn take_and_skip_stop_at_the_end() {
    let _watchdog = watchdog();
    let bytes = pattern(20, 1);
    for count in (0..25).chain([usize::MAX]) {
        let (view, (front, back)) = (View::from(&bytes[..]), bytes.split_at(count.min(20)));
        assert_eq!(view.take(count).to_vec(), front);
        assert_eq!(view.skip(count).to_vec(), back);
    }
    assert!(View::EMPTY.is_empty() && SpanMut::EMPTY.skip(1).is_empty());
}

#[test]
fn a_copy_takes_what_fits_and_no_more() {
    let _watchdog = watchdog();
    let bytes = pattern(40, 2);
    for (len, room) in (0..40).flat_map(|len| (0..40).map(move |room| (len, room))) {
        let (mut found, mut wanted, count) = ([7; 42], [7; 42], len.min(room));
        wanted[1..=count].copy_from_slice(&bytes[..count]);
        assert_eq!(View::from(&bytes[..len]).copy_to(&mut found[1..=room]), count);
        assert_eq!(found, wanted);
    }
}

#[test]
fn overlapping_spans_copy_like_memmove() {
    let _watchdog = watchdog();
    for len in 0..40 {
        for (from, to) in [(0, 0), (0, 1), (1, 0), (0, 9), (9, 0)] {
            let (mut found, mut wanted) = (pattern(50, 3), pattern(50, 3));
            wanted.copy_within(from..from + len, to);
            // SAFETY: `found` outlives the span, and nothing else touches it meanwhile.
            let span = unsafe { SpanMut::from_raw(found.as_mut_ptr(), found.len()) };
            assert_eq!(span.skip(to).take(len).fill_from(span.view().skip(from)), len);
            assert_eq!(found, wanted);
        }
    }
}

#[test]
fn a_value_is_read_whole_or_not_at_all() {
    let _watchdog = watchdog();
    let mut view = View::from(&[9, 1, 2, 3, 4, 5, 6][..]);
    assert_eq!((view.read::<u8>(), view.read::<u32>()), (Some(9), Some(0x0403_0201)));
    assert_eq!(view.read::<u32>(), None);
    let mut rest = vec![0];
    view.append_to(&mut rest);
    assert_eq!(rest, [0, 5, 6]);
}

#[test]
fn a_header_is_the_same_as_bytes_and_as_words() {
    let _watchdog = watchdog();
    let header = Header { kind: 1, flags: 2, short: 0x0403, id: 0x0807_0605, word: 9 };
    assert_eq!(header.as_bytes(), [1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(header.to_words().as_bytes(), header.as_bytes());
    assert_eq!(Header::from_words(header.to_words()), header);
}

#[test]
fn long_copies_are_exact_at_every_distance() {
    let _watchdog = watchdog();
    let original = pattern(20_000, 1);
    let distances = (0..70).chain(5000..5040).chain(10_000..10_040);
    for (distance, len) in distances.flat_map(|it| [2048, 2049, 4096, 5011].map(|len| (it, len))) {
        for (from, to) in [(0, distance), (distance, 0)] {
            let (mut found, mut wanted) = (original.clone(), original.clone());
            wanted.copy_within(from..from + len, to);
            // SAFETY: the span is `found`, which nothing else uses meanwhile.
            let all = unsafe { SpanMut::from_raw(found.as_mut_ptr(), found.len()) };
            all.skip(to).fill_from(all.view().skip(from).take(len));
            assert!(found == wanted, "{len} bytes from {from} to {to}");
        }
    }
}
