use std::time::Duration;

use tagwire::{ErrorKind, RecvOptions, Result, Tag, Untagged};
use tagwire_job::Job;
use tagwire_testkit::{check, pattern, watchdog};

use crate::job_of;

/// Long enough that a send waits for its receive.
const LARGE: usize = (1 << 20) + 4096;

fn every_collective(job: &mut Job) -> Result<()> {
    let (rank, size) = (job.rank(), job.size());
    for (root, len) in (0..size).map(|root| (root, 100)).chain([(0, 0), (size - 1, LARGE)]) {
        let mut data = if rank == root { pattern(len, root as u64) } else { vec![0; len] };
        job.broadcast(root, &mut data)?;
        check(&data, root as u64);
    }
    let all = job.all_gather(&[rank as u32, 7])?;
    assert_eq!(all, Vec::from_iter((0..size as u32).flat_map(|rank| [rank, 7])));
    assert!(job.all_gather::<u8>(&[])?.is_empty());

    // Joining ranges is associative but not commutative, so it shows the order.
    let mut range = [[rank, rank + 1]];
    job.all_reduce(&mut range, |low, high| {
        assert_eq!(low[1], high[0]);
        [low[0], high[1]]
    })?;
    assert_eq!(range, [[0, size]]);

    let mut sum = [0.1 * 7f64.powi(rank as i32)];
    job.all_reduce(&mut sum, |a, b| a + b)?;
    assert_eq!(job.all_gather(&sum)?, vec![sum[0]; size]);
    job.barrier()
}

#[test]
fn collectives_are_right_for_any_size_and_leave_receives_alone() {
    let _watchdog = watchdog();
    for (size, transports) in [(1, "all"), (2, "tcp"), (3, "all"), (4, "all"), (7, "tcp")] {
        job_of(size).env_all("TAGWIRE_TRANSPORTS", transports).run(|_| {
            let mut job = Job::join().unwrap();
            job.post_recv(RecvOptions::any_tag(), vec![0u8; 1000]).unwrap();
            job.post_recv(Untagged, vec![0u8; 1000]).unwrap();
            every_collective(&mut job).unwrap();
            assert!(job.poll().is_none());
            job.finish().unwrap();
        });
    }
}

#[test]
fn a_barrier_holds_every_rank_until_the_last_arrives() {
    let _watchdog = watchdog();
    job_of(5).run(|rank| {
        let mut job = Job::join().unwrap();
        if job.rank() == 3 {
            // Long enough for the others to start listening for an alarm.
            let early = RecvOptions::any_tag().timeout(Duration::from_millis(300));
            assert_eq!(job.peek(early), Ok(None));
        }
        job.barrier().unwrap();
        let last = job.peer(3).unwrap();
        job.send(last, Tag(1), b"through").unwrap();
        job.finish().unwrap();
        rank.barrier();
    });
}

#[test]
fn a_collective_takes_a_logarithmic_number_of_messages() {
    let _watchdog = watchdog();
    job_of(9).run(|_| {
        let mut job = Job::join().unwrap();
        let sent = |job: &Job| job.traffic().unwrap()[0].1.messages_sent;
        let calls: [fn(&mut Job) -> Result<()>; 4] = [
            Job::barrier,
            |job| job.broadcast(2, &mut [0u8]),
            |job| job.all_gather(&[0u8]).map(drop),
            |job| job.all_reduce(&mut [0u8], u8::max),
        ];
        for call in calls {
            let before = sent(&job);
            call(&mut job).unwrap();
            assert!(sent(&job) - before <= 4);
        }
        job.finish().unwrap();
    });
}

