//! Windows: the same program on every path, and what needs no call of the owner's.

use std::sync::atomic::Ordering::{Acquire, SeqCst};

use tagwire::TransportKind::{Loopback, Shm, Verbs};
use tagwire::{
    Access, Atomic, AtomicOp, Counted, Endpoint, Error, ErrorKind, OpKind, Peer, Ranges, RemoteKey,
    RemoteWindow, Tag, Window, WindowKey, WindowPath,
};
use tagwire_conformance::{Node, Side, on_lanes, on_pairs};
use tagwire_testkit::{check, pattern};
use zerocopy::IntoBytes;

use crate::{BRIEFLY, LENGTHS, LONG, TAG, fails};

fn share(owner: &mut Side<'_, '_>, len: usize, access: Access) -> Window {
    let window = owner.allocate_window(len, access).unwrap();
    owner.tell(&window.key().to_bytes());
    window
}

fn hear_key(side: &mut Side<'_, '_>) -> WindowKey {
    WindowKey::from_bytes(&side.hear()).unwrap()
}

fn attach_next(side: &mut Side<'_, '_>, owner: Peer) -> RemoteWindow {
    let key = hear_key(side);
    attach(side, owner, key)
}

/// Also requires the best path that the transport has.
#[track_caller]
fn attach(endpoint: &mut Endpoint, owner: Peer, key: WindowKey) -> RemoteWindow {
    let window = endpoint.attach_window(owner, key, None).unwrap();
    let best = match endpoint.peer_info(owner).unwrap().transport {
        Some(Shm | Loopback) => WindowPath::Mapped,
        Some(Verbs) => WindowPath::Adapter,
        _ => WindowPath::Served,
    };
    assert_eq!(window.path(), best, "{:?}", window.remark());
    assert_eq!(window.remark().is_some(), best == WindowPath::Served);
    window
}

/// Rank 0 allocates a window, and every rank connects to it and learns the key.
fn window_of_rank_0(node: &mut Node<'_>, len: usize) -> (Option<Window>, WindowKey) {
    let owner = node.peers[0];
    let own = (node.index() == 0).then(|| node.allocate_window(len, Access::READ_WRITE).unwrap());
    if let Some(window) = &own {
        for peer in node.peers.clone() {
            node.send(peer, TAG, &window.key().to_bytes()).unwrap();
        }
    }
    let key = WindowKey::from_bytes(&node.recv_vec((owner, TAG), 64).unwrap().1).unwrap();
    node.barrier();
    (own, key)
}

fn contents(window: &Window) -> Vec<u8> {
    let mut bytes = vec![0; window.len()];
    window.read(0, &mut bytes).unwrap();
    bytes
}

#[test]
fn every_length_reaches_its_offset_and_nothing_else() {
    const OFFSET: usize = 13;
    on_pairs(
        |a, b| {
            let window = attach_next(a, b);
            assert_eq!(window.len(), OFFSET + LONG);
            for (seed, len) in (0..).zip(LENGTHS) {
                a.write(b, window.at(OFFSET), &pattern(len, seed)).unwrap();
                a.meet();
                a.meet();
                let mut back = vec![0u8; len + 1];
                a.read(b, window.at(OFFSET), &mut back[..len]).unwrap();
                check(&back[..len], !seed);
                assert_eq!(back[len], 0);
            }
            a.release();
        },
        |b, _| {
            let window = share(b, OFFSET + LONG, Access::READ_WRITE);
            for (seed, len) in (0..).zip(LENGTHS) {
                b.meet();
                let bytes = contents(&window);
                check(&bytes[OFFSET..][..len], seed);
                assert!(bytes[..OFFSET].iter().chain(&bytes[OFFSET + len..]).all(|it| *it == 0));
                window.write(OFFSET, &pattern(len, !seed)).unwrap();
                b.meet();
            }
            b.await_release();
        },
    );
}

