//! In steady state a message makes no heap allocation.

use tagwire::{Access, Buffer, Peer, RecvOptions};
use tagwire_conformance::{Side, on_pairs};
use tagwire_testkit::{CountingAllocator, count_allocations};

use crate::{LONG, TAG};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// Lengths, each with the number of rounds in one batch.
const WORKLOADS: [(usize, usize); 4] = [(8, 20), (4000, 4), (100_000, 2), (LONG, 1)];
const BATCHES: usize = 12;

/// Tables and pools grow the first time that timing takes a message down some path, which can be
/// at any time. So most batches must be free of allocations, rather than all after the first.
fn assert_steady(len: usize, rounds: usize, mut round: impl FnMut()) {
    let counts = [(); BATCHES].map(|()| count_allocations(|| (0..rounds).for_each(|_| round())));
    let clean = counts.iter().filter(|&&count| count == 0).count();
    assert!(clean > BATCHES / 2, "allocations in batches of {len}-byte messages: {counts:?}");
}

#[test]
fn blocking_calls_and_unexpected_messages_allocate_nothing() {
    on_pairs(
        |a, b| {
            for (len, rounds) in WORKLOADS {
                let mut buffer = vec![0u8; len];
                assert_steady(len, rounds, || {
                    a.send(b, TAG, &buffer).unwrap();
                    a.recv((b, TAG), &mut buffer).unwrap();
                    a.inject(b, TAG, &[0u8; 8]).unwrap();
                });
            }
        },
        |b, a| {
            for (len, rounds) in WORKLOADS {
                let mut buffer = vec![0u8; len];
                assert_steady(len, rounds, || {
                    b.peek(RecvOptions::any_tag().timeout(std::time::Duration::MAX)).unwrap();
                    b.recv(RecvOptions::any_tag(), &mut buffer).unwrap();
                    b.send(a, TAG, &buffer).unwrap();
                    b.recv(TAG, &mut [0u8; 8]).unwrap();
                });
            }
        },
    );
}

#[test]
fn owned_buffers_allocate_nothing() {
    let exchange = |side: &mut Side<'_, '_>, other: Peer| {
        for (len, rounds) in WORKLOADS {
            let mut spare = vec![Buffer::from(vec![0u8; len]), Buffer::from(vec![0u8; len])];
            assert_steady(len, rounds, || {
                side.post_recv(TAG, spare.pop().unwrap()).unwrap();
                side.post_send(other, TAG, spare.pop().unwrap()).unwrap();
                (0..2).for_each(|_| spare.push(side.success().take_buffer().unwrap()));
            });
        }
    };
    on_pairs(exchange, exchange);
}

#[test]
fn scopes_allocate_nothing() {
    let exchange = |side: &mut Side<'_, '_>, other: Peer| {
        for (len, rounds) in WORKLOADS {
            let (sent, mut got) = (vec![0u8; len], vec![0u8; len]);
            assert_steady(len, rounds, || {
                let outcome = side.scope(|scope| {
                    let received = scope.recv(TAG, &mut got)?;
                    scope.send(other, TAG, &sent)?;
                    scope.wait(received).map(drop)
                });
                outcome.unwrap();
            });
        }
    };
    on_pairs(exchange, exchange);
}

#[test]
fn remote_accesses_allocate_nothing() {
    let access = |side: &mut Side<'_, '_>, other: Peer| {
        side.expose(vec![0u8; LONG], Access::READ_WRITE);
        let key = side.hear_key();
        for (len, rounds) in WORKLOADS {
            let mut buffer = vec![0u8; len];
            assert_steady(len, rounds.div_ceil(4), || {
                side.write(other, key, &buffer).unwrap();
                side.read(other, key, &mut buffer).unwrap();
                side.fetch_add(other, key, 1u64).unwrap();
            });
        }
    };
    on_pairs(access, access);
}