#[test]
fn a_death_fails_the_collective_on_every_rank_although_all_live_on() {
    let _watchdog = watchdog();
    let calls: [fn(&mut Job) -> Result<()>; 4] = [
        Job::barrier,
        |job| job.broadcast(2, &mut [0u8]),
        |job| job.all_gather(&vec![0u8; LARGE]).map(drop),
        |job| job.all_reduce(&mut vec![0u8; LARGE], |a, _| a),
    ];
    for (call, transport) in calls.into_iter().zip(["tcp", "shm", "shm", "tcp"]) {
        job_of(6).env_all("TAGWIRE_TRANSPORTS", transport).may_die(2).run(|rank| {
            let mut job = Job::join().unwrap();
            rank.barrier();
            if job.rank() == 2 {
                rank.die();
            }
            let error = call(&mut job).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::PeerFailed, "{error}");
            assert!(error.to_string().contains("because of rank 2"), "{error}");
            assert_eq!(job.barrier(), Err(error));

            // Nobody makes progress here, so an alarm must have left by now.
            rank.barrier();
            let survivors = [0, 1, 3, 4, 5, 0];
            let place = survivors.iter().position(|&it| it == job.rank()).unwrap();
            let next = job.peer(survivors[place + 1]).unwrap();
            job.send(next, Tag(1), b"alive").unwrap();
            assert_eq!(job.recv_vec(Tag(1), 10).unwrap().1, b"alive");
            rank.barrier_with(|| job.progress());
        });
    }
}

#[test]
fn ranks_that_disagree_get_an_error() {
    let _watchdog = watchdog();
    let odd_calls: [fn(&mut Job) -> Result<()>; 3] = [
        Job::barrier,
        |job| job.all_gather(&[0u8; 3]).map(drop),
        |job| job.all_gather(&[0u8; 1]).map(drop),
    ];
    for odd_call in odd_calls {
        job_of(3).run(|rank| {
            let mut job = Job::join().unwrap();
            rank.barrier();
            assert_eq!(job.broadcast(3, &mut [0u8]).unwrap_err().kind(), ErrorKind::InvalidInput);
            let outcome = match job.rank() {
                1 => odd_call(&mut job),
                _ => job.all_gather(&[0u8; 2]).map(drop),
            };
            let error = outcome.unwrap_err();
            assert!(error.to_string().contains("the same calls in the same order"), "{error}");
            rank.barrier();
        });
    }
}

#[test]
fn early_messages_block_no_collective_at_a_low_envelope_limit() {
    let _watchdog = watchdog();
    for limit in ["1", "8"] {
        job_of(4).env_all("TAGWIRE_ENVELOPES", limit).run(|_| {
            let mut job = Job::join().unwrap();
            let peers = Vec::from_iter((0..job.size()).map(|rank| job.peer(rank).unwrap()));
            for &peer in peers.iter().cycle().take(3 * peers.len()) {
                job.send(peer, Tag(1), b"early").unwrap();
            }
            every_collective(&mut job).unwrap();
            (0..3 * peers.len()).for_each(|_| drop(job.recv_vec(Tag(1), 5).unwrap()));
            job.finish().unwrap();
        });
    }
}

#[test]
fn a_job_finishes_after_its_survivors_have_gone_on() {
    let _watchdog = watchdog();
    for uses_a_duplicate in [false, true] {
        job_of(4).may_die(0).run(|rank| {
            let mut job = Job::join().unwrap();
            let mut group = job.group().unwrap();
            if uses_a_duplicate {
                group = group.duplicate(&mut job, None).unwrap();
            }
            rank.barrier();
            if job.rank() == 0 {
                rank.die();
            }
            let error = group.run(&mut job, tagwire_job::collective::barrier()).unwrap_err();
            assert_eq!(group.culprit(&error), Some(0));
            let group = group.shrink(&mut job, None).unwrap();
            job.send(group.peer((group.rank() + 1) % 3).unwrap(), Tag(1), b"on").unwrap();
            job.recv_vec((job.peer((job.rank() + 1) % 3 + 1).unwrap(), Tag(1)), 2).unwrap();
            job.finish().unwrap();
        });
    }
}