#[test]
fn the_owners_copies_agree_with_a_slice_at_every_alignment() {
    let _watchdog = tagwire_testkit::watchdog();
    let mut worker = tagwire::Worker::new().unwrap();
    let (window, mut model) = (worker.allocate_window(29, Access::NONE).unwrap(), [0; 29]);
    assert_eq!(window.words().len(), 3);
    for (offset, len) in (0..=29).flat_map(|offset| (0..=29 - offset).map(move |len| (offset, len)))
    {
        let (data, mut back) = (pattern(len, (offset * 30 + len) as u64), vec![0u8; len]);
        window.write(offset, &data).unwrap();
        model[offset..][..len].copy_from_slice(&data);
        window.read(offset, &mut back).unwrap();
        assert_eq!((back, contents(&window)), (data, model.to_vec()));
    }
    for (offset, len) in [(29, 1), (0, 30), (30, 0), (usize::MAX, 2)] {
        fails(window.write(offset, &vec![0u8; len]), ErrorKind::OutOfRange);
        fails(window.read(offset, &mut vec![0u8; len]), ErrorKind::OutOfRange);
    }
    assert!(worker.allocate_window(0, Access::READ_WRITE).unwrap().is_empty());
    for len in [1 << 50, usize::MAX] {
        let error = fails(worker.allocate_window(len, Access::READ), ErrorKind::System);
        assert!(error.to_string().contains("this machine's memory"), "{error}");
    }
}

#[test]
fn every_style_of_call_takes_a_window_and_is_counted() {
    on_pairs(
        |a, b| {
            let window = attach_next(a, b);
            let [writes, reads, gate] = [(); 3].map(|()| a.open_counter());
            a.bind_counter(Counted::Write, writes).unwrap();
            a.bind_counter(Counted::Read, reads).unwrap();

            a.write(b, window.at(0), &[1u64]).unwrap();
            a.inject_write(b, window.at(8), &[2u64]).unwrap();
            a.inject_atomic(b, window.at(16), AtomicOp::Sum, &[3u64]).unwrap();
            a.post_write(b, window.at(24).context(4), vec![4u64]).unwrap();
            a.post_write(b, window.at(32).context(5).after(gate, 1), vec![5u64]).unwrap();
            a.post_read(b, window.at(0).context(6).fence(), vec![9u64; 5]).unwrap();
            assert_eq!(a.success().context(), 4);
            assert_eq!(a.success().into_vec::<u64>().unwrap(), [1, 2, 3, 4, 0]);
            a.add_to_counter(gate, 1).unwrap();
            assert_eq!(a.success().context(), 5);

            let (mut all, mut old) = ([0u64; 6], [0u64]);
            let scoped = a.scope(|scope| {
                scope.write(b, window.at(40), &[6u64])?;
                scope.flush(b)?;
                scope.wait_all(None)?;
                scope.read(b, window.at(0), &mut all)?;
                scope.fetch_atomic(b, window.at(48), AtomicOp::Swap, &[7], &mut old)?;
                Ok::<(), Error>(())
            });
            assert_eq!((scoped, all), (Ok(()), [1, 2, 3, 4, 5, 6]));
            assert_eq!(a.compare_swap(b, window.at(48), 7u64, 8), Ok(7));
            a.write(b, window.at(56).data(42), &[9u64]).unwrap();
            let counts = [writes, reads].map(|counter| a.count(counter).unwrap().value);
            assert_eq!(counts, [7, 4]);
        },
        |b, _| {
            let window = share(b, 64, Access::READ_WRITE);
            let notice = b.success();
            assert_eq!((notice.kind(), notice.data()), (OpKind::RemoteWrite, Some(42)));
            assert_eq!(contents(&window), [1u64, 2, 3, 4, 5, 6, 8, 9].as_bytes());
        },
    );
}

