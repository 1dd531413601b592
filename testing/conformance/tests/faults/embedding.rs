//! Living in someone else's process: its signals, forks and memory.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitOptions, waitpid};
use tagwire::{Access, ErrorKind, RecvOptions, RemoteKey, RmaOptions, SendOptions, Tag};
use tagwire_conformance::Node;
use tagwire_testkit::{check, fill, pattern};

use crate::support::system::{Gauge, Mapping};
use crate::support::*;

static TICKS: AtomicU64 = AtomicU64::new(0);

extern "C" fn tick(_signal: libc::c_int) {
    TICKS.fetch_add(1, Relaxed);
}

/// Interrupts this thread's system calls a thousand times a second, and lets `SIGPIPE` kill.
fn make_signals_hostile() {
    let period = libc::timespec { tv_sec: 0, tv_nsec: 1_000_000 };
    let schedule = libc::itimerspec { it_interval: period, it_value: period };
    // SAFETY: zeros are valid for both structures, and the handler only adds to an atomic.
    unsafe {
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = tick as extern "C" fn(libc::c_int) as usize;
        assert_eq!(libc::sigaction(libc::SIGALRM, &action, null_mut()), 0);
        let (mut event, mut timer): (libc::sigevent, _) = (std::mem::zeroed(), null_mut());
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, libc::SIGALRM);
        event.sigev_notify_thread_id = libc::gettid();
        assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer), 0);
        assert_eq!(libc::timer_settime(timer, 0, &schedule, null_mut()), 0);
    }
}

/// What a library might change behind its user's back.
fn process_state() -> impl PartialEq + std::fmt::Debug {
    let handler = |signal| {
        // SAFETY: zeros are a valid action, and this only reads the present one.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, null(), &mut action);
            action.sa_sigaction
        }
    };
    let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
    let is_watched =
        |line: &&str| ["Threads", "Cpus_allowed"].iter().any(|it| line.starts_with(it));
    let facts: Vec<_> = status.lines().filter(is_watched).map(str::to_owned).collect();
    (Vec::from_iter((1..=libc::SIGRTMAX()).map(handler)), facts, std::env::vars_os().count())
}

#[test]
fn timer_signals_and_a_closed_peer_do_no_harm_and_the_process_is_left_as_it_was() {
    on_bare(ALL, 2, |rank, lane| {
        make_signals_hostile();
        let before = process_state();
        let mut node = Node::join(rank, lane, &lane.builder(0));
        let other = node.other();
        for len in [8, 5000, 300_000, 8 * MIB].into_iter().cycle().take(scaled(lane, 40, 8)) {
            trade(&mut node, &[other], len);
        }
        let (start, ticks, wait) =
            (Instant::now(), TICKS.load(Relaxed), Duration::from_millis(100));
        assert_fails(node.wait(wait), ErrorKind::TimedOut);
        assert!(start.elapsed() >= wait && TICKS.load(Relaxed) > ticks);
        node.meet();
        if node.index() == 1 {
            // Dies asleep, so that shm's sender writes to the socket too.
            return node.wait(None).map(drop).unwrap();
        }
        std::thread::sleep(Duration::from_millis(50));
        node.rank.kill(1);
        let failure = (0..).find_map(|_: u32| node.send(other, Tag(1), b"anybody?").err());
        assert_eq!(failure.unwrap().kind(), ErrorKind::PeerFailed);
        if lane == UCX {
            // That library has a thread for as long as it is in use.
            drop(node);
        }
        assert_eq!(process_state(), before);
    });
}

/// Runs `body` in a forked child, whose status says whether it panicked.
fn fork(body: impl FnOnce()) -> Pid {
    // SAFETY: the only other thread of a rank waits for this one and holds no lock.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let has_panicked = catch_unwind(AssertUnwindSafe(body)).is_err();
        // SAFETY: ending the process breaks no promise.
        unsafe { libc::_exit(has_panicked.into()) }
    }
    Pid::from_raw(child).unwrap()
}

#[test]
fn a_forked_child_neither_harms_its_parent_nor_hides_its_death() {
    const LEN: usize = 16 * MIB;
    on(ALL_AND_MIX, 2, |node| {
        let other = node.other();
        let (gauge, buffer) = Gauge::with_buffer(LEN);
        node.post_recv(Tag(1), buffer).unwrap();
        node.post_send(other, Tag(1), pattern(LEN, 1)).unwrap();
        if node.index() == 1 {
            gauge.advance_to(node, MIB);
            fork(|| await_death());
            let child = fork(|| {
                assert_fails(node.send(other, Tag(2), b"child"), ErrorKind::InvalidInput);
                node.endpoint = TCP.builder(0).open().unwrap();
                let own = node.address().and_then(|address| node.insert(&address)).unwrap();
                trade(node, &[own], 100);
            });
            let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
            assert_eq!(status.exit_status(), Some(0));
        }
        for done in completions(node, 2) {
            assert_eq!(done.len(), LEN);
            check(done.values().unwrap(), 1);
        }
        trade(node, &[other], HELD);
        node.meet();
        if node.index() == 1 {
            node.rank.die();
        }
        assert_fails(node.recv((other, Tag(2)), &mut [0u8; 8]), ErrorKind::PeerFailed);
    });
}

