//! Sleeping: every wake-up comes, and none that is not needed.

use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tagwire::{Builder, Completion, Endpoint, ErrorKind, Tag, Worker};

use crate::support::*;

/// One turn of an outside event loop.
fn sleep_on_descriptor(worker: &mut Worker, limit: Option<Duration>) {
    if worker.arm().unwrap() {
        let limit = limit.map(|limit| Timespec::try_from(limit).unwrap());
        poll(&mut [PollFd::new(worker, PollFlags::IN)], limit.as_ref()).unwrap();
    }
    worker.progress();
}

fn completion_by_descriptor(endpoint: &mut Endpoint) -> Completion {
    let queue = endpoint.send_queue();
    loop {
        match endpoint.pop(queue) {
            Some(done) => return done,
            None => sleep_on_descriptor(endpoint, None),
        }
    }
}

/// Fails if either way of waiting keeps turning for `time`. A loop that spins turns ten times as
/// often as is allowed here.
#[track_caller]
pub(crate) fn assert_rests(endpoint: &mut Endpoint, time: Duration) {
    // Turns in quicker succession count as one, so that a fast processor's brief spins pass.
    const MOMENT: Duration = Duration::from_micros(10);
    let allowed = 500 + time.as_millis() / 2;
    let (mut turns, mut last) = (0, Instant::now());
    let counted = endpoint.wait_until(time / 2, |_| {
        if last.elapsed() >= MOMENT {
            (turns, last) = (turns + 1, Instant::now());
        }
        false
    });
    assert_fails(counted, ErrorKind::TimedOut);
    assert!(turns < allowed, "a blocking wait turned {turns} times");

    let (end, mut turns) = (Instant::now() + time / 2, 0);
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        sleep_on_descriptor(endpoint, Some(left));
        turns += 1;
    }
    assert!(turns < allowed, "the descriptor woke {turns} times");
}

#[test]
fn the_descriptor_alone_wakes_for_messages_for_credit_and_for_death() {
    const WINDOW: u64 = 16;
    let tiny = |builder: Builder| builder.envelopes(128).budget(4096).send_queue_len(4);
    on_with(ALL, 2, tiny, |node| {
        let (other, count) = (node.other(), repetitions(node.lane, 1_000_000, 5000) as u64);
        let mut random = fastrand::Rng::with_seed(node.index() as u64);
        let mut dawdle = || match random.u32(..2000) {
            0 => std::thread::sleep(Duration::from_micros(random.u64(..500))),
            1..100 => (0..random.u32(..500)).for_each(|_| std::hint::spin_loop()),
            _ => {}
        };
        if node.index() == 1 {
            for number in 0..count {
                dawdle();
                while let Err(error) = node.inject(other, Tag(1), &[number]) {
                    assert_eq!(error.kind(), ErrorKind::TryAgain);
                    sleep_on_descriptor(node, None);
                }
            }
            node.post_recv(Tag(2), vec![0u8]).unwrap();
            drop(completion_by_descriptor(node).ok().unwrap());
            std::thread::sleep(Duration::from_millis(50));
            node.rank.die();
        }
        (0..WINDOW).for_each(|_| _ = node.post_recv((other, Tag(1)), vec![0u64]).unwrap());
        for number in 0..count {
            dawdle();
            let mut done = completion_by_descriptor(node);
            assert_eq!(done.values::<u64>().unwrap(), [number]);
            node.post_recv((other, Tag(1)), done.take_buffer().unwrap()).unwrap();
        }
        node.inject(other, Tag(2), &[0u8]).unwrap();
        assert_fails(completion_by_descriptor(node).ok(), ErrorKind::PeerFailed);
    });
}

#[test]
fn an_endpoint_rests_after_transfers_a_close_and_a_death() {
    on(ALL, 4, |node| {
        let peers = if node.index() == 0 { &node.peers[1..] } else { &node.peers[..1] };
        [8, MIB, HELD].into_iter().for_each(|len| trade(&mut node.endpoint, peers, len));
        node.meet();
        let first = node.peers[0];
        match node.index() {
            0 => (0..2).for_each(|_| drop(next_event(node))),
            2 => return node.remove(first).unwrap(),
            3 => node.rank.die(),
            _ => {}
        }
        node.post_recv(Tag(1), vec![0u8]).unwrap();
        assert_rests(node, Duration::from_secs(5));
    });
}

#[test]
fn a_token_goes_round_more_ranks_than_there_are_cores() {
    const SIZE: usize = 8;
    on(ALL_AND_MIX, SIZE, |node| {
        let own = node.index();
        let (previous, next) = (node.peers[(own + SIZE - 1) % SIZE], node.peers[(own + 1) % SIZE]);
        if own == SIZE - 1 {
            node.send(next, Tag(1), &[0usize]).unwrap();
        }
        for lap in 0..scaled(node.lane, 1000, 50) {
            let mut token = [0usize];
            node.recv((previous, Tag(1)), &mut token).unwrap();
            assert_eq!(token, [lap * SIZE + own]);
            node.send(next, Tag(1), &[token[0] + 1]).unwrap();
        }
    });
}