#[test]
fn a_wrong_range_right_or_key_fails_as_for_a_region_and_touches_nothing() {
    const RIGHTS: [Access; 4] = [Access::NONE, Access::READ, Access::WRITE, Access::READ_WRITE];
    on_pairs(
        |a, b| {
            for access in RIGHTS {
                let (key, mut word) = (hear_key(a), [0u64]);
                let window = attach(a, b, key);
                let verdict = |needs| (!access.allows(needs)).then_some(ErrorKind::Denied);
                let kind = |outcome: Result<(), Error>| outcome.err().map(|error| error.kind());
                let at = window.at(8);
                assert_eq!(kind(a.write(b, at, &[0u64])), verdict(Access::WRITE));
                assert_eq!(kind(a.read(b, at, &mut word)), verdict(Access::READ));
                assert_eq!(kind(a.atomic(b, at, AtomicOp::Sum, &[0u64])), verdict(Access::WRITE));
                let load = a.fetch_atomic(b, at, AtomicOp::Read, &[], &mut word);
                assert_eq!(kind(load), verdict(Access::READ));
                assert_eq!(kind(a.fetch_add(b, at, 0u64).map(drop)), verdict(Access::READ_WRITE));

                // A key that claims more rights and more bytes gets neither.
                let mut boastful = key.to_bytes();
                (boastful[1], boastful[15]) = (3, 1);
                let boastful = WindowKey::from_bytes(&boastful).unwrap();
                let _instead = a.attach_window(b, boastful, None).unwrap();
                let beyond = verdict(Access::WRITE).or(Some(ErrorKind::OutOfRange));
                assert_eq!(kind(a.write(b, window.at(0), &[1u64; 3])), beyond);
            }
            let key = hear_key(a);
            let window = attach(a, b, key);
            for offset in [16, 24, usize::MAX - 7] {
                fails(a.write(b, window.at(offset), &[1u64]), ErrorKind::OutOfRange);
                fails(a.read(b, window.at(offset), &mut [0u64]), ErrorKind::OutOfRange);
                fails(a.fetch_add(b, window.at(offset), 1u64), ErrorKind::OutOfRange);
            }
            a.post_write(b, window.at(9), vec![1u64]).unwrap();
            assert_eq!(a.failure(ErrorKind::OutOfRange).buffers().len(), 1);
            fails(a.fetch_add(b, window.at(4), 1u64), ErrorKind::InvalidInput);
            fails(a.fetch_add(b, window.at(0), 1u128), ErrorKind::InvalidInput);

            let own = a.node.peers[a.node.index()];
            let elsewhere = a.attach_window(own, key, None).unwrap();
            fails(a.write(own, elsewhere.at(0), &[1u64]), ErrorKind::UnknownKey);
            let unattached = RemoteKey::from_bytes(&a.hear()).unwrap();
            fails(a.fetch_add(b, (unattached, 4), 1u64), ErrorKind::Denied);
            assert_eq!(a.fetch_add(b, (unattached, 8), 0u64), Ok(0));
            a.release();
        },
        |b, _| {
            let rights = RIGHTS.into_iter().chain([Access::READ_WRITE]);
            let mut windows = Vec::from_iter(rights.map(|access| share(b, 16, access)));
            windows.push(b.allocate_window(16, Access::READ_WRITE).unwrap());
            b.tell(&windows[5].key().remote_key().to_bytes());
            b.await_release();
            assert!(windows.iter().all(|window| contents(window) == [0; 16]));
        },
    );
}

#[test]
fn a_freed_window_refuses_every_access_and_its_successors_are_unharmed() {
    on_pairs(
        |a, b| {
            let key = hear_key(a);
            let window = attach(a, b, key);
            a.write(b, window.at(0), &[1u64]).unwrap();
            a.meet();
            let successor = attach_next(a, b);
            let refuses = |a: &mut Side<'_, '_>, window: &RemoteWindow| {
                fails(a.write(b, window.at(0), &[2u64]), ErrorKind::UnknownKey);
                fails(a.read(b, window.at(0), &mut [0u64]), ErrorKind::UnknownKey);
                fails(a.fetch_add(b, window.at(0), 2u64), ErrorKind::UnknownKey);
            };
            refuses(a, &window);
            let too_late = a.attach_window(b, key, None).unwrap();
            refuses(a, &too_late);
            a.write(b, successor.at(8), &[3u64]).unwrap();
            a.meet();
        },
        |b, _| {
            let window = share(b, 16, Access::READ_WRITE);
            b.meet();
            drop(window);
            // The last has the first's descriptor and address, and on an adapter maybe its key.
            (0..300).for_each(|_| drop(b.allocate_window(16, Access::READ_WRITE).unwrap()));
            let successor = share(b, 16, Access::READ_WRITE);
            b.meet();
            assert_eq!(contents(&successor), [0u64, 3].as_bytes());
        },
    );
}

