//! Waiting by polling, by sleeping, and in an outside event loop.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use tagwire::{Completion, Endpoint, ErrorKind, Peer, WaitMode};
use tagwire_conformance::{Side, on_lanes, on_pairs, on_pairs_with};
use tagwire_testkit::{check, pattern};

use crate::{BRIEFLY, LENGTHS, TAG, fails};

/// Sends each length after a pause in which the other side can fall asleep, and awaits its echo.
fn send_slowly(side: &mut Side<'_, '_>, other: Peer) {
    for len in LENGTHS {
        std::thread::sleep(Duration::from_millis(2));
        side.send(other, TAG, &pattern(len, 1)).unwrap();
        side.expect(TAG, len, 1);
    }
}

#[test]
fn messages_end_a_wait_in_either_mode() {
    for mode in [WaitMode::Sleep, WaitMode::Poll] {
        on_pairs(send_slowly, |b, a| {
            b.set_wait_mode(mode);
            for len in LENGTHS {
                b.expect(TAG, len, 1);
                b.send(a, TAG, &pattern(len, 1)).unwrap();
            }
            b.set_wait_mode(WaitMode::Sleep);
        });
    }
}

/// How often this thread has given up its core to wait for something.
fn sleeps() -> u64 {
    let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
    let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    count.unwrap().trim().parse().unwrap()
}

/// Whether idle waits put the thread to sleep.
pub(crate) fn waits_by_sleeping(endpoint: &mut Endpoint) -> bool {
    // The first wait may have to page its code in.
    fails(endpoint.wait(BRIEFLY), ErrorKind::TimedOut);
    let (_, before) = (sleeps(), sleeps());
    // A busy machine can use a wait up before it sleeps, and a polling thread can be stopped.
    (0..30).any(|_| {
        fails(endpoint.wait(Duration::from_millis(3)), ErrorKind::TimedOut);
        sleeps() >= before + 8
    })
}

#[test]
fn only_the_sleeping_mode_gives_up_the_core() {
    on_pairs_with(
        |builder| builder.wait_mode(WaitMode::Poll),
        |a, _| {
            a.set_wait_mode(WaitMode::Sleep);
            assert!(waits_by_sleeping(a));
            a.set_wait_mode(WaitMode::Poll);
            a.stall();
        },
        |b, _| {
            assert!(!waits_by_sleeping(b));
            b.release();
        },
    );
}

/// Waits without a timeout, so a lost wake-up hangs the test.
fn wait_outside(endpoint: &mut Endpoint) -> Completion {
    loop {
        if let Some(done) = endpoint.poll() {
            return done.ok().unwrap();
        }
        if endpoint.arm().unwrap() {
            let mut descriptors = [PollFd::from_borrowed_fd(endpoint.as_fd(), PollFlags::IN)];
            rustix::io::retry_on_intr(|| poll(&mut descriptors, None)).unwrap();
        }
    }
}

#[test]
fn an_outside_event_loop_drives_receives_and_sends() {
    on_pairs(send_slowly, |b, a| {
        for len in LENGTHS {
            b.post_recv(TAG, vec![0u8; len]).unwrap();
            let buffer = wait_outside(b).take_buffer().unwrap();
            b.post_send(a, TAG, buffer).unwrap();
            assert_eq!(wait_outside(b).len(), len);
        }
    });
}

#[test]
fn outside_event_loops_connect_and_lose_no_wake_up() {
    on_lanes(3, |node| {
        let next = node.peers[(node.index() + 1) % 3];
        for round in 0..100 {
            node.post_recv(TAG, vec![0u8; 100]).unwrap();
            node.post_send(next, TAG, pattern(100, round)).unwrap();
            (0..2).for_each(|_| check(wait_outside(node).values().unwrap(), round));
        }
    });
}

#[test]
fn the_descriptor_of_an_idle_endpoint_falls_quiet() {
    let falls_quiet = |side: &mut Side<'_, '_>, _| {
        // Where a library has no descriptor, a timer stands in that rings at least every 8 ms.
        let naps = tagwire_conformance::naps(side.node.lane.between(0, 1));
        let briefly = if naps { BRIEFLY / 5 } else { BRIEFLY }.try_into().unwrap();
        let quiet = (0..200).any(|_| {
            side.progress();
            side.arm().unwrap()
                && poll(
                    &mut [PollFd::from_borrowed_fd(side.as_fd(), PollFlags::IN)],
                    Some(&briefly),
                ) == Ok(0)
        });
        assert!(quiet);
    };
    on_pairs(falls_quiet, falls_quiet);
}

#[test]
fn a_waker_ends_a_sleep_from_another_thread() {
    on_lanes(1, |node| {
        let (waker, woken) = (node.waker().unwrap(), AtomicBool::new(false));
        std::thread::scope(|threads| {
            threads.spawn(|| {
                std::thread::sleep(BRIEFLY);
                woken.store(true, Ordering::SeqCst);
                waker.wake();
            });
            assert_eq!(node.wait_until(None, |_| woken.load(Ordering::SeqCst)), Ok(()));
        });
    });
}
