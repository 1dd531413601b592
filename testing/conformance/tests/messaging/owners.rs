//! Memory that the user brings, whole and in parts.

use std::cell::Cell;
use std::io::Write;
use std::panic::catch_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::{Bytes, BytesMut};
use futures_lite::future::{block_on, poll_once};
use memmap2::{Mmap, MmapMut};
use rustix::fs::{MemfdFlags, memfd_create};
use tagwire::{Access, Buffer, Builder, ErrorKind, RecvOptions, SendOptions, SharedEndpoint, Tag};
use tagwire_conformance::{Side, on_pairs};
use tagwire_testkit::{check, fill, pattern, watchdog};

use crate::{LENGTHS, LONG, TAG, fails};

/// A file that is mapped without the right to write.
#[allow(unsafe_code)]
fn mapped(bytes: &[u8]) -> Mmap {
    let mut file = std::fs::File::from(memfd_create("mapped", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    // SAFETY: nothing else has the file.
    unsafe { Mmap::map(&file) }.unwrap()
}

/// Every read-only owner, holding the pattern for 1.
fn read_only(len: usize) -> [Buffer; 4] {
    let leaked: &'static [u8] = pattern(len, 1).leak();
    let shared = Arc::new(leaked.to_vec());
    let bytes = Bytes::from(leaked.to_vec());
    [leaked.into(), shared.into(), Buffer::from_owner(bytes), Buffer::from_owner(mapped(leaked))]
}

/// Keeps its bytes in itself, so that moving it moves them. It is not `Sync`.
#[derive(Debug)]
struct Arena {
    bytes: [u8; 9001],
    uses: Cell<usize>,
}

fn writable(len: usize) -> [Buffer; 4] {
    let arena = Arena { bytes: [0; 9001], uses: Cell::new(0) };
    let mut arena = Buffer::from_owner_mut_with(arena, |arena| {
        arena.uses.set(arena.uses.get() + 1);
        &mut arena.bytes
    });
    if arena.set_window(0..len).is_err() {
        arena = Buffer::from_owner_mut(vec![0u8; len].into_boxed_slice());
    }
    [
        arena,
        Buffer::from_owner_mut(vec![0u8; len].leak()),
        Buffer::from_owner_mut(BytesMut::zeroed(len)),
        Buffer::from_owner_mut(MmapMut::map_anon(len).unwrap()),
    ]
}

fn next_buffer(side: &mut Side<'_, '_>) -> Buffer {
    side.success().take_buffer().unwrap()
}

#[test]
fn every_owner_is_sent_from_or_received_into_where_it_lies() {
    on_pairs(
        |a, b| {
            for buffer in LENGTHS.into_iter().flat_map(read_only) {
                let start = buffer.as_bytes().as_ptr();
                a.post_send(b, TAG, buffer).unwrap();
                assert_eq!(next_buffer(a).as_bytes().as_ptr(), start);
            }
        },
        |b, _| {
            for buffer in LENGTHS.into_iter().flat_map(writable) {
                let start = buffer.as_bytes().as_ptr();
                b.post_recv(TAG, buffer).unwrap();
                let done = b.success();
                assert_eq!(done.buffers()[0].as_bytes().as_ptr(), start);
                assert_eq!(done.len(), done.buffers()[0].len());
                check(done.values().unwrap(), 1);
            }
        },
    );
}

#[test]
fn owners_are_registered_with_the_rights_that_they_have() {
    on_pairs(
        |a, b| {
            for mut buffer in writable(LONG) {
                let (source, target) = (a.hear_key(), a.hear_key());
                fails(a.write(b, source, &[0u8]), ErrorKind::Denied);
                a.post_read(b, source, buffer).unwrap();
                buffer = next_buffer(a);
                a.post_write(b, target, buffer).unwrap();
                next_buffer(a);
                a.meet();
            }
        },
        |b, _| {
            for source in read_only(LONG) {
                let region = b.expose(source, Access::READ);
                fails(b.region_mut::<u8>(region), ErrorKind::InvalidInput);
                let blank = Buffer::from_owner_mut(MmapMut::map_anon(LONG).unwrap());
                let target = b.expose(blank, Access::WRITE);
                b.meet();
                check(&b.deregister(target).unwrap().into_owner::<MmapMut>().unwrap(), 1);
                check(b.deregister(region).unwrap().as_bytes(), 1);
            }
        },
    );
}

#[test]
fn a_read_only_owner_is_never_written() {
    on_pairs(
        |a, b| {
            let key = a.hear_key();
            for mut whole in read_only(100) {
                let mut buffer = whole.split_off(10).unwrap();
                for attempt in 0..5 {
                    let mut rejected = match attempt {
                        0 => a.post_recv(TAG, buffer).map(drop),
                        1 => a.post_recv_vectored(TAG, [buffer]).map(drop),
                        2 => a.post_multi_recv(TAG, buffer, 1).map(drop),
                        3 => a.post_read(b, key, buffer).map(drop),
                        _ => a.register(buffer, Access::READ_WRITE).map(drop),
                    }
                    .unwrap_err();
                    assert!(rejected.to_string().contains("read-only"), "{rejected}");
                    buffer = rejected.take_buffer().unwrap();
                }
                fails(buffer.as_mut_slice::<u8>(), ErrorKind::InvalidInput);
                fails(whole.as_mut_slice::<u8>(), ErrorKind::InvalidInput);
            }
        },
        |b, _| _ = b.expose(vec![0u8; 100], Access::READ),
    );
}

#[test]
fn the_parts_of_one_buffer_are_in_use_at_once() {
    on_pairs(
        |a, b| {
            for (seed, len) in LENGTHS.into_iter().enumerate().rev() {
                a.send(b, Tag(seed as u64), &pattern(len, seed as u64)).unwrap();
            }
        },
        |b, _| {
            let mut rest = Buffer::from_owner_mut(BytesMut::zeroed(LENGTHS.iter().sum()));
            rest.pin(b).unwrap();
            for (len, index) in LENGTHS.into_iter().zip(0..) {
                let back = rest.split_off(len).unwrap();
                let wanted = RecvOptions::tagged(Tag(index)).context(index);
                b.post_recv(wanted, std::mem::replace(&mut rest, back)).unwrap();
            }
            let rest = rest.into_owner::<BytesMut>().unwrap_err();
            let mut parts = LENGTHS.map(|_| b.success());
            parts.sort_by_key(tagwire::Completion::context);
            let parts = parts.into_iter().map(|mut done| done.take_buffer().unwrap());
            let whole = parts.chain([rest]).reduce(|mut front, back| {
                front.unsplit(back).unwrap();
                front
            });
            let expected = LENGTHS.into_iter().zip(0..).flat_map(|(len, seed)| pattern(len, seed));
            assert!(whole.unwrap().into_owner::<BytesMut>().unwrap().into_iter().eq(expected));
        },
    );
}

#[test]
fn parts_never_overlap_and_only_neighbours_join() {
    let _watchdog = watchdog();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        // Each part, with the places of its memory and of its window in the whole.
        let mut parts = vec![(Buffer::from(Vec::from_iter(0..40u8)), 0..40, 0..40)];
        for _ in 0..30 {
            let (mut part, mut memory, mut window) = parts.remove(random.usize(..parts.len()));
            let [from, to] = [(); 2].map(|()| random.usize(..memory.len() + 2));
            match random.u8(..3) {
                0 if from <= to && to <= memory.len() => {
                    part.set_window(from..to).unwrap();
                    window = memory.start + from..memory.start + to;
                }
                0 => _ = fails(part.set_window(from..to), ErrorKind::InvalidInput),
                1 if to <= window.len() => {
                    let border = window.start + to;
                    let back = part.split_off(to).unwrap();
                    parts.push((back, border..memory.end, border..window.end));
                    (memory.end, window.end) = (border, border);
                }
                1 => _ = fails(part.split_off(to), ErrorKind::InvalidInput),
                _ if parts.is_empty() => {}
                _ => {
                    let (back, its_memory, its_window) = parts.remove(random.usize(..parts.len()));
                    let touches = (memory.end, window.end) == (its_memory.start, its_window.start);
                    let joined = part.unsplit(back);
                    assert_eq!(joined.is_ok(), touches);
                    match joined {
                        Ok(()) => (memory.end, window.end) = (its_memory.end, its_window.end),
                        Err(back) => parts.push((back, its_memory, its_window)),
                    }
                }
            }
            assert!(part.as_bytes().iter().map(|&it| usize::from(it)).eq(window.clone()));
            parts.push((part, memory, window));
        }
        let last = parts.into_iter().map(|it| it.0.into_vec::<u8>().ok()).collect::<Vec<_>>().pop();
        assert_eq!(last, Some(Some(Vec::from_iter(0..40))));
    }

    // Neighbours in memory that have different owners.
    let (front, back) = vec![0u8; 8].leak().split_at_mut(4);
    let [mut front, mut back] = [front, back].map(Buffer::from_owner_mut);
    front.split_off(4).unwrap();
    assert!(front.unsplit(back.split_off(0).unwrap()).is_err());
}

#[test]
fn an_owner_comes_back_only_as_what_it_was() {
    let _watchdog = watchdog();
    let [arena, ..] = writable(1);
    let arena = arena.into_vec::<u8>().unwrap_err().into_owner::<Box<Arena>>().unwrap_err();
    assert_eq!(arena.into_owner::<Arena>().unwrap().uses.get(), 1);

    let shared: Arc<[u16]> = Arc::new([1, 2]);
    let back = Buffer::from(Arc::clone(&shared)).into_owner::<Arc<[u16]>>().unwrap();
    assert!(Arc::ptr_eq(&back, &shared) && Arc::strong_count(&shared) == 2);
    assert_eq!(Buffer::from(vec![(); 3]).into_vec::<()>().unwrap().len(), 3);
    assert_eq!(Buffer::from(b"text").as_bytes(), b"text");

    let mut roomy = Vec::with_capacity(100);
    roomy.push(1u32);
    let same = Buffer::from(roomy).into_vec::<u8>().unwrap_err().into_vec::<u32>().unwrap();
    assert_eq!((&same[..], same.capacity()), (&[1][..], 100));
}

/// Frees and replaces its memory whenever it is asked, and panics when it is dropped.
struct Perverse {
    memory: Vec<u8>,
    drops: Arc<AtomicUsize>,
}

impl AsMut<[u8]> for Perverse {
    fn as_mut(&mut self) -> &mut [u8] {
        self.memory = vec![0; 2 * self.memory.len()];
        fill(&mut self.memory, 1);
        &mut self.memory
    }
}

impl Drop for Perverse {
    fn drop(&mut self) {
        self.drops.fetch_add(1, SeqCst);
        panic!("this panic is part of the test");
    }
}

#[test]
fn a_perverse_owner_is_asked_once_and_dropped_once_and_stops_nothing() {
    let perverse = |drops: &Arc<_>| Perverse { memory: vec![0; LONG], drops: Arc::clone(drops) };
    on_pairs(
        |a, b| {
            let (drops, silent) = (Arc::default(), SendOptions::tagged(TAG).silent());
            let mut front = Buffer::from_owner_mut(perverse(&drops));
            let back = front.split_off(100).unwrap();
            a.post_send_vectored(b, silent, [front, back]).unwrap();
            // The owner is dropped while this call has a slice.
            a.expect(TAG, LONG, 2);
            a.wait_until(None, |_| drops.load(SeqCst) == 1).unwrap();

            let unasked = catch_unwind(|| {
                Buffer::from_owner_with::<_, u8>(perverse(&drops), |_| panic!("so is this one"))
            });
            assert!(unasked.is_err() && drops.load(SeqCst) == 2);

            let shared = SharedEndpoint::new(a.builder().open().unwrap()).unwrap();
            let own = shared.insert(&shared.address().unwrap()).unwrap();
            let buffer = Buffer::from_owner_mut(perverse(&drops));
            let mut sending = Box::pin(shared.send_async(own, TAG, buffer));
            assert!(block_on(poll_once(&mut sending)).is_none());
            drop(sending);
            shared.send(own, Tag(1), b"alive").unwrap();
            assert_eq!(shared.recv_vec(Tag(1), 5).unwrap().1, b"alive");
            assert_eq!(drops.load(SeqCst), 3);
        },
        |b, a| {
            b.expect(TAG, 2 * LONG, 1);
            b.send(a, TAG, &pattern(LONG, 2)).unwrap();
        },
    );
}

#[test]
fn a_completion_frees_what_is_left_in_it() {
    let _watchdog = watchdog();
    let mut endpoint = Builder::new().interfaces("127.0.0.1").open().unwrap();
    let own = endpoint.insert(&endpoint.address().unwrap()).unwrap();
    let alive = Arc::new(());
    let buffer = || Buffer::from_owner_mut_with((alive.clone(), [0u8; 4]), |it| &mut it.1[..]);
    for (count, fails, taken) in (0..16).map(|n| (1 + n % 2, n / 2 % 2 == 1, n / 4)) {
        match count {
            1 => endpoint.post_recv(TAG, buffer()).unwrap(),
            _ => endpoint.post_recv_vectored(TAG, [buffer(), buffer()]).unwrap(),
        };
        endpoint.send(own, TAG, &[0u8; 9][..if fails { 9 } else { 4 }]).unwrap();
        let mut done = endpoint.wait(None).unwrap();
        let kept = Vec::from_iter((0..taken).filter_map(|_| done.take_buffer()));
        assert_eq!((done.error().is_some(), kept.len()), (fails, taken.min(count)));
        assert_eq!(
            (done.buffers().len(), Arc::strong_count(&alive)),
            (count - kept.len(), 1 + count)
        );
        assert_eq!(done.ok().is_err(), fails);
        assert_eq!(Arc::strong_count(&alive), 1 + kept.len());
    }
}