#[test]
fn every_atomic_does_to_a_window_what_it_does_to_a_region() {
    const LEN: usize = 1024;
    #[rustfmt::skip]
    const OPS: [AtomicOp; 19] = {
        use AtomicOp::*;
        [Swap, Sum, Min, Max, Product, BitXor, BitOr, BitAnd, MaskedSwap, Read, SwapIfNotEqual,
         SwapIfAtMost, SwapIfLess, SwapIfAtLeast, SwapIfGreater, LogicalAnd, LogicalXor,
         CompareSwap, LogicalOr]
    };
    fn compare<T: Atomic + From<u8>>(a: &mut Endpoint, b: Peer, keys: [RemoteKey; 2]) {
        let mut dice = fastrand::Rng::with_seed(size_of::<T>() as u64);
        for op in OPS.into_iter().filter(|op| op.supports(T::SCALAR)) {
            let first = dice.usize(..8);
            let count = [1, 2, LEN / size_of::<T>() - 8][dice.usize(..3)];
            let mut values = |is_taken: bool| {
                Vec::from_iter((0..count).filter(|_| is_taken).map(|_| T::from(dice.u8(..3))))
            };
            let (operands, comparands) = (values(op != AtomicOp::Read), values(op.compares()));
            let [ours, theirs] = keys.map(|key| {
                let (at, mut old) = ((key, first * size_of::<T>()), vec![T::from(9); count]);
                a.compare_atomic(b, at, op, &operands, &comparands, &mut old).unwrap();
                let mut all = vec![0u8; LEN];
                a.read(b, key, &mut all).unwrap();
                (old.as_bytes().to_vec(), all)
            });
            assert_eq!(ours, theirs, "{op:?} on {:?}", T::SCALAR);
        }
    }
    on_pairs(
        |a, b| {
            let window = attach_next(a, b);
            let keys = [window.key(), a.hear_key()];
            for compare in [compare::<u8>, compare::<i16>, compare::<u32>, compare::<i64>] {
                compare(a, b, keys);
            }
            compare::<f32>(a, b, keys);
            compare::<f64>(a, b, keys);
            a.release();
        },
        |b, _| {
            let _window = share(b, LEN, Access::READ_WRITE);
            b.expose(vec![0u8; LEN], Access::READ_WRITE);
            b.await_release();
        },
    );
}

#[test]
fn atomics_lose_nothing_against_every_path_and_the_owners_threads() {
    const ROUNDS: u64 = 300;
    on_lanes(3, |node| {
        let (own, key) = window_of_rank_0(node, 24);
        let owner = node.peers[0];
        let window = attach(node, owner, key);
        let has_begun = std::sync::OnceLock::new();
        let by_thread = std::thread::scope(|scope| {
            // It works on the same words until every rank has finished.
            let thread = own.as_ref().map(|own| {
                scope.spawn(|| {
                    let mut count = 0;
                    while own.words()[2].load(Acquire) < 3 {
                        own.words()[0].fetch_add(1, SeqCst);
                        own.write(12, &[count as u32]).unwrap();
                        count += 1;
                        has_begun.get_or_init(|| ());
                        if count % 256 == 0 {
                            std::thread::yield_now();
                        }
                    }
                    count
                })
            });
            // On a busy machine the ranks could otherwise finish before it starts.
            if thread.is_some() {
                has_begun.wait();
            }
            node.barrier();
            for _ in 0..ROUNDS {
                node.fetch_add(owner, window.at(0), 1u64).unwrap();
                node.atomic(owner, window.at(8), AtomicOp::Sum, &[1u16, 2]).unwrap();
            }
            node.fetch_add(owner, window.at(16), 1u64).unwrap();
            node.barrier();
            thread.map(|thread| thread.join().unwrap())
        });
        if let Some((own, count)) = own.zip(by_thread) {
            let beside = (count - 1) << 32 | (6 * ROUNDS) << 16 | (3 * ROUNDS);
            assert_eq!(contents(&own), [count + 3 * ROUNDS, beside, 3].as_bytes());
        }
    });
}

#[test]
fn an_atomic_does_not_pass_an_earlier_one_that_is_served() {
    on_pairs(
        |a, b| {
            let (window, region) = (attach_next(a, b), a.hear_key());
            a.stall();
            a.post_atomic(b, region, AtomicOp::Sum, vec![1u64]).unwrap();
            a.post_atomic(b, window.at(0), AtomicOp::Sum, vec![1u64]).unwrap();
            fails(a.fetch_add(b, window.at(8).timeout(BRIEFLY), 1u64), ErrorKind::TimedOut);
            a.release();
            assert_eq!([a.success().kind(), a.success().kind()], [OpKind::Atomic; 2]);
            assert_eq!(a.fetch_add(b, window.at(0), 0u64), Ok(1));
            a.release();
        },
        |b, _| {
            let window = share(b, 16, Access::READ_WRITE);
            b.expose(vec![0u64], Access::READ_WRITE);
            b.release();
            b.stall();
            assert_eq!(contents(&window), [0; 16]);
            b.await_release();
        },
    );
}

