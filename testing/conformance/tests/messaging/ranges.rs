//! Reads and writes of lists of ranges.

use futures_lite::future::block_on;
use tagwire::{
    Access, Counted, ErrorKind, OpKind, RangePair, Ranges, RemoteKey, RmaOptions, SharedEndpoint,
};
use tagwire_conformance::{on_pairs, on_pairs_with};
use tagwire_testkit::{check, pattern};

use crate::{BRIEFLY, LONG, TAG, fails};

const BLANK: u8 = 0xee;

/// Ranges of these lengths with gaps between them, in one order here and in another at the peer.
fn scattered(lens: impl IntoIterator<Item = usize>) -> Vec<RangePair> {
    let mut pairs = Vec::from_iter(lens.into_iter().scan(3, |local, len| {
        let pair = RangePair { local: *local, remote: 0, len };
        *local += len + len % 3;
        Some(pair)
    }));
    pairs.sort_by_key(|pair| pair.local.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    pairs.iter_mut().fold(5, |remote, pair| {
        pair.remote = remote;
        remote + pair.len + pair.len % 2
    });
    pairs.sort_by_key(|pair| pair.local);
    pairs
}

/// Lists round each threshold: of a piece, of a frame, of a range that goes alone, and of what may
/// be under way.
fn shapes() -> Vec<Vec<RangePair>> {
    let mixed = [1, 0, 9001, 70_000, 64, LONG, 2047, 65_535, 16 << 10, 65_536, 7];
    vec![
        Vec::new(),
        scattered([8]),
        scattered([LONG]),
        scattered([100; 60]),
        scattered([100; 61]),
        scattered([20_000; 230]),
        scattered(mixed),
        scattered((0..100_000).map(|nth| 1 + nth % 11)),
    ]
}

fn remote_len(pairs: &[RangePair]) -> usize {
    pairs.iter().map(|pair| pair.remote + pair.len).max().unwrap_or(0)
}

fn prepare(pairs: &[RangePair]) -> Ranges {
    Ranges::new(pairs.iter().copied()).unwrap()
}

/// A blank buffer after a read of `region`.
fn after_read(pairs: &[RangePair], region: &[u8]) -> Vec<u8> {
    let mut buffer = vec![BLANK; prepare(pairs).local_len()];
    for &RangePair { local, remote, len } in pairs {
        buffer[local..][..len].copy_from_slice(&region[remote..][..len]);
    }
    buffer
}

/// A blank region after a write of `data`.
fn after_write(pairs: &[RangePair], data: &[u8]) -> Vec<u8> {
    let mut region = vec![BLANK; remote_len(pairs)];
    for &RangePair { local, remote, len } in pairs {
        region[remote..][..len].copy_from_slice(&data[local..][..len]);
    }
    region
}

#[test]
fn a_read_fills_exactly_its_ranges_and_its_notice_frees_the_region() {
    on_pairs(
        |a, b| {
            for pairs in shapes() {
                let (ranges, key) = (prepare(&pairs), a.hear_key());
                let expected = after_read(&pairs, &pattern(remote_len(&pairs), 1));
                for at in [RmaOptions::from(key), RmaOptions::from(key).data(9)] {
                    a.post_read_ranges(b, at, &ranges, vec![BLANK; ranges.local_len()]).unwrap();
                    let done = a.success();
                    assert_eq!((done.kind(), done.len()), (OpKind::ReadRanges, ranges.bytes()));
                    assert!(done.into_vec::<u8>().unwrap() == expected, "{ranges:?}");
                }
            }
        },
        |b, a| {
            let (reads, mut count) = (b.open_counter(), 0);
            b.bind_counter(Counted::RemoteRead, reads).unwrap();
            for pairs in shapes() {
                let region = b.expose(pattern(remote_len(&pairs), 1), Access::READ);
                let notice = b.success();
                b.region_mut::<u8>(region).unwrap().fill(0);
                assert_eq!((notice.kind(), notice.peer()), (OpKind::RemoteRead, Some(a)));
                assert_eq!((notice.data(), notice.len()), (Some(9), prepare(&pairs).bytes()));
                count += 2;
                assert_eq!(b.wait_counter(reads, count, None).unwrap().value, count);
            }
        },
    );
}

#[test]
fn a_write_changes_exactly_its_ranges_before_its_one_notice() {
    on_pairs(
        |a, b| {
            for pairs in shapes() {
                let (ranges, at) = (prepare(&pairs), RmaOptions::from(a.hear_key()).data(9));
                a.write_ranges(b, at, &ranges, &pattern(ranges.local_len(), 2)).unwrap();
                a.meet();
            }
        },
        |b, _| {
            for pairs in shapes() {
                let (ranges, writes) = (prepare(&pairs), b.open_counter());
                let expected = after_write(&pairs, &pattern(ranges.local_len(), 2));
                let region = b.register(vec![BLANK; expected.len()], Access::WRITE).unwrap();
                b.bind_region_counter(region, writes).unwrap();
                let key = b.key(region).unwrap();
                b.tell(&key.to_bytes());
                let notice = b.success();
                assert!(b.region::<u8>(region).unwrap() == expected, "{ranges:?}");
                let lowest = pairs.iter().map(|pair| pair.remote).min().unwrap_or(0);
                assert_eq!((notice.kind(), notice.data()), (OpKind::RemoteWrite, Some(9)));
                assert_eq!((notice.offset(), notice.len()), (lowest, ranges.bytes()));
                b.meet();
                assert_eq!(b.count(writes).unwrap().value, 1);
            }
        },
    );
}

#[test]
fn one_bad_range_among_many_fails_the_list_and_nothing_is_touched() {
    use ErrorKind::{InvalidInput, OutOfRange};
    let good = scattered([10; 5000]);
    let (here, there) = (prepare(&good).local_len() + 1, remote_len(&good) + 1);
    let last =
        |local, remote| prepare(&[&good[..], &[RangePair { local, remote, len: 1 }]].concat());
    on_pairs(
        |a, b| {
            let at = RmaOptions::from(a.hear_key());
            let (write_only, read_only) = (a.hear_key(), a.hear_key());
            let (sound, mut buffer) = (prepare(&good), vec![BLANK; here]);
            for (at, ranges, kind) in [
                (at, last(here - 1, there), OutOfRange),
                (at, last(here - 1, usize::MAX - 1), OutOfRange),
                (at, last(here, there - 1), InvalidInput),
                (RmaOptions::new(read_only, usize::MAX), sound.clone(), ErrorKind::Denied),
                (RemoteKey::from_bits(1).into(), sound.clone(), ErrorKind::UnknownKey),
            ] {
                fails(a.write_ranges(b, at.data(1), &ranges, &buffer), kind);
                let kind = if kind == ErrorKind::Denied { OutOfRange } else { kind };
                fails(a.read_ranges(b, at.data(1), &ranges, &mut buffer), kind);
            }
            fails(a.read_ranges(b, write_only, &sound, &mut buffer), ErrorKind::Denied);
            let twice_here = last(good[7].local + 9, there - 1);
            let mut rejected = a.post_read_ranges(b, at, &twice_here, buffer).unwrap_err();
            assert!(rejected.error().to_string().contains(&(good[7].local + 9).to_string()));
            let mut buffer = rejected.take_buffer().unwrap().into_vec::<u8>().unwrap();
            let twice_there = last(here - 1, good[7].remote);
            fails(a.write_ranges(b, at, &twice_there, &buffer), InvalidInput);
            assert!(buffer.iter().all(|&byte| byte == BLANK));

            // What is only read may be named twice.
            a.read_ranges(b, at, &twice_there, &mut buffer).unwrap();
            assert_eq!(buffer[here - 1], buffer[good[7].local]);
            a.meet();
        },
        |b, _| {
            let rights = [Access::READ_WRITE, Access::WRITE, Access::READ];
            let regions = rights.map(|access| b.expose(pattern(there, 1), access));
            b.meet();
            regions.into_iter().for_each(|region| check(b.region(region).unwrap(), 1));
        },
    );
}

#[test]
fn a_list_that_cannot_be_is_refused_when_it_is_prepared() {
    let _watchdog = tagwire_testkit::watchdog();
    let huge = RangePair { local: 0, remote: 0, len: usize::MAX / 2 + 1 };
    for pairs in [&[huge, huge][..], &[RangePair { remote: usize::MAX, ..huge }]] {
        fails(Ranges::new(pairs.iter().copied()), ErrorKind::InvalidInput);
    }
    let reversed = std::ops::Range { start: 9, end: 8 };
    let error = fails(Ranges::packed([0..1, reversed]), ErrorKind::InvalidInput);
    assert!(error.to_string().contains("range 1, 9..8"), "{error}");
}

#[test]
fn one_prepared_list_serves_every_style_at_several_offsets_at_once() {
    let pairs = scattered([300; 200]);
    let (ranges, stride) = (prepare(&pairs), remote_len(&pairs));
    let (len, blank) = (ranges.local_len(), || vec![BLANK; prepare(&pairs).local_len()]);
    let expected = |seed| after_read(&pairs, &after_write(&pairs, &pattern(len, seed)));
    on_pairs(
        |a, b| {
            let key = a.hear_key();
            let at = |nth: u64| RmaOptions::new(key, nth as usize * stride);
            let (data, mut got) = ([0, 1].map(|seed| pattern(len, seed)), [blank(), blank()]);
            a.scope(|scope| {
                (0..).zip(&data).try_for_each(|(nth, it)| {
                    scope.write_ranges(b, at(nth), &ranges, it).map(drop)
                })?;
                scope.flush(b)?;
                (0..)
                    .zip(&mut got)
                    .try_for_each(|(nth, it)| scope.read_ranges(b, at(nth), &ranges, it).map(drop))
            })
            .unwrap();
            assert!(got == [expected(0), expected(1)]);

            let start = a.open_counter();
            a.post_write_ranges(b, at(0).after(start, 1).silent(), &ranges, pattern(len, 2))
                .unwrap();
            a.post_read_ranges(b, at(0).after(start, 1).fence(), &ranges, blank()).unwrap();
            a.add_to_counter(start, 1).unwrap();
            assert!(a.success().values::<u8>().unwrap() == expected(2));

            let shared = SharedEndpoint::new(a.builder().open().unwrap()).unwrap();
            let rank = a.node.peers.iter().position(|&peer| peer == b).unwrap();
            let b = shared.insert(&a.node.addresses[rank]).unwrap();
            shared.write_ranges(b, at(0), &ranges, &pattern(len, 3)).unwrap();
            let got = block_on(shared.read_ranges_async(b, at(0), &ranges, blank())).unwrap();
            assert!(got.as_bytes() == expected(3));
            block_on(shared.write_ranges_async(b, at(1), &ranges, pattern(len, 4))).unwrap();
            let mut got = blank();
            shared.read_ranges(b, at(1), &ranges, &mut got).unwrap();
            assert!(got == expected(4));
            shared.close().unwrap();
            a.meet();
        },
        |b, _| {
            b.expose(vec![BLANK; 2 * stride], Access::READ_WRITE);
            b.meet();
        },
    );
}

#[test]
fn a_long_list_passes_a_target_with_two_envelopes_and_no_budget() {
    let pairs = scattered([100; 500]);
    let (ranges, data) = (prepare(&pairs), pattern(prepare(&pairs).local_len(), 1));
    on_pairs_with(
        |builder| builder.envelopes(2).budget(0),
        |a, b| {
            let (key, mut got) = (a.hear_key(), vec![BLANK; data.len()]);
            a.write_ranges(b, key, &ranges, &data).unwrap();
            a.read_ranges(b, key, &ranges, &mut got).unwrap();
            assert!(got == after_read(&pairs, &after_write(&pairs, &data)));
            a.release();
        },
        |b, _| {
            b.expose(vec![BLANK; remote_len(&pairs)], Access::READ_WRITE);
            b.await_release();
        },
    );
}

#[test]
fn small_operations_overtake_a_long_list() {
    let ranges = prepare(&scattered([16 << 10; 1500]));
    on_pairs(
        |a, b| {
            let key = a.hear_key();
            a.post_read_ranges(b, key, &ranges, vec![0u8; ranges.local_len()]).unwrap();
            a.post_read(b, key, vec![0u8; 8]).unwrap();
            assert_eq!([(); 2].map(|()| a.success().kind()), [OpKind::Read, OpKind::ReadRanges]);
            a.post_write_ranges(b, key, &ranges, vec![0u8; ranges.local_len()]).unwrap();
            a.post_write(b, key, vec![0u8; 1]).unwrap();
            assert_eq!([(); 2].map(|()| a.success().kind()), [OpKind::Write, OpKind::WriteRanges]);
            a.meet();
        },
        |b, _| {
            b.expose(vec![0u8; 25 << 20], Access::READ_WRITE);
            b.meet();
        },
    );
}

#[test]
fn a_list_that_times_out_lets_go_of_its_buffer_and_leaves_the_link_sound() {
    let pairs = scattered([70_000, 100, 300_000, 5000].repeat(20));
    let ranges = prepare(&pairs);
    on_pairs(
        |a, b| {
            let (key, mut buffer) = (a.hear_key(), vec![BLANK; ranges.local_len()]);
            a.stall();
            let briefly = RmaOptions::from(key).data(1).timeout(BRIEFLY);
            for _ in 0..3 {
                fails(a.read_ranges(b, briefly, &ranges, &mut buffer), ErrorKind::TimedOut);
                fails(a.write_ranges(b, briefly, &ranges, &buffer), ErrorKind::TimedOut);
            }
            buffer.fill(1);
            a.release();
            a.flush(b, None).unwrap();
            a.read_ranges(b, key, &ranges, &mut vec![0u8; buffer.len()]).unwrap();
            assert!(buffer.iter().all(|&byte| byte == 1), "a reply landed after its timeout");
            a.send(b, TAG, b"").unwrap();
        },
        |b, _| {
            let region = b.expose(vec![0u8; remote_len(&pairs)], Access::READ_WRITE);
            b.release();
            b.stall();
            b.expect(TAG, 0, 0);
            assert!(!b.region::<u8>(region).unwrap().contains(&1), "a write outlived its timeout");
        },
    );
}

#[test]
fn a_region_that_is_deregistered_under_a_list_fails_it_without_a_notice() {
    let ranges = prepare(&scattered([4096; 4000]));
    on_pairs(
        |a, b| {
            let at = RmaOptions::from(a.hear_key()).data(1);
            a.post_write_ranges(b, at, &ranges, vec![1u8; ranges.local_len()]).unwrap();
            a.post_read_ranges(b, at, &ranges, vec![1u8; ranges.local_len()]).unwrap();
            a.send(b, TAG, b"").unwrap();
            a.stall();
            (0..2).for_each(|_| assert_eq!(a.failure(ErrorKind::UnknownKey).buffers().len(), 1));
        },
        |b, _| {
            let region = b.expose(vec![0u8; 17 << 20], Access::READ_WRITE);
            b.expect(TAG, 0, 0);
            b.deregister(region).unwrap();
            b.release();
        },
    );
}
