//! Windows of shared endpoints.

use std::sync::atomic::Ordering::SeqCst;

use futures_lite::future::block_on;
use tagwire::{Access, ErrorKind, RemoteWindow, Window, WindowKey};
use tagwire_testkit::{check, pattern};

use super::{Member, SIZES, on_shared, until};

/// Every rank allocates a window, and attaches that of `rank`.
fn trade_windows(member: &mut Member<'_>, len: usize, rank: usize) -> (Window, RemoteWindow) {
    let own = member.allocate_window(len, Access::READ_WRITE).unwrap();
    let key = WindowKey::from_bytes(&member.rank.all_gather(&own.key().to_bytes())[rank]).unwrap();
    (own, member.attach_window(member.peers[rank], key, None).unwrap())
}

#[test]
fn threads_and_tasks_use_a_window_whose_owner_makes_no_call() {
    on_shared(3, |member| {
        let rank = (member.index() + 1) % 3;
        let (own, window) = trade_windows(member, 8 + SIZES[4], rank);
        let (endpoint, next) = (&member.endpoint, member.peers[rank]);
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    (0..100)
                        .for_each(|_| _ = endpoint.fetch_add(next, window.at(0), 1u64).unwrap());
                });
            }
            for (seed, len) in (0..).zip(SIZES) {
                block_on(endpoint.write_async(next, window.at(8), pattern(len, seed))).unwrap();
                let back = block_on(endpoint.read_async(next, window.at(8), vec![0u8; len]));
                check(back.unwrap().as_slice().unwrap(), seed);
            }
        });
        member.rank.barrier();
        assert_eq!(own.words()[0].load(SeqCst), 300);
    });
}

#[test]
fn a_busy_thread_learns_that_a_window_was_freed_or_its_owner_died() {
    on_shared(3, |member| {
        let (index, expected) = (member.index(), [ErrorKind::UnknownKey, ErrorKind::PeerFailed]);
        for (owner, expected) in (1..).zip(expected) {
            let (own, window) = trade_windows(member, 8, owner);
            member.rank.barrier();
            if index == 0 {
                let add = || member.fetch_add(member.peers[owner], window.at(0), 1u64);
                let error = std::iter::repeat_with(add).find_map(Result::err).unwrap();
                assert_eq!(error.kind(), expected, "{error}");
            } else if index == owner {
                until(|| own.words()[0].load(SeqCst) > 0);
                if expected == ErrorKind::PeerFailed {
                    member.rank.die();
                }
            }
        }
    });
}