#[test]
fn a_stopped_owners_window_is_attached_read_and_written_unless_it_is_served() {
    const POSTED: usize = 1500;
    on_lanes(3, |node| {
        let (own, key) = window_of_rank_0(node, 3 * LONG);
        let (owner, index) = (node.peers[0], node.index());
        if index == 1 {
            node.rank.stop(0);
            // These fill the link and wait, which must hold no access up.
            (0..100).for_each(|_| _ = node.post_send(owner, Tag(1), vec![0u8; 8]).unwrap());
            let window = attach(node, owner, key);
            if window.path() == WindowPath::Served {
                fails(
                    node.write(owner, window.at(0).timeout(BRIEFLY), &[0u8]),
                    ErrorKind::TimedOut,
                );
                node.rank.resume(0);
            }
            let mut back = vec![0u8; LONG];
            node.write(owner, window.at(LONG), &pattern(LONG, 1)).unwrap();
            node.read(owner, window.at(LONG), &mut back).unwrap();
            check(&back, 1);
            let numbers = Vec::from_iter(1..=POSTED as u64);
            let posted = node.scope(|scope| {
                let mut each = numbers.chunks(1).enumerate();
                each.try_for_each(|(at, it)| {
                    scope.write(owner, window.at(8 + 8 * at), it).map(drop)
                })
            });
            posted.unwrap();
            if window.path() == WindowPath::Mapped {
                let (ranges, mut two) = (Ranges::packed([24..32, 8..16]).unwrap(), [0u64; 2]);
                node.read_ranges(owner, window.at(0), &ranges, &mut two).unwrap();
                assert_eq!(two, [3, 1]);
                assert_eq!(node.fetch_add(owner, window.at(16), 0u64), Ok(2));
            }
            node.rank.resume(0);
            (0..100).for_each(|_| drop(node.wait(None).unwrap().ok().unwrap()));
        } else if index == 0 {
            (0..100).for_each(|_| _ = node.recv(Tag(1), &mut [0u8; 8]).unwrap());
        }
        node.rest();
        if let Some(own) = own {
            let bytes = contents(&own);
            check(&bytes[LONG..2 * LONG], 1);
            assert_eq!(&bytes[8..][..8 * POSTED], Vec::from_iter(1..=POSTED as u64).as_bytes());
        }
    });
}

#[test]
fn a_loop_of_accesses_in_any_style_learns_of_the_owners_death() {
    on_lanes(3, |node| {
        let (_own, key) = window_of_rank_0(node, 8);
        let (owner, index) = (node.peers[0], node.index());
        let window = attach(node, owner, key);
        node.barrier();
        if index == 0 {
            node.rank.die();
        }
        let mut access = || -> Result<(), Error> {
            if index == 1 {
                return node.write(owner, window.at(0), &[1u64]);
            }
            node.post_read(owner, window.at(0), vec![0u64])?;
            node.wait(None)?.ok().map(drop)
        };
        let error = std::iter::repeat_with(&mut access).find_map(Result::err).unwrap();
        assert_eq!((error.kind(), error.peer()), (ErrorKind::PeerFailed, Some(owner)));
        fails(node.attach_window(owner, key, None), ErrorKind::PeerFailed);
    });
}

#[test]
fn a_window_is_mapped_for_the_program_on_shared_memory_alone() {
    on_pairs(
        |a, b| {
            let (shared, readable) = (hear_key(a), hear_key(a));
            fails(a.map_window(b, readable, None), ErrorKind::Denied);
            let mapped = a.map_window(b, shared, None);
            if a.peer_info(b).unwrap().transport != Some(Shm) {
                fails(mapped, ErrorKind::Unavailable);
                return a.tell(&[0]);
            }
            let memory = mapped.unwrap();
            memory.words()[1].store(7, SeqCst);
            a.tell(&[7]);
            a.hear();
            assert_eq!(memory.words()[1].load(SeqCst), 7, "it outlasts the window");
        },
        |b, _| {
            let windows = [Access::READ_WRITE, Access::READ].map(|access| share(b, 16, access));
            let stored = b.hear()[0];
            assert_eq!(windows[0].words()[1].load(SeqCst), u64::from(stored));
            drop(windows);
            if stored != 0 {
                b.tell(&[]);
            }
        },
    );
}