#[test]
fn new_pages_at_an_old_address_are_read_and_the_old_key_fails() {
    on(ALL_AND_MIX, 2, |node| {
        let (other, mut memory, mut old_key) = (node.other(), Mapping::zeros(HELD), None);
        for seed in 0..4 {
            memory.map_anew();
            if node.index() == 1 {
                fill(&mut memory, seed);
                // SAFETY: the memory is not written or unmapped until it is deregistered.
                let region = unsafe { node.register_raw(memory.as_raw(), Access::READ, None) };
                let key = node.key(region.clone().unwrap()).unwrap();
                node.rank.tell(0, &key.to_bytes());
                node.send(other, Tag(1), &memory).unwrap();
                node.deregister(region.unwrap()).unwrap();
                continue;
            }
            let key = node.key_of(1);
            if let Some(old) = old_key.replace(key) {
                assert_fails(node.read(other, old, &mut memory), ErrorKind::UnknownKey);
            }
            node.read(other, key, &mut memory).unwrap();
            check(&memory, seed);
            memory.map_anew();
            node.recv(Tag(1), &mut memory).unwrap();
            check(&memory, seed);
        }
    });
}

/// The ways to walk away from operations on borrowed memory.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Exit {
    Timeout,
    Error,
    Panic,
}

/// Starts a send, a write, a read and a receive that the peer does not answer, and leaves them.
fn walk_away(node: &mut Node<'_>, key: RemoteKey, memory: &mut [u8], exit: Exit) {
    let (other, brief) = (node.other(), Duration::from_millis(5));
    let (source, rest) = memory.split_at_mut(HELD);
    let (read, received) = rest.split_at_mut(HELD);
    if exit == Exit::Timeout {
        let at = RmaOptions::new(key, 0).timeout(brief);
        let outcomes = [
            node.send(other, SendOptions::tagged(Tag(2)).timeout(brief), source),
            node.write(other, at, source),
            node.read(other, at, read),
            node.recv(RecvOptions::tagged(Tag(1)).timeout(brief), received).map(drop),
        ];
        return outcomes.into_iter().for_each(|it| drop(assert_fails(it, ErrorKind::TimedOut)));
    }
    let scope = AssertUnwindSafe(|| {
        node.scope(|scope| {
            scope.send(other, Tag(2), source)?;
            scope.write(other, key, source)?;
            scope.read(other, key, read)?;
            scope.recv(Tag(1), received)?;
            let waited = scope.wait_all(brief);
            assert!(exit != Exit::Panic, "this panic is the test's");
            waited
        })
    });
    match catch_unwind(scope) {
        Ok(outcome) => drop(assert_fails(outcome, ErrorKind::TimedOut)),
        Err(_) => assert_eq!(exit, Exit::Panic),
    }
}

#[test]
fn borrowed_memory_is_left_alone_once_its_call_has_ended() {
    on(ALL_AND_MIX, 2, |node| {
        node.link_up();
        let other = node.other();
        for exit in [Exit::Timeout, Exit::Error, Exit::Panic] {
            if node.index() == 1 {
                let region = node.expose(pattern(HELD, 1), 0);
                node.rank.hear(0);
                send_pattern(node, other, 1, HELD);
                node.meet();
                // Withdrawn data may land in part, but never with what the memory held later.
                assert!(
                    !node.region::<u8>(region).unwrap().chunks(4096).any(|it| it == [0xff; 4096])
                );
                continue;
            }
            let (key, mut memory) = (node.key_of(1), vec![0u8; 3 * HELD]);
            walk_away(node, key, &mut memory, exit);
            memory.fill(0xff);
            node.rank.tell(1, &[]);
            recv_checked(node, 1, HELD);
            node.meet();
            assert!(memory == vec![0xff; memory.len()], "it was written after {exit:?}");
        }
    });
}

/// Futures are dropped and forgotten in the `messaging` tests.
#[test]
fn an_endpoint_that_is_dropped_or_forgotten_inside_a_transfer_writes_to_no_freed_memory() {
    // Long enough to be unmapped when it is freed, so that the next buffers take its address.
    const LEN: usize = 40 * MIB;
    for is_forgotten in [false, true] {
        on_bare(ALL, 2, |rank, lane| {
            let mut node = Node::join(rank, lane, &lane.builder(0).close_timeout(Duration::ZERO));
            let (other, other_rank) = (node.other(), 1 - node.index());
            node.expose(vec![1; LEN], other_rank);
            let key = node.key_of(other_rank);
            if node.index() == 1 {
                node.post_send(other, Tag(1), vec![1u8; LEN]).unwrap();
                node.post_write(other, key, vec![1u8; LEN]).unwrap();
                node.serve_until_told(0);
                return;
            }
            let (gauge, buffer) = Gauge::with_buffer(LEN);
            node.post_recv(Tag(1), buffer).unwrap();
            node.post_read(other, key, vec![0u8; LEN]).unwrap();
            gauge.advance_to(&mut node, MIB);
            if is_forgotten {
                std::mem::forget(node.endpoint);
            } else {
                drop(node.endpoint);
            }
            let (heirs, expected) = (vec![vec![0xffu8; LEN]; 3], vec![0xff; LEN]);
            std::thread::sleep(Duration::from_millis(50));
            assert!(heirs.iter().all(|heir| *heir == expected));
            node.rank.tell(1, &[]);
        });
    }
}
